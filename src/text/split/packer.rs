//! Fills pieces with the records of one input.
//!
//! The [`Packer`] holds the piece being filled, which starts with the overlap from the one before.

use regex::Regex;

use super::piece::{Piece, SourceLines, cut_point};
use super::records::{Extent, Records};
use super::{Error, Options};

/// A quote that is not closed within this many bytes, or within a piece if that is more, is a stray.
const RECORD_LIMIT: usize = 256 << 10;
/// `match` needs a whole line in memory.
const MATCHED_LINE_LIMIT: usize = 256 << 20;

pub(super) struct Packer {
    records: Records,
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
        let lines: Vec<_> = header.split_inclusive(char::from(records.dialect.newline)).collect();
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
            let Some(extent) = self.wanted(options.max_bytes.max(RECORD_LIMIT), matcher)? else { break };
            let number = self.piece.number_len(self.line);
            let fits = extent.is_whole && self.piece.body.len() + number + extent.len <= room;
            if !fits && self.piece.fresh_lines() > 0 {
                break;
            }
            let is_record = self.records.dialect.delimiter.is_some() && extent.is_whole && !self.is_cut;
            let rest = self.records.rest();
            // A header that leaves no room must not grind a long line into single characters.
            let most = room.max(options.max_bytes / 2).saturating_sub(number);
            let text = &rest[..if is_record { extent.len } else { cut_point(&rest[..extent.len], most) }];
            if !fits {
                self.piece = self.piece.successor(usize::MAX, room.saturating_sub(number + text.len()));
            }
            let len = text.len();
            self.piece.push(
                text,
                SourceLines { first_line: self.line, last_line: self.line + extent.inner_lines, is_record },
            );
            self.is_cut = len < extent.len || !extent.is_whole;
            if !self.is_cut {
                self.pass(extent);
                continue;
            }
            self.records.advance(len);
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

    /// The next record that `match` keeps.
    fn wanted(&mut self, limit: usize, matcher: Option<&Regex>) -> Result<Option<Extent>, Error> {
        while self.next.is_none() {
            let line_limit = if matcher.is_some() { MATCHED_LINE_LIMIT } else { limit };
            let extent = self.records.measure(line_limit, if self.is_cut { 0 } else { limit });
            let name = || self.piece.source.clone();
            let Some(extent) = extent.map_err(|source| Error::Read { name: name(), source })? else { break };
            let text = &self.records.rest()[..extent.len];
            match matcher {
                Some(_) if !extent.is_whole => {
                    return Err(Error::LineTooLong { name: name(), line: self.line });
                }
                Some(matcher) if !matcher.is_match(text.trim_end_matches(['\r', '\n'])) => self.pass(extent),
                _ => self.next = Some(extent),
            }
        }
        Ok(self.next)
    }

    fn pass(&mut self, extent: Extent) {
        self.records.advance(extent.len);
        self.line += extent.inner_lines + 1;
        self.next = None;
    }
}
