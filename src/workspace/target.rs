//! Reads and moves the branch or bookmark that work lands on.
//!
//! The move is a compare-and-swap. If the target is checked out, the files there follow afterwards;
//! a [`Move`] on disk spans both steps, so that the next start completes what a kill interrupted.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::error::shown;
use super::git::{ABSENT, Commit, Delta, Oid};
use super::jj::quoted;
use super::records::{self, Lock};
use super::{Candidate, Error, Kind, Pool, Result};

#[derive(Serialize, Deserialize)]
struct Move {
    target: String,
    from: Commit,
    to: Commit,
}

impl Pool {
    /// The checked-out branch, or the nearest bookmark at or below `@`.
    pub fn current_target(&self) -> Result<Option<String>> {
        if self.repo().kind() == Kind::Git {
            let head = self.git()?.call(&["symbolic-ref", "-q", "HEAD"]).answer()?;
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
        Ok(git
            .call(&["merge-base", "--is-ancestor", commit.id.as_str(), tip.id.as_str()])
            .answer()?
            .is_some())
    }

    /// Moves the target to the candidate, and with it the files of a checkout that is on the target.
    /// Changes nothing if the target has `Moved` or the user's edits are `InTheWay`.
    pub fn advance(&self, candidate: &Candidate) -> Result<()> {
        let _only_one = self.lock("apply")?;
        self.complete_move()?;
        let step = Move {
            target: candidate.target.clone(),
            from: candidate.tip.clone(),
            to: candidate.merged.clone(),
        };
        if self.tip(&step.target)? != step.from {
            return Err(Error::Moved(step.target));
        }
        if step.from == step.to {
            return Ok(());
        }
        self.check_way(&step.target, &step.from, &step.to.tree)?;
        let journal = self.path("move.json");
        records::write(&journal, &step)?;
        let moved = self.swap(&step.target, &step.from.id, &step.to.id).and_then(|()| {
            self.follow(&step)
                .or_else(|error| self.swap(&step.target, &step.to.id, &step.from.id).and(Err(error)))
        });
        records::remove(&journal).and(moved)
    }

    pub(super) fn recover_landing(&self) -> Result<()> {
        if !self.path("move.json").exists() {
            return Ok(());
        }
        Lock::attempt(&self.path("apply.lock"))?.map_or(Ok(()), |_only_one| self.complete_move())
    }

    fn complete_move(&self) -> Result<()> {
        let journal = self.path("move.json");
        let Some(step) = records::read::<Move>(&journal)? else { return Ok(()) };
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
    pub(super) fn check_way(&self, target: &str, tip: &Commit, tree: &Oid) -> Result<()> {
        let Some(checkout) = self.checkout_on(target, &tip.id)? else { return Ok(()) };
        let files = checkout.checkout_files()?;
        let rest = files.remaining(&tip.tree, tree, &checkout.scan_checkout()?)?;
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

    /// The checkout that is on the target, whose tip is or just was `tip`.
    fn checkout_on(&self, target: &str, tip: &Oid) -> Result<Option<Self>> {
        if self.repo().kind() == Kind::Jj {
            let is_on = self.users_commits("@-")? == tip.as_str() || self.users_commits("@")? == tip.as_str();
            return Ok(is_on.then(|| self.clone()));
        }
        let args = ["for-each-ref", "--format=%(worktreepath)", &format!("refs/heads/{target}")];
        let root = self.git()?.call(&args).text()?;
        let repo = dunce::canonicalize(root).ok().map(|root| self.repo().sibling(root));
        Ok(repo.map(|repo| Self::new(self.0.home.clone(), repo, self.0.options.clone())))
    }

    fn swap(&self, target: &str, from: &Oid, to: &Oid) -> Result<()> {
        let swapped = match self.repo().kind() {
            Kind::Git => {
                let args = ["update-ref", "-m", "rlm: land", &format!("refs/heads/{target}"), &to.0, &from.0];
                self.git()?.call(&args).text()
            }
            Kind::Jj => {
                let name = format!("exact:{}", quoted(target));
                self.as_user(&[
                    "bookmark",
                    "move",
                    &name,
                    "--allow-backwards",
                    "--from",
                    &from.0,
                    "--to",
                    &to.0,
                ])
            }
        };
        match self.tip(target)?.id {
            tip if tip == *from => swapped.and(Err(Error::Moved(target.into()))),
            _ if self.contains(target, to)? => Ok(()),
            _ => Err(Error::Moved(target.into())),
        }
    }

    /// Brings a checkout of the target up to date after the move. Repeating it does no harm.
    fn follow(&self, step: &Move) -> Result<()> {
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
        let (files, now) = (checkout.checkout_files()?, checkout.scan_checkout()?);
        let stage = |from: &Commit, to: &Commit| {
            let line = |delta: Delta| {
                let path = delta.path.as_os_str().as_encoded_bytes();
                [format!("{:o} {}\t", delta.mode, delta.blob).as_bytes(), path, b"\0"].concat()
            };
            let lines =
                files.git.deltas(&from.tree, &to.tree)?.into_iter().flat_map(line).collect::<Vec<_>>();
            let args = ["update-index", "--add", "--replace", "-z", "--index-info"];
            patiently(|| files.git.call(&args).input(lines.clone()).run())
        };
        stage(&step.from, &step.to)?;
        let rest = files.remaining(&step.from.tree, &step.to.tree, &now)?;
        if let Err(error) = files.install(&now, &step.to.tree, &rest.free, &BTreeMap::new()) {
            return stage(&step.to, &step.from).and(Err(error));
        }
        files.git.call(&["update-index", "-q", "--refresh"]).output().map(drop)
    }

    /// Runs jj as the user would, so that it first takes in their edits and what git has moved.
    fn as_user(&self, args: &[&str]) -> Result<String> {
        let _only_writer = self.turn()?;
        self.jj().call(self.repo().root(), args).text()
    }

    fn users_commits(&self, revset: &str) -> Result<String> {
        self.as_user(&["log", "--no-graph", "-r", revset, "-T", r#"self.commit_id() ++ " ""#])
    }
}

/// Waits a little for an editor or a shell prompt that has the user's index locked.
fn patiently<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    (0..10).fold(attempt(), |outcome, _| {
        outcome.or_else(|_| {
            std::thread::sleep(Duration::from_millis(200));
            attempt()
        })
    })
}
