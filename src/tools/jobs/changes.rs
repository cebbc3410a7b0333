//! What an agent can do with its descendants' changes: see, apply and discard them.

use std::sync::Arc;

use futures::future::join_all;
use serde_json::json;

use crate::agents::{Job, MOST_SHARE, Node, describe_change};
use crate::base::fault::Fault;
use crate::base::ids::ChildId;
use crate::base::record::{Access, ChangeRef};
use crate::base::tool_output::ToolOutput;
use crate::text::plural;
use crate::tools::Call;
use crate::workspace::{Change, Pool};

/// The changes that `id` stands for: a child's, those of a map's pieces, or one by its own id.
async fn changes(call: &Arc<Call>, id: &str) -> Result<Vec<Change>, Fault> {
    let (supervisor, child) = (&call.supervisor, ChildId::from(id));
    let names = match supervisor.tree.job(&child).await?.is_some() {
        false => vec![id.to_string()],
        true => match call.own_job(&child).await? {
            Job::Running(_) => {
                return Err(
                    Fault::new(format!("{id} is still running")).with_fix("Wait for it, or cancel it.")
                );
            }
            Job::Finished(finished) => finished.outcome.record.changes().map(ToString::to_string).collect(),
        },
    };
    let several = names.len() > 1;
    let find = move |pool: &Pool| {
        // Some of a map's changes may have been discarded one by one.
        names.iter().map(|name| pool.change(name)).filter(|found| found.is_ok() || !several).collect()
    };
    let changes: Vec<Change> = supervisor.isolation.with_pool(find).await?;
    for change in changes.iter().filter(|_| !call.agent.is_top()) {
        if change.run != supervisor.config.run
            || !supervisor.tree.descends(&change.child.as_child(), &call.agent.id).await?
        {
            return Err(Fault::new(format!(
                "The change {} was not made by one of this agent's children",
                change.id
            )));
        }
    }
    if changes.is_empty() { Err(Fault::new(format!("{id} has no change"))) } else { Ok(changes) }
}

pub(super) async fn diff(call: &Arc<Call>, id: &str) -> Result<ToolOutput, Fault> {
    let changes = changes(call, id).await?;
    let listed: Vec<_> = changes.iter().map(ChangeRef::from).collect();
    let read = move |pool: &Pool| changes.iter().map(|change| pool.diff(&change.id)).collect();
    let diff: String = call.supervisor.isolation.with_pool(read).await?;
    Ok(ToolOutput::new(
        call.supervisor.config.fit(&diff, 2 * MOST_SHARE, "patch.diff"),
        json!({ "diff": diff, "changes": listed }),
    ))
}

/// Each change of a map stands alone: one that conflicts does not keep the others out.
pub(super) async fn apply(call: &Arc<Call>, id: &str) -> Result<ToolOutput, Fault> {
    may_write(call)?;
    let mut changes = changes(call, id).await?;
    if changes.len() > 1 {
        changes.retain(|change| !change.applied);
    }
    let into = call.supervisor.isolation.files_of(&call.agent).await?;
    let (mut applied, mut refused) = (Vec::new(), Vec::new());
    for change in changes {
        let (id, into) = (change.id.clone(), into.clone());
        match call.supervisor.isolation.with_pool(move |pool| pool.apply(&id, into.as_deref())).await {
            Ok(change) => applied.push(note_change(call, &change, true).await),
            Err(fault) => refused.push(fault.to_string()),
        }
    }
    let lines: Vec<_> = refused.iter().cloned().chain(applied.iter().map(describe_change)).collect();
    let text =
        if lines.is_empty() { format!("All changes of {id} were applied before.") } else { lines.join("\n") };
    let text = call.supervisor.config.fit(&text, MOST_SHARE, "applied.txt");
    Ok(ToolOutput { text, structured: json!({ "changes": applied }), is_error: !refused.is_empty() })
}

fn may_write(call: &Arc<Call>) -> Result<(), Fault> {
    let writes = call.agent.tool_set.access == Access::Write
        && ["bash", "edit", "write"].iter().any(|tool| call.can_call(tool));
    if writes {
        Ok(())
    } else {
        Err(Fault::new("This agent cannot write, so it cannot apply or discard a change"))
    }
}

pub(super) async fn discard(call: &Arc<Call>, id: &str) -> Result<ToolOutput, Fault> {
    may_write(call)?;
    let changes = changes(call, id).await?;
    let discard = move |pool: &Pool| changes.iter().map(|change| pool.discard(&change.id)).collect();
    let gone: Vec<Change> = call.supervisor.isolation.with_pool(discard).await?;
    let gone = join_all(gone.iter().map(|change| note_change(call, change, false))).await;
    Ok(ToolOutput::new(format!("Discarded {}.", plural(gone.len(), "change")), json!({ "changes": gone })))
}

/// `apply: true`. It is a call of `rlm_jobs`, so that the gates see it as they see that.
pub async fn apply_own(call: &Arc<Call>, child: &Node) -> Result<(), Fault> {
    let Some(id) = child.record.lock().change.as_ref().map(|change| change.id.to_string()) else {
        return Ok(());
    };
    let output = match call.can_call("rlm_jobs") {
        true => call.through_gates("rlm_jobs", json!({ "action": "apply", "id": id }), false).await?,
        false => apply(call, &id).await?,
    };
    if output.is_error {
        Err(Fault::new(format!("The change is kept, but was not applied. {}", output.text)))
    } else {
        Ok(())
    }
}

/// Brings the record of the child that made `change` up to date.
async fn note_change(call: &Arc<Call>, change: &Change, kept: bool) -> ChangeRef {
    let current = ChangeRef::from(change);
    if change.run == call.supervisor.config.run {
        call.supervisor
            .tree
            .amend(&change.child.as_child(), |record| {
                if record.change.as_ref().is_some_and(|own| own.id == change.id) {
                    record.change = kept.then(|| current.clone());
                }
            })
            .await;
    }
    current
}
