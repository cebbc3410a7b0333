//! The protocol between a shell command and the supervisor of the agent whose shell it runs in.
//!
//! The command sends its agent's token on one line and a [`Request`] on the next. Its standard
//! input may follow as frames: a four-byte big-endian length and that many bytes, ended by an empty
//! frame. The supervisor answers with a [`Response`] a line. Closing the connection cancels the work.

pub mod client;

use std::collections::HashMap;
use std::io;

use interprocess::local_socket::{GenericFilePath, Name, ToFsName};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::host::ToolOutput;
use crate::record::{Record, Totals};

/// The variables that lead a command to its agent.
pub const ADDRESS: &str = "YPI_SOCKET";
pub const TOKEN: &str = "YPI_TOKEN";

pub const MAX_REQUEST_BYTES: u64 = 256 << 20;
pub const MAX_FRAME_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "lowercase")]
pub enum Request {
    Call(Box<ToolCall>),
    Cost,
}

/// A call of `rlm_query`, `rlm_map` or `rlm_jobs`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ToolCall {
    pub tool: String,
    /// Paths are absolute, or relative to the agent's directory.
    pub args: Value,
    /// The command's `RLM_*` variables. They can lower limits and choose a model, nothing more.
    pub env: HashMap<String, String>,
    /// Whether frames of standard input follow. Unless they are empty, they are the context.
    pub stdin: bool,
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
}

/// Where a supervisor listens, and the secret that names one of its agents.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: String,
    pub token: String,
}

/// The start of the line on which a Pi that serves one command prints its [`Endpoint`] as JSON.
pub const SERVING: &str = "ypi serves ";

pub fn name(address: &str) -> io::Result<Name<'_>> {
    address.to_fs_name::<GenericFilePath>()
}
