//! What an agent can do with its descendants' changes: see, apply, undo and discard them.

use std::sync::Arc;

use futures::future::join_all;
use serde_json::json;

use crate::agents::{Job, MOST_SHARE, Node, describe_change};
use crate::base::fault::Fault;
use crate::base::ids::ChildId;
use crate::base::record::{Access, ChangeRef, Record};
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

/// The change that `from` names, and the start of the task that it was made for.
pub async fn one_change(call: &Arc<Call>, id: &str) -> Result<(ChangeRef, String), Fault> {
    match &changes(call, id).await?[..] {
        [change] => Ok((change.into(), change.description.clone())),
        _ => Err(Fault::new(format!("{id} has several changes")).with_fix("Give the id of one.")),
    }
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

/// Applies changes, or with `is_undo` takes them back out, the last first. Each change of a map stands alone: one
/// that conflicts does not hold up the others.
pub(super) async fn apply(call: &Arc<Call>, id: &str, is_undo: bool) -> Result<ToolOutput, Fault> {
    may_write(call)?;
    let mut changes = changes(call, id).await?;
    if changes.len() > 1 {
        changes.retain(|change| change.applied == is_undo);
    }
    if is_undo {
        changes.reverse();
    }
    let into = call.supervisor.isolation.files_of(&call.agent).await?;
    let (mut done, mut refused) = (Vec::new(), Vec::new());
    for change in changes {
        let (id, into) = (change.id.clone(), into.clone());
        let act = move |pool: &Pool| {
            if is_undo { pool.undo(&id, into.as_deref()) } else { pool.apply(&id, into.as_deref()) }
        };
        match call.supervisor.isolation.with_pool(act).await {
            Ok(change) => done.push(note_change(call, &change, true).await),
            Err(fault) => refused.push(fault.to_string()),
        }
    }
    let line = |change| {
        if is_undo {
            format!("Undone, and kept: {}", describe_change(change))
        } else {
            describe_change(change)
        }
    };
    let lines: Vec<_> = refused.iter().cloned().chain(done.iter().map(line)).collect();
    let text = match (lines.is_empty(), is_undo) {
        (true, true) => format!("No change of {id} is applied."),
        (true, false) => format!("All changes of {id} were applied before."),
        (false, _) => lines.join("\n"),
    };
    let text = call.supervisor.config.fit(&text, MOST_SHARE, "applied.txt");
    Ok(ToolOutput { text, structured: json!({ "changes": done }), is_error: !refused.is_empty() })
}

fn may_write(call: &Arc<Call>) -> Result<(), Fault> {
    let writes = call.agent.tool_set.access == Access::Write
        && ["bash", "edit", "write"].iter().any(|tool| call.can_call(tool));
    if writes {
        Ok(())
    } else {
        Err(Fault::new("This agent cannot write, so it cannot apply, undo or discard a change"))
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

/// Discards all that an attempt which has lost, and the children beneath it, have left.
pub async fn discard_unreviewed(call: &Arc<Call>, loser: &Record) -> Result<(), Fault> {
    let beneath = call.supervisor.tree.records(&loser.id).into_iter().filter_map(|record| record.change);
    for change in loser.change.clone().into_iter().chain(beneath).filter(|change| !change.applied) {
        let gone = call.supervisor.isolation.with_pool(move |pool| pool.discard(&change.id)).await?;
        note_change(call, &gone, false).await;
    }
    Ok(())
}

/// `apply: true`. It is a call of `rlm_jobs`, so that the gates see it as they see that. A child that has
/// edited nothing stands for the change that it started from.
pub async fn apply_own(call: &Arc<Call>, child: &Node) -> Result<(), Fault> {
    let own = child.record.lock().change.as_ref().map(|change| change.id.clone());
    let id = if own.is_some() { own } else { call.supervisor.isolation.unapplied_start(child).await };
    let Some(id) = id.map(|id| id.to_string()) else { return Ok(()) };
    let output = match call.can_call("rlm_jobs") {
        true => call.through_gates("rlm_jobs", json!({ "action": "apply", "id": id }), false).await?,
        false => apply(call, &id, false).await?,
    };
    if output.is_error {
        return Err(Fault::new("The change is kept, but was not applied").with_fix(output.text));
    }
    if child.record.lock().change.is_none() {
        child.record.lock().change = serde_json::from_value(output.structured["changes"][0].clone()).ok();
    }
    Ok(())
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
