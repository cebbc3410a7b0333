//! What a child starts from. A [`Snapshot`] is a commit that no branch points to, with the
//! [`History`] that the child's git shows. [`LatestSnapshot`] lets siblings share one scan.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::git::{Commit, Merge, Oid};
use super::program::{Process, in_parallel};
use super::records::{self, Lock};
use super::slot::Slot;
use super::snapshot_files::TreeReader;
use super::{Change, Kind, Pool, Result, Workspace};
use crate::base::ids::ChangeId;

/// Where the parent stands in its repository.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct History {
    /// `None` before the first commit.
    pub head: Option<Commit>,
    /// The full name of the checked-out branch.
    pub branch: Option<String>,
    /// The user's own HEAD, on which a change is published. It differs from `head` beneath a child
    /// that has committed.
    pub users_head: Option<Commit>,
}

impl History {
    pub fn at(commit: &Commit, branch: Option<String>) -> Self {
        Self { head: Some(commit.clone()), branch, users_head: Some(commit.clone()) }
    }

    /// Reads the repository in which `git` runs.
    pub fn read(git: impl Fn(&[&str]) -> Process) -> Result<Self> {
        let answer = git(&["rev-parse", "HEAD", "HEAD^{tree}", "--symbolic-full-name", "HEAD"]).text();
        let answer = answer.unwrap_or_default();
        let [id, tree, name] = answer.lines().collect::<Vec<_>>()[..] else {
            return Ok(Self { branch: git(&["symbolic-ref", "-q", "HEAD"]).answer()?, ..Self::default() });
        };
        let head = Commit { id: Oid(id.into()), tree: Oid(tree.into()) };
        Ok(Self::at(&head, (name != "HEAD").then(|| name.into())))
    }

    pub fn users_head_id(&self) -> Option<&Oid> {
        self.users_head.as_ref().map(|head| &head.id)
    }
}

/// What a workspace gets beside the files of a commit.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ExtraFiles {
    /// Where installed dependencies and other ignored files come from.
    pub source: PathBuf,
    /// The user's untracked files that are too large for a snapshot, largest first.
    #[serde(default)]
    pub large: Vec<String>,
    /// The git directory of the parent, if that is a child with one.
    #[serde(default)]
    pub parents_git: Option<PathBuf>,
    /// Whether the files are those of a target, which the user's uncommitted work must not reach.
    #[serde(default)]
    pub is_target: bool,
}

/// Files frozen at one moment. Clones share everything.
#[derive(Clone)]
pub struct Snapshot(pub(super) Arc<SnapshotState>);

pub(super) struct SnapshotState {
    /// What the child's change is measured against.
    pub base: Commit,
    pub carried: Option<CarriedChange>,
    pub history: History,
    pub extra_files: ExtraFiles,
    pub reader: Mutex<Option<TreeReader>>,
    /// Whether the pool's own store has all that `base` adds to the user's HEAD.
    is_retained: Mutex<bool>,
    pub directory: SnapshotDirectory,
}

/// An unapplied change that is in a child's files from the start.
pub(super) struct CarriedChange {
    /// The snapshot's base with that change.
    pub tree: Oid,
    /// The files there that the merge could not settle.
    conflicts: Vec<String>,
    /// Whether it is the child's own, and so a part of its next change even if it edits nothing more.
    pub is_own: bool,
    /// Its id, if the child's next change replaces it.
    pub replaces: Option<ChangeId>,
}

/// Holds the files that were read, and a copy of the parent's index. While it exists, clean-up
/// leaves the pool's objects alone.
pub(super) struct SnapshotDirectory {
    pub slot: Slot,
    _alive: Lock,
}

impl Drop for SnapshotDirectory {
    fn drop(&mut self) {
        // Recovery removes it otherwise.
        self.slot.destroy().ok();
    }
}

impl SnapshotDirectory {
    fn new(pool: &Pool, parents_index: Option<&Path>) -> Result<Self> {
        let (slot, _alive) = pool.new_slot("read")?;
        let directory = Self { slot, _alive };
        parents_index.filter(|it| it.exists()).map(|it| records::copy(it, &directory.index())).transpose()?;
        Ok(directory)
    }

