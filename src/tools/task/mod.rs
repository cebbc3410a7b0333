//! `rlm_task`: an agent's way to the repository's tasks.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::hooks::{Origin, apply_hooks_to_part, has_hooks};
use super::{Call, arguments};
use crate::agents::Config;
use crate::base::fault::Fault;
use crate::base::ids::TaskId;
use crate::base::threads::blocking;
use crate::base::tool_output::ToolOutput;
use crate::headless::tasks::{Edit, Error, Status, Task, TaskList, TaskManager};
use crate::workspace::Repo;

/// How many tasks a listing shows to a model. A script gets them all.
const LISTED: usize = 100;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    List,
    Ready,
    Show,
    Add,
    Update,
}

#[derive(Deserialize)]
struct Request {
    action: Action,
    id: Option<TaskId>,
    #[serde(flatten)]
    edit: Edit,
}

/// The declaration as JSON, in a repository that has tasks.
pub fn declaration(config: &Config) -> Option<&'static str> {
    let list = TaskList::find(&config.home, &Repo::discover(&config.session.cwd)?).ok()??;
    list.has_tasks().ok()?.then_some(include_str!("declaration.json"))
}

pub async fn run(call: &Arc<Call>, mut args: Value) -> Result<ToolOutput, Fault> {
    // Models that must fill in every field send [] for "not given".
    if let Some(fields) = args.as_object_mut() {
        fields.retain(|_, value| *value != json!([]));
    }
    let request: Request = arguments(args)?;
    // A model that adds several tasks in one turn counts on their ids following its order.
    let _in_order = call.dispatcher.task_calls.lock().await;
    let is_worker = call.supervisor.config.launch.checkout.is_some();
    if is_worker && request.action == Action::Update && !request.edit.only_responds() {
        return Err(Fault::new("A worker may update only a task's response")
            .with_fix("Your task is marked done when its work has landed."));
    }
    if let Some(command) = &request.edit.check {
        may_run(call, command).await?;
    }
    let (home, cwd) = (call.supervisor.config.home.clone(), call.supervisor.config.session.cwd.clone());
    let action = request.action;
    let mut tasks = blocking(move || -> Result<_, Error> {
        let repo = Repo::discover(&cwd).ok_or(Error::NoRepository)?;
        let manager = TaskManager::new(TaskList::open(&home, &repo)?, repo);
        if let Err(error) = manager.recover() {
            tracing::warn!(%error, "a dead worker's task is not settled");
        }
        perform(&manager.list, request)
    })
    .await?;
    if has_hooks(call).await? {
        apply_hooks_to_checks(call, &mut tasks).await?;
    }
    answer(action, tasks)
}

/// Receipts hold what checks printed, which the user's hooks for the shell have not seen.
async fn apply_hooks_to_checks(call: &Arc<Call>, tasks: &mut [Task]) -> Result<(), Fault> {
    for receipt in tasks.iter_mut().flat_map(|task| &mut task.receipts) {
        let outputs = receipt.checks.iter_mut().map(|check| &mut check.output);
        for text in outputs.chain(&mut receipt.error) {
            *text = apply_hooks_to_part(call, &Origin::Pipe, 1, text).await?;
        }
    }
    Ok(())
}

/// A check runs later with no gate before it, so the gates are asked now.
async fn may_run(call: &Arc<Call>, command: &str) -> Result<(), Fault> {
    let owned = call.caller.tools.iter().any(|tool| tool.name == "bash" && tool.owner.is_some());
    if !call.can_call("bash") || owned {
        return Err(Fault::new("Only an agent with Pi's own shell may set a check").with_fix("Leave it out."));
    }
    match call.through_gates("bash", json!({ "command": command }), true).await? {
        output if output.is_error => Err(Fault::new(format!("This check is not allowed: {}", output.text))),
        _ => Ok(()),
    }
}

fn perform(list: &TaskList, Request { action, id, edit }: Request) -> Result<Vec<Task>, Error> {
    let id = || id.ok_or_else(|| Error::Invalid("This action needs an id".into()));
    let listed = |task: &Task| edit.status.map_or(task.status != Status::Archived, |it| it == task.status);
    Ok(match action {
        Action::List => list.all()?.into_iter().filter(listed).collect(),
        Action::Ready => list.ready()?,
        Action::Show => vec![list.show(&id()?)?],
        Action::Add => vec![list.add(edit)?],
        Action::Update => vec![list.update(&id()?, edit)?],
    })
}

fn answer(action: Action, mut tasks: Vec<Task>) -> Result<ToolOutput, Fault> {
    let line = |task: &Task| {
        let blockers: String = task.blocked_by.iter().map(|id| format!(" after {id}")).collect();
        format!("{} [{}{blockers}] {}\n", task.id, task.status, task.title())
    };
    let structured = json!({ "tasks": tasks });
    let text = match tasks.as_mut_slice() {
        [] => "No tasks.".to_owned(),
        [task] if action == Action::Show => {
            task.receipts.drain(..task.receipts.len().saturating_sub(1));
            serde_json::to_string(task)?
        }
        tasks => {
            let more = tasks.len().checked_sub(LISTED + 1).map(|more| format!("and {} more", more + 1));
            tasks.iter().take(LISTED).map(line).chain(more).collect()
        }
    };
    Ok(ToolOutput::new(text.trim_end(), structured))
}
