//! What happens before an agent's ordinary tool call: the user's command rules, and the limits of
//! the agent's own access.

use std::collections::BTreeMap;
use std::sync::Arc;

use regex::{Captures, Regex};
use serde::Deserialize;

use super::loadout::SEARCH;
use super::{Node, Placement, Supervisor};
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
    /// The tool is another extension's, and this call of it cannot be made to act in a workspace.
    pub loose: bool,
}

/// A call of any tool that takes a command line.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Attempt {
    pub tool: String,
    /// The line as the agent typed it, and as the user's `tool_call` hooks left it.
    pub typed: String,
    pub hooked: String,
}

impl Supervisor {
    /// Applies the settings `deny` and `ask` to a call. An error is the reason to block it.
    pub async fn judge(&self, attempt: &Attempt) -> Result<(), Fault> {
        let blocked = |cause: String| {
            Err(Fault::new(cause).with_fix("Do not work around it; tell the user if it is needed."))
        };
        let (rules, line) = (self.rules.as_ref().map_err(Fault::clone)?, &attempt.hooked);
        let lines = [&attempt.typed, line];
        let verdict = match attempt.tool.as_str() {
            "bash" => lines.map(|line| rules.judge(line)),
            "powershell" if !rules.is_empty() => {
                let cause = "The user's `deny` and `ask` rules cannot read PowerShell, so this tool is off";
                return Err(Fault::new(cause).with_fix("Use bash."));
            }
            // The `command` of another tool need not be a shell line, so doubt about one is no reason to ask.
            _ => lines.map(|line| rules.judge_certain(line)),
        };
        match verdict.into_iter().max().unwrap_or(Verdict::Allow) {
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

    /// The line that runs when the gates were shown `typed` with the checkout's paths for those of a
    /// workspace, and left it as `hooked`.
    pub fn remap(&self, typed: &str, hooked: &str) -> String {
        let Some(shown) = self.unmap_text(typed) else { return hooked.to_owned() };
        if hooked.contains(&shown) {
            return hooked.replacen(&shown, typed, 1);
        }
        // A hook changed the line within, so each word is put back by itself.
        let words = shell::parse(typed).commands.into_iter().flat_map(|command| {
            command.words.into_iter().chain(command.redirects.into_iter().map(|redirect| redirect.target))
        });
        let known: BTreeMap<_, _> =
            words.filter_map(|word| Some((self.unmap_text(&word.text)?, word.text))).collect();
        let any = known.keys().rev().map(|word| regex::escape(word)).collect::<Vec<_>>().join("|");
        let Some(any) = Regex::new(&any).ok().filter(|_| !known.is_empty()) else { return hooked.to_owned() };
        any.replace_all(hooked, |found: &Captures<'_>| known[&found[0]].clone()).into_owned()
    }

    /// `typed` is the command before the user's `tool_call` hooks changed it. Both must be allowed.
    pub async fn place(
        self: Arc<Self>,
        agent: ChildId,
        mut tool: ToolUse,
        typed: Option<String>,
    ) -> Result<Placement, Fault> {
        let node = self.node(&agent)?;
        let name = tool.tool.clone();
        let is_confined = node.lineage().any(|it| it.loadout.isolated)
            || (self.launch.checkout.is_some() && name != "read");
        if tool.loose && !SEARCH.contains(&name.as_str()) && is_confined {
            return Err(Fault::new(format!(
                "Another extension has taken over {name}, which cannot be confined to this agent's files"
            )));
        }
        if let Some((typed, hooked)) =
            typed.zip(tool.command.as_ref()).filter(|(typed, hooked)| typed != *hooked)
        {
            if shell::only_wraps(&typed, hooked) {
                tool.command = Some(typed);
            } else {
                let as_typed = ToolUse { tool: name, path: None, command: Some(typed), loose: tool.loose };
                self.clone().allow(node.clone(), as_typed).await?;
            }
        }
        self.allow(node, tool).await
    }

    async fn allow(self: Arc<Self>, node: Arc<Node>, tool: ToolUse) -> Result<Placement, Fault> {
        if let Some(command) = tool.command.as_deref().filter(|_| node.loadout.access == Access::Read) {
            shell::check_read_only(command, true)?;
        }
        self.placement(node, tool).await
    }
}
