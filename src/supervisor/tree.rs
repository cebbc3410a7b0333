//! Who is running and who has finished. Memory holds the latest finished children; the store has
//! the records of all.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::context::Context;
use super::outcome::Outcome;
use super::{Node, Supervisor, TOP, blocking};
use crate::fault::Fault;
use crate::host::Handle;
use crate::ids::ChildId;
use crate::record::{Event, Record, Status, now_ms};
use crate::store::Store;

const FINISHED_COUNT: usize = 1024;
const FINISHED_BYTES: usize = 16 << 20;
/// A context is a file, maybe a large one, so only the latest are kept for `resume`.
const FINISHED_CONTEXTS: usize = 64;

#[derive(Default)]
pub struct Tree {
    live: HashMap<ChildId, Arc<Node>>,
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
    Live(Arc<Node>),
    Finished(Finished),
}

impl Job {
    pub fn record(&self) -> Record {
        match self {
            Self::Live(node) => node.record.lock().clone(),
            Self::Finished(finished) => finished.outcome.record.clone(),
        }
    }

    pub async fn outcome(&self) -> Arc<Outcome> {
        match self {
            Self::Live(node) => node.outcome().await,
            Self::Finished(finished) => finished.outcome.clone(),
        }
    }
}

impl Tree {
    pub fn live(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.live.values()
    }

    fn job(&self, id: &ChildId) -> Option<Job> {
        let finished = || self.finished.iter().rfind(|finished| finished.outcome.record.id == *id).cloned();
        self.live.get(id).cloned().map(Job::Live).or_else(|| finished().map(Job::Finished))
    }

    fn forget(&mut self, index: usize) {
        self.answer_bytes -= self.finished.remove(index).map_or(0, |finished| finished.outcome.answer.len());
    }
}

impl Supervisor {
    pub(super) fn node(&self, id: &ChildId) -> Result<Arc<Node>, Fault> {
        if id.as_str() == TOP {
            return Ok(self.top.clone());
        }
        self.tree.lock().live.get(id).cloned().ok_or_else(|| Fault::new(format!("The child {id} has ended")))
    }

    pub(super) fn next_id(&self, letter: char) -> ChildId {
        let mut totals = self.totals.lock();
        totals.numbered += 1;
        format!("{letter}{}", totals.numbered).into()
    }

    /// Adds a node to the tree. Only a child that is resumed twice at once is refused.
    pub(super) fn enter(self: &Arc<Self>, node: Node, resumed: bool) -> Result<Arc<Node>, Fault> {
        let node = Arc::new(node);
        let mut tree = self.tree.lock();
        if resumed {
            if tree.live.contains_key(&node.id) {
                return Err(Fault::new(format!("{} is running already", node.id)));
            }
            if let Some(index) =
                tree.finished.iter().rposition(|finished| finished.outcome.record.id == node.id)
            {
                tree.forget(index);
            }
        }
        tree.live.insert(node.id.clone(), node.clone());
        drop(tree);
        tracing::debug!(id = %node.id, depth = node.depth, "started");
        let record = node.record.lock().clone();
        self.emit(Event::Changed(record.into()));
        Ok(node)
    }

    /// Ends a node with its outcome, whose record is completed here.
    pub(super) fn leave(self: &Arc<Self>, node: &Node, mut outcome: Outcome) -> Arc<Outcome> {
        outcome.record = {
            let mut record = node.record.lock();
            record.status = outcome.failure.as_ref().map_or(Status::Ok, |failure| failure.status);
            record.error = outcome.failure.as_ref().map(|failure| failure.fault.to_string());
            (record.activity, record.ended) = (None, Some(now_ms()));
            record.clone()
        };
        tracing::debug!(id = %node.id, status = %outcome.record.status, "ended");
        self.emit(Event::Changed(outcome.record.clone().into()));
        let outcome = Arc::new(outcome);
        let mut tree = self.tree.lock();
        tree.live.remove(&node.id);
        tree.answer_bytes += outcome.answer.len();
        let thinking = Some(node.model.thinking.clone());
        tree.finished.push_back(Finished {
            outcome: outcome.clone(),
            context: node.context.clone(),
            thinking,
        });
        if let Some(older) = tree.finished.iter_mut().nth_back(FINISHED_CONTEXTS) {
            older.context = None;
        }
        while tree.finished.len() > FINISHED_COUNT
            || (tree.answer_bytes > FINISHED_BYTES && tree.finished.len() > 1)
        {
            tree.forget(0);
        }
        drop(tree);
        node.done.send_replace(Some(outcome.clone()));
        outcome
    }

    /// Changes a child's record, in memory and in the store.
    pub(super) async fn amend(self: &Arc<Self>, id: &ChildId, change: impl FnOnce(&mut Record)) {
        let Ok(Some(job)) = self.job(id).await else { return };
        let (mut tree, mut recalled) = (self.tree.lock(), job.record());
        if let Some(node) = tree.live.get(id) {
            return change(&mut node.record.lock());
        }
        let held = tree.finished.iter_mut().rfind(|finished| finished.outcome.record.id == *id);
        let record = held.map_or(&mut recalled, |finished| &mut Arc::make_mut(&mut finished.outcome).record);
        change(record);
        let record = record.clone();
        drop(tree);
        self.emit(Event::Changed(record.into()));
    }

    /// A child or map of this session, however long ago it ran.
    pub(super) async fn job(self: &Arc<Self>, id: &ChildId) -> Result<Option<Job>, Fault> {
        if let Some(job) = self.tree.lock().job(id) {
            return Ok(Some(job));
        }
        let number = id.number();
        if number == 0 || number > self.totals.lock().numbered {
            return Ok(None);
        }
        self.flush_journal().await;
        let (path, run) = (self.store_path(), self.run.clone());
        let record = blocking(move || Store::open_at(&path)?.child(&run, number)).await?;
        let finished =
            |record| Finished { outcome: Arc::new(Outcome::recalled(record)), context: None, thinking: None };
        Ok(record.filter(|record| record.id == *id).map(finished).map(Job::Finished))
    }

    /// Whether `ancestor` is `id`'s parent, or its parent's, and so on.
    pub(super) async fn descends(self: &Arc<Self>, id: &ChildId, ancestor: &ChildId) -> Result<bool, Fault> {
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

    /// The records in memory beneath `agent`, in the order in which they started.
    pub fn records(&self, agent: &ChildId) -> Vec<Record> {
        let (tree, after) = (self.tree.lock(), agent.number());
        let live = tree.live().filter(|node| node.id.number() > after).map(|node| node.record.lock().clone());
        let finished = tree.finished.iter().map(|finished| &finished.outcome.record);
        let mut records: Vec<_> =
            live.chain(finished.filter(|record| record.number() > after).cloned()).collect();
        drop(tree);
        records.sort_by_cached_key(Record::number);
        let mut within = std::collections::HashSet::from([agent.clone()]);
        records.retain(|record| {
            let inside =
                agent.as_str() == TOP || record.parent.as_ref().is_some_and(|parent| within.contains(parent));
            inside && within.insert(record.id.clone())
        });
        records
    }

    /// The record of the child or map that a call in progress has started.
    pub fn started_by(&self, call: Handle) -> Option<Record> {
        let id = self.calls.lock().get(&call)?.1.clone()?;
        let job = self.tree.lock().job(&id);
        job.map(|job| job.record())
    }
}
