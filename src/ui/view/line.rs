//! The [`Line`] that every view is made of, and text that is safe to print.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::shorten;

/// A longer line of a file or an answer is cut.
const LONGEST: usize = 10_000;

/// What a piece of text is, from which the theme gives its colour.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub enum Tone {
    Title,
    Text,
    Output,
    Muted,
    Dim,
    Accent,
    Success,
    Warning,
    Error,
    Added,
    Removed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Span(Tone, String);

impl Span {
    /// Control characters become their pictures, such as `␛`, so that a reviewer sees that they are there.
    pub fn new(tone: Tone, text: impl AsRef<str>) -> Self {
        let mut shown = String::new();
        for character in text.as_ref().chars() {
            match character {
                '\t' => shown.push_str("    "),
                '\0'..='\x1f' => shown.extend(char::from_u32(0x2400 + character as u32)),
                '\x7f'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                    shown.push('\u{fffd}')
                }
                _ => shown.push(character),
            }
        }
        Self(tone, shown)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Line {
    /// Never cut.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lead: Vec<Span>,
    /// These share the room that is left, and the longest are cut first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub body: Vec<Span>,
    /// Set against the right edge.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tail: Vec<Span>,
    /// The body goes on in further lines instead of being cut.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wrap: bool,
}

impl Line {
    pub fn cut(tone: Tone, text: impl AsRef<str>) -> Self {
        Self { body: vec![Span::new(tone, text)], ..Self::default() }
    }

    pub fn wrapped(tone: Tone, text: &str) -> Self {
        Self { wrap: true, ..Self::cut(tone, shorten(text, LONGEST)) }
    }

    pub fn after(mut self, tone: Tone, lead: impl AsRef<str>) -> Self {
        self.lead.insert(0, Span::new(tone, lead));
        self
    }
}

impl fmt::Display for Line {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lead.iter().chain(&self.body).chain(&self.tail).try_for_each(|span| out.write_str(&span.1))
    }
}

/// Text of any number of lines.
pub fn prose(tone: Tone, text: &str) -> Vec<Line> {
    text.trim_matches('\n').lines().map(|line| Line::wrapped(tone, line)).collect()
}

/// The words of a text's start, on one line.
pub fn one_line(text: &str) -> String {
    shorten(&shorten(text, 1000).split_whitespace().collect::<Vec<_>>().join(" "), 200)
}
