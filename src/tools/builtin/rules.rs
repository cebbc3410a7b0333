//! Applies the user's settings `deny` and `ask` to a command.

use serde::Deserialize;

use crate::agents::{Command, Supervisor};
use crate::base::fault::Fault;
use crate::base::ids::ChildId;
use crate::text::shell::Verdict;

/// A call of any tool that takes a command line.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct CommandCall {
    pub agent: ChildId,
    pub tool: String,
    /// The line as the agent typed it, and as the user's `tool_call` hooks left it.
    pub typed: String,
    pub hooked: String,
}

fn blocked(cause: String) -> Result<(), Fault> {
    Err(Fault::new(cause).with_fix("Do not work around it; tell the user if it is needed."))
}

/// Refuses a check that a `deny` rule will block when it is run.
pub fn refuse_denied(supervisor: &Supervisor, line: &str) -> Result<(), Fault> {
    match supervisor.config.rules.as_ref().map_err(Fault::clone)?.judge(line) {
        Verdict::Deny { pattern, command } => {
            Err(Fault::new(format!("The rule `{pattern}` denies `{command}`"))
                .with_fix("Choose another check."))
        }
        Verdict::Ask { .. } | Verdict::Allow => Ok(()),
    }
}

/// Applies the settings `deny` and `ask` to a call. An error is the reason to block it.
pub async fn judge(supervisor: &Supervisor, attempt: &CommandCall) -> Result<(), Fault> {
    let (rules, line) = (supervisor.config.rules.as_ref().map_err(Fault::clone)?, &attempt.hooked);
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
        Verdict::Ask { pattern, command } if supervisor.config.session.has_ui => {
            let question = Command::Confirm {
                agent: attempt.agent.clone(),
                title: format!("Run a command that matches `{pattern}`?"),
                message: line.to_owned(),
            };
            if supervisor.host.ask(question).await? {
                Ok(())
            } else {
                blocked(format!("The user declined `{command}`"))
            }
        }
        Verdict::Ask { .. } if supervisor.config.settings().allow_unasked => Ok(()),
        Verdict::Ask { pattern, command } => blocked(format!(
            "The user's rule `{pattern}` asks before `{command}`, and nobody is here to answer"
        )),
    }
}
