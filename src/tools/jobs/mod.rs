//! `rlm_jobs`: an agent's control over its own descendants. The user's browser
//! goes through the same actions, as the top agent.

pub mod changes;

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use super::Call;
use crate::agents::{Job, describe_change, share_of};
use crate::base::fault::Fault;
use crate::base::ids::ChildId;
use crate::base::record::{ChangeRef, Record, Status};
use crate::base::tool_output::ToolOutput;
use crate::budget::{Billing, Limit};
use crate::text::plural;
use crate::workspace::Change;

/// A longer list shows those that still need attention, then the latest.
const LISTED: usize = 100;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Jobs {
    action: Action,
    /// A child, a map or a change.
    id: Option<String>,
    message: Option<String>,
    /// The seconds after which `wait` gives what it has.
    timeout: Option<f64>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    List,
    Wait,
    Result,
    Steer,
    Cancel,
    Diff,
    Apply,
    Undo,
    Discard,
    Cost,
}

fn line(record: &Record) -> String {
    let change =
        record.change.as_ref().map(|change| format!(" · {}", describe_change(change))).unwrap_or_default();
    let check = record.check.as_ref().map(|check| format!(" · {}", check.state)).unwrap_or_default();
    let task: String = record.title().chars().take(80).collect();
    format!(
        "{} {} · {} s · {}{check}{change} · {task}",
        record.id,
        record.status,
        record.elapsed_ms() / 1000,
        record.spend
    )
}

pub async fn run(
    call: &Arc<Call>,
    Jobs { action, id: name, message, timeout }: Jobs,
) -> Result<ToolOutput, Fault> {
    let missing = || Fault::new("This action needs an id").with_fix("The action list shows the ids.");
    let id = name.as_deref().map(ChildId::from);
    let (needed, name) = (|| id.as_ref().ok_or_else(missing), || name.as_deref().ok_or_else(missing));
    match action {
        Action::List => list(call).await,
        Action::Cost => cost(call, id.as_ref()).await,
        Action::Wait => {
            let timeout = timeout.map(Duration::try_from_secs_f64).transpose();
            wait(call, id.as_ref(), timeout.map_err(|_| Fault::new("timeout is not a number of seconds"))?)
                .await
        }
        Action::Result => match call.own_job(needed()?).await? {
            Job::Running(node) => {
                let record = node.record.lock().clone();
                Ok(ToolOutput::new(line(&record), json!({ "jobs": [record], "results": [] })))
            }
            Job::Finished(_) => wait(call, id.as_ref(), None).await,
        },
        Action::Steer => steer(call, needed()?, message).await,
        Action::Cancel => {
            if let Job::Running(node) = call.own_job(needed()?).await? {
                node.scope.stop.cancel();
            }
            wait(call, id.as_ref(), None).await.map(|output| ToolOutput { is_error: false, ..output })
        }
        Action::Diff => changes::diff(call, name()?).await,
        Action::Apply => changes::apply(call, name()?, false).await,
        Action::Undo => changes::apply(call, name()?, true).await,
        Action::Discard => changes::discard(call, name()?).await,
    }
}

async fn list(call: &Arc<Call>) -> Result<ToolOutput, Fault> {
    let records = call.supervisor.tree.records(&call.agent.id);
    let open = |record: &Record| {
        record.status == Status::Running || record.change.as_ref().is_some_and(|change| !change.applied)
    };
    let mut shown: Vec<_> = records.iter().rev().collect();
    shown.sort_by_key(|record| !open(record));
    shown.truncate(LISTED);
    shown.sort_by_key(|record| record.number());
    let mut lines: Vec<_> = shown.into_iter().map(line).collect();
    if records.len() > LISTED {
        lines.push(format!("… and {} more.", records.len() - LISTED));
    }
    let mut earlier = Vec::new();
    if call.agent.is_top() && call.supervisor.isolation.pool.is_some() {
        earlier = call.supervisor.isolation.with_pool(|pool| pool.changes()).await?;
        let listed = |change: &Change| {
            records.iter().filter_map(|record| record.change.as_ref()).any(|listed| listed.id == change.id)
        };
        earlier.retain(|change| !change.applied && !listed(change));
    }
    for change in earlier.iter().take(LISTED) {
        lines.push(format!("earlier · {} · {}", describe_change(&change.into()), change.description));
    }
    let text = if lines.is_empty() { "No children and no changes.".to_owned() } else { lines.join("\n") };
    Ok(ToolOutput::new(
        text,
        json!({ "jobs": records, "changes": earlier.iter().map(ChangeRef::from).collect::<Vec<_>>() }),
    ))
}

