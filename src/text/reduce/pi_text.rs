//! Takes Pi's own notices off the end of a `bash` result.
//!
//! Pi appends up to two paragraphs to the output: where it truncated, then how the command ended.
//! [`PiText`] holds the three parts, so that the last can be passed on untouched.

use std::path::Path;

/// Pi's limits for one tool result.
pub const MAX_BYTES: usize = 50 * 1024;
pub const MAX_LINES: usize = 2000;

const EXITED: &str = "Command exited with code ";
const STOPPED: [&str; 3] = ["Command timed out after ", "Command aborted", "Command terminated without"];

pub struct PiText<'a> {
    pub output: &'a str,
    /// How the command ended; empty after a success.
    pub status: &'a str,
    pub exit_code: Option<i32>,
    /// The command did not end by itself.
    pub stopped: bool,
    pub truncated: bool,
    /// The file that the notice names. After a timeout Pi gives its path nowhere else.
    pub full_output: Option<&'a Path>,
}

impl<'a> PiText<'a> {
    pub fn parse(text: &'a str, exit_code: Option<i32>) -> Self {
        let is_stop = |line: &str| STOPPED.iter().any(|start| line.starts_with(start));
        let (rest, status) =
            split_notice(text, |line| exit_code != Some(0) && (line.starts_with(EXITED) || is_stop(line)));
        let (output, notice) =
            split_notice(rest, |line| line.starts_with("[Showing l") && line.ends_with(']'));
        let named = notice.split_once(". Full output: ").and_then(|(_, path)| path.strip_suffix(']'));
        let stopped = is_stop(status);
        Self {
            output,
            status,
            exit_code: exit_code.or_else(|| status.strip_prefix(EXITED)?.parse().ok()),
            stopped,
            truncated: !notice.is_empty(),
            full_output: named.map(Path::new).filter(|path| stopped && is_pi_output(path)),
        }
    }
}

/// Splits off the last paragraph if it is one line that `is_notice`.
fn split_notice(text: &str, is_notice: impl Fn(&str) -> bool) -> (&str, &str) {
    text.rsplit_once("\n\n").filter(|(_, last)| !last.contains('\n') && is_notice(last)).unwrap_or((text, ""))
}

/// A command can print a notice of its own, which must not make us read some other file.
fn is_pi_output(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name.starts_with("pi-bash-") && name.ends_with(".log")
}
