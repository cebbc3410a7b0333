//! Reads and moves the branch or bookmark that work lands on.
//!
//! The move is a compare-and-swap. If the target is checked out, the files there follow afterwards;
//! a [`TargetMove`] on disk spans both steps, so that the next start completes what a kill interrupted.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::error::shown;
use super::git::{ABSENT, Commit, Delta, Oid};
use super::jj::quoted;
use super::program::Process;
use super::records::{self, Lock};
use super::{Candidate, Error, Kind, Pool, Result};

/// The files of a git directory that name the branch which is being rebased.
const REBASES: [&str; 2] = ["rebase-merge/head-name", "rebase-apply/head-name"];

/// What shows in a git directory that an operation on the checked-out branch has stopped half way.
const OPERATIONS: [(&str, &str); 6] = [
    ("MERGE_HEAD", "a merge"),
    ("CHERRY_PICK_HEAD", "a cherry-pick"),
    ("REVERT_HEAD", "a revert"),
    ("sequencer", "a cherry-pick or revert"),
    ("rebase-apply", "git am"),
    ("BISECT_START", "a bisection"),
];

#[derive(Serialize, Deserialize)]
struct TargetMove {
    target: String,
    from: Commit,
    to: Commit,
}

impl Pool {
    /// The checked-out branch, or the nearest bookmark at or below `@`.
    pub fn current_target(&self) -> Result<Option<String>> {
        if self.repo().kind() == Kind::Git {
            let head = self.git()?.call(&["symbolic-ref", "-q", "HEAD"]).answer()?;
            // HEAD is detached during a rebase.
            let rebased =
                || REBASES.iter().find_map(|file| fs::read_to_string(self.git().ok()?.dir.join(file)).ok());
            let head = head.or_else(|| rebased().map(|name| name.trim().to_owned()));
            return Ok(head.and_then(|head| Some(head.strip_prefix("refs/heads/")?.to_owned())));
        }
        let template = r#"self.local_bookmarks().map(|it| stringify(it.name()) ++ "\n").join("")"#;
        let text = self.as_user(&["log", "--no-graph", "-r", "heads(::@ & bookmarks())", "-T", template])?;
        let names = text.lines().map(|name| name.trim_matches('"')).collect::<Vec<_>>();
        let usual = names.iter().find(|name| ["main", "master", "trunk"].contains(name));
        Ok(usual.or(names.first().filter(|_| names.len() == 1)).map(|name| name.to_string()))
    }

    /// Whether `commit` is the target's tip or one of its ancestors.
    pub fn contains(&self, target: &str, commit: &Oid) -> Result<bool> {
        let (git, tip) = (self.git()?, self.tip(target)?);
        let Some(commit) = git.resolve(commit.as_str())? else { return Ok(false) };
        Ok(git.call(&["merge-base", "--is-ancestor", &commit.id.0, &tip.id.0]).answer()?.is_some())
    }

    /// Moves the target to the candidate, and with it the files of a checkout that is on the target.
    /// Changes nothing if the target has `Moved` or the user's edits are `InTheWay`.
    pub fn advance(&self, candidate: &Candidate) -> Result<()> {
        let _only_one = self.lock("apply")?;
        self.complete_move()?;
        let step = TargetMove {
            target: candidate.target.clone(),
            from: candidate.tip.clone(),
            to: Commit { id: candidate.commit()?.clone(), tree: candidate.merged.tree.clone() },
        };
        if self.tip(&step.target)? != step.from {
            return Err(Error::Moved(step.target));
        }
        if step.from == step.to {
            return Ok(());
        }
        self.check_users_edits(&step.target, &step.from, &step.to.tree)?;
        let journal = self.path("move.json");
        records::write(&journal, &step)?;
        let moved = self.swap(&step.target, &step.from.id, &step.to.id).and_then(|()| {
            self.follow(&step)
                .or_else(|error| self.swap(&step.target, &step.to.id, &step.from.id).and(Err(error)))
        });
        records::remove(&journal).and(moved)?;
        self.run_post_commit(&step);
        Ok(())
    }

