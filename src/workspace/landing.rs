//! Brings work onto a branch or bookmark, the target, as one real commit.
//!
//! [`Edits`] are merged with the target's tip into a [`Candidate`], a commit in a private workspace
//! where `headless/tasks/landing.rs` checks it. [`Pool::advance`] then moves the target to it, if the target is
//! still where it was. A workspace can be held under a name, so that work spans several processes.

use std::sync::OnceLock;

use super::error::{At, shown};
use super::git::{Commit, Oid, SUBMODULE};
use super::jj::Recording;
use super::lease::{Lease, LeaseKind};
use super::program::Process;
use super::records::{self, Lock};
use super::snapshot::{History, now};
use super::{Change, Error, Kind, Owner, Pool, Result, Snapshot, Workspace};
use crate::base::ids::ChangeId;

const MESSAGE: &str = ".git/COMMIT_EDITMSG";
/// The hooks that can refuse a commit, in their order, with their arguments.
const HOOKS: [(&str, &str); 3] = [
    ("pre-commit", ""),
    ("prepare-commit-msg", " -- .git/COMMIT_EDITMSG message"),
    ("commit-msg", " -- .git/COMMIT_EDITMSG"),
];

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
    message: String,
    workspace: Workspace,
    /// The commit in the user's repository.
    published: OnceLock<(Oid, Option<Recording>)>,
}

impl Candidate {
    /// Holds the merged files. What a check writes there is thrown away.
    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    /// The shell lines that run the hooks which `git commit` would, in the workspace. If there are
    /// any, the merge is staged there for them, and [`Candidate::accept_hooks`] has to follow.
    pub fn start_hooks(&self, is_stopped: &dyn Fn() -> bool) -> Result<Vec<String>> {
        let (workspace, repo) = (&self.workspace, self.workspace.slot.pool.repo());
        if repo.kind() == Kind::Jj || self.merged == self.tip {
            return Ok(Vec::new());
        }
        // The hooks may lie in an ignored directory, which is copied with the dependencies.
        if workspace.slot.pool.git()?.config(&["core.hooksPath"]).answer()?.is_some() {
            workspace.prepare_shell(is_stopped)?;
        }
        let dir =
            Process::new(repo, "git", workspace.root(), &[], &["rev-parse", "--git-path", "hooks"]).text()?;
        let hooks = HOOKS.iter().filter(|(name, _)| workspace.root().join(&dir).join(name).is_file());
        let lines = hooks
            .map(|(name, args)| format!("git hook run --ignore-missing {name}{args}"))
            .collect::<Vec<_>>();
        if !lines.is_empty() {
            workspace.point_own_git(&self.history(&self.tip))?;
            records::create(&workspace.root().join(MESSAGE), format!("{}\n", self.message))?;
        }
        Ok(lines)
    }

    /// Takes on what the hooks have staged, and the message as they left it.
    pub fn accept_hooks(&mut self) -> Result<()> {
        let (workspace, slot) = (&self.workspace, &self.workspace.slot);
        let (git, message) = (slot.pool.git()?, workspace.root().join(MESSAGE));
        self.message = crate::text::read(&message).at(&message)?;
        let tree = Oid(slot.own_git(&["write-tree"]).text()?);
        git.retain(|args| slot.own_git(args), &tree, Some(&self.tip.tree))?;
        self.merged = git.commit(&tree, Some(&self.tip.id), &self.message, now())?;
        // The checks see the commit, without what a hook changed and did not stage.
        let edits = git.deltas(&workspace.scan()?.tree, &tree)?;
        slot.files()?.install(&workspace.scan()?.tree, &tree, &edits, &Default::default())?;
        self.show_as_committed()
    }

    fn history(&self, head: &Commit) -> History {
        let is_git = self.workspace.slot.pool.repo().kind() == Kind::Git;
        History::at(head, is_git.then(|| format!("refs/heads/{}", self.target)))
    }

    fn show_as_committed(&self) -> Result<()> {
        self.workspace.point_own_git(&self.history(&self.merged))?;
        self.workspace
            .stage(&self.merged.tree, &Vec::from_iter(self.workspace.redirected_links()?.into_keys()))
    }

    /// Makes the commit in the user's repository, in their name and signed as theirs are. It is the
    /// target's tip, if that already has every edit.
    pub fn commit(&self) -> Result<&Oid> {
        if self.published.get().is_none() {
            self.published.set(self.publish()?).ok();
        }
        Ok(self.published.get().map_or(&self.tip.id, |(id, _)| id))
    }

    fn publish(&self) -> Result<(Oid, Option<Recording>)> {
        let (pool, tip, tree) = (&self.workspace.slot.pool, &self.tip, &self.merged.tree);
        let git = pool.git()?;
        if *tree == tip.tree {
            return Ok((tip.id.clone(), None));
        }
        if pool.repo().kind() == Kind::Jj {
            return pool.jj().record_commit(tip, tree, &self.message).map(|it| (it.commit.clone(), Some(it)));
        }
        let is_signed = git.is_enabled("commit.gpgSign")?;
        let id = match git.committing(tree, Some(&tip.id), &self.message, is_signed).text() {
            Ok(id) => Oid(id),
            Err(error) if is_signed => return Err(error),
            // The user has set no name.
            Err(_) => self.merged.id.clone(),
        };
        git.publish(&id, Some(&tip.id)).map(|()| (id, None))
    }
}

impl Drop for Candidate {
    fn drop(&mut self) {
        // Recovery removes the workspace otherwise.
        self.workspace.finish().ok();
    }
}

