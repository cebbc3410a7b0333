//! One unattended [`Attempt`] at a task: the agent works, the work is landed, and what keeps it from
//! landing goes back to the agent a bounded number of times.

use std::collections::BTreeSet;
use std::time::Instant;

use super::claim::Claim;
use super::landing::Landing;
use super::receipt::AttemptEnd::{Failed, Landed, Returned};
use super::receipt::hash;
use super::{Error, Receipt, Result, Scheduler};
use crate::base::fault::Fault;
use crate::headless::run::{Activity, Agent, Conversation, ProcessContext, Reason, Stop};
use crate::workspace::{self, Environment, Pool, Workspace};

/// Why an attempt ends without landing.
pub(super) enum NotLanded {
    Stopped(Stop),
    Refused(Error),
    /// A check needs a program that does not exist. `shared` if every task has that check.
    Uncheckable {
        why: Fault,
        shared: bool,
    },
}

impl<E: Into<Error>> From<E> for NotLanded {
    fn from(error: E) -> Self {
        Self::Refused(error.into())
    }
}

pub(super) struct Attempt<'a> {
    pub scheduler: &'a Scheduler<'a>,
    pub claim: Claim,
    pub watch: &'a dyn Fn(Activity),
}

impl Attempt<'_> {
    /// The receipt, and whether every other task would meet the same obstacle.
    pub fn run(mut self) -> Result<(Receipt, bool)> {
        let pool = self.scheduler.manager.pool(&self.claim.work);
        let (outcome, error, halts) = match self.work(&pool) {
            Ok(()) => (Landed, None, false),
            Err(NotLanded::Stopped(Stop { reason, message })) => match reason {
                Reason::Timeout | Reason::Turns | Reason::Failed => (Failed, Some(message), false),
                _ => (Returned, Some(message), reason != Reason::Died),
            },
            Err(NotLanded::Uncheckable { why, shared }) => (Returned, Some(why.to_string()), shared),
            Err(NotLanded::Refused(error)) => {
                use workspace::Error::{Busy, Conflict, InTheWay, Moved, SetupStopped, Unreadable};
                let is_failure = matches!(error, Error::Check(_) | Error::Outside { .. } | Error::NoEdits)
                    || matches!(error, Error::Workspace(Conflict { .. } | Unreadable { .. } | SetupStopped));
                let halts = !matches!(error, Error::Workspace(InTheWay { .. } | Busy { .. } | Moved(_)));
                match is_failure {
                    true => (Failed, Some(error.to_string()), false),
                    false => (Returned, Some(Fault::from(error).to_string()), halts),
                }
            }
        };
        Ok((self.scheduler.manager.release(&pool, self.claim, outcome, error)?, halts))
    }

    fn work(&mut self, pool: &Pool) -> Result<(), NotLanded> {
        let (Scheduler { manager, runner, options }, watch) = (self.scheduler, self.watch);
        let doing = |what: &str| watch(Activity::Doing(what.into()));
        doing("preparing a workspace");
        let (workspace, earlier) = manager.open_workspace(pool, &mut self.claim)?;
        let deadline = runner.deadline();
        let prepared = workspace.prepare_shell(&|| deadline.reached().is_some());
        deadline.reached().map_or(Ok(()), |stop| Err(NotLanded::Stopped(stop)))?;
        prepared?;
        let environment = Some(Environment::read(&workspace.environment_file())?);
        let context =
            ProcessContext { cwd: workspace.root().into(), environment, mark: self.claim.work.programs() };
        self.find_programs(&context)?;
        let mut agent = Agent::new(runner, context, Conversation::New, watch);
        let brief = self.brief(earlier.as_deref())?;
        let is_answered = earlier.is_some_and(|conflicts| conflicts.is_empty()) && self.adopt_answer()?;
        let mut prompt = (!is_answered).then(|| brief.clone());
        loop {
            if let Some(prompt) = &prompt {
                self.ask(&mut agent, &workspace, prompt)?;
            }
            let (deadline, began) = (agent.deadline.restarted(), Instant::now());
            let landing =
                Landing { manager, pool, checks: &options.checks, deadline: &deadline, doing: &doing };
            let Err(obstacle) = landing.run(&mut self.claim, &workspace) else { return Ok(()) };
            if let Some(stop) = deadline.reached().filter(|stop| stop.reason == Reason::Cancelled) {
                return Err(NotLanded::Stopped(stop));
            }
            if self.claim.work.receipt.repairs + 1 >= options.passes && prompt.is_some() {
                return Err(obstacle.into());
            }
            agent.exclude_from_timeout(began.elapsed());
            let advice = self.advice(pool, &workspace, obstacle)?;
            self.claim.work.receipt.repairs += u32::from(prompt.is_some());
            prompt = Some(if agent.has_history() { advice } else { format!("{brief}\n\n{advice}") });
        }
    }

    fn ask(&mut self, agent: &mut Agent, workspace: &Workspace, prompt: &str) -> Result<(), NotLanded> {
        let manager = self.scheduler.manager;
        let overlay = manager.overlay(&self.claim, workspace)?;
        self.claim.work.receipt.awaits_landing = false;
        self.claim.work.receipt.prompt_hash.get_or_insert_with(|| hash(prompt));
        manager.list.save_work(&self.claim)?;
        overlay.install()?;
        let answered = agent.ask(prompt);
        self.claim.work.programs().kill();
        let (receipt, envelope) = (&mut self.claim.work.receipt, agent.envelope(answered.as_ref().err()));
        receipt.answer_hash = Some(hash(&envelope.answer));
        (receipt.envelope, receipt.transcript) = (Some(envelope), agent.session_file());
        receipt.awaits_landing = answered.is_ok();
        overlay.remove()?;
        manager.list.save_work(&self.claim)?;
        answered.map_err(NotLanded::Stopped)
    }

    /// Whether the last attempt's agent finished this same task, so that nobody pays for it again.
    fn adopt_answer(&mut self) -> Result<bool> {
        let last = self.scheduler.manager.list.show(&self.claim.task.id)?.receipts.pop();
        let receipt = &mut self.claim.work.receipt;
        let Some(last) = last.filter(|last| last.awaits_landing && last.body_hash == receipt.body_hash)
        else {
            return Ok(false);
        };
        (receipt.prompt_hash, receipt.answer_hash) = (last.prompt_hash, last.answer_hash);
        (receipt.transcript, receipt.awaits_landing) = (last.transcript, true);
        self.scheduler.manager.list.save_work(&self.claim).map(|()| true)
    }

    fn brief(&self, earlier: Option<&[String]>) -> Result<String> {
        let task = &self.claim.task;
        let mut notes = vec![format!(
            "That is task {}. Nobody is here to answer questions. This directory is your own copy of the \
             repository: leave your edits in it, and they are merged into {} for you. Do not push.",
            task.id, self.claim.work.receipt.target
        )];
        if !task.paths.is_empty() {
            notes.push(format!("Edit only: {}", task.paths.join(", ")));
        }
        let checks = self.scheduler.options.checks.of(task)?;
        notes.extend(checks.iter().map(|command| format!("This must pass on the merged result: {command}")));
        if let Some(conflicts) = earlier {
            let receipts = self.scheduler.manager.list.show(&task.id)?.receipts;
            let why = receipts.last().and_then(|last| last.error.as_deref()).unwrap_or("unknown");
            notes.push(format!(
                "The files hold the edits of an earlier attempt; go on from them. Why it ended: {why}"
            ));
            notes.extend(conflict_notice(conflicts));
        }
        Ok(format!("{}\n\n---\n{}", task.body, notes.join("\n")))
    }

    /// Rebases the workspace onto the target, and says what to fix. Fails if no agent can fix the obstacle.
    fn advice(&self, pool: &Pool, workspace: &Workspace, obstacle: Error) -> Result<String> {
        let rebase = || workspace.rebase_onto(&pool.snapshot_of_target(&self.claim.work.receipt.target)?);
        let advice = match obstacle {
            Error::Check(checked) => {
                let conflicts = conflict_notice(&rebase()?).unwrap_or_default();
                format!("Your files now hold the merged result. {conflicts}\n{}", checked.feedback())
            }
            Error::Workspace(workspace::Error::Conflict { files }) => {
                let conflicts = [files, rebase()?].concat().into_iter().collect::<BTreeSet<_>>();
                conflict_notice(&Vec::from_iter(conflicts)).unwrap_or_default()
            }
            Error::Outside { .. } => format!("{obstacle}. Undo those edits."),
            Error::Workspace(workspace::Error::Unreadable { .. }) => {
                format!("{obstacle}. Mend or remove them.")
            }
            Error::NoEdits => "You changed no file. Do the task, or say why it cannot be done.".to_owned(),
            other => return Err(other),
        };
        Ok(format!("Task {} has not landed. {advice}", self.claim.task.id))
    }
}

fn conflict_notice(conflicts: &[String]) -> Option<String> {
    (!conflicts.is_empty()).then(|| {
        format!(
            "Your edits conflict with newer work in: {}. Keep the intent of both sides, and remove every conflict marker.",
            conflicts.join(", ")
        )
    })
}
