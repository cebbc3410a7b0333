//! Passes text through the user's `tool_result` and `context` hooks before a model gets it.
//!
//! Those hooks are how extensions hide secrets, but Pi runs them only for the top agent's own tool
//! results. A file or a pipe that a recursion tool reads is shown to them as the result of the tool
//! that the agent would have read it with. That happens before it is cut into pieces or filtered,
//! so that a hook sees whole lines in their order.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Call;
use crate::agents::{Command, Context, Outcome, Scope};
use crate::base::fault::Fault;
use crate::base::threads::blocking;
use crate::text;

/// As much as Pi's `read` returns at once, which is what hooks are written for.
const BLOCK: usize = 48 * 1024;
/// A block does not end where the hooks change the text within this distance: a secret may span that place.
const MARGIN: usize = 4 * 1024;
/// Hooks that change every text leave no such place, so a block ends at this size anyway.
const LARGEST_BLOCK: usize = 1024 * 1024;

/// Where a text comes from.
#[derive(Clone)]
pub enum Origin {
    /// By the path that the gates know.
    File(String),
    /// The standard input of a shell command.
    Pipe,
}

/// The text of `source`, as `hooks` leave it. They also get the number of a text's first line.
struct Hooked<R, H> {
    source: R,
    hooks: H,
    /// Read from the source, and not yet shown to the hooks.
    waiting: Vec<u8>,
    line: usize,
    ready: io::Cursor<Vec<u8>>,
    changed: bool,
}

impl<R: Read, H: FnMut(&str, usize) -> io::Result<String>> Hooked<R, H> {
    fn new(source: R, hooks: H) -> Self {
        Self { source, hooks, waiting: Vec::new(), line: 1, ready: io::Cursor::default(), changed: false }
    }

    /// What the hooks make of a part of `waiting`, unless they leave it as it is.
    fn rewritten(&mut self, part: std::ops::Range<usize>) -> io::Result<Option<String>> {
        let line = self.line + memchr::memchr_iter(b'\n', &self.waiting[..part.start]).count();
        let text = String::from_utf8_lossy(&self.waiting[part]);
        Ok(Some((self.hooks)(&text, line)?).filter(|new| *new != text))
    }

    /// The start of a line shortly before `at`, or else of a character.
    fn boundary(&self, at: usize) -> usize {
        let (from, waiting) = (at - MARGIN, &self.waiting);
        let line = memchr::memrchr(b'\n', &waiting[from..at]).map(|end| from + end + 1);
        line.or_else(|| (from..=at).rfind(|&at| waiting[at] & 0xC0 != 0x80)).unwrap_or(at)
    }

    fn block_end(&mut self) -> io::Result<usize> {
        let mut size = BLOCK;
        loop {
            let missing = (size + 2 * MARGIN + 1).saturating_sub(self.waiting.len());
            if self.source.by_ref().take(missing as u64).read_to_end(&mut self.waiting)? < missing {
                return Ok(self.waiting.len());
            }
            let end = self.boundary(size);
            let around = self.boundary(end - MARGIN)..self.boundary(end + 2 * MARGIN);
            if size >= LARGEST_BLOCK || self.rewritten(around)?.is_none() {
                return Ok(end);
            }
            size += BLOCK;
        }
    }
}

impl<R: Read, H: FnMut(&str, usize) -> io::Result<String>> Read for Hooked<R, H> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.ready.position() == self.ready.get_ref().len() as u64 {
            let end = self.block_end()?;
            if end == 0 {
                return Ok(0);
            }
            let rewritten = self.rewritten(0..end)?;
            let block: Vec<_> = self.waiting.drain(..end).collect();
            self.line += memchr::memchr_iter(b'\n', &block).count();
            self.changed |= rewritten.is_some();
            self.ready = io::Cursor::new(rewritten.map_or(block, String::into_bytes));
        }
        self.ready.read(into)
    }
}

/// The shell line that prints a file.
pub fn cat(path: &str) -> String {
    let is_plain = path.chars().all(|it| it.is_alphanumeric() || "/._-~".contains(it));
    if is_plain { format!("cat {path}") } else { format!("cat '{}'", path.replace('\'', r"'\''")) }
}

/// Whether any other extension has such a hook.
pub async fn has_hooks(call: &Arc<Call>) -> Result<bool, Fault> {
    Ok(call.supervisor.host.ask::<Option<bool>>(Command::HasHooks).await? == Some(true))
}

/// `text` as the hooks leave it, when it is the result of `tool`.
pub async fn apply_hooks(
    call: &Arc<Call>,
    tool: &'static str,
    input: Value,
    text: &str,
) -> Result<String, Fault> {
    call.supervisor.host.ask(Command::ApplyHooks { tool, input, text: text.to_owned() }).await
}

/// `text` as the hooks leave it, when it is the part of `origin` that starts at `line`.
pub async fn apply_hooks_to_part(
    call: &Arc<Call>,
    origin: &Origin,
    line: usize,
    text: &str,
) -> Result<String, Fault> {
    let (tool, input) = match origin {
        Origin::File(path) if call.can_call("read") => {
            ("read", json!({ "path": path, "offset": line, "limit": text.lines().count() }))
        }
        Origin::File(path) => ("bash", json!({ "command": cat(path) })),
        Origin::Pipe => ("bash", json!({ "command": "cat" })),
    };
    apply_hooks(call, tool, input, text).await
}

