//! Tells whether this process runs beneath an agent, even if the agent's variables were removed from its environment.

use std::collections::BTreeSet;

use crate::base::fault::Fault;
use crate::base::processes::{ProcessInfo, ancestors};
use crate::base::scratch;
use crate::base::socket::client::Error;
use crate::base::socket::{ADDRESS, Endpoint, Request, Response, TOKEN, address_in};

/// Whether `process` is a Pi that serves shell commands, or a shell of one that is still running.
fn belongs_to_agent(process: &ProcessInfo) -> bool {
    let own = process.variable("TMPDIR").unwrap_or_default();
    let temp_dirs = BTreeSet::from([own.into(), "/tmp".into(), std::env::temp_dir()]);
    let served = temp_dirs.iter().flat_map(|dir| scratch::socket_dirs(process.pid, dir));
    let inherited = process.variable(ADDRESS).map(str::to_owned);
    served.map(|dir| address_in(&dir)).chain(inherited).any(|address| {
        matches!(Endpoint { address, token: String::new() }.ask(&Request::Cost), Err(Error::Refused(_)))
    })
}

/// A new Pi has new limits, so none is started for a command beneath an agent whose `YPI_SOCKET` is unset.
/// An ancestor's token is no substitute: it may be that of an agent with more power.
pub fn refuse_beneath_agent() -> Result<(), Fault> {
    let Some(ProcessInfo { pid, .. }) = ancestors().into_iter().find(belongs_to_agent) else { return Ok(()) };
    let cause =
        format!("Refused: this command runs beneath an agent (process {pid}), but {ADDRESS} is not set");
    Err(Fault::new(cause).with_fix(format!("Keep {ADDRESS} and {TOKEN} as the agent's shell sets them.")))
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
