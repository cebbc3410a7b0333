//! Brings work onto a branch or bookmark, the target, as one real commit.
//!
//! [`Edits`] are merged with the target's tip into a [`Candidate`], a commit in a private workspace
//! where it can be checked. [`Pool::advance`] then moves the target to it, if the target is still
//! where it was. A workspace can be held under a name, so that work spans several processes.

use super::error::shown;
use super::git::{Commit, Oid};
use super::lent::{Lease, Term};
use super::records::{self, Lock};
use super::snapshot::now;
use super::{Change, Error, Kind, Owner, Pool, Result, Snapshot, Workspace};
use crate::ids::ChangeId;

/// The conflict markers that [`Workspace::catch_up`] writes.
const MARKERS: &str = "-G^(<{7}|>{7}) [0-9a-f]{40}";

/// What a workspace or a change does to its base.
#[derive(Debug, Clone)]
pub struct Edits {
    /// Relative to the top of the checkout.
    pub files: Vec<String>,
    base: Commit,
    result: Commit,
}

impl Edits {
    /// The commit that holds the files as they were then.
    pub fn commit(&self) -> &Oid {
        &self.result.id
    }
}

/// A merge that no branch points to yet. Dropping it gives its workspace back.
pub struct Candidate {
    pub(super) target: String,
    pub(super) tip: Commit,
    pub(super) merged: Commit,
    workspace: Workspace,
}

impl Candidate {
    /// The target's tip, if that already has every edit.
    pub fn commit(&self) -> &Oid {
        &self.merged.id
    }

    /// Holds the commit's files. What a check writes there is thrown away.
    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }
}

impl Drop for Candidate {
    fn drop(&mut self) {
        // Recovery removes the workspace otherwise.
        self.workspace.finish().ok();
    }
}

/// While it lives, nobody else gets one for this checkout.
pub struct Landings {
    _lock: Lock,
}

impl Pool {
    /// Waits for other landings. Hold it from the merge to the advance.
    pub fn lock_landings(&self) -> Result<Landings> {
        self.lock("landings").map(|_lock| Landings { _lock })
    }

    /// The committed files at the target's tip.
    pub fn snapshot_of_target(&self, target: &str) -> Result<Snapshot> {
        Ok(self.snapshot_at(self.tip(target)?))
    }

    /// As [`Pool::checkout`], but the workspace outlives this process and recovery leaves it alone,
    /// until it is finished or abandoned.
    pub fn hold(&self, name: &str, snapshot: &Snapshot, owner: Owner) -> Result<Workspace> {
        let _only_one = self.lock(&format!("hold-{}", &blake3::hash(name.as_bytes()).to_hex()[..2]))?;
        match self.reopen(name)? {
            Some(_) => Err(Error::Held(name.into())),
            None => self.lend(snapshot, owner, Term::Held(name.into())),
        }
    }

    /// The workspace held under `name`.
    pub fn reopen(&self, name: &str) -> Result<Option<Workspace>> {
        for (slot, _) in self.slots()? {
            let lease = records::read::<Lease>(&slot.lease_file())?;
            if let Some(lease) = lease.filter(|lease| lease.term == Term::Held(name.into())) {
                return Ok(Some(Workspace::new(slot, None, &lease)));
            }
        }
        Ok(None)
    }

    /// Records that a change has landed, so that it is no longer offered.
    pub fn mark_landed(&self, id: &ChangeId) -> Result<Change> {
        let _only_one = self.lock("apply")?;
        self.mark_applied(self.unapplied(id)?)
    }

    /// Fails as merging and advancing would now, with `Conflict` or `InTheWay`, and changes nothing.
    pub fn preflight(&self, edits: &Edits, target: &str) -> Result<()> {
        let (tip, tree) = self.merged_tree(edits, target)?;
        self.check_way(target, &tip, &tree)
    }

