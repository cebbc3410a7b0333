//! The protocol between a shell command and the supervisor of the agent whose shell it runs in.
//!
//! The command sends its agent's token on one line and a [`Request`] on the next. Its standard
//! input may follow as frames: a four-byte big-endian length and that many bytes, ended by an empty
//! frame. The supervisor answers with a [`Response`] a line. Closing the connection cancels the work;
//! so does one more byte, after which the result still arrives.

pub mod client;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use interprocess::local_socket::{GenericFilePath, Name, ToFsName};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::ids::{ChildId, RunId};
use crate::base::record::{Record, Totals};
use crate::base::tool_output::ToolOutput;

/// The variables with which a command reaches its agent's supervisor.
pub const ADDRESS: &str = "YPI_SOCKET";
pub const TOKEN: &str = "YPI_TOKEN";

pub const MAX_REQUEST_BYTES: u64 = 256 << 20;
pub const MAX_FRAME_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "lowercase")]
pub enum Request {
    Call(Box<ToolCall>),
    Cost,
    /// Where the run is recorded. The answer waits until the store is up to date.
    Locate,
}

/// A call of `rlm_query`, `rlm_map` or `rlm_jobs`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolCall {
    pub tool: String,
    pub args: Value,
    /// The command's directory, from which the paths in `args` start.
    pub cwd: PathBuf,
    /// The command's `RLM_*` variables. They can lower limits and choose a model, nothing more.
    pub env: HashMap<String, String>,
    /// Whether frames of standard input follow. Unless they are empty, they are the context.
    pub stdin: bool,
    /// Whether the agent's shell has gone on without it. The agent still does not end before it does.
    pub detached: bool,
    /// Whether the result also goes to the agent as a message.
    pub notify: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Response {
    /// Sent when the child or map starts, and a few times a second after that.
    Progress(Box<Record>),
    Done(ToolOutput),
    Cost(Totals),
    Located(RunLocation),
}

/// Where an agent is recorded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunLocation {
    pub run: RunId,
    pub agent: ChildId,
    /// The directory in which the run started.
    pub cwd: PathBuf,
    pub store: PathBuf,
    /// Whether the limits cover the agent's own work: it is a child, or the top of a bounded run.
    pub bounded: bool,
}

/// Where a supervisor listens, and the secret that names one of its agents.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: String,
    pub token: String,
}

/// The start of the line on which a Pi that serves one command prints its [`Endpoint`] as JSON.
pub const SERVING: &str = "ypi serves ";

/// The address that goes with a supervisor's socket directory.
pub fn address_in(dir: &Path) -> String {
    if cfg!(windows) {
        format!(r"\\.\pipe\{}", dir.file_name().unwrap_or_default().display())
    } else {
        dir.join("socket").to_string_lossy().into_owned()
    }
}

pub fn name(address: &str) -> io::Result<Name<'_>> {
    address.to_fs_name::<GenericFilePath>()
}
