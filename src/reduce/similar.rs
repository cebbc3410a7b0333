//! Tells routine lines from new ones, in output of any tool.
//!
//! A line's [`Shape`] is its words and punctuation without its values, which are the words that
//! hold a digit. [`History`] counts the shapes. It also watches each place in a shape for values:
//! where there are only a few, as for a status code, the first line with each is worth showing.

use std::collections::HashMap;

const MAX_SHAPES: usize = 4096;
const MAX_PLACES: usize = 16;
/// A place with more values than this is a counter or a clock.
const FEW_VALUES: usize = 8;
const FAILURE_SIGNS: [char; 7] = ['●', '✗', '✘', '✖', '✕', '×', '❌'];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    #[default]
    Plain,
    Warning,
    Error,
}

impl Severity {
    fn of(word: &[u8]) -> Self {
        if word.ends_with(b"Error") || word.ends_with(b"Exception") {
            return Self::Error;
        }
        let mut buffer = [0; 12];
        let Some(lower) = buffer.get_mut(..word.len()).filter(|_| word.len() > 2) else { return Self::Plain };
        lower.iter_mut().zip(word).for_each(|(lower, byte)| *lower = byte | 0x20);
        match &*lower {
            b"abort" | b"aborted" | b"assertion" | b"cannot" | b"conflict" | b"corrupt" | b"corrupted"
            | b"crash" | b"crashed" | b"critical" | b"denied" | b"err" | b"error" | b"errors"
            | b"exception" | b"fail" | b"failed" | b"failing" | b"failure" | b"failures" | b"fatal"
            | b"invalid" | b"killed" | b"mismatch" | b"missing" | b"panic" | b"panicked" | b"refused"
            | b"rejected" | b"segfault" | b"segmentation" | b"severe" | b"timed" | b"traceback"
            | b"unable" | b"undefined" | b"unexpected" => Self::Error,
            b"deprecated" | b"not" | b"timeout" | b"warn" | b"warning" | b"warnings" => Self::Warning,
            _ => Self::Plain,
        }
    }
}

#[derive(Default)]
pub struct Shape {
    key: u64,
    values: [u32; MAX_PLACES],
    places: usize,
    pub severity: Severity,
    /// Values with no prose around them, as in a row of a table.
    pub is_record: bool,
}

impl Shape {
    pub fn of(line: &str) -> Self {
        let mix = |hash: u64, part: u64| (hash.rotate_left(5) ^ part).wrapping_mul(0x517c_c1b7_2722_0a95);
        let bytes = line.as_bytes().trim_ascii();
        let (mut shape, mut has_words, mut at) = (Self::default(), false, 0);
        while let Some(&byte) = bytes.get(at) {
            let (start, mut hash, mut has_digit) = (at, 0_u64, false);
            while let Some(byte) = bytes.get(at).filter(|byte| byte.is_ascii_alphanumeric()) {
                hash = hash.wrapping_mul(33) ^ u64::from(*byte);
                has_digit |= *byte <= b'9';
                at += 1;
            }
            if at == start {
                // Padding and bars vary in length.
                if byte != b' ' && bytes.get(at + 1) != Some(&byte) {
                    shape.key = mix(shape.key, byte.into());
                }
                has_words |= !byte.is_ascii();
                at += 1;
            } else if has_digit {
                if let Some(value) = shape.values.get_mut(shape.places) {
                    *value = hash as u32;
                    shape.places += 1;
                }
                shape.key = mix(shape.key, 1);
            } else {
                shape.severity = shape.severity.max(Severity::of(&bytes[start..at]));
                shape.key = mix(shape.key, hash);
                has_words = true;
            }
        }
        if !line.is_ascii() && line.contains(FAILURE_SIGNS) {
            shape.severity = Severity::Error;
        }
        shape.is_record = shape.places > 0 && !(has_words && bytes.contains(&b' '));
        shape
    }
}

/// The places in which one line had a value that its shape never had before.
#[derive(Clone, Copy)]
pub struct NewValues {
    shape: u64,
    places: u16,
}

#[derive(Default)]
pub struct History(HashMap<u64, Seen>);

#[derive(Default)]
struct Seen {
    count: u64,
    values: Vec<Vec<u32>>,
}

impl History {
    /// Returns how many lines of this shape came before.
    pub fn record(&mut self, shape: &Shape) -> (u64, Option<NewValues>) {
        if self.0.len() >= MAX_SHAPES {
            self.0.retain(|_, seen| seen.count > 2);
            if self.0.len() >= MAX_SHAPES / 2 {
                self.0.clear();
            }
        }
        let seen = self.0.entry(shape.key).or_default();
        seen.count += 1;
        let mut places = 0;
        // Most shapes never come again, so their values are not worth the memory.
        if seen.count > 1 {
            seen.values.resize(shape.places, Vec::new());
            for (place, (known, value)) in seen.values.iter_mut().zip(shape.values).enumerate() {
                if known.len() <= FEW_VALUES && !known.contains(&value) {
                    known.push(value);
                    places |= 1 << place;
                }
            }
        }
        (seen.count - 1, (places != 0).then_some(NewValues { shape: shape.key, places }))
    }

    /// Whether one of those places has still had only a few values.
    pub fn stands_out(&self, new: NewValues) -> bool {
        self.0.get(&new.shape).is_none_or(|seen| {
            let mut places = seen.values.iter().enumerate();
            places.any(|(place, known)| new.places >> place & 1 == 1 && known.len() <= FEW_VALUES)
        })
    }
}
