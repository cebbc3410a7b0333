//! Has the kernel keep a command out of the user's files. That takes Linux's Landlock.
//!
//! Landlock can only allow. So a [`Confinement`] allows everything beside the closed paths and the
//! directories above them, with the side effect that those directories take no new entries.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

/// All paths have their links resolved.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Confinement {
    /// Neither read nor changed, with all beneath them.
    pub closed: Vec<PathBuf>,
    /// Exceptions that can be read.
    pub readable: Vec<PathBuf>,
    /// Exceptions that can be changed too.
    pub open: Vec<PathBuf>,
}

impl Confinement {
    /// Whether a command can add an entry to the directory `dir`.
    pub fn can_create_in(&self, dir: &Path) -> bool {
        let dir = crate::base::home::real_path(dir);
        !self.closed.iter().any(|closed| closed.starts_with(&dir) || dir.starts_with(closed))
    }

    #[cfg(target_os = "linux")]
    pub fn apply_to(&self, command: &mut Command) -> io::Result<()> {
        use landlock::{AccessFs, RulesetCreatedAttr, path_beneath_rules};
        let (mut open, mut ahead) = (self.open.clone(), vec![PathBuf::from("/")]);
        while let Some(dir) = ahead.pop() {
            let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
            // A link leads to a place that is judged by its own path.
            for path in
                entries.filter(|it| it.file_type().is_ok_and(|it| !it.is_symlink())).map(|it| it.path())
            {
                if !self.closed.contains(&path) {
                    let is_above = self.closed.iter().any(|closed| closed.starts_with(&path));
                    if is_above { &mut ahead } else { &mut open }.push(path);
                }
            }
        }
        let rules = path_beneath_rules(&open, handled())
            .chain(path_beneath_rules(&self.readable, AccessFs::ReadFile));
        let mut ruleset = Some(ruleset().and_then(|it| it.add_rules(rules)).map_err(io::Error::other)?);
        let restrict = move || match ruleset.take().map(|it| it.restrict_self()) {
            Some(Ok(_)) => Ok(()),
            _ => Err(io::ErrorKind::PermissionDenied.into()),
        };
        // SAFETY: between fork and exec, this makes two system calls and allocates nothing.
        unsafe { std::os::unix::process::CommandExt::pre_exec(command, restrict) };
        Ok(())
    }

    #[cfg(not(target_os = "linux"))]
    pub fn apply_to(&self, _command: &mut Command) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// Reading a file and every kind of change. Listing a directory stays allowed everywhere.
#[cfg(target_os = "linux")]
fn handled() -> landlock::BitFlags<landlock::AccessFs> {
    landlock::AccessFs::from_write(landlock::ABI::V3) | landlock::AccessFs::ReadFile
}

/// Landlock's first version, which lacks `Refer`, would refuse every move between two directories.
#[cfg(target_os = "linux")]
fn ruleset() -> Result<landlock::RulesetCreated, landlock::RulesetError> {
    use landlock::{AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr};
    let required =
        Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(AccessFs::Refer)?;
    required.set_compatibility(CompatLevel::BestEffort).handle_access(handled())?.create()
}

/// Why commands cannot be confined on this machine, if they cannot.
pub fn confinement_obstacle() -> Option<&'static str> {
    #[cfg(target_os = "linux")]
    return ruleset().err().map(|_| "it needs Linux 5.19 or later, with Landlock turned on");
    #[cfg(not(target_os = "linux"))]
    Some("it needs Linux")
}
