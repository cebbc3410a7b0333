//! Writes and reads runs, their children and their spend.

use std::path::{Path, PathBuf};

use rusqlite::TransactionBehavior::Immediate;
use rusqlite::{Connection, OptionalExtension, Row, ToSql, params};
use serde::Serialize;

use super::{Result, Store};
use crate::base::ids::RunId;
use crate::base::record::{Event, Record, Totals, now_ms};

/// One Pi session's tree of children, or the tasks of one `ypi task run`.
#[derive(Debug, Clone, Serialize)]
pub struct Run {
    pub id: RunId,
    pub cwd: PathBuf,
    /// The top agent's transcript.
    pub session_file: Option<PathBuf>,
    pub started: u64,
    pub updated: u64,
    pub totals: Totals,
}

fn json<T: serde::de::DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?).map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(column, rusqlite::types::Type::Text, error.into())
    })
}

fn execute(db: &Connection, sql: &str, values: &[&dyn ToSql]) -> Result<()> {
    Ok(db.prepare_cached(sql)?.execute(values).map(drop)?)
}

fn put_record(db: &Connection, run: &RunId, number: u64, record: &Record) -> Result<()> {
    let values = params![run.as_str(), number as i64, serde_json::to_string(record)?];
    execute(db, "INSERT OR REPLACE INTO children VALUES (?, ?, ?)", values)
}

fn put_run(db: &Connection, run: &Run) -> Result<()> {
    let insert = "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE SET updated = ?5, totals = ?6";
    let (cwd, file) = (run.cwd.to_string_lossy(), run.session_file.as_deref().map(Path::to_string_lossy));
    let totals = serde_json::to_string(&run.totals)?;
    execute(db, insert, params![run.id.as_str(), cwd, file, run.started as i64, now_ms() as i64, totals])
}

fn put_event(db: &Connection, run: &RunId, now: i64, event: &Event) -> Result<()> {
    match event {
        Event::Changed(record) => put_record(db, run, record.number(), record),
        Event::Spent { child, model, spend } => {
            let (child, tokens) = (child.as_ref().map(|child| child.as_str()), spend.tokens as i64);
            let (cost, estimate) = (spend.known().map(|usd| usd.0 as i64), spend.estimated_usd.0 as i64);
            let values = params![run.as_str(), child, now, model, tokens, cost, estimate];
            execute(db, "INSERT INTO spend VALUES (?, ?, ?, ?, ?, ?, ?)", values)
        }
        Event::Answered { key, answer } => {
            execute(db, "INSERT OR REPLACE INTO pieces VALUES (?, x'', ?, ?)", params![key, now, answer])
        }
    }
}

impl Store {
    /// Writes `events` and the run's new totals as one transaction.
    pub fn write(&self, run: &Run, events: &[Event]) -> Result<()> {
        self.transaction(Immediate, |db| {
            let now = now_ms() as i64;
            events.iter().try_for_each(|event| put_event(db, &run.id, now, event))?;
            put_run(db, run)
        })
    }

    /// Writes the run's totals, and records under numbers that their ids do not give.
    pub fn put<'a>(&self, run: &Run, records: impl IntoIterator<Item = (u64, &'a Record)>) -> Result<()> {
        self.transaction(Immediate, |db| {
            for (number, record) in records {
                put_record(db, &run.id, number, record)?;
            }
            put_run(db, run)
        })
    }

    pub fn run(&self, id: &RunId) -> Result<Option<Run>> {
        Ok(self.select_runs("WHERE id = ?", params![id.as_str()])?.pop())
    }

    /// The latest runs that started in `cwd`, newest first.
    pub fn runs_in(&self, cwd: &Path, most: u32) -> Result<Vec<Run>> {
        self.select_runs("WHERE cwd = ? ORDER BY updated DESC LIMIT ?", params![cwd.to_string_lossy(), most])
    }

    /// The runs whose top agent has this transcript.
    pub fn runs_of_session(&self, file: &Path) -> Result<Vec<Run>> {
        self.select_runs("WHERE session_file = ?", params![file.to_string_lossy()])
    }

    fn select_runs(&self, clause: &str, values: &[&dyn ToSql]) -> Result<Vec<Run>> {
        let sql = format!("SELECT id, cwd, session_file, started, updated, totals FROM runs {clause}");
        let mut select = self.db.prepare(&sql)?;
        let runs = select.query_map(values, |row| {
            Ok(Run {
                id: row.get::<_, String>(0)?.into(),
                cwd: row.get::<_, String>(1)?.into(),
                session_file: row.get::<_, Option<String>>(2)?.map(PathBuf::from),
                started: row.get::<_, i64>(3)? as u64,
                updated: row.get::<_, i64>(4)? as u64,
                totals: json(row, 5)?,
            })
        })?;
        Ok(runs.collect::<Result<_, _>>()?)
    }

    /// The run's children and maps, in the order in which they started.
    pub fn children(&self, run: &RunId) -> Result<Vec<Record>> {
        let mut select = self.db.prepare("SELECT record FROM children WHERE run = ? ORDER BY number")?;
        Ok(select.query_map([run.as_str()], |row| json(row, 0))?.collect::<Result<_, _>>()?)
    }

    pub fn child(&self, run: &RunId, number: u64) -> Result<Option<Record>> {
        let select = "SELECT record FROM children WHERE run = ? AND number = ?";
        Ok(self.db.query_row(select, params![run.as_str(), number as i64], |row| json(row, 0)).optional()?)
    }

    /// The answer that a map has got for this piece or record, at the time `since` or later.
    pub fn answer(&self, key: &[u8; 32], since: u64) -> Result<Option<String>> {
        let mut select = self.db.prepare_cached("SELECT answer FROM pieces WHERE key = ? AND at >= ?")?;
        Ok(select.query_row(params![key, since as i64], |row| row.get(0)).optional()?)
    }

    /// Forgets runs from before `runs_before`, and stored answers from before `answers_before` or
    /// beyond the newest `answer_bytes`.
    pub fn prune(&self, runs_before: u64, answers_before: u64, answer_bytes: u64) -> Result<()> {
        self.transaction(Immediate, |db| {
            for delete in [
                "DELETE FROM children WHERE run IN (SELECT id FROM runs WHERE updated < ?)",
                "DELETE FROM spend WHERE run IN (SELECT id FROM runs WHERE updated < ?)",
                "DELETE FROM runs WHERE updated < ?",
                "DELETE FROM pots WHERE at < ?",
            ] {
                execute(db, delete, params![runs_before as i64])?;
            }
            let delete = "DELETE FROM pieces WHERE at < ? OR rowid IN (SELECT rowid FROM
                (SELECT rowid, sum(octet_length(answer) + 160) OVER (ORDER BY rowid DESC) AS newer FROM pieces)
                WHERE newer > ?)";
            execute(db, delete, params![answers_before as i64, answer_bytes as i64])
        })?;
        let mut vacuum = self.db.prepare("PRAGMA incremental_vacuum")?;
        Ok(vacuum.query_map([], |_| Ok(()))?.collect::<Result<(), _>>()?)
    }
}
