//! Gets one unit answered: from the store, by model calls, or by a child with tools.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::Mapping;
use super::jobs::{KeptAnswers, Prepared};
use super::results::Row;
use super::survey::SPARSE_BYTES_PER_TOKEN;
use super::unit::{MapTask, Unit, overlap_notice};
use crate::agents::{Child, ChildSpec, Context, Failure, Scope, Stop};
use crate::base::fault::Fault;
use crate::base::record::{Access, Event, Status};
use crate::base::threads::blocking;
use crate::budget::{Ledger, PerLimit};
use crate::text::schema::Review;

/// A message this short that overflows does so because of the prompt, which halving does not help.
const LEAST_HALVED_BYTES: usize = 256;
const LEAST_HALVED_FOR_BUDGET: usize = 4096;

enum Unanswered {
    TooLarge(Failure),
    Failed(Failure),
}

impl<F: Into<Failure>> From<F> for Unanswered {
    fn from(failure: F) -> Self {
        Self::Failed(failure.into())
    }
}

impl Mapping {
    /// One row, or several if the unit had to be split.
    pub(super) fn answer<'a>(
        self: &'a Arc<Self>,
        task: &'a Arc<MapTask>,
        prepared: Prepared,
    ) -> BoxFuture<'a, Vec<Row>> {
        async move {
            let Prepared { unit, message, key, kept } = prepared;
            let instruction_bytes = task.schema.as_ref().map_or(0, |schema| schema.instruction().len());
            let unit_bytes = message.len().saturating_sub(task.prompt.len() + instruction_bytes);
            let (mut row, is_input) = (task.row(&unit), !matches!(unit, Unit::Answers(_)));
            let is_by_child = is_input && self.tool_set.access != Access::None;
            let is_reused = kept.is_some() && !is_by_child;
            let answered = match (kept.filter(|_| is_reused), self.stop_reason()) {
                (Some(answer), _) => {
                    row.value = task.schema.as_ref().and_then(|schema| schema.check(&answer).ok());
                    row.answer = answer;
                    Ok(())
                }
                (None, Some(failure)) => return vec![row.not_run(&failure)],
                (None, None) if is_by_child => {
                    self.by_child(&unit, &mut row).await.map_err(Unanswered::Failed)
                }
                (None, None) => self.by_model(task, message, &mut row).await.inspect(|()| {
                    self.call.supervisor.recorder.emit(Event::Answered { key, answer: row.answer.clone() });
                }),
            };
            let failure = match answered {
                Err(Unanswered::TooLarge(failure)) => {
                    match unit.halve().filter(|_| unit_bytes > LEAST_HALVED_BYTES) {
                        Some(halves) => return self.answer_halves(task, halves).await,
                        None => Some(failure),
                    }
                }
                Err(Unanswered::Failed(failure)) => Some(failure),
                Ok(()) => None,
            };
            row.end(failure.as_ref());
            if is_input {
                self.count(&row, is_reused);
                self.hits.fetch_add(row.is_hit().into(), Ordering::Relaxed);
            }
            match failure {
                Some(failure) if failure.status == Status::Budget => self.stop_feeding(failure),
                Some(_) => {}
                None => self.note_success(),
            }
            vec![row]
        }
        .boxed()
    }

    async fn answer_halves(self: &Arc<Self>, task: &Arc<MapTask>, halves: [Unit; 2]) -> Vec<Row> {
        let (store, asked, since) = (self.call.supervisor.config.store_path(), task.clone(), self.kept_since);
        let prepare =
            move || Ok::<_, Fault>(halves.map(|half| KeptAnswers::open(&store, since).prepare(&asked, half)));
        let mut rows = Vec::new();
        match blocking(prepare).await {
            Ok(halves) => {
                for half in halves {
                    rows.extend(self.answer(task, half).await);
                }
            }
            Err(fault) => self.stop_feeding(fault.into()),
        }
        rows
    }

    async fn by_model(&self, task: &MapTask, message: String, row: &mut Row) -> Result<(), Unanswered> {
        self.call.supervisor.meter.count_child(&self.call.account, &self.node.scope, false).await?;
        let (bytes, mut messages, mut repairs, mut turn) = (message.len(), vec![vec![message]], 0, None);
        loop {
            let reply = self.complete(&messages, &mut turn).await?;
            let is_too_large = reply.overflowed(&task.model, bytes)
                || (reply.stop == Stop::Refused && self.fits_in_halves(bytes, 1));
            let failure = Failure::of_reply(&reply);
            if reply.stop != Stop::Refused {
                row.answer = reply.text;
            }
            let review = match (failure, &task.schema) {
                (Some(failure), _) if is_too_large => return Err(Unanswered::TooLarge(failure)),
                (Some(failure), _) if reply.stop == Stop::Length => Err(failure),
                (Some(failure), _) => return Err(self.node.scope.ended().unwrap_or(failure).into()),
                (None, _) if row.answer.trim().is_empty() => {
                    return Err(Fault::new("The model gave an empty answer")
                        .with_fix("Say what to answer where there is nothing to report.")
                        .into());
                }
                (None, Some(schema)) => schema.review(&row.answer, &mut repairs).map_err(Failure::of),
                (None, None) => return Ok(()),
            };
            match review.inspect_err(|failure| self.note_loss(failure, reply.stop == Stop::Length))? {
                Review::AskAgain(message) => messages.extend([vec![row.answer.clone()], vec![message]]),
                Review::Valid(value) => {
                    row.value = Some(value);
                    return Ok(());
                }
            }
            self.wait_to_retry(&mut turn).await?;
        }
    }

    /// The bound of a long message can pass a budget that its real cost, and that of all the rest, does not. The message
    /// has `bytes`, for `rows` of the map's.
    pub(super) fn fits_in_halves(&self, bytes: usize, rows: usize) -> bool {
        let (progress, model) = (self.progress(|_| ()), &self.task.model);
        let messages = (progress.total.saturating_sub(progress.ok + progress.failed) / rows as u64).max(1);
        let tokens = messages * bytes as u64 / SPARSE_BYTES_PER_TOKEN;
        let demand = PerLimit { budget: model.input_cost(tokens).0, tokens, calls: 0, agents: 0 };
        bytes > LEAST_HALVED_FOR_BUDGET && Ledger::afford(&self.call.account, demand, model.billing()).is_ok()
    }

    async fn by_child(&self, unit: &Unit, row: &mut Row) -> Result<(), Failure> {
        let (call, task, location) = (&self.call, &self.task, row.location());
        let (text, notice) = match unit {
            Unit::Piece(piece) => (piece.text(), overlap_notice(piece)),
            Unit::Record(record) => (task.record_text(&record.data).map_err(Fault::new)?, String::new()),
            Unit::Answers(answers) => (answers.concat(), String::new()),
        };
        let spec = ChildSpec {
            prompt: format!("{notice}{}\n\nYour piece is {location}. It is your $CONTEXT.", task.prompt),
            name: Some(location),
            definition: None,
            check: self.check.clone(),
            race: None,
            from: None,
            context_name: None,
            context: Some(Arc::new(Context::of_text(&call.supervisor.config.scratch, "context.txt", text))),
            show_context: true,
            model: task.model.clone(),
            tool_set: self.tool_set.clone(),
            schema: task.schema.clone(),
            fork: None,
            inherited: call.inherited(false, &task.model, self.tool_set.access),
            call: call.caller.call,
            depth: self.node.depth,
            background: false,
            resumed: None,
        };
        let scope = Scope { stop: self.node.scope.stop.child_token(), ..self.node.scope.clone() };
        let child = Child::admit(&call.supervisor, &self.node, scope, spec).await?;
        let outcome = call.clone().run_child(child, self.apply).await;
        (row.answer, row.value, row.change) =
            (outcome.answer.clone(), outcome.value.clone(), outcome.record.change.clone());
        if matches!(unit, Unit::Record(_)) && outcome.failure.is_none() {
            row.value.get_or_insert_with(|| outcome.answer.as_str().into());
        }
        outcome.failure.clone().map_or(Ok(()), Err)
    }
}