    pub fn index(&self) -> PathBuf {
        self.slot.dir.join("staged")
    }

    fn freeze(self, tree: Oid, history: History, extra_files: ExtraFiles) -> Result<Snapshot> {
        let base = match &history.head {
            Some(head) if head.tree == tree => head.clone(),
            head => {
                let parent = head.as_ref().map(|head| &head.id);
                self.slot.pool.git()?.commit(&tree, parent, "Uncommitted files of the parent", now())?
            }
        };
        Ok(self.hold(base, None, history, extra_files))
    }

    fn hold(
        self,
        base: Commit,
        carried: Option<CarriedChange>,
        history: History,
        extra_files: ExtraFiles,
    ) -> Snapshot {
        let (reader, is_retained) = Default::default();
        let frozen =
            SnapshotState { base, carried, history, extra_files, reader, is_retained, directory: self };
        Snapshot(Arc::new(frozen))
    }
}

impl Snapshot {
    pub fn commit(&self) -> &Oid {
        &self.0.base.id
    }

    /// The files that the child sees at first.
    pub(super) fn tree(&self) -> &Oid {
        self.0.carried.as_ref().map_or(&self.0.base.tree, |carried| &carried.tree)
    }

    /// The files in which the change that it carries conflicts with the parent's.
    pub fn conflicts(&self) -> &[String] {
        self.0.carried.as_ref().map_or(&[], |carried| &carried.conflicts)
    }

    pub(super) fn pool(&self) -> &Pool {
        &self.0.directory.slot.pool
    }

    /// git does not write a blob again that the user's repository has, even one that its next garbage
    /// collection removes. A child that edits needs its base to the end.
    pub(super) fn retain(&self) -> Result<()> {
        let (git, mut is_retained) = (self.pool().git()?, self.0.is_retained.lock());
        if !*is_retained {
            git.retain(|args| git.call(args), self.commit(), self.0.history.users_head_id())?;
            *is_retained = true;
        }
        Ok(())
    }
}

/// The latest snapshot of one directory while a child uses it, and when its scan began.
#[derive(Default)]
pub(super) struct LatestSnapshot(Mutex<Option<(Instant, Weak<SnapshotState>)>>);

impl LatestSnapshot {
    fn take(&self, not_before: Instant, scan: impl FnOnce() -> Result<Snapshot>) -> Result<Snapshot> {
        let mut latest = self.0.lock();
        let recent = latest.as_ref().filter(|(began, _)| *began > not_before);
        if let Some(shared) = recent.and_then(|(_, frozen)| frozen.upgrade()) {
            return Ok(Snapshot(shared));
        }
        let (began, snapshot) = (Instant::now(), scan()?);
        *latest = Some((began, Arc::downgrade(&snapshot.0)));
        Ok(snapshot)
    }
}

pub(super) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

impl Pool {
    /// The files as they are now, in a parent's workspace or else in the user's checkout.
    pub fn snapshot(&self, from: Option<&Workspace>) -> Result<Snapshot> {
        self.snapshot_since(from, Instant::now())
    }

    /// As [`Pool::snapshot`], but a scan that began after `not_before` serves as well.
    pub fn snapshot_since(&self, from: Option<&Workspace>, not_before: Instant) -> Result<Snapshot> {
        match from {
            Some(parent) => parent.snapshots.take(not_before, || self.snapshot_workspace(parent)),
            None => self.0.snapshots.take(not_before, || self.snapshot_checkout()),
        }
    }

    fn snapshot_checkout(&self) -> Result<Snapshot> {
        let (git, has_git) = (self.git()?, self.repo().has_git());
        let directory = SnapshotDirectory::new(self, has_git.then_some(&*git.dir.join("index")))?;
        let history = || match has_git {
            true => History::read(|args| git.call(args)),
            false => Ok(self.jj().parent()?.map(|head| History::at(&head, None)).unwrap_or_default()),
        };
        let (history, scan) = in_parallel(history, || self.scan_checkout());
        let scan = scan?;
        let large = scan.large.iter().filter_map(|path| path.to_str().map(String::from)).collect();
        directory.freeze(scan.tree, history?, ExtraFiles { large, ..self.extra_files() })
    }