async fn cost(call: &Arc<Call>, id: Option<&ChildId>) -> Result<ToolOutput, Fault> {
    let totals = call.supervisor.recorder.totals();
    let (spend, mut text) = match id {
        Some(id) => (call.own_job(id).await?.record().spend, format!("{id}: ")),
        None => (totals.spend, format!("{} in this session: ", plural(totals.calls as usize, "call"))),
    };
    text += &format!("{spend}, {} tokens.", spend.tokens);
    if let Some((left, cap)) = call.account.left(Limit::Budget, Billing::Metered) {
        text += &format!(" {} of {} left.", Limit::Budget.show(left), Limit::Budget.show(cap));
    }
    let structured = json!({ "cost_usd": spend.known(), "estimated_usd": spend.estimated_usd, "tokens": spend.tokens, "calls": totals.calls });
    Ok(ToolOutput::new(text, structured))
}

/// The results of one job, or of all the caller's background children that are running.
async fn wait(
    call: &Arc<Call>,
    id: Option<&ChildId>,
    timeout: Option<Duration>,
) -> Result<ToolOutput, Fault> {
    let mine = |record: &Record| record.parent == call.agent.child_id() && record.background;
    let jobs = match id {
        Some(id) => vec![call.own_job(id).await?],
        None => {
            let mut jobs = Vec::new();
            for record in call.supervisor.tree.records(&call.agent.id).into_iter().filter(mine) {
                if record.status == Status::Running || call.agent.inbox.holds(&record.id) {
                    jobs.push(call.own_job(&record.id).await?);
                }
            }
            jobs
        }
    };
    let claimed: Vec<_> = jobs.iter().filter(|job| mine(&job.record())).collect();
    claimed.iter().for_each(|job| call.agent.inbox.claim(&job.record().id, matches!(job, Job::Running(_))));
    let (_waiting, share) = (call.agent.files.wait(), call.agent.result_space.share());
    let room = share.bytes(call.window()).min(share_of(call.window(), jobs.len()));
    // What is waited for has its own deadline, so only a cancellation or the caller's timeout ends the wait.
    let all = futures::future::join_all(jobs.iter().map(Job::outcome));
    if call
        .scope
        .stop
        .run_until_cancelled(tokio::time::timeout(timeout.unwrap_or(Duration::MAX), all))
        .await
        .is_none()
    {
        for job in claimed {
            if !call.agent.inbox.unclaim(&job.record().id) {
                let outcome = job.outcome().await;
                let text = outcome.as_message(call.supervisor.present(&outcome, room));
                call.agent.inbox.post(&call.supervisor.host, &call.agent.id, text, false).await;
            }
        }
        return Err(Fault::new("Cancelled"));
    }
    let (mut outputs, mut running) = (Vec::new(), Vec::new());
    for job in &jobs {
        let record = job.record();
        // A result that is no longer claimed comes as a message.
        match record.status == Status::Running && (!mine(&record) || call.agent.inbox.unclaim(&record.id)) {
            true => running.push(record),
            false => outputs.push(call.supervisor.present(&*job.outcome().await, room)),
        }
    }
    let still = |record: &Record| {
        format!(
            "Still running: {}{}",
            line(record),
            record.activity.as_ref().map(|now| format!(" · {now}")).unwrap_or_default()
        )
    };
    let texts: Vec<_> =
        outputs.iter().map(|output| output.text.clone()).chain(running.iter().map(still)).collect();
    Ok(ToolOutput {
        text: if texts.is_empty() { "Nothing is running.".to_owned() } else { texts.join("\n\n") },
        is_error: outputs.iter().any(|output| output.is_error),
        structured: json!({ "results": outputs.iter().map(|output| &output.structured).collect::<Vec<_>>(), "jobs": running }),
    })
}

async fn steer(call: &Arc<Call>, id: &ChildId, message: Option<String>) -> Result<ToolOutput, Fault> {
    let message = message.ok_or_else(|| Fault::new("steer needs a message"))?;
    match call.own_job(id).await? {
        Job::Running(node) if node.prompt.is_none() => {
            Err(Fault::new(format!("{id} is no agent, so it cannot be steered"))
                .with_fix("Steer a child beneath it, or cancel it."))
        }
        Job::Running(node) if !node.scope.stop.is_cancelled() => {
            node.inbox.post(&call.supervisor.host, &node.id, message, true).await;
            Ok(ToolOutput::new(format!("{id} gets the message before its next request."), json!({})))
        }
        _ => Err(Fault::new(format!("{id} has ended")).with_fix("Continue it with rlm_query's resume.")),
    }
}
