//! Cuts a stream of output into lines of plain text, in bounded memory.
//!
//! A line ends at a line feed, with any carriage returns before it, or at a carriage return alone.
//! Only the latter marks it as overwritten, so CRLF output is never taken for a progress display.

use std::borrow::Cow;
use std::io::{self, Read};

use anstream::adapter::strip_str;
use encoding_rs::UTF_8;

use super::pi_text::MAX_BYTES;
use crate::text;

/// What stays of each end of a line that is cut.
const END_BYTES: usize = 2000;
/// A longer line is cut where it competes with others for room.
const LONG_BYTES: usize = 4096;
const ESCAPE: u8 = 0x1b;

/// Calls `visit` with each line, less colour and line end, and whether the next one overwrites it.
/// With `cut_long`, a count of bytes replaces the middle of a line that no result could hold.
/// Returns whether the output has a line feed.
pub fn for_each(output: impl Read, cut_long: bool, mut visit: impl FnMut(&str, bool)) -> io::Result<bool> {
    let (mut output, mut chunk) = (text::decoded(output), vec![0; 1 << 15]);
    let mut open = OpenLine::default();
    let (mut returned, mut has_feed) = (false, false);
    loop {
        let length = read_some(&mut output, &mut chunk)?;
        if length == 0 {
            if !open.bytes.is_empty() {
                open.close(false, &mut visit);
            }
            return Ok(has_feed);
        }
        let chunk = &chunk[..length];
        // Most lines lie whole in a chunk of valid text, and need neither a copy nor a check of their own.
        let first = memchr::memchr(b'\n', chunk).map_or(length, |at| at + 1);
        has_feed |= chunk[first - 1] == b'\n';
        let last = memchr::memrchr(b'\n', chunk).unwrap_or(0).max(first);
        let valid = UTF_8
            .decode_without_bom_handling_and_without_replacement(&chunk[first..last])
            .unwrap_or_default();
        let coloured = memchr::memchr(ESCAPE, chunk).is_some();
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', chunk).chain([length]) {
            let (part, line_end) = (start..end, chunk.get(end));
            start = end + 1;
            if !part.is_empty() && std::mem::take(&mut returned) && !open.bytes.is_empty() {
                open.close(true, &mut visit);
            }
            if line_end == Some(&b'\n')
                && open.bytes.is_empty()
                && let Some(line) = part.start.checked_sub(first).and_then(|at| valid.get(at..end - first))
            {
                visit(if coloured { plain(line, &mut open.stripped) } else { line }, false);
                continue;
            }
            open.bytes.extend_from_slice(&chunk[part]);
            if cut_long {
                open.cut_middle();
            }
            match line_end {
                Some(b'\n') => open.close(false, &mut visit),
                Some(_) => returned = true,
                None => {}
            }
        }
    }
}

/// The line, with a count of bytes in place of its middle if it is long.
pub fn shortened(line: &str) -> Cow<'_, str> {
    if line.len() <= LONG_BYTES {
        return line.into();
    }
    let (start, end) = text::ends(line, END_BYTES);
    with_gap(start, line.len() - start.len() - end.len(), end).into()
}

fn with_gap(start: &str, bytes: usize, end: &str) -> String {
    format!("{start}[... {bytes} bytes]{end}")
}

/// One `read`, repeated if a signal interrupts it.
pub fn read_some(input: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
    loop {
        match input.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

#[derive(Default)]
struct OpenLine {
    bytes: Vec<u8>,
    /// How many bytes are missing after the first `END_BYTES`.
    cut: usize,
    stripped: String,
}

impl OpenLine {
    fn cut_middle(&mut self) {
        if self.bytes.len() > if self.cut == 0 { MAX_BYTES } else { 2 * END_BYTES } {
            self.cut += self.bytes.drain(END_BYTES..self.bytes.len() - END_BYTES).len();
        }
    }

    fn close(&mut self, overwritten: bool, visit: &mut impl FnMut(&str, bool)) {
        if self.cut == 0 {
            visit(plain(&UTF_8.decode_without_bom_handling(&self.bytes).0, &mut self.stripped), overwritten);
        } else {
            let (start, end) = self.bytes.split_at(END_BYTES);
            let [start, end] =
                [start, end].map(|half| plain(&String::from_utf8_lossy(half), &mut self.stripped).to_owned());
            visit(&with_gap(&start, self.cut, &end), overwritten);
        }
        self.bytes.clear();
        self.cut = 0;
    }
}

/// `text` without its escape sequences, in `stripped` if it has any.
fn plain<'a>(text: &'a str, stripped: &'a mut String) -> &'a str {
    if memchr::memchr(ESCAPE, text.as_bytes()).is_none() {
        return text;
    }
    stripped.clear();
    // Colours are nearly all there is, and are skipped much faster than by the general parser.
    let mut rest = text;
    while let Some(at) = rest.bytes().position(|byte| byte.is_ascii_control()) {
        stripped.push_str(&rest[..at]);
        rest = &rest[at..];
        let [ESCAPE, b'[', after @ ..] = rest.as_bytes() else { break };
        match after.iter().position(|byte| !matches!(byte, b'0'..=b';')) {
            Some(end) if after[end] == b'm' => rest = &rest[end + 3..],
            _ => break,
        }
    }
    if rest.starts_with(|first: char| first.is_ascii_control()) {
        stripped.extend(strip_str(rest));
    } else {
        stripped.push_str(rest);
    }
    stripped
}
