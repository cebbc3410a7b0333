//! Makes a directory of the workspace equal to one of the parent's. A [`Mirror`] is planned first, so
//! that its size is known before a byte is copied, and only what differs is written.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::environment::replace_paths;
use super::error::At;
use super::program::in_parallel;
use super::{Result, Workspace, os, records};

/// Caches that tools keep among dependencies. Each workspace has its own.
const OWN_CACHES: [&str; 4] = [".cache", ".vite", ".vite-temp", ".vitest"];

/// pnpm's launchers name the checkout in NODE_PATH, so their copies are rewritten.
fn is_launcher(file: &Path) -> bool {
    file.parent().is_some_and(|dir| dir.ends_with(".bin"))
}

pub struct Mirror<'a> {
    workspace: &'a Workspace,
    written: BTreeSet<PathBuf>,
    /// No copy is dated later. Build output must seem older than the child's sources, or a build
    /// tool would take the parent's result for the child's.
    latest: Option<SystemTime>,
    pub bytes: u64,
    pub bytes_to_copy: u64,
    most_bytes: u64,
    steps: Steps,
}

#[derive(Default)]
struct Steps {
    removals: Vec<PathBuf>,
    directories: Vec<PathBuf>,
    links: Vec<(PathBuf, PathBuf, PathBuf)>,
    files: Vec<(PathBuf, PathBuf, SystemTime)>,
}

impl<'a> Mirror<'a> {
    /// `None` if `from` holds more than `most_bytes`.
    pub fn plan(
        workspace: &'a Workspace,
        [from, to]: [&Path; 2],
        latest: Option<SystemTime>,
        most_bytes: u64,
    ) -> Result<Option<Self>> {
        let written = workspace.written.lock().iter().map(|path| workspace.root().join(path)).collect();
        let (bytes, bytes_to_copy, steps) = Default::default();
        let mut mirror = Self { workspace, written, latest, bytes, bytes_to_copy, most_bytes, steps };
        mirror.compare(from, to, true)?;
        Ok((mirror.bytes <= most_bytes).then_some(mirror))
    }

    fn compare(&mut self, from: &Path, to: &Path, may_exist: bool) -> Result<()> {
        let Ok(theirs) = from.symlink_metadata() else { return Ok(()) };
        if self.bytes > self.most_bytes || self.written.contains(to) {
            return Ok(());
        }
        let ours = may_exist.then(|| to.symlink_metadata().ok()).flatten();
        if theirs.is_dir() {
            let names = |dir| -> HashSet<_> {
                let names = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.file_name());
                names.filter(|name| !OWN_CACHES.iter().any(|own| name == own)).collect()
            };
            let (mut wanted, is_there) = (names(from), ours.is_some_and(|ours| ours.is_dir()));
            wanted.remove(std::ffi::OsStr::new(".git"));
            if wanted.contains(std::ffi::OsStr::new("pyvenv.cfg")) {
                // Its programs would run the user's own environment.
                wanted.clear();
            } else if wanted.contains(std::ffi::OsStr::new(".fingerprint")) {
                // The largest part of Cargo's cache is of no use under another path.
                wanted.remove(std::ffi::OsStr::new("incremental"));
            }
            if is_there {
                let extra = names(to).difference(&wanted).map(|name| to.join(name)).collect::<Vec<_>>();
                self.steps.removals.extend(
                    extra.into_iter().filter(|it| !self.written.iter().any(|own| own.starts_with(it))),
                );
            } else {
                self.steps.directories.push(to.to_owned());
            }
            wanted.iter().try_for_each(|name| self.compare(&from.join(name), &to.join(name), is_there))?;
        } else if theirs.is_symlink() {
            let target = fs::read_link(from).at(from)?;
            let inside = to.strip_prefix(self.workspace.root());
            let target = inside.map_or(target.clone(), |path| self.workspace.link_target(path, &target));
            if !fs::read_link(to).is_ok_and(|old| old == target) {
                self.steps.links.push((from.to_owned(), to.to_owned(), target));
            }
        } else if theirs.is_file() {
            self.bytes += theirs.len();
            let modified = theirs.modified().at(from)?;
            let differs =
                |ours: fs::Metadata| (ours.len(), ours.modified().ok()) != (theirs.len(), Some(modified));
            if ours.is_none_or(differs) || is_launcher(to) {
                self.bytes_to_copy += theirs.len();
                self.steps.files.push((
                    from.to_owned(),
                    to.to_owned(),
                    self.latest.map_or(modified, |it| it.min(modified)),
                ));
            }
        }
        Ok(())
    }

    pub fn run(self) -> Result<()> {
        records::remove_all(&self.steps.removals)?;
        for dir in &self.steps.directories {
            records::remove(dir)?;
            fs::create_dir_all(dir).at(dir)?;
        }
        for (from, to, target) in &self.steps.links {
            records::remove(to)?;
            os::symlink(target, to, from).at(to)?;
        }
        let paths = self.workspace.project_paths();
        let copy = |files: &[(PathBuf, PathBuf, SystemTime)]| {
            files.iter().try_for_each(|(from, to, modified)| {
                if let Err(error) = records::copy_dated(from, to, *modified) {
                    // The user's own build may remove a file meanwhile.
                    return if fs::File::open(from).is_err() { Ok(()) } else { Err(error) };
                }
                let launcher = is_launcher(to).then(|| fs::read_to_string(to).ok()).flatten();
                let changed =
                    launcher.and_then(|old| Some(replace_paths(&old, &paths)).filter(|new| *new != old));
                changed.map_or(Ok(()), |text| fs::write(to, text).at(to))
            })
        };
        let (first, second) = self.steps.files.split_at(self.steps.files.len() / 2);
        let (first, second) = in_parallel(|| copy(first), || copy(second));
        first.and(second)
    }
}
