//! Checks out the whole tree in a [`Workspace`], once something needs it.
//!
//! The slot may hold an earlier child's files, of which only build caches and copies that are checked
//! again stay. What this child's file tools have written stays untouched, as one may be writing now.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::dependencies::is_build_cache;
use super::error::At;
use super::files::Files;
use super::git::{ABSENT, Delta, LINK, Oid, SUBMODULE};
use super::lease::Lease;
use super::paths::ResolvedPath;
use super::{Kind, Result, Snapshot, Workspace, os, records};

impl Workspace {
    /// Only the first call does any work.
    pub fn fill(&self) -> Result<()> {
        let _only_one = self.filling.lock();
        let Some(snapshot) = self.unfilled() else { return Ok(()) };
        let (mut lease, written) = (self.lease()?, self.written.lock().clone());
        self.follow_sparse_checkout()?;
        let files = self.slot.files()?;
        if !self.slot.dir.join("filled").exists() {
            records::replace(&self.slot.dir.join("filled"), b"")?;
        }
        files.ignore([])?;
        let check_out = || files.update(|draft| self.check_out(draft, &snapshot, &lease, &written));
        // The index of an idle slot may name objects that are gone.
        check_out().or_else(|_| records::remove(&files.index).and_then(|()| check_out()))?;
        let entries = files.entries()?;
        let of_mode = |mode| entries.iter().filter(move |it| it.mode == mode).map(|it| it.path.clone());
        lease.submodules = of_mode(SUBMODULE).collect();
        for submodule in &lease.submodules {
            records::remove_all(records::list(&self.root().join(submodule))?)?;
        }
        let links = self.redirect_links(of_mode(LINK))?;
        self.create_own_git(&lease, &snapshot.0.directory.index(), &links)?;
        self.save(&Lease { unfilled: None, ..lease })?;
        *self.snapshot.lock() = None;
        Ok(())
    }

    /// Records the user's sparse checkout, and forgets a tree that was checked out under another.
    fn follow_sparse_checkout(&self) -> Result<()> {
        let (git, record) = (self.slot.pool.git()?, self.slot.dir.join("sparse"));
        let patterns = fs::read(git.dir.join("info/sparse-checkout")).ok();
        let is_sparse =
            patterns.is_some() && git.repo.kind() == Kind::Git && git.is_enabled("core.sparseCheckout")?;
        let patterns = patterns.filter(|_| is_sparse);
        if patterns == fs::read(&record).ok() {
            return Ok(());
        }
        records::remove(&self.slot.dir.join("index"))?;
        patterns.map_or_else(|| records::remove(&record), |patterns| records::replace(&record, &patterns))
    }

    fn check_out(
        &self,
        files: &Files,
        snapshot: &Snapshot,
        lease: &Lease,
        written: &BTreeSet<PathBuf>,
    ) -> Result<()> {
        let (git, tree) = (files.git, snapshot.tree());
        let was_empty = !files.index.exists() && written.is_empty() && records::list(self.root())?.is_empty();
        if !written.is_empty() && files.index.exists() {
            files.remove_entries(written)?;
        }
        let absent = |path: &PathBuf| Delta {
            path: path.clone(),
            old_mode: ABSENT,
            mode: ABSENT,
            blob: Oid("0".repeat(tree.0.len())),
        };
        let others = git.edit_tree(tree, &written.iter().map(absent).collect::<Vec<_>>())?;
        files.check_out(&others)?;
        if files.sparse {
            // The user may have files outside their own patterns.
            let head = lease.history().head.map_or(git.empty_tree(), |head| head.tree);
            let uncommitted = git.deltas(&head, &others)?.into_iter().filter(|delta| delta.mode != ABSENT);
            let args = ["checkout-index", "--force", "--ignore-skip-worktree-bits", "-z", "--stdin"];
            let check_out = files.call(&args).env("GIT_LFS_SKIP_SMUDGE", "1");
            check_out.input_paths(uncommitted.map(|it| it.path)).run()?;
        }
        if !was_empty {
            self.remove_leftovers(files, written)?;
        }
        self.copy_lfs_files(files)?;
        if others == *tree { Ok(()) } else { Files { sparse: false, ..files.clone() }.read_tree(tree) }
    }

