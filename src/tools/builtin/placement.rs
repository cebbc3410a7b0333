//! Where an agent's call of a file tool or of the shell acts.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};

use crate::agents::{Node, SEARCH, Supervisor, View};
use crate::base::fault::Fault;
use crate::base::home::expand_path;
use crate::base::ids::ChildId;
use crate::base::record::Access;
use crate::base::threads::blocking;
use crate::text::shell::{self, Confinement};
use crate::workspace::{ENTER, Workspace};

/// A call of a file tool or of the shell, after the gates have let it pass.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ToolUse {
    pub tool: String,
    pub path: Option<String>,
    pub command: Option<String>,
    /// The tool is another extension's, and this call of it cannot be made to act in a workspace.
    pub unplaceable: bool,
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
    /// A program and its first arguments, which take a shell and a command, and run that in the workspace's environment.
    pub launcher: Option<Vec<String>>,
    /// The seconds that a command may take if it names no timeout of its own.
    pub timeout: Option<f64>,
}

/// The line that runs when the gates were shown `typed` with the checkout's paths for those of a
/// workspace, and left it as `hooked`.
pub fn remap(supervisor: &Supervisor, typed: &str, hooked: &str) -> String {
    let Some(shown) = supervisor.isolation.unmap_text(typed) else { return hooked.to_owned() };
    if hooked.contains(&shown) {
        return hooked.replacen(&shown, typed, 1);
    }
    // A hook changed the line within, so each word is put back by itself.
    let words = shell::parse(typed).commands.into_iter().flat_map(|command| {
        command.words.into_iter().chain(command.redirects.into_iter().map(|redirect| redirect.target))
    });
    let known: BTreeMap<_, _> =
        words.filter_map(|word| Some((supervisor.isolation.unmap_text(&word.text)?, word.text))).collect();
    let any = known.keys().rev().map(|word| regex::escape(word)).collect::<Vec<_>>().join("|");
    let Some(any) = Regex::new(&any).ok().filter(|_| !known.is_empty()) else { return hooked.to_owned() };
    any.replace_all(hooked, |found: &Captures<'_>| known[&found[0]].clone()).into_owned()
}

/// `typed` is the command before the user's `tool_call` hooks changed it. Both must be allowed.
pub async fn place(
    supervisor: Arc<Supervisor>,
    agent: ChildId,
    mut tool: ToolUse,
    typed: Option<String>,
) -> Result<Placement, Fault> {
    let node = supervisor.tree.node(&agent)?;
    let name = tool.tool.clone();
    let is_confined = node.lineage().any(|it| it.files.is_isolated())
        || (supervisor.config.launch.checkout.is_some() && name != "read");
    if tool.unplaceable && !SEARCH.contains(&name.as_str()) && is_confined {
        return Err(Fault::new(format!(
            "Another extension has taken over {name}, which cannot be confined to this agent's files"
        )));
    }
    if let Some((typed, hooked)) = typed.zip(tool.command.as_ref()).filter(|(typed, hooked)| typed != *hooked)
    {
        if shell::only_wraps(&typed, hooked) {
            tool.command = Some(typed);
        } else {
            let as_typed =
                ToolUse { tool: name, path: None, command: Some(typed), unplaceable: tool.unplaceable };
            placement(supervisor.clone(), node.clone(), as_typed).await?;
        }
    }
    placement(supervisor, node, tool).await
}

async fn placement(supervisor: Arc<Supervisor>, node: Arc<Node>, tool: ToolUse) -> Result<Placement, Fault> {
    if let Some(command) = tool.command {
        if node.tool_set.access == Access::Read {
            shell::check_read_only(&command, true)?;
        }
        let (workspace, env) =
            (supervisor.isolation.files_of(&node).await?, supervisor.shells.shell_env(&node));
        return blocking(move || place_command(&supervisor, &node, &command, workspace.as_deref(), env))
            .await;
    }
    let (cwd, writes) =
        (supervisor.config.session.cwd.clone(), matches!(tool.tool.as_str(), "edit" | "write"));
    let path = cwd.join(expand_path(tool.path.as_deref().unwrap_or(".")));
    let at =
        |cwd, path| Placement { cwd, path, env: HashMap::new(), bin: None, launcher: None, timeout: None };
    if supervisor.config.is_own_file(&path) {
        let (supervisor, agent) = (supervisor.clone(), node.clone());
        blocking(move || agent.write_files(&supervisor.config.scratch)).await?;
        if !writes {
            return Ok(at(cwd, None));
        }
    }
    if !writes && let View::Snapshot(snapshot) = supervisor.isolation.view_of(&node).await? {
        let (cwd, path) = (cwd.clone(), path.clone());
        let find =
            move || snapshot.map_for_read(&path).and_then(|found| Ok((snapshot.dir_for(&cwd)?, found)));
        if let (cwd, Some(path)) = blocking(find).await? {
            return Ok(at(cwd, Some(path)));
        }
    }
    let Some(workspace) = supervisor.isolation.files_of(&node).await? else { return Ok(at(cwd, None)) };
    blocking(move || {
        let path = if writes { workspace.map_for_write(&path) } else { workspace.map_for_read(&path) }?;
        workspace.dir_for(&cwd).map(|cwd| at(cwd, Some(path)))
    })
    .await
}

fn place_command(
    supervisor: &Supervisor,
    node: &Node,
    command: &str,
    workspace: Option<&Workspace>,
    env: HashMap<String, Option<String>>,
) -> Result<Placement, Fault> {
    node.write_files(&supervisor.config.scratch)?;
    let bin = supervisor.shells.command_dir(node)?;
    // A command that delegates lasts as long as its children, which have limits of their own.
    let delegates =
        ["rlm_query", "rlm_map", "ypi query", "ypi map"].iter().any(|name| command.contains(name));
    let timeout = node.tool_set.requests.command_timeout.or(supervisor.config.settings().command_timeout);
    let timeout = timeout.filter(|_| !node.is_top() && !delegates).map(|timeout| timeout.as_secs_f64());
    let Some(workspace) = workspace else {
        return Ok(Placement {
            cwd: supervisor.config.session.cwd.clone(),
            path: None,
            env,
            bin,
            launcher: None,
            timeout,
        });
    };
    let cwd = workspace.map(&supervisor.config.session.cwd);
    let own_checkout = supervisor.isolation.pool.as_ref().map(|pool| pool.repo().root());
    // The checkout of a worker's Pi is the worker's own workspace.
    let own_checkout = own_checkout.filter(|root| *root != workspace.root());
    for checkout in supervisor.config.launch.checkout.as_deref().into_iter().chain(own_checkout) {
        shell::check_isolated(command, &Confinement { checkout, workspace: workspace.root(), cwd: &cwd })?;
    }
    // A child without its files must not go on.
    workspace.fill().map_err(Fault::from).inspect_err(|fault| node.fail(fault.clone()))?;
    workspace.prepare_shell(&|| node.scope.ended().is_some())?;
    workspace.prepare_line(command)?;
    let launcher = [&supervisor.config.session.binary, Path::new(ENTER), &workspace.environment_file()];
    let launcher = launcher.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    Ok(Placement {
        cwd: workspace.dir_for(&supervisor.config.session.cwd)?,
        path: None,
        env,
        bin,
        launcher: Some(launcher),
        timeout,
    })
}
