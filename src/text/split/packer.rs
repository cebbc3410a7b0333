//! Fills pieces with the records of one input, or gives those records one by one.
//!
//! The [`Packer`] holds the piece being filled, which starts with the overlap from the one before.

use regex::Regex;

use super::layout::Shape;
use super::piece::{Piece, SourceLines, first_part};
use super::records::{Extent, Records};
use super::{Error, Options, Record};

/// A quote that is not closed within this many bytes, or within a piece if that is more, is a stray.
const RECORD_LIMIT: usize = 256 << 10;
/// `match`, `each` and arrays need a whole record in memory.
const WHOLE_LIMIT: usize = 256 << 20;

pub(super) struct Packer {
    pub records: Records,
    piece: Piece,
    /// The number of the line that comes next.
    line: u64,
    /// What is left of the record that comes next, once that is known and wanted.
    next: Option<Extent>,
    /// Some of that record is in an earlier piece.
    is_cut: bool,
}

impl Packer {
    pub fn new(source: String, mut records: Records, numbered: bool) -> Self {
        let header = records.take_header();
        let lines: Vec<_> = header.split_inclusive(char::from(records.layout.dialect.newline)).collect();
        let number = |(line, number)| if numbered { format!("{number}:{line}") } else { String::from(line) };
        let shown = (!lines.is_empty()).then(|| lines.iter().copied().zip(1..).map(number).collect());
        let (piece, line) = (Piece::new(source, shown, numbered), lines.len() as u64 + 1);
        Self { records, piece, line, next: None, is_cut: false }
    }

    pub fn bytes_read(&self) -> u64 {
        self.records.bytes_read()
    }

    pub fn is_done(&self) -> bool {
        self.records.is_done()
    }

    pub fn next(&mut self, options: &Options, matcher: Option<&Regex>) -> Result<Option<Piece>, Error> {
        let room = options.max_bytes.saturating_sub(self.piece.header.as_ref().map_or(0, String::len));
        while options.lines.is_none_or(|lines| self.piece.fresh_lines() < lines)
            || self.records.has_only_padding()
        {
            let Some(extent) = self.wanted(options, matcher)? else { break };
            let number = self.piece.number_len(self.line);
            let fits = extent.is_whole && self.piece.body.len() + number + extent.len <= room;
            if !fits && self.piece.fresh_lines() > 0 {
                break;
            }
            let is_record =
                self.records.layout.dialect.delimiter.is_some() && extent.is_whole && !self.is_cut;
            let rest = self.records.rest();
            // A header that leaves no room must not grind a long line into single characters.
            let most = room.max(options.max_bytes / 2).saturating_sub(number);
            let text = &rest[..if is_record { extent.len } else { first_part(&rest[..extent.len], most) }];
            if !fits {
                self.piece = self.piece.successor(usize::MAX, room.saturating_sub(number + text.len()));
            }
            let len = text.len();
            self.piece.push(
                text,
                SourceLines { first_line: self.line, last_line: self.last_line_of(text), is_record },
            );
            self.is_cut = len < extent.len || !extent.is_whole;
            self.pass(len);
            if !self.is_cut {
                continue;
            }
            let left = Extent { len: extent.len - len, ..extent };
            self.next = (left.is_whole || left.len > room).then_some(left);
            break;
        }
        if self.piece.fresh_lines() == 0 {
            return Ok(None);
        }
        let next = self.piece.successor(options.overlap, room / 2);
        Ok(Some(std::mem::replace(&mut self.piece, next)))
    }

    /// The next record that is not blank.
    pub fn next_record(
        &mut self,
        options: &Options,
        matcher: Option<&Regex>,
    ) -> Result<Option<Record>, Error> {
        if matches!(self.records.layout.shape, Shape::JsonDocument) {
            return Err(Error::OneDocument(self.piece.source.clone()));
        }
        while let Some(extent) = self.wanted(options, matcher)? {
            let text = &self.records.rest()[..extent.len];
            let data = self.records.layout.data(text, self.records.is_first);
            let doubt = data.as_ref().and_then(|data| self.records.layout.doubt(text, data));
            // An array's brackets may have lines of their own.
            let lead = &text[..text.len() - self.trimmed(text, true).len()];
            let first_line =
                self.line + lead.matches(char::from(self.records.layout.dialect.newline)).count() as u64;
            let last_line = self.last_line_of(self.trimmed(text, false)).max(first_line);
            self.pass(extent.len);
            if let Some(data) = data {
                return Ok(Some(Record {
                    source: self.piece.source.clone(),
                    first_line,
                    last_line,
                    data,
                    doubt,
                }));
            }
        }
        Ok(None)
    }

    /// A record's text without the blank lines and the array's bracket at its start or at its end.
    fn trimmed<'a>(&self, text: &'a str, at_start: bool) -> &'a str {
        let is_array = matches!(self.records.layout.shape, Shape::JsonArray);
        match at_start {
            true if is_array && self.records.is_first => {
                text.trim_start().trim_start_matches('[').trim_start()
            }
            true => text.trim_start(),
            false if is_array => text.trim_end().strip_suffix([']', ',']).unwrap_or(text).trim_end(),
            false => text.trim_end(),
        }
    }

    /// The line on which `text` ends, if it comes next.
    fn last_line_of(&self, text: &str) -> u64 {
        let inner = &text.as_bytes()[..text.len().saturating_sub(1)];
        self.line + memchr::memchr_iter(self.records.layout.dialect.newline, inner).count() as u64
    }

    /// The next record that `match` keeps.
    fn wanted(&mut self, options: &Options, matcher: Option<&Regex>) -> Result<Option<Extent>, Error> {
        while self.next.is_none() {
            let needs_whole =
                matcher.is_some() || options.each || matches!(self.records.layout.shape, Shape::JsonArray);
            let limit = options.max_bytes.max(RECORD_LIMIT);
            let line_limit = if needs_whole { WHOLE_LIMIT } else { limit };
            let extent = self.records.measure(line_limit, if self.is_cut { 0 } else { limit });
            let name = || self.piece.source.clone();
            let Some(extent) = extent.map_err(|source| Error::Read { name: name(), source })? else { break };
            let text = &self.records.rest()[..extent.len];
            match matcher {
                _ if needs_whole && !extent.is_whole => {
                    return Err(Error::LineTooLong { name: name(), line: self.line });
                }
                Some(matcher) if !matcher.is_match(text.trim_end_matches(['\r', '\n'])) => {
                    self.pass(extent.len)
                }
                _ => self.next = Some(extent),
            }
        }
        Ok(self.next)
    }

    fn pass(&mut self, len: usize) {
        let passed = &self.records.rest().as_bytes()[..len];
        self.line += memchr::memchr_iter(self.records.layout.dialect.newline, passed).count() as u64;
        self.records.advance(len);
        self.next = None;
    }
}
