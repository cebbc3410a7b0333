//! Cuts a stream of output into lines of plain text, in bounded memory.
//!
//! A line ends at a line feed, with any carriage returns before it, or at a carriage return alone.
//! Only the latter marks it as overwritten, so CRLF output is never taken for a progress display.

use std::borrow::Cow;
use std::io::{self, Read};

use anstream::adapter::strip_str;

use crate::text;

/// What stays of each end of a line that is cut, and the length above which it is.
const END_BYTES: usize = 2000;
const LONG_BYTES: usize = 4096;

/// Calls `visit` with each line, less colour and line end, and whether the next one overwrites it.
/// With `cut_long`, a count of bytes replaces the middle of a long line.
pub fn for_each(output: impl Read, cut_long: bool, mut visit: impl FnMut(&str, bool)) -> io::Result<()> {
    let (mut output, mut chunk) = (text::decoded(output), vec![0; 1 << 15]);
    let mut open = OpenLine::default();
    let mut returned = false;
    loop {
        let length = read_some(&mut output, &mut chunk)?;
        if length == 0 {
            if !open.bytes.is_empty() {
                open.close(false, &mut visit);
            }
            return Ok(());
        }
        let mut rest = &chunk[..length];
        while !rest.is_empty() {
            let (part, after) = rest.split_at(memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()));
            if !part.is_empty() && std::mem::take(&mut returned) && !open.bytes.is_empty() {
                open.close(true, &mut visit);
            }
            open.bytes.extend_from_slice(part);
            if cut_long {
                open.cut_middle();
            }
            match after.first() {
                Some(b'\n') => open.close(false, &mut visit),
                Some(_) => returned = true,
                None => {}
            }
            rest = after.get(1..).unwrap_or_default();
        }
    }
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
}

impl OpenLine {
    fn cut_middle(&mut self) {
        if self.bytes.len() > if self.cut == 0 { LONG_BYTES } else { 2 * END_BYTES } {
            self.cut += self.bytes.drain(END_BYTES..self.bytes.len() - END_BYTES).len();
        }
    }

    fn close(&mut self, overwritten: bool, visit: &mut impl FnMut(&str, bool)) {
        if self.cut == 0 {
            visit(&plain(&self.bytes), overwritten);
        } else {
            let (start, end) = self.bytes.split_at(END_BYTES);
            visit(&format!("{}[... {} bytes]{}", plain(start), self.cut, plain(end)), overwritten);
        }
        self.bytes.clear();
        self.cut = 0;
    }
}

fn plain(bytes: &[u8]) -> Cow<'_, str> {
    // `from_utf8` is several times faster on valid text.
    let text = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed);
    if memchr::memchr(0x1b, bytes).is_none() {
        return text;
    }
    let mut stripped = String::with_capacity(text.len());
    stripped.extend(strip_str(&text));
    Cow::Owned(stripped)
}
