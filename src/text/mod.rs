//! Works on text, and knows nothing of agents or money.
//!
//! `split` cuts an input into pieces, `outline` lists the symbols of source files, `reduce` shortens a command's
//! output, `shell` reads command lines, and `schema` checks answers. This file has the helpers that
//! every layer uses to read and shorten text.

pub mod outline;
pub mod reduce;
pub mod schema;
pub mod shell;
pub mod split;
mod syntax_tree;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Drops a byte-order mark, and turns UTF-16 that has one into UTF-8. Other bytes pass unchanged.
pub(crate) fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// All of `source` as text.
pub(crate) fn read_from(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    decoded(source).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub(crate) fn read(path: &Path) -> io::Result<String> {
    read_from(File::open(path)?)
}

/// At most `most` characters, and an ellipsis for the rest.
pub(crate) fn shorten(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

/// The start and the end of `text`, each of at most `bytes`.
pub(crate) fn ends(text: &str, bytes: usize) -> (&str, &str) {
    (
        &text[..text.floor_char_boundary(bytes)],
        &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..],
    )
}

/// Compiles a pattern that is written in the source.
pub(crate) fn regex(pattern: &str) -> regex::Regex {
    regex::Regex::new(pattern).expect("the pattern is valid")
}

/// `1 file`, `2 files`.
pub(crate) fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
