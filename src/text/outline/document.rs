//! One parsed file.
//!
//! A [`Document`] lists its [`Symbol`]s flat, in the order of the text, so that nothing which
//! handles them needs to recurse.

use std::ops::Range;
use std::path::Path;

use super::language::Format;
use super::{Error, code, markdown};
use crate::text;
use crate::text::kind::is_binary;

const MAX_FILE_BYTES: u64 = 4 << 20;

pub(super) struct Document {
    pub name: String,
    pub text: String,
    pub symbols: Vec<Symbol>,
    /// The parser had to skip something.
    pub has_errors: bool,
    /// Where each line starts.
    lines: Vec<usize>,
}

pub(super) struct Symbol {
    /// The names of what encloses it, then its own.
    pub path: Vec<String>,
    pub signature: String,
    /// How many symbols enclose it, and how many of those are not namespaces.
    pub depth: usize,
    pub level: usize,
    pub bytes: Range<usize>,
    /// Where its comments and attributes start.
    pub lead: usize,
}

pub(super) fn load(path: &Path, name: &str) -> Result<String, Error> {
    let unreadable = |source| Error::Read { name: name.to_owned(), source };
    let unfit = |reason| Err(Error::Unfit { name: name.to_owned(), reason });
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() {
        return unfit("it is not a regular file");
    }
    if metadata.len() > MAX_FILE_BYTES {
        return unfit("it is larger than 4 MB");
    }
    let text = text::read(path).map_err(unreadable)?;
    Ok(text.replace(if text.contains('\n') { "\r\n" } else { "\r" }, "\n"))
}

impl Document {
    pub fn parse(path: &Path, name: &str, text: String) -> Result<Self, Error> {
        let name = name.to_owned();
        let parsed = match Format::of(path, &text) {
            None => return Err(Error::UnknownLanguage(name)),
            Some(_) if is_binary(&text) => Err("it is a binary file"),
            Some(Format::Markdown) => Ok((markdown::headings(&text), false)),
            Some(Format::Code(language)) => code::symbols(language, &text),
        };
        let (symbols, has_errors) = parsed.map_err(|reason| Error::Unfit { name: name.clone(), reason })?;
        let starts = std::iter::once(0).chain(memchr::memchr_iter(b'\n', text.as_bytes()).map(|at| at + 1));
        let lines = starts.filter(|&start| start < text.len()).collect();
        Ok(Self { name, text, symbols, has_errors, lines })
    }

    pub fn line_count(&self) -> usize {
        self.lines.len()
    }

    /// `3-9`, or `3` for one line.
    pub fn line_range(&self, bytes: Range<usize>) -> String {
        let line = |at: usize| self.lines.partition_point(|&start| start <= at);
        let len = self.text[bytes.clone()].trim_end().len();
        let (first, last) = (line(bytes.start), line(bytes.start + len.saturating_sub(1)));
        if first == last { first.to_string() } else { format!("{first}-{last}") }
    }
}
