//! A [`Claim`] is the sole right to work on a task.
//!
//! It is a file lock, taken inside a transaction, so it is atomic and ends with its process. The
//! [`Work`] beside the task says enough for any other process to end the attempt if that one dies.

use std::collections::HashSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::receipt::hash;
use super::task::now;
use super::{AttemptEnd, Error, Receipt, Result, Status, Task, TaskList};
use crate::base::ids::{TaskId, random_hex};
use crate::headless::run::try_lock;
use crate::store::TaskRows;
use crate::workspace::{Lock, Oid};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Work {
    /// The checkout whose pool holds the workspace.
    pub checkout: PathBuf,
    /// Started by hand, so it lasts though no process has it.
    pub manual: bool,
    /// Marks the processes of this attempt.
    pub mark: String,
    /// The workspace's files as they were when its last landing began.
    pub frozen: Option<Oid>,
    /// The receipt so far. Its `commit` is set just before the target moves.
    pub receipt: Receipt,
}

impl Work {
    pub fn new(checkout: PathBuf, target: &str, manual: bool) -> Self {
        let receipt = Receipt { target: target.into(), started: now(), ..Receipt::default() };
        Self { checkout, manual, mark: random_hex(8), frozen: None, receipt }
    }
}

pub(super) struct Claim {
    pub task: Task,
    pub work: Work,
    _lock: Lock,
}

impl TaskList {
    /// Only for use inside a write, so that a process which merely tests the lock is never taken
    /// for a worker.
    pub(super) fn lock(&self, id: &TaskId) -> Result<Lock> {
        try_lock(&self.dir("locks")?, id.as_str())?.ok_or_else(|| Error::Claimed(id.clone()))
    }

    fn begin(&self, rows: &TaskRows, id: &TaskId, mut work: Work) -> Result<Claim> {
        let (mut task, _lock) = (Task::load(rows, id)?, self.lock(id)?);
        if task.status != Status::Todo {
            return Err(Error::NotTodo(task.id, task.status));
        }
        if rows.work::<Work>(id)?.is_some() {
            return Err(Error::Claimed(task.id));
        }
        for blocker in &task.blocked_by {
            let status = Task::load(rows, blocker)?.status;
            if status != Status::Done {
                return Err(Error::Blocked(id.clone(), format!("{blocker}, which is {status}")));
            }
        }
        (task.status, task.updated, work.receipt.body_hash) = (Status::InProgress, now(), hash(&task.body));
        task.save(rows)?;
        rows.set_work(id, Some(&work))?;
        Ok(Claim { task, work, _lock })
    }

    pub(super) fn claim(&self, id: &TaskId, work: Work) -> Result<Claim> {
        self.write(|rows| self.begin(rows, id, work))
    }

    /// Claims the first ready task that is not among `tried` and that `wanted` accepts.
    pub(super) fn claim_next(
        &self,
        work: &Work,
        tried: &HashSet<TaskId>,
        mut wanted: impl FnMut(&Task) -> bool,
    ) -> Result<Option<Claim>> {
        self.write(|rows| {
            let mut claim = |id: TaskId| {
                let is_wanted = !tried.contains(&id) && wanted(&Task::load(rows, &id)?);
                if is_wanted { unless_claimed(self.begin(rows, &id, work.clone())) } else { Ok(None) }
            };
            rows.find_ready(|id| claim(id).transpose())?.transpose()
        })
    }

    /// A started task and its work, without a claim.
    pub(super) fn started(&self, id: &TaskId) -> Result<(Task, Work)> {
        self.read(|rows| {
            Ok((Task::load(rows, id)?, rows.work(id)?.ok_or_else(|| Error::NotStarted(id.clone()))?))
        })
    }

    /// Claims a task that was started earlier.
    pub(super) fn reclaim(&self, id: &TaskId) -> Result<Claim> {
        self.write(|rows| {
            let (task, _lock) = (Task::load(rows, id)?, self.lock(id)?);
            Ok(Claim { task, work: rows.work(id)?.ok_or_else(|| Error::NotStarted(id.clone()))?, _lock })
        })
    }

    /// Takes over the work of processes that died, and of tasks that the user has set to another status.
    pub(super) fn claim_abandoned(&self) -> Result<Vec<Claim>> {
        let mut claims = Vec::new();
        for id in self.read(|rows| Ok(rows.claimed()?))? {
            claims.extend(unless_claimed(self.write(|rows| {
                let (task, work) = (Task::load(rows, &id)?, rows.work(&id)?);
                let is_idle = |work: &Work| work.manual && work.receipt.commit.is_none();
                let work = work.filter(|work| !is_idle(work) || task.status != Status::InProgress);
                let work = work.ok_or_else(|| Error::Claimed(task.id.clone()))?;
                Ok(Claim { _lock: self.lock(&task.id)?, task, work })
            }))?);
        }
        Ok(claims)
    }

    /// Saves how far the work has come.
    pub(super) fn save_work(&self, claim: &Claim) -> Result<()> {
        self.write(|rows| Ok(rows.set_work(&claim.task.id, Some(&claim.work))?))
    }

    /// Ends the claim: stores its receipt, and gives the task the status that follows from it.
    pub(super) fn end_claim(&self, claim: Claim) -> Result<Receipt> {
        let receipt = Receipt { ended: now(), ..claim.work.receipt.clone() };
        self.write(|rows| {
            let mut task = Task::load(rows, &claim.task.id)?;
            task.status = match receipt.outcome {
                AttemptEnd::Landed => Status::Done,
                _ if task.status != Status::InProgress => task.status,
                AttemptEnd::Failed => Status::Failed,
                AttemptEnd::Returned => Status::Todo,
            };
            let answer = receipt.envelope.as_ref().map(|it| it.answer.clone()).filter(|it| !it.is_empty());
            if task.response == claim.task.response {
                task.response = answer.or(task.response);
            }
            (task.commit, task.updated) = (receipt.commit.clone().or(task.commit), now());
            task.save(rows)?;
            rows.add_receipt(&task.id, &receipt)?;
            rows.set_work::<Work>(&task.id, None)?;
            drop(claim);
            Ok(receipt)
        })
    }
}

fn unless_claimed(claim: Result<Claim>) -> Result<Option<Claim>> {
    match claim {
        Err(Error::Claimed(_)) => Ok(None),
        claim => claim.map(Some),
    }
}
