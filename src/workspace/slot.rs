//! A [`Slot`] is a directory of the pool, kept between children so that only files that differ are
//! written. Its state is the names beside it in `slots/`, which one listing shows:
//!
//! - `NAME.idle`: free, and all its files are captured;
//! - `NAME.lease`: lent, and it may hold work. If nobody holds `NAME.lock`, the borrower died;
//! - neither: being made or removed, and it holds no work.

use std::cmp::Reverse;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::error::At;
use super::files::Files;
use super::git::{Commit, Oid};
use super::jj::Known;
use super::records::{self, Lock, Stamp};
use super::{Error, Kind, Pool, Result};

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
pub struct Idle {
    pub kind: Kind,
    /// The files that it holds, which are also what its index holds.
    pub tree: Oid,
    /// The commit in which jj last recorded them.
    pub seen: Option<Oid>,
    /// A shell ran there, which can leave empty directories.
    pub had_shell: bool,
    /// Of the top directory, which shows if someone has been tidying there.
    pub top: Stamp,
}

/// For this long, the files of an idle slot are taken to be as its last scan found them. Reading
/// every file's metadata again is most of what a workspace costs.
const FRESH_FOR: Duration = Duration::from_secs(60);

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

    /// A locked slot that holds `base`, and for jj a commit with those files.
    pub(super) fn prepare_slot(&self, base: &Commit, message: &str) -> Result<(Slot, Lock, Option<Known>)> {
        self.git()?;
        let mut idle = self.slots()?;
        idle.retain(|(_, idle)| *idle);
        idle.sort_by_cached_key(|(slot, _)| Reverse(records::stamp(&slot.idle_file()).map(|stamp| stamp.1)));
        for (slot, _) in idle {
            let Some(lock) = Lock::attempt(&slot.lock_file())? else { continue };
            let Ok(Some(idle)) = records::read::<Idle>(&slot.idle_file()) else { continue };
            let is_fresh =
                !records::older_than(&slot.idle_file(), FRESH_FOR) && records::stamp(&slot.root) == idle.top;
            records::remove(&slot.idle_file())?;
            match (idle.kind == self.repo().kind()).then(|| slot.fill(base, message, Some(&idle), is_fresh)) {
                Some(Ok(mirror)) => return Ok((slot, lock, mirror)),
                _ => slot.destroy(true)?,
            }
        }
        self.expire();
        let slot = self.slot(&format!("rlm-{}", crate::ids::random_hex(4)));
        let lock = Lock::wait(&slot.lock_file())?;
        match slot.create(base).and_then(|()| slot.fill(base, message, None, false)) {
            Ok(mirror) => Ok((slot, lock, mirror)),
            Err(error) => slot.give_up(error),
        }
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

    /// Keeps the slot from being lent again, as it holds something that a reset would not remove.
    pub fn spoil(&self) -> Result<()> {
        records::replace(&self.dir.join("spoiled"), b"")
    }

    pub fn files(&self) -> Result<Files<'_>> {
        let (index, ignore_file) = (self.dir.join("index"), self.dir.join("ignore"));
        Ok(Files { git: self.pool.git()?, root: self.root.clone(), index, ignore_file, lent: true })
    }

    fn create(&self, base: &Commit) -> Result<()> {
        fs::create_dir_all(&self.root).at(&self.root)?;
        match self.pool.repo().kind() {
            Kind::Git => self.add_worktree(base),
            Kind::Jj => self.pool.jj().add_workspace(self),
        }
    }

    fn fill(
        &self,
        base: &Commit,
        message: &str,
        idle: Option<&Idle>,
        is_fresh: bool,
    ) -> Result<Option<Known>> {
        let files = self.files()?;
        self.root.metadata().at(&self.root)?;
        let has_same_rules = !files.ignore(&[])?;
        let write_files = || {
            let deltas = idle.map_or(Ok(Vec::new()), |idle| files.git.deltas(&idle.tree, &base.tree))?;
            match idle.filter(|_| is_fresh) {
                Some(idle) => files.switch(&deltas, &base.tree, has_same_rules && !idle.had_shell)?,
                None => files.reset(&base.tree)?,
            }
            Ok(deltas)
        };
        let seen = idle.and_then(|idle| Some(Known { tree: idle.tree.clone(), commit: idle.seen.clone()? }));
        match self.pool.repo().kind() {
            Kind::Git => write_files().and_then(|_| self.point_worktree(base)).map(|()| None),
            Kind::Jj => {
                records::remove(&self.root.join(".git"))?;
                let write_files = || files.any_ignored(&write_files()?);
                self.pool.jj().begin(self, &base.tree, message, seen, write_files).map(Some)
            }
        }
    }

    /// The submodules that are only a commit id here, cleared of what an earlier child had in them.
    pub fn empty_submodules(&self) -> Result<Vec<PathBuf>> {
        let submodules = self.files()?.submodules()?;
        for submodule in &submodules {
            records::list(&self.root.join(submodule))?.iter().try_for_each(|it| records::remove(it))?;
        }
        Ok(submodules)
    }

    /// Returns the slot, whose work is safe elsewhere, to the pool, or removes it if that is full.
    pub fn release(&self, tree: Oid, seen: Option<Oid>, had_shell: bool) -> Result<()> {
        self.pool.inherit(self)?;
        records::remove(&self.lease_file())?;
        if !self.dir.join("spoiled").exists() {
            let _counting = self.pool.lock("idle")?;
            if self.pool.slots()?.iter().filter(|(_, idle)| *idle).count() < self.pool.0.options.max_idle {
                return records::write(
                    &self.idle_file(),
                    &Idle {
                        kind: self.pool.repo().kind(),
                        tree,
                        seen,
                        had_shell,
                        top: records::stamp(&self.root),
                    },
                );
            }
        }
        self.destroy(true)
    }

    /// Removes the slot. With `retire`, the jj commits that it stands on go too.
    pub fn destroy(&self, retire: bool) -> Result<()> {
        self.pool.inherit(self)?.map(|inner| inner.dissolve()).transpose()?;
        records::remove(&self.idle_file())?;
        records::remove(&self.lease_file())?;
        // The files go first, as a full disk has no room for jj's record of this.
        records::remove(&self.root)?;
        let forgotten = match self.pool.repo().kind() {
            Kind::Git => self.remove_worktree(),
            Kind::Jj => self.pool.jj().forget_workspace(self, retire),
        };
        if let Err(error) = forgotten {
            tracing::debug!(%error, slot = self.name, "the repository did not know the workspace");
        }
        records::remove(&self.dir)?;
        records::remove(&self.lock_file())
    }

    /// Removes a slot that could not be prepared, and fails with the reason.
    pub fn give_up<T>(&self, reason: Error) -> Result<T> {
        self.destroy(true).ok();
        Err(reason)
    }
}