    fn snapshot_workspace(&self, parent: &Workspace) -> Result<Snapshot> {
        let (tree, lease) = (parent.scan()?.tree, parent.lease()?);
        let (mut history, mut extra_files) = (lease.history(), lease.extra_files);
        let mut index = parent.snapshot.lock().as_ref().map(|it| it.0.directory.index());
        // A parent that has wrecked its repository passes on the history that it started with.
        if parent.had_shell()
            && let Ok(own) = History::read(|args| parent.slot.own_git(args))
        {
            if let Some(head) = &own.head {
                self.git()?.retain(|args| parent.slot.own_git(args), &head.id, history.users_head_id())?;
            }
            history = History { users_head: history.users_head, ..own };
            extra_files.parents_git = Some(parent.root().join(".git"));
            index = Some(parent.root().join(".git/index"));
        }
        if parent.is_prepared() {
            (extra_files.source, extra_files.is_target) = (parent.root().to_owned(), false);
        }
        SnapshotDirectory::new(self, index.as_deref())?.freeze(tree, history, extra_files)
    }

    /// The files of an unapplied change. The change made from them holds both and replaces it.
    pub fn snapshot_of(&self, id: &ChangeId) -> Result<Snapshot> {
        let directory = SnapshotDirectory::new(self, None)?;
        let Change { id, stored, .. } = self.unapplied(id)?;
        let carried =
            |tree| Some(CarriedChange { tree, conflicts: Vec::new(), is_own: true, replaces: Some(id) });
        Ok(match stored.workspace {
            Some(was) => {
                let extra_files = ExtraFiles { large: was.large, ..self.extra_files() };
                directory.hold(was.base, carried(was.tree), was.history, extra_files)
            }
            None => {
                let history = History::at(&stored.base, None);
                directory.hold(stored.base, carried(stored.result.tree), history, self.extra_files())
            }
        })
    }

    /// The files of `current` with an unapplied change merged in, and conflict markers where that is needed. If it
    /// `is_own`, the change made from them replaces it, unless a file that can take no markers has lost its side.
    pub fn snapshot_with(&self, current: &Snapshot, id: &ChangeId, is_own: bool) -> Result<Snapshot> {
        let (Change { id, stored, .. }, frozen) = (self.unapplied(id)?, &current.0);
        let Merge { tree, conflicts } = self.git()?.merge(&stored.base, &frozen.base.tree, &stored.result)?;
        let is_whole = is_own && {
            let marked = match conflicts.is_empty() {
                true => Vec::new(),
                false => self.git()?.files_with_new_markers(&frozen.base.tree, &tree)?,
            };
            conflicts.iter().all(|file| marked.contains(file))
        };
        let carried = Some(CarriedChange { tree, conflicts, is_own, replaces: is_whole.then_some(id) });
        let directory = SnapshotDirectory::new(self, Some(&frozen.directory.index()))?;
        Ok(directory.hold(frozen.base.clone(), carried, frozen.history.clone(), frozen.extra_files.clone()))
    }

    /// The files of `base`, for work on `target`, whose tip is `tip`.
    pub(super) fn snapshot_on(&self, target: &str, tip: &Commit, base: Commit) -> Result<Snapshot> {
        let branch = (self.repo().kind() == Kind::Git).then(|| format!("refs/heads/{target}"));
        Ok(SnapshotDirectory::new(self, None)?.hold(
            base,
            None,
            History::at(tip, branch),
            ExtraFiles { is_target: true, ..self.extra_files() },
        ))
    }

    fn extra_files(&self) -> ExtraFiles {
        ExtraFiles {
            source: self.repo().root().to_owned(),
            large: Vec::new(),
            parents_git: None,
            is_target: false,
        }
    }
}
