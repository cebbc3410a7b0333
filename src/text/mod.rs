//! Works on text, and knows nothing of agents or money.
//!
//! `split` cuts an input into pieces, `outline` lists the symbols of source files, `reduce` shortens a command's
//! output, `shell` reads command lines, `schema` checks answers, and `kind` says what is not text. This file has the helpers that
//! every layer uses to read and shorten text.

pub mod kind;
pub mod outline;
pub mod reduce;
pub mod schema;
pub mod shell;
pub mod split;
mod syntax_tree;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Drops a byte-order mark, and turns UTF-16 that has one into UTF-8. Other bytes pass unchanged.
pub(crate) fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// As `decoded`, and unpacked if it is gzip.
pub(crate) fn unpacked(bytes: impl Read + Send + 'static) -> io::Result<impl Read + Send> {
    let mut bytes = BufReader::new(bytes);
    let is_gzip = infer::archive::is_gz(bytes.fill_buf()?);
    let bytes: Box<dyn Read + Send> =
        if is_gzip { Box::new(flate2::bufread::MultiGzDecoder::new(bytes)) } else { Box::new(bytes) };
    Ok(decoded(bytes))
}

/// The extension that says what a file holds, in lower case: `log` for `app.log.2.gz`.
pub(crate) fn extension(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let parts = name.split('.').skip(1).filter(|part| *part != "gz" && part.parse::<u32>().is_err());
    parts.last().unwrap_or_default().to_owned()
}

/// The names, where one that repeats an earlier one, in any case, gets `_2`, `_3` and so on.
pub(crate) fn distinct_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut taken = std::collections::HashSet::new();
    let distinct = |name: &str| {
        let mut candidates =
            std::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name}_{number}")));
        candidates.find(|candidate| taken.insert(candidate.to_lowercase())).unwrap_or_default()
    };
    names.into_iter().map(distinct).collect()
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

/// `a, b and 3 more`, with at most `most` of the names.
pub(crate) fn listed(names: &[String], most: usize) -> String {
    let more = names.len().checked_sub(most).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    names[..names.len().min(most)].join(", ") + &more.unwrap_or_default()
}

pub(crate) fn last_lines(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

/// `1 file`, `2 files`.
pub(crate) fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
