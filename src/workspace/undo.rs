//! Takes an applied change back out of the files, all of it or none, and keeps the edits that were made since.

use super::{Change, Error, Pool, Result, Workspace, os};
use crate::base::ids::ChangeId;

pub(super) const INTERRUPTED: &str = "Undoing this change was interrupted";

impl Pool {
    /// Afterwards the change is unapplied again. This also takes back what an interrupted apply has written.
    pub fn undo(&self, id: &ChangeId, from: Option<&Workspace>) -> Result<Change> {
        let _unfinished = from.map(|parent| parent.alive.lock());
        let _only_one = self.lock("apply")?;
        self.complete_journal()?;
        let (mut change, target) = (self.change(id.as_str())?, self.target_files(from)?);
        let (stored, git) = (&change.stored, target.files.git);
        let trees = match change.applied {
            // One that was squashed by hand, or applied by version 0.1.0, has only its own commits to go by.
            true => stored
                .applied
                .clone()
                .unwrap_or_else(|| [stored.base.tree.clone(), stored.result.tree.clone()]),
            false => stored.interrupted.clone().ok_or_else(|| Error::NothingToUndo(change.id.clone()))?,
        };
        let after = git.commit(&trees[1], None, "After", 0)?;
        let before = git.commit(&trees[0], Some(&after.id), "Before", 0)?;
        let now = target.tree(self, &change)?;
        let merge = git.merge(&after, &now, &before)?;
        if !merge.conflicts.is_empty() {
            return Err(Error::EditedSince { files: merge.conflicts });
        }
        let was_applied = change.applied;
        if was_applied {
            // After a kill from here on, the same command goes on.
            change.notes.push(format!("{INTERRUPTED}. `ypi jobs undo {}` completes it.", change.id));
            change.stored.interrupted = Some(trees);
            change = self.mark_unapplied(change)?;
        }
        let private = change.stored.private.iter().map(|file| target.files.root.join(file));
        let deleted: Vec<_> = private.filter(|file| !file.exists()).collect();
        let installed = target.install(&now, &merge.tree, &Default::default());
        deleted.iter().for_each(|file| drop(os::keep_private(file)));
        match installed {
            Ok(()) => self.forget_interruption(change),
            Err(error) if was_applied => self.mark_applied(self.forget_interruption(change)?).and(Err(error)),
            Err(error) => Err(error),
        }
    }
}
