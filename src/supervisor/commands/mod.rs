//! The door for shell commands: each agent's environment, and the socket that it leads to.
//!
//! A command is carried out as a tool call of its agent, so the same gates and limits hold. What a
//! tool call cannot carry waits in a [`Ticket`].

mod connection;

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use interprocess::local_socket::ListenerOptions;
use interprocess::local_socket::traits::tokio::Listener as _;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::context::Context;
use super::{Node, Supervisor};
use crate::fault::Fault;
use crate::host::ToolOutput;
use crate::ids::{ChildId, random_hex};
use crate::launcher::Launch;
use crate::settings::{DECLARED, Settings};
use crate::socket::{self, Endpoint};

/// The names that the `ypi` program answers to, with and without the right to delegate.
const ALWAYS: [&str; 2] = ["rlm_cost", "rlm_sessions"];
const DELEGATING: [&str; 4] = ["rlm_query", "rlm_map", "rlm_cleanup", "ypi"];
/// How long a Pi that was started for one command waits for that command to connect.
const SERVE_WAIT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Door {
    address: OnceLock<String>,
    agents: Mutex<HashMap<String, ChildId>>,
    tickets: Mutex<HashMap<u32, Arc<Ticket>>>,
    numbered: AtomicU32,
    /// Connections that were ever opened, and those still open.
    connections: watch::Sender<(u64, u64)>,
    /// For each set of commands, the directory that holds them.
    dirs: Mutex<HashMap<Vec<&'static str>, PathBuf>>,
}

pub struct Ticket {
    /// What the command's environment sets.
    pub settings: Settings,
    pub stdin: Option<Arc<Context>>,
    pub stop: CancellationToken,
    pub started: watch::Sender<Option<Arc<Node>>>,
}

impl Door {
    pub fn ticket(&self, number: u32) -> Option<Arc<Ticket>> {
        self.tickets.lock().get(&number).cloned()
    }

    fn issue(&self, ticket: Arc<Ticket>) -> u32 {
        let number = self.numbered.fetch_add(1, Ordering::Relaxed);
        self.tickets.lock().insert(number, ticket);
        number
    }

    pub fn revoke(&self, token: &str) {
        self.agents.lock().remove(token);
    }
}

impl Supervisor {
    fn endpoint(self: &Arc<Self>, agent: &Node) -> Endpoint {
        let token = agent.token.get_or_init(|| {
            let token = random_hex(16);
            self.commands.agents.lock().insert(token.clone(), agent.id.clone());
            token
        });
        let address = self.commands.address.get_or_init(|| {
            let address = socket::address_in(&self.scratch.socket_dir());
            // The address is handed out anyway: a command then fails, instead of starting a Pi with fresh limits.
            if let Err(error) = self.listen(&address) {
                self.notify(format!("The shell commands cannot reach this Pi: {address}: {error}"));
            }
            address
        });
        Endpoint { address: address.clone(), token: token.clone() }
    }

    fn listen(self: &Arc<Self>, address: &str) -> io::Result<()> {
        self.scratch.open()?;
        crate::home::create_new_private_dir(&self.scratch.socket_dir())?;
        let listener = ListenerOptions::new().name(socket::name(address)?).create_tokio()?;
        let supervisor = self.clone();
        tokio::spawn(async move {
            while let Some(accepted) = supervisor.top.scope.stop.run_until_cancelled(listener.accept()).await
            {
                match accepted {
                    Ok(stream) => drop(tokio::spawn(supervisor.clone().converse(stream))),
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                }
            }
        });
        Ok(())
    }

    /// The variables of an agent's shell. The limits in it only inform: the supervisor holds the real ones.
    pub(super) fn shell_env(self: &Arc<Self>, agent: &Node) -> HashMap<String, Option<String>> {
        let Endpoint { address, token } = self.endpoint(agent);
        let path = |file: Option<&Context>| file.map(|file| file.path.to_string_lossy().into_owned());
        // A command reads these as wishes of its own, so those that Pi was started with must go.
        let settings =
            DECLARED.iter().filter_map(|declared| declared.variable).filter(|name| name.starts_with("RLM_"));
        let mut env: Vec<_> = settings.map(|name| (name, None)).collect();
        env.extend([
            (Launch::VARIABLE, None),
            (socket::ADDRESS, Some(address)),
            (socket::TOKEN, Some(token)),
            ("RLM_DEPTH", Some(agent.depth.to_string())),
            ("RLM_MAX_DEPTH", Some(self.max_depth_of(agent).to_string())),
            ("RLM_TRACE_ID", Some(self.run.to_string())),
            ("RLM_PROMPT_FILE", path(agent.prompt.as_ref())),
        ]);
        if !agent.is_top() {
            env.push(("CONTEXT", path(agent.context.as_deref())));
        }
        env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }

    fn max_depth_of(&self, agent: &Node) -> u32 {
        if agent.is_top() { self.settings().max_depth } else { agent.scope.max_depth }
    }

    /// The directory of the commands that this agent may use, if it has any.
    pub(super) fn command_dir(&self, agent: &Node) -> Result<Option<PathBuf>, Fault> {
        let helps = self.settings().shell_helper;
        let delegates = helps && agent.loadout.has("rlm_query") && agent.depth < self.max_depth_of(agent);
        let groups = [(helps, &ALWAYS[..]), (delegates, &DELEGATING)];
        let names: Vec<_> =
            groups.iter().filter(|(given, _)| *given).flat_map(|(_, it)| *it).copied().collect();
        if names.is_empty() {
            return Ok(None);
        }
        let mut dirs = self.commands.dirs.lock();
        if let Some(dir) = dirs.get(&names) {
            return Ok(Some(dir.clone()));
        }
        let make = || {
            let dir = self.scratch.open()?.join(format!("bin-{}", random_hex(3)));
            std::fs::create_dir(&dir)?;
            names
                .iter()
                .try_for_each(|name| crate::home::link_program(&self.session.binary, &dir.join(name)))?;
            Ok::<_, io::Error>(dir)
        };
        let dir = make().map_err(|error| Fault::new(format!("Cannot set up the shell commands: {error}")))?;
        dirs.insert(names, dir.clone());
        Ok(Some(dir))
    }

    /// The one tool call of a Pi that was started for a command: it lasts as long as that command.
    pub(super) async fn serve_one(self: &Arc<Self>) -> Result<ToolOutput, Fault> {
        use io::Write;
        let endpoint = serde_json::to_string(&self.endpoint(&self.top))?;
        writeln!(io::stdout(), "{}{endpoint}", socket::SERVING)?;
        let mut connections = self.commands.connections.subscribe();
        if tokio::time::timeout(SERVE_WAIT, connections.wait_for(|&(ever, _)| ever > 0)).await.is_ok() {
            drop(connections.wait_for(|&(_, open)| open == 0).await);
        }
        Ok(ToolOutput::new("", Value::Null))
    }
}
