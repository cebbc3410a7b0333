//! Applies a change: a three-way merge in the object store, then an install of the files that
//! differ. A [`ApplyJournal`] lets the next start complete an install that a kill interrupted.

use serde::{Deserialize, Serialize};

use super::error::listed;
use super::git::Oid;
use super::records::{self, Lock};
use super::{Change, Error, Pool, Result, Workspace};
use crate::base::ids::ChangeId;

/// How often a merge is made again because the user saved a file meanwhile.
const ATTEMPTS: usize = 3;

const INTERRUPTED: &str = "Applying this change was interrupted";

#[derive(Serialize, Deserialize)]
struct ApplyJournal {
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
        into.map(|parent| parent.fill().and_then(|()| parent.note_discards())).transpose()?;
        // To the Pi of a task's worker, the worker's workspace is the checkout.
        let into = into.filter(|parent| parent.root() != self.repo().root());
        let files = into.map_or_else(|| self.checkout_files(), |parent| parent.slot.files())?;
        let journal = self.path("apply.json");
        let mut attempt = 0;
        loop {
            attempt += 1;
            let users = || self.checkout_tree(|path| change.touches(path));
            let from = into.map_or_else(users, |parent| Ok(parent.scan()?.tree))?;
            let to = files.git.merge(&change.stored.base, &from, &change.stored.result)?.clean()?;
            let deltas = files.git.deltas(&from, &to)?;
            if into.is_none() {
                records::write(
                    &journal,
                    &ApplyJournal { change: change.id.clone(), from: from.clone(), to: to.clone() },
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
        let change = self.mark_applied(self.forget_interruption(change)?)?;
        records::remove(&journal).map(|()| change)
    }

    /// Takes back the files that an interrupted apply wrote, and keeps the user's later edits.
    pub fn undo(&self, id: &ChangeId) -> Result<Change> {
        let _only_one = self.lock("apply")?;
        self.complete_journal()?;
        let (change, files) = (self.unapplied(id)?, self.checkout_files()?);
        let Some([before, after]) = &change.stored.interrupted else {
            return Err(Error::NothingToUndo(change.id));
        };
        let after = files.git.commit(after, None, "After", 0)?;
        let before = files.git.commit(before, Some(&after.id), "Before", 0)?;
        let now = self.checkout_tree(|path| change.touches(path))?;
        let to = files.git.merge(&after, &now, &before)?.clean()?;
        files.install(&now, &to, &files.git.deltas(&now, &to)?, &Default::default())?;
        self.forget_interruption(change)
    }

    fn forget_interruption(&self, mut change: Change) -> Result<Change> {
        if change.stored.interrupted.take().is_some() {
            change.notes.retain(|note| !note.starts_with(INTERRUPTED));
            self.save(&change)?;
        }
        Ok(change)
    }

    /// Completes an apply whose process died. Returns the change if it stays half applied.
    pub(super) fn recover_apply(&self) -> Result<Option<Change>> {
        if !self.path("apply.json").exists() {
            return Ok(None);
        }
        Lock::attempt(&self.path("apply.lock"))?.map_or(Ok(None), |_only_one| self.complete_journal())
    }

    fn complete_journal(&self) -> Result<Option<Change>> {
        let path = self.path("apply.json");
        let Some(ApplyJournal { change, from, to }) = records::read(&path)? else { return Ok(None) };
        let Ok(change) = self.unapplied(&change) else { return records::remove(&path).map(|()| None) };
        let (files, now) = (self.checkout_files()?, self.checkout_tree(|path| change.touches(path))?);
        let rest = files.remaining(&from, &to, &now)?;
        let unwritten = rest.free.iter().map(|delta| &delta.path).chain(&rest.blocked).collect::<Vec<_>>();
        let mut written = files.git.deltas(&from, &to)?;
        // A file that the user has edited since was written if its staged copy has gone.
        written.retain(|delta| {
            !unwritten.contains(&&delta.path)
                || (rest.blocked.contains(&delta.path) && files.was_installed(delta))
        });
        let half_applied = if written.is_empty() {
            None
        } else if rest.blocked.is_empty()
            && files.install(&now, &to, &rest.free, &change.stored.endings).is_ok()
        {
            self.mark_applied(self.forget_interruption(change)?).map(|_| None)?
        } else {
            let (mut change, after) =
                (self.forget_interruption(change)?, files.git.edit_tree(&from, &written)?);
            let (id, written) = (&change.id, written.into_iter().map(|delta| delta.path).collect::<Vec<_>>());
            change.notes.push(format!(
                "{INTERRUPTED}, and you have edited its files since. Written so far: {}. `ypi jobs apply {id}` merges the \
                 rest, and `ypi jobs undo {id}` takes those back.",
                listed(&written)
            ));
            change.stored.interrupted = Some([from, after]);
            self.save(&change).map(|()| Some(change))?
        };
        files.clear_staging()?;
        records::remove(&path).map(|()| half_applied)
    }
}
