//! The [`TaskLedger`] of one repository. Every change is one transaction, whose [`Rows`] are the only
//! code that knows the tables.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

use parking_lot::Mutex;
use rusqlite::{Connection, ToSql, TransactionBehavior};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::task::now;
use super::{Error, Receipt, Result, Status, Task, identity};
use crate::base::home::Home;
use crate::base::ids::TaskId;
use crate::store::Store;
use crate::workspace::Repo;

/// The tasks that can start, in their turn.
pub(super) const READY: &str =
    "FROM tasks WHERE ledger = ?1 AND status = 'todo' AND waits = 0 ORDER BY priority DESC, number";

const MAPPED_BYTES: u32 = 256 << 20;

pub struct TaskLedger {
    store: Mutex<Store>,
    pub(super) home: Home,
    pub(super) name: String,
}

/// The fields to change. Empty text clears one.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub struct Edit {
    pub body: Option<String>,
    pub status: Option<Status>,
    pub priority: Option<i64>,
    pub blocked_by: Option<Vec<TaskId>>,
    pub check: Option<String>,
    pub paths: Option<Vec<String>>,
    pub response: Option<String>,
    pub commit: Option<String>,
}

impl Edit {
    pub fn only_responds(&self) -> bool {
        *self == Self { response: self.response.clone(), ..Self::default() }
    }

    fn apply(self, task: &mut Task) {
        let set = |field: &mut Option<String>, text: Option<String>| {
            *field = text.or(field.take()).filter(|text| !text.trim().is_empty());
        };
        set(&mut task.check, self.check);
        set(&mut task.response, self.response);
        set(&mut task.commit, self.commit);
        task.body = self.body.unwrap_or(std::mem::take(&mut task.body));
        task.status = self.status.unwrap_or(task.status);
        task.priority = self.priority.unwrap_or(task.priority);
        task.paths = self.paths.unwrap_or(std::mem::take(&mut task.paths));
        task.paths.retain(|path| !path.trim().is_empty());
        let blockers = self.blocked_by.unwrap_or(std::mem::take(&mut task.blocked_by));
        let blockers = blockers.iter().map(|id| id.as_str().trim()).filter(|id| !id.is_empty());
        task.blocked_by = blockers.map(TaskId::from).collect();
        task.updated = now();
    }
}

impl TaskLedger {
    /// `None` if the repository has never had a task.
    pub fn find(home: &Home, repo: &Repo) -> Result<Option<Self>> {
        identity::find(repo).map(|name| Self::named(home, name)).transpose()
    }

    /// For all but adding tasks. It leaves no trace in a repository that has none.
    pub fn view(home: &Home, repo: &Repo) -> Result<Self> {
        Self::named(home, identity::find(repo).unwrap_or_else(|| "empty".into()))
    }

    /// For adding tasks.
    pub fn open(home: &Home, repo: &Repo) -> Result<Self> {
        Self::named(home, identity::find(repo).map_or_else(|| identity::create(repo), Ok)?)
    }

    fn named(home: &Home, name: String) -> Result<Self> {
        Ok(Self { store: Mutex::new(Store::open(home)?), home: home.clone(), name })
    }

    pub fn add(&self, fields: Edit) -> Result<Task> {
        self.write(|rows| {
            let mut number = rows.next_number()?;
            while rows.find(&format!("t{number}").into())?.is_some() {
                number += 1;
            }
            let mut task = Task { id: format!("t{number}").into(), created: now(), ..Task::default() };
            fields.apply(&mut task);
            task.validate()?;
            task.blocked_by.iter().try_for_each(|id| rows.task(id).map(drop))?;
            rows.put(&task).map(|()| task)
        })
    }

    /// A task that a live worker has takes only a response.
    pub fn update(&self, id: &TaskId, edit: Edit) -> Result<Task> {
        self.write(|rows| {
            let mut task = rows.task(id)?;
            if !edit.only_responds() {
                self.lock(id)?;
            }
            let rewires = edit.blocked_by.is_some();
            edit.apply(&mut task);
            task.validate()?;
            task.blocked_by.iter().try_for_each(|id| rows.task(id).map(drop))?;
            rows.put(&task)?;
            rewires.then(|| rows.refuse_cycles()).transpose().map(|_| task)
        })
    }

