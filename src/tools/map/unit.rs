//! What one call of a map is given, and what it is asked.

use std::fmt::Write;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::results::Row;
use crate::agents::quoted;
use crate::budget::Model;
use crate::text::schema::Schema;
use crate::text::split::{Piece, Record};

pub type Key = [u8; 32];

pub enum Unit {
    Piece(Piece),
    /// One for a child with tools. Without tools, records are asked about in groups.
    Record(Record),
    /// Answers to combine, each with its heading.
    Answers(Vec<String>),
}

impl Unit {
    /// Two smaller units, for one that overflowed the window.
    pub fn halve(&self) -> Option<[Self; 2]> {
        match self {
            Self::Piece(piece) => piece.halve().map(|(one, other)| [one, other].map(Self::Piece)),
            Self::Record(_) => None,
            Self::Answers(answers) => (answers.len() > 1).then(|| {
                let (one, other) = answers.split_at(answers.len() / 2);
                [one, other].map(|half| Self::Answers(half.to_vec()))
            }),
        }
    }
}

#[derive(Default)]
pub struct MapTask {
    pub prompt: String,
    pub schema: Option<Arc<Schema>>,
    pub model: Model,
    /// The source's name as the caller knows it, if it is one file.
    pub label: Option<String>,
    /// That name in one spelling, so that `./a` finds the answers of `a`.
    pub plain_label: Option<String>,
    /// The fields of a record that are sent. Without any, all are.
    pub columns: Vec<String>,
    /// Whether the pieces are items, which their rows then hold.
    pub has_items: bool,
}

impl MapTask {
    /// The row of a unit, without its answer.
    pub fn row(&self, unit: &Unit) -> Row {
        match unit {
            Unit::Piece(piece) => {
                let item = self.has_items.then(|| Value::from(piece.body.as_str()));
                Row::at(
                    self.label.as_ref().unwrap_or(&piece.source),
                    piece.first_line,
                    piece.last_line,
                    item.as_ref(),
                )
            }
            Unit::Record(record) => self.record_row(record),
            Unit::Answers(_) => Row::default(),
        }
    }

    pub fn record_row(&self, Record { source, first_line, last_line, data, .. }: &Record) -> Row {
        Row::at(self.label.as_ref().unwrap_or(source), *first_line, *last_line, Some(data))
    }

    /// What a model reads of a record: the text of its only field, or JSON.
    pub fn record_text(&self, data: &Value) -> Result<String, String> {
        let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match (&self.columns[..], data.as_object()) {
            ([], Some(fields)) if fields.len() == 1 && fields.values().all(Value::is_string) => {
                Ok(fields.values().map(plain).collect())
            }
            ([], _) => Ok(plain(data)),
            ([name], _) if data.get(name).is_some() => Ok(plain(&data[name])),
            (names, _) => {
                let fields: Map<_, _> =
                    names.iter().filter_map(|name| Some((name.clone(), data.get(name)?.clone()))).collect();
                (!fields.is_empty())
                    .then(|| Value::from(fields).to_string())
                    .ok_or_else(|| format!("It has no field {}", names.join(" or ")))
            }
        }
    }

    /// The whole message of a call without tools, for a piece or for answers.
    pub fn message(&self, unit: &Unit) -> String {
        let mut message = match unit {
            Unit::Piece(piece) => {
                let source = self.plain_label.as_ref().unwrap_or(&piece.source);
                let place = format!(r#" source={source:?} lines="{}-{}""#, piece.first_line, piece.last_line);
                quoted(&piece.text(), &place) + &overlap_notice(piece)
            }
            Unit::Record(_) => String::new(),
            Unit::Answers(answers) => quoted(&answers.concat(), ""),
        };
        message.push_str(&self.prompt);
        if let Some(schema) = &self.schema {
            message.push_str("\n\n");
            message.push_str(&schema.instruction());
        }
        message
    }

    /// What comes before each group of records. It is the same for all, so that it is cached.
    pub fn group_opening(&self) -> String {
        let fits =
            self.schema.as_ref().map(|schema| format!(" Each answer fits this schema: {}", schema.source()));
        format!(
            "{}\n\nDo that for each numbered record below, on its own. Reply with only one JSON object from every \
             record's number to its answer, as in {{\"1\":…,\"2\":…}}.{}\n\n",
            self.prompt,
            fits.unwrap_or_default()
        )
    }

    /// Names an answer by all that it depends on: the model, and the `texts` that it was sent.
    pub fn key(&self, texts: &[&str]) -> Key {
        let mut hasher = blake3::Hasher::new();
        hasher.update(format!("{}:{}", self.model.name(), self.model.thinking).as_bytes());
        for text in texts {
            hasher.update(b"\0").update(text.as_bytes());
        }
        hasher.finalize().into()
    }
}

pub fn overlap_notice(piece: &Piece) -> String {
    let notice = |last| {
        let first = piece.first_line;
        format!(
            "Lines {first}-{last} repeat the end of the piece before. They are background: answer only for the lines after them.\n\n"
        )
    };
    piece.last_repeated_line().map(notice).unwrap_or_default()
}

/// Each record begins a line with its number. Its further lines are indented, so that none can pose as another record.
pub fn numbered<'a>(records: impl Iterator<Item = &'a str>) -> String {
    let mut list = String::new();
    for (record, number) in records.zip(1..) {
        write!(list, "[{number}] ").ok();
        for (index, line) in
            record.split(['\n', '\r', '\u{b}', '\u{c}', '\u{85}', '\u{2028}', '\u{2029}']).enumerate()
        {
            list.extend([if index == 0 { "" } else { "    " }, line, "\n"]);
        }
    }
    format!("<context>\n{list}</context>")
}
