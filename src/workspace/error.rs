//! What can go wrong with workspaces, and how the user fixes it.

use std::io;
use std::path::{Path, PathBuf};

use crate::base::fault::Explain;
use crate::base::ids::ChangeId;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Cannot use {}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("Cannot start {program}")]
    Start { program: &'static str, source: io::Error },
    #[error("`{command}` failed: {message}")]
    Failed { command: String, message: String },
    #[error("Workspaces need git 2.38 or later, and this is {0}")]
    OldGit(String),
    #[error("Cannot read the record {}: {reason}", path.display())]
    Record { path: PathBuf, reason: String },
    #[error("The workspaceSetup command `{command}` failed: {output}")]
    Setup { command: String, output: String },
    #[error("The workspaceSetup command was stopped")]
    SetupStopped,
    #[error("Refused: {} belongs to the user's checkout, and you work in a copy of it", .0.display())]
    UsersOwn(PathBuf),
    #[error("{target} is in the middle of {operation}; nothing was changed")]
    Busy { target: String, operation: &'static str },
    #[error("Change {0} is not applied, so there is nothing to undo")]
    NothingToUndo(ChangeId),
    #[error("Conflict in {}; nothing was changed", files.join(", "))]
    Conflict { files: Vec<String> },
    #[error("The change still has conflict markers in {}; nothing was changed", files.join(", "))]
    Markers { files: Vec<String> },
    #[error("The same lines have been edited since in {}; nothing was changed", files.join(", "))]
    EditedSince { files: Vec<String> },
    #[error("Uncommitted files are in the way: {}; nothing was changed", files.join(", "))]
    InTheWay { files: Vec<String> },
    #[error("There is no change {0} in this checkout")]
    NoChange(String),
    #[error("{name} names several changes: {}", ids.join(", "))]
    Ambiguous { name: String, ids: Vec<String> },
    #[error("Change {id} is already applied")]
    Applied { id: ChangeId, patch_file: PathBuf },
    #[error("{} is a submodule that cannot be edited from this workspace", .0.display())]
    Submodule(PathBuf),
    #[error("git cannot read or store {}", files.join(", "))]
    Unreadable { files: Vec<String> },
    #[error("jj cannot record {}", files.join(", "))]
    Unrecordable { files: Vec<String> },
    #[error("Cannot capture the edits in {}", root.display())]
    Capture { root: PathBuf, source: Box<Error> },
    #[error("A workspace stays until the work in {} has ended", .0.display())]
    Occupied(PathBuf),
    #[error("The workspace was already given back")]
    Finished,
    #[error("A workspace is already held for {0}")]
    Held(String),
    #[error("There is no branch or bookmark {0} with one commit")]
    NoTarget(String),
    #[error("{0} moved while the work was being checked")]
    Moved(String),
}

impl Error {
    /// Whether git could not write, which says nothing about the file that it was reading.
    pub(super) fn is_failed_write(&self) -> bool {
        let signs =
            ["No space left", "unable to write", "Disk quota", "insufficient permission", "unable to create"];
        !matches!(self, Self::Failed { message, .. } if !signs.iter().any(|sign| message.contains(sign)))
    }
}

impl Explain for Error {
    fn fix(&self) -> Option<String> {
        let full = "Free some disk space; `rlm_cleanup --force` removes idle workspaces.";
        Some(match self {
            Self::Io { source, .. } if source.kind() == io::ErrorKind::StorageFull => full.into(),
            Self::Failed { message, .. } if message.contains("No space left") => full.into(),
            Self::Failed { message, .. } if message.contains("unable to write") => {
                format!("The disk may be full. {full}")
            }
            Self::Start { program, source } if source.kind() == io::ErrorKind::NotFound => {
                format!("Install {program}, or set RLM_JJ=0 for read-only children.")
            }
            Self::Capture { source, .. } => source.fix().unwrap_or_else(|| {
                "They stay there, and each start tries again until you delete that directory.".into()
            }),
            Self::OldGit(_) => "Upgrade git, or set RLM_JJ=0 for read-only children.".into(),
            Self::Record { .. } => "If a newer pi-recursive wrote it, upgrade this one.".into(),
            Self::Setup { .. } => "Mend or remove the setting workspaceSetup.".into(),
            Self::Conflict { .. } | Self::Markers { .. } => "To resolve it, give a new child the change's id as `from`. It gets the \
                current files, with the change merged in and conflict markers where needed. So does its own child, if that is resumed.".into(),
            Self::EditedSince { .. } => "Undo any later change first, or read its diff and take it out by hand.".into(),
            Self::InTheWay { .. } => "Commit or move them, then try again.".into(),
            Self::NoChange(_) | Self::Ambiguous { .. } => "`ypi jobs list` shows the ids.".into(),
            Self::Applied { patch_file, .. } => format!("Its patch is {}.", patch_file.display()),
            Self::Submodule(_) => "Describe the edit in your answer instead.".into(),
            Self::Busy { .. } => "Finish or abort that, then try again.".into(),
            Self::Moved(_) => "Merge again with its new tip.".into(),
            _ => return None,
        })
    }
}

/// Names the path in an I/O error.
pub(super) trait At<T> {
    fn at(self, path: &Path) -> Result<T, Error>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|source| Error::Io { path: path.to_owned(), source })
    }
}

/// Paths as messages and records show them.
pub(super) fn shown<P: AsRef<Path>>(paths: impl IntoIterator<Item = P>) -> Vec<String> {
    paths.into_iter().map(|path| path.as_ref().to_string_lossy().into_owned()).collect()
}

/// The first few paths, for a sentence.
pub(super) fn listed<P: AsRef<Path>>(paths: &[P]) -> String {
    const SHOWN: usize = 10;
    crate::text::listed(&shown(paths), SHOWN)
}
