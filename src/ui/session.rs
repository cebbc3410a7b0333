//! What the user sees and may do. The views get their records here, and the browser acts as the top
//! agent, through `rlm_jobs`. No gate is asked, because the user is the one whom gates ask.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::doctor::{self, Check, Health, Installation};
use super::view::{self, Action, Browser, CallView, Forest, Line, RunSummary, Tone, ViewContext};
use crate::agents::{
    Caller, Handle, Job, MOST_SHARE, Outcome, Session, Supervisor, TOP, ToolFacts, ToolSetInputs,
    unconfinable,
};
use crate::base::fault::Fault;
use crate::base::ids::{ChildId, EntryId};
use crate::base::money::Usd;
use crate::base::record::{Access, ChangeRef, Record, Status, now_ms};
use crate::base::threads::blocking;
use crate::budget::{Billing, Limit};
use crate::store::Store;
use crate::text;
use crate::tools::Dispatcher;

/// The user's actions start nothing, so they share a number that no tool call has.
const USER: Handle = Handle::MAX;
const DIFF_LINES: usize = 20_000;

/// A running session, as the user sees it.
#[derive(Clone)]
pub struct SessionView(pub Arc<Dispatcher>);

impl std::ops::Deref for SessionView {
    type Target = Supervisor;

    fn deref(&self) -> &Supervisor {
        &self.0.supervisor
    }
}

impl SessionView {
    pub fn view_context(&self) -> ViewContext {
        ViewContext { now: now_ms(), concurrency: self.config.settings().concurrency as u64 }
    }

    /// Every record in memory.
    pub fn recent(&self) -> Vec<Record> {
        self.tree.records(&self.tree.top.id)
    }

    /// The view of a call that has just ended, and had started `id`.
    pub fn ended_view(&self, id: &ChildId) -> Option<CallView> {
        let root = self.tree.recent_job(id)?.record();
        let childless = (root.access == Access::None && root.progress.is_none())
            || root.number() == self.recorder.totals().numbered;
        let mut family = vec![root];
        if !childless {
            family.extend(self.tree.records(id));
        }
        let keeps_transcripts = self.config.settings().shared_sessions;
        Some(CallView::ended(&Forest::new(&family), &family[0], keeps_transcripts, self.view_context()))
    }

    pub fn summary(&self, records: &[Record]) -> RunSummary {
        let spend = self.recorder.totals().spend;
        let unbilled = spend.tokens > 0 && spend.usd == spend.notional_usd && spend.estimated_usd.0 == 0;
        let account = self.meter.ledger.account();
        let by_tokens = unbilled
            && (spend.known().is_none()
                || (spend.usd.0 > 0 && account.left(Limit::Budget, Billing::Subscription).is_none()));
        let changes = records.iter().filter_map(|record| record.change.as_ref());
        RunSummary {
            running: self.tree.running().len(),
            unapplied: changes.filter(|change| !change.applied).count(),
            spend,
            budget: account
                .left(Limit::Budget, Billing::Metered)
                .map(|(left, cap)| (Usd(left), Usd(cap)))
                .filter(|_| !by_tokens),
            tokens: account.left(Limit::Tokens, Billing::Unpriced).filter(|_| by_tokens),
        }
    }

    pub fn limits(&self) -> Vec<view::Setting> {
        view::limits(&self.config.settings())
    }

    pub async fn doctor(&self) -> Result<Vec<Line>, Fault> {
        let Session { package, binary, agent_dir, .. } = &self.config.session;
        let installation =
            Installation { package: package.clone(), binary: binary.clone(), agent_dir: agent_dir.clone() };
        blocking(move || Ok::<_, Fault>(view::checks(&doctor::report(&installation)))).await
    }

    /// What a child of the top agent can do with these tools, for `doctor`.
    pub fn check_children(&self, tools: &[ToolFacts]) -> Check {
        let (settings, has_pool) = (&*self.config.settings(), self.isolation.pool.is_some());
        let inputs = ToolSetInputs { asked: None, only: None, tools, settings, has_pool, may_recurse: true };
        let tool_set = self.tree.top.tool_set.for_child(&inputs);
        let obstacle = unconfinable(tools).filter(|_| has_pool && tool_set.access == Access::Read);
        let access = match (&obstacle, tool_set.access) {
            (Some(obstacle), _) => format!("are read-only, because {obstacle}."),
            _ if tool_set.isolated => "write in workspaces of their own.".to_owned(),
            (_, Access::Write) => "write in their parent's directory.".to_owned(),
            _ if has_pool => "are read-only, as the top agent is.".to_owned(),
            _ => "are read-only here, where they get no workspaces.".to_owned(),
        };
        let (health, detail) = match (self.meter.unsupported(), tool_set.about_withheld()) {
            (Some(fault), _) => (Health::Fault, fault.to_string()),
            (None, Some(withheld)) => (Health::Warning, format!("{access} {withheld}")),
            (None, None) => (if obstacle.is_some() { Health::Warning } else { Health::Ok }, access),
        };
        Check { name: doctor::CHILDREN, health, detail }
    }

