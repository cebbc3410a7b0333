//! The wildcards that rules are written in.
//!
//! A [`Pattern`] matches a whole line, less the white space around it; after a leading `^` the
//! indentation counts. `*` is any text, `{n}` a number such as `12` or `0.4`, and `{file}` a path
//! with an extension. Regular expressions would take longer to compile than a result takes to reduce.

use memchr::memmem;
use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(from = "String")]
pub struct Pattern {
    anchored: bool,
    /// What stands before the first `*`.
    start: Vec<Piece>,
    /// What follows each `*`.
    after_stars: Vec<Vec<Piece>>,
    /// The bytes that a match must begin and end with, which turn most lines away at once.
    first: Option<u8>,
    last: Option<u8>,
}

#[derive(Debug)]
enum Piece {
    Text(String),
    Number,
    File,
}

impl From<String> for Pattern {
    fn from(source: String) -> Self {
        let body = source.strip_prefix('^').unwrap_or(&source);
        let mut runs = body.split('*').map(pieces);
        let start = runs.next().unwrap_or_default();
        let after_stars: Vec<_> = runs.collect();
        let first = start.first().and_then(|piece| piece.text()?.first().copied());
        let last =
            after_stars.last().unwrap_or(&start).last().and_then(|piece| piece.text()?.last().copied());
        Self { anchored: body.len() < source.len(), start, after_stars, first, last }
    }
}

fn pieces(mut source: &str) -> Vec<Piece> {
    let mut pieces = Vec::new();
    while !source.is_empty() {
        let (piece, length) = match [source.find("{n}"), source.find("{file}")] {
            [Some(0), _] => (Piece::Number, "{n}".len()),
            [_, Some(0)] => (Piece::File, "{file}".len()),
            found => {
                let length = found.into_iter().flatten().min().unwrap_or(source.len());
                (Piece::Text(source[..length].to_owned()), length)
            }
        };
        pieces.push(piece);
        source = &source[length..];
    }
    pieces
}

/// A line, trimmed once for all the patterns that it meets.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    indented: &'a [u8],
    trimmed: &'a [u8],
}

impl<'a> Subject<'a> {
    pub fn new(line: &'a str) -> Self {
        let indented = line.as_bytes().trim_ascii_end();
        Self { indented, trimmed: indented.trim_ascii_start() }
    }

    pub fn is_blank(self) -> bool {
        self.trimmed.is_empty()
    }

    pub fn matches_any(self, patterns: &[Pattern]) -> bool {
        patterns.iter().any(|pattern| {
            let text = if pattern.anchored { self.indented } else { self.trimmed };
            pattern.first.is_none_or(|first| text.first() == Some(&first))
                && pattern.last.is_none_or(|last| text.last() == Some(&last))
                && pattern.matches(text)
        })
    }
}

impl Pattern {
    fn matches(&self, text: &[u8]) -> bool {
        let Some(mut rest) = strip(&self.start, text) else { return false };
        let Some((ending, middle)) = self.after_stars.split_last() else { return rest.is_empty() };
        // The earliest place for each run leaves the most for the others, so nothing is tried twice.
        for run in middle {
            match search(run, rest, |_| true) {
                Some(after) => rest = after,
                None => return false,
            }
        }
        match ending.as_slice() {
            [] => true,
            [Piece::Text(text)] => rest.ends_with(text.as_bytes()),
            run => search(run, rest, <[u8]>::is_empty).is_some(),
        }
    }
}

/// What follows the first place where `run` matches and `accept` takes the remainder.
fn search<'a>(run: &[Piece], mut text: &'a [u8], accept: fn(&[u8]) -> bool) -> Option<&'a [u8]> {
    loop {
        if let Some(start) = run.first().and_then(Piece::text) {
            text = &text[memmem::find(text, start)?..];
        }
        if let Some(rest) = strip(run, text).filter(|rest| accept(rest)) {
            return Some(rest);
        }
        text = text.get(1..)?;
    }
}

fn strip<'a>(run: &[Piece], text: &'a [u8]) -> Option<&'a [u8]> {
    run.iter().try_fold(text, |text, piece| piece.strip(text))
}

impl Piece {
    fn text(&self) -> Option<&[u8]> {
        if let Self::Text(text) = self { Some(text.as_bytes()) } else { None }
    }

    fn strip<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let split = |longest, takes: fn(&u8) -> bool| {
            text.split_at(text.iter().take(longest).take_while(|byte| takes(byte)).count())
        };
        match self {
            Self::Text(start) => text.strip_prefix(start.as_bytes()),
            Self::Number => {
                let (number, rest) = split(32, |byte| byte.is_ascii_digit() || *byte == b'.');
                number.first().is_some_and(u8::is_ascii_digit).then_some(rest)
            }
            Self::File => {
                let (path, rest) = split(512, |byte| !matches!(byte, b' ' | b':' | b'('));
                let extension = path.get(memchr::memrchr(b'.', path)? + 1)?;
                extension.is_ascii_alphabetic().then_some(rest)
            }
        }
    }
}
