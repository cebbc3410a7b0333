//! Files that a recursion tool reads on an agent's behalf, and the tool `rlm_read`. The user's gates
//! see each of them as a call of `read`, or of `cat` for an agent that has only a shell.

use std::fs::File;
use std::io::Read as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::blocking;
use super::call::Call;
use super::screen::{Origin, cat};
use crate::fault::Fault;
use crate::host::ToolOutput;
use crate::{outline, text};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Read {
    path: String,
    symbol: Option<String>,
}

/// The number of a text file's first line that is not blank, and how `read` shows the start of it.
/// Nothing if `read` would not show it: in an image, or in a line that is too long.
fn first_words(file: &Path) -> Option<(usize, String)> {
    const LONGEST_LINE: usize = 48 * 1024;
    let (mut head, mut decoded) = (Vec::new(), Vec::new());
    File::open(file.is_file().then_some(file)?)
        .ok()?
        .take(2 * LONGEST_LINE as u64)
        .read_to_end(&mut head)
        .ok()?;
    text::decoded(head.as_slice()).read_to_end(&mut decoded).ok()?;
    let head = String::from_utf8_lossy(&head);
    let lines = head.trim_start_matches('\u{feff}').lines();
    let (index, line) = lines.enumerate().find(|(_, line)| !line.trim().is_empty())?;
    let is_shown = line.len() < LONGEST_LINE && !decoded.contains(&0);
    is_shown.then(|| (index + 1, line.trim().chars().take(24).collect()))
}

impl Call {
    /// A path as the gates know it.
    pub fn known_path(&self, path: &str) -> String {
        self.supervisor.unmap(path).unwrap_or_else(|| path.to_owned())
    }

    /// Asks the user's gates whether the caller may `read` this path, since a recursion tool is
    /// about to read it on the caller's behalf.
    pub async fn may_read(&self, path: &str) -> Result<(), Fault> {
        let path = self.known_path(path);
        let refused = |reason: &str| Err(Fault::new(format!("Cannot read {path}: {reason}")));
        let is_foreign =
            self.caller.tools.iter().any(|tool| tool.name == "read" && tool.callable && tool.owner.is_some());
        // Another extension's `read` may refuse with an ordinary result, which then lacks the file's words.
        let expected = match is_foreign {
            true => {
                let file = self.locate(&path).await?;
                blocking(move || Ok::<_, Fault>(first_words(&file))).await?
            }
            false => None,
        };
        let (lines, words) = expected.unwrap_or((1, String::new()));
        let (tool, args) = match (self.can_call("read"), self.can_call("bash")) {
            (true, _) => ("read", json!({ "path": path, "limit": lines })),
            (false, true) => ("bash", json!({ "command": cat(&path) })),
            (false, false) => return refused("this agent has no tool that reads files"),
        };
        let output = self.through_gates(tool, args, true).await?;
        if output.is_error || !output.text.contains(&words) { refused(&output.text) } else { Ok(()) }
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
        let (call, origin) = (self.clone(), Origin::File(self.known_path(&path)));
        let gate = Box::new(move |file: &str| {
            let verdict = runtime.block_on(call.scope.within(call.may_read(file)));
            verdict.map_err(Fault::from).flatten().map_err(|fault| fault.to_string())
        });
        let text = blocking(move || outline::read_gated(&real, &path, symbol.as_deref(), gate)).await?;
        let text = self.screen_part(&origin, 1, &text).await?;
        Ok(ToolOutput::new(&text, json!({ "text": text })))
    }
}
