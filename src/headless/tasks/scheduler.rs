//! A [`Scheduler`] works the ready tasks side by side, until none is ready.
//!
//! One thread claims tasks and receives the [`TaskEvent`]s of the workers, which have a thread each. They
//! share one `Runner`, and with it the budget, the provider's quota and the user's interrupt.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::attempt::Attempt;
use super::claim::{Claim, Work};
use super::history::TaskRunRecord;
use super::{AttemptEnd, Checks, Error, Receipt, Result, Task, TaskManager};
use crate::base::fault::Fault;
use crate::base::ids::TaskId;
use crate::headless::run::{Activity, Project, Runner};
use crate::store;

/// How often idle workers look for tasks that other processes added or freed.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

pub struct SchedulerOptions {
    pub jobs: usize,
    pub target: String,
    pub checks: Checks,
    /// The agent's first pass and its repairs.
    pub passes: u32,
}

pub enum TaskEvent {
    Claimed(Box<Task>),
    Activity(TaskId, Activity),
    Ended(Box<Report>),
    Error(Fault),
}

/// The result of one task's attempt.
#[derive(Debug, Clone, Serialize)]
pub struct Report {
    pub id: TaskId,
    pub title: String,
    pub duration_ms: u64,
    #[serde(flatten)]
    pub receipt: Receipt,
    #[serde(skip)]
    halts: bool,
}

impl Report {
    fn new(task: &Task, receipt: Receipt, halts: bool) -> Self {
        Self { id: task.id.clone(), title: task.title(), duration_ms: 0, receipt, halts }
    }

    fn returned(task: &Task, why: Fault) -> Self {
        let error = Some(why.to_string());
        Self::new(task, Receipt { outcome: AttemptEnd::Returned, error, ..Receipt::default() }, true)
    }
}

pub struct Scheduler<'a> {
    pub(super) manager: &'a TaskManager,
    pub(super) runner: Runner,
    pub(super) options: SchedulerOptions,
}

impl<'a> Scheduler<'a> {
    /// Pi would judge a workspace's trust by its path, so the decision for the checkout is passed to it.
    pub fn new(
        manager: &'a TaskManager,
        mut runner: Runner,
        options: SchedulerOptions,
        project: &Project,
    ) -> Result<Self> {
        runner.options.approve = Some(project.guarded && project.trusted);
        runner.options.pi_args.extend(["--session-dir".into(), manager.list.dir("sessions")?.into()]);
        runner.options.checkout = Some(manager.repo.root().into());
        Ok(Self { manager, runner, options })
    }

    /// A task is tried at most once, so one that is returned waits for the next run.
    pub fn run(&self, on_event: &mut dyn FnMut(&TaskEvent)) -> Vec<Report> {
        let (mut reports, mut tried) = (Vec::new(), HashSet::new());
        let (mut running, mut halted, mut looked) = (0, false, None::<Instant>);
        let (sender, receiver) = channel();
        let unrecorded = |error: &store::Error| tracing::warn!(%error, "the run is not fully recorded");
        let mut history =
            TaskRunRecord::open(&self.manager.list.home, self.manager.repo.root()).inspect_err(unrecorded);
        let mut on_event = |event: &TaskEvent| {
            if let Ok(history) = &mut history {
                history.on_event(event).inspect_err(unrecorded).ok();
            }
            on_event(event);
        };
        std::thread::scope(|scope| {
            loop {
                halted |= self.runner.interrupt.is_set();
                let is_due = looked.is_none_or(|at| at.elapsed() >= LOOK_AGAIN);
                if !halted && running < self.options.jobs && is_due {
                    let (claim, unchecked) = self.next(&mut tried).unwrap_or_else(|error| {
                        on_event(&TaskEvent::Error(error.into()));
                        halted = true;
                        Default::default()
                    });
                    reports.extend(unchecked);
                    if let Some(claim) = claim {
                        on_event(&TaskEvent::Claimed(claim.task.clone().into()));
                        let sender = sender.clone();
                        scope.spawn(move || self.work(claim, &sender));
                        (running, looked) = (running + 1, None);
                        continue;
                    }
                    looked = Some(Instant::now());
                }
                if running == 0 {
                    break;
                }
                let Ok(event) = receiver.recv_timeout(LOOK_AGAIN) else { continue };
                on_event(&event);
                if let TaskEvent::Ended(report) = event {
                    (running, halted, looked) = (running - 1, halted || report.halts, None);
                    reports.push(*report);
                }
            }
        });
        reports
    }

    /// The next claim, and the ready tasks that could never land, on which no money is spent.
    fn next(&self, tried: &mut HashSet<TaskId>) -> Result<(Option<Claim>, Vec<Report>)> {
        if let Err(error) = self.manager.recover() {
            tracing::warn!(%error, "a dead worker's task is not settled");
        }
        let (work, mut unchecked) =
            (Work::new(self.manager.repo.root().into(), &self.options.target, false), Vec::new());
        let claim = self.manager.list.claim_next(&work, tried, |task| {
            let refuse = |error: Error| unchecked.push(Report::returned(task, error.into()));
            self.options.checks.of(task).map_err(refuse).is_ok()
        })?;
        tried.extend(unchecked.iter().map(|it| &it.id).chain(claim.iter().map(|it| &it.task.id)).cloned());
        Ok((claim, unchecked))
    }

    fn work(&self, claim: Claim, sender: &Sender<TaskEvent>) {
        let (task, started) = (claim.task.clone(), Instant::now());
        let watch = |progress| drop(sender.send(TaskEvent::Activity(task.id.clone(), progress)));
        let attempt = Attempt { scheduler: self, claim, watch: &watch };
        let mut report = match catch_unwind(AssertUnwindSafe(|| attempt.run())) {
            Ok(Ok((receipt, halts))) => Report::new(&task, receipt, halts),
            Ok(Err(error)) => Report::returned(&task, error.into()),
            Err(_) => Report::returned(&task, Fault::new("Internal error in pi-recursive")),
        };
        report.duration_ms = started.elapsed().as_millis() as u64;
        sender.send(TaskEvent::Ended(report.into())).ok();
    }
}
