//! Reads the user's checkout without writing to it. A private index starts from what git or jj
//! tracks there, and is kept between scans until the rules for what is tracked may have changed.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files::Files;
use super::git::{ABSENT, Oid, SUBMODULE};
use super::records::{self, Lock, Stamp};
use super::scan::Scan;
use super::{Kind, Pool, Result};

/// The last scan, and what it depended on.
#[derive(Serialize, Deserialize)]
struct Scanned {
    rules: [Stamp; 3],
    tree: Oid,
}

impl Pool {
    pub(super) fn checkout_files(&self) -> Result<Files<'_>> {
        let git = self.git()?;
        let (index, ignore_file) = (self.path("scan/index"), self.path("scan/ignore"));
        Ok(Files { git, root: self.repo().root().to_owned(), index, ignore_file, lent: false, sparse: false })
    }

    /// The user's files as they are now. Those of `needed` are in the tree however large they are.
    pub(super) fn checkout_tree(&self, needed: impl Fn(&Path) -> bool) -> Result<Oid> {
        let Scan { tree, mut large, .. } = self.scan_checkout()?;
        large.retain(|path| needed(path));
        if large.is_empty() {
            return Ok(tree);
        }
        let _only_scan = Lock::wait(&self.path("scan.lock"))?;
        records::remove(&self.path("scan/last.json"))?;
        self.checkout_files()?.note(large)
    }

    pub(super) fn scan_checkout(&self) -> Result<Scan> {
        let files = self.checkout_files()?;
        let _only_scan = Lock::wait(&self.path("scan.lock"))?;
        files.ignore([])?;
        let tracked = match self.repo().kind() {
            Kind::Git => files.git.dir.join("index"),
            Kind::Jj => files.root.join(".jj/working_copy/checkout"),
        };
        let local_ignore = files.git.common_dir.join("info/exclude");
        let rules = [&tracked, &local_ignore, &files.ignore_file].map(|path| records::stamp(path));
        let record = self.path("scan/last.json");
        let last = records::read::<Scanned>(&record).ok().flatten().filter(|last| last.rules == rules);
        records::remove(&record)?;
        let scan = match last.and_then(|last| rescan(&files, &last.tree).ok()?) {
            Some(scan) => scan,
            None => {
                let afresh =
                    || files.update(|draft| self.seed(draft, &tracked).and_then(|()| draft.scan(|_| false)));
                // The index may name objects that garbage collection has since removed.
                afresh().or_else(|_| records::remove(&files.index).and_then(|()| afresh()))?
            }
        };
        records::write(&record, &Scanned { rules, tree: scan.tree.clone() })?;
        Ok(scan)
    }

    fn seed(&self, files: &Files, users_index: &Path) -> Result<()> {
        match self.repo().kind() {
            Kind::Git if users_index.exists() => records::copy(users_index, &files.index)?,
            Kind::Git => records::remove(&files.index)?,
            Kind::Jj => files.read_tree(&self.jj().commit_of("@")?)?,
        }
        let (submodules, mut entries): (Vec<_>, Vec<_>) =
            files.entries()?.into_iter().partition(|entry| entry.mode == SUBMODULE);
        let is_checked_out = |path: &PathBuf| {
            let dir = files.root.join(path);
            !dir.is_symlink() && dir.join(".git").exists()
        };
        let submodules = submodules.into_iter().map(|it| it.path).filter(is_checked_out).collect::<Vec<_>>();
        if !submodules.is_empty() {
            files.open_repositories(&submodules)?;
        }
        entries.retain(|entry| entry.unwatched && files.root.join(&entry.path).symlink_metadata().is_ok());
        for flag in ["--no-assume-unchanged", "--no-skip-worktree"].iter().filter(|_| !entries.is_empty()) {
            let paths = entries.iter().map(|entry| &entry.path);
            files.call(&["update-index", flag, "-z", "--stdin"]).input_paths(paths).run()?;
        }
        Ok(())
    }
}

/// Scans with the kept index. `None` if that index may now track too much, after an edit to an
/// ignore file or with an untracked file that has grown large, or too little, after a tracked file
/// that is also ignored went away for a while.
fn rescan(files: &Files, last: &Oid) -> Result<Option<Scan>> {
    let has_grown = std::cell::Cell::new(false);
    let is_large = |path: &Path| files.is_large(path).then(|| has_grown.set(true)).is_some();
    let scan = files.update(|draft| draft.scan(is_large))?;
    let deltas = files.git.deltas(last, &scan.tree)?;
    let is_sound = deltas.iter().all(|delta| delta.mode != ABSENT && !delta.path.ends_with(".gitignore"));
    Ok((is_sound && !has_grown.get()).then_some(scan))
}