    /// Gives a browser what only the store and the pool know.
    pub async fn load(&self, browser: &Mutex<Browser>) -> Result<(), Fault> {
        let (at, mut stored, mut changes) = (now_ms(), Ok(Vec::new()), Vec::new());
        if self.recorder.totals().numbered > 0 {
            let (path, run) = (self.config.store_path(), self.config.run.clone());
            stored = blocking(move || Store::open_at(&path)?.children(&run)).await;
        }
        if self.isolation.pool.is_some() {
            changes = self.isolation.with_pool(|pool| pool.changes()).await?;
        }
        let recalled =
            stored.iter().flatten().filter(|record| self.tree.node(&record.id).is_err()).cloned().map(
                |record| {
                    let record = Outcome::of_record(record).record;
                    Record { ended: record.ended.or(Some(record.started)), ..record }
                },
            );
        browser.lock().load(recalled.collect(), changes, at);
        stored.map(drop)
    }

    /// A child's conversation so far, or a map's result.
    pub async fn read(&self, id: &ChildId, whole: bool) -> Result<Vec<Line>, Fault> {
        let job = self.tree.job(id).await?.ok_or_else(|| unknown(id))?;
        let record = job.record();
        if let Some(path) = record.transcript.filter(|path| path.exists()) {
            return blocking(move || text::read(&path).map(|text| view::transcript(&text, whole))).await;
        }
        let text = match job {
            Job::Running(_) if record.progress.is_some() => "The map's result comes when it ends.".to_owned(),
            Job::Running(_) => "Waiting for the model's first answer.".to_owned(),
            Job::Finished(finished) => self.present(&finished.outcome, MOST_SHARE).text,
        };
        Ok(view::answer(&text, false))
    }

    /// Does what the user chose for an entry of `browser`, and gives what to show for it.
    pub async fn act(
        &self,
        browser: &Mutex<Browser>,
        action: Action,
        id: &EntryId,
        message: Option<String>,
    ) -> Result<Vec<Line>, Fault> {
        let child = ChildId::from(id.as_str());
        let changes = || {
            let (recent, browser) = (self.recent(), browser.lock());
            let entries = browser.entries(recent);
            let made = |entry: &Record| entry.change.as_ref().is_some_and(|it| it.id.as_str() == id.as_str());
            let entry =
                entries.iter().find(|entry| entry.id == child || made(entry)).ok_or_else(|| unknown(id))?;
            let mut changes = browser.changes_of(entry);
            changes.retain(|change| action == Action::Diff || change.applied == (action == Action::Undo));
            match entry.status {
                Status::Running => Err(Fault::new(format!("{id} is still running"))),
                _ if changes.is_empty() && action == Action::Undo => {
                    Err(Fault::new(format!("{id} has no change that is applied")))
                }
                _ if changes.is_empty() => {
                    Err(Fault::new(format!("{id} has no change that waits to be applied")))
                }
                _ => Ok(changes),
            }
        };
        let text = match action {
            Action::Read => return self.read(&child, false).await,
            Action::Diff => {
                let changes = changes()?;
                let most = DIFF_LINES / changes.len().max(1);
                let patch = move |change: &ChangeRef| view::patch(&change.patch_file, most, usize::MAX);
                return blocking(move || Ok::<_, Fault>(changes.iter().flat_map(patch).collect())).await;
            }
            Action::Steer => self.as_top(json!({ "action": action, "id": id, "message": message })).await?,
            // The action of `rlm_jobs` would also take the result, which the child's parent waits for.
            Action::Cancel => {
                self.tree.node(&child)?.scope.stop.cancel();
                format!("Cancelled {id}. Its edits, if any, are kept.")
            }
            Action::Apply | Action::Undo | Action::Discard => {
                return self.settle_changes(action, id, changes()?).await;
            }
        };
        Ok(view::prose(Tone::Success, &text))
    }

    /// Each change stands alone. The top agent is told, or it would go on from files that have changed.
    async fn settle_changes(
        &self,
        action: Action,
        id: &EntryId,
        mut changes: Vec<ChangeRef>,
    ) -> Result<Vec<Line>, Fault> {
        if action == Action::Undo {
            changes.reverse();
        }
        let (mut lines, mut done) = (Vec::new(), Vec::new());
        for change in changes {
            match self.as_top(json!({ "action": action, "id": change.id })).await {
                Ok(_) => done.push(change),
                Err(fault) => lines.extend(view::prose(Tone::Error, &fault.to_string())),
            }
        }
        if !done.is_empty() {
            let verb = match action {
                Action::Apply => "applied",
                Action::Undo => "took back",
                _ => "discarded",
            };
            let files: Vec<_> = done.iter().flat_map(|change| &change.files).map(String::as_str).collect();
            let (count, named) = (text::plural(files.len(), "file"), files[..files.len().min(10)].join(", "));
            let more = if files.len() > 10 { ", …" } else { "" };
            let news = format!("{verb} the edits of {id} to {count} ({named}{more}).");
            lines.extend(view::prose(Tone::Success, &format!("You {news}")));
            self.tree.top.inbox.post(&self.host, &TOP.into(), format!("The user {news}"), false).await;
        }
        Ok(lines)
    }

    async fn as_top(&self, args: Value) -> Result<String, Fault> {
        let tools = vec![ToolFacts { name: "write".to_owned(), callable: true, ..ToolFacts::default() }];
        let caller = Caller {
            agent: TOP.into(),
            call: USER,
            shell_call: None,
            model: None,
            tools,
            prompt_version: 0,
            conversation_version: 0,
        };
        let output = self.0.clone().call("rlm_jobs".to_owned(), args, caller).await;
        if output.is_error { Err(Fault::new(output.text)) } else { Ok(output.text) }
    }
}

fn unknown(id: impl std::fmt::Display) -> Fault {
    Fault::new(format!("There is no child or change {id}")).with_fix("/rlm lists them.")
}
