//! Maps the paths that a child names, which are the user's, into its workspace.
//!
//! A path is followed one step at a time, as the operating system would, with the workspace standing
//! where the checkout is. So neither `..` nor a symbolic link leads a write back to the user's files.

use std::fs;
use std::path::{Component, Path, PathBuf};

use super::error::At;
use super::{Error, Result, Workspace};

/// As many links as Linux follows in one path.
const MAX_LINKS: usize = 40;

impl Workspace {
    /// The place in the workspace that stands for `path`. A path that never meets the checkout or a
    /// workspace is unchanged.
    pub fn map(&self, path: &Path) -> PathBuf {
        let pool = &self.slot.pool;
        let (checkout, root) = (pool.repo().root(), self.root());
        let slots = root.ancestors().nth(3);
        // The home may lie in the checkout, and its files are not the project's.
        let home = dunce::canonicalize(pool.0.home.path()).unwrap_or_default();
        let in_home = [&home, pool.0.home.path()].into_iter().find_map(|home| path.strip_prefix(home).ok());
        let (mut here, rest) = in_home.map_or((root.to_owned(), path), |rest| (home.clone(), rest));
        let steps =
            |path: &Path| path.components().rev().map(|it| PathBuf::from(it.as_os_str())).collect::<Vec<_>>();
        let (mut ahead, mut links, mut met) = (steps(rest), 0, path.is_relative());
        while let Some(step) = ahead.pop() {
            match step.components().next() {
                Some(Component::CurDir) => continue,
                Some(Component::ParentDir) if here == root => here = checkout.parent().unwrap_or(root).into(),
                Some(Component::ParentDir) => drop(here.pop()),
                _ => here.push(step),
            }
            if is_same(&here, checkout) || here.ancestors().nth(3) == slots {
                (here, met) = (root.to_owned(), true);
            } else if let Some(target) = fs::read_link(&here).ok().filter(|_| links < MAX_LINKS) {
                links += 1;
                here.pop();
                ahead.extend(steps(&target));
            }
        }
        if met { here } else { path.to_owned() }
    }

    /// As [`Workspace::map`], but an ignored file that the workspace lacks, such as a dependency's
    /// source or a build log, is read where the parent has it.
    pub fn map_for_read(&self, path: &Path) -> PathBuf {
        let mapped = self.map(path);
        let Ok(inside) = mapped.strip_prefix(self.root()) else { return mapped };
        let is_dependency = inside.iter().any(|name| name == "node_modules");
        if mapped.exists() && (!is_dependency || self.is_prepared()) {
            return mapped;
        }
        let Ok(theirs) = dunce::canonicalize(self.source.join(inside)) else { return mapped };
        let real = theirs.strip_prefix(&self.source).unwrap_or(inside);
        // git knows that a missing path is a directory only from a final slash.
        let asked = if theirs.is_dir() { real.join("") } else { real.to_owned() };
        let is_ignored =
            || self.slot.files().and_then(|it| it.ignored(&[asked])).is_ok_and(|it| !it.is_empty());
        if self.submodules.iter().any(|submodule| real.starts_with(submodule)) || is_ignored() {
            theirs
        } else {
            // A link from `node_modules` to a package of the project leads to the child's own copy.
            self.map(&self.root().join(real))
        }
    }

    /// As [`Workspace::map`], for a tool that is about to write there. Such a file is reported if
    /// it turns out to be ignored.
    pub fn map_for_write(&self, path: &Path) -> Result<PathBuf> {
        if self
            .map(path)
            .strip_prefix(self.root())
            .is_ok_and(|it| it.iter().any(|name| name == "node_modules"))
        {
            self.prepare_shell()?;
        }
        let mapped = self.map(path);
        if let Ok(inside) = mapped.strip_prefix(self.root()) {
            if let Some(submodule) = self.submodules.iter().find(|submodule| inside.starts_with(submodule)) {
                return Err(Error::Submodule(submodule.clone()));
            }
            self.written.lock().insert(inside.to_owned());
        }
        Ok(mapped)
    }

    /// The workspace's counterpart of the directory `cwd`, which git omits if it is empty or ignored.
    pub fn dir_for(&self, cwd: &Path) -> Result<PathBuf> {
        let dir = self.map(cwd);
        fs::create_dir_all(&dir).at(&dir).map(|()| dir)
    }
}

/// Also where the file system ignores the case of names.
fn is_same(dir: &Path, checkout: &Path) -> bool {
    dir == checkout
        || (dir.as_os_str().eq_ignore_ascii_case(checkout)
            && dunce::canonicalize(dir).is_ok_and(|real| real == checkout))
}
