//! Reads and writes tasks and their receipts. The records are JSON, whose types belong to `headless::tasks`.

use std::collections::BTreeSet;

use rusqlite::{Connection, Row, ToSql, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Error, Result, Store};
use crate::base::ids::TaskId;

/// The tasks that can start, in the order in which they should.
const READY: &str =
    "FROM tasks WHERE ledger = ?1 AND status = 'todo' AND waits = 0 ORDER BY priority DESC, number";
const MAPPED_BYTES: u32 = 256 << 20;

/// The fields of a task that queries select and sort by.
pub struct TaskColumns<'a> {
    pub id: &'a TaskId,
    pub status: &'a str,
    pub priority: i64,
    pub title: &'a str,
    pub blocked_by: &'a [TaskId],
}

/// One repository's rows, within a transaction. In each statement, `?1` is the name of its task list.
pub struct TaskRows<'a> {
    db: &'a Connection,
    list: &'a str,
}

impl Store {
    /// Runs `work` on the task list `list` as one transaction. If it `writes`, other writers wait from its start.
    pub fn with_tasks<T, E: From<Error>>(
        &self,
        list: &str,
        writes: bool,
        work: impl FnOnce(&TaskRows) -> Result<T, E>,
    ) -> Result<T, E> {
        let behavior = if writes { TransactionBehavior::Immediate } else { TransactionBehavior::Deferred };
        self.transaction(behavior, |db| work(&TaskRows { db, list }))
    }
}

fn text<'a>(row: &'a Row, column: usize) -> rusqlite::Result<&'a str> {
    Ok(row.get_ref(column)?.as_str()?)
}

