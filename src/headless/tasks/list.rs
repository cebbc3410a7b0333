//! The [`TaskList`] of one repository, which the manual calls its task ledger. Every change is one transaction.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use parking_lot::Mutex;
use serde::Deserialize;

use super::task::now;
use super::{Error, Result, Status, Task, identity};
use crate::base::home::Home;
use crate::base::ids::TaskId;
use crate::store::{Store, TaskColumns, TaskRows};
use crate::workspace::Repo;

pub struct TaskList {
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

    /// Changes `task`, and saves it if it is valid and its blockers exist.
    fn apply(self, mut task: Task, rows: &TaskRows) -> Result<Task> {
        let set = |field: &mut Option<String>, text: Option<String>| {
            *field = text.or(field.take()).filter(|text| !text.trim().is_empty());
        };
        set(&mut task.check, self.check);
        set(&mut task.response, self.response);
        set(&mut task.commit, self.commit);
        task.body = self.body.unwrap_or(task.body);
        task.status = self.status.unwrap_or(task.status);
        task.priority = self.priority.unwrap_or(task.priority);
        task.paths = self.paths.unwrap_or(task.paths);
        task.paths.retain(|path| !path.trim().is_empty());
        let blockers = self.blocked_by.unwrap_or(task.blocked_by);
        let blockers = blockers.iter().map(|id| id.as_str().trim()).filter(|id| !id.is_empty());
        task.blocked_by = blockers.map(TaskId::from).collect();
        task.updated = now();
        task.validate()?;
        task.blocked_by.iter().try_for_each(|id| Task::load(rows, id).map(drop))?;
        task.save(rows).map(|()| task)
    }
}

impl TaskList {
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
            while rows.find::<Task>(&format!("t{number}").into())?.is_some() {
                number += 1;
            }
            fields.apply(Task { id: format!("t{number}").into(), created: now(), ..Task::default() }, rows)
        })
    }

    /// A task that a live worker has takes only a response.
    pub fn update(&self, id: &TaskId, edit: Edit) -> Result<Task> {
        self.write(|rows| {
            let task = Task::load(rows, id)?;
            if !edit.only_responds() {
                self.lock(id)?;
            }
            let changes_blockers = edit.blocked_by.is_some();
            let task = edit.apply(task, rows)?;
            changes_blockers.then(|| refuse_cycles(rows)).transpose().map(|_| task)
        })
    }

    /// The task with its receipts.
    pub fn show(&self, id: &TaskId) -> Result<Task> {
        self.read(|rows| Ok(Task { receipts: rows.receipts(id)?, ..Task::load(rows, id)? }))
    }

    /// Every task, oldest first.
    pub fn all(&self) -> Result<Vec<Task>> {
        self.read(|rows| Ok(rows.all()?))
    }

    pub fn ready(&self) -> Result<Vec<Task>> {
        self.read(|rows| Ok(rows.ready()?))
    }

    /// Calls `each` with the id and title of every ready task.
    pub fn ready_titles(&self, each: impl FnMut(&str, &str)) -> Result<()> {
        self.read(|rows| Ok(rows.ready_titles(each)?))
    }

    /// Calls `each` with every ready task as JSON, which spares parsing it.
    pub fn ready_records(&self, each: impl FnMut(&str)) -> Result<()> {
        self.read(|rows| Ok(rows.ready_records(each)?))
    }

    pub fn has_tasks(&self) -> Result<bool> {
        self.read(|rows| Ok(rows.next_number()? > 1))
    }

    pub fn count(&self, status: Status) -> Result<usize> {
        self.read(|rows| Ok(rows.count(status.as_str())? as usize))
    }

    /// A private directory for this list's files.
    pub(super) fn dir(&self, name: &str) -> Result<PathBuf> {
        Ok(std::path::absolute(self.home.dir(format!("tasks/{}/{name}", self.name))?)?)
    }

    pub(super) fn read<T>(&self, work: impl FnOnce(&TaskRows) -> Result<T>) -> Result<T> {
        self.store.lock().with_tasks(&self.name, false, work)
    }

    pub(super) fn write<T>(&self, work: impl FnOnce(&TaskRows) -> Result<T>) -> Result<T> {
        self.store.lock().with_tasks(&self.name, true, work)
    }
}

impl Task {
    pub(super) fn load(rows: &TaskRows, id: &TaskId) -> Result<Self> {
        rows.find(id)?.ok_or_else(|| Error::NoTask(id.clone()))
    }

    /// Adds or repositions the task, which must carry no receipts.
    pub(super) fn save(&self, rows: &TaskRows) -> Result<()> {
        let (id, blocked_by, status) = (&self.id, &self.blocked_by, self.status.as_str());
        Ok(rows.put(
            TaskColumns { id, status, priority: self.priority, title: &self.title(), blocked_by },
            self,
        )?)
    }
}

pub(super) fn refuse_cycles(rows: &TaskRows) -> Result<()> {
    let mut edges = BTreeMap::<_, Vec<_>>::new();
    for (task, blocker) in rows.blockers()? {
        edges.entry(task).or_default().push(blocker);
    }
    cycle(edges).map_or(Ok(()), |ids| Err(Error::Cycle(ids)))
}

/// A depth-first walk that uses up each edge once, and keeps its own stack, as chains can be long.
fn cycle(mut edges: BTreeMap<TaskId, Vec<TaskId>>) -> Option<Vec<TaskId>> {
    while let Some(start) = edges.keys().next().cloned() {
        let (mut positions, mut path) = (HashMap::from([(start.clone(), 0)]), vec![start]);
        while let Some(last) = path.last() {
            let Some(next) = edges.get_mut(last).and_then(Vec::pop) else {
                edges.remove(last);
                positions.remove(last);
                path.pop();
                continue;
            };
            path.push(next.clone());
            if let Some(earlier) = positions.insert(next, path.len() - 1) {
                return Some(path.split_off(earlier));
            }
        }
    }
    None
}
