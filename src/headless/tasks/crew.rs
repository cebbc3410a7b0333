//! A [`Crew`] works the ready tasks side by side, until none is ready.
//!
//! One thread claims tasks and hears the [`News`] of the workers, which have a thread each. They
//! share one `Runner`, and with it the budget, the provider's quota and the user's interrupt.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::attempt::Attempt;
use super::claim::{Claim, Work};
use super::history::History;
use super::{Checks, Desk, Error, Outcome, Receipt, Result, Task};
use crate::base::fault::Fault;
use crate::base::ids::TaskId;
use crate::headless::run::{Progress, Project, Runner};
use crate::store;

/// How often idle workers look for tasks that other processes added or freed.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

pub struct Plan {
    pub jobs: usize,
    pub target: String,
    pub checks: Checks,
    /// The agent's first pass and its repairs.
    pub passes: u32,
}

pub enum News {
    Claimed(Box<Task>),
    Progress(TaskId, Progress),
    Ended(Box<Report>),
    Trouble(Fault),
}

/// How one task fared.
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
    fn returned(task: &Task, why: Fault) -> Self {
        let receipt =
            Receipt { outcome: Outcome::Returned, error: Some(why.to_string()), ..Receipt::default() };
        Self { id: task.id.clone(), title: task.title(), duration_ms: 0, receipt, halts: true }
    }
}

pub struct Crew<'a> {
    pub(super) desk: &'a Desk,
    pub(super) runner: Runner,
    pub(super) plan: Plan,
}

impl<'a> Crew<'a> {
    /// Pi would judge a workspace's trust by its path, so the checkout's decision is passed on.
    pub fn new(desk: &'a Desk, mut runner: Runner, plan: Plan, project: &Project) -> Result<Self> {
        runner.options.approve = Some(project.guarded && project.trusted);
        runner.options.pi_args.extend(["--session-dir".into(), desk.ledger.dir("sessions")?.into()]);
        runner.options.checkout = Some(desk.repo.root().into());
        Ok(Self { desk, runner, plan })
    }

    /// A task is tried at most once, so one that is returned waits for the next run.
    pub fn run(&self, hear: &mut dyn FnMut(&News)) -> Vec<Report> {
        let (mut reports, mut passed) = (Vec::new(), HashSet::new());
        let (mut running, mut halted, mut looked) = (0, false, None::<Instant>);
        let (post, inbox) = channel();
        let unrecorded = |error: &store::Error| tracing::warn!(%error, "the run is not fully recorded");
        let mut history =
            History::open(&self.desk.ledger.home, self.desk.repo.root()).inspect_err(unrecorded);
        let mut hear = |news: &News| {
            if let Ok(history) = &mut history {
                history.hear(news).inspect_err(unrecorded).ok();
            }
            hear(news);
        };
        std::thread::scope(|scope| {
            loop {
                halted |= self.runner.interrupt.is_set();
                if !halted && running < self.plan.jobs && looked.is_none_or(|at| at.elapsed() >= LOOK_AGAIN) {
                    let (claim, unchecked) = self.next(&mut passed).unwrap_or_else(|error| {
                        hear(&News::Trouble(error.into()));
                        halted = true;
                        Default::default()
                    });
                    reports.extend(unchecked);
                    if let Some(claim) = claim {
                        hear(&News::Claimed(claim.task.clone().into()));
                        let post = post.clone();
                        scope.spawn(move || self.work(claim, &post));
                        (running, looked) = (running + 1, None);
                        continue;
                    }
                    looked = Some(Instant::now());
                }
                if running == 0 {
                    break;
                }
                let Ok(news) = inbox.recv_timeout(LOOK_AGAIN) else { continue };
                hear(&news);
                if let News::Ended(report) = news {
                    (running, halted, looked) = (running - 1, halted || report.halts, None);
                    reports.push(*report);
                }
            }
        });
        reports
    }

    /// The next claim, and the ready tasks that could never land, on which no money is spent.
    fn next(&self, passed: &mut HashSet<TaskId>) -> Result<(Option<Claim>, Vec<Report>)> {
        if let Err(error) = self.desk.recover() {
            tracing::warn!(%error, "a dead worker's task is not settled");
        }
        let (work, mut unchecked) =
            (Work::new(self.desk.repo.root().into(), &self.plan.target, false), Vec::new());
        let claim = self.desk.ledger.claim_next(&work, passed, |task| {
            let refuse = |error: Error| unchecked.push(Report::returned(task, error.into()));
            self.plan.checks.of(task).map_err(refuse).is_ok()
        })?;
        passed.extend(unchecked.iter().map(|it| &it.id).chain(claim.iter().map(|it| &it.task.id)).cloned());
        Ok((claim, unchecked))
    }

    fn work(&self, claim: Claim, post: &Sender<News>) {
        let (task, started) = (claim.task.clone(), Instant::now());
        let watch = |progress| drop(post.send(News::Progress(task.id.clone(), progress)));
        let report =
            match catch_unwind(AssertUnwindSafe(|| Attempt { crew: self, claim, watch: &watch }.run())) {
                Ok(Ok((receipt, halts))) => {
                    Report { id: task.id.clone(), title: task.title(), duration_ms: 0, receipt, halts }
                }
                Ok(Err(error)) => Report::returned(&task, error.into()),
                Err(_) => Report::returned(&task, Fault::new("Internal error in pi-recursive")),
            };
        post.send(News::Ended(Report { duration_ms: started.elapsed().as_millis() as u64, ..report }.into()))
            .ok();
    }
}
