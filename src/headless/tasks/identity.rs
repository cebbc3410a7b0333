//! Which task list is a repository's.
//!
//! A small file in the git directory names it. All worktrees and jj workspaces share that directory,
//! it moves with the repository, and where it is missing one look shows that there are no tasks.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::base::ids::random_hex;
use crate::workspace::Repo;

const MARKER: &str = "rlm-tasks";

/// Where a file that holds a path points.
fn follow(file: &Path, prefix: &str) -> Option<PathBuf> {
    Some(file.parent()?.join(fs::read_to_string(file).ok()?.strip_prefix(prefix)?.trim()))
}

fn marker(repo: &Repo) -> PathBuf {
    let repo = repo.users_checkout();
    let (git, jj) = (repo.root().join(".git"), repo.root().join(".jj/repo"));
    let jj = follow(&jj, "").unwrap_or(jj);
    let own = follow(&jj.join("store/git_target"), "").or_else(|| follow(&git, "gitdir:")).unwrap_or(git);
    let shared = follow(&own.join("commondir"), "").unwrap_or(own);
    dunce::canonicalize(&shared).unwrap_or(shared).join(MARKER)
}

/// The list's name, and where the marker was written.
fn read(marker: &Path) -> Option<(String, PathBuf)> {
    let text = fs::read_to_string(marker).ok()?;
    let (name, origin) = text.split_once('\n')?;
    let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_name.then(|| (name.to_owned(), origin.into()))
}

fn draft(marker: &Path, name: &str) -> io::Result<tempfile::NamedTempFile> {
    let mut draft = tempfile::NamedTempFile::new_in(marker.with_file_name(""))?;
    write!(draft, "{name}\n{}", marker.display()).map(|()| draft)
}

/// A repository that has moved keeps its tasks. A copy has none, or work on it would finish the
/// original's tasks.
pub(super) fn find(repo: &Repo) -> Option<String> {
    let marker = marker(repo);
    let (name, origin) = read(&marker)?;
    if dunce::canonicalize(&origin).is_ok_and(|origin| origin == marker) {
        return Some(name);
    }
    if read(&origin).is_some_and(|(original, _)| original == name) {
        fs::remove_file(marker).ok();
        return None;
    }
    draft(&marker, &name).map(|draft| draft.persist(&marker)).ok();
    Some(name)
}

pub(super) fn create(repo: &Repo) -> io::Result<String> {
    let (marker, name) = (marker(repo), random_hex(6));
    match draft(&marker, &name)?.persist_noclobber(&marker) {
        Ok(_) => Ok(name),
        Err(_) => find(repo).ok_or_else(|| io::Error::other(format!("Cannot use {}", marker.display()))),
    }
}