/// A copy of a file as the hooks leave it. It blocks.
pub fn hooked_copy(call: &Arc<Call>, scope: &Scope, file: &Path, origin: &Origin) -> Result<Context, Fault> {
    let runtime = tokio::runtime::Handle::current();
    let hooks = |text: &str, line| {
        let hooked = runtime.block_on(scope.within(apply_hooks_to_part(call, origin, line, text)));
        hooked.map_err(Fault::from).flatten().map_err(|fault| io::Error::other(fault.to_string()))
    };
    let mut source = Hooked::new(text::unpacked(File::open(file)?)?, hooks);
    let name = Path::new("context").with_extension(text::extension(file));
    let mut copy = Context::of_stream(&call.supervisor.config.scratch, &name.to_string_lossy(), &mut source)?;
    copy.rewritten = source.changed;
    if source.changed {
        call.rewritten.lock().push(match origin {
            Origin::File(path) => path.clone(),
            Origin::Pipe => "the standard input".to_owned(),
        });
    }
    Ok(copy)
}

/// `hooked_copy`, or nothing if there are no hooks.
pub async fn hooked_file(
    call: &Arc<Call>,
    file: &Path,
    origin: Origin,
) -> Result<Option<Arc<Context>>, Fault> {
    if !has_hooks(call).await? {
        return Ok(None);
    }
    let (call, file) = (call.clone(), file.to_owned());
    blocking(move || hooked_copy(&call, &call.scope, &file, &origin).map(Arc::new).map(Some)).await
}

/// A context as the hooks leave it. One that they do not change stays shared with its siblings.
pub async fn hooked(call: &Arc<Call>, context: Arc<Context>, origin: Origin) -> Result<Arc<Context>, Fault> {
    if !has_hooks(call).await? {
        return Ok(context);
    }
    let copy = hooked_file(call, context.file(&call.supervisor.config.scratch)?, origin).await?;
    Ok(copy.filter(|copy| copy.rewritten).unwrap_or(context))
}

/// The standard input of the shell command that made this call.
pub async fn piped(call: &Arc<Call>) -> Result<Option<Arc<Context>>, Fault> {
    let Some(piped) = call.shell_call.as_ref().and_then(|shell_call| shell_call.stdin.clone()) else {
        return Ok(None);
    };
    hooked(call, piped, Origin::Pipe).await.map(Some)
}

/// A hook may shorten a text as well as hide a secret in it, so the caller is told of any change.
pub fn with_rewritten(call: &Arc<Call>, mut outcome: Arc<Outcome>) -> Arc<Outcome> {
    let rewritten = call.rewritten.lock();
    if let Some(first) = rewritten.first() {
        let more = (rewritten.len() > 1)
            .then(|| format!(" and {}", text::plural(rewritten.len() - 1, "other file")));
        let note = format!(
            "The user's extensions changed {first}{} before a model read it.",
            more.unwrap_or_default()
        );
        Arc::make_mut(&mut outcome).notes.push(note);
    }
    outcome
}

/// An outcome that will arrive as a message, and so passes no `tool_result` hook by itself.
pub async fn hooked_outcome(call: &Arc<Call>, mut outcome: Arc<Outcome>) -> Arc<Outcome> {
    let Outcome { answer, value, map, .. } = Arc::make_mut(&mut outcome);
    let tool = if map.is_some() { "rlm_map" } else { "rlm_query" };
    let texts = [Some(answer), map.as_mut().map(|map| &mut map.preview)];
    for text in texts.into_iter().flatten().filter(|text| !text.is_empty()) {
        let hooked = apply_hooks(call, tool, json!({}), text).await.unwrap_or_else(|fault| fault.to_string());
        if hooked != *text {
            (*text, *value) = (hooked, None);
        }
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hooked(text: &[u8], hook: impl Fn(&str) -> String) -> Vec<u8> {
        let mut read = Vec::new();
        Hooked::new(text, |text: &str, _| Ok(hook(text))).read_to_end(&mut read).unwrap();
        read
    }

    #[test]
    fn a_secret_is_hidden_wherever_a_block_would_end() {
        let secret = format!("BEGIN\n{}END\n", "0123456789abcdé\n".repeat(150));
        for filler in ["line\n", "é"] {
            for before in (BLOCK - 3 * MARGIN..BLOCK + MARGIN).step_by(499) {
                let (head, tail) = (filler.repeat(before / filler.len()), filler.repeat(40_000));
                let read =
                    hooked([&*head, &secret, &tail].concat().as_bytes(), |it| it.replace(&secret, "x"));
                assert!(read == [&*head, "x", &tail].concat().as_bytes(), "after {before} bytes");
            }
        }
    }

    #[test]
    fn bytes_that_no_hook_changes_are_kept() {
        let bytes: Vec<u8> = (0..300_000u32).map(|at| (at * 7 % 251) as u8).collect();
        assert!(hooked(&bytes, str::to_owned) == bytes);
    }

    #[test]
    fn a_hook_that_changes_every_text_gets_each_line_once() {
        let text = "line\n".repeat(500_000);
        assert!(hooked(text.as_bytes(), str::to_uppercase) == text.to_uppercase().as_bytes());
    }
}