impl TaskRows<'_> {
    fn map<T>(
        &self,
        sql: &str,
        values: &[&dyn ToSql],
        each: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut statement = self.db.prepare_cached(sql)?;
        statement.query_and_then(&*[&[&self.list as &dyn ToSql], values].concat(), each)?.collect()
    }

    fn execute(&self, sql: &str, values: &[&dyn ToSql]) -> Result<()> {
        self.map(sql, values, |_| Ok(())).map(drop)
    }

    fn records<T: DeserializeOwned>(&self, sql: &str, values: &[&dyn ToSql]) -> Result<Vec<T>> {
        self.map(sql, values, |row| Ok(serde_json::from_str(text(row, 0)?)?))
    }

    /// 0 if the statement has no row.
    fn number(&self, sql: &str, values: &[&dyn ToSql]) -> Result<i64> {
        Ok(self.map(sql, values, |row| Ok(row.get(0)?))?.pop().unwrap_or(0))
    }

    pub fn next_number(&self) -> Result<i64> {
        self.number("SELECT coalesce(max(number), 0) + 1 FROM tasks WHERE ledger = ?1", &[])
    }

    pub fn count(&self, status: &str) -> Result<i64> {
        self.number("SELECT count(*) FROM tasks WHERE ledger = ?1 AND status = ?2", &[&status])
    }

    /// Every task, oldest first.
    pub fn all<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.records("SELECT record FROM tasks WHERE ledger = ?1 ORDER BY number", &[])
    }

    pub fn find<T: DeserializeOwned>(&self, id: &TaskId) -> Result<Option<T>> {
        Ok(self.records("SELECT record FROM tasks WHERE ledger = ?1 AND id = ?2", &[&id.as_str()])?.pop())
    }

    pub fn ready<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.records(&format!("SELECT record {READY}"), &[])
    }

    pub fn ready_records(&self, mut each: impl FnMut(&str)) -> Result<()> {
        // A read through the page cache costs a system call for every few tasks.
        self.db.pragma_update(None, "mmap_size", MAPPED_BYTES)?;
        self.map(&format!("SELECT record {READY}"), &[], |row| Ok(text(row, 0).map(&mut each)?)).map(drop)
    }

    /// Reads only the index, which holds the ids and titles.
    pub fn ready_titles(&self, mut each: impl FnMut(&str, &str)) -> Result<()> {
        let each = |row: &Row| Ok(text(row, 0).and_then(|id| text(row, 1).map(|title| each(id, title)))?);
        self.map(&format!("SELECT id, title {READY}"), &[], each).map(drop)
    }

    /// Calls `each` with the ids of the ready tasks, until it returns a value.
    pub fn find_ready<T>(&self, mut each: impl FnMut(TaskId) -> Option<T>) -> Result<Option<T>> {
        let mut select = self.db.prepare_cached(&format!("SELECT id {READY}"))?;
        let mut found = select.query_map([self.list], |row| Ok(each(text(row, 0)?.into())))?;
        Ok(found.find_map(Result::transpose).transpose()?)
    }

    /// Each task that has a blocker, with that blocker.
    pub fn blockers(&self) -> Result<Vec<(TaskId, TaskId)>> {
        let select = "SELECT task, blocker FROM blockers WHERE ledger = ?1";
        self.map(select, &[], |row| Ok((text(row, 0)?.into(), text(row, 1)?.into())))
    }

    /// Adds or replaces a task. Its blockers need not exist yet.
    pub fn put(&self, task: TaskColumns, record: &impl Serialize) -> Result<()> {
        let id = task.id.as_str();
        let was_done = "SELECT status = 'done' FROM tasks WHERE ledger = ?1 AND id = ?2";
        let freed = i64::from(task.status == "done") - self.number(was_done, &[&id])?;
        self.execute(
            "UPDATE tasks SET waits = waits - ?3 WHERE ?3 != 0 AND ledger = ?1
             AND id IN (SELECT task FROM blockers WHERE ledger = ?1 AND blocker = ?2)",
            &[&id, &freed],
        )?;
        self.execute("DELETE FROM blockers WHERE ledger = ?1 AND task = ?2", &[&id])?;
        let mut waits = 0;
        for blocker in task.blocked_by.iter().map(TaskId::as_str).collect::<BTreeSet<_>>() {
            self.execute("INSERT INTO blockers VALUES (?1, ?2, ?3)", &[&id, &blocker])?;
            waits += 1 - self.number(was_done, &[&blocker])?;
        }
        let (number, record) = (self.next_number()?, serde_json::to_string(record)?);
        self.execute(
            "INSERT INTO tasks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, NULL) ON CONFLICT (ledger, id)
             DO UPDATE SET status = ?4, priority = ?5, waits = ?6, title = ?7, record = ?8",
            &[&id, &number, &task.status, &task.priority, &waits, &task.title, &record],
        )
    }

    pub fn receipts<T: DeserializeOwned>(&self, id: &TaskId) -> Result<Vec<T>> {
        let select = "SELECT record FROM receipts WHERE ledger = ?1 AND task = ?2 ORDER BY rowid";
        self.records(select, &[&id.as_str()])
    }

    pub fn add_receipt(&self, id: &TaskId, receipt: &impl Serialize) -> Result<()> {
        let receipt = serde_json::to_string(receipt)?;
        self.execute("INSERT INTO receipts VALUES (?1, ?2, ?3)", &[&id.as_str(), &receipt])
    }

    /// The tasks that have an attempt in progress.
    pub fn claimed(&self) -> Result<Vec<TaskId>> {
        let select = "SELECT id FROM tasks INDEXED BY tasks_at_work WHERE ledger = ?1 AND work IS NOT NULL";
        self.map(select, &[], |row| Ok(text(row, 0)?.into()))
    }

    /// The state of the task's attempt in progress.
    pub fn work<T: DeserializeOwned>(&self, id: &TaskId) -> Result<Option<T>> {
        let select = "SELECT work FROM tasks WHERE ledger = ?1 AND id = ?2 AND work IS NOT NULL";
        Ok(self.records(select, &[&id.as_str()])?.pop())
    }

    pub fn set_work<T: Serialize>(&self, id: &TaskId, work: Option<&T>) -> Result<()> {
        let work = work.map(serde_json::to_string).transpose()?;
        self.execute("UPDATE tasks SET work = ?3 WHERE ledger = ?1 AND id = ?2", &[&id.as_str(), &work])
    }
}
