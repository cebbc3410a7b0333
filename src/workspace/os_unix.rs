//! What workspaces need from Unix.

use std::ffi::OsStr;
use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const SHELL: [&str; 2] = ["sh", "-c"];
pub const HAS_MODES: bool = true;

pub fn path_from(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// Keeps Ctrl-C from killing a program while it holds a lock in the user's repository.
pub fn shield(command: &mut Command) {
    command.process_group(0);
}

pub fn symlink(target: &Path, link: &Path, _like: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

/// Gives `file` the permissions of the file it replaces, with the executable bits as asked.
pub fn inherit_permissions(file: &Path, old: &Metadata, executable: Option<bool>) -> io::Result<()> {
    let mode = old.permissions().mode();
    let mode = match executable {
        Some(true) => mode | (mode & 0o444) >> 2,
        Some(false) => mode & !0o111,
        None => mode,
    };
    fs::set_permissions(file, Permissions::from_mode(mode))
}

pub fn allow_removal(dir: &Path) -> io::Result<()> {
    fs::set_permissions(dir, Permissions::from_mode(0o700))
}
