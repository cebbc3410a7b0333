//! `rlm_jobs`: an agent's control over its own descendants. The user's browser
//! goes through the same actions, as the top agent.

use serde::Deserialize;
use serde_json::json;

use super::call::Call;
use super::outcome::{describe_change, share_of};
use super::tree::Job;
use crate::fault::Fault;
use crate::host::ToolOutput;
use crate::ids::ChildId;
use crate::ledger::Limit;
use crate::model::Billing;
use crate::record::{ChangeRef, Record, Status};
use crate::text::plural;
use crate::workspace::Change;

/// A longer list shows those that still need attention, then the latest.
const LISTED: usize = 100;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Jobs {
    action: Action,
    id: Option<ChildId>,
    message: Option<String>,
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
    Discard,
    Cost,
}

fn line(record: &Record) -> String {
    let change =
        record.change.as_ref().map(|change| format!(" · {}", describe_change(change))).unwrap_or_default();
    let task: String = record.task.chars().take(80).collect();
    format!(
        "{} {} · {} s · {}{change} · {task}",
        record.id,
        record.status,
        record.elapsed_ms() / 1000,
        record.spend
    )
}

impl Call {
    pub async fn jobs(&self, Jobs { action, id, message }: Jobs) -> Result<ToolOutput, Fault> {
        let needed = || {
            id.as_ref().ok_or_else(|| {
                Fault::new("This action needs an id").with_fix("The action list shows the ids.")
            })
        };
        match action {
            Action::List => self.list().await,
            Action::Cost => self.cost(id.as_ref()).await,
            Action::Wait => self.wait(id.as_ref()).await,
            Action::Result => match self.own_job(needed()?).await? {
                Job::Live(node) => {
                    let record = node.record.lock().clone();
                    Ok(ToolOutput::new(line(&record), json!({ "jobs": [record], "results": [] })))
                }
                Job::Finished(_) => self.wait(id.as_ref()).await,
            },
            Action::Steer => self.steer(needed()?, message).await,
            Action::Cancel => {
                if let Job::Live(node) = self.own_job(needed()?).await? {
                    node.scope.stop.cancel();
                }
                self.wait(id.as_ref()).await.map(|output| ToolOutput { is_error: false, ..output })
            }
            Action::Diff => self.diff(needed()?).await,
            Action::Apply => self.apply(needed()?).await,
            Action::Discard => self.discard(needed()?).await,
        }
    }

    pub async fn own_job(&self, id: &ChildId) -> Result<Job, Fault> {
        match self.supervisor.job(id).await? {
            Some(job) if self.supervisor.descends(id, &self.agent.id).await? => Ok(job),
            _ => Err(Fault::new(format!("{id} is not one of this agent's children"))
                .with_fix("The action list shows them.")),
        }
    }

    async fn list(&self) -> Result<ToolOutput, Fault> {
        let records = self.supervisor.records(&self.agent.id);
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
        if self.agent.is_top() && self.supervisor.pool.is_some() {
            earlier = self.supervisor.with_pool(|pool| pool.changes()).await?;
            let listed = |change: &Change| {
                records
                    .iter()
                    .filter_map(|record| record.change.as_ref())
                    .any(|listed| listed.id == change.id)
            };
            earlier.retain(|change| !change.applied && !listed(change));
        }
        lines.extend(
            earlier.iter().take(LISTED).map(|change| {
                format!("earlier · {} · {}", describe_change(&change.into()), change.description)
            }),
        );
        let text = if lines.is_empty() { "No children and no changes.".to_owned() } else { lines.join("\n") };
        Ok(ToolOutput::new(
            text,
            json!({ "jobs": records, "changes": earlier.iter().map(ChangeRef::from).collect::<Vec<_>>() }),
        ))
    }

    async fn cost(&self, id: Option<&ChildId>) -> Result<ToolOutput, Fault> {
        let totals = *self.supervisor.totals.lock();
        let (spend, mut text) = match id {
            Some(id) => (self.own_job(id).await?.record().spend, format!("{id}: ")),
            None => (totals.spend, format!("{} in this session: ", plural(totals.calls as usize, "call"))),
        };
        text += &format!("{spend}, {} tokens.", spend.tokens);
        if let Some((left, cap)) = self.account.left(Limit::Budget, Billing::Metered) {
            text += &format!(" {} of {} left.", Limit::Budget.show(left), Limit::Budget.show(cap));
        }
        let structured = json!({ "cost_usd": spend.known(), "estimated_usd": spend.estimated_usd, "tokens": spend.tokens, "calls": totals.calls });
        Ok(ToolOutput::new(text, structured))
    }

    /// The results of one job, or of all the caller's background children that are running.
    async fn wait(&self, id: Option<&ChildId>) -> Result<ToolOutput, Fault> {
        let mine = |record: &Record| record.parent == self.agent.child_id() && record.background;
        let jobs = match id {
            Some(id) => vec![self.own_job(id).await?],
            None => {
                let mut jobs = Vec::new();
                for record in self.supervisor.records(&self.agent.id).into_iter().filter(mine) {
                    if record.status == Status::Running || self.agent.inbox.holds(&record.id) {
                        jobs.push(self.own_job(&record.id).await?);
                    }
                }
                jobs
            }
        };
        let claimed: Vec<_> = jobs.iter().filter(|job| mine(&job.record())).collect();
        claimed.iter().for_each(|job| self.agent.inbox.claim(&job.record().id, matches!(job, Job::Live(_))));
        let (_waiting, share) = (self.agent.place.wait(), self.agent.allowance.share());
        let room = share.bytes(self.window()).min(share_of(self.window(), jobs.len()));
        // What is waited for has its own deadline, so only a cancellation ends the wait.
        let all = futures::future::join_all(jobs.iter().map(Job::outcome));
        let Some(outcomes) = self.scope.stop.run_until_cancelled(all).await else {
            for job in claimed {
                if !self.agent.inbox.unclaim(&job.record().id) {
                    let text = self.supervisor.letter(&*job.outcome().await, room);
                    self.supervisor.post(&self.agent, text, false).await;
                }
            }
            return Err(Fault::new("Cancelled"));
        };
        let outputs: Vec<_> = outcomes.iter().map(|outcome| self.supervisor.present(outcome, room)).collect();
        let texts: Vec<_> = outputs.iter().map(|output| output.text.as_str()).collect();
        Ok(ToolOutput {
            text: if texts.is_empty() { "Nothing is running.".to_owned() } else { texts.join("\n\n") },
            is_error: outputs.iter().any(|output| output.is_error),
            structured: json!({ "results": outputs.iter().map(|output| &output.structured).collect::<Vec<_>>() }),
        })
    }

    async fn steer(&self, id: &ChildId, message: Option<String>) -> Result<ToolOutput, Fault> {
        let message = message.ok_or_else(|| Fault::new("steer needs a message"))?;
        match self.own_job(id).await? {
            Job::Live(node) if node.record.lock().progress.is_some() => {
                Err(Fault::new("A map cannot be steered, only cancelled"))
            }
            Job::Live(node) if !node.scope.stop.is_cancelled() => {
                self.supervisor.post(&node, message, true).await;
                Ok(ToolOutput::new(format!("{id} gets the message before its next request."), json!({})))
            }
            _ => Err(Fault::new(format!("{id} has ended")).with_fix("Continue it with rlm_query's resume.")),
        }
    }
}
