//! Looks after the pool between children: recovery turns what dead processes left into changes,
//! and clean-up removes each [`Leftover`] that holds no work.

use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use super::lease::{Lease, LeaseKind};
use super::pool::DIRECTORY;
use super::records::{self, Lock};
use super::slot::Slot;
use super::{Change, Error, Pool, PoolOptions, Repo, Result, Workspace};
use crate::base::home::Home;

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
    /// Captures the edits that dead processes left, and returns those changes and any half applied one.
    /// A workspace that cannot be captured now stays for the next call. That is an error only if nothing was recovered.
    pub fn recover(&self) -> Result<Vec<Change>> {
        let (mut changes, applying) = (Vec::new(), self.recover_apply());
        let mut failure =
            applying.map(|half_applied| changes.extend(half_applied)).and(self.recover_landing()).err();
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
        let Some(lease) = lease.filter(|lease| lease.term != LeaseKind::Disposable && slot.root.exists())
        else {
            return slot.destroy().map(|()| None);
        };
        if lease.term != LeaseKind::Child {
            return Ok(None);
        }
        if let Some(change) = self.recorded()?.into_iter().find(|change| change.stored.lease == lease.id) {
            slot.destroy()?;
            return Ok(Some(change).filter(|change| !change.applied));
        }
        // A command of the dead child may still be running there, so no other child gets it.
        slot.forbid_reuse()?;
        Workspace::new(slot, Some(lock), &lease).finish()
    }

    /// Takes over the unapplied changes of a Pi that ran in `slot`, as a task's worker does. Nobody
    /// would look for them there. Returns that Pi's pool, and fails while that still needs `slot`.
    pub(super) fn take_over_inner_changes(&self, slot: &Slot) -> Result<Option<Self>> {
        let pool_of = |repo| Self::new(self.0.home.clone(), repo, self.0.options.clone());
        let inner = pool_of(self.repo().git_checkout(slot.root.clone()));
        let Some(repo) = records::read::<Repo>(&inner.path("repo.json"))? else { return Ok(None) };
        let inner = pool_of(repo.with_env_of(self.repo()));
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
    pub(super) fn remove(&self) -> Result<()> {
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
                force.then(|| slot.destroy()).transpose()?;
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
            let mut drafts =
                [records::list(&self.path("scan"))?, records::list(&self.path("objects"))?].concat();
            drafts.retain(|path| {
                path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"draft-"))
            });
            records::remove_all(drafts.iter().filter(|it| records::older_than(it, LONGEST_SCAN)))?;
            self.remove_unused_objects(age)?;
        }
        Ok(found)
    }

    /// Empties the pool's own store if nothing refers to it, and nothing was scanned for `age`.
    fn remove_unused_objects(&self, age: Duration) -> Result<()> {
        if !records::older_than(&self.path("scan/ignore"), age)
            || self.path("scan/last.json").exists() && !records::older_than(&self.path("scan/last.json"), age)
        {
            return Ok(());
        }
        let locks = [Lock::attempt(&self.path("apply.lock"))?, Lock::attempt(&self.path("scan.lock"))?];
        let is_needed = ["apply.json", "move.json"].iter().any(|journal| self.path(journal).exists())
            || !self.slots()?.is_empty()
            || !records::list(&self.path("changes"))?.is_empty();
        if is_needed || locks.iter().any(Option::is_none) {
            return Ok(());
        }
        records::remove_all(
            [records::list(&self.path("scan"))?, records::list(&self.path("objects"))?].concat(),
        )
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
