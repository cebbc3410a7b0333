//! One piece of an input.
//!
//! A [`Piece`] keeps a [`BodyEntry`] for each line or record in its body, because the text alone no
//! longer shows where a CSV record ends or which lines `match` dropped.

use std::fmt::Write;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Piece {
    pub source: String,
    /// The lines of the source, from 1, on which the body starts and ends.
    pub first_line: u64,
    pub last_line: u64,
    /// A table's column names and any title above them. They are in no piece's body.
    pub header: Option<String>,
    pub body: String,
    entries: Vec<BodyEntry>,
    /// How many of the entries repeat the piece before.
    repeated: usize,
    numbered: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct BodyEntry {
    /// In the body: where it starts, and where its text starts after the line number.
    start: usize,
    text: usize,
    source_lines: SourceLines,
}

/// Where a line, a part of a line or a record stands in the source.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct SourceLines {
    pub first_line: u64,
    pub last_line: u64,
    /// It is a whole record of a table, which is never cut.
    pub is_record: bool,
}

impl Piece {
    pub(super) fn new(source: String, header: Option<String>, numbered: bool) -> Self {
        Self { source, header, numbered, ..Self::default() }
    }

    /// What the model reads.
    pub fn text(&self) -> String {
        [self.header.as_deref().unwrap_or_default(), &self.body].concat()
    }

    /// The body without the lines that repeat the piece before.
    pub fn fresh(&self) -> &str {
        &self.body[self.start_of(self.repeated)..]
    }

    /// The last of the lines that repeat the piece before, if any do.
    pub fn last_repeated_line(&self) -> Option<u64> {
        Some(self.entries[self.repeated.checked_sub(1)?].source_lines.last_line)
    }

    /// Two pieces whose bodies make up this one's. Nothing if all that is new in it is one character
    /// or one record of a table.
    pub fn halve(&self) -> Option<(Self, Self)> {
        let last = self.entries.len().checked_sub(1)?;
        let (mut first, mut second) = (self.blank(), self.blank());
        first.repeated = self.repeated;
        if last > self.repeated {
            let middle = self.entries.partition_point(|entry| entry.start < self.body.len() / 2);
            let middle = middle.clamp(self.repeated + 1, last);
            first.copy(self, 0..middle);
            second.copy(self, middle..last + 1);
        } else {
            let (text, source_lines) = (self.text_of(last), self.entries[last].source_lines);
            let (head, tail) = text.split_at(first_part(text, text.len().div_ceil(2)));
            if source_lines.is_record || tail.is_empty() {
                return None;
            }
            first.copy(self, 0..last);
            let first_line = source_lines.first_line + head.matches('\n').count() as u64;
            first.push(
                head,
                SourceLines { last_line: first_line - u64::from(head.ends_with('\n')), ..source_lines },
            );
            second.push(tail, SourceLines { first_line, ..source_lines });
        }
        Some((first, second))
    }

    /// An empty piece of the same source.
    pub(super) fn blank(&self) -> Self {
        Self::new(self.source.clone(), self.header.clone(), self.numbered)
    }

    /// A piece that starts with this one's last `lines`, as far as they fit in `bytes`.
    pub(super) fn successor(&self, lines: usize, bytes: usize) -> Self {
        let fitting = self.entries.partition_point(|entry| self.body.len() - entry.start > bytes);
        let mut next = self.blank();
        next.copy(self, fitting.max(self.entries.len().saturating_sub(lines))..self.entries.len());
        next.repeated = next.entries.len();
        next
    }

    pub(super) fn fresh_lines(&self) -> usize {
        self.entries.len() - self.repeated
    }

    /// The bytes that the number before a line takes.
    pub(super) fn number_len(&self, line: u64) -> usize {
        if self.numbered { line.ilog10() as usize + 2 } else { 0 }
    }

    pub(super) fn push(&mut self, text: &str, source_lines: SourceLines) {
        // Elements of an array may share a line, but each number begins one.
        if self.numbered && !self.body.is_empty() && !self.body.ends_with(['\n', '\r']) {
            self.body.push('\n');
        }
        let start = self.body.len();
        if self.numbered {
            _ = write!(self.body, "{}:", source_lines.first_line);
        }
        if self.entries.is_empty() {
            self.first_line = source_lines.first_line;
        }
        self.last_line = source_lines.last_line;
        self.entries.push(BodyEntry { start, text: self.body.len(), source_lines });
        self.body.push_str(text);
    }

    fn copy(&mut self, from: &Self, entries: std::ops::Range<usize>) {
        entries.for_each(|index| self.push(from.text_of(index), from.entries[index].source_lines));
    }

    fn start_of(&self, index: usize) -> usize {
        self.entries.get(index).map_or(self.body.len(), |entry| entry.start)
    }

    fn text_of(&self, index: usize) -> &str {
        &self.body[self.entries[index].text..self.start_of(index + 1)]
    }
}

/// Cuts text into parts of at most `max_bytes`, at line ends where it can.
pub fn cut(mut text: &str, max_bytes: usize) -> Vec<&str> {
    let mut parts = Vec::new();
    while !text.is_empty() {
        let (part, rest) = text.split_at(first_part(text, max_bytes));
        parts.push(part);
        text = rest;
    }
    parts
}

/// The length of the first part that `cut` gives.
pub(super) fn first_part(text: &str, max_bytes: usize) -> usize {
    let window = text.as_bytes().get(..max_bytes).filter(|_| text.len() > max_bytes);
    window
        .and_then(|window| memchr::memrchr(b'\n', window))
        .map_or_else(|| cut_point(text, max_bytes), |at| at + 1)
}

/// Where to cut a line so that at most `max_bytes`, but at least one character, come first: after
/// white space if there is any in the second half.
fn cut_point(line: &str, max_bytes: usize) -> usize {
    if line.len() <= max_bytes {
        return line.len();
    }
    let (end, half) = (line.floor_char_boundary(max_bytes), max_bytes / 2);
    let blank = line.as_bytes().get(half..end).and_then(|window| memchr::memrchr2(b' ', b'\t', window));
    blank.map_or(end.max(line.ceil_char_boundary(1)), |at| half + at + 1)
}
