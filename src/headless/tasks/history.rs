//! Records a scheduler's work as one run of the user's checkout, for `ypi trace`, `rlm_cost` and
//! `rlm_sessions`.
//!
//! Each pass of a worker is a run of its own, in a workspace. A [`TaskRunRecord`] has a record for each task,
//! and beneath it a copy of the children of those runs.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::{AttemptEnd, Report, TaskEvent};
use crate::base::home::Home;
use crate::base::ids::{ChildId, TaskId, random_hex};
use crate::base::record::{Access, Record, Status, Totals, now_ms};
use crate::headless::run::{self, Activity};
use crate::store::{self, Run, Store};

pub(super) struct TaskRunRecord {
    store: Store,
    run: Run,
    workers: HashMap<TaskId, Worker>,
}

struct Worker {
    number: u64,
    record: Record,
    sessions: HashSet<PathBuf>,
}

impl TaskRunRecord {
    pub fn open(home: &Home, checkout: &Path) -> Result<Self, store::Error> {
        let (id, started, totals) = (random_hex(6).into(), now_ms(), Totals::default());
        let run = Run { id, cwd: checkout.into(), session_file: None, started, updated: started, totals };
        Ok(Self { store: Store::open(home)?, run, workers: HashMap::new() })
    }

    pub fn on_event(&mut self, event: &TaskEvent) -> Result<(), store::Error> {
        match event {
            TaskEvent::Claimed(task) => {
                let record = Record {
                    id: ChildId::of_worker(&task.id),
                    depth: 1,
                    task: task.title(),
                    access: Access::Write,
                    started: now_ms(),
                    ..Record::default()
                };
                self.run.totals.calls += 1;
                self.run.totals.numbered += 1;
                let worker = Worker { number: self.run.totals.numbered, record, sessions: HashSet::new() };
                self.workers.insert(task.id.clone(), worker);
                self.write_worker(&task.id)
            }
            TaskEvent::Activity(id, progress) => {
                let Some(Worker { record, sessions, .. }) = self.workers.get_mut(id) else { return Ok(()) };
                match progress {
                    Activity::Spent(spend) if record.spend != *spend => record.spend = *spend,
                    Activity::Session(_, file) => {
                        sessions.insert(file.clone());
                        record.transcript = Some(file.clone());
                    }
                    _ => return Ok(()),
                }
                self.write_worker(id)
            }
            TaskEvent::Ended(report) => self.end(report),
            TaskEvent::Error(_) => Ok(()),
        }
    }

    fn write_worker(&mut self, id: &TaskId) -> Result<(), store::Error> {
        self.run.totals.spend = Default::default();
        self.workers.values().for_each(|worker| self.run.totals.spend.add(&worker.record.spend));
        self.store.put(&self.run, self.workers.get(id).map(|worker| (worker.number, &worker.record)))
    }

    fn end(&mut self, Report { id, receipt, .. }: &Report) -> Result<(), store::Error> {
        let Some(Worker { record, sessions, .. }) = self.workers.get_mut(id) else { return Ok(()) };
        let envelope = receipt.envelope.as_ref();
        record.status = match envelope.map(|envelope| envelope.status) {
            _ if receipt.outcome == AttemptEnd::Landed => Status::Ok,
            Some(run::Status::Timeout) => Status::Timeout,
            Some(run::Status::Cancelled) => Status::Cancelled,
            _ => Status::Failed,
        };
        (record.error, record.ended) = (receipt.error.clone(), Some(now_ms()));
        if let Some((provider, model)) = envelope.and_then(|it| it.provider.as_ref().zip(it.model.as_ref())) {
            record.model = format!("{provider}/{model}");
        }
        let mut passes = Vec::new();
        for session in sessions.iter() {
            passes.extend(self.store.runs_of_session(session)?);
        }
        passes.sort_by_key(|pass| pass.started);
        let mut children = Vec::new();
        for (index, pass) in passes.iter().enumerate() {
            // Every pass numbers its children from 1.
            let stem = if index == 0 { id.to_string() } else { format!("{id}/{}", index + 1) };
            let named = |child: &ChildId| ChildId::from(format!("{stem}/{child}"));
            self.run.totals.calls += pass.totals.calls;
            for child in self.store.children(&pass.id)? {
                let parent = Some(child.parent.as_ref().map_or_else(|| record.id.clone(), named));
                self.run.totals.numbered += 1;
                let child = Record { id: named(&child.id), parent, depth: child.depth + 1, ..child };
                children.push((self.run.totals.numbered, child));
            }
        }
        self.store.put(&self.run, children.iter().map(|(number, child)| (*number, child)))?;
        self.write_worker(id)
    }
}
