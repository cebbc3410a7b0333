//! The jj repository of a workspace, colocated with its own git repository.
//!
//! Making one reads the whole history and every file, so it waits for the child's first jj command.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use super::program::Process;
use super::records::{self, Lock};
use super::{Kind, Repo, Result, Workspace};

const CONFIG: &str = "jj.toml";

fn state(root: &Path, name: &str) -> PathBuf {
    root.ancestors().nth(2).unwrap_or(root).join("lent").join(name)
}

/// Makes the repository at `root` if there is none, with the jj that `repo`'s variables lead to.
fn create(repo: &Repo, root: &Path) -> Result<()> {
    let _only_one = Lock::wait(&state(root, "jj.lock"))?;
    if root.join(".jj").exists() {
        return Ok(());
    }
    // If it finds the remote's default branch, jj writes a setting into the user's own configuration directory.
    let defaults =
        ["origin", "upstream"].map(|remote| root.join(".git/refs/remotes").join(remote).join("HEAD"));
    let hidden = defaults.iter().filter_map(|file| Some((file, fs::read(file).ok()?))).collect::<Vec<_>>();
    hidden.iter().try_for_each(|(file, _)| records::remove(file))?;
    let created = Process::new(repo, "jj", root, &[], &["git", "init", "--quiet", "--git-repo", "."]).run();
    hidden.iter().try_for_each(|(file, content)| records::create(file, content)).and(created.map(drop))
}

impl Workspace {
    fn users_jj_checkout(&self) -> Option<Repo> {
        Some(self.slot.pool.repo().users_checkout()).filter(|users| users.kind() == Kind::Jj)
    }

    /// Keeps the settings of the user's jj repository for the child's. Says whether the user has one.
    pub(super) fn copy_jj_settings(&self) -> Result<bool> {
        let Some(users) = self.users_jj_checkout() else { return Ok(false) };
        let args = ["config", "list", "--repo", "--ignore-working-copy", "--no-pager", "--color=never"];
        let template = r#"name ++ " = " ++ value ++ "\n""#;
        let settings = Process::new(&users, "jj", users.root(), &[], &args).arg("-T").arg(template).run();
        records::create(&self.slot.state(CONFIG), settings.unwrap_or_default()).map(|()| true)
    }

    /// Makes the jj repository now, for a person, whose shell runs the real jj.
    pub fn create_own_jj(&self) -> Result<()> {
        match self.users_jj_checkout().filter(|_| !self.root().join(".jj").exists()) {
            Some(users) => create(&users, self.root()),
            None => Ok(()),
        }
    }
}

/// Gets the workspace `own` ready for a jj command, and returns the options that this needs.
pub fn prepare(own: &Repo) -> Result<[OsString; 2]> {
    create(own, own.root()).map(|()| ["--config-file".into(), state(own.root(), CONFIG).into()])
}
