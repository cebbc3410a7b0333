//! What happens around an agent's ordinary tool calls: the user's command rules before them, the
//! place where they act, and the reduction of their output afterwards.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::loadout::SEARCH;
use super::{Node, Supervisor, blocking};
use crate::fault::Fault;
use crate::home::expand_tilde;
use crate::host::Command;
use crate::ids::ChildId;
use crate::record::Access;
use crate::reduce::{ShellResult, Stats};
use crate::settings::Reduce;
use crate::shell::{self, Confinement, Verdict};
use crate::workspace::{TURN, Workspace};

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

/// Where that call acts.
#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Placement {
    pub cwd: PathBuf,
    pub path: Option<PathBuf>,
    /// Variables for the shell; null removes one.
    pub env: HashMap<String, Option<String>>,
    /// A directory to put first on the shell's PATH.
    pub bin: Option<PathBuf>,
}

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

    /// Names a path in an agent's workspace as the gates know it: in the user's checkout.
    pub fn unmap(&self, agent: &ChildId, path: &str) -> Option<String> {
        let (node, checkout) = (self.node(agent).ok()?, self.pool.as_ref()?.repo().root());
        let inner = node.lineage().filter_map(|node| node.place.workspace()).find_map(|workspace| {
            expand_tilde(path).strip_prefix(workspace.root()).map(Path::to_owned).ok()
        })?;
        Some(checkout.join(inner).to_string_lossy().into_owned())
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
        let workspace = self.files_of(&node).await?;
        let env = if tool.command.is_some() { self.shell_env(&node) } else { HashMap::new() };
        blocking(move || self.locate(&node, &tool, workspace.as_deref(), env)).await
    }

    fn locate(
        &self,
        node: &Node,
        tool: &ToolUse,
        workspace: Option<&Workspace>,
        mut env: HashMap<String, Option<String>>,
    ) -> Result<Placement, Fault> {
        let is_shell = tool.command.is_some();
        if is_shell || tool.path.as_deref().is_some_and(|path| self.is_own_file(&expand_tilde(path))) {
            self.write_files_of(node)?;
        }
        // A repository that cannot be opened has no workspaces to race with.
        let turn = self.pool.as_ref().filter(|_| is_shell).and_then(|pool| pool.turn_file().ok()?);
        let bin = if is_shell { self.command_dir(node, turn.is_some())? } else { None };
        env.extend(turn.map(|file| (TURN.to_owned(), Some(file.to_string_lossy().into_owned()))));
        if let (Some(command), Some(checkout)) = (&tool.command, &self.launch.checkout) {
            let cwd = &self.session.cwd;
            let own = workspace
                .map(Workspace::root)
                .or(self.pool.as_ref().map(|pool| pool.repo().root()))
                .unwrap_or(cwd);
            shell::check_isolated(
                command,
                &Confinement { checkout, workspace: own, cwd: workspace.map_or(cwd, Workspace::root) },
            )?;
        }
        let (Some(workspace), Some(pool)) = (workspace, &self.pool) else {
            return Ok(Placement { cwd: self.session.cwd.clone(), path: None, env, bin });
        };
        if tool.loose && !SEARCH.contains(&tool.tool.as_str()) {
            let name = &tool.tool;
            return Err(Fault::new(format!(
                "Another extension has taken over {name}, which cannot be confined to this child's files"
            )));
        }
        let cwd = workspace.dir_for(&self.session.cwd)?;
        if let Some(command) = &tool.command {
            shell::check_isolated(
                command,
                &Confinement { checkout: pool.repo().root(), workspace: workspace.root(), cwd: &cwd },
            )?;
            if node.loadout.isolated {
                workspace.prepare_shell()?;
            }
            env.extend(workspace.env());
        }
        let writes = matches!(tool.tool.as_str(), "edit" | "write");
        let path = tool.path.as_deref().map(|path| self.map_path(workspace, path, writes)).transpose()?;
        Ok(Placement { cwd, path, env, bin })
    }

    /// Makes `$CONTEXT` and `$RLM_PROMPT_FILE` exist, now that something may look at them.
    pub(super) fn write_files_of(&self, node: &Node) -> Result<(), Fault> {
        node.context
            .as_deref()
            .into_iter()
            .chain(&node.prompt)
            .try_for_each(|file| file.file(&self.scratch).map(drop))
    }

    /// A context or a saved output. The checkout may contain the product's directory, or lie inside it.
    pub(super) fn is_own_file(&self, path: &Path) -> bool {
        path.starts_with(self.scratch.path()) || path.starts_with(self.home.path().join("outputs"))
    }

    pub(super) fn map_path(&self, workspace: &Workspace, path: &str, writes: bool) -> Result<PathBuf, Fault> {
        let path = self.session.cwd.join(expand_tilde(path));
        Ok(match writes {
            true => workspace.map_for_write(&path)?,
            false if self.is_own_file(&path) => path,
            false => workspace.map_for_read(&path),
        })
    }

    /// What the model should read in place of `output`, if anything.
    pub async fn reduce(self: Arc<Self>, agent: ChildId, output: ShellOutput) -> Option<String> {
        let whose = if agent.as_str() == super::TOP { Reduce::All } else { Reduce::Children };
        if self.settings().reduce < whose {
            return None;
        }
        let reduced = blocking(move || {
            // The full output may go there, and only an open directory is cleared away.
            self.scratch.open()?;
            let (text, exit_code, full_output) =
                (&output.text, output.exit_code, output.full_output.as_deref());
            Ok::<_, Fault>(match &output.command {
                Some(command) => self.reducer.shell(ShellResult { command, exit_code, text, full_output }),
                None => self.reducer.listing(&output.tool, text),
            })
        });
        reduced.await.ok().flatten()
    }

    pub fn reduction(&self) -> (Reduce, Stats) {
        (self.settings().reduce, self.reducer.stats())
    }
}