    /// The task with its receipts.
    pub fn show(&self, id: &TaskId) -> Result<Task> {
        self.read(|rows| Ok(Task { receipts: rows.receipts(id)?, ..rows.task(id)? }))
    }

    /// Every task, oldest first.
    pub fn list(&self) -> Result<Vec<Task>> {
        self.read(|rows| rows.all())
    }

    pub fn ready(&self) -> Result<Vec<Task>> {
        self.read(|rows| rows.records(&format!("SELECT record {READY}"), &[]))
    }

    /// Calls `each` with the id and title of every ready task, which the index alone holds.
    pub fn ready_titles(&self, mut each: impl FnMut(&str, &str)) -> Result<()> {
        self.read(|rows| {
            rows.scan(&format!("SELECT id, title {READY}"), &[], |row| {
                each(text(row, 0)?, text(row, 1)?);
                Ok(true)
            })
        })
    }

    /// Calls `each` with every ready task as JSON, which spares parsing it.
    pub fn ready_records(&self, mut each: impl FnMut(&str)) -> Result<()> {
        self.read(|rows| {
            // A read through the page cache costs a system call for every few tasks.
            rows.db.pragma_update(None, "mmap_size", MAPPED_BYTES)?;
            rows.scan(&format!("SELECT record {READY}"), &[], |row| {
                text(row, 0).map(&mut each).map(|()| true)
            })
        })
    }

    pub fn has_tasks(&self) -> Result<bool> {
        self.read(|rows| Ok(rows.next_number()? > 1))
    }

    pub fn count(&self, status: Status) -> Result<usize> {
        let count = "SELECT count(*) FROM tasks WHERE ledger = ?1 AND status = ?2";
        self.read(|rows| Ok(rows.number(count, &[&status.as_str()])? as usize))
    }

    /// A private directory for this ledger's files.
    pub(super) fn dir(&self, name: &str) -> Result<PathBuf> {
        Ok(std::path::absolute(self.home.dir(format!("tasks/{}/{name}", self.name))?)?)
    }

    pub(super) fn read<T>(&self, work: impl FnOnce(&Rows) -> Result<T>) -> Result<T> {
        self.transaction(TransactionBehavior::Deferred, work)
    }

    pub(super) fn write<T>(&self, work: impl FnOnce(&Rows) -> Result<T>) -> Result<T> {
        self.transaction(TransactionBehavior::Immediate, work)
    }

    fn transaction<T>(&self, kind: TransactionBehavior, work: impl FnOnce(&Rows) -> Result<T>) -> Result<T> {
        let mut store = self.store.lock();
        let step = store.db.transaction_with_behavior(kind)?;
        let done = work(&Rows { db: &step, ledger: &self.name })?;
        step.commit()?;
        Ok(done)
    }
}

fn text<'a>(row: &'a rusqlite::Row, column: usize) -> Result<&'a str> {
    Ok(row.get_ref(column)?.as_str().map_err(rusqlite::Error::from)?)
}

/// One ledger's rows. In each statement, `?1` is the ledger.
pub(super) struct Rows<'a> {
    db: &'a Connection,
    ledger: &'a str,
}

