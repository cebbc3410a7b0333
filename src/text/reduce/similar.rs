//! Tells routine lines from new ones, in output of any tool.
//!
//! A line's [`Shape`] is its words and punctuation without its values, which are the words that
//! hold a digit. [`ShapeCounts`] counts the shapes. It also watches each place in a shape for values:
//! where there are only a few, as for a status code, the first line with each is worth showing.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

const MAX_SHAPES: usize = 4096;
const MAX_VALUES: usize = 16;
/// A place with more values than this is a counter or a clock.
const FEW_VALUES: usize = 8;
const FAILURE_SIGNS: [char; 7] = ['●', '✗', '✘', '✖', '✕', '×', '❌'];
/// As in [`Word::start`].
#[rustfmt::skip]
const ERROR_WORDS: &[&[u8; 8]] = &[
    b"abort   ", b"aborted ", b"assertio", b"cannot  ", b"conflict", b"corrupt ", b"corrupte", b"crash   ",
    b"crashed ", b"critical", b"denied  ", b"err     ", b"error   ", b"errors  ", b"exceptio", b"fail    ",
    b"failed  ", b"failing ", b"failure ", b"failures", b"fatal   ", b"invalid ", b"killed  ", b"mismatch",
    b"missing ", b"panic   ", b"panicked", b"refused ", b"rejected", b"segfault", b"segmenta", b"severe  ",
    b"timed   ", b"tracebac", b"unable  ", b"undefine", b"unexpect", b"expected", b"wrong   ", b"incorrec",
    b"violatio",
];
const WARNING_WORDS: &[&[u8; 8]] =
    &[b"deprecat", b"not     ", b"timeout ", b"warn    ", b"warning ", b"warnings"];

/// Rules out nearly every word that is in neither list with one lookup.
static MAY_BE_LISTED: [bool; 4096] = {
    let (mut table, mut at) = ([false; 4096], 0);
    while at < ERROR_WORDS.len() + WARNING_WORDS.len() {
        let word =
            if at < ERROR_WORDS.len() { ERROR_WORDS[at] } else { WARNING_WORDS[at - ERROR_WORDS.len()] };
        table[bucket(u64::from_le_bytes(*word))] = true;
        at += 1;
    }
    table
};

const fn bucket(start: u64) -> usize {
    (mix(0, start) >> 52) as usize
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    #[default]
    Plain,
    Warning,
    Error,
}

impl Severity {
    /// `word` is all letters, and `start` is [`Word::start`].
    #[inline(always)]
    fn of(word: &[u8], start: u64) -> Self {
        if word.ends_with(b"Error") || word.ends_with(b"Exception") {
            return Self::Error;
        }
        if !MAY_BE_LISTED[bucket(start)] {
            return Self::Plain;
        }
        let is_in = |words: &[&[u8; 8]]| words.contains(&&start.to_le_bytes());
        match () {
            () if is_in(ERROR_WORDS) => Self::Error,
            () if is_in(WARNING_WORDS) => Self::Warning,
            () => Self::Plain,
        }
    }
}

/// A run of letters and digits. It is read eight bytes at a time, since most of the time goes here.
struct Word {
    length: usize,
    /// The first eight bytes in lower case, padded with spaces.
    start: u64,
    hash: u64,
    has_digit: bool,
}

impl Word {
    fn at_start_of(bytes: &[u8]) -> Self {
        let mut word = Self::in_first_eight(bytes);
        let mut full = word.length == 8;
        while full {
            let more = Self::in_first_eight(&bytes[word.length..]);
            word.length += more.length;
            word.hash = mix(mix(0, word.hash), more.hash);
            word.has_digit |= more.has_digit;
            full = more.length == 8;
        }
        word
    }

    #[inline(always)]
    fn in_first_eight(bytes: &[u8]) -> Self {
        let each = |byte: u8| u64::from_le_bytes([byte; 8]);
        let eight = match bytes.first_chunk() {
            Some(eight) => u64::from_le_bytes(*eight),
            None => bytes.iter().rfold(0, |eight, &byte| eight << 8 | u64::from(byte)),
        };
        // Sets the top bit of each byte that lies in the range.
        let within = |eight: u64, low: u8, high: u8| {
            let ascii = eight & each(0x7f);
            (ascii + each(0x80 - low)) & !(ascii + each(0x7f - high)) & !eight & each(0x80)
        };
        let digits = within(eight, b'0', b'9');
        let others = !(digits | within(eight | each(b' '), b'a', b'z')) & each(0x80);
        let inside = (1_u64.unbounded_shl(others.trailing_zeros()) >> 7).wrapping_sub(1);
        let start = eight & inside | each(b' ');
        Self {
            length: others.trailing_zeros() as usize / 8,
            start,
            hash: start,
            has_digit: digits & inside != 0,
        }
    }
}

const fn mix(hash: u64, part: u64) -> u64 {
    (hash.rotate_left(26) ^ part).wrapping_mul(0x517c_c1b7_2722_0a95)
}

/// For keys that are hashes already.
#[derive(Default)]
struct HashMixer(u64);

impl Hasher for HashMixer {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn write_u64(&mut self, key: u64) {
        self.0 = mix(self.0, key);
    }

    fn finish(&self) -> u64 {
        self.0.rotate_left(26)
    }
}

#[derive(Default)]
pub struct Shape {
    key: u64,
    values: [u32; MAX_VALUES],
    places: usize,
    pub severity: Severity,
    /// Values with no prose around them, as in a row of a table.
    pub is_record: bool,
}

impl Shape {
    pub fn of(line: &str) -> Self {
        let mut rest = line.as_bytes().trim_ascii();
        let (mut shape, mut has_words, mut has_spaces) = (Self::default(), false, false);
        loop {
            let word = Word::at_start_of(rest);
            if word.has_digit {
                if let Some(value) = shape.values.get_mut(shape.places) {
                    *value = (mix(0, word.hash) >> 32) as u32;
                    shape.places += 1;
                }
                shape.key = mix(shape.key, 1);
            } else if word.length > 0 {
                shape.severity = shape.severity.max(Severity::of(&rest[..word.length], word.start));
                shape.key = mix(shape.key, word.hash);
                has_words = true;
            }
            let [sign, after @ ..] = &rest[word.length..] else { break };
            // Padding and bars vary in length.
            rest = after;
            while rest.first() == Some(sign) {
                rest = &rest[1..];
            }
            if *sign == b' ' {
                has_spaces = true;
            } else {
                shape.key = mix(shape.key, (*sign).into());
                has_words |= !sign.is_ascii();
            }
        }
        if !line.is_ascii() && line.contains(FAILURE_SIGNS) {
            shape.severity = Severity::Error;
        }
        shape.is_record = shape.places > 0 && !(has_words && has_spaces);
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
pub struct ShapeCounts(HashMap<u64, Seen, BuildHasherDefault<HashMixer>>);

#[derive(Default)]
struct Seen {
    count: u64,
    values: Vec<Vec<u32>>,
}

impl ShapeCounts {
    /// Returns how many lines of this shape came before.
    pub fn record(&mut self, shape: &Shape) -> (u64, Option<NewValues>) {
        if self.0.len() >= MAX_SHAPES {
            let common: Vec<_> = self.0.drain().filter(|(_, seen)| seen.count > 2).collect();
            self.0.extend(common.into_iter().take(MAX_SHAPES / 2));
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
