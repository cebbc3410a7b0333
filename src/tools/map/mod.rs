//! `rlm_map`: one prompt over every piece of an input of any size. `prepare` has its arguments.
//!
//! A [`Mapping`] is one such call. Its `Unit`s flow from a reading thread, through a bounded number
//! of workers, into a results file in input order, so memory does not grow with the input.

mod files;
mod pipeline;
mod prepare;
mod reduce;
mod results;
mod unit;
mod worker;

use std::sync::Arc;

use parking_lot::Mutex;

use self::prepare::{Map, prepare};
use self::results::Results;
use self::unit::MapTask;
use super::Call;
use crate::agents::{Command, Context, Failure, MapResult, Node, Outcome, ToolSet, headline};
use crate::base::fault::Fault;
use crate::base::record::{Access, Event, Progress, Record, now_ms};
use crate::base::threads::catch_panic;
use crate::base::tool_output::ToolOutput;
use crate::text::plural;
use crate::text::split::{Options, Pieces};

pub struct Mapping {
    call: Arc<Call>,
    node: Arc<Node>,
    task: Arc<MapTask>,
    reduce: Option<String>,
    /// The most text that one call is given.
    max_bytes: usize,
    /// The pieces' tools.
    tool_set: Arc<ToolSet>,
    apply: bool,
    /// Whether each file has still to pass the gates, as those of a glob have.
    gate_sources: bool,
    options: Options,
    /// A hash of the call, under which its answers are stored. The store's column for it is `scope`.
    key: [u8; 32],
    /// Why no further piece is started.
    stop_reason: Mutex<Option<Failure>>,
    /// Keeps the file that is being read.
    _context: Option<Arc<Context>>,
}

pub async fn run(call: &Arc<Call>, map: Map) -> Result<ToolOutput, Fault> {
    call.may_delegate()?;
    let prepared = call.scope.within(prepare(call, &map)).await??;
    let supervisor = &call.supervisor;
    let id = supervisor.recorder.next_id('m');
    let results = supervisor.config.output_path(&format!("{id}.jsonl")).and_then(Results::create);
    let results = results.map_err(|error| Fault::new(format!("Cannot create the results file: {error}")))?;
    let record = Record {
        id: id.clone(),
        parent: call.agent.child_id(),
        depth: call.agent.depth + 1,
        task: headline(&map.prompt),
        model: prepared.task.model.name(),
        access: prepared.tool_set.access,
        background: map.background,
        started: now_ms(),
        progress: Some(Progress { total: prepared.pieces.estimated_count(), ..Progress::default() }),
        ..Record::default()
    };
    let preview = MapResult { results_file: results.path.clone(), preview: String::new() };
    let running = Outcome { record: record.clone(), map: Some(preview), ..Outcome::default() };
    let node = Node {
        id,
        parent: Some(call.agent.clone()),
        depth: record.depth,
        scope: call.scope_for(map.background),
        model: prepared.task.model.clone(),
        tool_set: Arc::new(ToolSet::default().with_requests(prepared.tool_set.requests.clone())),
        record: Mutex::new(record),
        ..Node::default()
    };
    let node = supervisor.tree.enter(node, false)?;
    let mapping = Mapping {
        call: call.clone(),
        node: node.clone(),
        task: prepared.task,
        reduce: map.reduce,
        max_bytes: prepared.max_bytes,
        tool_set: prepared.tool_set,
        apply: map.apply,
        gate_sources: map.glob.is_some(),
        options: prepared.options,
        key: prepared.key,
        stop_reason: Mutex::new(None),
        _context: prepared.context,
    };
    Ok(call.deliver(node, running, Box::pin(Arc::new(mapping).run(prepared.pieces, results))).await)
}

impl Mapping {
    async fn run(self: Arc<Self>, pieces: Pieces, mut results: Results) -> Arc<Outcome> {
        let (supervisor, node) = (&self.call.supervisor, &self.node);
        let mut outcome =
            Outcome { notes: self.tool_set.note.iter().cloned().collect(), ..Outcome::default() };
        let requests = if self.tool_set.access == Access::None { pieces.estimated_count() } else { 0 };
        let _expected = supervisor.meter.ledger.expect(requests);
        let work = catch_panic(self.work(pieces, &mut results));
        let aborter = async {
            node.scope.end().await;
            supervisor.host.tell(Command::Abort { child: node.id.clone() });
            std::future::pending().await
        };
        let ended = tokio::select! { ended = work => ended, never = aborter => never };
        match ended.unwrap_or_else(|fault| Err(fault.into())) {
            Ok(answer) => {
                outcome.answer = answer.unwrap_or_default();
                supervisor.recorder.emit(Event::MapFinished { map_key: self.key });
            }
            Err(failure) => {
                outcome.failure = Some(failure);
                if self.tool_set.access == Access::None {
                    outcome
                        .notes
                        .push("Repeating this call pays only for the pieces that are missing.".to_owned());
                }
            }
        }
        node.scope.stop.cancel();
        supervisor.host.tell(Command::Close { child: node.id.clone() });
        supervisor.tree.join_children(node).await;
        let progress = self.progress(|progress| progress.failed = progress.total - progress.ok);
        let preview = results.preview(&node.id, progress, outcome.answer.is_empty());
        outcome.map = Some(MapResult { results_file: results.path.clone(), preview });
        supervisor.tree.leave(node, outcome)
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