impl Rows<'_> {
    /// Calls `each` with the rows of a statement, until it answers `false`.
    pub fn scan(
        &self,
        sql: &str,
        values: &[&dyn ToSql],
        mut each: impl FnMut(&rusqlite::Row) -> Result<bool>,
    ) -> Result<()> {
        let mut statement = self.db.prepare_cached(sql)?;
        let mut rows = statement.query(&*[&[&self.ledger as &dyn ToSql], values].concat())?;
        while rows.next()?.map_or(Ok(false), &mut each)? {}
        Ok(())
    }

    pub fn execute(&self, sql: &str, values: &[&dyn ToSql]) -> Result<()> {
        self.scan(sql, values, |_| Ok(true))
    }

    pub fn records<T: DeserializeOwned>(&self, sql: &str, values: &[&dyn ToSql]) -> Result<Vec<T>> {
        let mut records = Vec::new();
        self.scan(sql, values, |row| {
            records.push(serde_json::from_str(text(row, 0)?)?);
            Ok(true)
        })?;
        Ok(records)
    }

    fn number(&self, sql: &str, values: &[&dyn ToSql]) -> Result<i64> {
        let mut number = 0;
        self.scan(sql, values, |row| Ok(row.get(0).map(|found| number = found).map(|()| false)?))?;
        Ok(number)
    }

    fn next_number(&self) -> Result<i64> {
        self.number("SELECT coalesce(max(number), 0) + 1 FROM tasks WHERE ledger = ?1", &[])
    }

    pub fn all(&self) -> Result<Vec<Task>> {
        self.records("SELECT record FROM tasks WHERE ledger = ?1 ORDER BY number", &[])
    }

    pub fn find(&self, id: &TaskId) -> Result<Option<Task>> {
        Ok(self.records("SELECT record FROM tasks WHERE ledger = ?1 AND id = ?2", &[&id.as_str()])?.pop())
    }

    pub fn task(&self, id: &TaskId) -> Result<Task> {
        self.find(id)?.ok_or_else(|| Error::NoTask(id.clone()))
    }

    pub fn receipts(&self, id: &TaskId) -> Result<Vec<Receipt>> {
        let select = "SELECT record FROM receipts WHERE ledger = ?1 AND task = ?2 ORDER BY rowid";
        self.records(select, &[&id.as_str()])
    }

    pub fn add_receipt(&self, id: &TaskId, receipt: &Receipt) -> Result<()> {
        self.execute(
            "INSERT INTO receipts VALUES (?1, ?2, ?3)",
            &[&id.as_str(), &serde_json::to_string(receipt)?],
        )
    }

    /// Adds or replaces a task that carries no receipts. Its blockers need not exist yet.
    pub fn put(&self, task: &Task) -> Result<()> {
        let id = task.id.as_str();
        let was_done = "SELECT status = 'done' FROM tasks WHERE ledger = ?1 AND id = ?2";
        let freed = i64::from(task.status == Status::Done) - self.number(was_done, &[&id])?;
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
        let (number, record) = (self.next_number()?, serde_json::to_string(task)?);
        self.execute(
            "INSERT INTO tasks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, NULL) ON CONFLICT (ledger, id)
             DO UPDATE SET status = ?4, priority = ?5, waits = ?6, title = ?7, record = ?8",
            &[&id, &number, &task.status.as_str(), &task.priority, &waits, &task.title(), &record],
        )
    }

    pub fn refuse_cycles(&self) -> Result<()> {
        let mut edges = BTreeMap::<String, Vec<String>>::new();
        self.scan("SELECT task, blocker FROM blockers WHERE ledger = ?1", &[], |row| {
            edges.entry(row.get(0)?).or_default().push(row.get(1)?);
            Ok(true)
        })?;
        cycle(edges).map_or(Ok(()), |ids| Err(Error::Cycle(ids.into_iter().map(TaskId::from).collect())))
    }
}

/// A depth-first walk that uses up each edge once, and keeps its own stack, as chains can be long.
fn cycle(mut edges: BTreeMap<String, Vec<String>>) -> Option<Vec<String>> {
    while let Some(start) = edges.keys().next().cloned() {
        let (mut places, mut path) = (HashMap::from([(start.clone(), 0)]), vec![start]);
        while let Some(last) = path.last() {
            let Some(next) = edges.get_mut(last).and_then(Vec::pop) else {
                edges.remove(last);
                places.remove(last);
                path.pop();
                continue;
            };
            path.push(next.clone());
            if let Some(earlier) = places.insert(next, path.len() - 1) {
                return Some(path.split_off(earlier));
            }
        }
    }
    None
}
