//! What the supervisor asks of Pi, and what Pi tells it.
//!
//! A [`Host`] carries out [`Command`]s and decides nothing. In the product it is the TypeScript
//! adapter; in tests it is a script.

use std::path::PathBuf;

use futures::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::fault::Fault;
use crate::base::ids::ChildId;
use crate::budget::Model;

pub trait Host: Send + Sync {
    /// Sends the command at once and in order; the future only waits for its reply.
    fn send(&self, command: Command) -> BoxFuture<'static, Result<Value, Fault>>;
}

impl dyn Host {
    pub async fn ask<T: DeserializeOwned>(&self, command: Command) -> Result<T, Fault> {
        Ok(serde_json::from_value(self.send(command).await?)?)
    }

    /// Sends a command whose reply is of no interest.
    pub fn tell(&self, command: Command) {
        drop(self.send(command));
    }

    pub fn notify(&self, text: impl ToString) {
        self.tell(Command::Notify { text: text.to_string() });
    }
}

/// The host's number for a tool call in progress, whose context runs the tools of its children.
pub type Handle = u32;

#[derive(Debug, Serialize)]
#[serde(tag = "do", rename_all = "camelCase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub enum Command {
    /// Finds a model by Pi's patterns. Replies with a `Model`.
    Resolve { pattern: String, provider: Option<String>, thinking: String },
    /// Runs a child's session until it is idle, creating it from `setup` first. Replies with a `Reply`.
    Turn { child: ChildId, setup: Option<Box<Setup>>, message: String },
    /// Makes one model call for a map, with no session. Each message is a list of blocks. Replies with a `Reply`.
    Complete {
        child: ChildId,
        model: Model,
        system: String,
        messages: Vec<Vec<String>>,
        /// The cap that cut off the last attempt.
        outgrown: Option<u64>,
    },
    /// Puts a message into an agent's conversation. Replies with whether the agent took it.
    Send { agent: ChildId, text: String, wake: bool },
    /// Stops a child's requests and tools.
    Abort { child: ChildId },
    /// Ends a child's session. Replies once its tools have stopped.
    Close { child: ChildId },
    /// Runs a tool for an agent through the top agent's gates. Replies with a `ToolOutput`.
    Tool {
        agent: ChildId,
        /// Without one, the agent's latest shell call serves.
        call: Option<Handle>,
        name: String,
        args: Value,
        shell_call: Option<u32>,
        /// Only asks the gates. Another extension's `read` may hold a gate of its own, so it does run.
        dry: bool,
    },
    /// Runs a child's check as a call of its shell. Replies with a `CheckRun`.
    Check { child: ChildId, call: Handle, command: String },
    /// Replies with whether any other extension has a `tool_result` or `context` hook.
    HasHooks,
    /// Shows a text to those hooks as the result of a tool. Replies with what they leave of it.
    ApplyHooks { tool: &'static str, input: Value, text: String },
    /// Asks the user on behalf of an agent. Replies with a boolean.
    Confirm { agent: ChildId, title: String, message: String },
    /// Tells the user.
    Notify { text: String },
    /// Nothing needs this call's context any more.
    Release { call: Handle },
}

/// How to create a child's session.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Setup {
    pub call: Handle,
    pub model: Model,
    /// The tools that the model sees.
    pub declared: Vec<String>,
    /// The tools that only a script or a search reaches.
    pub hidden: Vec<String>,
    /// A section for Pi's system prompt, or with `bare` the whole of it.
    pub section: String,
    pub bare: bool,
    /// The start of the first message, which siblings may share. It is sent as a block of its own.
    pub opening: String,
    /// A file that goes with the first message, and its media type.
    pub image: Option<(PathBuf, &'static str)>,
    /// Continued if it exists.
    pub transcript: Option<PathBuf>,
    /// The agent whose conversation the child starts from.
    pub fork: Option<ChildId>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub enum Stop {
    Done,
    /// The output cap cut the answer off.
    Length,
    /// The input does not fit the window.
    Overflow,
    /// A gate or a failed tool ended the run.
    Blocked,
    /// An error that may pass.
    Transient,
    Error,
    #[default]
    Aborted,
    /// The meter let no request leave.
    Refused,
}

/// How a model's turn ended.
#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Reply {
    pub text: String,
    pub stop: Stop,
    pub error: Option<String>,
    /// For `Complete`: the cap that cut the answer off, if a higher one may help.
    #[cfg_attr(test, ts(optional))]
    pub outgrown: Option<u64>,
}

impl Reply {
    /// Whether a message of `bytes` bytes was too much for the window of `model`.
    pub fn overflowed(&self, model: &Model, bytes: usize) -> bool {
        self.stop == Stop::Overflow || (self.stop == Stop::Length && model.is_crowded_by(bytes))
    }
}

/// Who calls a tool, and what the top agent has at that moment.
#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Caller {
    pub agent: ChildId,
    pub call: Handle,
    /// Set when the call comes from a shell command.
    pub shell_call: Option<u32>,
    pub model: Option<Model>,
    pub tools: Vec<ToolFacts>,
    /// Changes with the top agent's system prompt.
    pub prompt_version: u32,
    /// Changes with each request of the calling agent.
    pub conversation_version: u32,
}

/// One of the top agent's tools.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ToolFacts {
    pub name: String,
    /// Declared to the model.
    pub active: bool,
    /// Reachable from other tools.
    pub callable: bool,
    pub read_only: bool,
    /// The extension that owns it, unless that is Pi or this one.
    pub owner: Option<String>,
    /// Whether it can be made to act in a workspace: a file tool that requires the parameter `path`, or
    /// a shell that can write where workspaces lie.
    pub placeable: bool,
}
