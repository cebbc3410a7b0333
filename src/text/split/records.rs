//! Reads one input as a stream of lines or table records.
//!
//! [`Records`] keeps a window of decoded text, and measures the [`Extent`] of what comes next
//! without copying it.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;
use std::sync::Arc;

use encoding_rs::{Decoder, UTF_8};

use super::table::{self, Dialect};
use crate::text;

const BLOCK: usize = 128 << 10;

const BINARY_PROBE: usize = 8000;

#[derive(Debug, Clone, Copy)]
pub(super) struct Extent {
    pub len: usize,
    /// Line ends inside quotes.
    pub inner_lines: u64,
    /// False if the line goes on beyond `len`.
    pub is_whole: bool,
}

pub(super) struct Records {
    pub dialect: Dialect,
    header_len: usize,
    /// Gone at the end of the input.
    stream: Option<Stream>,
    window: String,
    at: usize,
    /// All bytes so far, as text and as they are stored.
    decoded: u64,
    stored: u64,
}

struct Stream {
    file: Arc<File>,
    bytes: Box<dyn Read + Send>,
    decoder: Decoder,
    block: Vec<u8>,
}

impl Records {
    pub fn of_text(window: String) -> Self {
        let len = window.len() as u64;
        Self {
            dialect: Dialect::LINES,
            header_len: 0,
            stream: None,
            window,
            at: 0,
            decoded: len,
            stored: len,
        }
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let file = Arc::new(File::open(path)?);
        let bytes = Box::new(text::decoded(Arc::clone(&file)));
        let stream =
            Stream { file, bytes, decoder: UTF_8.new_decoder_without_bom_handling(), block: Vec::new() };
        let mut records = Self { stream: Some(stream), ..Self::of_text(String::new()) };
        records.fill()?;
        if is_binary(&records.window) {
            return Err(io::Error::other("it is a binary file"));
        }
        (records.dialect, records.header_len) =
            table::recognise(path, &records.window, records.stream.is_none());
        Ok(records)
    }

    /// Empty unless the input is a table that has one.
    pub fn take_header(&mut self) -> String {
        self.at = self.header_len;
        self.window[..self.at].to_owned()
    }

    pub fn rest(&self) -> &str {
        &self.window[self.at..]
    }

    pub fn advance(&mut self, len: usize) {
        self.at += len;
    }

    pub fn is_done(&self) -> bool {
        self.stream.is_none() && self.rest().is_empty()
    }

    /// Whether only the blank lines at the end of a table are left, which are worth no piece of their own.
    pub fn has_only_padding(&self) -> bool {
        self.dialect.delimiter.is_some() && self.stream.is_none() && self.rest().trim_ascii_start().is_empty()
    }

    pub fn bytes_read(&self) -> u64 {
        let unread = self.rest().len() as u128 * u128::from(self.stored) / u128::from(self.decoded.max(1));
        self.stored - unread as u64
    }

    /// The next record, or at least `line_limit` bytes of it. Quotes count within `quote_limit` bytes.
    pub fn measure(&mut self, line_limit: usize, quote_limit: usize) -> io::Result<Option<Extent>> {
        while !self.is_done() {
            let (rest, ended) = (self.rest(), self.stream.is_none());
            if let Some((len, inner_lines)) = self.dialect.record(rest.as_bytes(), ended, quote_limit) {
                return Ok(Some(Extent { len, inner_lines, is_whole: true }));
            }
            if rest.len() > line_limit.max(quote_limit) {
                let line_end = memchr::memchr(self.dialect.newline, rest.as_bytes());
                let len = line_end.map_or(rest.len(), |at| at + 1);
                return Ok(Some(Extent { len, inner_lines: 0, is_whole: line_end.is_some() }));
            }
            self.fill()?;
        }
        Ok(None)
    }

    /// At least doubles the unread text, so that a long record is not scanned over and over.
    fn fill(&mut self) -> io::Result<()> {
        let Some(Stream { file, bytes, decoder, block }) = &mut self.stream else { return Ok(()) };
        self.window.drain(..std::mem::take(&mut self.at));
        let (before, wanted) = (self.window.len(), self.window.len().max(BLOCK));
        let mut ended = false;
        while !ended && self.window.len() - before < wanted {
            block.clear();
            ended = bytes.take(BLOCK as u64).read_to_end(block)? < BLOCK;
            let mut text =
                String::with_capacity(decoder.max_utf8_buffer_length(block.len()).unwrap_or_default());
            _ = decoder.decode_to_string(block, &mut text, ended);
            self.window.push_str(&text);
        }
        self.decoded += (self.window.len() - before) as u64;
        self.stored = file.stream_position().unwrap_or(self.decoded);
        if ended {
            self.stream = None;
        }
        Ok(())
    }
}

/// Text may hold a stray zero byte, but not among many other control characters.
pub(crate) fn is_binary(text: &str) -> bool {
    let probe = &text.as_bytes()[..text.len().min(BINARY_PROBE)];
    probe.contains(&0)
        && probe.iter().filter(|byte| matches!(byte, 0..=6 | 14..=26)).count() * 100 > probe.len()
}
