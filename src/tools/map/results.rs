//! A map's results file, and the bounded preview of it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::ids::ChildId;
use crate::base::record::{ChangeRef, Progress, Status};
use crate::text::plural;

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
    pub status: Status,
    pub answer: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<ChangeRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Row {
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
        Ok(Self { path, file, rows: 0, answers, failures, skipped, changes: [0; 2] })
    }

    pub fn read(path: &Path) -> io::Result<impl Iterator<Item = io::Result<Row>> + use<>> {
        Ok(BufReader::new(File::open(path)?).lines().map(|line| Ok(serde_json::from_str(&line?)?)))
    }

    pub fn push(&mut self, mut row: Row) -> io::Result<()> {
        row.index = self.rows;
        self.rows += 1;
        match &row.error {
            Some(error) => self
                .failures
                .add(self.failures.0.len() < SHOWN_FAILURES, || format!("{} {error}", row.location())),
            None => {
                let has_room = self.answers.0.iter().map(String::len).sum::<usize>() < SHOWN_ANSWER_BYTES;
                self.answers.add(has_room, || format!("{} {}", row.location(), row.best_answer()));
            }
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
    pub fn preview(&self, id: &ChildId, progress: Progress, with_answers: bool) -> String {
        let mut counts = format!(
            "{} of {} ok, {} failed",
            progress.ok,
            plural(progress.total as usize, "piece"),
            self.failures.1
        );
        for (count, label) in [
            (progress.total.saturating_sub(self.rows), "or so not run"),
            (self.skipped.1, "skipped"),
            (progress.reused, "reused from an unfinished map"),
        ] {
            if count > 0 {
                counts += &format!(", {count} {label}");
            }
        }
        let mut parts = vec![format!("{counts}. Results: {}", self.path.display())];
        match self.changes {
            [0, 0] => {}
            [applied, 0] => parts.push(format!("{} applied.", plural(applied, "change"))),
            [applied, left] => parts.push(format!(
                "{} applied, {left} not: rlm_jobs diff or apply {id}.",
                plural(applied, "change")
            )),
        }
        parts.extend(self.failures.show("Failed"));
        parts.extend(self.skipped.show("Skipped"));
        parts.extend(self.answers.show("Answers").filter(|_| with_answers));
        parts.join("\n")
    }
}
