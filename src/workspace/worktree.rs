//! The git back end: makes a slot a detached worktree, so that the child's own git commands work
//! and no branch appears in the user's repository.

use std::fs;
use std::path::PathBuf;

use super::error::At;
use super::git::{Commit, call_in};
use super::slot::Slot;
use super::{Error, Kind, Result, records};

/// What a worktree's git directory holds when no command is under way in it.
const AT_REST: [&str; 5] = ["HEAD", "commondir", "gitdir", "refs", "reftable"];

impl Slot {
    pub fn add_worktree(&self, base: &Commit) -> Result<()> {
        // git reads every worktree's record here, and fails on one that is half written.
        let _adding = self.pool.lock("worktrees")?;
        let args = ["worktree", "add", "--quiet", "--detach", "--no-checkout"];
        let repo = self.pool.repo();
        call_in(repo, repo.root(), &args).arg(&self.root).arg(base.id.as_str()).run()?;
        let link = self.root.join(".git");
        let text = fs::read_to_string(&link).at(&link)?;
        let admin = self.root.join(text.trim_start_matches("gitdir: ").trim_end());
        records::write(&self.dir.join("worktree.json"), &(admin, text))
    }

    /// The worktree's own git directory, and the text of the `.git` file that names it.
    fn registration(&self) -> Result<(PathBuf, String)> {
        records::read(&self.dir.join("worktree.json"))?.ok_or(Error::Finished)
    }

    /// The index that the child's git commands use.
    pub fn childs_index(&self) -> Option<PathBuf> {
        (self.pool.repo().kind() == Kind::Git).then(|| Some(self.registration().ok()?.0.join("index")))?
    }

    /// Makes `commit` the worktree's HEAD and index, and ends whatever a child left unfinished.
    pub fn point_worktree(&self, commit: &Commit) -> Result<()> {
        let (admin, text) = self.registration()?;
        let link = self.root.join(".git");
        if !fs::read_to_string(&link).is_ok_and(|found| found == text) {
            records::remove(&link)?;
            fs::write(&link, text).at(&link)?;
        }
        for entry in records::list(&admin)? {
            if !AT_REST.iter().any(|name| entry.ends_with(name)) {
                records::remove(&entry)?;
            }
        }
        let files = self.files()?;
        let args = ["update-ref", "--no-deref", "--create-reflog", "HEAD", commit.id.as_str()];
        files.call(&args).env("GIT_DIR", &admin).run()?;
        records::copy(&files.index, &admin.join("index"))
    }

    pub fn remove_worktree(&self) -> Result<()> {
        let _removing = self.pool.lock("worktrees")?;
        let repo = self.pool.repo();
        call_in(repo, repo.root(), &["worktree", "remove", "--force", "--force"])
            .arg(&self.root)
            .run()
            .map(drop)
    }
}