    /// Merges `edits` with the target's tip, as one commit in the user's name.
    pub fn merge(&self, edits: &Edits, target: &str, message: &str, owner: Owner) -> Result<Candidate> {
        let git = self.git()?;
        let (tip, tree) = self.merged_tree(edits, target)?;
        let merged = if tree == tip.tree || self.repo().kind() == Kind::Jj {
            tip.clone()
        } else {
            match git.committing(&tree, Some(&tip.id), message).text() {
                Ok(id) => Commit { id: Oid(id), tree: tree.clone() },
                // The user has set no name.
                Err(_) => git.commit(&tree, Some(&tip.id), message, now())?,
            }
        };
        let workspace = self.lend(&self.snapshot_at(merged.clone()), owner, Term::Disposable)?;
        let mut candidate = Candidate { target: target.into(), tip, merged, workspace };
        if candidate.merged.tree != tree {
            let id = self.jj().commit(&candidate.workspace.slot, &candidate.tip.id, &tree, message)?;
            candidate.merged = Commit { id, tree };
        }
        Ok(candidate)
    }

    fn merged_tree(&self, edits: &Edits, target: &str) -> Result<(Commit, Oid)> {
        let git = self.git()?;
        let trees = [edits.base.tree.as_str(), edits.result.tree.as_str()];
        let marked =
            git.call(&[&["diff-tree", "-r", "-z", "--name-only", MARKERS][..], &trees].concat()).paths()?;
        if !marked.is_empty() {
            return Err(Error::Conflict { files: shown(marked) });
        }
        let tip = self.tip(target)?;
        let tree = git.merge(&edits.base, &tip.tree, &edits.result)?.clean()?;
        Ok((tip, tree))
    }

    fn snapshot_at(&self, base: Commit) -> Snapshot {
        Snapshot { base, resumes: None, source: self.repo().root().to_owned() }
    }
}

impl Workspace {
    /// The edits so far. The workspace stays as it is.
    pub fn edits(&self) -> Result<Edits> {
        let (git, lease) = (self.slot.pool.git()?, self.lease()?);
        let tree = self.scan(&lease)?;
        let files = shown(git.deltas(&lease.base.tree, &tree)?.iter().map(|delta| &delta.path));
        let result = git.commit(&tree, Some(&lease.base.id), &lease.owner.message(), lease.since)?;
        Ok(Edits { files, base: lease.base, result })
    }

    /// Gives the workspace back once the [`Edits`] in `landed` have landed. What was saved there since
    /// becomes a change of `owner`.
    pub fn finish_after(&self, landed: &Oid, owner: Owner) -> Result<Option<Change>> {
        let lease = self.lease()?;
        match self.slot.pool.git()?.resolve(landed.as_str())? {
            Some(base) if base.tree != self.scan(&lease)? => {
                let lease = Lease { base, owner, resumes: None, mirror: None, ..lease };
                records::write(&self.slot.lease_file(), &lease).and_then(|()| self.finish())
            }
            _ => self.abandon().map(|()| None),
        }
    }

    /// Moves the work onto `newer` and returns the files that now hold conflict markers. Edits with
    /// such markers do not merge.
    pub fn catch_up(&self, newer: &Snapshot) -> Result<Vec<String>> {
        let _unfinished = self.alive.lock();
        let (files, edits) = (self.slot.files()?, self.edits()?);
        let merge = files.git.merge(&edits.base, &newer.base.tree, &edits.result)?;
        let deltas = files.git.deltas(&edits.result.tree, &merge.tree)?;
        files.install(&edits.result.tree, &merge.tree, &deltas, &Default::default())?;
        let mut lease = Lease { base: newer.base.clone(), mirror: None, ..self.lease()? };
        files.update(|draft| draft.call(&["read-tree", "--reset", newer.base.tree.as_str()]).run())?;
        if self.slot.pool.repo().kind() == Kind::Git {
            self.slot.point_worktree(&newer.base)?;
        }
        files.update(|draft| draft.call(&["read-tree", "--reset", merge.tree.as_str()]).run())?;
        lease.submodules = files.submodules()?;
        records::write(&self.slot.lease_file(), &lease)?;
        Ok(merge.conflicts)
    }
}
