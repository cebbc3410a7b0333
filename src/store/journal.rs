//! Writes a run's events from a thread of its own, in batches. A failure is reported once and
//! never reaches the work that caused the event.

use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, SystemTime};

use tokio::sync::oneshot;

use super::{Run, Store};
use crate::fault::Fault;
use crate::home::Home;
use crate::ids::ChildId;
use crate::record::{Event, Record, Status, Totals};

/// Events gather for this long, so that a busy run costs few transactions.
const GATHER: Duration = Duration::from_millis(25);

/// Where events go.
pub struct Outlets {
    pub home: Home,
    /// Set when the user keeps no prompts or answers: a temporary store takes those instead.
    pub temporary: Option<PathBuf>,
    pub trace_file: Option<PathBuf>,
    pub report: Box<dyn Fn(Fault) + Send>,
}

enum Entry {
    Event(Event, Totals),
    Flush(oneshot::Sender<()>),
    Close(oneshot::Sender<()>),
}

pub struct Journal {
    entries: Sender<Entry>,
    writer: std::thread::Thread,
}

impl Journal {
    pub fn start(run: Run, outlets: Outlets) -> Self {
        let (entries, queue) = channel();
        let writer = Writer { run, outlets, stores: [None, None], running: HashSet::new(), reported: false };
        Self { entries, writer: std::thread::spawn(move || writer.run(&queue)).thread().clone() }
    }

    pub fn record(&self, event: Event, totals: Totals) {
        self.entries.send(Entry::Event(event, totals)).ok();
    }

    /// Resolves once everything recorded so far has been written, or has failed.
    pub async fn flush(&self) {
        self.hurry(Entry::Flush).await;
    }

    /// Flushes, and lets go of the files.
    pub async fn close(&self) {
        self.hurry(Entry::Close).await;
    }

    async fn hurry(&self, entry: fn(oneshot::Sender<()>) -> Entry) {
        let (done, written) = oneshot::channel();
        self.entries.send(entry(done)).ok();
        self.writer.unpark();
        written.await.ok();
    }
}

struct Writer {
    run: Run,
    outlets: Outlets,
    /// The lasting store and the temporary one, once they are open.
    stores: [Option<Store>; 2],
    /// Children whose start is in the trace file, and whose end is not.
    running: HashSet<ChildId>,
    reported: bool,
}

impl Writer {
    fn run(mut self, queue: &Receiver<Entry>) {
        while let Ok(first) = queue.recv() {
            if matches!(first, Entry::Event(..)) {
                std::thread::park_timeout(GATHER);
            }
            let (mut events, mut waiting, mut closing) = (Vec::new(), Vec::new(), false);
            for entry in std::iter::once(first).chain(queue.try_iter()) {
                closing |= matches!(entry, Entry::Close(_));
                match entry {
                    Entry::Event(event, totals) => {
                        events.push(event);
                        self.run.totals = totals;
                    }
                    Entry::Flush(done) | Entry::Close(done) => waiting.push(done),
                }
            }
            if !events.is_empty()
                && let Err(fault) = self.trace(&events).and(self.write(&events))
                && !std::mem::replace(&mut self.reported, true)
            {
                (self.outlets.report)(fault);
            }
            if closing {
                self.stores = [None, None];
                return;
            }
            drop(waiting);
            if let Err(error) = crate::retention::prune_if_due(&self.outlets.home) {
                tracing::warn!(%error, "pruning failed");
            }
        }
    }

    fn write(&mut self, events: &[Event]) -> Result<(), Fault> {
        let [lasting, temporary] = &mut self.stores;
        let Some(path) = &self.outlets.temporary else {
            return Ok(opened(lasting, &Store::path(&self.outlets.home))?.write(&self.run, events.iter())?);
        };
        opened(temporary, path)?.write(&self.run, events.iter())?;
        let wordless: Vec<_> = events.iter().filter_map(without_words).collect();
        Ok(opened(lasting, &Store::path(&self.outlets.home))?.write(&self.run, wordless.iter())?)
    }

    fn trace(&mut self, events: &[Event]) -> Result<(), Fault> {
        let Some(path) = &self.outlets.trace_file else { return Ok(()) };
        let mut lines = String::new();
        for event in events {
            let Event::Changed(record) = event else { continue };
            // A finished child's record changes again when its change is applied.
            let is_news = match record.ended {
                None => self.running.insert(record.id.clone()),
                Some(_) => self.running.remove(&record.id),
            };
            if is_news {
                lines += &self.trace_line(record);
            }
        }
        let file = std::fs::OpenOptions::new().create(true).append(true).open(path);
        file.and_then(|mut file| file.write_all(lines.as_bytes()))
            .map_err(|error| Fault::new(format!("Cannot write PI_TRACE_FILE {}: {error}", path.display())))
    }

    /// The fields of ypi 0.6, in its order. There, as here, a bare `depth` is the caller's.
    fn trace_line(&self, record: &Record) -> String {
        let at = SystemTime::UNIX_EPOCH + Duration::from_millis(record.ended.unwrap_or(record.started));
        let at = humantime::format_rfc3339_millis(at).to_string();
        let (depth, status) = (record.depth, record.status);
        let (caller, names) =
            (depth.saturating_sub(1), format!("call={} trace={}", record.number(), self.run.id));
        if record.ended.is_none() {
            let (clock, pid, model) = (&at[11..23], std::process::id(), &record.model);
            let prompt = if self.outlets.temporary.is_some() { "" } else { &record.task };
            return format!(
                "[{clock}] depth={caller}→{depth} PID={pid} {names} model={model} prompt: {prompt:.120}\n"
            );
        }
        let exit = match status {
            Status::Ok => 0,
            Status::Timeout => 124,
            Status::Cancelled => 130,
            Status::Running | Status::Failed | Status::Budget => 1,
        };
        format!(
            "[{at}] depth={caller} COMPLETED exit={exit} elapsed={}s {names} status={status} \
             cost={{\"cost\": {}, \"tokens\": {}}}\n",
            (record.elapsed_ms() + 500) / 1000,
            serde_json::json!(record.spend.known()),
            record.spend.tokens,
        )
    }
}

fn opened<'a>(store: &'a mut Option<Store>, path: &Path) -> Result<&'a mut Store, super::Error> {
    Ok(match store {
        Some(store) => store,
        closed => closed.insert(Store::open_at(path)?),
    })
}

/// The event without anything that a user or a model wrote.
fn without_words(event: &Event) -> Option<Event> {
    match event {
        Event::Changed(record) => {
            let record = Record {
                task: String::new(),
                error: None,
                activity: None,
                transcript: None,
                ..*record.clone()
            };
            Some(Event::Changed(record.into()))
        }
        Event::Spent { .. } => Some(event.clone()),
        Event::Answered { .. } | Event::Finished { .. } => None,
    }
}
