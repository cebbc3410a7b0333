//! Files that a recursion tool reads on an agent's behalf, and the tool `rlm_read`. The user's gates
//! see each of them as a call of `read`.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::blocking;
use super::call::Call;
use crate::fault::Fault;
use crate::host::ToolOutput;
use crate::outline;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Read {
    path: String,
    symbol: Option<String>,
}

impl Call {
    /// Asks the user's gates whether the caller may `read` this path, since a recursion tool is
    /// about to read it on the caller's behalf.
    pub async fn may_read(&self, path: &str) -> Result<(), Fault> {
        let path = self.supervisor.unmap(&self.agent.id, path).unwrap_or_else(|| path.to_owned());
        if !self.can_call("read") && !self.can_call("bash") {
            return Err(Fault::new(format!("Cannot read {path}: this agent has no tool that reads files")));
        }
        if !self.can_call("read") {
            return Ok(());
        }
        match self.through_gates("read", json!({ "path": path, "limit": 1 }), true).await? {
            output if output.is_error => Err(Fault::new(format!("Cannot read {path}: {}", output.text))),
            _ => Ok(()),
        }
    }

    /// Where the caller's `path` really is.
    pub async fn locate(&self, path: &str) -> Result<PathBuf, Fault> {
        self.supervisor.path_for_read(&self.agent, path).await
    }

    /// `locate`, once the gates agree.
    pub async fn readable(&self, path: &str) -> Result<PathBuf, Fault> {
        self.may_read(path).await?;
        self.locate(path).await
    }

    pub async fn read(self: Arc<Self>, Read { path, symbol }: Read) -> Result<ToolOutput, Fault> {
        let real = self.readable(&path).await?;
        let runtime = tokio::runtime::Handle::current();
        let gate = Box::new(move |file: &str| {
            let verdict = runtime.block_on(self.scope.within(self.may_read(file)));
            verdict.map_err(Fault::from).flatten().map_err(|fault| fault.to_string())
        });
        let text = blocking(move || outline::read_gated(&real, &path, symbol.as_deref(), gate)).await?;
        Ok(ToolOutput::new(&text, json!({ "text": text })))
    }
}
