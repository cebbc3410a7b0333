//! What an agent's shell needs to call back: its variables, the `rlm_*` commands, and the socket that they lead to.
//!
//! A command is carried out as a tool call of its agent, so the same gates and limits hold. What a
//! tool call cannot carry waits in a [`ShellCall`].

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use interprocess::local_socket::ListenerOptions;
use interprocess::local_socket::tokio::Listener;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::context::Context;
use super::host::Host;
use super::{Config, Node};
use crate::base::fault::Fault;
use crate::base::home;
use crate::base::ids::{ChildId, random_hex};
use crate::base::launch::Launch;
use crate::base::settings::{DECLARED, Settings};
use crate::base::socket::{self, Endpoint};

/// The names that the `ypi` program answers to, with and without the right to delegate.
const ALWAYS: [&str; 2] = ["rlm_cost", "rlm_sessions"];
const DELEGATING: [&str; 4] = ["rlm_query", "rlm_map", "rlm_cleanup", "ypi"];
/// How long a Pi that was started for one command waits for that command to connect.
const SERVE_WAIT: Duration = Duration::from_secs(30);

pub struct Shells {
    config: Arc<Config>,
    host: Arc<dyn Host>,
    state: State,
}

#[derive(Default)]
struct State {
    address: OnceLock<String>,
    /// The socket, from when it is opened until the server takes it.
    listener: watch::Sender<Option<Listener>>,
    agents: Mutex<HashMap<String, ChildId>>,
    shell_calls: Mutex<HashMap<u32, Arc<ShellCall>>>,
    numbered: AtomicU32,
    /// Connections that were ever opened, and those still open.
    connections: watch::Sender<(u64, u64)>,
    /// For each set of commands, the directory that holds them.
    dirs: Mutex<HashMap<Vec<&'static str>, PathBuf>>,
}

pub struct ShellCall {
    /// What the command's environment sets.
    pub settings: Settings,
    pub stdin: Option<Arc<Context>>,
    pub stop: CancellationToken,
    pub started: watch::Sender<Option<Arc<Node>>>,
}

impl Shells {
    pub(super) fn new(config: Arc<Config>, host: Arc<dyn Host>) -> Self {
        Self { config, host, state: State::default() }
    }

    /// Resolves once a shell needs the socket.
    pub async fn take_listener(&self) -> Option<Listener> {
        self.state.listener.subscribe().wait_for(Option::is_some).await.map(drop).ok()?;
        self.state.listener.send_replace(None)
    }

    pub fn count_connection(&self, is_opened: bool) {
        self.state.connections.send_modify(|(ever, open)| {
            (*ever, *open) = (*ever + u64::from(is_opened), if is_opened { *open + 1 } else { *open - 1 })
        });
    }

    /// Waits for a first command to connect, and then for all to end.
    pub async fn wait_for_commands(&self) {
        let mut connections = self.state.connections.subscribe();
        if tokio::time::timeout(SERVE_WAIT, connections.wait_for(|&(ever, _)| ever > 0)).await.is_ok() {
            drop(connections.wait_for(|&(_, open)| open == 0).await);
        }
    }

    pub fn agent_with(&self, token: &str) -> Option<ChildId> {
        self.state.agents.lock().get(token).cloned()
    }

    pub fn remove_shell_call(&self, number: u32) {
        self.state.shell_calls.lock().remove(&number);
    }

    pub fn shell_call(&self, number: u32) -> Option<Arc<ShellCall>> {
        self.state.shell_calls.lock().get(&number).cloned()
    }

    pub fn add_shell_call(&self, shell_call: Arc<ShellCall>) -> u32 {
        let number = self.state.numbered.fetch_add(1, Ordering::Relaxed);
        self.state.shell_calls.lock().insert(number, shell_call);
        number
    }

    pub fn revoke(&self, token: &str) {
        self.state.agents.lock().remove(token);
    }

