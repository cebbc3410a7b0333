//! Where a child's file tools act in its [`Workspace`].
//!
//! Until a shell needs the whole tree, the workspace holds only the files that these tools were about
//! to write. All others are read from the snapshot.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::error::At;
use super::git::{SUBMODULE, TREE};
use super::paths::ResolvedPath;
use super::python::is_environment;
use super::{Error, Result, Snapshot, Workspace, records};

/// git reads these in each directory above a file, to tell whether and how it is stored.
const RULES: [&str; 2] = [".gitignore", ".gitattributes"];

impl Workspace {
    /// The place in the workspace that stands for `path`. A path that never meets the checkout or a
    /// workspace is unchanged.
    pub fn map(&self, path: &Path) -> PathBuf {
        self.resolve(path).within(self.root())
    }

    pub(super) fn resolve(&self, path: &Path) -> ResolvedPath {
        let snapshot = self.unfilled();
        self.slot.pool.resolve(path, |inside| match &snapshot {
            Some(snapshot) => snapshot.link(inside),
            None if self.holds(inside) => fs::read_link(self.root().join(inside)).ok(),
            None => {
                let link = fs::read_link(self.extra_files.source.join(inside)).ok()?;
                self.slot.pool.left_out_file(&self.extra_files, inside).ok()?.map(|_| link)
            }
        })
    }

    /// Whether the checked-out tree has `path`, other than as a copy that an earlier child left.
    fn holds(&self, path: &Path) -> bool {
        let is_inherited = || {
            self.provided().is_ok_and(|provided| provided.iter().any(|it| path.starts_with(it)))
                && !self.written.lock().contains(path)
        };
        self.root().join(path).symlink_metadata().is_ok() && (self.is_prepared() || !is_inherited())
    }

    /// As [`Workspace::map`], but a file that workspaces leave out, such as a dependency's source or
    /// a build log, is read where the parent has it.
    pub fn map_for_read(&self, path: &Path) -> Result<PathBuf> {
        let inside = match self.resolve(path) {
            ResolvedPath::Inside(inside) => inside,
            ResolvedPath::Outside(path) => return Ok(path),
        };
        let own = self.root().join(&inside);
        if let Some(snapshot) = self.unfilled() {
            let written = self.written.lock().clone();
            if written.contains(&inside) {
                return Ok(own);
            }
            if !written.iter().any(|path| path.starts_with(&inside))
                && let Some(found) = snapshot.readable(&inside)?
            {
                return Ok(found);
            }
            self.fill()?;
        }
        if self.holds(&inside) {
            return Ok(own);
        }
        if self.lease()?.submodules.iter().any(|submodule| inside.starts_with(submodule)) {
            return Ok(self.extra_files.source.join(inside));
        }
        Ok(match self.slot.pool.left_out_file(&self.extra_files, &inside)? {
            Some(parents) if !self.has_copied_large(&inside)? => parents,
            _ if self.is_prepared() || !own.exists() => own,
            // Only an earlier child had it.
            _ => self.extra_files.source.join(inside),
        })
    }

    /// As [`Workspace::map`], for a tool that is about to write there. The file is then as `map_for_read`
    /// showed it, and is reported if it turns out to be ignored.
    pub fn map_for_write(&self, path: &Path) -> Result<PathBuf> {
        let inside = match self.resolve(path) {
            ResolvedPath::Inside(inside) => inside,
            ResolvedPath::Outside(path) => return self.refuse_users_own(path),
        };
        if inside.starts_with(".git") {
            return self.fill().map(|()| self.root().join(inside));
        }
        self.note_discards()?;
        let (own, _not_filling) = (self.root().join(&inside), self.filling.lock());
        let mut submodules = self.lease()?.submodules;
        let snapshot = self.unfilled();
        if let Some(snapshot) = &snapshot
            && snapshot.entry(&inside)?.is_some_and(|entry| entry.mode == SUBMODULE)
        {
            submodules.push(inside.clone());
        }
        if let Some(submodule) = submodules.into_iter().find(|submodule| inside.starts_with(submodule)) {
            return Err(Error::Submodule(submodule));
        }
        let written = self.written.lock().clone();
        if written.contains(&inside) {
            return Ok(own);
        }
        let is_new = match &snapshot {
            Some(snapshot) => self.write_from(snapshot, &inside, &written)?,
            None if !crate::base::home::real_path(&own).starts_with(self.root()) => {
                return Err(Error::UsersOwn(own));
            }
            None if self.holds(&inside) => false,
            None => records::remove(&own).map(|()| true)?,
        };
        if is_new && self.is_large(&inside) {
            self.copy_large(&inside)?;
        } else if is_new
            && let Some(parents) = self.slot.pool.left_out_file(&self.extra_files, &inside)?
            && parents.is_file()
        {
            records::create_parent(&own)?;
            records::copy_dated(&parents, &own, std::time::SystemTime::now())?;
        }
        if !own.is_dir() {
            self.slot.note_written(&inside)?;
            self.written.lock().insert(inside);
        }
        Ok(own)
    }

    /// Puts the snapshot's file at `path` among whatever an earlier child left. Says whether there is none.
    fn write_from(&self, snapshot: &Snapshot, path: &Path, written: &BTreeSet<PathBuf>) -> Result<bool> {
        let is_directory = snapshot.entry(path)?.is_some_and(|entry| entry.mode == TREE)
            || written.iter().any(|other| other.starts_with(path));
        let mut dirs = path.ancestors().skip(usize::from(!is_directory)).collect::<Vec<_>>();
        dirs.reverse();
        for dir in
            dirs.into_iter().filter(|dir| !written.iter().any(|other| other.starts_with(dir) && other != dir))
        {
            let own = self.root().join(dir);
            if (written.contains(dir) && own.exists()) || snapshot.entry(dir)?.is_some_and(|it| it.is_file())
            {
                return Err(std::io::Error::from(std::io::ErrorKind::NotADirectory)).at(path);
            }
            if !own.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                records::remove(&own)?;
                fs::create_dir(&own).at(&own)?;
            }
            RULES.iter().try_for_each(|name| snapshot.write_file(&dir.join(name), &own.join(name)))?;
        }
        if is_directory {
            return Ok(false);
        }
        snapshot.write_file(path, &self.root().join(path))?;
        Ok(snapshot.entry(path)?.is_none())
    }

    /// A Python environment or a git directory outside the checkout is the user's too.
    fn refuse_users_own(&self, path: PathBuf) -> Result<PathBuf> {
        let (real, git) = (crate::base::home::real_path(&path), self.slot.pool.git()?);
        let is_in_environment =
            || real.ancestors().any(|dir| is_environment(dir) && self.is_projects_environment(dir));
        if real.starts_with(&git.common_dir) || (!real.starts_with(&self.slot.dir) && is_in_environment()) {
            return Err(Error::UsersOwn(path));
        }
        Ok(path)
    }

    /// The workspace's counterpart of the directory `cwd`.
    pub fn dir_for(&self, cwd: &Path) -> Result<PathBuf> {
        match self.unfilled() {
            Some(snapshot) => snapshot.dir_for(cwd),
            None => self.resolve(cwd).create_in(self.root()),
        }
    }
}
