//! `rlm_map --format csv`: the input's columns and the answer, safe to open in a spreadsheet.

use std::io::{self, BufRead, Seek, Write};

use serde_json::{Map, Value};

use crate::base::fault::Fault;
use crate::text::distinct_names;

type Fields = Map<String, Value>;

/// A spreadsheet runs a cell that begins with one of these as a formula, unless a quote stands before it.
fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let is_formula = text
        .trim_start_matches(' ')
        .starts_with(['=', '+', '-', '@', '\t', '\r', '\n', '＝', '＋', '－', '＠']);
    if is_formula && !text.parse::<f64>().is_ok_and(f64::is_finite) { format!("'{text}") } else { text }
}

/// A map's row as the input's fields and the map's own. A row of `sql` has only the first.
fn split(mut row: Fields, is_of_map: bool) -> [Fields; 2] {
    if !is_of_map {
        return [row, Fields::new()];
    }
    let mut take = |name: &str| Some((name.to_owned(), row.remove(name)?));
    let input = match take("record") {
        Some((_, Value::Object(fields))) => fields,
        Some(record) => Fields::from_iter([record]),
        None => ["source", "first_line", "last_line"].into_iter().filter_map(&mut take).collect(),
    };
    let error = take("error");
    let answer = take("value")
        .or(take("answer"))
        .filter(|_| error.is_none())
        .map_or(Value::Null, |(_, answer)| answer);
    [input, [("answer".to_owned(), answer)].into_iter().chain(error).collect()]
}

/// Reads the JSON `lines` twice, since a later row may have more fields.
pub fn write(mut lines: impl BufRead + Seek, is_of_map: bool, to: impl Write) -> Result<(), Fault> {
    let mut names = [Fields::new(), Fields::new()];
    for line in lines.by_ref().lines() {
        for (names, fields) in names.iter_mut().zip(split(serde_json::from_str(&line?)?, is_of_map)) {
            names.extend(fields.into_iter().map(|(name, _)| (name, Value::Null)));
        }
    }
    lines.rewind()?;
    let mut csv = csv::Writer::from_writer(to);
    let header = distinct_names(names.iter().flat_map(|names| names.keys().map(String::as_str)));
    if !header.is_empty() {
        csv.write_record(header.into_iter().map(|name| cell(&name.into()))).map_err(io::Error::from)?;
    }
    for line in lines.lines() {
        let row = split(serde_json::from_str(&line?)?, is_of_map);
        let cells =
            names.iter().zip(&row).flat_map(|(names, fields)| names.keys().map(|name| fields.get(name)));
        csv.write_record(cells.map(|value| value.map(cell).unwrap_or_default())).map_err(io::Error::from)?;
    }
    Ok(csv.flush()?)
}
