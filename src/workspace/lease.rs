//! A [`Workspace`] is a slot while a child has it, and its [`Lease`] is the record from which any
//! process can finish it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::error::At;
use super::files::Files;
use super::git::{Commit, Oid};
use super::records::{self, Lock};
use super::scan::Scan;
use super::slot::Slot;
use super::snapshot::{ExtraFiles, History, LatestSnapshot, now};
use super::{Error, Pool, PoolOptions, Repo, Result, Snapshot};
use crate::base::home::Home;
use crate::base::ids::{ChangeId, OwnerId, RunId};

/// Whose work a workspace holds.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Owner {
    pub run: RunId,
    pub child: OwnerId,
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
    /// Format 1 has none.
    #[serde(default)]
    pub history: Option<History>,
    pub resumes: Option<ChangeId>,
    /// The files with another child's change in them, if this one started from that. They are no change of its own.
    #[serde(default)]
    pub starts_from: Option<Oid>,
    #[serde(flatten)]
    pub extra_files: ExtraFiles,
    /// Until the whole tree is checked out: the tree that holds every file that no file tool wrote.
    #[serde(default)]
    pub unfilled: Option<Oid>,
    /// Submodules of which `base` holds only the commit id.
    pub submodules: Vec<PathBuf>,
    pub since: u64,
    pub term: LeaseKind,
}

impl Lease {
    pub fn history(&self) -> History {
        self.history.clone().unwrap_or_else(|| History::at(&self.base, None))
    }
}

/// What becomes of a workspace when its process dies.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum LeaseKind {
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
    pub(super) extra_files: ExtraFiles,
    /// Shows that the process which uses it is alive. A held workspace has none.
    pub(super) alive: Mutex<Option<Lock>>,
    /// What it was lent with, until the whole tree is checked out.
    pub(super) snapshot: Mutex<Option<Snapshot>>,
    pub(super) snapshots: LatestSnapshot,
    /// Held while files are put into it or it is scanned.
    pub(super) filling: Mutex<()>,
    pub(super) preparing: Mutex<()>,
    pub(super) prepared: AtomicBool,
    /// What file tools were given to write, relative to the root.
    pub(super) written: Mutex<BTreeSet<PathBuf>>,
    /// What the parent should know.
    pub(super) notes: Mutex<Vec<String>>,
}

impl Pool {
    /// Lends a workspace for `snapshot`, in which nothing is checked out yet. If this process dies,
    /// [`Pool::recover`] finishes it.
    pub fn open(&self, snapshot: &Snapshot, owner: Owner) -> Result<Workspace> {
        self.lend(snapshot, owner, LeaseKind::Child)
    }

    /// As [`Pool::open`], with the whole tree checked out.
    pub fn checkout(&self, snapshot: &Snapshot, owner: Owner) -> Result<Workspace> {
        self.lend_filled(snapshot, owner, LeaseKind::Child)
    }

    pub(super) fn lend_filled(
        &self,
        snapshot: &Snapshot,
        owner: Owner,
        term: LeaseKind,
    ) -> Result<Workspace> {
        // Recovery removes one whose process dies before it is complete.
        let mut workspace = self.lend(snapshot, owner, LeaseKind::Disposable)?;
        let filled = workspace
            .fill()
            .and_then(|()| workspace.save(&Lease { term: term.clone(), ..workspace.lease()? }));
        filled.or_else(|error| workspace.slot.destroy_and_fail(error))?;
        workspace.alive.get_mut().take_if(|_| matches!(term, LeaseKind::Held(_)));
        Ok(workspace)
    }

    fn lend(&self, snapshot: &Snapshot, owner: Owner, term: LeaseKind) -> Result<Workspace> {
        snapshot.retain()?;
        let ((slot, lock), frozen) = (self.claim_slot()?, &snapshot.0);
        let lease = Lease {
            id: crate::base::ids::random_hex(8),
            base: frozen.base.clone(),
            history: Some(frozen.history.clone()),
            resumes: frozen.carried.as_ref().and_then(|carried| carried.replaces.clone()),
            starts_from: frozen.carried.as_ref().filter(|it| !it.is_own).map(|it| it.tree.clone()),
            extra_files: frozen.extra_files.clone(),
            unfilled: Some(snapshot.tree().clone()),
            submodules: Vec::new(),
            since: now(),
            owner,
            term,
        };
        let begun = fs::create_dir(slot.state("")).at(&slot.dir);
        begun
            .and_then(|()| records::write(&slot.lease_file(), &lease))
            .or_else(|error| slot.destroy_and_fail(error))?;
        let workspace = Workspace::new(slot, Some(lock), &lease);
        *workspace.snapshot.lock() = Some(snapshot.clone());
        Ok(workspace)
    }
}

