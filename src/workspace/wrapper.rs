//! In a child's shell, the names `git` and `jj` lead to the `ypi` program, which is [`run_wrapped`]. It runs
//! the real program, and looks at the files before and after a command that may throw work away.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use super::discards::may_discard;
use super::error::At;
use super::program::Process;
use super::{Error, PoolOptions, Repo, Result, Workspace, own_jj, records};
use crate::base::home::{Home, link_program};

/// The variable that names the workspace's top to the child's shell.
pub const WORKSPACE: &str = "YPI_WORKSPACE";

impl Workspace {
    /// The directory in which a shell finds `programs`.
    pub(super) fn create_wrappers(&self, programs: &[&str]) -> Result<PathBuf> {
        let (bin, own) = (self.slot.state("bin"), &self.slot.pool.0.options.program);
        records::remove(&bin)?;
        fs::create_dir(&bin).at(&bin)?;
        programs.iter().try_for_each(|name| link_program(own, &bin.join(name))).at(&bin).map(|()| bin)
    }
}

/// Runs `program`, which is git or jj.
pub fn run_wrapped(program: &'static str, args: Vec<OsString>) -> Result<ExitStatus> {
    let failed = |source| Error::Start { program, source };
    let own = env::current_exe().and_then(dunce::canonicalize).map_err(failed)?;
    let git = Path::new("git").with_extension(env::consts::EXE_EXTENSION);
    let leads_here = |dir: &PathBuf| dunce::canonicalize(dir.join(&git)).is_ok_and(|found| found == own);
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(env::split_paths(&path).filter(|dir| !leads_here(dir))).unwrap_or_default();
    let mut command = Command::new(program);
    command.env("PATH", &path);
    let Some(repo) = env::var_os(WORKSPACE).and_then(|root| Repo::discover(root.as_ref())) else {
        return command.args(args).status().map_err(failed);
    };
    let repo = repo.with_env("PATH", &path).with_env("GIT_TRACE2", "0");
    let here = || env::current_dir().ok().and_then(|dir| Repo::discover(&dir));
    let is_own_jj = program == "jj" && here().is_some_and(|here| here.root() == repo.root());
    if is_own_jj {
        command.args(own_jj::prepare(&repo)?);
    }
    // The workspace lies in `HOME/workspaces/POOL/slots/SLOT/w/`.
    let home = repo.root().ancestors().nth(6).filter(|_| may_discard(program, &args)).map(Home::at);
    let workspace = home.and_then(|home| Workspace::of(home, &repo, PoolOptions::default()).ok());
    // Where looking fails, git's log still shows the command.
    let watched = workspace.filter(|workspace| workspace.note_files(false).is_ok());
    let status = command.args(&args).status().map_err(failed);
    watched.map(|workspace| workspace.note_files(true));
    // Only its next snapshot tells git's index of the files that jj was told to track.
    if is_own_jj && args.iter().any(|word| word == "track") {
        Process::new(&repo, "jj", repo.root(), &[], &["status"]).output()?;
    }
    status
}
