//! `ypi task`: the tasks of this repository, and landing by hand.

mod run;
mod show;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use serde_json::json;

use super::output::{note, print, print_as};
use super::run::{OrOff, interrupts, or_off};
use crate::base::fault::Fault;
use crate::base::home::{Home, agent_dir};
use crate::base::ids::TaskId;
use crate::base::settings::values;
use crate::headless::launcher::refuse_in_bounded_agent;
use crate::headless::run::{Deadline, Interrupt, Options, Runner, Status as RunStatus};
use crate::headless::tasks::{Checks, Edit, Error, Status, TaskList, TaskManager};
use crate::text::{self, plural};
use crate::workspace::Repo;

const EXAMPLES: &str = "\
Examples:
  ypi task add 'Parse dates' --check 'npm test'      Prints t1
  ypi task add 'Show dates' --blocked-by t1 --paths 'src/ui/**'
  ypi task run -j 4 --budget 10 --check 'npm test'   Work and land all that is ready
  ypi task show t1                                   Its commit, check output and cost";

/// Keep a graph of tasks, and land them as checked commits
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a task and print its id
    Add {
        /// What to do. With -, it is read from standard input
        #[arg(allow_hyphen_values = true)]
        body: String,
        #[command(flatten)]
        fields: Fields,
    },
    /// List the tasks, and what blocks what
    List {
        /// Only these. Archived tasks are otherwise left out
        #[arg(long, value_delimiter = ',')]
        status: Vec<Status>,
    },
    /// Show a task with its receipts
    Show {
        id: TaskId,
    },
    /// Change tasks. An empty value clears a field
    Update {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<TaskId>,
        /// todo, in_progress, done, failed or archived
        #[arg(long)]
        status: Option<Status>,
        #[arg(long, allow_hyphen_values = true)]
        body: Option<String>,
        /// What came of it
        #[arg(long, allow_hyphen_values = true)]
        response: Option<String>,
        /// The commit that holds its work
        #[arg(long)]
        commit: Option<String>,
        #[command(flatten)]
        fields: Fields,
    },
    /// List the tasks that can start, in their turn
    Ready,
    /// Print every task with its receipts, as JSON lines
    Export,
    /// Add the tasks of an export, all or none
    Import {
        /// The default is standard input
        file: Option<PathBuf>,
        /// Overwrite tasks that have the same id
        #[arg(long)]
        replace: bool,
    },
    /// Claim a task and print the path of its workspace
    Start {
        id: TaskId,
        /// The branch or bookmark to land on [default: the current one]
        #[arg(long, value_name = "BRANCH")]
        target: Option<String>,
    },
    /// Say what finishing a task still needs, and change nothing
    Preflight {
        id: TaskId,
        #[command(flatten)]
        checks: CheckFlags,
    },
    /// Merge a started task with its target, check the result, and land it
    Finish(Finish),
    Run(run::Args),
}

#[derive(clap::Args)]
struct Finish {
    id: TaskId,
    #[command(flatten)]
    checks: CheckFlags,
    /// Wall clock for each check
    #[arg(long, value_name = "TIME", value_parser = or_off(values::duration))]
    timeout: Option<OrOff<Duration>>,
}

#[derive(clap::Args)]
struct Fields {
    /// Tasks that must be done first
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    blocked_by: Option<Vec<TaskId>>,
    /// A command that must pass on the merged result
    #[arg(long, value_name = "CMD")]
    check: Option<String>,
    /// The only files that it may edit, from the top of the repository. May be repeated
    #[arg(long, value_name = "GLOB")]
    paths: Option<Vec<String>>,
    /// Higher goes first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i64>,
}

impl From<Fields> for Edit {
    fn from(Fields { blocked_by, check, paths, priority }: Fields) -> Self {
        Self { blocked_by, check, paths, priority, ..Self::default() }
    }
}

#[derive(clap::Args)]
struct CheckFlags {
    /// A command that must pass on the merged result, beside the task's own. May be repeated
    #[arg(long, value_name = "CMD", visible_alias = "until")]
    check: Vec<String>,
    /// Land a task even if it has no check
    #[arg(long)]
    no_check: bool,
}

impl From<CheckFlags> for Checks {
    fn from(checks: CheckFlags) -> Self {
        Self { commands: checks.check, optional: checks.no_check }
    }
}

