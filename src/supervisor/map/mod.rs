//! `rlm_map`: one prompt over every piece of an input of any size.
//!
//! A [`Mapping`] is one such call. Its `Unit`s flow from a reading thread, through a bounded number
//! of workers, into a results file in input order, so memory does not grow with the input.

mod files;
mod pipeline;
mod plan;
mod reduce;
mod results;
mod unit;
mod worker;

use std::sync::Arc;

use parking_lot::Mutex;

pub use self::plan::Map;
use self::results::Results;
use self::unit::Task;
use super::call::Call;
use super::child::headline;
use super::context::Context;
use super::loadout::Loadout;
use super::outcome::{Failure, MapResult, Outcome};
use super::{Node, unpanicked};
use crate::fault::Fault;
use crate::host::{Command, ToolOutput};
use crate::record::{Access, Event, Progress, Record, now_ms};
use crate::split::{Options, Pieces};
use crate::text::plural;

pub struct Mapping {
    call: Arc<Call>,
    node: Arc<Node>,
    task: Arc<Task>,
    reduce: Option<String>,
    /// The most text that one call is given.
    max_bytes: usize,
    /// The pieces' tools.
    loadout: Arc<Loadout>,
    apply: bool,
    /// Whether each file has still to pass the gates, as those of a glob have.
    gate_sources: bool,
    options: Options,
    /// Names this map's kept answers.
    scope: [u8; 32],
    /// Why no further piece is started.
    halt: Mutex<Option<Failure>>,
    /// Keeps the file that is being read.
    _context: Option<Arc<Context>>,
}

impl Call {
    pub async fn map(self: Arc<Self>, map: Map) -> Result<ToolOutput, Fault> {
        self.may_delegate()?;
        let plan = self.scope.within(self.plan(&map)).await??;
        let supervisor = &self.supervisor;
        let id = supervisor.next_id('m');
        let results = supervisor.output_path(&format!("{id}.jsonl")).and_then(Results::create);
        let results =
            results.map_err(|error| Fault::new(format!("Cannot create the results file: {error}")))?;
        let record = Record {
            id: id.clone(),
            parent: self.agent.child_id(),
            depth: self.agent.depth + 1,
            task: headline(&map.prompt),
            model: plan.task.model.name(),
            access: plan.loadout.access,
            background: map.background,
            started: now_ms(),
            progress: Some(Progress { total: plan.pieces.estimated_count(), ..Progress::default() }),
            ..Record::default()
        };
        let preview = MapResult { results_file: results.path.clone(), preview: String::new() };
        let running = Outcome { record: record.clone(), map: Some(preview), ..Outcome::default() };
        let node = Node {
            id,
            parent: Some(self.agent.clone()),
            depth: record.depth,
            scope: self.scope_for(map.background),
            model: plan.task.model.clone(),
            loadout: Arc::new(Loadout::default().with_requests(plan.loadout.requests.clone())),
            record: Mutex::new(record),
            ..Node::default()
        };
        let node = supervisor.enter(node, false)?;
        let mapping = Mapping {
            call: self.clone(),
            node: node.clone(),
            task: plan.task,
            reduce: map.reduce,
            max_bytes: plan.max_bytes,
            loadout: plan.loadout,
            apply: map.apply,
            gate_sources: map.glob.is_some(),
            options: plan.options,
            scope: plan.scope,
            halt: Mutex::new(None),
            _context: plan.context,
        };
        Ok(self.deliver(node, running, Arc::new(mapping).run(plan.pieces, results)).await)
    }
}

impl Mapping {
    async fn run(self: Arc<Self>, pieces: Pieces, mut results: Results) -> Arc<Outcome> {
        let (supervisor, node) = (&self.call.supervisor, &self.node);
        let mut outcome =
            Outcome { notes: self.loadout.note.iter().cloned().collect(), ..Outcome::default() };
        let work = unpanicked(self.work(pieces, &mut results));
        let aborter = async {
            node.scope.end().await;
            supervisor.tell(Command::Abort { child: node.id.clone() });
            std::future::pending().await
        };
        let ended = tokio::select! { ended = work => ended, never = aborter => never };
        match ended.unwrap_or_else(|fault| Err(fault.into())) {
            Ok(answer) => {
                outcome.answer = answer.unwrap_or_default();
                supervisor.emit(Event::Finished { scope: self.scope });
            }
            Err(failure) => {
                outcome.failure = Some(failure);
                if self.loadout.access == Access::None {
                    outcome
                        .notes
                        .push("Repeating this call pays only for the pieces that are missing.".to_owned());
                }
            }
        }
        node.scope.stop.cancel();
        supervisor.tell(Command::Close { child: node.id.clone() });
        supervisor.join_children(node).await;
        let progress = self.progress(|progress| progress.failed = progress.total - progress.ok);
        let preview = results.preview(&node.id, progress, outcome.answer.is_empty());
        outcome.map = Some(MapResult { results_file: results.path.clone(), preview });
        supervisor.leave(node, outcome)
    }

    /// A reduce runs only over every piece, so its answer leaves out only skipped files.
    async fn work(
        self: &Arc<Self>,
        pieces: Pieces,
        results: &mut Results,
    ) -> Result<Option<String>, Failure> {
        let mapped = self.map_pieces(pieces, results).await;
        results.flush().map_err(Failure::of)?;
        mapped?;
        let Progress { total, ok, .. } = self.progress(|_| ());
        if ok < total {
            let skipped = if self.reduce.is_some() { ", so reduce did not run" } else { "" };
            return Err(Fault::new(format!(
                "{} of {} failed{skipped}",
                total - ok,
                plural(total as usize, "piece")
            ))
            .into());
        }
        if total == 0 {
            return Err(Fault::new("The source is empty: every file was skipped").into());
        }
        match &self.reduce {
            Some(prompt) => self.reduce(prompt, results).await.map(Some),
            None => Ok(None),
        }
    }

    fn progress(&self, change: impl FnOnce(&mut Progress)) -> Progress {
        let mut record = self.node.record.lock();
        let progress = record.progress.get_or_insert_default();
        change(progress);
        *progress
    }
}
