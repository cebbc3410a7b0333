//! Looks after the pool between children: recovery turns what dead processes left into changes,
//! and clean-up removes each [`Leftover`] that holds no work.

use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use super::lent::{Lease, Term};
use super::pool::DIRECTORY;
use super::records::{self, Lock};
use super::slot::Slot;
use super::{Change, Error, Kind, Pool, PoolOptions, Repo, Result, Workspace};
use crate::home::Home;

/// How long idle workspaces and the patches of applied changes stay without `rlm_cleanup`.
const KEPT_FOR: Duration = Duration::from_secs(14 * 24 * 60 * 60);

/// Younger temporary files may belong to a scan that is under way.
const LONGEST_SCAN: Duration = Duration::from_secs(60 * 60);

/// Something that clean-up removes, or would.
#[derive(Debug, Clone, Serialize)]
pub struct Leftover {
    pub kind: LeftoverKind,
    pub path: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LeftoverKind {
    IdleWorkspace,
    AppliedChange,
}

impl Pool {
    /// Captures the edits that dead processes left. A workspace that cannot be captured now stays
    /// for the next call; that is an error only if nothing else was recovered.
    pub fn recover(&self) -> Result<Vec<Change>> {
        let mut failure = self.recover_apply().and(self.recover_landing()).err();
        let mut changes = Vec::new();
        for (slot, _) in self.slots()?.into_iter().filter(|(_, idle)| !idle) {
            match self.recover_slot(slot) {
                Ok(change) => changes.extend(change),
                Err(error) => failure = Some(error),
            }
        }
        failure.filter(|_| changes.is_empty()).map_or(Ok(changes), Err)
    }

    fn recover_slot(&self, slot: Slot) -> Result<Option<Change>> {
        let Some(lock) = Lock::attempt(&slot.lock_file())? else { return Ok(None) };
        if slot.idle_file().exists() {
            return Ok(None);
        }
        let lease = records::read::<Lease>(&slot.lease_file())?;
        let Some(lease) = lease.filter(|lease| lease.term != Term::Disposable && slot.root.exists()) else {
            return slot.destroy(true).map(|()| None);
        };
        if lease.term != Term::Child {
            return Ok(None);
        }
        if let Some(change) = self.recorded()?.into_iter().find(|change| change.stored.lease == lease.id) {
            if self.repo().kind() == Kind::Jj {
                self.turn().and_then(|_only_writer| self.jj().park(&slot)).ok();
            }
            slot.destroy(change.stored.jj_commit.is_none())?;
            return Ok(Some(change).filter(|change| !change.applied));
        }
        // A command of the dead child may still be running there, so no other child gets it.
        slot.spoil()?;
        Workspace::new(slot, Some(lock), &lease).finish()
    }

    /// Takes over the unapplied changes of a Pi that ran in `slot`, as a task's worker does. Nobody
    /// would look for them there. Returns that Pi's pool, and fails while that still needs `slot`.
    pub(super) fn inherit(&self, slot: &Slot) -> Result<Option<Self>> {
        let Ok(root) = dunce::canonicalize(&slot.root) else { return Ok(None) };
        let inner = Self::new(self.0.home.clone(), self.repo().sibling(root), self.0.options.clone());
        if !inner.path("repo.json").exists() {
            return Ok(None);
        }
        let recovered = inner.recover();
        for change in inner.recorded()?.into_iter().filter(|change| !change.applied) {
            self.take_over(&inner, &change)?;
        }
        if let Some((lent, _)) = inner.slots()?.into_iter().find(|(slot, _)| slot.lease_file().exists()) {
            return recovered.and(Err(Error::Occupied(lent.root)));
        }
        Ok(Some(inner))
    }

    /// Removes a pool whose checkout is about to go, but for the copies that its changes point to.
    pub(super) fn dissolve(&self) -> Result<()> {
        self.cleanup(Duration::ZERO, true)?;
        records::remove(&self.path(if self.path("kept").exists() { "repo.json" } else { "" }))
    }

    /// Lists, and with `force` removes, idle workspaces and applied changes older than `age`.
    pub fn cleanup(&self, age: Duration, force: bool) -> Result<Vec<Leftover>> {
        let mut found = Vec::new();
        for (slot, _) in self.slots()? {
            let is_old = || records::older_than(&slot.idle_file(), age);
            if is_old()
                && let Some(_lock) = Lock::attempt(&slot.lock_file())?
                && is_old()
            {
                force.then(|| slot.destroy(true)).transpose()?;
                found.push(Leftover { kind: LeftoverKind::IdleWorkspace, path: slot.root });
            }
        }
        for record in records::list(&self.path("applied"))?.iter().filter(|it| records::older_than(it, age)) {
            let path =
                self.path("patches").join(record.file_name().unwrap_or_default()).with_extension("patch");
            force.then(|| records::remove(&path).and_then(|()| records::remove(record))).transpose()?;
            found.push(Leftover { kind: LeftoverKind::AppliedChange, path });
        }
        if force {
            let scans = records::list(&self.path("scan"))?;
            let drafts = scans.iter().filter(|path| path.is_dir() && records::older_than(path, LONGEST_SCAN));
            drafts.into_iter().try_for_each(|draft| records::remove(draft))?;
        }
        Ok(found)
    }

    /// Bounds the disk that checkouts no longer in use take. Runs whenever the pool grows.
    pub(super) fn expire(&self) {
        if let Err(error) = cleanup_all(&self.0.home, KEPT_FOR, true) {
            tracing::debug!(%error, "old workspaces stay");
        }
    }
}

/// [`Pool::cleanup`] for every checkout that has had a workspace.
pub fn cleanup_all(home: &Home, age: Duration, force: bool) -> Result<Vec<Leftover>> {
    let mut found = Vec::new();
    for dir in records::list(&home.path().join(DIRECTORY))? {
        if let Some(repo) = records::read::<Repo>(&dir.join("repo.json"))? {
            found.extend(Pool::new(home.clone(), repo, PoolOptions::default()).cleanup(age, force)?);
        }
    }
    Ok(found)
}
