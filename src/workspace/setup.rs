//! Runs the user's `workspaceSetup` command. What it writes is kept for later children, for as long as
//! none of them changes it.

use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::error::At;
use super::python::has_own_packages;
use super::{Error, Result, Workspace, records};
use crate::base::os;

/// Marks the command's processes, with the lease's id as its value.
const MARK: &str = "YPI_SETUP";
const TICK: Duration = Duration::from_millis(10);

#[derive(Serialize, Deserialize)]
struct SetupRecord {
    command: String,
    /// The ignored files and directories that it added.
    outputs: Vec<PathBuf>,
    ended: SystemTime,
}

impl Workspace {
    fn setup_record(&self) -> PathBuf {
        self.slot.dir.join("setup.json")
    }

    /// What the command wrote for an earlier child, unless a child has changed it; then it will run again.
    pub(super) fn valid_setup_outputs(&self) -> Result<Vec<PathBuf>> {
        let Some(done) = records::read::<SetupRecord>(&self.setup_record())? else { return Ok(Vec::new()) };
        let is_cache = |entry: &walkdir::DirEntry| {
            ["__pycache__", ".cache"].iter().any(|name| entry.file_name() == *name)
        };
        let is_unchanged = |path: &PathBuf| {
            let mut entries =
                walkdir::WalkDir::new(self.root().join(path)).into_iter().filter_entry(|it| !is_cache(it));
            entries.all(|entry| {
                entry.is_ok_and(|it| {
                    it.file_type().is_dir() || records::stamp(it.path()).is_some_and(|it| it.1 <= done.ended)
                })
            })
        };
        if Some(&done.command) == self.slot.pool.0.options.setup.as_ref()
            && done.outputs.iter().all(is_unchanged)
        {
            return Ok(done.outputs);
        }
        records::remove(&self.setup_record()).map(|()| Vec::new())
    }

    pub(super) fn run_setup(&self, is_stopped: &dyn Fn() -> bool) -> Result<()> {
        let Some(command) = self.slot.pool.0.options.setup.as_ref().filter(|_| !self.setup_record().exists())
        else {
            return Ok(());
        };
        let mut environment = super::Environment::read(&self.environment_file())?;
        self.copy_python_packages_for(command, &environment)?;
        let line = environment.redirect_line(command);
        // The user wrote it, often to copy something from their checkout.
        environment.confinement.readable.push(self.slot.pool.repo().users_checkout().root().to_owned());
        // A file rather than a pipe, which a daemon that the command starts would keep open.
        let log = self.slot.state("setup.log");
        let output = File::create(&log).at(&log)?;
        let mut shell = os::shell(&line, false);
        shell.current_dir(self.root()).stdin(Stdio::null()).env(MARK, &self.lease_id);
        shell
            .stdout(output.try_clone().at(&log)?)
            .stderr(output)
            .envs(self.slot.pool.repo().env.iter().cloned());
        os::new_process_group(&mut shell);
        environment.enter(&mut shell)?;
        let failed = |source| Error::Start { program: os::SHELL, source };
        let mut running = shell.spawn().map_err(failed)?;
        let status = loop {
            if let Some(status) = running.try_wait().map_err(failed)? {
                break status;
            }
            if is_stopped() {
                crate::base::processes::kill_marked(MARK, &self.lease_id, &[]);
                os::terminate(running.id(), true);
                running.wait().map_err(failed)?;
                return Err(Error::SetupStopped);
            }
            std::thread::sleep(TICK);
        };
        if !status.success() {
            let said = crate::text::read(&log).at(&log)?;
            let output = format!("{status}\n{}", crate::text::last_lines(&said, 20));
            return Err(Error::Setup { command: command.clone(), output });
        }
        // Copies of Python environments are made anew for each child, so what it installed there would be gone.
        let default = self.slot.state("python").join("default");
        if has_own_packages(&default) || environment.python.iter().any(|(_, copy)| has_own_packages(copy)) {
            return Ok(());
        }
        let (files, provided) = (self.slot.files()?, self.provided()?);
        files.ignore(&provided)?;
        let mut outputs = files.list(&["--others", "--ignored", "--exclude-standard", "--directory"])?;
        let written = self.written.lock().clone();
        outputs.retain(|path| path.to_str().is_some() && !provided.iter().any(|it| path.starts_with(it)));
        if outputs.iter().any(|path| written.iter().any(|own| own.starts_with(path))) {
            return Ok(());
        }
        records::write(
            &self.setup_record(),
            &SetupRecord { command: command.clone(), outputs, ended: SystemTime::now() },
        )
    }
}