    /// As after the user's own commit, its outcome changes nothing.
    fn run_post_commit(&self, step: &TargetMove) {
        let checkout = (self.repo().kind() == Kind::Git).then(|| self.checkout_on(&step.target, &step.to.id));
        if let Some(Ok(Some(checkout))) = checkout {
            let (repo, args) = (checkout.repo(), ["hook", "run", "--ignore-missing", "post-commit"]);
            Process::new(repo, "git", repo.root(), &[], &args).silent().output().ok();
        }
    }

    pub(super) fn recover_landing(&self) -> Result<()> {
        if !self.path("move.json").exists() {
            return Ok(());
        }
        Lock::attempt(&self.path("apply.lock"))?.map_or(Ok(()), |_only_one| self.complete_move())
    }

    fn complete_move(&self) -> Result<()> {
        let journal = self.path("move.json");
        let Some(step) = records::read::<TargetMove>(&journal)? else { return Ok(()) };
        if self.tip(&step.target).is_ok_and(|tip| tip == step.to) {
            self.follow(&step)?;
        }
        records::remove(&journal)
    }

    pub(super) fn tip(&self, target: &str) -> Result<Commit> {
        let name = match self.repo().kind() {
            Kind::Git => {
                let args = ["show-ref", "--verify", "--hash", &format!("refs/heads/{target}")];
                self.git()?.call(&args).text().unwrap_or_default()
            }
            Kind::Jj => self.users_commits(&format!("bookmarks(exact:{})", quoted(target)))?,
        };
        let tip = if name.is_empty() || name.contains(' ') { None } else { self.git()?.resolve(&name)? };
        tip.ok_or_else(|| Error::NoTarget(target.into()))
    }

    /// Fails if taking a checkout of the target from `tip` to `tree` would touch the user's edits.
    pub(super) fn check_users_edits(&self, target: &str, tip: &Commit, tree: &Oid) -> Result<()> {
        if let Some(operation) = self.operation_on(target)? {
            return Err(Error::Busy { target: target.into(), operation });
        }
        let Some(checkout) = self.checkout_on(target, &tip.id)? else { return Ok(()) };
        let files = checkout.checkout_files()?;
        let rest = files.remaining(&tip.tree, tree, &checkout.scan_checkout()?.tree)?;
        let mut blocked = rest.blocked;
        let exists = |path: &Path| files.root.join(path).symlink_metadata().is_ok_and(|it| !it.is_dir());
        let ignored = rest.free.iter().filter(|delta| delta.old_mode == ABSENT && exists(&delta.path));
        blocked.extend(ignored.map(|delta| delta.path.clone()));
        if self.repo().kind() == Kind::Git {
            let args = ["diff-index", "--cached", "-z", "--name-only", tip.id.as_str(), "--"];
            let staged = files.git.call(&args).paths()?.into_iter().collect::<HashSet<_>>();
            let step = files.git.deltas(&tip.tree, tree)?.into_iter().map(|delta| delta.path);
            blocked.extend(step.filter(|path| staged.contains(path)));
        }
        blocked.sort();
        blocked.dedup();
        if blocked.is_empty() { Ok(()) } else { Err(Error::InTheWay { files: shown(blocked) }) }
    }

