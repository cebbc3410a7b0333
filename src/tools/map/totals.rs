//! `sql`: makes the table `results` of a map's rows, and runs the caller's query on it.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::results::Row;
use crate::base::fault::Fault;
use crate::base::scratch::Scratch;
use crate::store::{Column, ResultsTable};
use crate::text::{distinct_names, regex, shorten};

const OWN_COLUMNS: [&str; 4] = ["source", "first_line", "record", "value"];
const MOST_FIELDS: usize = 1000;

/// A number that loses nothing by being stored as one, unlike `007`.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| regex(r"^-?(0|[1-9][0-9]{0,17})(\.[0-9]{1,15})?$"));
/// An amount as people write it, such as `$1,234.50`, `10,5` or `(12)`.
static FIGURE: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^[-+(]?\p{Sc}? ?-?(0|[1-9]\d*)([,.'\s]\d{3})*([.,]\d+)?\)?\s?[\p{Sc}%]?$"));
/// A column's name, with what shows that it is added up, or is otherwise taken for a number.
static USES: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    let name = r#"(?:\w+\.)?(\w+|"[^"]+"|`[^`]+`|\[[^\]]+\])"#;
    [
        format!(r"(?i)\b(?:sum|total|avg)\(\s*{name}\s*\)"),
        format!(r"(?i)(?:[*/+<>-]=?|\b(?:min\(|max\(|then\s|else\s|order\s+by\s))\s*{name}"),
        format!(r"(?i){name}\s*(?:[*/+-]|<[^>]|>|\sbetween\b)"),
    ]
    .map(|pattern| regex(&pattern))
});

/// The fields of the records, and of each column a value that is no number, if it has one.
#[derive(Default)]
struct Columns {
    fields: HashMap<String, usize>,
    texts: Vec<Option<String>>,
    /// By column, how many more of its values look like amounts than do not.
    figures: HashMap<usize, i64>,
}

impl Columns {
    fn of(rows: impl Iterator<Item = Result<Row, Fault>>) -> Result<Self, Fault> {
        let mut columns = Self { texts: vec![Some(String::new()), None, None, None], ..Self::default() };
        for row in rows {
            let row = row?;
            let data = row.data();
            for name in data.as_object().into_iter().flat_map(|fields| fields.keys()) {
                if !columns.fields.contains_key(name) && columns.fields.len() < MOST_FIELDS {
                    // One file's `Amount` is another's `amount`.
                    let is_same = |(other, _): &(&String, &usize)| {
                        other.eq_ignore_ascii_case(name) && data.get(other).is_none()
                    };
                    let index =
                        columns.fields.iter().find(is_same).map_or(columns.texts.len(), |(_, index)| *index);
                    columns.fields.insert(name.clone(), index);
                    columns.texts.resize(columns.texts.len().max(index + 1), None);
                }
            }
            for (index, cell) in columns.cells(row).into_iter().enumerate() {
                let is_number = match &cell {
                    Value::String(text) => text.is_empty() || NUMBER.is_match(text),
                    other => !other.is_array() && !other.is_object(),
                };
                if !cell.is_null() && cell != "" {
                    let is_figure = is_number || cell.as_str().is_some_and(|text| FIGURE.is_match(text));
                    *columns.figures.entry(index).or_default() += if is_figure { 1 } else { -1 };
                }
                if !is_number {
                    columns.texts[index].get_or_insert_with(|| shorten(&cell.to_string(), 60));
                }
            }
        }
        Ok(columns)
    }

    fn cells(&self, row: Row) -> Vec<Value> {
        let (mut cells, data) = (vec![Value::Null; self.texts.len()], row.data());
        for (name, value) in data.as_object().into_iter().flatten() {
            self.fields.get(name).into_iter().for_each(|&index| cells[index] = value.clone());
        }
        (cells[1], cells[2], cells[3]) = (row.first_line.into(), data, row.value_or_answer());
        cells[0] = row.source.into();
        cells
    }

    /// A field with the name of one of the table's own columns gets `_2` after it.
    fn declared(&self) -> Vec<Column> {
        let mut fields: Vec<_> = self.fields.iter().collect();
        fields.sort_by_key(|(name, index)| (**index, std::cmp::Reverse(*name)));
        fields.dedup_by_key(|(_, index)| **index);
        let names =
            distinct_names(OWN_COLUMNS.into_iter().chain(fields.iter().map(|(name, _)| name.as_str())));
        names
            .into_iter()
            .zip(&self.texts)
            .map(|(name, text)| Column { name, is_numeric: text.is_none() })
            .collect()
    }

    /// SQLite would silently take `1,234.50` for 1 and `$5` for 0, and would sort `9` after `10`.
    fn refuse_computing_with_text(&self, sql: &str, declared: &[Column]) -> Result<(), Fault> {
        for (kind, used) in
            USES.iter().enumerate().flat_map(|(kind, it)| it.captures_iter(sql).map(move |used| (kind, used)))
        {
            let name = used[1].trim_matches(['"', '`', '[', ']']);
            let Some(index) = declared.iter().position(|column| column.name.eq_ignore_ascii_case(name))
            else {
                continue;
            };
            let is_meant_as_number = kind == 0 || self.figures.get(&index).is_some_and(|more| *more >= 0);
            if let Some(text) = self.texts[index].as_ref().filter(|_| is_meant_as_number) {
                let cause =
                    format!("Bad sql: it computes with {name}, but {text} in there is no plain number");
                return Err(Fault::new(cause).with_fix(
                    "Convert it inside CAST(… AS REAL): take out currency signs and thousands separators with replace(), \
                     make the decimal mark a point, and turn words into NULL with nullif().",
                ));
            }
        }
        Ok(())
    }
}

/// The rows that `sql` gives, as JSON lines. It reads `rows` twice, and blocks.
pub fn query<I>(
    scratch: &Scratch,
    sql: &str,
    rows: impl Fn() -> Result<I, Fault>,
    stop: CancellationToken,
) -> Result<String, Fault>
where
    I: Iterator<Item = Result<Row, Fault>>,
{
    run(scratch, sql, &Columns::of(rows()?)?, rows()?, stop)
}

/// Runs `sql` on an empty table that has the columns of `rows`.
pub fn check<I>(
    scratch: &Scratch,
    sql: &str,
    rows: impl Fn() -> Result<I, Fault>,
    stop: CancellationToken,
) -> Result<(), Fault>
where
    I: Iterator<Item = Result<Row, Fault>>,
{
    run(scratch, sql, &Columns::of(rows()?)?, std::iter::empty(), stop).map(drop)
}

fn run(
    scratch: &Scratch,
    sql: &str,
    columns: &Columns,
    rows: impl Iterator<Item = Result<Row, Fault>>,
    stop: CancellationToken,
) -> Result<String, Fault> {
    let declared = columns.declared();
    columns.refuse_computing_with_text(sql, &declared)?;
    scratch.open()?;
    let file = tempfile::TempPath::try_from_path(scratch.name("results.sqlite"))?;
    let table = ResultsTable::fill(&file, &declared, rows.map(|row| Ok(columns.cells(row?))))?;
    table.query(sql, move || stop.is_cancelled()).map_err(|fault| {
        let names: Vec<_> = declared.iter().take(40).map(|column| column.name.as_str()).collect();
        fault.with_fix(format!("The table `results` has: {}.", names.join(", ")))
    })
}