pub fn run(args: Args) -> Result<ExitCode, Fault> {
    let (home, json) = (Home::new(&agent_dir()), args.json);
    let repo = Repo::discover(&std::env::current_dir()?).ok_or(Error::NoRepository)?;
    let action = args.action.unwrap_or(Action::List { status: Vec::new() });
    let reads = matches!(
        action,
        Action::List { .. } | Action::Show { .. } | Action::Ready | Action::Export | Action::Preflight { .. }
    );
    if !reads {
        refuse_in_bounded_agent("this agent may only read tasks from its shell", "Use the tool rlm_task.")?;
    }
    if let Action::Add { body, .. } = &action {
        super::refuse_unknown_option(Some(body))?;
    }
    let adds = matches!(action, Action::Add { .. } | Action::Import { .. });
    let list = if adds { TaskList::open(&home, &repo) } else { TaskList::view(&home, &repo) };
    let mut manager = TaskManager::new(list?, repo);
    if !matches!(action, Action::Preflight { .. })
        && let Err(error) = manager.recover()
    {
        note(format!("The task of a worker that died is not settled yet. {}", Fault::from(error)));
    }
    match action {
        Action::Add { body, fields } => {
            let body = if body == "-" { text::read_from(std::io::stdin())? } else { body };
            let task = manager.list.add(Edit { body: Some(body), ..fields.into() })?;
            print_as(json, &task, || format!("{}\n", task.id))?;
        }
        Action::List { status } => {
            let all = manager.list.all()?;
            let wanted =
                |it: Status| if status.is_empty() { it != Status::Archived } else { status.contains(&it) };
            let tasks: Vec<_> = all.iter().filter(|task| wanted(task.status)).collect();
            if all.is_empty() && !json {
                note("No tasks. `ypi task add BODY` adds one.");
            }
            print_as(json, &tasks, || show::graph(&tasks, &all))?;
        }
        Action::Show { id } => {
            let task = manager.list.show(&id)?;
            print_as(json, &task, || show::task(&task))?;
        }
        Action::Update { ids, status, body, response, commit, fields } => {
            let edit = Edit { status, body, response, commit, ..fields.into() };
            if edit == Edit::default() {
                return Err(
                    Fault::new("Nothing to change").with_fix("`ypi task update --help` lists the fields.")
                );
            }
            for id in ids {
                let task = manager.list.update(&id, edit.clone())?;
                print_as(json, &task, || format!("{}  {}  {}\n", task.id, task.status, task.title()))?;
            }
        }
        Action::Ready => ready(&manager.list, json)?,
        Action::Export => {
            let tasks = manager.list.export()?;
            print_as(json, &tasks, || tasks.iter().map(|task| format!("{}\n", json!(task))).collect())?;
        }
        Action::Import { file, replace } => {
            let text = match file.filter(|file| file != "-") {
                Some(file) => super::read_file(&file, text::read)?,
                None => text::read_from(std::io::stdin())?,
            };
            let count = manager.list.import(&text, replace)?;
            print_as(json, &json!({ "imported": count }), || {
                format!("Imported {}.\n", plural(count, "task"))
            })?;
        }
        Action::Start { id, target } => {
            configure(&mut manager, home, &interrupts()?);
            let (workspace, receipt) = manager.start(&id, target)?;
            let started = json!({ "id": id, "workspace": workspace.to_string_lossy(), "base": receipt.base, "target": receipt.target });
            print_as(json, &started, || format!("{}\n", workspace.display()))?;
        }
        Action::Preflight { id, checks } => {
            let preflight = manager.preflight(&id, &checks.into())?;
            print_as(json, &preflight, || show::preflight(&preflight))?;
            return Ok(u8::from(!preflight.needs.is_empty()).into());
        }
        Action::Finish(args) => return finish(args, manager, home, json),
        Action::Run(args) => return run::run(args, manager, home, json),
    }
    Ok(ExitCode::SUCCESS)
}

fn ready(list: &TaskList, json: bool) -> Result<(), Fault> {
    let (mut text, mut printed, mut count) = (String::new(), Ok(()), 0);
    // The list may be very long, so it is printed while its rows are read.
    let mut add = |parts: &[&str]| {
        text.extend(parts.iter().copied());
        count += 1;
        if text.len() >= 1 << 16 && printed.is_ok() {
            printed = print(&text);
            text.clear();
        }
    };
    if json {
        let mut before = "[";
        list.ready_records(|record| add(&[std::mem::replace(&mut before, ","), record]))?;
        text += if count == 0 { "[]\n" } else { "]\n" };
    } else {
        list.ready_titles(|id, title| add(&[id, "  ", title, "\n"]))?;
        if count == 0 {
            note("No task is ready.");
        }
    }
    printed.and_then(|()| print(text))
}

/// Work by hand needs no Pi. Without one, the user's own settings hold, but not the project's.
fn configure(manager: &mut TaskManager, home: Home, interrupt: &Interrupt) {
    let runner = Runner::new(home, Options::default(), interrupt.clone()).ok();
    if runner.is_none_or(|runner| manager.configure(Some(&runner)).is_err()) {
        manager.configure(None).ok();
    }
}

fn finish(args: Finish, mut manager: TaskManager, home: Home, json: bool) -> Result<ExitCode, Fault> {
    let (Finish { id, checks, timeout }, interrupt) = (args, interrupts()?);
    manager.use_checkout_of(&id)?;
    configure(&mut manager, home, &interrupt);
    match manager.finish(&id, &checks.into(), &Deadline::new(&interrupt, timeout.and_then(|cap| cap.0))) {
        Ok(receipt) => {
            if let Some(late) = &receipt.change {
                note(format!(
                    "Edits that were saved meanwhile did not land. They are kept: ypi jobs diff {late}"
                ));
            }
            let landed =
                || format!("Landed {id} on {} as {}.\n", receipt.target, show::short(&receipt.commit));
            print_as(json, &receipt, landed).map(|()| ExitCode::SUCCESS)
        }
        Err(Error::Check(checked)) => {
            let status = match checked.exit_code {
                _ if interrupt.is_set() => RunStatus::Cancelled,
                None if timeout.is_some() => RunStatus::Timeout,
                _ => RunStatus::Failure,
            };
            let verdict =
                format!("{} on the merged result, which the workspace now holds.", checked.verdict());
            note(format!("{}\n{verdict}", checked.output.trim_end()).trim_start());
            Ok(status.exit_code().into())
        }
        Err(error) => Err(error.into()),
    }
}
