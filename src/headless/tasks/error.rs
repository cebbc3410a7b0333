//! What can go wrong with tasks, and how the user fixes it.

use std::io;

use super::Status;
use crate::base::fault::Explain;
use crate::base::ids::TaskId;
use crate::headless::run::Checked;
use crate::store;
use crate::workspace;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Tasks belong to a git or jj repository, and this is none")]
    NoRepository,
    #[error("There is no task {0}")]
    NoTask(TaskId),
    #[error("{0}")]
    Invalid(String),
    #[error("These tasks would block each other: {}", abridged(.0, " → "))]
    Cycle(Vec<TaskId>),
    #[error("Nothing was imported: line {0}")]
    Line(usize, #[source] Box<Error>),
    #[error("A different task {0} exists")]
    Differs(TaskId),
    #[error("A worker has {0}")]
    Claimed(TaskId),
    #[error("{0} is {1}")]
    NotTodo(TaskId, Status),
    #[error("{0} waits for {1}")]
    Blocked(TaskId, String),
    #[error("{0} has not been started")]
    NotStarted(TaskId),
    #[error("No branch is checked out")]
    NoTarget,
    #[error("{0} has no check")]
    Unchecked(TaskId),
    #[error("Nothing was changed, and the task has no check of its own to show that it is done")]
    NoEdits,
    #[error("Edits outside the task's paths ({}): {}", paths.join(", "), abridged(files, ", "))]
    Outside { files: Vec<String>, paths: Vec<String> },
    #[error("{} on the merged result", .0.verdict())]
    Check(Checked),
    #[error(transparent)]
    Workspace(#[from] workspace::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A list of names. Of a long one, the first and the last names, and how many lie between.
fn abridged(names: &[impl ToString], separator: &str) -> String {
    const AT_EACH_END: usize = 10;
    let join = |names: &[_]| names.iter().map(ToString::to_string).collect::<Vec<_>>().join(separator);
    match names.len().saturating_sub(2 * AT_EACH_END) {
        0 | 1 => join(names),
        more => [join(&names[..AT_EACH_END]), format!("({more} more)"), join(&names[AT_EACH_END + more..])]
            .join(separator),
    }
}

impl Explain for Error {
    fn fix(&self) -> Option<String> {
        Some(match self {
            Self::NoRepository => "Change to one, or run `git init`.".into(),
            Self::NoTask(_) => "`ypi task list` shows the ids.".into(),
            Self::Line(_, error) if matches!(**error, Self::NoTask(_)) => return None,
            Self::Line(_, error) => return error.fix(),
            Self::Differs(_) => "Give it another id, or pass --replace.".into(),
            Self::Claimed(_) => "Wait for it, or stop the command that works on it.".into(),
            Self::NotTodo(id, _) => format!("`ypi task update {id} --status todo` reopens it."),
            Self::NotStarted(id) => format!("Run `ypi task start {id}`."),
            Self::NoTarget => "Name a branch or bookmark with --target.".into(),
            Self::Unchecked(_) => "Give one with --check, or pass --no-check.".into(),
            Self::Outside { .. } => "Undo them, or widen the task's --paths.".into(),
            Self::Workspace(workspace::Error::Conflict { .. }) => {
                "Resolve it in the task's workspace, where `finish` marks it.".into()
            }
            Self::Workspace(error) => return error.fix(),
            Self::Store(error) => return error.fix(),
            _ => return None,
        })
    }
}
