//! A directory for one Pi session's temporary files: contexts, prompts, the shell commands.
//!
//! Its owner holds a lock for as long as it lives, so [`sweep`] can tell what a killed process left.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::base::home::{self, Home};
use crate::base::ids::random_hex;

const SOCKET_PREFIX: &str = "pi-recursive-";
/// Leaves room for the rest of a socket's path in the 104 bytes that macOS allows.
const LONGEST_TEMP_DIR: usize = 60;

pub struct Scratch {
    dir: PathBuf,
    lock: Mutex<Option<File>>,
    files: AtomicU64,
}

/// Sockets lie in the system's temporary directory, because their paths must be short.
fn socket_dir(scratch: &Path) -> PathBuf {
    let own = std::env::temp_dir();
    let dir = if cfg!(unix) && own.as_os_str().len() > LONGEST_TEMP_DIR { "/tmp".into() } else { own };
    dir.join(format!("{SOCKET_PREFIX}{}", scratch.file_name().unwrap_or_default().display()))
}

/// The directories of the sockets that the process `pid`, or a dead one of that number, has in `temp_dir`.
pub fn socket_dirs(pid: u32, temp_dir: &Path) -> Vec<PathBuf> {
    let prefix = format!("{SOCKET_PREFIX}{pid}-");
    let entries = fs::read_dir(temp_dir).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix))
        .map(|entry| entry.path())
        .collect()
}

impl Scratch {
    pub fn new(home: &Home) -> Self {
        let dir = home.path().join("scratch").join(format!("{}-{}", std::process::id(), random_hex(4)));
        Self { dir, lock: Mutex::new(None), files: AtomicU64::new(0) }
    }

    /// The directory, which may not exist yet.
    pub fn path(&self) -> &Path {
        &self.dir
    }

    pub fn socket_dir(&self) -> PathBuf {
        socket_dir(&self.dir)
    }

    /// Creates the directory if this is its first use.
    pub fn open(&self) -> io::Result<&Path> {
        let mut lock = self.lock.lock();
        if lock.is_none() {
            home::create_private_dir(&self.dir)?;
            // The lock gets its name only once it is held, so a sweep never finds it free.
            let file = File::create(self.dir.join("lock.new"))?;
            file.lock()?;
            fs::rename(self.dir.join("lock.new"), self.dir.join("lock"))?;
            *lock = Some(file);
        }
        Ok(&self.dir)
    }

    /// A path that nothing else has, ending in `name`.
    pub fn name(&self, name: &str) -> PathBuf {
        self.dir.join(format!("{}-{name}", self.files.fetch_add(1, Ordering::Relaxed)))
    }

    pub fn remove(&self) {
        if self.lock.lock().take().is_some() {
            remove(&self.dir);
        }
    }
}

fn remove(scratch: &Path) {
    fs::remove_dir_all(socket_dir(scratch)).ok();
    fs::remove_dir_all(scratch).ok();
}

/// The directories whose owners are gone. They are removed if `force` is set.
pub fn sweep(home: &Home, force: bool) -> Vec<PathBuf> {
    let dirs =
        fs::read_dir(home.path().join("scratch")).into_iter().flatten().flatten().map(|entry| entry.path());
    let dead: Vec<_> =
        dirs.filter(|dir| File::open(dir.join("lock")).is_ok_and(|lock| lock.try_lock().is_ok())).collect();
    if force {
        dead.iter().for_each(|dir| remove(dir));
    }
    dead
}
