//! Tells whether this process runs beneath an agent, whatever has become of its environment.

use std::collections::BTreeSet;

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use crate::base::fault::Fault;
use crate::base::scratch;
use crate::base::socket;
use crate::base::socket::client::Error;
use crate::base::socket::{Endpoint, Request, Response};

pub struct Ancestor {
    pub pid: u32,
    /// The environment that it started with, as `NAME=value`.
    environment: Vec<String>,
}

/// This process's parent, then its parent, and so on.
pub fn ancestors() -> Vec<Ancestor> {
    let (mut found, mut next) = (Vec::<Ancestor>::new(), Some(Pid::from_u32(std::process::id())));
    let Ok(mut system) = System::new() else { return found };
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
    while let Some(pid) = next.filter(|pid| found.iter().all(|known| known.pid != pid.as_u32())) {
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
        let Some(process) = system.process(pid) else { break };
        let environment =
            process.environ().iter().map(|entry| entry.to_string_lossy().into_owned()).collect();
        found.push(Ancestor { pid: pid.as_u32(), environment });
        next = process.parent();
    }
    found.into_iter().skip(1).collect()
}

impl Ancestor {
    fn variable(&self, name: &str) -> Option<&str> {
        self.environment.iter().find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
    }

    /// Whether it is a Pi that serves shell commands, or a shell of one that is still running.
    fn belongs_to_agent(&self) -> bool {
        let own = self.variable("TMPDIR").unwrap_or_default();
        let temp_dirs = BTreeSet::from([own.into(), "/tmp".into(), std::env::temp_dir()]);
        let served = temp_dirs.iter().flat_map(|dir| scratch::socket_dirs(self.pid, dir));
        let inherited = self.variable(socket::ADDRESS).map(str::to_owned);
        served.map(|dir| socket::address_in(&dir)).chain(inherited).any(|address| {
            matches!(Endpoint { address, token: String::new() }.ask(&Request::Cost), Err(Error::Refused(_)))
        })
    }
}

/// A new Pi has new limits, so none is started for a command that has lost the way to its agent.
/// An ancestor's token is no substitute: it may be that of an agent with more power.
pub fn refuse_beneath_agent() -> Result<(), Fault> {
    match ancestors().iter().find(|ancestor| ancestor.belongs_to_agent()) {
        Some(Ancestor { pid, .. }) => {
            let cause = format!(
                "Refused: this command runs beneath an agent (process {pid}), but {} is not set",
                socket::ADDRESS
            );
            Err(Fault::new(cause).with_fix(format!(
                "Keep {} and {} as the agent's shell sets them.",
                socket::ADDRESS,
                socket::TOKEN
            )))
        }
        None => Ok(()),
    }
}

/// Refuses a child or a bounded run. The user's own top agent passes, and so does a shell whose Pi has ended.
pub fn refuse_in_bounded_agent(reason: &str, fix: &str) -> Result<(), Fault> {
    match Endpoint::from_env().map(|agent| agent.ask(&Request::Locate)) {
        Some(Ok(Response::Located(agent))) if agent.bounded => {
            Err(Fault::new(format!("Refused: {reason}")).with_fix(fix))
        }
        Some(Err(refused @ Error::Refused(_))) => Err(refused.into()),
        _ => Ok(()),
    }
}
