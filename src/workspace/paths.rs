//! Reads the paths that a child names, which are the user's or any workspace's, as paths of the project.
//!
//! A path is followed one step at a time, as the operating system would, with the child's files
//! standing where the checkout is. So neither `..` nor a symbolic link leads back to the user's files.

use std::fs;
use std::path::{Component, Path, PathBuf};

use super::error::At;
use super::{Pool, Result};
use crate::base::home::real_path;

/// As many links as Linux follows in one path.
const MAX_LINKS: usize = 40;

pub enum ResolvedPath {
    /// Relative to the top of the project.
    Inside(PathBuf),
    Outside(PathBuf),
}

impl ResolvedPath {
    pub fn inside(self) -> Option<PathBuf> {
        match self {
            Self::Inside(path) => Some(path),
            Self::Outside(_) => None,
        }
    }

    /// The path, where the project's top is `root`.
    pub fn within(self, root: &Path) -> PathBuf {
        match self {
            Self::Inside(path) if path.as_os_str().is_empty() => root.to_owned(),
            Self::Inside(path) => root.join(path),
            Self::Outside(path) => path,
        }
    }

    /// As [`ResolvedPath::within`], for a directory that git omits if it is empty or ignored.
    pub fn create_in(self, root: &Path) -> Result<PathBuf> {
        let dir = self.within(root);
        fs::create_dir_all(&dir).at(&dir).map(|()| dir)
    }
}

impl Pool {
    /// Follows the absolute `path`. `link` gives the target of a link in the child's files.
    pub(super) fn resolve(&self, path: &Path, link: impl Fn(&Path) -> Option<PathBuf>) -> ResolvedPath {
        let (checkout, users) = (self.repo().root(), self.repo().users_checkout());
        let (home, slots) = (real_path(self.0.home.path()), self.path("slots"));
        // The home may lie in the checkout, and its files are not the project's.
        let inside = |here: &Path| {
            let is_in_home = here.starts_with(&home) && !checkout.starts_with(&home);
            here.strip_prefix(checkout).ok().filter(|_| !is_in_home).map(Path::to_owned)
        };
        let in_home = [&home, self.0.home.path()].into_iter().find_map(|home| path.strip_prefix(home).ok());
        let (mut here, rest) = in_home.map_or((checkout.to_owned(), path), |rest| (home.clone(), rest));
        let steps =
            |path: &Path| path.components().rev().map(|it| PathBuf::from(it.as_os_str())).collect::<Vec<_>>();
        let (mut ahead, mut links, mut has_met_project) = (steps(rest), 0, false);
        while let Some(step) = ahead.pop() {
            match step.components().next() {
                Some(Component::CurDir) => continue,
                Some(Component::ParentDir) if here == checkout => {
                    here = users.root().parent().unwrap_or(checkout).into();
                }
                Some(Component::ParentDir) => drop(here.pop()),
                _ => here.push(step),
            }
            let is_workspace =
                here.ancestors().nth(3) == Some(&slots) && here.file_name() == checkout.file_name();
            if is_workspace || is_same(&here, checkout) || is_same(&here, users.root()) {
                (here, has_met_project) = (checkout.to_owned(), true);
                continue;
            }
            let target = inside(&here).map_or_else(|| fs::read_link(&here).ok(), |inside| link(&inside));
            if let Some(target) = target.filter(|_| links < MAX_LINKS) {
                links += 1;
                here.pop();
                ahead.extend(steps(&target));
            }
        }
        let outside = |here| ResolvedPath::Outside(if has_met_project { here } else { path.to_owned() });
        inside(&here).map_or_else(|| outside(here), ResolvedPath::Inside)
    }

    /// `text`, with the top of each workspace that it names replaced by the checkout's.
    pub fn unmap(&self, text: &str) -> Option<String> {
        let (slots, checkout) = (self.path("slots"), self.repo().root());
        let slots = slots.to_str().filter(|slots| text.contains(slots))?;
        let name = checkout.file_name()?.to_str()?;
        // In a command line, a name with spaces may be quoted in any way.
        let name = name.split(' ').map(regex::escape).collect::<Vec<_>>().join(r"\\? ");
        let top = format!(r"{}[/\\][\w-]+[/\\]w[/\\]{name}", regex::escape(slots));
        let unmapped = regex::Regex::new(&top).ok()?.replace_all(text, regex::NoExpand(checkout.to_str()?));
        (unmapped != text).then(|| unmapped.into_owned())
    }
}

/// Also where the file system ignores the case of names.
fn is_same(dir: &Path, checkout: &Path) -> bool {
    dir == checkout
        || (dir.as_os_str().eq_ignore_ascii_case(checkout)
            && dunce::canonicalize(dir).is_ok_and(|real| real == checkout))
}