    /// The git operation, in any worktree, whose end or abort would set the target back.
    fn operation_on(&self, target: &str) -> Result<Option<&'static str>> {
        let (common, branch) = (&self.git()?.common_dir, format!("refs/heads/{target}"));
        for dir in records::list(&common.join("worktrees"))?.into_iter().chain([common.clone()]) {
            let names = |file: &str, name: &str| {
                fs::read_to_string(dir.join(file)).is_ok_and(|it| it.lines().any(|line| line == name))
            };
            if REBASES.iter().chain(&["rebase-merge/update-refs"]).any(|file| names(file, &branch)) {
                return Ok(Some("a rebase"));
            }
            let Some((_, operation)) = OPERATIONS.iter().find(|(file, _)| dir.join(file).exists()) else {
                continue;
            };
            let head =
                self.git()?.repository_call(&["symbolic-ref", "-q", "HEAD"]).env("GIT_DIR", &dir).answer()?;
            if head.as_ref() == Some(&branch) || names("BISECT_START", target) {
                return Ok(Some(operation));
            }
        }
        Ok(None)
    }

    /// The checkout that is on the target, whose tip is or just was `tip`.
    fn checkout_on(&self, target: &str, tip: &Oid) -> Result<Option<Self>> {
        if self.repo().kind() == Kind::Jj {
            let is_on = self.users_commits("@-")? == tip.as_str() || self.users_commits("@")? == tip.as_str();
            return Ok(is_on.then(|| self.clone()));
        }
        let args = ["for-each-ref", "--format=%(worktreepath)", &format!("refs/heads/{target}")];
        let root = self.git()?.call(&args).text()?;
        let repo = dunce::canonicalize(root).ok().map(|root| self.repo().git_checkout(root));
        Ok(repo.map(|repo| self.of_checkout(repo)))
    }

    fn swap(&self, target: &str, from: &Oid, to: &Oid) -> Result<()> {
        let swapped = match self.repo().kind() {
            Kind::Git => {
                let args = ["update-ref", "-m", "rlm: land", &format!("refs/heads/{target}"), &to.0, &from.0];
                self.git()?.repository_call(&args).text()
            }
            Kind::Jj => {
                let name = format!("exact:{}", quoted(target));
                let range = ["--allow-backwards", "--from", &from.0, "--to", &to.0];
                self.as_user(&[&["bookmark", "move", &name][..], &range].concat())
            }
        };
        match self.tip(target)?.id {
            tip if tip == *from => swapped.and(Err(Error::Moved(target.into()))),
            _ if self.contains(target, to)? => Ok(()),
            _ => Err(Error::Moved(target.into())),
        }
    }

    /// Brings a checkout of the target up to date after the move. Repeating it does no harm.
    fn follow(&self, step: &TargetMove) -> Result<()> {
        let Some(checkout) = self.checkout_on(&step.target, &step.from.id)? else { return Ok(()) };
        let to = step.to.id.as_str();
        if self.repo().kind() == Kind::Jj {
            let is_tip = self.users_commits("@")? == step.from.id.as_str();
            return if is_tip {
                self.as_user(&["new", to])
            } else {
                self.as_user(&["rebase", "-s", "@", "-d", to])
            }
            .map(drop);
        }
        let (files, now) = (checkout.checkout_files()?, checkout.scan_checkout()?.tree);
        let stage = |from: &Commit, to: &Commit| {
            let lines = Delta::index_info(&files.git.deltas(&from.tree, &to.tree)?);
            let args = ["update-index", "--add", "--replace", "-z", "--index-info"];
            with_retries(|| files.git.repository_call(&args).input(lines.clone()).run())
        };
        stage(&step.from, &step.to)?;
        let rest = files.remaining(&step.from.tree, &step.to.tree, &now)?;
        if let Err(error) = files.install(&now, &step.to.tree, &rest.free, &BTreeMap::new()) {
            return stage(&step.to, &step.from).and(Err(error));
        }
        files.git.repository_call(&["update-index", "-q", "--refresh"]).output().map(drop)
    }

    /// Runs jj as the user would, so that it first takes in their edits and what git has moved.
    fn as_user(&self, args: &[&str]) -> Result<String> {
        let _only_writer = self.jj().lock()?;
        self.jj().call(self.repo().root(), args).text()
    }

    fn users_commits(&self, revset: &str) -> Result<String> {
        self.as_user(&["log", "--no-graph", "-r", revset, "-T", r#"self.commit_id() ++ " ""#])
    }
}

/// Waits a little for an editor or a shell prompt that has the user's index locked.
fn with_retries<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    (0..10).fold(attempt(), |outcome, _| {
        outcome.or_else(|_| {
            std::thread::sleep(Duration::from_millis(200));
            attempt()
        })
    })
}
