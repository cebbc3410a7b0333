//! What workspaces need from Unix.

use std::ffi::OsStr;
use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub const HAS_MODES: bool = true;

pub fn path_from(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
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

pub fn is_private(file: &Path) -> bool {
    file.metadata().is_ok_and(|found| found.permissions().mode() & 0o077 == 0)
}

/// Takes away what others than its owner may do with `file`.
pub fn keep_private(file: &Path) -> io::Result<()> {
    fs::set_permissions(file, Permissions::from_mode(file.metadata()?.permissions().mode() & 0o700))
}

pub fn allow_removal(dir: &Path) -> io::Result<()> {
    fs::set_permissions(dir, Permissions::from_mode(0o700))
}

pub fn link_python(python: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(python, link)
}

/// The room that is left on the file system of `dir`.
pub fn free_bytes(dir: &Path) -> u64 {
    let Ok(path) = std::ffi::CString::new(dir.as_os_str().as_bytes()) else { return u64::MAX };
    // SAFETY: all zeroes are a valid `statvfs`, and both pointers outlive the call.
    let (status, found) = unsafe {
        let mut found = std::mem::zeroed::<libc::statvfs>();
        (libc::statvfs(path.as_ptr(), &mut found), found)
    };
    let free = u128::from(found.f_bavail) * u128::from(found.f_frsize);
    if status == 0 && found.f_blocks > 0 { free.try_into().unwrap_or(u64::MAX) } else { u64::MAX }
}
