//! The jj repository of a workspace, colocated with its own git repository.
//!
//! Making one reads the whole history and every file, so it waits for the child's first jj command:
//! the name `jj` in the child's shell leads to the `ypi` program, which is [`run_jj`].

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use super::discards::{COMMAND_LOG, jj_log_line};
use super::error::At;
use super::program::Call;
use super::records::{self, Lock};
use super::{Error, Kind, Repo, Result, Workspace};

/// The variable that names the workspace's top to the child's shell.
pub const WORKSPACE: &str = "YPI_WORKSPACE";
const CONFIG: &str = "jj.toml";

fn state(root: &Path, name: &str) -> PathBuf {
    root.ancestors().nth(2).unwrap_or(root).join("lent").join(name)
}

/// `jj` is the program to run, and has to be the real one.
fn create(root: &Path, jj: impl Fn(&[&str]) -> Call) -> Result<()> {
    let _only_one = Lock::wait(&state(root, "jj.lock"))?;
    if root.join(".jj").exists() {
        return Ok(());
    }
    // If it finds the remote's default branch, jj writes a setting into the user's own configuration directory.
    let defaults =
        ["origin", "upstream"].map(|remote| root.join(".git/refs/remotes").join(remote).join("HEAD"));
    let hidden = defaults.iter().filter_map(|file| Some((file, fs::read(file).ok()?))).collect::<Vec<_>>();
    hidden.iter().try_for_each(|(file, _)| records::remove(file))?;
    let created = jj(&["git", "init", "--quiet", "--git-repo", "."]).run();
    hidden.iter().try_for_each(|(file, content)| records::create(file, content)).and(created.map(drop))
}

impl Workspace {
    fn users_jj_checkout(&self) -> Option<Repo> {
        Some(self.slot.pool.repo().users_checkout()).filter(|users| users.kind() == Kind::Jj)
    }

    /// In a jj project, the directory in which a shell finds the name `jj`.
    pub(super) fn offer_jj(&self) -> Result<Option<PathBuf>> {
        let Some(users) = self.users_jj_checkout() else { return Ok(None) };
        let args = ["config", "list", "--repo", "--ignore-working-copy", "--no-pager", "--color=never"];
        let template = r#"name ++ " = " ++ value ++ "\n""#;
        let settings = Call::new(&users, "jj", users.root(), &[], &args).arg("-T").arg(template).run();
        records::create(&self.slot.state(CONFIG), settings.unwrap_or_default())?;
        let bin = self.slot.state("bin");
        records::remove(&bin)?;
        let program = &self.slot.pool.0.options.program;
        fs::create_dir(&bin).and_then(|()| crate::home::link_program(program, &bin.join("jj"))).at(&bin)?;
        Ok(Some(bin))
    }

    /// Makes the jj repository now, for a person, whose shell runs the real jj.
    pub fn create_own_jj(&self) -> Result<()> {
        match self.users_jj_checkout().filter(|_| !self.root().join(".jj").exists()) {
            Some(users) => create(self.root(), |args| Call::new(&users, "jj", self.root(), &[], args)),
            None => Ok(()),
        }
    }
}

/// Runs the real jj, once the workspace has a repository for it.
pub fn run_jj(args: Vec<OsString>) -> Result<ExitStatus> {
    let failed = |source| Error::Start { program: "jj", source };
    let own = env::current_exe().and_then(dunce::canonicalize).map_err(failed)?;
    let name = Path::new("jj").with_extension(env::consts::EXE_EXTENSION);
    let root = env::var_os(WORKSPACE).map(PathBuf::from);
    let leads_here = |dir: &PathBuf| dunce::canonicalize(dir.join(&name)).is_ok_and(|found| found == own);
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(env::split_paths(&path).filter(|dir| !leads_here(dir))).unwrap_or_default();
    let mut jj = Command::new("jj");
    let here = env::current_dir().ok().and_then(|dir| Repo::discover(&dir));
    let Some(repo) = here.filter(|here| Some(here.root()) == root.as_deref()) else {
        return jj.args(args).env("PATH", path).status().map_err(failed);
    };
    let root = repo.root();
    create(root, |args| Call::new(&repo, "jj", root, &[], args).env("PATH", &path))?;
    let (log, (start, end)) = (state(root, COMMAND_LOG), jj_log_line(&args));
    records::append(&log, start.as_bytes())?;
    let status = jj.arg("--config-file").arg(state(root, CONFIG)).args(&args).env("PATH", &path).status();
    // Only its next snapshot tells git's index of the files that jj was told to track.
    if args.iter().any(|word| word == "track") {
        Call::new(&repo, "jj", root, &[], &["status"]).env("PATH", &path).output()?;
    }
    records::append(&log, end.as_bytes()).and(status.map_err(failed))
}
