//! Writes a run's events from a thread of its own, in batches. A failure is reported once and
//! never reaches the work that caused the event.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use tokio::sync::oneshot;

use super::trace_file::TraceFile;
use super::{LazyStore, Run, Store};
use crate::base::fault::Fault;
use crate::base::home::Home;
use crate::base::record::{Event, Totals};

/// Events gather for this long, so that a busy run costs few transactions.
const GATHER: Duration = Duration::from_millis(25);

/// Where events go.
pub struct JournalOutputs {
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
    pub fn start(run: Run, outputs: JournalOutputs) -> Self {
        let (entries, queue) = channel();
        let JournalOutputs { home, temporary, trace_file, report } = outputs;
        let trace = trace_file.map(|path| TraceFile::new(path, run.id.clone(), temporary.is_none()));
        let (lasting, temporary) = (LazyStore::new(Store::path(&home)), temporary.map(LazyStore::new));
        let writer = Writer { run, home, lasting, temporary, trace, report: Some(report) };
        Self { entries, writer: std::thread::spawn(move || writer.run(&queue)).thread().clone() }
    }

    pub fn record(&self, event: Event, totals: Totals) {
        self.entries.send(Entry::Event(event, totals)).ok();
    }

    /// Resolves once everything recorded so far has been written, or has failed.
    pub async fn flush(&self) {
        self.send_and_wait(Entry::Flush).await;
    }

    /// Flushes, and closes the files.
    pub async fn close(&self) {
        self.send_and_wait(Entry::Close).await;
    }

    async fn send_and_wait(&self, entry: fn(oneshot::Sender<()>) -> Entry) {
        let (done, written) = oneshot::channel();
        self.entries.send(entry(done)).ok();
        self.writer.unpark();
        written.await.ok();
    }
}

struct Writer {
    run: Run,
    home: Home,
    lasting: LazyStore,
    temporary: Option<LazyStore>,
    trace: Option<TraceFile>,
    /// `None` once a failure has been reported.
    report: Option<Box<dyn Fn(Fault) + Send>>,
}

impl Writer {
    fn run(mut self, queue: &Receiver<Entry>) {
        // If this fails, the first write tries again and reports it.
        self.lasting.get().ok();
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
                && let Some(report) = self.report.take()
            {
                report(fault);
            }
            if closing {
                // The stores are closed before those who wait are woken.
                return drop(self);
            }
            drop(waiting);
            if let Err(error) = super::retention::prune_if_due(&self.home) {
                tracing::warn!(%error, "pruning failed");
            }
        }
    }

    fn write(&self, events: &[Event]) -> Result<(), Fault> {
        let Some(temporary) = &self.temporary else {
            return Ok(self.lasting.get()?.write(&self.run, events)?);
        };
        temporary.get()?.write(&self.run, events)?;
        let events: Vec<_> = events.iter().filter_map(without_text).collect();
        Ok(self.lasting.get()?.write(&self.run, &events)?)
    }
}

/// The event without anything that a user or a model wrote.
fn without_text(event: &Event) -> Option<Event> {
    match event {
        Event::Changed(record) => {
            let mut record = record.clone();
            (record.task, record.error, record.activity, record.transcript) = Default::default();
            record.label = None;
            record.check.iter_mut().for_each(|check| check.command.clear());
            Some(Event::Changed(record))
        }
        Event::Spent { .. } => Some(event.clone()),
        Event::Answered { .. } => None,
    }
}
