//! What workspaces need from Windows.

use std::fs::Metadata;
use std::io;
use std::os::windows::fs::symlink_file;
use std::path::{Path, PathBuf};

pub const HAS_MODES: bool = false;

pub fn path_from(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

/// Makes a link of the same kind as the link `like`. Where the user may make no links, a file is copied.
pub fn symlink(target: &Path, link: &Path, like: &Path) -> io::Result<()> {
    if like.is_dir() {
        return crate::base::os::symlink_dir(target, link);
    }
    symlink_file(target, link).or_else(|_| std::fs::copy(like, link).map(drop))
}

pub fn inherit_permissions(_file: &Path, _old: &Metadata, _executable: Option<bool>) -> io::Result<()> {
    Ok(())
}

pub fn is_private(_file: &Path) -> bool {
    false
}

pub fn keep_private(_file: &Path) -> io::Result<()> {
    Ok(())
}

pub fn allow_removal(_dir: &Path) -> io::Result<()> {
    Ok(())
}

/// A virtual environment starts its Python through a launcher that comes with Python.
pub fn link_python(python: &Path, link: &Path) -> io::Result<()> {
    let launchers = python.with_file_name("Lib").join("venv/scripts/nt");
    let launcher = ["venvlauncher.exe", "python.exe"]
        .map(|name| launchers.join(name))
        .into_iter()
        .find(|it| it.exists());
    std::fs::copy(launcher.as_deref().unwrap_or(python), link.with_added_extension("exe")).map(drop)
}

/// Only the setting `maxCopy` bounds copies here.
pub fn free_bytes(_dir: &Path) -> u64 {
    u64::MAX
}
