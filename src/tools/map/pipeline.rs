//! Feeds units to workers as they come free, and writes their rows in input order.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::Mapping;
use super::files::Files;
use super::results::{Results, Row};
use super::unit::{MapTask, Unit};
use crate::agents::{Failure, Supervisor};
use crate::base::fault::Fault;
use crate::base::record::{Status, now_ms};
use crate::base::threads::{blocking, internal_error};
use crate::store::Store;
use crate::text::split::{Item, Pieces};
use crate::tools::hooks::has_hooks;

/// Answers that may wait behind a slow piece before reading pauses.
const AHEAD: usize = 4096;
/// After this many failures in a row, the fault is not in the pieces.
const MOST_FAILURES: u32 = 100;

pub enum Input {
    Unit(Unit),
    Skipped { source: String, reason: String },
}

enum Output {
    Rows(Vec<Row>),
    Skipped { source: String, reason: String },
}

/// A unit with what can be known of it before a model sees it.
pub struct Prepared {
    pub unit: Unit,
    pub message: String,
    pub key: [u8; 32],
    /// The answer that an unfinished map got for it.
    pub stored: Option<String>,
}

/// The answers that were stored before a map began.
pub struct StoredAnswers {
    store: Option<Store>,
    before: u64,
}

impl StoredAnswers {
    /// A store that cannot be read only means that every piece is paid for.
    pub fn open(path: &Path) -> Self {
        Self { store: path.exists().then(|| Store::open_at(path).ok()).flatten(), before: now_ms() }
    }

    pub fn is_empty(&self) -> bool {
        !self.store.as_ref().is_some_and(|store| store.has_answers().unwrap_or(false))
    }

    pub fn prepare(&self, task: &MapTask, unit: Unit) -> Prepared {
        let message = task.message(&unit);
        let key = task.key(&message);
        let stored = self.store.as_ref().and_then(|store| store.answer(&key, self.before).ok().flatten());
        Prepared { unit, message, key, stored }
    }
}

/// The store that holds earlier answers, with all that this run has added to it so far.
pub(super) async fn flushed_store_path(supervisor: &Supervisor) -> PathBuf {
    supervisor.recorder.flush().await;
    supervisor.config.store_path()
}

impl Mapping {
    pub(super) async fn map_pieces(
        self: &Arc<Self>,
        mut pieces: Pieces,
        results: &mut Results,
    ) -> Result<(), Failure> {
        let mapping = self.clone();
        let items = std::iter::from_fn(move || {
            let item = pieces.next()?;
            mapping.progress(|progress| {
                progress.total = pieces.estimated_count().max(progress.ok + progress.failed)
            });
            Some(item)
        });
        let has_hooks = self.gate_sources && has_hooks(&self.call).await?;
        let inputs = Files::new(self.clone(), items, has_hooks).map(|item| {
            Ok(match item? {
                Item::Piece(piece) => Input::Unit(Unit::Piece(piece)),
                Item::Skipped { source, reason } => Input::Skipped { source, reason },
            })
        });
        let ended = self.process(self.task.clone(), inputs, results).await;
        // A map that stopped early has only the estimate of its pieces.
        self.progress(|progress| {
            progress.total = if ended.is_ok() { results.rows } else { progress.total.max(results.rows) }
        });
        ended
    }

    /// Runs `task` over all `inputs`. An error means that some were never started.
    pub(super) async fn process(
        self: &Arc<Self>,
        task: Arc<MapTask>,
        inputs: impl Iterator<Item = Result<Input, Fault>> + Send + 'static,
        results: &mut Results,
    ) -> Result<(), Failure> {
        let supervisor = &self.call.supervisor;
        let workers = Arc::new(Semaphore::new(supervisor.config.settings().concurrency));
        let (queue, mut queued) = mpsc::channel(AHEAD);
        let (mapping, store) = (self.clone(), flushed_store_path(supervisor).await);
        let read = blocking(move || mapping.feed(&task, inputs, &store, &workers, &queue));
        let write = async {
            let mut in_a_row = 0;
            while let Some(output) = queued.recv().await {
                if !output.is_finished() {
                    results.flush()?;
                }
                let rows = match output.await.map_err(internal_error)? {
                    Output::Rows(rows) => rows,
                    Output::Skipped { source, reason } => {
                        results.skip(&source, &reason);
                        self.progress(|progress| progress.skipped += 1);
                        continue;
                    }
                };
                for row in rows {
                    in_a_row = if row.status == Status::Ok { 0 } else { in_a_row + 1 };
                    if let Some(error) = row.error.as_ref().filter(|_| in_a_row == MOST_FAILURES) {
                        self.stop_feeding(
                            Fault::new(format!(
                                "Stopped after {MOST_FAILURES} failures in a row. The last: {error}"
                            ))
                            .into(),
                        );
                    }
                    let change = row.change.as_ref().map(|change| change.id.clone());
                    self.node.record.lock().piece_changes.extend(change);
                    results
                        .push(row)
                        .map_err(|error| Fault::new(format!("Cannot write the results file: {error}")))?;
                }
            }
            Ok::<_, Fault>(())
        };
        let write = async {
            let written = write.await;
            if written.is_err() {
                self.node.scope.stop.cancel();
            }
            written
        };
        let (read, written) = tokio::join!(read, write);
        written.and(read)?;
        self.node.scope.ended().or(self.stop_reason.lock().take()).map_or(Ok(()), Err)
    }

    pub(super) fn stop_feeding(&self, failure: Failure) {
        self.stop_reason.lock().get_or_insert(failure);
    }

    /// The reading thread. It reads a unit only once a worker is free, which bounds memory.
    fn feed(
        self: &Arc<Self>,
        task: &Arc<MapTask>,
        mut inputs: impl Iterator<Item = Result<Input, Fault>>,
        store: &Path,
        workers: &Arc<Semaphore>,
        queue: &mpsc::Sender<tokio::task::JoinHandle<Output>>,
    ) -> Result<(), Fault> {
        let runtime = tokio::runtime::Handle::current();
        let scope = &self.node.scope;
        let stored = StoredAnswers::open(store);
        loop {
            let room = async { (workers.clone().acquire_owned().await.ok(), queue.reserve().await.ok()) };
            let Ok((Some(worker), Some(entry))) = runtime.block_on(scope.within(room)) else { return Ok(()) };
            if self.stop_reason.lock().is_some() {
                return Ok(());
            }
            let Some(input) = inputs.next().transpose()? else { return Ok(()) };
            entry.send(match input {
                Input::Skipped { source, reason } => {
                    runtime.spawn(async { Output::Skipped { source, reason } })
                }
                Input::Unit(unit) => runtime.spawn(self.clone().answer_as_worker(
                    worker,
                    task.clone(),
                    stored.prepare(task, unit),
                )),
            });
        }
    }

    async fn answer_as_worker(
        self: Arc<Self>,
        _worker: OwnedSemaphorePermit,
        task: Arc<MapTask>,
        prepared: Prepared,
    ) -> Output {
        Output::Rows(self.answer(&task, prepared).await)
    }
}
