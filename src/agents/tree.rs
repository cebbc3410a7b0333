//! The children and maps that are running, and the latest finished ones. The store has the records of all.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::context::Context;
use super::outcome::Outcome;
use super::{Config, Node, Recorder, TOP};
use crate::base::fault::Fault;
use crate::base::ids::ChildId;
use crate::base::record::{ChangeRef, Event, Record, Status, now_ms};
use crate::base::threads::blocking;
use crate::store::Store;

const FINISHED_COUNT: usize = 1024;
const FINISHED_BYTES: usize = 16 << 20;
/// A context is a file, maybe a large one, so only the latest are kept for `resume`.
const FINISHED_CONTEXTS: usize = 64;

pub struct Tree {
    pub top: Arc<Node>,
    config: Arc<Config>,
    recorder: Arc<Recorder>,
    jobs: Mutex<Jobs>,
}

#[derive(Default)]
struct Jobs {
    running: HashMap<ChildId, Arc<Node>>,
    finished: VecDeque<Finished>,
    answer_bytes: usize,
}

#[derive(Clone)]
pub struct Finished {
    pub outcome: Arc<Outcome>,
    pub context: Option<Arc<Context>>,
    pub thinking: Option<String>,
}

pub enum Job {
    Running(Arc<Node>),
    Finished(Finished),
}

impl Job {
    pub fn record(&self) -> Record {
        match self {
            Self::Running(node) => node.record.lock().clone(),
            Self::Finished(finished) => finished.outcome.record.clone(),
        }
    }

    pub async fn outcome(&self) -> Arc<Outcome> {
        match self {
            Self::Running(node) => node.outcome().await,
            Self::Finished(finished) => finished.outcome.clone(),
        }
    }
}

impl Jobs {
    fn job(&self, id: &ChildId) -> Option<Job> {
        let finished = || self.finished.iter().rfind(|finished| finished.outcome.record.id == *id).cloned();
        self.running.get(id).cloned().map(Job::Running).or_else(|| finished().map(Job::Finished))
    }

    fn forget(&mut self, index: usize) {
        self.answer_bytes -= self.finished.remove(index).map_or(0, |finished| finished.outcome.answer.len());
    }
}

impl Tree {
    pub(super) fn new(config: Arc<Config>, recorder: Arc<Recorder>) -> Self {
        Self { top: Node::top(), config, recorder, jobs: Mutex::default() }
    }

    /// The children and maps that are running.
    pub fn running(&self) -> Vec<Arc<Node>> {
        self.jobs.lock().running.values().cloned().collect()
    }

    /// A child or map that memory still holds.
    pub fn recent_job(&self, id: &ChildId) -> Option<Job> {
        self.jobs.lock().job(id)
    }

    pub(super) fn clear(&self) {
        *self.jobs.lock() = Jobs::default();
    }

    /// Waits for the children of `node`, which have been told to stop.
    pub async fn join_children(&self, node: &Arc<Node>) {
        let beneath =
            |other: &&Arc<Node>| other.parent.as_ref().is_some_and(|parent| Arc::ptr_eq(parent, node));
        futures::future::join_all(self.running().iter().filter(beneath).map(|child| child.outcome())).await;
    }

    pub fn node(&self, id: &ChildId) -> Result<Arc<Node>, Fault> {
        if id.as_str() == TOP {
            return Ok(self.top.clone());
        }
        let node = self.jobs.lock().running.get(id).cloned();
        node.ok_or_else(|| Fault::new(format!("The child {id} has ended")))
    }

    /// Adds a node to the tree. Only a child that is resumed twice at once is refused.
    pub fn enter(&self, node: Node, resumed: bool) -> Result<Arc<Node>, Fault> {
        node.parent.iter().for_each(|parent| parent.has_children.store(true, Ordering::Relaxed));
        let node = Arc::new(node);
        let mut jobs = self.jobs.lock();
        if resumed {
            if jobs.running.contains_key(&node.id) {
                return Err(Fault::new(format!("{} is running already", node.id)));
            }
            if let Some(index) =
                jobs.finished.iter().rposition(|finished| finished.outcome.record.id == node.id)
            {
                jobs.forget(index);
            }
        }
        jobs.running.insert(node.id.clone(), node.clone());
        drop(jobs);
        tracing::debug!(id = %node.id, depth = node.depth, "started");
        let record = node.record.lock().clone();
        self.recorder.emit(Event::Changed(record.into()));
        Ok(node)
    }

