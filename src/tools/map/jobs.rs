//! Turns a source's items into the [`Job`]s of workers. What a kept answer or an equal record settles is not asked.

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde_json::Value;

use super::results::Row;
use super::unit::{Key, MapTask, Unit};
use crate::agents::Failure;
use crate::base::fault::Fault;
use crate::store::Store;
use crate::text::split::{Item, Record};

/// A group's rows, with those around them that need no request, end at this size.
const GROUP_ROW_BYTES: usize = 2 << 20;

/// A record's answer, once it has one. Equal records share it.
pub type Answer = Arc<OnceLock<Result<Value, Failure>>>;

pub enum Job {
    Unit(Box<Prepared>),
    Group(Group),
    Skipped { source: String, reason: String },
}

/// A unit with what can be known of it before a model sees it.
pub struct Prepared {
    pub unit: Unit,
    pub message: String,
    pub key: Key,
    pub kept: Option<String>,
}

#[derive(Default)]
pub struct Group {
    pub rows: Vec<PendingRow>,
    pub questions: Vec<Question>,
    /// About how much memory the rows take.
    pub bytes: usize,
}

pub struct PendingRow {
    pub row: Row,
    pub answer: Answer,
    pub is_reused: bool,
}

pub struct Question {
    pub key: Key,
    pub text: String,
    pub answer: Answer,
}

/// The answers in the store.
pub struct KeptAnswers {
    store: Option<Store>,
    since: u64,
}

/// The latest records that were asked about. The store has the answers of those before.
#[derive(Default)]
pub struct Asked(Mutex<(HashMap<Key, Answer>, VecDeque<Key>)>);

/// How records are put into groups.
pub struct Grouping {
    /// The records of one request. It shrinks if the model cannot keep to it.
    pub size: AtomicUsize,
    pub max_bytes: usize,
    pub opening: String,
    pub asked: Asked,
}

pub struct Jobs<I> {
    pub items: I,
    pub task: Arc<MapTask>,
    pub kept: KeptAnswers,
    /// `None` where each record gets a child.
    pub grouping: Option<Arc<Grouping>>,
    /// Read already, but it had no place in the last group.
    pub next: Option<Result<Item, Fault>>,
}

impl KeptAnswers {
    /// Those that were given at the time `since` or later. A store that cannot be read only means that all is paid for.
    pub fn open(path: &Path, since: u64) -> Self {
        Self { store: Store::open_at(path).ok(), since }
    }

    fn get(&self, key: &Key) -> Option<String> {
        self.store.as_ref()?.answer(key, self.since).ok()?
    }

    pub fn prepare(&self, task: &MapTask, unit: Unit) -> Prepared {
        let message = task.message(&unit);
        let key = task.key(&[&message]);
        Prepared { unit, message, key, kept: self.get(&key) }
    }
}

impl Asked {
    pub fn forget_oldest(&self, count: usize) {
        let (answers, order) = &mut *self.0.lock();
        order.drain(..count.min(order.len())).for_each(|key| drop(answers.remove(&key)));
    }
}

impl<I: Iterator<Item = Result<Item, Fault>>> Jobs<I> {
    fn group(&mut self, grouping: &Grouping, mut record: Record) -> Group {
        let (mut group, mut sent) = (Group::default(), 0);
        loop {
            let text = self.task.record_text(&record.data);
            let bytes = text.as_ref().map_or(0, String::len);
            if !group.questions.is_empty() && sent + bytes > grouping.max_bytes {
                self.next = Some(Ok(Item::Record(record)));
                return group;
            }
            let (row, before) = (self.task.record_row(&record), group.questions.len());
            let answer = match text {
                Ok(text) => self.answer(grouping, text, &mut group.questions),
                Err(reason) => Arc::new(Err(Fault::new(reason).into()).into()),
            };
            let is_reused = group.questions.len() == before;
            sent += if is_reused { 0 } else { bytes };
            group.bytes += row.bytes();
            group.rows.push(PendingRow { row, answer, is_reused });
            if group.questions.len() >= grouping.size.load(Ordering::Relaxed) || group.bytes > GROUP_ROW_BYTES
            {
                return group;
            }
            match self.items.next() {
                Some(Ok(Item::Record(next))) => record = next,
                other => {
                    self.next = other;
                    return group;
                }
            }
        }
    }

    /// The answer of an equal record, or a kept one, or else that of a new question.
    fn answer(&self, grouping: &Grouping, text: String, questions: &mut Vec<Question>) -> Answer {
        let key = self.task.key(&[&grouping.opening, &text]);
        if let Some(answer) = grouping.asked.0.lock().0.get(&key) {
            return answer.clone();
        }
        if let Some(value) = self.kept.get(&key).and_then(|kept| serde_json::from_str(&kept).ok()) {
            return Arc::new(Ok(value).into());
        }
        let (answer, (answers, order)) = (Answer::default(), &mut *grouping.asked.0.lock());
        answers.insert(key, answer.clone());
        order.push_back(key);
        questions.push(Question { key, text, answer: answer.clone() });
        answer
    }
}

impl<I: Iterator<Item = Result<Item, Fault>>> Iterator for Jobs<I> {
    type Item = Result<Job, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        let item = self.next.take().or_else(|| self.items.next())?;
        Some(item.map(|item| match (item, self.grouping.clone()) {
            (Item::Skipped { source, reason }, _) => Job::Skipped { source, reason },
            (Item::Record(record), Some(grouping)) => Job::Group(self.group(&grouping, record)),
            (Item::Record(record), None) => {
                Job::Unit(self.kept.prepare(&self.task, Unit::Record(record)).into())
            }
            (Item::Piece(piece), _) => Job::Unit(self.kept.prepare(&self.task, Unit::Piece(piece)).into()),
        }))
    }
}
