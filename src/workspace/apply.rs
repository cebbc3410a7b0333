//! Applies a change: a three-way merge in the object store, then an install of the files that
//! differ. A [`Journal`] lets the next start complete an install that a kill interrupted.

use serde::{Deserialize, Serialize};

use super::git::Oid;
use super::records::{self, Lock};
use super::{Change, Error, Pool, Result, Workspace};
use crate::ids::ChangeId;

/// How often a merge is made again because the user saved a file meanwhile.
const ATTEMPTS: usize = 3;

#[derive(Serialize, Deserialize)]
struct Journal {
    change: ChangeId,
    from: Oid,
    to: Oid,
}

impl Pool {
    /// Merges a change into a parent's workspace, or else into the user's files. All of it is
    /// applied or none; the user's index, branches and commits are left alone.
    pub fn apply(&self, id: &ChangeId, into: Option<&Workspace>) -> Result<Change> {
        // Keeps the parent from being captured and given back half way.
        let _unfinished = into.map(|parent| parent.alive.lock());
        let _only_one = self.lock("apply")?;
        self.complete_journal()?;
        let change = self.unapplied(id)?;
        let files = into.map_or_else(|| self.checkout_files(), |parent| parent.slot.files())?;
        let journal = self.path("apply.json");
        let mut attempt = 0;
        loop {
            attempt += 1;
            let from = into.map_or_else(|| self.scan_checkout(), |parent| parent.scan(&parent.lease()?))?;
            let to = files.git.merge(&change.stored.base, &from, &change.stored.result)?.clean()?;
            let deltas = files.git.deltas(&from, &to)?;
            if into.is_none() {
                records::write(
                    &journal,
                    &Journal { change: change.id.clone(), from: from.clone(), to: to.clone() },
                )?;
            }
            match files.install(&from, &to, &deltas, &change.stored.endings) {
                // Tracks them there, in case they are ignored.
                Ok(()) if into.is_some() => {
                    break files.note(deltas.into_iter().map(|delta| delta.path)).map(drop)?;
                }
                Ok(()) => break,
                Err(error) => {
                    records::remove(&journal)?;
                    match error {
                        Error::InTheWay { .. } if attempt < ATTEMPTS => {}
                        Error::InTheWay { files } => return Err(Error::Conflict { files }),
                        error => return Err(error),
                    }
                }
            }
        }
        let change = self.mark_applied(change)?;
        records::remove(&journal).map(|()| change)
    }

    /// Completes an apply whose process died.
    pub(super) fn recover_apply(&self) -> Result<()> {
        if !self.path("apply.json").exists() {
            return Ok(());
        }
        Lock::attempt(&self.path("apply.lock"))?.map_or(Ok(()), |_only_one| self.complete_journal())
    }

    fn complete_journal(&self) -> Result<()> {
        let path = self.path("apply.json");
        let Some(Journal { change, from, to }) = records::read(&path)? else { return Ok(()) };
        if let Ok(change) = self.unapplied(&change) {
            let (files, now) = (self.checkout_files()?, self.scan_checkout()?);
            let rest = files.remaining(&from, &to, &now)?;
            let begun = rest.free.len() < files.git.deltas(&from, &to)?.len();
            // Otherwise the change simply stays unapplied.
            if begun
                && rest.blocked.is_empty()
                && files.install(&now, &to, &rest.free, &change.stored.endings).is_ok()
            {
                self.mark_applied(change)?;
            }
            files.clear_staging()?;
        }
        records::remove(&path)
    }
}
