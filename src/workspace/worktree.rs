//! The git back end: makes a slot a detached worktree, so that the child's own git commands work
//! and no branch appears in the user's repository. A jj workspace gets only an imitation.

use std::fs;
use std::path::PathBuf;

use super::error::At;
use super::files::Files;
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
        match self.pool.repo().kind() {
            Kind::Git => Some(self.registration().ok()?.0.join("index")),
            Kind::Jj => Some(self.root.join(".git/index")),
        }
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

    /// Gives a jj workspace a git repository of its own, at `base`, for the scripts and habits that
    /// a colocated checkout allows. It borrows the user's objects and shares nothing else.
    pub fn imitate_git(&self, base: &Commit) -> Result<()> {
        let (files, dir) = (self.files()?, self.root.join(".git"));
        let theirs = &files.git.common_dir;
        let read = |name| fs::read(theirs.join(name)).unwrap_or_default();
        records::remove(&dir)?;
        fs::create_dir_all(dir.join("refs")).at(&dir)?;
        for (name, content) in [
            ("HEAD", format!("{}\n", base.id).into_bytes()),
            ("objects/info/alternates", theirs.join("objects").into_os_string().into_encoded_bytes()),
            ("info/exclude", [read("info/exclude"), b"\n/.jj/\n".into()].concat()),
            ("shallow", read("shallow")),
        ]
        .into_iter()
        .filter(|(_, content)| !content.is_empty())
        {
            records::create_parent(&dir.join(name))?;
            fs::write(dir.join(name), content).at(&dir)?;
        }
        let childs = Files { index: dir.join("index"), ..files.clone() };
        records::copy(&files.index, &childs.index)?;
        if childs.tree()? != base.tree {
            childs.call(&["read-tree", "--reset", base.tree.as_str()]).run()?;
        }
        Ok(())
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
