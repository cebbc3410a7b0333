//! Writes some files of a tree into a directory that someone else is using, all or none.
//!
//! The new files are first written to a staging directory on the same file system. Only renames
//! follow, which need no disk space and which an [`Undo`] log takes back if one fails.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::error::{At, shown};
use super::files::Files;
use super::git::{ABSENT, Delta, EXECUTABLE, Oid, SUBMODULE};
use super::{Error, Result, os, records};

const STAGING: &str = ".rlm-apply";
/// A file there, made once all new files are.
const STAGED: &str = "staged";

/// How the lines of a text file end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum LineEnding {
    Lf,
    Crlf,
}

impl LineEnding {
    /// Judged by the first line.
    pub fn of_file(path: &Path) -> Option<Self> {
        let mut start = Vec::new();
        path.symlink_metadata().ok().filter(|found| found.is_file())?;
        fs::File::open(path).ok()?.take(8000).read_to_end(&mut start).ok()?;
        let end = memchr::memchr(b'\n', &start).filter(|_| !start.contains(&0))?;
        Some(if start[..end].ends_with(b"\r") { Self::Crlf } else { Self::Lf })
    }

    fn apply_to(self, text: &[u8]) -> Vec<u8> {
        let end: &[u8] = if self == Self::Crlf { b"\r\n" } else { b"\n" };
        let line = |line: &[u8]| match line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")) {
            Some(body) => [body, end].concat(),
            None => line.to_vec(),
        };
        text.split_inclusive(|&byte| byte == b'\n').flat_map(line).collect()
    }
}

/// What is left of a step from one tree to another.
pub struct Remaining {
    pub free: Vec<Delta>,
    /// Files that are as in neither tree.
    pub blocked: Vec<PathBuf>,
}

enum Undo {
    TargetMove { from: PathBuf, to: PathBuf },
    Remove(PathBuf),
}

