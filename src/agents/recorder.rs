//! Keeps the totals of a run, and writes what happens in it to the store.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::Config;
use super::host::Host;
use crate::base::fault::Fault;
use crate::base::home;
use crate::base::ids::ChildId;
use crate::base::record::{Event, Totals, now_ms};
use crate::store::{Journal, JournalOutputs, Run, Store};

pub struct Recorder {
    config: Arc<Config>,
    host: Arc<dyn Host>,
    totals: Mutex<Totals>,
    journal: OnceLock<Journal>,
    /// Why the totals of the session so far are not known.
    pub(super) unread: Option<Fault>,
}

impl Recorder {
    /// A session that has run before starts from the totals that the store has of it.
    pub(super) fn new(config: Arc<Config>, host: Arc<dyn Host>) -> Self {
        let has_run = config.session.continued && Store::path(&config.home).exists();
        let earlier = has_run.then(|| Store::open(&config.home)?.run(&config.run)).transpose();
        let (earlier, unread) = match earlier {
            Ok(run) => (run.flatten(), None),
            Err(error) => (None, Some(Fault::from(error))),
        };
        let totals = Mutex::new(earlier.map(|run| run.totals).unwrap_or_default());
        Self { config, host, totals, journal: OnceLock::new(), unread }
    }

    pub fn totals(&self) -> Totals {
        *self.totals.lock()
    }

    pub(super) fn count(&self, add: impl FnOnce(&mut Totals)) {
        add(&mut self.totals.lock());
    }

    pub fn next_id(&self, prefix: char) -> ChildId {
        let mut totals = self.totals.lock();
        totals.numbered += 1;
        format!("{prefix}{}", totals.numbered).into()
    }

    pub fn emit(&self, event: Event) {
        let (journal, totals) = (self.journal(), self.totals.lock());
        journal.record(event, *totals);
    }

    /// Waits until the store has all that was emitted so far.
    pub async fn flush(&self) {
        if let Some(journal) = self.journal.get() {
            journal.flush().await;
        }
    }

    pub(super) async fn close(&self) {
        if let Some(journal) = self.journal.get() {
            journal.close().await;
        }
    }

    /// The first call opens the store.
    pub(super) fn journal(&self) -> &Journal {
        self.journal.get_or_init(|| {
            let (config, host, started) = (&self.config, self.host.clone(), now_ms());
            let run = Run {
                id: config.run.clone(),
                cwd: config.session.cwd.clone(),
                session_file: config.session.session_file.clone(),
                started,
                updated: started,
                totals: Totals::default(),
            };
            let report = move |fault| {
                host.notify(format!("This run is not being recorded; its limits still hold. {fault}"))
            };
            let outputs = JournalOutputs {
                temporary: (!config.keeps_transcripts).then(|| config.store_path()),
                trace_file: config.settings().trace_file.as_deref().map(home::expand_path),
                report: Box::new(report),
                home: config.home.clone(),
            };
            Journal::start(run, outputs)
        })
    }
}
