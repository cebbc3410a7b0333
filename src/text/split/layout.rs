//! Recognises what an input's records are, and finds where each ends.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::Header;
use super::table::{self, Dialect};
use crate::text::regex;

/// A log entry ends with the line that passes this size.
const ENTRY_BYTES: usize = 64 << 10;
/// As much of a line as shows whether it begins an entry.
const HEAD_BYTES: usize = 32;

/// The ways in which a log's entries begin: with a time, with a level, or with anything but indentation.
static HEADS: LazyLock<[regex::bytes::Regex; 3]> = LazyLock::new(|| {
    [
        r"\[?(\d{4}[-/]\d\d[-/]\d\d|\d\d[-/.]\d\d[-/.]\d{4}|\d\d:\d\d:\d\d|[A-Z][a-z]{2} [ \d]\d \d\d:|[IWEF]\d{4} \d\d:)",
        r"\[?(TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|FATAL|CRITICAL)\b",
        r"[^ \t\r\n]",
    ]
    .map(|head| regex::bytes::Regex::new(&format!(r"(?-u)^(\x1b\[[0-9;]*m)*{head}")).expect("the pattern is valid"))
});
static TIME: LazyLock<Regex> = LazyLock::new(|| regex(r"^\S* ?\d\d:\d\d:\d\d,\d{3}\b"));

#[derive(Debug, Clone)]
pub(super) struct Layout {
    pub dialect: Dialect,
    pub shape: Shape,
    /// The length of a table's header, with any title above it.
    pub header_len: usize,
}

#[derive(Debug, Clone)]
pub(super) enum Shape {
    Lines,
    JsonLines,
    JsonArray,
    /// One object over several lines. It has no records of its own.
    JsonDocument,
    Log {
        head: usize,
    },
    /// The header's line, and the names of the columns.
    Table {
        header: Option<u64>,
        names: Vec<String>,
    },
}

impl Layout {
    pub const LINES: Self = Self { dialect: Dialect::LINES, shape: Shape::Lines, header_len: 0 };

    /// The layout of the file that starts with `sample`. `None` if it has no such header line.
    pub fn recognise(extension: &str, sample: &str, ended: bool, header: Header) -> Option<Self> {
        let (dialect, header_span) = table::recognise(extension, sample, ended, header)?;
        let is_declared = table::is_declared(extension);
        let plain = |shape| Self { dialect: Dialect { delimiter: None, ..dialect }, shape, header_len: 0 };
        let mut lines = sample.split(char::from(dialect.newline)).filter(|line| !line.trim().is_empty());
        let first = lines.clone().next().unwrap_or_default();
        let is_json =
            |line: &str| serde_json::from_str::<Value>(line).is_ok_and(|it| it.is_object() || it.is_array());
        let begins = |head: usize, line: &str| HEADS[head].is_match(line.as_bytes());
        let is_log = |head: &usize| match extension {
            "log" => *head == 2 || lines.clone().take(50).any(|line| begins(*head, line)),
            _ => {
                *head < 2
                    && begins(*head, first)
                    && lines.clone().take(500).skip(1).any(|line| begins(*head, line))
            }
        };
        let head = (0..HEADS.len()).find(is_log);
        // The comma before a time's milliseconds separates no columns.
        let is_table = dialect.delimiter.is_some() && (is_declared || !TIME.is_match(first));
        Some(match head {
            _ if is_table && (is_declared || header != Header::Guess || !header_span.is_empty()) => {
                let line =
                    sample[..header_span.start].matches(char::from(dialect.newline)).count() as u64 + 1;
                let header = (!header_span.is_empty()).then_some(line);
                let names = header.map(|_| dialect.names(&sample[header_span.clone()])).unwrap_or_default();
                Self { dialect, shape: Shape::Table { header, names }, header_len: header_span.end }
            }
            _ if matches!(extension, "jsonl" | "ndjson")
                && first.trim_end().ends_with(['}', ']', ','])
                && first.trim_start().starts_with('{') =>
            {
                plain(Shape::JsonLines)
            }
            _ if is_array(sample, ended)
                || (extension == "json" && first.trim_start().starts_with('[') && !is_json(first)) =>
            {
                plain(Shape::JsonArray)
            }
            _ if is_json(first)
                && lines.nth(1).is_none_or(|line| line.trim_start().starts_with(['{', '['])) =>
            {
                plain(Shape::JsonLines)
            }
            _ if first.trim() == "{" || (extension == "json" && first.starts_with('{')) => {
                plain(Shape::JsonDocument)
            }
            // Nothing shows that these lines are meant as columns, but their quotes may hold line ends.
            _ if is_table => Self { dialect, shape: Shape::Lines, header_len: 0 },
            Some(head) => plain(Shape::Log { head }),
            None => plain(Shape::Lines),
        })
    }

