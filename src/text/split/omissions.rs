//! The files that a glob matches but does not take.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use crate::text::regex;

static KEY_FILE: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        r"(?i)^(id_(rsa|dsa|ecdsa|ed25519)\w*|\.(netrc|npmrc|pypirc|pgpass|git-credentials)|credentials(\.json)?",
        r"|\.env\..*|.*\.(env|pem|key|p12|pfx|ppk|jks|keystore))$"
    ))
});

/// Whether files of this name usually hold keys or passwords.
pub(super) fn is_key_file(name: &str) -> bool {
    KEY_FILE.is_match(name) && ![".example", ".sample", ".template"].iter().any(|end| name.ends_with(end))
}

/// The entries of the `searched` directories that a walk has passed over.
pub(super) fn unvisited(searched: &[PathBuf], visited: &HashSet<PathBuf>) -> Vec<PathBuf> {
    let entries = searched.iter().flat_map(|dir| Path::read_dir(dir).into_iter().flatten().flatten());
    let mut paths: Vec<_> =
        entries.map(|entry| entry.path()).filter(|path| !visited.contains(path)).collect();
    paths.sort();
    paths
}
