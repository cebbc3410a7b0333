//! Recognises CSV and TSV, and finds where their records end.
//!
//! A [`Dialect`] is lenient, since tables are often typed or joined by hand: a quote counts only if
//! it opens a field and a fitting one closes it. A first row is repeated only if it looks like
//! column names, because a repeated row of data would be counted once in every piece.

use std::ops::Range;

use serde_json::{Map, Value};

use super::Header;
use crate::text::distinct_names;

const SAMPLE_ROWS: usize = 50;
const MAX_TITLE_ROWS: usize = 10;
const USUAL_COLUMNS: [&str; 16] = [
    "id",
    "name",
    "title",
    "text",
    "label",
    "description",
    "date",
    "email",
    "url",
    "type",
    "category",
    "question",
    "answer",
    "comment",
    "note",
    "notes",
];

#[derive(Debug, Clone, Copy)]
pub(super) struct Dialect {
    pub newline: u8,
    /// Nothing for plain lines.
    pub delimiter: Option<u8>,
}

enum Quote {
    ClosedAt(usize),
    Stray,
    Undecided,
}

impl Dialect {
    pub const LINES: Self = Self { newline: b'\n', delimiter: None };

    /// The length of the first record; nothing if more text is needed.
    pub fn record(self, text: &[u8], ended: bool, quote_limit: usize) -> Option<usize> {
        let mut at = 0;
        let quote = if self.delimiter.is_some() { b'"' } else { self.newline };
        while let Some(found) = memchr::memchr2(self.newline, quote, &text[at..]).map(|found| at + found) {
            if text[found] == self.newline {
                return Some(found + 1);
            }
            at = found + 1;
            match self.quote(text, found, ended, quote_limit) {
                Quote::ClosedAt(end) => at = end + 1,
                Quote::Stray => {}
                Quote::Undecided => return None,
            }
        }
        ended.then_some(text.len())
    }

    fn quote(self, text: &[u8], open: usize, ended: bool, limit: usize) -> Quote {
        let is_delimiter = |byte: &u8| Some(*byte) == self.delimiter;
        if open >= limit || !text[..open].iter().rfind(|&&byte| byte != b' ').is_none_or(is_delimiter) {
            return Quote::Stray;
        }
        let mut at = open + 1;
        let window = &text[..text.len().min(limit)];
        while let Some(found) = window.get(at..).and_then(|rest| memchr::memchr(b'"', rest)).map(|it| at + it)
        {
            match text[found + 1..].iter().find(|&&byte| byte != b' ') {
                _ if text.get(found + 1) == Some(&b'"') => at = found + 2,
                None if ended => return Quote::ClosedAt(found),
                None => break,
                Some(next) if is_delimiter(next) || b"\r\n".contains(next) => return Quote::ClosedAt(found),
                Some(_) if text[found - 1] == b'\\' => at = found + 1,
                Some(_) => return Quote::Stray,
            }
        }
        if ended || text.len() > limit { Quote::Stray } else { Quote::Undecided }
    }

