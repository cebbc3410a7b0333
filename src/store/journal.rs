//! Writes a run's events from a thread of its own, in batches. A failure is reported once and
//! never reaches the work that caused the event.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use tokio::sync::oneshot;

use super::trace_file::TraceFile;
use super::{Run, Store};
use crate::base::fault::Fault;
use crate::base::home::Home;
use crate::base::record::{Event, Record, Totals};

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
        let trace = outlets
            .trace_file
            .clone()
            .map(|path| TraceFile::new(path, run.id.clone(), outlets.temporary.is_none()));
        let writer = Writer { run, outlets, stores: [None, None], trace, reported: false };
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
    trace: Option<TraceFile>,
    reported: bool,
}

impl Writer {
    fn run(mut self, queue: &Receiver<Entry>) {
        // If this fails, the first write tries again and reports it.
        opened(&mut self.stores[0], &Store::path(&self.outlets.home)).ok();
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
                && let Err(fault) =
                    self.trace.as_mut().map_or(Ok(()), |trace| trace.append(&events)).and(self.write(&events))
                && !std::mem::replace(&mut self.reported, true)
            {
                (self.outlets.report)(fault);
            }
            if closing {
                self.stores = [None, None];
                return;
            }
            drop(waiting);
            if let Err(error) = crate::store::retention::prune_if_due(&self.outlets.home) {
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