    /// The length of the first record in `text`; nothing if more text is needed.
    pub fn record(&self, text: &[u8], ended: bool, quote_limit: usize, is_first: bool) -> Option<usize> {
        match self.shape {
            Shape::JsonArray => element(text, is_first).map(|(_, len)| len).or(ended.then_some(text.len())),
            Shape::Log { head } => {
                let mut len = self.dialect.record(text, ended, 0)?;
                while len < text.len().min(ENTRY_BYTES) || (!ended && len == text.len()) {
                    let rest = &text[len..];
                    if !ended && rest.len() < HEAD_BYTES {
                        return None;
                    }
                    let start = &rest[..rest.len().min(HEAD_BYTES)];
                    if HEADS[head].is_match(start) && !start.starts_with(b"Caused by") {
                        break;
                    }
                    len += self.dialect.record(rest, ended, 0)?;
                }
                Some(len)
            }
            _ => self.dialect.record(text, ended, quote_limit),
        }
    }

    /// A record as data: an object for a table's row, the value for JSON, and otherwise its text. Nothing if it is blank.
    pub fn data(&self, record: &str, is_first: bool) -> Option<Value> {
        let record = match self.shape {
            Shape::JsonArray => {
                element(record.as_bytes(), is_first).map_or(record, |(span, _)| record[span].trim_start())
            }
            _ => record,
        };
        let text = || Value::from(record.trim_end().replace("\r\n", "\n"));
        match &self.shape {
            _ if record.trim().is_empty() => None,
            Shape::JsonArray | Shape::JsonLines => {
                Some(serde_json::from_str(record).unwrap_or_else(|_| text()))
            }
            Shape::Table { names, .. } => self.dialect.row(record, names),
            _ => Some(text()),
        }
    }

    /// Why a record, which reads as `data`, may make a total wrong.
    pub fn doubt(&self, record: &str, data: &Value) -> Option<&'static str> {
        let cells = || data.as_object().into_iter().flat_map(|row| row.values().filter_map(Value::as_str));
        let is_total = |cell: &str| {
            ["total", "totals", "subtotal", "grand total", "sum"]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(cell.trim_end_matches(':')))
        };
        match &self.shape {
            Shape::JsonArray | Shape::JsonLines
                if data.is_string()
                    && !record.trim_start_matches(['[', ' ', '\t', '\r', '\n']).starts_with('"') =>
            {
                Some("is not JSON, so it has no fields")
            }
            Shape::Table { names, .. } if !names.is_empty() && cells().count() > names.len() => {
                Some("has more fields than the header")
            }
            Shape::Table { .. } if cells().find(|cell| !cell.is_empty()).is_some_and(is_total) => {
                Some("looks like a row of totals")
            }
            Shape::Table { .. }
                if cells().any(|cell| cell.contains('\t') && cell.contains('\n'))
                    && self.dialect.delimiter == Some(b'\t') =>
            {
                Some("has a quote that may have joined several rows")
            }
            _ => None,
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let table = match self.dialect.delimiter {
            Some(b'\t') => "TSV",
            Some(b';') => "CSV with semicolons",
            _ => "CSV",
        };
        match self.shape {
            Shape::Lines | Shape::JsonDocument => out.write_str("lines"),
            Shape::JsonLines => out.write_str("JSON lines"),
            Shape::JsonArray => out.write_str("a JSON array"),
            Shape::Log { .. } => out.write_str("log entries"),
            Shape::Table { header: Some(line), .. } => write!(out, "{table}, header on line {line}"),
            Shape::Table { header: None, .. } => write!(out, "{table}, no header"),
        }
    }
}

/// Where the first element of an array's `text` lies, and the length of it with its punctuation and line end.
fn element(text: &[u8], is_first: bool) -> Option<(std::ops::Range<usize>, usize)> {
    let start = if is_first { memchr::memchr(b'[', text)? + 1 } else { 0 };
    let (mut at, mut depth) = (start, 0_usize);
    loop {
        match *text.get(at)? {
            b'"' => loop {
                at += 1 + memchr::memchr2(b'"', b'\\', text.get(at + 1..)?)?;
                if text[at] == b'"' {
                    break;
                }
                at += 1;
            },
            b',' | b']' if depth == 0 => break,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        at += 1;
    }
    let blanks = text[at + 1..].iter().take_while(|byte| byte.is_ascii_whitespace()).count();
    let line_end = memchr::memrchr(b'\n', &text[at + 1..at + 1 + blanks]).map_or(0, |end| end + 1);
    Some((start..at, at + 1 + line_end))
}

/// A line such as `[12:00] started`, or a file with an array on each line, is no array.
fn is_array(sample: &str, ended: bool) -> bool {
    if !sample.trim_start().starts_with('[') {
        return false;
    }
    match serde_json::from_str::<Value>(sample) {
        Ok(_) => true,
        Err(error) if error.is_eof() => !ended || sample.contains('{'),
        // Arrays that were edited by hand often end with a comma.
        Err(error) => error.to_string().starts_with("trailing comma"),
    }
}