    /// Removes the untracked and ignored files of earlier children.
    fn remove_leftovers(&self, files: &Files, written: &BTreeSet<PathBuf>) -> Result<()> {
        let reused = [self.provided()?, self.valid_setup_outputs()?].concat();
        let (mut ahead, mut kept) = (files.list(&["--others", "--directory"])?, Vec::new());
        while let Some(path) = ahead.pop() {
            let own = self.root().join(&path);
            if written.contains(&path) {
                continue;
            }
            if reused.contains(&path) || (!own.is_symlink() && is_build_cache(&own)) {
                kept.push(path);
            } else if written.iter().chain(&reused).any(|it| it.starts_with(&path)) && !own.is_symlink() {
                ahead.extend(records::list(&own)?.iter().filter_map(|it| Some(path.join(it.file_name()?))));
            } else {
                records::remove(&own)?;
            }
        }
        self.set_provided(&kept)
    }

    /// Replaces Git LFS pointers by the files that the user has downloaded.
    fn copy_lfs_files(&self, files: &Files) -> Result<()> {
        if !files.git.common_dir.join("lfs").exists() || files.git.repo.kind() == Kind::Jj {
            return Ok(());
        }
        let (users, mut left) = (self.slot.pool.repo().root(), self.slot.pool.0.options.max_copy);
        let (mut copied, mut too_large) = (Vec::new(), Vec::new());
        for path in files.list(&["--", ":(attr:filter=lfs)"])? {
            let own = self.root().join(&path);
            let pointer = records::stamp(&own)
                .filter(|(size, _)| *size < 1024)
                .and_then(|_| fs::read_to_string(&own).ok());
            let field = |name| pointer.as_ref()?.lines().find_map(|line| line.strip_prefix(name));
            let size = field("size ").and_then(|it| it.parse::<u64>().ok());
            let Some((id, size)) = field("oid sha256:").zip(size) else { continue };
            let Some((first, second)) = id.get(..2).zip(id.get(2..4)) else { continue };
            let stored = files.git.common_dir.join(format!("lfs/objects/{first}/{second}/{id}"));
            if !stored.is_file()
                || records::stamp(&users.join(&path)).is_some_and(|(has, _)| has != size && has < 1024)
            {
                continue;
            }
            if size > left {
                too_large.push(path);
                continue;
            }
            left -= size;
            let permissions = own.metadata().at(&own)?;
            records::copy_dated(&stored, &own, std::time::SystemTime::now())?;
            os::inherit_permissions(&own, &permissions, None).at(&own)?;
            copied.push(path);
        }
        self.report_too_large(&too_large)?;
        files.add(&copied).map(drop)
    }

    /// The tracked links that point somewhere else here than in the user's checkout, with their targets.
    pub(super) fn redirected_links(&self) -> Result<BTreeMap<PathBuf, PathBuf>> {
        Ok(records::read(&self.slot.state("links.json"))?.unwrap_or_default())
    }

    fn redirect_links(&self, links: impl Iterator<Item = PathBuf>) -> Result<Vec<PathBuf>> {
        let mut redirected = BTreeMap::new();
        for path in links.filter(|path| path.to_str().is_some()) {
            let own = self.root().join(&path);
            let Ok(old) = fs::read_link(&own) else { continue };
            let new = self.link_target(&path, &old);
            if new != old {
                records::remove(&own)?;
                os::symlink(&new, &own, &self.slot.pool.repo().root().join(&path)).at(&own)?;
                redirected.insert(path, new);
            }
        }
        records::write(&self.slot.state("links.json"), &redirected)?;
        Ok(redirected.into_keys().collect())
    }

    /// Where the copy of a link at `path` points: into the workspace if `target` is in the project,
    /// and to the same place if it is not.
    pub(super) fn link_target(&self, path: &Path, target: &Path) -> PathBuf {
        let climbs = target.components().take_while(|step| *step == std::path::Component::ParentDir).count();
        if target.is_relative() && climbs < path.components().count() {
            return target.to_owned();
        }
        let pool = &self.slot.pool;
        match pool.resolve(&pool.repo().root().join(path).with_file_name("").join(target), |_| None) {
            ResolvedPath::Outside(_) if target.is_absolute() => target.to_owned(),
            found => found.within(self.root()),
        }
    }
}
