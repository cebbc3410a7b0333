//! Turns a directory into a git tree. A [`Scan`] also says which files it had to leave out.
//!
//! Submodules and other nested repositories that hold files are read as plain directories. That is
//! how a child can read and edit them, and why a repository that it creates is not lost.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::files::Files;
use super::git::{Oid, call_in};
use super::program::{fields, in_parallel};
use super::{Result, os};

/// In the user's checkout, an untracked file above this size is not stored.
const LARGE_FILE: u64 = 32 << 20;
/// Nor are the largest of them, where together they pass this size.
const ALL_UNTRACKED: u64 = 256 << 20;

pub struct Scan {
    pub tree: Oid,
    pub found_repository: bool,
    /// Untracked files of the user's that were left out for their size.
    pub large: Vec<PathBuf>,
    /// Python environments that no rule ignores. They are never stored.
    pub environments: Vec<PathBuf>,
    /// Files and directories that git cannot read or convert. The tree has them as they were.
    pub unreadable: Vec<PathBuf>,
}

impl Scan {
    pub fn of(tree: Oid, unreadable: Vec<PathBuf>) -> Self {
        Self { tree, found_repository: false, large: Vec::new(), environments: Vec::new(), unreadable }
    }
}

/// How the directory differs from the index.
#[derive(Default)]
struct Differences {
    modified: Vec<PathBuf>,
    deleted: Vec<PathBuf>,
    untracked: Vec<PathBuf>,
    repositories: Vec<PathBuf>,
    closed_directories: Vec<PathBuf>,
}

impl Files<'_> {
    /// Stores every file that is tracked or not ignored, except the modified ones that the caller
    /// wants `passed_over`. Submodules of which the index has a commit id stay as they are.
    pub fn scan(&self, passed_over: impl Fn(&Path) -> bool) -> Result<Scan> {
        let (mut found, mut opened) = (self.differences()?, HashSet::new());
        while found.repositories.iter().any(|path| !opened.contains(path)) {
            self.open_repositories(&found.repositories)?;
            opened.extend(found.repositories);
            found = self.differences()?;
        }
        let Differences { mut modified, deleted, mut untracked, closed_directories, .. } = found;
        modified.retain(|path| !passed_over(path));
        let marked = untracked.iter().filter(|path| path.ends_with("pyvenv.cfg"));
        let environments = marked.filter_map(|path| path.parent()).filter(|dir| {
            ["bin/python", "Scripts/python.exe"]
                .iter()
                .any(|python| self.root.join(dir).join(python).exists())
        });
        let environments =
            environments.filter(|dir| dir.file_name().is_some()).map(Path::to_owned).collect::<Vec<_>>();
        untracked.retain(|path| !environments.iter().any(|dir| path.starts_with(dir)));
        let large = if self.lent { Vec::new() } else { self.take_large(&mut untracked) };
        if !deleted.is_empty() {
            self.remove_entries(&deleted)?;
        }
        let unreadable = [closed_directories, self.add(&[modified, untracked].concat())?].concat();
        let found_repository = !opened.is_empty();
        Ok(Scan { tree: self.tree()?, found_repository, large, environments, unreadable })
    }

    fn differences(&self) -> Result<Differences> {
        let mut listing = self.call(&["ls-files", "-z", "--others", "--exclude-standard"]);
        let comparing =
            self.call(&["diff-files", "-z", "--name-status", "--no-renames", "--ignore-submodules"]);
        let (listed, compared) = in_parallel(|| listing.output(), || comparing.run());
        let (listed, compared, mut found) = (listed?, compared?, Differences::default());
        if !listed.status.success() {
            return Err(listing.failure(&listed));
        }
        for path in fields(&listed.stdout) {
            match path.strip_suffix(b"/") {
                Some(repository) => found.repositories.push(os::path_from(repository)),
                None => found.untracked.push(os::path_from(path)),
            }
        }
        for pair in fields(&compared).collect::<Vec<_>>().as_chunks::<2>().0 {
            if pair[0] == b"D" { &mut found.deleted } else { &mut found.modified }
                .push(os::path_from(pair[1]));
        }
        let closed = |line: &str| {
            Some(line.strip_prefix("warning: could not open directory '")?.rsplit_once("/'")?.0.into())
        };
        found.closed_directories =
            String::from_utf8_lossy(&listed.stderr).lines().filter_map(closed).collect();
        Ok(found)
    }

    fn size(&self, path: &Path) -> u64 {
        self.root.join(path).symlink_metadata().map_or(0, |found| found.len())
    }

    pub fn is_large(&self, path: &Path) -> bool {
        self.size(path) > LARGE_FILE
    }

    fn take_large(&self, untracked: &mut Vec<PathBuf>) -> Vec<PathBuf> {
        let mut sized = untracked.drain(..).map(|path| (self.size(&path), path)).collect::<Vec<_>>();
        sized.sort();
        let mut total = 0;
        let fits = |(size, _): &&(u64, PathBuf)| {
            total += size;
            *size <= LARGE_FILE && total <= ALL_UNTRACKED
        };
        let large = sized.split_off(sized.iter().take_while(fits).count());
        untracked.extend(sized.into_iter().map(|(_, path)| path));
        large.into_iter().rev().map(|(_, path)| path).collect()
    }

    /// Stores `paths`, and returns those that git refuses. It gives up on a whole list at the first
    /// of them, so a list that fails is halved.
    pub fn add(&self, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let attempt = |paths: &[PathBuf]| {
            let args = ["update-index", "--add", "--remove", "--replace", "-z", "--stdin"];
            self.call(&args).input_paths(paths).run()
        };
        let Some(Err(error)) = (!paths.is_empty()).then(|| attempt(paths)) else { return Ok(Vec::new()) };
        if error.is_failed_write() || attempt(&[]).is_err() {
            return Err(error);
        }
        if let [only] = paths {
            // It may have been saved while it was read.
            return Ok(attempt(paths).err().map(|_| only.clone()).into_iter().collect());
        }
        let (first, second) = paths.split_at(paths.len() / 2);
        Ok([self.add(first)?, self.add(second)?].concat())
    }

    /// Makes git look into nested `repositories`, which it does once the index has an entry below
    /// them. The scan then corrects those entries.
    pub fn open_repositories(&self, repositories: &[PathBuf]) -> Result<()> {
        let empty = self.call(&["hash-object", "-w", "--stdin"]).input("").text()?;
        let mut lines = Vec::new();
        for repository in repositories {
            let dir = self.root.join(repository);
            // What it tracks counts even where the outer repository's rules would ignore it.
            let mut tracked = call_in(&self.git.repo, &dir, &["ls-files", "-z"]).paths().unwrap_or_default();
            tracked.retain(|path| dir.join(path).is_file());
            tracked.push(".rlm-placeholder".into());
            for path in &tracked {
                lines.extend(format!("100644 {empty}\t").bytes());
                let [repository, path] = [repository, path].map(|it| it.as_os_str().as_encoded_bytes());
                lines.extend([repository, b"/", path, b"\0"].concat());
            }
        }
        self.call(&["update-index", "--add", "--replace", "-z", "--index-info"]).input(lines).run().map(drop)
    }
}
