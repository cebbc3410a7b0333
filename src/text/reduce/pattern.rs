//! The wildcards that rules are written in.
//!
//! Each of a list of [`Patterns`] matches a whole line, less the white space around it; after a leading `^` the
//! indentation counts. `*` is any text, `{n}` a number such as `12` or `0.4`, `{file}` a path
//! with an extension, `{marks}` an underline, and `{outcomes}` pytest's row of a letter or a dot
//! for each test. Regular expressions would take longer to compile than a result takes to reduce.

use serde::Deserialize;

/// A list in which any pattern may match.
#[derive(Debug, Default, Deserialize)]
#[serde(from = "Vec<String>")]
pub struct Patterns(Vec<Pattern>);

impl From<Vec<String>> for Patterns {
    fn from(sources: Vec<String>) -> Self {
        Self(sources.iter().map(|source| Pattern::new(source)).collect())
    }
}

impl Patterns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn fit(&self, line: &TrimmedLine) -> bool {
        self.0.iter().any(|pattern| pattern.matches(line))
    }
}

/// Many lists of patterns, each with a meaning. A few of a line's bytes rule out most patterns
/// before any is tried.
pub struct Index<'a, T>(Vec<Block<'a, T>>);

/// Up to 64 patterns, each with one bit in the masks.
struct Block<'a, T> {
    patterns: Vec<(&'a Pattern, T)>,
    /// For each of a line's probes and each value of it, the patterns that want that value there.
    wanted: Box<[[u64; 256]; PROBES]>,
    /// For each probe, the patterns that take any value.
    any: [u64; PROBES],
}

/// A line's first, second, fourth and last bytes, its second last, and the byte after a leading path.
const PROBES: usize = 6;

impl<'a, T: Copy> Index<'a, T> {
    pub fn new(lists: impl IntoIterator<Item = (&'a Patterns, T)>) -> Self {
        let all = lists.into_iter().flat_map(|(list, meaning)| list.0.iter().map(move |one| (one, meaning)));
        Self(all.collect::<Vec<_>>().chunks(64).map(Block::new).collect())
    }

    /// The meaning of the first pattern that matches.
    #[inline]
    pub fn find(&self, line: &TrimmedLine) -> Option<T> {
        for block in &self.0 {
            let allowed =
                |probe: usize| block.wanted[probe][usize::from(line.probes[probe])] | block.any[probe];
            let mut candidates = (0..PROBES).fold(u64::MAX, |mask, probe| mask & allowed(probe));
            while candidates != 0 {
                let (pattern, meaning) = block.patterns[candidates.trailing_zeros() as usize];
                if pattern.matches(line) {
                    return Some(meaning);
                }
                candidates &= candidates - 1;
            }
        }
        None
    }
}

impl<'a, T: Copy> Block<'a, T> {
    fn new(patterns: &[(&'a Pattern, T)]) -> Self {
        let (mut wanted, mut any) = (Box::new([[0; 256]; PROBES]), [0; PROBES]);
        for (index, (pattern, _)) in patterns.iter().enumerate() {
            for (probe, bytes) in pattern.probes().into_iter().enumerate() {
                any[probe] |= u64::from(bytes.is_empty()) << index;
                bytes.iter().for_each(|&byte| wanted[probe][usize::from(byte)] |= 1 << index);
            }
        }
        Self { patterns: patterns.to_vec(), wanted, any }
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
    Marks,
    Outcomes,
}

fn pieces(mut source: &str) -> Vec<Piece> {
    let mut pieces = Vec::new();
    while !source.is_empty() {
        let (piece, length) = match ["{n}", "{file}", "{marks}", "{outcomes}"].map(|name| source.find(name)) {
            [Some(0), ..] => (Piece::Number, "{n}".len()),
            [_, Some(0), ..] => (Piece::File, "{file}".len()),
            [.., Some(0), _] => (Piece::Marks, "{marks}".len()),
            [.., Some(0)] => (Piece::Outcomes, "{outcomes}".len()),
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
pub struct TrimmedLine<'a> {
    indented: &'a [u8],
    trimmed: &'a [u8],
    probes: [u8; PROBES],
}

impl<'a> TrimmedLine<'a> {
    /// `None` for a blank line.
    pub fn new(line: &'a str) -> Option<Self> {
        let indented = line.as_bytes().trim_ascii_end();
        let trimmed = indented.trim_ascii_start();
        let (first, last) = (*trimmed.first()?, trimmed.len() - 1);
        let at = |index: usize| trimmed.get(index).copied().unwrap_or(0);
        let after_file = strip_file(trimmed).map_or(0, |rest| rest.first().copied().unwrap_or(b'\n'));
        let probes = [first, at(1), at(3), at(last), at(last.wrapping_sub(1)), after_file];
        Some(Self { indented, trimmed, probes })
    }

    pub fn indent(&self) -> usize {
        self.indented.len() - self.trimmed.len()
    }

    pub fn first_word(&self) -> &[u8] {
        self.trimmed.split(u8::is_ascii_whitespace).next().unwrap_or_default()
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

    /// The values that a match can have at each probe; none stands for any.
    fn probes(&self) -> [&[u8]; PROBES] {
        let start = self.start.first().and_then(Piece::text).unwrap_or_default().trim_ascii_start();
        let last = self.after_stars.last().unwrap_or(&self.start).last();
        let end = last.and_then(Piece::text).unwrap_or_default().trim_ascii_start();
        let at = |index: usize| start.get(index..=index).unwrap_or_default();
        let back = |index: usize| end.rchunks(1).nth(index).unwrap_or_default();
        let (first, after_file): (&[u8], &[u8]) = match self.start.as_slice() {
            [Piece::Number, ..] => (b"0123456789", b""),
            [Piece::Marks, ..] => (b"^~", b""),
            [Piece::File, Piece::Text(text), ..] => (b"", &text.as_bytes()[..1]),
            [Piece::File] if self.after_stars.is_empty() => (b"", b"\n"),
            _ => (at(0), b""),
        };
        [first, at(1), at(3), back(0), back(1), after_file]
    }

    fn matches(&self, line: &TrimmedLine) -> bool {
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
            Self::Outcomes => {
                let length = text.iter().take_while(|byte| b".FEsxXRu,".contains(byte)).count();
                (length > 0).then(|| text[length..].trim_ascii_start())
            }
            Self::Marks => {
                let text = text.trim_ascii_start();
                // A lone caret is often the only sign of a column.
                let length = text.iter().take_while(|byte| b"^~".contains(byte)).count();
                (length >= 3).then(|| &text[length..])
            }
        }
    }
}

fn strip_file(text: &[u8]) -> Option<&[u8]> {
    let (mut length, mut extension) = (0, 0);
    for &byte in &text[..text.len().min(512)] {
        if matches!(byte, b' ' | b':' | b'(') {
            break;
        }
        length += 1;
        extension = if byte == b'.' { length } else { extension };
    }
    (extension > 0 && text.get(extension)?.is_ascii_alphabetic()).then(|| &text[length..])
}
