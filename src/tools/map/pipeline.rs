//! Feeds jobs to workers as they come free, and writes their rows in input order.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinHandle;

use super::Mapping;
use super::jobs::{Group, Job, PendingRow};
use super::results::{Results, Row};
use super::unit::MapTask;
use crate::agents::Failure;
use crate::base::fault::Fault;
use crate::base::record::Status;
use crate::base::threads::{blocking, internal_error};

/// Jobs, and bytes of their rows, that may wait behind a slow one before reading pauses.
const AHEAD: usize = 4096;
const AHEAD_BYTES: usize = 32 << 20;
/// After this many answers, the map waits for the store to take them, and no longer holds them itself.
const STORED_AT_ONCE: usize = 20_000;
/// After this many failures in a row, the fault is not in the pieces.
const MOST_FAILURES: u32 = 100;
/// How long a map that was cancelled goes on to list what it has not run.
const LISTING: Duration = Duration::from_secs(1);

enum Output {
    Rows(Vec<Row>),
    /// A record's answer may be that of an equal one in an earlier group, so it is read when its row is written.
    Records {
        rows: Vec<PendingRow>,
        asked: usize,
        _memory: Option<OwnedSemaphorePermit>,
    },
    Skipped {
        source: String,
        reason: String,
    },
}

impl Mapping {
    /// Runs `task` over all `jobs`, or up to its `first` hits. An error means that some were not run.
    pub(super) async fn process(
        self: &Arc<Self>,
        task: Arc<MapTask>,
        jobs: impl Iterator<Item = Result<Job, Fault>> + Send + 'static,
        first: Option<u64>,
        results: &mut Results,
    ) -> Result<(), Failure> {
        let ((queue, queued), mapping) = (mpsc::channel(AHEAD), self.clone());
        let read = blocking(move || mapping.feed(&task, jobs, first, &queue));
        let write =
            async { self.write(queued, first, results).await.inspect_err(|_| self.node.scope.stop.cancel()) };
        let (read, written) = tokio::join!(read, write);
        written.and(read)?;
        let has_enough = first.is_some_and(|first| results.hits >= first);
        self.stop_reason().filter(|_| !has_enough).map_or(Ok(()), Err)
    }

    pub(super) fn stop_feeding(&self, failure: Failure) {
        self.stopped.get_or_init(|| failure);
    }

    /// Why nothing more is asked, if that is so.
    pub(super) fn stop_reason(&self) -> Option<Failure> {
        self.node.scope.ended().or_else(|| self.stopped.get().cloned())
    }

    /// The reading thread. It reads a job only once a worker is free, which bounds memory.
    fn feed(
        self: &Arc<Self>,
        task: &Arc<MapTask>,
        mut jobs: impl Iterator<Item = Result<Job, Fault>>,
        first: Option<u64>,
        queue: &mpsc::Sender<JoinHandle<Output>>,
    ) -> Result<(), Fault> {
        let (runtime, memory) = (tokio::runtime::Handle::current(), Arc::new(Semaphore::new(AHEAD_BYTES)));
        let mut ended = None;
        loop {
            let room =
                async { (self.trial.workers.clone().acquire_owned().await.ok(), queue.reserve().await.ok()) };
            let (Some(worker), Some(entry)) = runtime.block_on(room) else { return Ok(()) };
            if self.node.scope.ended().is_some() && ended.get_or_insert_with(Instant::now).elapsed() > LISTING
            {
                return Ok(());
            }
            if first.is_some_and(|first| self.hits.load(Ordering::Relaxed) >= first) {
                return Ok(());
            }
            let Some(job) = jobs.next().transpose()? else {
                self.is_read.store(true, Ordering::Relaxed);
                return Ok(());
            };
            let bytes = if let Job::Group(group) = &job { group.bytes.min(AHEAD_BYTES) } else { 0 };
            let held = runtime.block_on(memory.clone().acquire_many_owned(bytes as u32)).ok();
            let (mapping, task) = (self.clone(), task.clone());
            entry.send(runtime.spawn(async move {
                let _worker = worker;
                match job {
                    Job::Skipped { source, reason } => Output::Skipped { source, reason },
                    Job::Unit(prepared) => Output::Rows(mapping.answer(&task, *prepared).await),
                    Job::Group(Group { rows, questions, .. }) => {
                        let asked = questions.len();
                        mapping.hits.fetch_add(
                            rows.iter().filter(|it| it.is_reused_hit()).count() as u64,
                            Ordering::Relaxed,
                        );
                        mapping.answer_group(&mapping.grouping, questions).await;
                        Output::Records { rows, asked, _memory: held }
                    }
                }
            }));
        }
    }

    async fn write(
        &self,
        mut queued: mpsc::Receiver<JoinHandle<Output>>,
        first: Option<u64>,
        results: &mut Results,
    ) -> Result<(), Fault> {
        let (mut in_a_row, mut unstored) = (0, 0);
        let is_enough = |results: &Results| first.is_some_and(|first| results.hits >= first);
        while let Some(output) = queued.recv().await {
            let rows = match output.await.map_err(internal_error)? {
                Output::Rows(rows) => rows,
                Output::Records { rows, asked, .. } => {
                    unstored += asked;
                    let counted = |pending: PendingRow| {
                        let (is_reused, row) = (pending.is_reused, pending.into_row());
                        self.count(&row, is_reused);
                        row
                    };
                    rows.into_iter().map(counted).collect()
                }
                Output::Skipped { source, reason } => {
                    results.skip(&source, &reason);
                    self.progress(|progress| progress.skipped += 1);
                    continue;
                }
            };
            in_a_row = if rows.iter().any(|row| row.status == Status::Ok) { 0 } else { in_a_row + 1 };
            if let Some(error) =
                rows.last().and_then(|row| row.error.as_ref()).filter(|_| in_a_row == MOST_FAILURES)
            {
                self.stop_feeding(
                    Fault::new(format!("Stopped after {MOST_FAILURES} failures in a row. The last: {error}"))
                        .into(),
                );
            }
            for row in rows {
                self.node
                    .record
                    .lock()
                    .piece_changes
                    .extend(row.change.as_ref().map(|change| change.id.clone()));
                // A change is reported even if it came after the last hit that was asked for.
                if !is_enough(results) || row.change.is_some() {
                    results
                        .push(row)
                        .map_err(|error| Fault::new(format!("Cannot write the results file: {error}")))?;
                }
            }
            results.flush()?;
            if is_enough(results) {
                self.hits.store(results.hits, Ordering::Relaxed);
            }
            if unstored >= STORED_AT_ONCE {
                self.call.supervisor.recorder.flush().await;
                self.grouping.asked.forget_oldest(std::mem::take(&mut unstored));
            }
        }
        Ok(())
    }
}

impl PendingRow {
    fn is_reused_hit(&self) -> bool {
        self.is_reused
            && self.answer.get().is_some_and(|answer| answer.as_ref().is_ok_and(super::results::is_hit))
    }

    fn into_row(self) -> Row {
        let mut row = self.row;
        match self
            .answer
            .get()
            .cloned()
            .unwrap_or_else(|| Err(internal_error("a record has no answer").into()))
        {
            Ok(value) => {
                row.answer = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                row.value = Some(value);
                row.end(None);
            }
            Err(failure) => row.end(Some(&failure)),
        }
        row
    }
}
