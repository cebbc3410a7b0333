//! Where the product keeps its files: `<Pi agent dir>/recursive/`, private to the user.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::path::{Component, Path, PathBuf};

/// The product's directory. Nothing is created until something is written.
#[derive(Debug, Clone)]
pub struct Home(PathBuf);

impl Home {
    pub fn new(agent_dir: &Path) -> Self {
        Self(agent_dir.join("recursive"))
    }

    /// The one whose own directory is `dir`.
    pub fn at(dir: &Path) -> Self {
        Self(dir.to_owned())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The private subdirectory `name`, created if it is missing.
    pub fn dir(&self, name: impl AsRef<Path>) -> io::Result<PathBuf> {
        let dir = self.0.join(name);
        create_private_dir(&dir)?;
        Ok(dir)
    }
}

/// Pi's agent directory, found as Pi finds it.
pub fn agent_dir() -> PathBuf {
    match std::env::var("PI_CODING_AGENT_DIR") {
        Ok(dir) if !dir.is_empty() => expand_path(&dir),
        _ => expand_path("~/.pi/agent"),
    }
}

/// A path as Pi reads it: a leading `~` is the user's home, and on Windows `/c/Users` is `C:\Users`.
pub fn expand_path(path: &str) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), std::env::home_dir()) {
        // Part by part, so that on Windows no `/` stays in it.
        (Ok(rest), Some(home)) => home.components().chain(rest.components()).collect(),
        _ => with_drive(path).filter(|_| cfg!(windows)).map_or(path.into(), PathBuf::from),
    }
}

/// The Windows path that Git Bash, Cygwin or WSL mean by `path`.
fn with_drive(path: &str) -> Option<String> {
    let rest = ["/mnt/", "/cygdrive/", "/"].iter().find_map(|start| path.strip_prefix(start))?;
    let (drive, rest) = rest.split_once('/').unwrap_or((rest, ""));
    let is_drive =
        matches!(drive.as_bytes(), [letter] if letter.is_ascii_alphabetic()) && !rest.contains('\\');
    is_drive.then(|| format!("{}:\\{}", drive.to_uppercase(), rest.replace('/', "\\")))
}

/// The absolute form of `path`, with links resolved as far as it exists.
pub fn real_path(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let resolved = |existing: &Path| {
        let mut real = dunce::canonicalize(existing).ok()?;
        real.extend(path.strip_prefix(existing).ok()?);
        Some(real)
    };
    path.ancestors().find_map(resolved).unwrap_or_else(|| path.clone())
}

/// The path without `.` and `..`. Links are not resolved.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(plain.pop()),
            other => plain.push(other),
        }
    }
    plain
}

/// Creates `dir` and its missing parents so that only the user can enter them.
pub fn create_private_dir(dir: &Path) -> io::Result<()> {
    private_dirs().recursive(true).create(dir)
}

fn private_dirs() -> DirBuilder {
    #[cfg_attr(not(unix), allow(unused_mut))]
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder
}

/// Creates or empties a file that only the user can read.
pub fn create_private_file(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(true).open(path)
}

/// Closes an existing file to other users. Elsewhere than Unix, the user's profile directory does that.
pub fn make_private(path: &Path) -> io::Result<()> {
    #[cfg(unix)]
    return std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600));
    #[cfg(not(unix))]
    path.metadata().map(drop)
}

/// Creates a private directory in a place that others can write to. One that exists may be theirs.
pub fn create_new_private_dir(dir: &Path) -> io::Result<()> {
    private_dirs().create(dir)
}

/// Makes `program` answer to the name `link`.
pub fn link_program(program: &Path, link: &Path) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::symlink(program, link);
    #[cfg(not(unix))]
    std::fs::copy(program, link.with_extension("exe")).map(drop)
}

#[cfg(test)]
#[test]
fn a_shells_drive_paths_become_those_of_windows() {
    let read = ["/c/Users/a b", "/mnt/d", "/cygdrive/e/x", "/usr/bin", "//c/share", "c/x"].map(with_drive);
    let expected = [Some(r"C:\Users\a b"), Some(r"D:\"), Some(r"E:\x"), None, None, None];
    assert_eq!(read.each_ref().map(Option::as_deref), expected);
}
