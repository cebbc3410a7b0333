//! A map's results file, and the bounded preview of it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::agents::Failure;
use crate::base::fault::Fault;
use crate::base::record::{ChangeRef, Progress, Status};
use crate::text::{plural, shorten};

const SHOWN_FAILURES: usize = 5;
const SHOWN_SKIPS: usize = 20;
const SHOWN_ANSWER_BYTES: usize = 4000;

/// One line of the file.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Row {
    pub index: u64,
    pub source: String,
    pub first_line: u64,
    pub last_line: u64,
    /// With `each` the record, and for an item its text.
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<Box<RawValue>>,
    pub status: Status,
    pub answer: String,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "even_null")]
    pub value: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<ChangeRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

fn even_null<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(from).map(Some)
}

/// Whether a value is other than null, false or empty.
pub fn is_hit(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !text.trim().is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => true,
    }
}

impl Row {
    pub fn at(source: &str, first_line: u64, last_line: u64, record: Option<&Value>) -> Self {
        let record = record.and_then(|record| to_raw_value(record).ok());
        Self { source: source.to_owned(), first_line, last_line, record, ..Self::default() }
    }

    pub fn end(&mut self, failure: Option<&Failure>) {
        self.status = failure.map_or(Status::Ok, |failure| failure.status);
        self.error = failure.map(|failure| failure.fault.to_string());
    }

    /// The row of what was never asked, because the map had stopped.
    pub fn not_run(self, reason: &Failure) -> Self {
        Self {
            status: reason.status,
            error: Some(format!("Not run: {}", shorten(&reason.fault.to_string(), 100))),
            ..self
        }
    }

    /// The record, or null.
    pub fn data(&self) -> Value {
        self.record.as_ref().and_then(|record| serde_json::from_str(record.get()).ok()).unwrap_or_default()
    }

    /// The start of the record, as JSON.
    pub fn record_start(&self, characters: usize) -> Option<String> {
        self.record.as_ref().map(|record| shorten(record.get(), characters))
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        2 * (size_of::<Self>() + self.record.as_ref().map_or(0, |record| record.get().len()))
    }

    /// Without a schema, the answer as JSON if it is that, else as text. Null for a failure.
    pub fn value_or_answer(&self) -> Value {
        let answer = || serde_json::from_str(&self.answer).unwrap_or_else(|_| self.answer.trim().into());
        if self.status == Status::Ok { self.value.clone().unwrap_or_else(answer) } else { Value::Null }
    }

    pub fn is_hit(&self) -> bool {
        is_hit(&self.value_or_answer())
    }

    pub fn location(&self) -> String {
        format!("{}:{}-{}", self.source, self.first_line, self.last_line)
    }

    /// The checked value if there is one, else the model's words.
    pub fn best_answer(&self) -> String {
        self.value.as_ref().map_or_else(|| self.answer.trim().to_owned(), Value::to_string)
    }
}

/// The first few of something, and how many there were.
#[derive(Default)]
struct Sample(Vec<String>, u64);

impl Sample {
    fn add(&mut self, has_room: bool, line: impl FnOnce() -> String) {
        self.1 += 1;
        if has_room {
            let line = line();
            let end = line.floor_char_boundary(400);
            self.0.push(format!(
                "{}{}",
                line[..end].replace('\n', " "),
                if end < line.len() { "…" } else { "" }
            ));
        }
    }

    fn show(&self, title: &str) -> Option<String> {
        let rest = self.1 - self.0.len() as u64;
        let more = if rest > 0 { format!("\n… and {rest} more") } else { String::new() };
        (self.1 > 0).then(|| format!("{title}:\n{}{more}", self.0.join("\n")))
    }
}

pub struct Results {
    pub path: PathBuf,
    file: BufWriter<File>,
    pub rows: u64,
    pub ok: u64,
    pub hits: u64,
    answers: Sample,
    failures: Sample,
    skipped: Sample,
    /// Changes that were applied, and those that were not.
    changes: [usize; 2],
}

impl Results {
    pub fn create(path: PathBuf) -> io::Result<Self> {
        let file = BufWriter::new(crate::base::home::create_private_file(&path)?);
        let (answers, failures, skipped) = Default::default();
        Ok(Self { path, file, rows: 0, ok: 0, hits: 0, answers, failures, skipped, changes: [0; 2] })
    }

    pub fn read(path: &Path) -> Result<impl Iterator<Item = Result<Row, Fault>> + use<>, Fault> {
        Ok(BufReader::new(File::open(path)?).lines().map(|line| Ok(serde_json::from_str(&line?)?)))
    }

    pub fn push(&mut self, mut row: Row) -> io::Result<()> {
        row.index = self.rows;
        self.rows += 1;
        match &row.error {
            Some(error) => self
                .failures
                .add(self.failures.0.len() < SHOWN_FAILURES, || format!("{} {error}", row.location())),
            None if row.is_hit() => {
                (self.ok, self.hits) = (self.ok + 1, self.hits + 1);
                let has_room = self.answers.0.iter().map(String::len).sum::<usize>() < SHOWN_ANSWER_BYTES;
                self.answers.add(has_room, || {
                    let record =
                        row.record_start(60).map(|record| format!("{record} → ")).unwrap_or_default();
                    format!("{} {record}{}", row.location(), row.best_answer())
                });
            }
            None => self.ok += 1,
        }
        if let Some(change) = &row.change {
            self.changes[usize::from(!change.applied)] += 1;
        }
        serde_json::to_writer(&mut self.file, &row)?;
        self.file.write_all(b"\n")
    }

    pub fn skip(&mut self, source: &str, reason: &str) {
        self.skipped.add(self.skipped.0.len() < SHOWN_SKIPS, || format!("{source} ({reason})"));
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }

    /// The counts and the failures come first, so that a cut never hides them.
    pub fn preview(
        &self,
        about_changes: &str,
        progress: Progress,
        noun: &str,
        format: Option<String>,
        with_answers: bool,
    ) -> String {
        let mut counts = format!(
            "{} of {} ok, {} failed",
            progress.ok,
            plural(progress.total as usize, noun),
            self.failures.1
        );
        for (count, label) in [
            (progress.total.saturating_sub(self.rows), "or so not run"),
            (self.skipped.1, "skipped"),
            (progress.reused, "reused"),
        ] {
            if count > 0 {
                counts += &format!(", {count} {label}");
            }
        }
        let format = format.map(|format| format!(" Read as {format}.")).unwrap_or_default();
        let mut parts = vec![format!("{counts}.{format} Results: {}", self.path.display())];
        match self.changes {
            [0, 0] => {}
            [applied, 0] => parts.push(format!("{} applied.", plural(applied, "change"))),
            [applied, left] => {
                parts.push(format!("{} applied, {left} not: {about_changes}.", plural(applied, "change")))
            }
        }
        parts.extend(self.failures.show("Failed"));
        parts.extend(self.skipped.show("Skipped"));
        if with_answers && self.ok > 0 {
            parts.push(self.answers.show("Answers").unwrap_or_else(|| "Answers:".to_owned()));
            parts.extend(
                (self.ok > self.hits).then(|| format!("{} null, false or empty", self.ok - self.hits)),
            );
        }
        parts.join("\n")
    }
}
