//! A [`Slot`] is a directory of the pool, kept between children so that only files that differ are
//! written. Its state is the names beside it in `slots/`, which one listing shows:
//!
//! - `NAME.idle`: free, and all its files are captured;
//! - `NAME.lease`: lent, and it may hold work. If nobody holds `NAME.lock`, the borrower died;
//! - neither: in use for a moment or for reading, and it holds no work.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::error::At;
use super::files::Files;
use super::git::call_in;
use super::program::fields;
use super::records::{self, Lock};
use super::{Error, Kind, Pool, Result, os};

/// How the name of a slot begins that the user's repository knows.
pub const REGISTERED: &str = "rlm";

#[derive(Clone)]
pub struct Slot {
    pub pool: Pool,
    pub name: String,
    /// Holds the workspace and the slot's own records.
    pub dir: PathBuf,
    /// The workspace. It has the checkout's name, from which some tools take the project's.
    pub root: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Idle {
    kind: Kind,
}

impl Pool {
    pub(super) fn slot(&self, name: &str) -> Slot {
        let dir = self.path("slots").join(name);
        let root = dir.join("w").join(self.repo().root().file_name().unwrap_or("root".as_ref()));
        Slot { pool: self.clone(), name: name.to_owned(), dir, root }
    }

    /// Every slot, with whether it was idle when listed.
    pub(super) fn slots(&self) -> Result<Vec<(Slot, bool)>> {
        let paths = records::list(&self.path("slots"))?;
        let slot = |path: &PathBuf| {
            let name = path.file_name()?.to_str().filter(|name| !name.contains('.'))?;
            Some((self.slot(name), paths.contains(&path.with_extension("idle"))))
        };
        Ok(paths.iter().filter_map(slot).collect())
    }

    /// An empty, locked slot.
    pub(super) fn new_slot(&self, prefix: &str) -> Result<(Slot, Lock)> {
        self.git()?;
        let slot = self.slot(&format!("{prefix}-{}", crate::base::ids::random_hex(4)));
        let lock = Lock::wait(&slot.lock_file())?;
        match fs::create_dir_all(&slot.root).at(&slot.root) {
            Ok(()) => Ok((slot, lock)),
            Err(error) => slot.destroy_and_fail(error),
        }
    }

    /// A locked slot for a child: the idle one that was used last, else a new one.
    pub(super) fn claim_slot(&self) -> Result<(Slot, Lock)> {
        let mut idle = self.slots()?;
        idle.retain(|(_, idle)| *idle);
        idle.sort_by_cached_key(|(slot, _)| Reverse(records::stamp(&slot.idle_file()).map(|stamp| stamp.1)));
        for (slot, _) in idle {
            let Some(lock) = Lock::attempt(&slot.lock_file())? else { continue };
            let Ok(Some(idle)) = records::read::<Idle>(&slot.idle_file()) else { continue };
            records::remove(&slot.idle_file())?;
            if idle.kind == self.repo().kind() && slot.root.is_dir() && !slot.is_registered() {
                return Ok((slot, lock));
            }
            slot.destroy()?;
        }
        self.expire();
        self.new_slot("work")
    }
}

impl Slot {
    pub fn lock_file(&self) -> PathBuf {
        self.dir.with_extension("lock")
    }

    pub fn idle_file(&self) -> PathBuf {
        self.dir.with_extension("idle")
    }

    pub fn lease_file(&self) -> PathBuf {
        self.dir.with_extension("lease")
    }

    /// A file or directory that lasts as long as one lease.
    pub fn state(&self, name: &str) -> PathBuf {
        self.dir.join("lent").join(name)
    }

    /// Keeps the slot from being lent again, as it holds something that a reset would not remove.
    pub fn forbid_reuse(&self) -> Result<()> {
        records::replace(&self.dir.join("single-use"), b"")
    }

    pub fn files(&self) -> Result<Files<'_>> {
        let (index, ignore_file) = (self.dir.join("index"), self.dir.join("ignore"));
        let sparse = self.dir.join("sparse").exists();
        Ok(Files { git: self.pool.git()?, root: self.root.clone(), index, ignore_file, lent: true, sparse })
    }

    /// What file tools were given to write, relative to the root.
    pub fn written(&self) -> BTreeSet<PathBuf> {
        fields(&fs::read(self.state("written")).unwrap_or_default()).map(os::path_from).collect()
    }

    pub fn note_written(&self, path: &Path) -> Result<()> {
        records::append(&self.state("written"), &[path.as_os_str().as_encoded_bytes(), b"\0"].concat())
    }

    /// Whether the user's repository knows it as a git worktree or a jj workspace. That holds for the
    /// slots in which jj records a commit, and for all those of format 1.
    pub fn is_registered(&self) -> bool {
        self.name.starts_with(REGISTERED)
    }

    /// Returns the slot, whose work is safe elsewhere, to the pool. It is removed if the pool is full,
    /// or if it has no tree that is worth keeping.
    pub fn release(&self) -> Result<()> {
        self.pool.take_over_inner_changes(self)?.map(|inner| inner.remove()).transpose()?;
        records::remove(&self.lease_file())?;
        if self.dir.join("index").exists() && !self.dir.join("single-use").exists() && !self.is_registered() {
            let mut private = records::list(&self.dir.join("w"))?;
            private.retain(|path| *path != self.root);
            private.extend([self.state(""), self.root.join(".git"), self.root.join(".jj")]);
            records::remove_all(private)?;
            let _counting = self.pool.lock("idle")?;
            if self.pool.slots()?.iter().filter(|(_, idle)| *idle).count() < self.pool.0.options.max_idle {
                return records::write(&self.idle_file(), &Idle { kind: self.pool.repo().kind() });
            }
        }
        self.destroy()
    }

    pub fn destroy(&self) -> Result<()> {
        self.pool.take_over_inner_changes(self)?.map(|inner| inner.remove()).transpose()?;
        records::remove(&self.idle_file())?;
        records::remove(&self.lease_file())?;
        // The files go first, as a full disk has no room for jj's record of this.
        records::remove(&self.root)?;
        if let Some(Err(error)) = self.is_registered().then(|| self.unregister()) {
            tracing::debug!(%error, slot = self.name, "the repository did not know the workspace");
        }
        records::remove(&self.dir)?;
        records::remove(&self.lock_file())
    }

    fn unregister(&self) -> Result<()> {
        let repo = self.pool.repo();
        if repo.kind() == Kind::Jj {
            return self.pool.jj().forget_workspace(self);
        }
        let _only_one = self.pool.lock("worktrees")?;
        let remove = call_in(repo, repo.root(), &["worktree", "remove", "--force", "--force"]);
        remove.arg(&self.root).run().map(drop)
    }

    /// Removes a slot that could not be prepared, and fails with the reason.
    pub fn destroy_and_fail<T>(&self, reason: Error) -> Result<T> {
        self.destroy().ok();
        Err(reason)
    }
}