impl Workspace {
    pub(super) fn new(slot: Slot, alive: Option<Lock>, lease: &Lease) -> Self {
        Self {
            lease_id: lease.id.clone(),
            extra_files: lease.extra_files.clone(),
            alive: Mutex::new(alive),
            snapshot: Mutex::default(),
            snapshots: LatestSnapshot::default(),
            filling: Mutex::default(),
            preparing: Mutex::default(),
            prepared: AtomicBool::new(false),
            written: Mutex::new(slot.written()),
            notes: Mutex::default(),
            slot,
        }
    }

    /// The workspace that `dir` lies in, for a process that another one has started there.
    pub fn containing(home: Home, dir: &Path, options: PoolOptions) -> Result<Self> {
        let workspace = Self::of(home, &Repo::discover(dir).ok_or(Error::Finished)?, options)?;
        workspace.prepare_shell(&|| false).map(|()| workspace)
    }

    /// The workspace that `repo` is.
    pub(super) fn of(home: Home, repo: &Repo, options: PoolOptions) -> Result<Self> {
        let name = repo.root().ancestors().nth(2).and_then(|slot| slot.file_name()?.to_str());
        let (origin, name) = repo.origin().zip(name).ok_or(Error::Finished)?;
        let slot = Pool::new(home, origin, options).slot(name);
        let lease = records::read::<Lease>(&slot.lease_file())?.ok_or(Error::Finished)?;
        Ok(Self::new(slot, None, &lease))
    }

    pub fn root(&self) -> &Path {
        &self.slot.root
    }

    /// After [`Workspace::finish`], what the parent should know. A change carries these too.
    pub fn notes(&self) -> Vec<String> {
        self.notes.lock().clone()
    }

    pub(super) fn lease(&self) -> Result<Lease> {
        let lease = records::read::<Lease>(&self.slot.lease_file())?;
        lease.filter(|lease| lease.id == self.lease_id).ok_or(Error::Finished)
    }

    pub(super) fn save(&self, lease: &Lease) -> Result<()> {
        records::write(&self.slot.lease_file(), lease)
    }

    /// The snapshot that stands in for the tree, while that is not checked out.
    pub(super) fn unfilled(&self) -> Option<Snapshot> {
        self.snapshot.lock().clone()
    }

    /// The files with an index of what the child started from, or of the latest scan.
    pub(super) fn files(&self, lease: &Lease) -> Result<Files<'_>> {
        let files = self.slot.files()?;
        let Some(tree) = &lease.unfilled else { return Ok(files) };
        let files = Files { index: self.slot.state("index"), sparse: false, ..files };
        if !files.index.exists() {
            files.update(|draft| draft.read_tree(tree))?;
        }
        Ok(files)
    }

    /// The workspace's files as they are now, with ignored ones that the child added to git.
    pub(super) fn scan(&self) -> Result<Scan> {
        let _only_one = self.filling.lock();
        let large = self.store_changed_large()?;
        let lease = self.lease()?;
        let files = self.files(&lease)?;
        if lease.unfilled.is_some() {
            files.ignore(&large)?;
            let mut written = self.written.lock().iter().cloned().collect::<Vec<_>>();
            let ignored = files.ignored(&written)?;
            written.retain(|path| !ignored.contains(path));
            return files.update(|draft| {
                let unreadable = draft.add(&written)?;
                Ok(Scan::of(draft.call(&["write-tree", "--missing-ok"]).text().map(Oid)?, unreadable))
            });
        }
        let provided = self.provided()?;
        files.ignore(provided.iter().chain(&large))?;
        let args = ["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"];
        let forced =
            self.slot.own_index().map(|index| files.call(&args).env("GIT_INDEX_FILE", index).paths());
        let mut forced = forced.and_then(Result::ok).unwrap_or_default();
        forced.retain(|path| !large.contains(path));
        let redirected = self.redirected_links()?;
        let is_redirected = |path: &Path| {
            redirected
                .get(path)
                .is_some_and(|to| fs::read_link(self.root().join(path)).is_ok_and(|it| it == *to))
        };
        forced.retain(|path| !is_redirected(path));
        let scan = files.update(|draft| {
            (!forced.is_empty()).then(|| draft.force(&forced)).transpose()?;
            draft.scan(is_redirected)
        })?;
        if scan.found_repository {
            self.slot.forbid_reuse()?;
        }
        Ok(scan)
    }
}
