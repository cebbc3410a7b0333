//! Files that a recursion tool reads on an agent's behalf. The user's gates see
//! each of them as a call of `read`, or of `cat` for an agent that has only a shell.

use std::fs::File;
use std::io::Read as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;

use super::Call;
use super::hooks::cat;
use crate::base::fault::Fault;
use crate::base::threads::blocking;
use crate::text;

/// The number of a text file's first line that is not blank, and how `read` shows the start of it.
/// Nothing if `read` would not show it: in an image, or in a line that is too long.
fn first_words(file: &Path) -> Option<(usize, String)> {
    const LONGEST_LINE: usize = 48 * 1024;
    let (mut head, mut decoded) = (Vec::new(), Vec::new());
    let file = File::open(file.is_file().then_some(file)?).ok()?;
    file.take(2 * LONGEST_LINE as u64).read_to_end(&mut head).ok()?;
    text::decoded(head.as_slice()).read_to_end(&mut decoded).ok()?;
    let head = String::from_utf8_lossy(&head);
    let lines = head.trim_start_matches('\u{feff}').lines();
    let (index, line) = lines.enumerate().find(|(_, line)| !line.trim().is_empty())?;
    let is_shown = line.len() < LONGEST_LINE && !decoded.contains(&0);
    is_shown.then(|| (index + 1, line.trim().chars().take(24).collect()))
}

pub fn names_own_context(call: &Arc<Call>, file: &str) -> bool {
    let own = call.agent.context.as_ref().is_some_and(|context| context.path.as_os_str() == file);
    own || (file == "$CONTEXT" && (call.agent.context.is_some() || top_context(call).is_some()))
}

/// The file that `CONTEXT` named when Pi started. Other programs use that name for other things.
pub fn top_context(call: &Arc<Call>) -> Option<PathBuf> {
    let session = &call.supervisor.config.session;
    let path = session.cwd.join(session.settings.env.get("CONTEXT")?);
    (call.agent.is_top() && path.is_file()).then_some(path)
}

/// A path as the gates know it.
pub fn known_path(call: &Arc<Call>, path: &str) -> String {
    call.supervisor.isolation.unmap(path).unwrap_or_else(|| path.to_owned())
}

/// Asks the user's gates whether the caller may `read` this path, since a recursion tool is
/// about to read it on the caller's behalf.
pub async fn may_read(call: &Arc<Call>, path: &str) -> Result<(), Fault> {
    let path = known_path(call, path);
    let refused = |reason: &str| Err(Fault::new(format!("Cannot read {path}: {reason}")));
    let is_foreign =
        call.caller.tools.iter().any(|tool| tool.name == "read" && tool.callable && tool.owner.is_some());
    // Another extension's `read` may refuse with an ordinary result, which then lacks the file's words.
    let expected = match is_foreign {
        true => {
            let file = locate(call, &path).await?;
            blocking(move || Ok::<_, Fault>(first_words(&file))).await?
        }
        false => None,
    };
    let (lines, words) = expected.unwrap_or((1, String::new()));
    let (tool, args) = match (call.can_call("read"), call.can_call("bash")) {
        (true, _) => ("read", json!({ "path": path, "limit": lines })),
        (false, true) => ("bash", json!({ "command": cat(&path) })),
        (false, false) => return refused("this agent has no tool that reads files"),
    };
    let output = call.through_gates(tool, args, true).await?;
    if output.is_error || !output.text.contains(&words) { refused(&output.text) } else { Ok(()) }
}

/// Where the caller's `path` really is.
pub async fn locate(call: &Arc<Call>, path: &str) -> Result<PathBuf, Fault> {
    call.supervisor.isolation.path_for_read(&call.agent, path).await
}

/// `locate`, once the gates agree.
pub async fn readable(call: &Arc<Call>, path: &str) -> Result<PathBuf, Fault> {
    may_read(call, path).await?;
    locate(call, path).await
}
