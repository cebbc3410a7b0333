//! `--async`: an [`AsyncJob`] is the same command, run again where the shell does not wait for it.
//!
//! Three processes take part. The one that the shell started prints the job's line once the work has
//! begun. The worker does the work. Its parent is a watcher, which writes the sentinel even if
//! the worker is killed.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::base::fault::Fault;
use crate::base::home::{Home, agent_dir, create_private_file};
use crate::base::ids::random_hex;
use crate::base::os;
use crate::base::socket::{self, Endpoint};
use crate::entry::cli::arguments;
use crate::entry::cli::output::{note, print, spaced_json};

const STARTED: &str = "started";

#[derive(Serialize, Deserialize)]
pub struct AsyncJob {
    pub output: PathBuf,
    /// It is passed here, because a process that has an agent's token in its own variable is killed with the agent.
    pub agent: Option<Endpoint>,
    /// Whether this process is the worker.
    pub watched: bool,
}

impl AsyncJob {
    pub const VARIABLE: &str = "YPI_JOB";

    /// The job that this process is a part of.
    pub fn from_env() -> Option<Self> {
        serde_json::from_str(&std::env::var(Self::VARIABLE).ok()?).ok()
    }

    fn sentinel(&self) -> PathBuf {
        self.output.with_extension("done")
    }

    fn log(&self) -> PathBuf {
        self.output.with_extension("log")
    }

    fn command(&self) -> Result<Command, Fault> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(arguments()).env_remove(socket::TOKEN).env(Self::VARIABLE, serde_json::to_string(self)?);
        Ok(command)
    }

    /// Starts the watcher, and prints the job's line once the work has begun or has been refused.
    pub fn start() -> Result<ExitCode, Fault> {
        let agent = Endpoint::from_env();
        if agent.is_none() {
            crate::headless::launcher::refuse_beneath_agent()?;
        }
        let id = format!("job-{}", random_hex(6));
        let unmade = |error| Fault::new(format!("Cannot create the job's files: {error}"));
        let output = std::path::absolute(Home::new(&agent_dir()).dir("outputs").map_err(unmade)?)?
            .join(format!("{id}.txt"));
        let job = Self { output, agent, watched: false };
        let log =
            create_private_file(&job.output).and_then(|_| create_private_file(&job.log())).map_err(unmade)?;
        let mut watcher = job.command()?;
        os::detach(watcher.stdout(Stdio::piped()).stderr(log));
        let mut lines = BufReader::new(watcher.spawn()?.stdout.expect("it is piped")).lines();
        let (mut pid, mut started) = (None, false);
        while (pid.is_none() || !started)
            && let Some(line) = lines.next().transpose()?
        {
            started |= line == STARTED;
            pid = pid.or(line.parse::<u32>().ok());
        }
        let said = fs::read_to_string(job.log()).unwrap_or_default();
        io::stderr().write_all(said.as_bytes()).ok();
        let pid = pid.ok_or_else(|| Fault::new("The job could not be started"))?;
        let line = json!({ "job_id": id, "output": job.output, "sentinel": job.sentinel(), "pid": pid });
        print(spaced_json(line) + "\n")?;
        let refused = || fs::read_to_string(job.sentinel()).ok().and_then(|code| code.trim().parse().ok());
        Ok(ExitCode::from(if started { 0 } else { refused().unwrap_or(1) }))
    }

    /// Runs the worker, then writes the sentinel. A failure that left no output leaves its reason there.
    pub fn watch(self) -> Result<ExitCode, Fault> {
        let _outlives_the_worker = os::Interrupts::listen()?;
        let job = Self { watched: true, ..self };
        let mut worker = job.command()?.spawn()?;
        print(format!("{}\n", worker.id()))?;
        let status = worker.wait()?;
        if status.code().is_none() {
            note(format!("The job was killed ({status})."));
        }
        if !status.success() && !job.output.metadata().is_ok_and(|output| output.len() > 0) {
            fs::copy(job.log(), &job.output).ok();
        }
        let draft = job.output.with_extension("ending");
        fs::write(&draft, format!("{}\n", os::exit_code(status)))?;
        fs::rename(draft, job.sentinel())?;
        Ok(ExitCode::SUCCESS)
    }

    /// Lets the shell go on. If the write fails, the command was interrupted and its input may be cut short.
    pub fn announce(&self) -> Result<(), Fault> {
        io::stdout().write_all(format!("{STARTED}\n").as_bytes()).map_err(|_| Fault::new("Interrupted"))
    }
}
