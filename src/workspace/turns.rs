//! Makes the jj commands of one repository run one at a time, the product's and its agents' alike.
//!
//! jj allows commands to run at once and merges their operations afterwards. With many workspaces
//! that merge goes wrong: it revives rewritten commits as divergent ones, and makes later commands
//! fail. So an agent's shell finds the `ypi` program under the name `jj`, which is [`run_jj`].

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use super::pool::name_for;
use super::records::Lock;
use super::{Error, Kind, Pool, Result};

/// The variable that names the lock to an agent's shell.
pub const TURN: &str = "YPI_JJ_LOCK";

/// A command that takes longer is waiting for a pipe, an editor or the network, and not writing.
const LONGEST_TURN: Duration = Duration::from_secs(5);

impl Pool {
    /// The lock that every checkout of a jj repository shares. A git repository has none.
    pub fn turn_file(&self) -> Result<Option<PathBuf>> {
        (self.repo().kind() == Kind::Jj).then(|| self.shared_lock()).transpose()
    }

    /// Keeps other jj commands out until it is dropped.
    pub(super) fn turn(&self) -> Result<Lock> {
        Lock::wait(&self.shared_lock()?)
    }

    fn shared_lock(&self) -> Result<PathBuf> {
        let repository = name_for(&self.git()?.common_dir);
        Ok(self.path("").with_file_name(format!("{repository}.lock")))
    }
}

/// Runs the real jj in its turn.
pub fn run_jj(args: impl IntoIterator<Item = OsString>) -> Result<ExitStatus> {
    let failed = |source| Error::Start { program: "jj", source };
    let own = env::current_exe().and_then(dunce::canonicalize).map_err(failed)?;
    let name = Path::new("jj").with_extension(env::consts::EXE_EXTENSION);
    let leads_here = |dir: &PathBuf| dunce::canonicalize(dir.join(&name)).is_ok_and(|found| found == own);
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(env::split_paths(&path).filter(|dir| !leads_here(dir))).unwrap_or_default();
    // What a shell left running may outlive the lock's directory, and jj works without it.
    let turn = env::var_os(TURN).and_then(|file| Lock::wait(file.as_ref()).ok());
    std::thread::spawn(move || {
        std::thread::sleep(LONGEST_TURN);
        drop(turn);
    });
    Command::new("jj").args(args).env("PATH", path).env_remove(TURN).status().map_err(failed)
}