    /// The first rows that are not blank.
    fn rows(self, sample: &str, ended: bool) -> Vec<Row<'_>> {
        let (mut rows, mut end) = (Vec::new(), 0);
        while rows.len() < SAMPLE_ROWS && end < sample.len() {
            let rest = &sample[end..];
            let Some(len) = self.record(rest.as_bytes(), ended, rest.len() - usize::from(!ended)) else {
                break;
            };
            end += len;
            if !rest[..len].trim().is_empty() {
                rows.push(Row {
                    fields: self.fields(&rest[..len]).iter().map(|it| it.trim_matches('"')).collect(),
                    span: end - len..end,
                });
            }
        }
        rows
    }

    fn fields(self, record: &str) -> Vec<&str> {
        let (mut fields, mut start, mut at) = (Vec::new(), 0, 0);
        while let Some(&byte) = record.as_bytes().get(at) {
            if Some(byte) == self.delimiter {
                fields.push(&record[start..at]);
                start = at + 1;
            } else if byte == b'"'
                && let Quote::ClosedAt(end) = self.quote(record.as_bytes(), at, true, usize::MAX)
            {
                at = end;
            }
            at += 1;
        }
        fields.push(&record[start..]);
        fields.into_iter().map(str::trim).collect()
    }

    /// The fields without their quotes.
    fn values(self, record: &str) -> Vec<String> {
        let value = |field: &str| match field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(quoted) => quoted.replace("\"\"", "\"").replace("\r\n", "\n"),
            None => field.to_owned(),
        };
        self.fields(record).into_iter().map(value).collect()
    }

    /// The names in a header. Those at its end that are empty name nothing.
    pub fn names(self, header: &str) -> Vec<String> {
        let mut names = self.values(header);
        names.truncate(names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1));
        for (index, name) in names.iter_mut().enumerate() {
            *name = if name.trim().is_empty() { unnamed(index) } else { name.trim().to_owned() };
        }
        distinct_names(names.iter().map(String::as_str))
    }

    /// A row as an object. Nothing if it is blank, or repeats the header as joined files do.
    pub fn row(self, record: &str, names: &[String]) -> Option<Value> {
        let mut values = self.values(record);
        let filled = values.iter().rposition(|value| !value.is_empty())? + 1;
        values.resize(if names.is_empty() { values.len() } else { filled.max(names.len()) }, String::new());
        if names.len() > 1 && values == names {
            return None;
        }
        let name = |index: usize| names.get(index).cloned().unwrap_or_else(|| unnamed(index));
        Some(
            values
                .into_iter()
                .enumerate()
                .map(|(index, value)| (name(index), value.into()))
                .collect::<Map<_, _>>()
                .into(),
        )
    }
}

struct Row<'a> {
    fields: Vec<&'a str>,
    span: Range<usize>,
}

fn unnamed(index: usize) -> String {
    format!("column_{}", index + 1)
}

pub(super) fn is_declared(extension: &str) -> bool {
    matches!(extension, "csv" | "tsv" | "tab")
}

/// The dialect of the file that starts with `sample`, and where its header lies. `None` if it has no such line.
pub(super) fn recognise(
    extension: &str,
    sample: &str,
    ended: bool,
    header: Header,
) -> Option<(Dialect, Range<usize>)> {
    let newline = if !sample.contains('\n') && sample.contains('\r') { b'\r' } else { b'\n' };
    let above = if let Header::Line(line) = header { line.checked_sub(1)? } else { 0 };
    let start = sample.split_inclusive(char::from(newline)).take(above).map(str::len).sum::<usize>();
    let (dialect, span) = guess(extension, &sample[start..], ended, newline, header);
    (!span.is_empty() || !matches!(header, Header::Line(_)))
        .then_some((dialect, start + span.start..start + span.end))
}