    pub fn endpoint(&self, agent: &Node) -> Endpoint {
        let token = agent.token.get_or_init(|| {
            let token = random_hex(16);
            self.state.agents.lock().insert(token.clone(), agent.id.clone());
            token
        });
        let address = self.state.address.get_or_init(|| {
            let address = socket::address_in(&self.config.scratch.socket_dir());
            // The address is handed out anyway: a command then fails, instead of starting a Pi with fresh limits.
            if let Err(error) = self.listen(&address) {
                self.host.notify(format!("The shell commands cannot reach this Pi: {address}: {error}"));
            }
            address
        });
        Endpoint { address: address.clone(), token: token.clone() }
    }

    fn listen(&self, address: &str) -> io::Result<()> {
        self.config.scratch.open()?;
        home::create_new_private_dir(&self.config.scratch.socket_dir())?;
        self.state
            .listener
            .send_replace(Some(ListenerOptions::new().name(socket::name(address)?).create_tokio()?));
        Ok(())
    }

    /// The variables of an agent's shell. The limits in it only inform: the supervisor holds the real ones.
    pub fn shell_env(&self, agent: &Node) -> HashMap<String, Option<String>> {
        let Endpoint { address, token } = self.endpoint(agent);
        let path = |file: Option<&Context>| file.map(|file| file.path.to_string_lossy().into_owned());
        // A command reads these as its own settings, so those that Pi was started with are removed.
        let settings =
            DECLARED.iter().filter_map(|declared| declared.variable).filter(|name| name.starts_with("RLM_"));
        let mut env: Vec<_> = settings.map(|name| (name, None)).collect();
        env.extend([
            (Launch::VARIABLE, None),
            (socket::ADDRESS, Some(address)),
            (socket::TOKEN, Some(token)),
            ("RLM_DEPTH", Some(agent.depth.to_string())),
            ("RLM_MAX_DEPTH", Some(self.config.max_depth_of(agent).to_string())),
            ("RLM_TRACE_ID", Some(self.config.run.to_string())),
            ("RLM_PROMPT_FILE", path(agent.prompt.as_ref())),
        ]);
        if !agent.is_top() {
            let left = agent.scope.deadline.map(|(at, _)| (at - tokio::time::Instant::now()).as_secs() + 1);
            env.extend([
                ("CONTEXT", path(agent.context.as_deref())),
                ("RLM_PROVIDER", Some(agent.model.provider.clone())),
                ("RLM_MODEL", Some(agent.model.id.clone())),
                ("RLM_TIMEOUT", left.map(|seconds| seconds.to_string())),
            ]);
        }
        env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }

    /// The directory of the commands that this agent may use, if it has any.
    pub fn command_dir(&self, agent: &Node) -> Result<Option<PathBuf>, Fault> {
        let helps = self.config.settings().shell_helper;
        let delegates =
            helps && agent.tool_set.has("rlm_query") && agent.depth < self.config.max_depth_of(agent);
        let groups = [(helps, &ALWAYS[..]), (delegates, &DELEGATING)];
        let names: Vec<_> =
            groups.iter().filter(|(given, _)| *given).flat_map(|(_, it)| *it).copied().collect();
        if names.is_empty() {
            return Ok(None);
        }
        let mut dirs = self.state.dirs.lock();
        if let Some(dir) = dirs.get(&names) {
            return Ok(Some(dir.clone()));
        }
        let make = || {
            let dir = self.config.scratch.open()?.join(format!("bin-{}", random_hex(3)));
            std::fs::create_dir(&dir)?;
            names
                .iter()
                .try_for_each(|name| home::link_program(&self.config.session.binary, &dir.join(name)))?;
            Ok::<_, io::Error>(dir)
        };
        let dir = make().map_err(|error| Fault::new(format!("Cannot set up the shell commands: {error}")))?;
        dirs.insert(names, dir.clone());
        Ok(Some(dir))
    }
}
