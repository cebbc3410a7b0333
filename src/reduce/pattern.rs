//! The wildcards that rules are written in.
//!
//! Each of a list of [`Patterns`] matches a whole line, less the white space around it; after a leading `^` the
//! indentation counts. `*` is any text, `{n}` a number such as `12` or `0.4`, and `{file}` a path
//! with an extension. Regular expressions would take longer to compile than a result takes to reduce.

use serde::Deserialize;

/// Up to 32 patterns. Their first and last bytes turn most lines away before any is tried.
#[derive(Debug, Default, Deserialize)]
#[serde(from = "Vec<String>")]
pub struct Patterns {
    list: Vec<Pattern>,
    /// For each `slot` of a byte, one bit for each pattern whose match can begin, or end, with it.
    ends: Vec<(u32, u32)>,
}

const SLOTS: usize = 64;

fn slot(byte: u8) -> usize {
    usize::from(byte) % SLOTS
}

impl From<Vec<String>> for Patterns {
    fn from(sources: Vec<String>) -> Self {
        let list: Vec<_> = sources.iter().map(|source| Pattern::new(source)).collect();
        assert!(list.len() <= 32, "too many patterns in one list");
        let mut ends = vec![(0, 0); SLOTS];
        for (index, pattern) in list.iter().enumerate() {
            let first = match pattern.start.first() {
                Some(Piece::Text(text)) => {
                    text.trim_ascii_start().as_bytes().first().map(|&byte| byte..=byte)
                }
                Some(Piece::Number) => Some(b'0'..=b'9'),
                _ => None,
            };
            let last = pattern.after_stars.last().unwrap_or(&pattern.start).last();
            let last = last.and_then(|piece| piece.text()?.last()).map(|&byte| byte..=byte);
            let any = || 0..=SLOTS as u8 - 1;
            first.unwrap_or_else(any).for_each(|byte| ends[slot(byte)].0 |= 1 << index);
            last.unwrap_or_else(any).for_each(|byte| ends[slot(byte)].1 |= 1 << index);
        }
        Self { list, ends }
    }
}

impl Patterns {
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    #[inline]
    pub fn fit(&self, line: &Subject) -> bool {
        let (Some(first), Some(last)) = (self.ends.get(line.first), self.ends.get(line.last)) else {
            return false;
        };
        let mut candidates = first.0 & last.1;
        while candidates != 0 {
            if self.list[candidates.trailing_zeros() as usize].matches(line) {
                return true;
            }
            candidates &= candidates - 1;
        }
        false
    }
}

#[derive(Debug)]
struct Pattern {
    anchored: bool,
    /// What stands before the first `*`.
    start: Vec<Piece>,
    /// What follows each `*`.
    after_stars: Vec<Vec<Piece>>,
}

#[derive(Debug)]
enum Piece {
    Text(String),
    Number,
    File,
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
pub struct Subject<'a> {
    indented: &'a [u8],
    trimmed: &'a [u8],
    first: usize,
    last: usize,
    starts_with_file: bool,
}

impl<'a> Subject<'a> {
    /// `None` for a blank line.
    pub fn new(line: &'a str) -> Option<Self> {
        let indented = line.as_bytes().trim_ascii_end();
        let trimmed = indented.trim_ascii_start();
        let (first, last) = (slot(*trimmed.first()?), slot(*trimmed.last()?));
        Some(Self { indented, trimmed, first, last, starts_with_file: strip_file(trimmed).is_some() })
    }
}

impl Pattern {
    fn new(source: &str) -> Self {
        let body = source.strip_prefix('^').unwrap_or(source);
        let mut runs = body.split('*').map(pieces);
        Self {
            anchored: body.len() < source.len(),
            start: runs.next().unwrap_or_default(),
            after_stars: runs.collect(),
        }
    }

    fn matches(&self, line: &Subject) -> bool {
        if matches!(self.start.first(), Some(Piece::File)) && !line.starts_with_file {
            return false;
        }
        let text = if self.anchored { line.indented } else { line.trimmed };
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
            // Spaces are everywhere, so look for the first other byte.
            let at = start.iter().position(|&byte| byte != b' ').unwrap_or(0);
            text = &text[memchr::memchr(start[at], text.get(at..)?)?..];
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
        match self {
            Self::Text(start) => {
                // Most differ within a byte or two, sooner than `memcmp` could be called.
                let (head, rest) = text.split_at_checked(start.len())?;
                start.bytes().zip(head).all(|(wanted, &byte)| wanted == byte).then_some(rest)
            }
            Self::Number => {
                let length =
                    text.iter().take(32).take_while(|byte| matches!(byte, b'0'..=b'9' | b'.')).count();
                text.first().is_some_and(u8::is_ascii_digit).then(|| &text[length..])
            }
            Self::File => strip_file(text),
        }
    }
}

fn strip_file(text: &[u8]) -> Option<&[u8]> {
    let (mut length, mut extension) = (0, None);
    for &byte in text.iter().take(512).take_while(|byte| !matches!(byte, b' ' | b':' | b'(')) {
        length += 1;
        if byte == b'.' {
            extension = text.get(length);
        }
    }
    extension?.is_ascii_alphabetic().then(|| &text[length..])
}