fn guess(extension: &str, sample: &str, ended: bool, newline: u8, header: Header) -> (Dialect, Range<usize>) {
    let lines = (Dialect { newline, delimiter: None }, 0..0);
    let is_declared = match extension {
        _ if is_declared(extension) || matches!(header, Header::Line(_)) => true,
        "" | "txt" | "dat" | "tmp" if !sample.trim_start().starts_with(['{', '[', '<']) => false,
        _ => return lines,
    };
    // Of equally regular readings the last wins: commas also occur inside numbers and text.
    let readings = (*b",;\t").map(|delimiter| {
        let dialect = Dialect { newline, delimiter: Some(delimiter) };
        let rows = dialect.rows(sample, ended);
        let with = |width: usize| rows.iter().filter(|row| row.fields.len() == width).count();
        let widths = rows.iter().map(|row| row.fields.len());
        let (regular, width) = widths.map(|width| (with(width), width)).max().unwrap_or_default();
        ((width > 1, regular), width, dialect, rows)
    });
    let Some(((_, regular), width, dialect, rows)) = readings.into_iter().max_by_key(|reading| reading.0)
    else {
        return lines;
    };
    let is_title = |row: &Row| {
        width > 1 && (row.fields.len() + 1 < width || row.fields[1..].iter().all(|field| field.is_empty()))
    };
    let first = rows.iter().take(MAX_TITLE_ROWS).position(|row| !is_title(row)).unwrap_or(0);
    let strays = rows.len() - regular - if regular > 2 { first.min(rows.len() - regular) } else { 0 };
    if !is_declared && (width < 2 || regular < 2 || strays * 3 > regular) {
        return lines;
    }
    match header {
        Header::Guess => {}
        Header::None => return (dialect, 0..0),
        Header::Line(_) => return (dialect, rows.first().map_or(0..0, |names| names.span.clone())),
    }
    // A title may hold a comma. Then it is narrower than the header below it.
    let first = match &rows[first..] {
        [title, names, data @ ..]
            if title.fields.len() < width
                && names.fields.len() == width
                && is_header(&names.fields, data, false) =>
        {
            first + 1
        }
        _ => first,
    };
    // A row that groups the columns has gaps, and stands above one that names each of them.
    let first = match &rows[first..] {
        [groups, names, data @ ..]
            if groups.fields[1..].contains(&"")
                && !names.fields.contains(&"")
                && names.fields.iter().all(|name| shape(name).is_none())
                && names.fields.iter().any(|name| is_usual(name))
                && !data.is_empty() =>
        {
            first + 1
        }
        _ => first,
    };
    let titles_hold_data =
        rows[..first].iter().any(|row| row.fields.len() > 1 && shape(row.fields[0]).is_some());
    match &rows[first..] {
        [names, data @ ..]
            if !data.is_empty() && !titles_hold_data && is_header(&names.fields, data, is_declared) =>
        {
            (dialect, names.span.clone())
        }
        _ => (dialect, 0..0),
    }
}

/// A declared table has a header unless its first row looks like data. Any other must show one.
fn is_header(names: &[&str], data: &[Row], is_declared: bool) -> bool {
    let column = |index: usize| {
        // Files that were joined repeat their header.
        data.iter()
            .filter(|row| row.fields != names)
            .filter_map(move |row| row.fields.get(index).copied())
            .filter(|it| !it.is_empty())
    };
    let is_numeric =
        |index| column(index).filter(|it| shape(it).is_some()).count() * 2 > column(index).count();
    let is_year = |name: &str| name.parse().is_ok_and(|year: u16| (1900..2100).contains(&year));
    let mut columns = names.iter().copied().enumerate().filter(|(_, name)| !name.is_empty());
    let is_named = |(index, name): (usize, &str)| {
        (is_numeric(index) && shape(name).is_none()) || (is_usual(name) && column(index).all(|it| it != name))
    };
    let is_data = |(index, name): (usize, &str)| {
        let like_numbers = shape(name).is_some() && column(index).any(|it| shape(it) == shape(name));
        (like_numbers && !is_year(name)) || column(index).any(|it| it == name)
    };
    if is_declared {
        columns.clone().any(is_named) || !columns.any(is_data)
    } else {
        columns.clone().any(is_named) && columns.all(|it| it.1.len() <= 64 && !is_data(it))
    }
}

fn is_usual(name: &str) -> bool {
    USUAL_COLUMNS.iter().any(|usual| usual.eq_ignore_ascii_case(name))
}

/// For a number, date or time, the signs between its digits.
fn shape(field: &str) -> Option<String> {
    let digits = field.trim_start_matches(['-', '+', '$', '€', '£']);
    let is_figure = digits.starts_with(|char: char| char.is_ascii_digit())
        && !digits.contains(|char: char| char.is_alphabetic() && !"TZe".contains(char));
    is_figure.then(|| digits.chars().filter(|char| "-/:".contains(*char)).collect())
}
