//! Where an agent's call of a file tool or of the shell acts, and what the agent reads of its output.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::isolation::View;
use super::{Node, Supervisor, ToolUse, blocking};
use crate::fault::Fault;
use crate::home::expand_tilde;
use crate::ids::ChildId;
use crate::reduce::{ShellResult, Stats};
use crate::settings::Reduce;
use crate::shell::{self, Confinement};
use crate::workspace::{ENTER, Workspace};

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
    /// A program and its first arguments, which take a shell and a command, and run that in the workspace's environment.
    pub launcher: Option<Vec<String>>,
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
    /// Names a path in a workspace as the gates know it: in the user's checkout.
    pub fn unmap(&self, path: &str) -> Option<String> {
        self.unmap_text(&expand_tilde(path).to_string_lossy())
    }

    /// As `unmap`, for every path in a command line. `None` if it names no workspace.
    pub fn unmap_text(&self, text: &str) -> Option<String> {
        self.pool.as_ref()?.unmap(text)
    }

    /// Where a recursion tool finds the file or directory that `agent` calls `path`.
    pub(super) async fn path_for_read(&self, agent: &Node, path: &str) -> Result<PathBuf, Fault> {
        let path = self.session.cwd.join(expand_tilde(path));
        if self.is_own_file(&path) {
            return self.write_files_of(agent).map(|()| path);
        }
        let (view, named) = (self.view_so_far(agent).await?, path.clone());
        if matches!(view, View::Checkout) {
            return Ok(path);
        }
        let found = blocking(move || view.map_for_read(&named)).await?;
        if let Some(file) = found.filter(|found| found.is_file()) {
            return Ok(file);
        }
        // A map reads a directory or a pattern over a long time, so it needs a tree that stays as it is.
        let Some(workspace) = self.workspace_seen_by(agent).await? else { return Ok(path) };
        blocking(move || workspace.fill().and_then(|()| workspace.map_for_read(&path))).await
    }

    pub(super) async fn placement(
        self: Arc<Self>,
        node: Arc<Node>,
        tool: ToolUse,
    ) -> Result<Placement, Fault> {
        if let Some(command) = tool.command {
            let (workspace, env) = (self.files_of(&node).await?, self.shell_env(&node));
            return blocking(move || self.place_command(&node, &command, workspace.as_deref(), env)).await;
        }
        let (cwd, writes) = (self.session.cwd.clone(), matches!(tool.tool.as_str(), "edit" | "write"));
        let path = cwd.join(expand_tilde(tool.path.as_deref().unwrap_or(".")));
        let at = |cwd, path| Placement { cwd, path, env: HashMap::new(), bin: None, launcher: None };
        if self.is_own_file(&path) {
            let (supervisor, agent) = (self.clone(), node.clone());
            blocking(move || supervisor.write_files_of(&agent)).await?;
            if !writes {
                return Ok(at(cwd, None));
            }
        }
        if !writes && let View::Snapshot(snapshot) = self.view_of(&node).await? {
            let (cwd, path) = (cwd.clone(), path.clone());
            let find =
                move || snapshot.map_for_read(&path).and_then(|found| Ok((snapshot.dir_for(&cwd)?, found)));
            if let (cwd, Some(path)) = blocking(find).await? {
                return Ok(at(cwd, Some(path)));
            }
        }
        let Some(workspace) = self.files_of(&node).await? else { return Ok(at(cwd, None)) };
        blocking(move || {
            let path = if writes { workspace.map_for_write(&path) } else { workspace.map_for_read(&path) }?;
            workspace.dir_for(&cwd).map(|cwd| at(cwd, Some(path)))
        })
        .await
    }

    fn place_command(
        &self,
        node: &Node,
        command: &str,
        workspace: Option<&Workspace>,
        env: HashMap<String, Option<String>>,
    ) -> Result<Placement, Fault> {
        self.write_files_of(node)?;
        let bin = self.command_dir(node)?;
        let Some(workspace) = workspace else {
            return Ok(Placement { cwd: self.session.cwd.clone(), path: None, env, bin, launcher: None });
        };
        let cwd = workspace.map(&self.session.cwd);
        let own_checkout = self.pool.as_ref().map(|pool| pool.repo().root());
        // The checkout of a worker's Pi is the worker's own workspace.
        let own_checkout = own_checkout.filter(|root| *root != workspace.root());
        for checkout in self.launch.checkout.as_deref().into_iter().chain(own_checkout) {
            shell::check_isolated(
                command,
                &Confinement { checkout, workspace: workspace.root(), cwd: &cwd },
            )?;
        }
        // A child without its files must not go on.
        workspace.fill().map_err(Fault::from).inspect_err(|fault| node.fail(fault.clone()))?;
        workspace.prepare_shell(&|| node.scope.ended().is_some())?;
        workspace.prepare_line(command)?;
        let launcher = [&self.session.binary, Path::new(ENTER), &workspace.environment_file()];
        let launcher = launcher.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        Ok(Placement {
            cwd: workspace.dir_for(&self.session.cwd)?,
            path: None,
            env,
            bin,
            launcher: Some(launcher),
        })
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

    /// What the model should read in place of `output`, if anything.
    pub async fn reduce(self: Arc<Self>, agent: ChildId, output: ShellOutput) -> Option<String> {
        let whose = if agent.as_str() == super::TOP { Reduce::All } else { Reduce::Children };
        let is_reduced = self.settings().reduce >= whose;
        let node = self.node(&agent).ok();
        let workspace = node.and_then(|node| node.lineage().find_map(|it| it.place.workspace().cloned()));
        if !is_reduced && workspace.is_none() {
            return None;
        }
        let changed = blocking(move || {
            // The full output may go there, and only an open directory is cleared away.
            self.scratch.open()?;
            let (text, exit_code, full_output) =
                (&output.text, output.exit_code, output.full_output.as_deref());
            let reduced = is_reduced.then(|| match &output.command {
                Some(command) => self.reducer.shell(ShellResult { command, exit_code, text, full_output }),
                None => self.reducer.listing(&output.tool, text),
            });
            let explained = workspace.zip(output.command.as_ref()).map(|(workspace, command)| {
                workspace.explain(command, &self.session.cwd, text, exit_code != Some(0))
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

    pub fn reduction(&self) -> (Reduce, Stats) {
        (self.settings().reduce, self.reducer.stats())
    }
}
