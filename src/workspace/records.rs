//! The pool's bookkeeping on disk: versioned JSON records that are replaced in one step, and a
//! [`Lock`] that the operating system releases when its process dies.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::At;
use super::{Error, Result, os};

/// Version 2 added fields with defaults, so version 1 reads the same way. Its reader must refuse
/// version 2: it would take a workspace that is not checked out for one whose files were deleted.
const VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    record: T,
}

pub fn write(path: &Path, record: &impl Serialize) -> Result<()> {
    let json = serde_json::to_vec(&Versioned { version: VERSION, record });
    replace(path, &json.map_err(io::Error::from).at(path)?)
}

pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path)).at(path)?;
    draft.write_all(bytes).at(path)?;
    draft.persist(path).map(drop).map_err(io::Error::from).at(path)
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let Some(bytes) = present(fs::read(path)).at(path)? else { return Ok(None) };
    let unreadable = |reason: String| Error::Record { path: path.to_owned(), reason };
    let found: Versioned<serde_json::Value> =
        serde_json::from_slice(&bytes).map_err(|error| unreadable(error.to_string()))?;
    if found.version > VERSION {
        return Err(unreadable(format!(
            "it has version {}, and {VERSION} is the newest known",
            found.version
        )));
    }
    serde_json::from_value(found.record).map_err(|error| unreadable(error.to_string()))
}

/// Turns "there is no such file" into `None`.
pub fn present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

/// The entries of `dir`, sorted; none if it is missing.
pub fn list(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = present(fs::read_dir(dir)).at(dir)?.into_iter().flatten();
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>().at(dir)?;
    paths.sort();
    Ok(paths)
}

/// Removes a file, link or whole directory, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    let Some(found) = present(path.symlink_metadata()).at(path)? else { return Ok(()) };
    if !found.is_dir() {
        return present(fs::remove_file(path)).map(drop).at(path);
    }
    if fs::remove_dir_all(path).is_ok() {
        return Ok(());
    }
    // Some build tools make their caches read-only.
    os::allow_removal(path).at(path)?;
    remove_all(list(path)?)?;
    fs::remove_dir(path).at(path)
}

pub fn remove_all<P: AsRef<Path>>(paths: impl IntoIterator<Item = P>) -> Result<()> {
    paths.into_iter().try_for_each(|path| remove(path.as_ref()))
}

/// A directory for files that are not finished, which goes when it is dropped.
pub fn drafts_in(dir: &Path) -> Result<tempfile::TempDir> {
    tempfile::Builder::new().prefix("draft-").tempdir_in(dir).at(dir)
}

pub fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |parent| fs::create_dir_all(parent).at(parent))
}

/// Copies a file, sharing its blocks where the file system can, and keeps its modification time.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    copy_dated(from, to, from.metadata().and_then(|found| found.modified()).at(from)?)
}

pub fn copy_dated(from: &Path, to: &Path, modified: SystemTime) -> Result<()> {
    remove(to)?;
    reflink_copy::reflink_or_copy(from, to).at(to)?;
    let file = File::options().write(true).open(to).or_else(|_| File::open(to));
    file.and_then(|file| file.set_modified(modified)).at(to)
}

/// Writes a file that no other process reads yet, with the directories above it.
pub fn create(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    create_parent(path)?;
    fs::write(path, content).at(path)
}

pub fn append(path: &Path, bytes: &[u8]) -> Result<()> {
    File::options().append(true).create(true).open(path).and_then(|mut file| file.write_all(bytes)).at(path)
}

/// The size and modification time of a file, which change when it does.
pub type Stamp = Option<(u64, SystemTime)>;

pub fn stamp(path: &Path) -> Stamp {
    let found = path.symlink_metadata().ok()?;
    Some((found.len(), found.modified().ok()?))
}

pub fn older_than(path: &Path, age: Duration) -> bool {
    stamp(path).is_some_and(|(_, modified)| modified.elapsed().unwrap_or_default() >= age)
}

/// Excludes other threads and processes until it is dropped.
pub struct Lock(File);

impl Lock {
    pub fn wait(path: &Path) -> Result<Self> {
        let file = Self::open(path)?;
        file.lock().at(path)?;
        Ok(Self(file))
    }

    /// `None` if someone holds it.
    pub fn attempt(path: &Path) -> Result<Option<Self>> {
        let file = Self::open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).at(path),
        }
    }

    fn open(path: &Path) -> Result<File> {
        File::options().write(true).create(true).truncate(false).open(path).at(path)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a process that another thread is starting shares the file.
        self.0.unlock().ok();
    }
}