    /// Ends a node with its outcome, whose record is completed here.
    pub fn leave(&self, node: &Node, mut outcome: Outcome) -> Arc<Outcome> {
        outcome.record = {
            let mut record = node.record.lock();
            record.status = outcome.failure.as_ref().map_or(Status::Ok, |failure| failure.status);
            record.error = outcome.failure.as_ref().map(|failure| failure.fault.to_string());
            (record.activity, record.ended) = (None, Some(now_ms()));
            record.clone()
        };
        tracing::debug!(id = %node.id, status = %outcome.record.status, "ended");
        self.recorder.emit(Event::Changed(outcome.record.clone().into()));
        let outcome = Arc::new(outcome);
        let mut jobs = self.jobs.lock();
        jobs.running.remove(&node.id);
        jobs.answer_bytes += outcome.answer.len();
        let thinking = Some(node.model.thinking.clone());
        jobs.finished.push_back(Finished {
            outcome: outcome.clone(),
            context: node.context.clone(),
            thinking,
        });
        if let Some(older) = jobs.finished.iter_mut().nth_back(FINISHED_CONTEXTS) {
            older.context = None;
        }
        while jobs.finished.len() > FINISHED_COUNT
            || (jobs.answer_bytes > FINISHED_BYTES && jobs.finished.len() > 1)
        {
            jobs.forget(0);
        }
        drop(jobs);
        node.done.send_replace(Some(outcome.clone()));
        outcome
    }

    /// Changes a child's record, in memory and in the store.
    pub async fn amend(&self, id: &ChildId, change: impl FnOnce(&mut Record)) {
        let Ok(Some(job)) = self.job(id).await else { return };
        let (mut jobs, mut recalled) = (self.jobs.lock(), job.record());
        if let Some(node) = jobs.running.get(id) {
            return change(&mut node.record.lock());
        }
        let held = jobs.finished.iter_mut().rfind(|finished| finished.outcome.record.id == *id);
        let record = held.map_or(&mut recalled, |finished| &mut Arc::make_mut(&mut finished.outcome).record);
        change(record);
        let record = record.clone();
        drop(jobs);
        self.recorder.emit(Event::Changed(record.into()));
    }

    /// A child or map of this session, however long ago it ran.
    pub async fn job(&self, id: &ChildId) -> Result<Option<Job>, Fault> {
        if let Some(job) = self.recent_job(id) {
            return Ok(Some(job));
        }
        let number = id.number();
        if number == 0 || number > self.recorder.totals().numbered {
            return Ok(None);
        }
        self.recorder.flush().await;
        let (path, run) = (self.config.store_path(), self.config.run.clone());
        let record = blocking(move || Store::open_at(&path)?.child(&run, number)).await?;
        let outcome = record.filter(|record| record.id == *id).map(Outcome::of_record).map(Arc::new);
        Ok(outcome.map(|outcome| Job::Finished(Finished { outcome, context: None, thinking: None })))
    }

    /// Whether `ancestor` is `id`'s parent, or its parent's, and so on.
    pub async fn descends(&self, id: &ChildId, ancestor: &ChildId) -> Result<bool, Fault> {
        let mut id = id.clone();
        while ancestor.as_str() != TOP {
            match self.job(&id).await?.and_then(|job| job.record().parent) {
                Some(parent) if parent == *ancestor => break,
                Some(parent) => id = parent,
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    /// The unapplied changes of all beneath `node`, each with its child.
    pub fn changes_beneath(&self, node: &Node) -> Vec<(ChildId, ChangeRef)> {
        let records =
            if node.has_children.load(Ordering::Relaxed) { self.records(&node.id) } else { Vec::new() };
        records
            .into_iter()
            .filter_map(|record| Some((record.id, record.change.filter(|change| !change.applied)?)))
            .collect()
    }

    /// The records in memory beneath `agent`, in the order in which they started.
    pub fn records(&self, agent: &ChildId) -> Vec<Record> {
        let (jobs, after) = (self.jobs.lock(), agent.number());
        let running = jobs.running.values().filter(|node| node.id.number() > after);
        let running = running.map(|node| node.record.lock().clone());
        let finished = jobs.finished.iter().map(|finished| &finished.outcome.record);
        let mut records: Vec<_> =
            running.chain(finished.filter(|record| record.number() > after).cloned()).collect();
        drop(jobs);
        records.sort_by_cached_key(Record::number);
        let mut within = std::collections::HashSet::from([agent.clone()]);
        records.retain(|record| {
            let inside =
                agent.as_str() == TOP || record.parent.as_ref().is_some_and(|parent| within.contains(parent));
            inside && within.insert(record.id.clone())
        });
        records
    }
}
