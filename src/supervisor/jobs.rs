//! `rlm_jobs`: an agent's control over its own descendants and their changes. The user's browser
//! goes through the same actions, as the top agent.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::call::Call;
use super::outcome::{MOST_SHARE, describe_change, share_of};
use super::tree::Job;
use super::{Node, Supervisor};
use crate::fault::Fault;
use crate::host::ToolOutput;
use crate::ids::ChildId;
use crate::ledger::Limit;
use crate::model::Billing;
use crate::record::{Access, ChangeRef, Record, Status};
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
        let jobs = match id {
            Some(id) => vec![self.own_job(id).await?],
            None => {
                let mine = |record: &Record| record.parent == self.agent.child_id() && record.background;
                let mut jobs = Vec::new();
                for record in self.supervisor.records(&self.agent.id).into_iter().filter(mine) {
                    if record.status == Status::Running || self.agent.inbox.holds(&record.id) {
                        jobs.push(self.own_job(&record.id).await?);
                    }
                }
                jobs
            }
        };
        jobs.iter().for_each(|job| self.agent.inbox.claim(&job.record().id, matches!(job, Job::Live(_))));
        let (_waiting, share) = (self.agent.place.wait(), self.agent.allowance.share());
        let room = share.bytes(self.window()).min(share_of(self.window(), jobs.len()));
        let mut outputs = Vec::new();
        for job in jobs {
            let outcome = match job {
                Job::Live(node) => self.unless_cancelled(node.outcome()).await?,
                Job::Finished(finished) => finished.outcome,
            };
            outputs.push(self.supervisor.present(&outcome, room));
        }
        let texts: Vec<_> = outputs.iter().map(|output| output.text.as_str()).collect();
        Ok(ToolOutput {
            text: if texts.is_empty() { "Nothing is running.".to_owned() } else { texts.join("\n\n") },
            is_error: outputs.iter().any(|output| output.is_error),
            structured: json!({ "results": outputs.iter().map(|output| &output.structured).collect::<Vec<_>>() }),
        })
    }

    /// What is waited for has its own deadline, so only a cancellation ends the wait.
    async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T, Fault> {
        self.scope.stop.run_until_cancelled(work).await.ok_or_else(|| Fault::new("Cancelled"))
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

    /// The changes that `id` stands for: a child's, those of a map's pieces, or one by its own id.
    async fn changes(&self, id: &ChildId) -> Result<Vec<Change>, Fault> {
        let supervisor = &self.supervisor;
        let names = match supervisor.job(id).await?.is_some() {
            false => vec![id.to_string()],
            true => match self.own_job(id).await? {
                Job::Live(_) => {
                    return Err(
                        Fault::new(format!("{id} is still running")).with_fix("Wait for it, or cancel it.")
                    );
                }
                Job::Finished(finished) => {
                    finished.outcome.record.changes().map(ToString::to_string).collect()
                }
            },
        };
        let several = names.len() > 1;
        let find = move |pool: &crate::workspace::Pool| {
            // Some of a map's changes may have been discarded one by one.
            names.iter().map(|name| pool.change(name)).filter(|found| found.is_ok() || !several).collect()
        };
        let changes: Vec<Change> = supervisor.with_pool(find).await?;
        for change in changes.iter().filter(|_| !self.agent.is_top()) {
            if change.run != supervisor.run || !supervisor.descends(&change.child, &self.agent.id).await? {
                return Err(Fault::new(format!(
                    "The change {} was not made by one of this agent's children",
                    change.id
                )));
            }
        }
        if changes.is_empty() { Err(Fault::new(format!("{id} has no change"))) } else { Ok(changes) }
    }

    async fn diff(&self, id: &ChildId) -> Result<ToolOutput, Fault> {
        let changes = self.changes(id).await?;
        let listed: Vec<_> = changes.iter().map(ChangeRef::from).collect();
        let diff: String = self
            .supervisor
            .with_pool(move |pool| changes.iter().map(|change| pool.diff(&change.id)).collect())
            .await?;
        Ok(ToolOutput::new(
            self.supervisor.fit(&diff, 2 * MOST_SHARE, "patch.diff"),
            json!({ "diff": diff, "changes": listed }),
        ))
    }

    /// Each change of a map stands alone: one that conflicts does not keep the others out.
    async fn apply(&self, id: &ChildId) -> Result<ToolOutput, Fault> {
        self.may_write()?;
        let mut changes = self.changes(id).await?;
        if changes.len() > 1 {
            changes.retain(|change| !change.applied);
        }
        let into = self.supervisor.files_of(&self.agent).await?;
        let (mut applied, mut refused) = (Vec::new(), Vec::new());
        for change in changes {
            let (id, into) = (change.id.clone(), into.clone());
            match self.supervisor.with_pool(move |pool| pool.apply(&id, into.as_deref())).await {
                Ok(change) => applied.push(self.supervisor.note_change(&change, true)),
                Err(fault) => refused.push(fault.to_string()),
            }
        }
        let lines: Vec<_> = refused.iter().cloned().chain(applied.iter().map(describe_change)).collect();
        let text = if lines.is_empty() {
            format!("All changes of {id} were applied before.")
        } else {
            lines.join("\n")
        };
        let text = self.supervisor.fit(&text, MOST_SHARE, "applied.txt");
        Ok(ToolOutput { text, structured: json!({ "changes": applied }), is_error: !refused.is_empty() })
    }

    fn may_write(&self) -> Result<(), Fault> {
        let writes = self.agent.loadout.access == Access::Write
            && ["bash", "edit", "write"].iter().any(|tool| self.can_call(tool));
        if writes {
            Ok(())
        } else {
            Err(Fault::new("This agent cannot write, so it cannot apply or discard a change"))
        }
    }

    async fn discard(&self, id: &ChildId) -> Result<ToolOutput, Fault> {
        self.may_write()?;
        let changes = self.changes(id).await?;
        let gone: Vec<Change> = self
            .supervisor
            .with_pool(move |pool| changes.iter().map(|change| pool.discard(&change.id)).collect())
            .await?;
        let gone: Vec<_> = gone.iter().map(|change| self.supervisor.note_change(change, false)).collect();
        Ok(ToolOutput::new(
            format!("Discarded {}.", plural(gone.len(), "change")),
            json!({ "changes": gone }),
        ))
    }

    /// `apply: true`. It is a call of `rlm_jobs`, so that the gates see it as they see that.
    pub async fn apply_own(&self, child: &Node) -> Result<(), Fault> {
        let Some(id) = child.record.lock().change.as_ref().map(|change| change.id.to_string()) else {
            return Ok(());
        };
        let output = match self.can_call("rlm_jobs") {
            true => self.through_gates("rlm_jobs", json!({ "action": "apply", "id": id }), false).await?,
            false => self.apply(&id.into()).await?,
        };
        if output.is_error {
            Err(Fault::new(format!("The change is kept, but was not applied. {}", output.text)))
        } else {
            Ok(())
        }
    }
}

impl Supervisor {
    /// Brings the record of the child that made `change` up to date.
    fn note_change(self: &Arc<Self>, change: &Change, kept: bool) -> ChangeRef {
        let current = ChangeRef::from(change);
        if change.run == self.run {
            self.amend(&change.child, |record| {
                if record.change.as_ref().is_some_and(|own| own.id == change.id) {
                    record.change = kept.then(|| current.clone());
                }
            });
        }
        current
    }
}
