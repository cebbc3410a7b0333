//! Applies a change: a three-way merge in the object store, then an install of the files that
//! differ. A [`ApplyJournal`] lets the next start complete an install that a kill interrupted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::error::listed;
use super::files::Files;
use super::git::Oid;
use super::install::LineEnding;
use super::records::{self, Lock};
use super::{Change, Error, Pool, Result, Workspace, os};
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

/// The files that a change goes into: a parent's workspace, or else the user's.
pub(super) struct TargetFiles<'a> {
    pub files: Files<'a>,
    workspace: Option<&'a Workspace>,
}

impl TargetFiles<'_> {
    /// The files as they are now.
    pub fn tree(&self, pool: &Pool, change: &Change) -> Result<Oid> {
        self.workspace
            .map_or_else(|| pool.checkout_tree(|path| change.touches(path)), |parent| Ok(parent.scan()?.tree))
    }

    pub fn install(&self, from: &Oid, to: &Oid, endings: &BTreeMap<String, LineEnding>) -> Result<()> {
        let deltas = self.files.git.deltas(from, to)?;
        self.files.install(from, to, &deltas, endings)?;
        // Tracks them there, in case they are ignored.
        self.workspace
            .map(|_| self.files.note(deltas.into_iter().map(|delta| delta.path)))
            .transpose()
            .map(drop)
    }
}

impl Pool {
    pub(super) fn target_files<'a>(&'a self, parent: Option<&'a Workspace>) -> Result<TargetFiles<'a>> {
        parent.map(|parent| parent.fill().and_then(|()| parent.note_discards())).transpose()?;
        // To the Pi of a task's worker, the worker's workspace is the checkout.
        let workspace = parent.filter(|parent| parent.root() != self.repo().root());
        Ok(TargetFiles {
            files: workspace.map_or_else(|| self.checkout_files(), |parent| parent.slot.files())?,
            workspace,
        })
    }

    /// Merges a change into a parent's workspace, or else into the user's files. All of it is
    /// applied or none; the user's index, branches and commits are left alone.
    pub fn apply(&self, id: &ChangeId, into: Option<&Workspace>) -> Result<Change> {
        // Keeps the parent from being captured and given back half way.
        let _unfinished = into.map(|parent| parent.alive.lock());
        let _only_one = self.lock("apply")?;
        self.complete_journal()?;
        let (mut change, target) = (self.unapplied(id)?, self.target_files(into)?);
        let git = target.files.git;
        let marked = git.files_with_new_markers(&change.stored.base.tree, &change.stored.result.tree)?;
        if !marked.is_empty() {
            return Err(Error::Markers { files: marked });
        }
        let is_private = |file: &&String| os::is_private(&target.files.root.join(file));
        change.stored.private = change.files.iter().filter(is_private).map(Into::into).collect();
        let journal = self.path("apply.json");
        let mut attempt = 0;
        loop {
            attempt += 1;
            let from = target.tree(self, &change)?;
            let to = git.merge(&change.stored.base, &from, &change.stored.result)?.clean()?;
            if target.workspace.is_none() {
                records::write(
                    &journal,
                    &ApplyJournal { change: change.id.clone(), from: from.clone(), to: to.clone() },
                )?;
            }
            match target.install(&from, &to, &change.stored.endings) {
                Ok(()) => {
                    // After an interrupted apply, `from` has some of the change already.
                    change.stored.applied = change.stored.interrupted.is_none().then_some([from, to]);
                    break self.save(&change)?;
                }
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

    pub(super) fn forget_interruption(&self, mut change: Change) -> Result<Change> {
        if change.stored.interrupted.take().is_some() {
            change.notes.retain(|note| {
                ![INTERRUPTED, super::undo::INTERRUPTED].iter().any(|start| note.starts_with(start))
            });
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

    pub(super) fn complete_journal(&self) -> Result<Option<Change>> {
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
