//! What an agent reads of a tool's output: reduced, and with notes on its workspace.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;

use crate::agents::TOP;
use crate::base::fault::Fault;
use crate::base::ids::ChildId;
use crate::base::settings::Reduce;
use crate::base::threads::blocking;
use crate::text::reduce::ShellResult;
use crate::tools::Dispatcher;

/// A tool's output as the model would read it.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ShellOutput {
    pub tool: String,
    pub command: Option<String>,
    pub exit_code: Option<i32>,
    pub text: String,
    pub full_output: Option<PathBuf>,
}

/// What the model should read in place of `output`, if anything.
pub async fn reduce(tools: Arc<Dispatcher>, agent: ChildId, output: ShellOutput) -> Option<String> {
    let whose = if agent.as_str() == TOP { Reduce::All } else { Reduce::Children };
    let is_reduced = tools.supervisor.config.settings().reduce >= whose;
    let node = tools.supervisor.tree.node(&agent).ok();
    let workspace = node.and_then(|node| node.lineage().find_map(|it| it.files.workspace().cloned()));
    if !is_reduced && workspace.is_none() {
        return None;
    }
    let changed = blocking(move || {
        // The full output may go there, and only an open directory is cleared away.
        tools.supervisor.config.scratch.open()?;
        let (text, exit_code, full_output) = (&output.text, output.exit_code, output.full_output.as_deref());
        let reduced = is_reduced.then(|| match &output.command {
            Some(command) => tools.reducer.shell(ShellResult { command, exit_code, text, full_output }),
            None => tools.reducer.listing(&output.tool, text),
        });
        let explained = workspace.zip(output.command.as_ref()).map(|(workspace, command)| {
            workspace.explain(command, &tools.supervisor.config.session.cwd, text, exit_code != Some(0))
        });
        Ok::<_, Fault>(match (reduced.flatten(), explained.filter(|notes| !notes.is_empty())) {
            (reduced, None) => reduced,
            (reduced, Some(notes)) => {
                Some(format!("{}\n{}", reduced.as_ref().unwrap_or(text).trim_end(), notes.join("\n")))
            }
        })
    });
    changed.await.ok().flatten()
}