impl Files<'_> {
    /// What must still be written to go `from` one tree `to` another, when the files are `now`.
    pub fn remaining(&self, from: &Oid, to: &Oid, now: &Oid) -> Result<Remaining> {
        let paths = |from, to| self.git.deltas(from, to).map(|all| all.into_iter().map(|delta| delta.path));
        let (step, edited): (HashSet<_>, HashSet<_>) =
            (paths(from, to)?.collect(), paths(from, now)?.collect());
        let wanted = |delta: &Delta| step.contains(&delta.path) && delta.mode != SUBMODULE;
        let deltas = self.git.deltas(now, to)?.into_iter().filter(wanted);
        let (blocked, free): (Vec<_>, _) = deltas.partition(|delta| edited.contains(&delta.path));
        Ok(Remaining { free, blocked: blocked.into_iter().map(|delta| delta.path).collect() })
    }

    /// Writes the `deltas` that lead to the tree `to`, in a directory last scanned as `from`.
    pub fn install(
        &self,
        from: &Oid,
        to: &Oid,
        deltas: &[Delta],
        endings: &BTreeMap<String, LineEnding>,
    ) -> Result<()> {
        let staging = self.root.join(STAGING);
        self.clear_staging()?;
        let deltas =
            deltas.iter().filter(|it| it.mode != SUBMODULE && it.old_mode != SUBMODULE).collect::<Vec<_>>();
        if deltas.is_empty() {
            return Ok(());
        }
        let mut log = Vec::new();
        let outcome = self
            .stage(&staging, to, &deltas, endings)
            .and_then(|()| self.check_unchanged(from, &deltas))
            .and_then(|()| self.swap(&staging, &deltas, &mut log));
        if outcome.is_err() {
            for step in log.into_iter().rev() {
                match step {
                    Undo::Remove(path) => records::remove(&path)?,
                    Undo::TargetMove { from, to } => {
                        records::create_parent(&to)?;
                        fs::rename(from, &to).at(&to)?;
                    }
                }
            }
        }
        self.clear_staging().and(outcome)
    }

    /// Whether an install that was killed had moved the new file of `delta` into place.
    pub fn was_installed(&self, delta: &Delta) -> bool {
        let staging = self.root.join(STAGING);
        let is_staged = staging.join("new").join(&delta.path).symlink_metadata().is_ok();
        delta.mode != ABSENT && staging.join(STAGED).exists() && !is_staged
    }

    pub fn clear_staging(&self) -> Result<()> {
        records::remove(&self.root.join(STAGING))
    }

    fn stage(
        &self,
        staging: &Path,
        to: &Oid,
        deltas: &[&Delta],
        endings: &BTreeMap<String, LineEnding>,
    ) -> Result<()> {
        fs::create_dir(staging).and_then(|()| fs::write(staging.join(".gitignore"), "*\n")).at(staging)?;
        let new = Files { index: staging.join("index"), lent: true, sparse: false, ..self.clone() };
        new.call(&["read-tree", to.as_str()]).run()?;
        let written = deltas.iter().filter(|delta| delta.mode != ABSENT);
        let write = new.call(&["checkout-index", &format!("--prefix={STAGING}/new/"), "-z", "--stdin"]);
        write.input_paths(written.clone().map(|delta| &delta.path)).run()?;
        for delta in written {
            let (file, target) = (staging.join("new").join(&delta.path), self.root.join(&delta.path));
            let childs = endings.get(&*delta.path.to_string_lossy()).copied();
            if let Some((staged, wanted)) =
                LineEnding::of_file(&file).zip(LineEnding::of_file(&target).or(childs))
                && staged != wanted
            {
                // Where git converts line ends, both forms are the same blob, and the one in use wins.
                let text = wanted.apply_to(&fs::read(&file).at(&file)?);
                let hash = self.call(&["hash-object", "--stdin", "--path"]).arg(&delta.path);
                if hash.input(text.clone()).text()? == delta.blob.as_str() {
                    fs::write(&file, text).at(&file)?;
                }
            }
            if let Some(old) =
                target.symlink_metadata().ok().filter(|old| old.is_file() && !file.is_symlink())
            {
                let executable = (delta.mode != delta.old_mode).then_some(delta.mode == EXECUTABLE);
                os::inherit_permissions(&file, &old, executable).at(&file)?;
            }
        }
        records::create(&staging.join(STAGED), "")
    }

    /// Fails if one of the files was saved since the scan that gave `tree`.
    fn check_unchanged(&self, tree: &Oid, deltas: &[&Delta]) -> Result<()> {
        let edited = self.call(&["diff-index", "-z", "--name-only", tree.as_str(), "--"]).paths()?;
        let edited = edited.iter().collect::<HashSet<_>>();
        let files = shown(deltas.iter().map(|delta| &delta.path).filter(|path| edited.contains(path)));
        if files.is_empty() { Ok(()) } else { Err(Error::InTheWay { files }) }
    }

    fn swap(&self, staging: &Path, deltas: &[&Delta], log: &mut Vec<Undo>) -> Result<()> {
        let (removed, written): (Vec<&Delta>, Vec<_>) = deltas.iter().partition(|delta| delta.mode == ABSENT);
        for (number, delta) in removed.into_iter().chain(written).enumerate() {
            let (target, backup) = (self.root.join(&delta.path), staging.join(number.to_string()));
            let parents = delta.path.ancestors().skip(1).filter(|dir| !dir.as_os_str().is_empty());
            let parents = parents.map(|dir| self.root.join(dir)).collect::<Vec<_>>();
            if delta.mode == ABSENT {
                if records::present(fs::rename(&target, &backup)).at(&target)?.is_some() {
                    log.push(Undo::TargetMove { from: backup, to: target });
                }
                parents.iter().try_for_each(fs::remove_dir).ok();
                continue;
            }
            // A scan does not see ignored files, so one may be where a new file or its directory goes.
            let in_the_way = || Error::InTheWay { files: shown([&delta.path]) };
            for dir in parents.into_iter().rev() {
                match dir.symlink_metadata() {
                    Ok(found) if found.is_dir() => {}
                    Ok(_) => return Err(in_the_way()),
                    Err(_) => {
                        fs::create_dir(&dir).at(&dir)?;
                        log.push(Undo::Remove(dir));
                    }
                }
            }
            let undo = if target.symlink_metadata().is_err() || fs::remove_dir(&target).is_ok() {
                Undo::Remove(target.clone())
            } else if delta.old_mode == ABSENT {
                return Err(in_the_way());
            } else {
                fs::hard_link(&target, &backup)
                    .or_else(|_| fs::copy(&target, &backup).map(drop))
                    .at(&target)?;
                Undo::TargetMove { from: backup, to: target.clone() }
            };
            fs::rename(staging.join("new").join(&delta.path), &target).at(&target)?;
            log.push(undo);
        }
        Ok(())
    }
}
