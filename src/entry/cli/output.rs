//! Standard output for answers, and standard error for all else.

use std::fmt::Display;
use std::io::{self, ErrorKind, Read, Write};

use crate::base::fault::Fault;

/// A reader that has seen enough, such as `head`, is no failure.
pub fn copy(mut from: impl Read, mut to: impl Write) -> Result<(), Fault> {
    match io::copy(&mut from, &mut to).and_then(|_| to.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Fault::new(format!("Cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn print(bytes: impl AsRef<[u8]>) -> Result<(), Fault> {
    copy(bytes.as_ref(), io::stdout().lock())
}

/// Prints `value` as a line of JSON if the user asked for `json`, and otherwise `text`.
pub fn print_as(
    json: bool,
    value: &impl serde::Serialize,
    text: impl FnOnce() -> String,
) -> Result<(), Fault> {
    print(if json { serde_json::to_string(value)? + "\n" } else { text() })
}

/// A flat JSON object with a space after each colon and comma, which scripts for ypi 0.6 match on.
pub fn spaced_json(object: serde_json::Value) -> String {
    let fields = object.as_object().into_iter().flatten().map(|(name, value)| format!("{name:?}: {value}"));
    format!("{{{}}}", fields.collect::<Vec<_>>().join(", "))
}

/// One message, in one write, so that those of parallel commands do not mix.
pub fn note(message: impl Display) {
    io::stderr().write_all(format!("{message}\n").as_bytes()).ok();
}

/// Text from a model or a file, without the control characters that a terminal would obey.
pub fn printable(text: &str) -> String {
    text.replace("\r\n", "\n").replace(|it: char| it.is_control() && it != '\n' && it != '\t', "\u{fffd}")
}
