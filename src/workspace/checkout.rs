//! Reads the user's checkout without writing to it. A private index starts from what git or jj
//! tracks there, and is kept between scans until the rules for what is tracked may have changed.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::files::Files;
use super::git::{ABSENT, Oid};
use super::records::{self, Lock, Stamp};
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
        Ok(Files { git, root: self.repo().root().to_owned(), index, ignore_file, lent: false })
    }

    /// The user's files as they are now.
    pub(super) fn scan_checkout(&self) -> Result<Oid> {
        let files = self.checkout_files()?;
        let _only_scan = Lock::wait(&self.path("scan.lock"))?;
        files.ignore(&[])?;
        let tracked = match self.repo().kind() {
            Kind::Git => files.git.dir.join("index"),
            Kind::Jj => files.root.join(".jj/working_copy/checkout"),
        };
        let local_ignore = files.git.common_dir.join("info/exclude");
        let rules = [&tracked, &local_ignore, &files.ignore_file].map(|path| records::stamp(path));
        let record = self.path("scan/last.json");
        let last = records::read::<Scanned>(&record).ok().flatten().filter(|last| last.rules == rules);
        records::remove(&record)?;
        let tree = match last.and_then(|last| rescan(&files, &last.tree).ok()?) {
            Some(tree) => tree,
            None => {
                let afresh =
                    || files.update(|draft| self.seed(draft, &tracked).and_then(|()| draft.scan(&[])));
                // The index may name objects that garbage collection has since removed.
                afresh().or_else(|_| records::remove(&files.index).and_then(|()| afresh()))?.tree
            }
        };
        records::write(&record, &Scanned { rules, tree: tree.clone() })?;
        Ok(tree)
    }

    fn seed(&self, files: &Files, users_index: &Path) -> Result<()> {
        match self.repo().kind() {
            Kind::Git if users_index.exists() => records::copy(users_index, &files.index)?,
            Kind::Git => records::remove(&files.index)?,
            Kind::Jj => {
                drop(files.call(&["read-tree", "--reset", self.jj().commit_of("@")?.as_str()]).run()?)
            }
        }
        let mut entries = files.entries()?;
        if entries.iter().any(|entry| entry.submodule) {
            files.open_repositories(&[])?;
        }
        entries.retain(|entry| entry.unwatched && files.root.join(&entry.path).symlink_metadata().is_ok());
        entries.retain(|entry| !entry.submodule);
        for flag in ["--no-assume-unchanged", "--no-skip-worktree"].iter().filter(|_| !entries.is_empty()) {
            let paths = entries.iter().map(|entry| &entry.path);
            files.call(&["update-index", flag, "-z", "--stdin"]).input_paths(paths).run()?;
        }
        Ok(())
    }
}

/// Scans with the kept index. `None` if that index may now track too much, after an edit to an
/// ignore file, or too little, after a tracked file that is also ignored went away for a while.
fn rescan(files: &Files, last: &Oid) -> Result<Option<Oid>> {
    let tree = files.update(|draft| draft.scan(&[]))?.tree;
    let deltas = files.git.deltas(last, &tree)?;
    Ok(deltas.iter().all(|delta| delta.mode != ABSENT && !delta.path.ends_with(".gitignore")).then_some(tree))
}
