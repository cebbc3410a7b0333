//! Reads one input as a stream of lines or other records.
//!
//! [`Records`] keeps a window of decoded text, and measures the [`Extent`] of what comes next
//! without copying it.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;
use std::sync::Arc;

use encoding_rs::{Decoder, UTF_8};

use super::Header;
use super::layout::{Layout, Shape};
use super::table::is_declared;
use crate::text::{self, kind};

const BLOCK: usize = 128 << 10;

#[derive(Debug, Clone, Copy)]
pub(super) struct Extent {
    pub len: usize,
    /// False if the line goes on beyond `len`.
    pub is_whole: bool,
}

pub(super) struct Records {
    pub layout: Layout,
    /// How many bad bytes have been replaced.
    pub replaced: u64,
    /// Nothing has been passed yet.
    pub is_first: bool,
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
            layout: Layout::LINES,
            replaced: 0,
            is_first: true,
            stream: None,
            window,
            at: 0,
            decoded: len,
            stored: len,
        }
    }

    pub fn open(path: &Path, header: Header) -> io::Result<Self> {
        let (file, extension) = (Arc::new(File::open(path)?), text::extension(path));
        let (mut rest, mut start) = (text::unpacked(Arc::clone(&file))?, Vec::new());
        rest.by_ref().take(BLOCK as u64).read_to_end(&mut start)?;
        let bytes = Box::new(io::Cursor::new(start.clone()).chain(rest));
        let stream =
            Stream { file, bytes, decoder: UTF_8.new_decoder_without_bom_handling(), block: Vec::new() };
        let mut records = Self { stream: Some(stream), ..Self::of_text(String::new()) };
        records.fill()?;
        let layout = Layout::recognise(&extension, &records.window, records.stream.is_none(), header);
        records.layout = layout.ok_or_else(|| io::Error::other("it has no such line as `header` names"))?;
        let is_table = is_declared(&extension) || matches!(records.layout.shape, Shape::Table { .. });
        kind::check(&start, is_table).map_err(io::Error::other)?;
        Ok(records)
    }

    /// Empty unless the input is a table that has one.
    pub fn take_header(&mut self) -> String {
        self.at = self.layout.header_len;
        self.window[..self.at].to_owned()
    }

    pub fn rest(&self) -> &str {
        &self.window[self.at..]
    }

    pub fn advance(&mut self, len: usize) {
        (self.at, self.is_first) = (self.at + len, false);
    }

    pub fn is_done(&self) -> bool {
        self.stream.is_none() && self.rest().is_empty()
    }

    /// Whether only the blank lines at the end of a table are left, which are worth no piece of their own.
    pub fn has_only_padding(&self) -> bool {
        (self.layout.dialect.delimiter.is_some() || matches!(self.layout.shape, Shape::JsonArray))
            && self.stream.is_none()
            && self.rest().trim_ascii_start().is_empty()
    }

    pub fn bytes_read(&self) -> u64 {
        let unread = self.rest().len() as u128 * u128::from(self.stored) / u128::from(self.decoded.max(1));
        self.stored - unread as u64
    }

    /// The next record, or at least `line_limit` bytes of it. Quotes count within `quote_limit` bytes.
    pub fn measure(&mut self, line_limit: usize, quote_limit: usize) -> io::Result<Option<Extent>> {
        while !self.is_done() {
            let (rest, ended) = (self.rest(), self.stream.is_none());
            if let Some(len) = self.layout.record(rest.as_bytes(), ended, quote_limit, self.is_first) {
                return Ok(Some(Extent { len, is_whole: true }));
            }
            if rest.len() > line_limit.max(quote_limit) {
                let line_end = memchr::memchr(self.layout.dialect.newline, rest.as_bytes());
                let len = line_end.map_or(rest.len(), |at| at + 1);
                return Ok(Some(Extent { len, is_whole: line_end.is_some() }));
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
            if let (_, _, true) = decoder.decode_to_string(block, &mut text, ended) {
                self.replaced += text.matches('\u{fffd}').count() as u64;
            }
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
