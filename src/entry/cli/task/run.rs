//! `ypi task run`, and the [`ProgressDisplay`] that shows it on a terminal.

use std::collections::HashMap;
use std::process::ExitCode;

use indicatif::{MultiProgress, ProgressBar};
use serde_json::json;

use super::{CheckFlags, show};
use crate::base::fault::Fault;
use crate::base::home::Home;
use crate::base::ids::TaskId;
use crate::base::spend::Spend;
use crate::entry::cli::output::{note, print_as};
use crate::entry::cli::run::{RunFlags, interrupts, one_line, spinner};
use crate::headless::run::{self, Activity, Runner, UNTRUSTED};
use crate::headless::tasks::{AttemptEnd, Scheduler, SchedulerOptions, Status, TaskEvent, TaskManager};

/// Work the ready tasks and land them, until none is ready
#[derive(clap::Args)]
pub struct Args {
    /// How many tasks are worked at once
    #[arg(short, long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    jobs: u16,
    /// The branch or bookmark to land on [default: the current one]
    #[arg(long, value_name = "BRANCH")]
    target: Option<String>,
    #[command(flatten)]
    checks: CheckFlags,
    /// Passes for a task: the first, and its repairs
    #[arg(short = 'i', long = "iterations", default_value_t = 3, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    passes: u32,
    /// The same as --json, in which each result holds its envelope
    #[arg(long)]
    envelope: bool,
    #[command(flatten)]
    flags: RunFlags,
}

pub fn run(args: Args, mut manager: TaskManager, home: Home, json: bool) -> Result<ExitCode, Fault> {
    let (target, interrupt) = (manager.target(args.target)?, interrupts()?);
    let runner = Runner::new(home, args.flags.options(), interrupt.clone())?;
    let project = match manager.configure(Some(&runner)) {
        Err(_) if interrupt.is_set() => return Ok(run::Status::Cancelled.exit_code().into()),
        project => project?,
    };
    if project.guarded && !project.trusted && runner.options.approve.is_none() {
        note(UNTRUSTED);
    }
    let options =
        SchedulerOptions { jobs: args.jobs.into(), target, checks: args.checks.into(), passes: args.passes };
    let mut display = ProgressDisplay::new(&manager);
    let reports =
        Scheduler::new(&manager, runner, options, &project)?.run(&mut |event| display.on_event(event));
    display.total.finish_and_clear();

    let all = manager.list.all()?;
    let mut waiting: Vec<_> = all.iter().filter(|task| task.status == Status::Todo).collect();
    waiting.retain(|task| !reports.iter().any(|report| report.id == task.id));
    let ids: Vec<_> = waiting.iter().map(|task| &task.id).collect();
    let summary = json!({ "results": reports, "not_started": ids, "cost": show::total(&reports) });
    print_as(json || args.envelope, &summary, || show::results(&reports, &waiting, &all))?;
    let status = match reports.iter().all(|report| report.receipt.outcome == AttemptEnd::Landed) {
        _ if interrupt.is_set() => run::Status::Cancelled,
        true if !display.had_error => run::Status::Success,
        _ => run::Status::Failure,
    };
    Ok(status.exit_code().into())
}

/// A line for each task in progress, above one for the whole run.
struct ProgressDisplay<'a> {
    manager: &'a TaskManager,
    screen: MultiProgress,
    total: ProgressBar,
    /// For each task that was claimed: its line, the start of that line, and its spend.
    tasks: HashMap<TaskId, (ProgressBar, String, Spend)>,
    /// Landed, and not.
    ended: [usize; 2],
    todo: usize,
    had_error: bool,
}

impl<'a> ProgressDisplay<'a> {
    fn new(manager: &'a TaskManager) -> Self {
        let screen = MultiProgress::new();
        let total = spinner(screen.add(ProgressBar::new_spinner()));
        Self { manager, screen, total, tasks: HashMap::new(), ended: [0; 2], todo: 0, had_error: false }
    }

    fn on_event(&mut self, event: &TaskEvent) {
        match event {
            TaskEvent::Claimed(task) => {
                let line = spinner(self.screen.insert_before(&self.total, ProgressBar::new_spinner()));
                let name = format!("{:4} {:28.28}", task.id, task.title());
                self.tasks.insert(task.id.clone(), (line, name, Spend::default()));
                self.show_spend(&task.id, Spend::default());
                self.todo = self.manager.list.count(Status::Todo).unwrap_or_default();
            }
            TaskEvent::Activity(id, progress) => match progress {
                Activity::Doing(what) => self.tasks[id].0.set_message(one_line(what)),
                Activity::Spent(spend) => self.show_spend(id, *spend),
                Activity::Notice(text) => self.screen.suspend(|| note(format!("{id}: {text}"))),
                Activity::Session(..) => {}
            },
            TaskEvent::Ended(report) => {
                let line = &self.tasks[&report.id].0;
                line.finish_and_clear();
                self.screen.remove(line);
                self.ended[usize::from(report.receipt.outcome != AttemptEnd::Landed)] += 1;
            }
            TaskEvent::Error(fault) => {
                self.had_error = true;
                self.screen.suspend(|| note(fault));
            }
        }
        let ([landed, not], mut spend) = (self.ended, Spend::default());
        self.tasks.values().for_each(|(.., part)| spend.add(part));
        self.total.set_prefix(format!("{landed} landed · {not} not landed · {} to do · {spend}", self.todo));
    }

    fn show_spend(&mut self, id: &TaskId, spend: Spend) {
        let Some((line, name, spent)) = self.tasks.get_mut(id) else { return };
        line.set_prefix(format!("{name} {:>7}", run::Cost::from(spend)));
        *spent = spend;
    }
}
