//! A [`Workspace`] is a slot while a child has it, and its [`Lease`] is the record from which any
//! process can finish it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::git::{Commit, Oid};
use super::jj::Known;
use super::program::REDIRECTS;
use super::records::{self, Lock, Stamp};
use super::slot::Slot;
use super::snapshot::Shared;
use super::{Error, Result};
use crate::ids::{ChangeId, ChildId, RunId};

/// Whose work a workspace holds.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Owner {
    pub run: RunId,
    pub child: ChildId,
    /// The task, or nothing if the user keeps no prompts.
    pub description: String,
}

impl Owner {
    /// The start of the description, on one line.
    pub(super) fn summary(&self) -> String {
        let words = self.description.split(|it: char| it.is_whitespace() || it.is_control());
        let letters = words.filter(|word| !word.is_empty()).flat_map(|word| word.chars().chain([' ']));
        letters.take(100).collect::<String>().trim_end().to_owned()
    }

    pub(super) fn message(&self) -> String {
        let summary = self.summary();
        let colon = if summary.is_empty() { "" } else { ": " };
        format!("rlm {}{colon}{summary}\n\nRun: {}", self.child, self.run)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Lease {
    pub id: String,
    pub owner: Owner,
    pub base: Commit,
    /// For jj, a commit with the files of `base`.
    pub mirror: Option<Known>,
    pub resumes: Option<ChangeId>,
    pub source: PathBuf,
    /// Submodules of which `base` holds only the commit id.
    pub submodules: Vec<PathBuf>,
    pub childs_index: Stamp,
    pub since: u64,
    pub term: Term,
}

/// What becomes of a workspace when its process dies.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Term {
    /// Its edits are recovered.
    Child,
    /// It stays, under this name.
    Held(String),
    /// It is removed.
    Disposable,
}

/// A child's own copy of the files. One that is dropped unfinished is recovered later.
pub struct Workspace {
    pub(super) slot: Slot,
    pub(super) lease_id: String,
    pub(super) source: PathBuf,
    pub(super) submodules: Vec<PathBuf>,
    /// Shows that the borrower lives. A held workspace has none.
    pub(super) alive: Mutex<Option<Lock>>,
    pub(super) snapshots: Shared,
    pub(super) preparing: Mutex<()>,
    pub(super) prepared: AtomicBool,
    /// What file tools wrote, relative to the root.
    pub(super) written: Mutex<BTreeSet<PathBuf>>,
    pub(super) notes: Mutex<Vec<String>>,
}

impl Workspace {
    pub(super) fn new(mut slot: Slot, alive: Option<Lock>, lease: &Lease) -> Self {
        slot.root = dunce::canonicalize(&slot.root).unwrap_or(slot.root);
        Self {
            slot,
            lease_id: lease.id.clone(),
            source: lease.source.clone(),
            submodules: lease.submodules.clone(),
            alive: Mutex::new(alive),
            snapshots: Shared::default(),
            preparing: Mutex::default(),
            prepared: AtomicBool::new(false),
            written: Mutex::default(),
            notes: Mutex::default(),
        }
    }

    pub fn root(&self) -> &Path {
        &self.slot.root
    }

    /// Variables to set, or with `None` to remove, in the child's shell, so that its git finds
    /// neither the user's index nor a repository above the workspace.
    pub fn env(&self) -> Vec<(String, Option<String>)> {
        let ceiling = self.root().parent().map(|above| above.to_string_lossy().into_owned());
        let removed = REDIRECTS.iter().map(|name| (name.to_string(), None));
        removed.chain([("GIT_CEILING_DIRECTORIES".into(), ceiling)]).collect()
    }

    /// After [`Workspace::finish`], what it could not put in a change. A change carries these too.
    pub fn notes(&self) -> Vec<String> {
        self.notes.lock().clone()
    }

    pub(super) fn lease(&self) -> Result<Lease> {
        let lease = records::read::<Lease>(&self.slot.lease_file())?;
        lease.filter(|lease| lease.id == self.lease_id).ok_or(Error::Finished)
    }

    /// The workspace's files as they are now, with ignored ones that the child added to git.
    pub(super) fn scan(&self, lease: &Lease) -> Result<Oid> {
        let files = self.slot.files()?;
        let staged = self.slot.childs_index().filter(|index| records::stamp(index) != lease.childs_index);
        let forced = staged.and_then(|index| {
            let args = ["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"];
            files.call(&args).env("GIT_INDEX_FILE", index).paths().ok().filter(|paths| !paths.is_empty())
        });
        let scan = files.update(|draft| {
            forced.map(|paths| draft.force(&paths)).transpose()?;
            draft.scan(&lease.submodules)
        })?;
        if scan.found_repository {
            self.slot.spoil()?;
        }
        Ok(scan.tree)
    }
}
