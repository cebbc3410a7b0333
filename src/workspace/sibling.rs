//! Gets a jj workspace out of a false "sibling operation" error.
//!
//! When jj commands have run at the same time, as the user's and a child's can, the operation log forks
//! and merges. jj 0.40 can then fail to see that a workspace's last operation lies behind the
//! current one, and refuses to look at its files for good. `jj workspace update-stale` may replace
//! those files, which are a child's work. So the workspace is only told that it is current.

use std::fs;
use std::path::Path;

use super::error::At;
use super::{Error, Result};

const SIGN: &str = "sibling of the working copy's operation ";

fn bytes(hex: &str) -> Vec<u8> {
    let pairs = hex.as_bytes().chunks_exact(2);
    pairs.map_while(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()).collect()
}

/// If `error` is that one, puts the `latest` operation's id in place of the workspace's own.
/// Returns whether it did.
pub fn rejoin(workspace: &Path, error: &Error, latest: impl FnOnce() -> Result<String>) -> Result<bool> {
    let Error::Failed { message, .. } = error else { return Ok(false) };
    let Some(own) = message.split_once(SIGN).map(|(_, id)| bytes(id)).filter(|id| !id.is_empty()) else {
        return Ok(false);
    };
    let file = workspace.join(".jj/working_copy/checkout");
    let (mut state, latest) = (fs::read(&file).at(&file)?, bytes(&latest()?));
    let Some(id) = memchr::memmem::find(&state, &own).and_then(|at| state.get_mut(at..at + latest.len()))
    else {
        return Ok(false);
    };
    id.copy_from_slice(&latest);
    let draft = file.with_extension("new");
    fs::write(&draft, state).and_then(|()| fs::rename(&draft, &file)).at(&file)?;
    Ok(true)
}
