//! Where an agent's call of a file tool or of the shell acts, and what the agent reads of its output.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Node, Supervisor, ToolUse, blocking};
use crate::fault::Fault;
use crate::home::expand_tilde;
use crate::ids::ChildId;
use crate::reduce::{ShellResult, Stats};
use crate::settings::Reduce;
use crate::shell::{self, Confinement};
use crate::workspace::{TURN, Workspace};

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
    /// Names a path in an agent's workspace as the gates know it: in the user's checkout.
    pub fn unmap(&self, agent: &ChildId, path: &str) -> Option<String> {
        let (node, checkout) = (self.node(agent).ok()?, self.pool.as_ref()?.repo().root());
        let inner = node.lineage().filter_map(|node| node.place.workspace()).find_map(|workspace| {
            expand_tilde(path).strip_prefix(workspace.root()).map(Path::to_owned).ok()
        })?;
        Some(checkout.join(inner).to_string_lossy().into_owned())
    }

    /// As `unmap`, for every path in a command line. `None` if it names no workspace.
    pub fn unmap_text(&self, agent: &ChildId, text: &str) -> Option<String> {
        let (node, checkout) = (self.node(agent).ok()?, self.pool.as_ref()?.repo().root().to_str()?);
        let roots = node.lineage().filter_map(|node| node.place.workspace()?.root().to_str());
        Some(roots.fold(text.to_owned(), |text, root| text.replace(root, checkout))).filter(|new| new != text)
    }

    /// Where a recursion tool finds the file or directory that `agent` calls `path`.
    pub(super) async fn path_for_read(&self, agent: &Node, path: &str) -> Result<PathBuf, Fault> {
        if self.is_own_file(Path::new(path)) {
            self.write_files_of(agent)?;
        }
        match self.files_seen_by(agent).await? {
            Some(workspace) => self.map_path(&workspace, path, false),
            None => Ok(self.session.cwd.join(expand_tilde(path))),
        }
    }

    pub(super) async fn placement(
        self: Arc<Self>,
        node: Arc<Node>,
        tool: ToolUse,
    ) -> Result<Placement, Fault> {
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
