//! The tools that agents call, each in a folder with its declaration.
//!
//! The [`Dispatcher`] makes a [`Call`] of each request and hands it to its tool. `files` and `hooks` pass
//! what a tool reads through the user's gates and hooks. `builtin` is for Pi's own file tools and shell.

pub mod builtin;
mod call;
mod files;
mod hooks;
mod jobs;
mod map;
mod query;
mod read;
pub mod task;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use self::call::{Call, arguments};
use crate::agents::{Caller, ContextCopies, Handle, Supervisor};
use crate::base::fault::Fault;
use crate::base::home::Home;
use crate::base::ids::ChildId;
use crate::base::record::Record;
use crate::base::socket;
use crate::base::threads::catch_panic;
use crate::base::tool_output::ToolOutput;
use crate::text::reduce::Reducer;

/// The declarations of the tools that every session has, as JSON.
pub const DECLARATIONS: [&str; 4] = [
    include_str!("query/declaration.json"),
    include_str!("map/declaration.json"),
    include_str!("jobs/declaration.json"),
    include_str!("read/declaration.json"),
];

pub struct Dispatcher {
    pub supervisor: Arc<Supervisor>,
    pub reducer: Reducer,
    /// Tool calls in progress, with what each has started.
    calls: Mutex<HashMap<Handle, (CancellationToken, Option<ChildId>)>>,
    /// A fair queue for calls of `rlm_task`.
    task_calls: tokio::sync::Mutex<()>,
    copies: ContextCopies,
}

impl Dispatcher {
    pub fn new(supervisor: Arc<Supervisor>) -> Arc<Self> {
        let config = &supervisor.config;
        let reducer = Reducer::new(if config.keeps_transcripts {
            config.home.clone()
        } else {
            Home::new(config.scratch.path())
        });
        let (calls, task_calls, copies) = Default::default();
        Arc::new(Self { supervisor, reducer, calls, task_calls, copies })
    }

    pub async fn call(self: Arc<Self>, tool: String, args: Value, caller: Caller) -> ToolOutput {
        let (handle, is_command) = (caller.call, caller.shell_call.is_some());
        let output = catch_panic(async {
            let call = &Call::begin(&self, caller)?;
            match tool.as_str() {
                "rlm_query" => query::run(call, arguments(args)?).await,
                "rlm_map" => map::run(call, arguments(args)?).await,
                "rlm_jobs" => jobs::run(call, arguments(args)?).await,
                "rlm_read" => read::run(call, arguments(args)?).await,
                "rlm_task" => task::run(call, args).await,
                "rlm_serve" => self.serve_one_command().await,
                _ => Err(Fault::new(format!("There is no tool {tool}"))),
            }
        });
        let output = output.await;
        self.calls.lock().remove(&handle);
        output.flatten().unwrap_or_else(|fault| if is_command { fault.for_command() } else { fault }.into())
    }

    /// Stops what a call in progress waits for.
    pub fn cancel(&self, call: Handle) {
        if let Some((stop, _)) = self.calls.lock().get(&call) {
            stop.cancel();
        }
    }

    /// The record of the child or map that a call in progress has started.
    pub fn started_by(&self, call: Handle) -> Option<Record> {
        let id = self.calls.lock().get(&call)?.1.clone()?;
        Some(self.supervisor.tree.recent_job(&id)?.record())
    }

    /// The one tool call of a Pi that was started for a command: it lasts as long as that command.
    async fn serve_one_command(&self) -> Result<ToolOutput, Fault> {
        let Supervisor { shells, tree, .. } = &*self.supervisor;
        writeln!(
            std::io::stdout(),
            "{}{}",
            socket::SERVING,
            serde_json::to_string(&shells.endpoint(&tree.top))?
        )?;
        shells.wait_for_commands().await;
        Ok(ToolOutput::new("", Value::Null))
    }
}
