//! Puts the checkout's Pi configuration into a workspace while an agent runs there.
//!
//! A workspace holds committed files, but the user's gates and settings may be untracked, ignored or
//! edited. An [`Overlay`] copies in those that differ, and takes them out again before the work is
//! looked at. Its list is written first, so another process can remove the files after a kill.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::claim::Claim;
use super::{Result, TaskManager};
use crate::workspace::Workspace;

/// What Pi reads only in a project that it trusts.
pub(super) const CONFIGURATION: [&str; 2] = [".pi", ".agents"];
/// Copied only where the workspace has none.
const CONTEXT: [&str; 3] = ["AGENTS.override.md", "AGENTS.md", "CLAUDE.md"];
/// Installed packages are large and nobody edits them, so they are linked.
const PACKAGES: [&str; 3] = [".pi/npm", ".pi/git", "node_modules"];

pub(super) struct Overlay {
    checkout: PathBuf,
    workspace: PathBuf,
    /// Holds the list, and the workspace's own versions.
    backup_dir: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct AddedFile {
    path: PathBuf,
    /// `None` for a link.
    hash: Option<String>,
}

fn hash(file: &Path) -> Option<String> {
    Some(blake3::hash(&fs::read(file).ok()?).to_string())
}

impl TaskManager {
    pub(super) fn overlay(&self, claim: &Claim, workspace: &Workspace) -> Result<Overlay> {
        let backup_dir = self.list.dir("aside")?.join(&claim.work.mark);
        Ok(Overlay { checkout: claim.work.checkout.clone(), workspace: workspace.root().into(), backup_dir })
    }
}

impl Overlay {
    pub fn install(&self) -> io::Result<()> {
        let added = self.differing()?;
        if added.is_empty() {
            return Ok(());
        }
        fs::create_dir_all(&self.backup_dir)?;
        fs::write(self.backup_dir.join("draft"), serde_json::to_vec(&added)?)?;
        fs::rename(self.backup_dir.join("draft"), self.backup_dir.join("list"))?;
        for (number, AddedFile { path, hash }) in added.iter().enumerate() {
            let (from, to) = (self.checkout.join(path), self.workspace.join(path));
            if to.symlink_metadata().is_ok() {
                fs::rename(&to, self.backup_dir.join(number.to_string()))?;
            }
            fs::create_dir_all(to.with_file_name(""))?;
            if hash.is_none() {
                crate::base::os::symlink_dir(&from, &to)?;
                continue;
            }
            fs::copy(from, self.backup_dir.join("draft"))?;
            fs::rename(self.backup_dir.join("draft"), to)?;
        }
        Ok(())
    }

    /// A file that the agent edited stays as its work.
    pub fn remove(&self) -> io::Result<()> {
        let Ok(list) = fs::read(self.backup_dir.join("list")) else { return Ok(()) };
        for (number, added) in serde_json::from_slice::<Vec<AddedFile>>(&list)?.into_iter().enumerate() {
            let (file, own) = (self.workspace.join(&added.path), self.backup_dir.join(number.to_string()));
            let is_unchanged = match added.hash {
                Some(_) => hash(&file) == added.hash,
                None => fs::read_link(&file).is_ok_and(|to| to == self.checkout.join(&added.path)),
            };
            if is_unchanged {
                fs::remove_file(&file).or_else(|_| fs::remove_dir(&file))?;
            }
            if own.symlink_metadata().is_ok() && file.symlink_metadata().is_err() {
                fs::create_dir_all(file.with_file_name(""))?;
                fs::rename(own, file)?;
            }
        }
        fs::remove_dir_all(&self.backup_dir)
    }

    fn differing(&self) -> io::Result<Vec<AddedFile>> {
        let is_missing = |name: &&str| self.workspace.join(name).symlink_metadata().is_err();
        let mut added = Vec::new();
        for top in CONFIGURATION.into_iter().chain(CONTEXT.into_iter().filter(is_missing)) {
            let top = self.checkout.join(top);
            let mut walk = WalkDir::new(&top).follow_root_links(false).into_iter();
            while let Some(entry) = walk.next().filter(|_| top.exists()) {
                let entry = entry?;
                let path = entry.path().strip_prefix(&self.checkout).unwrap_or(entry.path()).to_owned();
                let in_workspace = self.workspace.join(&path);
                if !entry.path().is_dir() {
                    let users = entry.path().is_file().then(|| hash(entry.path())).flatten();
                    if users.is_some() && users != hash(&in_workspace) {
                        added.push(AddedFile { path, hash: users });
                    }
                    continue;
                }
                let is_linked = entry.path_is_symlink() || PACKAGES.iter().any(|name| path.ends_with(name));
                if !entry.path_is_symlink() && (is_linked || path == Path::new(".pi/sessions")) {
                    walk.skip_current_dir();
                }
                let is_same_link = fs::read_link(&in_workspace)
                    .is_ok_and(|to| fs::read_link(entry.path()).is_ok_and(|it| it == to));
                if is_linked && !is_same_link {
                    added.push(AddedFile { path, hash: None });
                }
            }
        }
        Ok(added)
    }
}