/// Keeps other landings of this checkout waiting until it is dropped.
pub struct LandingLock {
    _lock: Lock,
}

impl Pool {
    /// Waits for other landings. Hold it from the merge to the advance.
    pub fn lock_landings(&self) -> Result<LandingLock> {
        self.lock("landings").map(|_lock| LandingLock { _lock })
    }

    /// The committed files at the target's tip.
    pub fn snapshot_of_target(&self, target: &str) -> Result<Snapshot> {
        let tip = self.tip(target)?;
        self.snapshot_on(target, &tip, tip.clone())
    }

    /// As [`Pool::checkout`], but the workspace outlives this process and recovery leaves it alone,
    /// until it is finished or abandoned.
    pub fn hold(&self, name: &str, snapshot: &Snapshot, owner: Owner) -> Result<Workspace> {
        let _only_one = self.lock(&format!("hold-{}", &blake3::hash(name.as_bytes()).to_hex()[..2]))?;
        match self.reopen(name)? {
            Some(_) => Err(Error::Held(name.into())),
            None => self.lend_filled(snapshot, owner, LeaseKind::Held(name.into())),
        }
    }

    /// The workspace held under `name`.
    pub fn reopen(&self, name: &str) -> Result<Option<Workspace>> {
        for (slot, _) in self.slots()? {
            let lease = records::read::<Lease>(&slot.lease_file())?;
            if let Some(lease) = lease.filter(|lease| lease.term == LeaseKind::Held(name.into())) {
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
        self.check_users_edits(target, &tip, &tree)
    }

    /// Merges `edits` with the target's tip.
    pub fn merge(&self, edits: &Edits, target: &str, message: &str, owner: Owner) -> Result<Candidate> {
        let (tip, tree) = self.merged_tree(edits, target)?;
        let merged = if tree == tip.tree {
            tip.clone()
        } else {
            self.git()?.commit(&tree, Some(&tip.id), message, now())?
        };
        let workspace =
            self.lend_filled(&self.snapshot_on(target, &tip, merged.clone())?, owner, LeaseKind::Disposable)?;
        let (target, message) = (target.into(), message.into());
        let candidate = Candidate { target, tip, merged, message, workspace, published: OnceLock::new() };
        candidate.show_as_committed().map(|()| candidate)
    }

    fn merged_tree(&self, edits: &Edits, target: &str) -> Result<(Commit, Oid)> {
        let git = self.git()?;
        let marked = git.files_with_new_markers(&edits.base.tree, &edits.result.tree)?;
        if !marked.is_empty() {
            return Err(Error::Conflict { files: marked });
        }
        let tip = self.tip(target)?;
        let tree = git.merge(&edits.base, &tip.tree, &edits.result)?.clean()?;
        Ok((tip, tree))
    }
}

impl Workspace {
    /// The edits so far. The workspace stays as it is.
    pub fn edits(&self) -> Result<Edits> {
        let (git, (scan, baseline)) = (self.slot.pool.git()?, self.result()?);
        let (lease, base) = (self.lease()?, baseline.commit);
        if !scan.unreadable.is_empty() {
            return Err(Error::Unreadable { files: shown(scan.unreadable) });
        }
        let files = shown(git.deltas(&base.tree, &scan.tree)?.iter().map(|delta| &delta.path));
        let result = git.commit(&scan.tree, Some(&base.id), &lease.owner.message(), lease.since)?;
        Ok(Edits { files, base, result })
    }

    /// Gives the workspace back once the [`Edits`] in `landed` have landed. What was saved there since
    /// becomes a change of `owner`.
    pub fn finish_after(&self, landed: &Oid, owner: Owner) -> Result<Option<Change>> {
        let lease = self.lease()?;
        match self.slot.pool.git()?.resolve(landed.as_str())? {
            Some(base) if base.tree != self.result()?.0.tree => {
                self.save(&Lease { base, owner, resumes: None, history: Some(lease.history()), ..lease })?;
                self.forget_discards()?;
                self.finish()
            }
            _ => self.abandon().map(|()| None),
        }
    }

    /// Moves the work onto `newer` and returns the files that now hold conflict markers. Edits with
    /// such markers do not merge.
    pub fn rebase_onto(&self, newer: &Snapshot) -> Result<Vec<String>> {
        let _unfinished = self.alive.lock();
        let (files, edits) = (self.slot.files()?, self.edits()?);
        let (base, history) = (&newer.0.base, &newer.0.history);
        let merge = files.git.merge(&edits.base, &base.tree, &edits.result)?;
        let deltas = files.git.deltas(&edits.result.tree, &merge.tree)?;
        files.install(&self.scan()?.tree, &merge.tree, &deltas, &Default::default())?;
        files.update(|draft| draft.read_tree(&merge.tree))?;
        let submodules =
            files.entries()?.into_iter().filter(|it| it.mode == SUBMODULE).map(|it| it.path).collect();
        self.save(&Lease {
            base: base.clone(),
            history: Some(history.clone()),
            submodules,
            ..self.lease()?
        })?;
        self.forget_discards()?;
        if !self.slot.is_registered() {
            // The child's commits are part of its edits by now.
            let had_jj = self.root().join(".jj").exists();
            self.create_own_git(
                &self.lease()?,
                &newer.0.directory.index(),
                &Vec::from_iter(self.redirected_links()?.into_keys()),
            )?;
            self.exclude_from_own_git(&self.provided()?)?;
            had_jj.then(|| self.create_own_jj()).transpose()?;
        }
        Ok(merge.conflicts)
    }
}
