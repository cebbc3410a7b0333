//! What happens before an agent's ordinary tool call: the user's command rules, and the limits of
//! the agent's own access.

use std::sync::Arc;

use serde::Deserialize;

use super::loadout::SEARCH;
use super::{Placement, Supervisor};
use crate::fault::Fault;
use crate::host::Command;
use crate::ids::ChildId;
use crate::record::Access;
use crate::shell::{self, Verdict};

/// A call of a file tool or of the shell, after the gates have let it pass.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ToolUse {
    pub tool: String,
    pub path: Option<String>,
    pub command: Option<String>,
    /// Another extension has taken the tool over since the child started, and this call names no path.
    pub loose: bool,
}

impl Supervisor {
    /// Applies the settings `deny` and `ask` to a shell line. An error is the reason to block it.
    pub async fn judge(&self, line: &str) -> Result<(), Fault> {
        let blocked = |cause: String| {
            Err(Fault::new(cause).with_fix("Do not work around it; tell the user if it is needed."))
        };
        match self.rules.as_ref().map_err(Fault::clone)?.judge(line) {
            Verdict::Allow => Ok(()),
            Verdict::Deny { pattern, command } => {
                blocked(format!("The user's rule `{pattern}` denies `{command}`"))
            }
            Verdict::Ask { pattern, command } if self.session.has_ui => {
                let question = Command::Confirm {
                    title: format!("Run a command that matches `{pattern}`?"),
                    message: line.to_owned(),
                };
                if self.ask(question).await? {
                    Ok(())
                } else {
                    blocked(format!("The user declined `{command}`"))
                }
            }
            Verdict::Ask { .. } if self.settings().allow_unasked => Ok(()),
            Verdict::Ask { pattern, command } => blocked(format!(
                "The user's rule `{pattern}` asks before `{command}`, and nobody is here to answer"
            )),
        }
    }

    /// Notes the tool that a child is running, for the UI.
    pub fn doing(&self, agent: &ChildId, activity: Option<String>) {
        if let Ok(node) = self.node(agent) {
            node.record.lock().activity = activity.as_deref().map(super::child::headline);
        }
    }

    pub async fn place(self: Arc<Self>, agent: ChildId, tool: ToolUse) -> Result<Placement, Fault> {
        let node = self.node(&agent)?;
        if let Some(command) = tool.command.as_deref().filter(|_| node.loadout.access == Access::Read) {
            shell::check_read_only(command, true)?;
        }
        if tool.loose && !SEARCH.contains(&tool.tool.as_str()) && node.lineage().any(|it| it.loadout.isolated)
        {
            let name = &tool.tool;
            return Err(Fault::new(format!(
                "Another extension has taken over {name}, which cannot be confined to this child's files"
            )));
        }
        self.placement(node, tool).await
    }
}
