//! Gets one unit answered: from the store, by model calls (retried here), or by a child with tools.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::Mapping;
use super::pipeline::{Prepared, StoredAnswers};
use super::prepare::SPARSE_BYTES_PER_TOKEN;
use super::results::Row;
use super::unit::{MapTask, Unit};
use crate::agents::{Child, ChildSpec, Command, Context, Failure, Reply, Scope, Stop, TOOLLESS_PROMPT};
use crate::base::fault::Fault;
use crate::base::record::{Access, Event, Status};
use crate::base::threads::blocking;
use crate::budget::{Ledger, PerLimit};
use crate::text::schema::Review;
use crate::text::split::Piece;

/// Waits double from this, up to `LONGEST_WAIT`.
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const RETRIES: u32 = 5;
/// A message this short that overflows does so because of the prompt, which halving does not help.
const LEAST_HALVED_BYTES: usize = 256;
const LEAST_HALVED_FOR_BUDGET: usize = 4096;

enum Unanswered {
    Overflow(Failure),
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
            let Prepared { unit, message, key, stored } = prepared;
            let instruction_bytes = task.schema.as_ref().map_or(0, |schema| schema.instruction().len());
            let unit_bytes = message.len().saturating_sub(task.prompt.len() + instruction_bytes);
            let mut row = Row::default();
            let piece = if let Unit::Piece(piece) = &unit { Some(piece) } else { None };
            if let Some(piece) = piece {
                (row.source, row.first_line, row.last_line) =
                    (task.source(piece).to_owned(), piece.first_line, piece.last_line);
            }
            let mut reused = false;
            let answered = match (piece.filter(|_| self.tool_set.access != Access::None), stored) {
                (Some(piece), _) => self.by_child(piece, &mut row).await.map_err(Unanswered::Failed),
                (None, Some(answer)) => {
                    row.value = task.schema.as_ref().and_then(|schema| schema.check(&answer).ok());
                    (row.answer, reused) = (answer, true);
                    Ok(())
                }
                (None, None) => self.by_model(task, message, &mut row).await.inspect(|()| {
                    self.call.supervisor.recorder.emit(Event::Answered {
                        map_key: self.key,
                        key,
                        answer: row.answer.clone(),
                    });
                }),
            };
            let failure = match answered {
                Err(Unanswered::Overflow(failure)) => {
                    match unit.halve().filter(|_| unit_bytes > LEAST_HALVED_BYTES) {
                        Some(halves) => return self.answer_halves(task, halves).await,
                        None => Some(failure),
                    }
                }
                Err(Unanswered::Failed(failure)) => Some(failure),
                Ok(()) => None,
            };
            if piece.is_some() {
                self.progress(|progress| {
                    *(if failure.is_none() { &mut progress.ok } else { &mut progress.failed }) += 1;
                    progress.reused += u64::from(reused);
                    progress.total = progress.total.max(progress.ok + progress.failed);
                });
            }
            row.status = failure.as_ref().map_or(Status::Ok, |failure| failure.status);
            row.error = failure.as_ref().map(|failure| failure.fault.to_string());
            if let Some(failure) = failure.filter(|failure| failure.status == Status::Budget) {
                self.stop_feeding(failure);
            }
            vec![row]
        }
        .boxed()
    }

    async fn answer_halves(self: &Arc<Self>, task: &Arc<MapTask>, halves: [Unit; 2]) -> Vec<Row> {
        let (store, asked) = (self.call.supervisor.config.store_path(), task.clone());
        let prepare =
            move || Ok::<_, Fault>(halves.map(|half| StoredAnswers::open(&store).prepare(&asked, half)));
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
        let (mut messages, mut repairs) = (vec![message], 0);
        loop {
            let reply = self.complete(task, &messages).await?;
            let (failure, overflowed) =
                (Failure::of_reply(&reply), reply.overflowed(&task.model, messages[0].len()));
            row.answer = reply.text;
            match failure {
                Some(failure)
                    if overflowed
                        || (reply.stop == Stop::Refused && self.fits_in_halves(task, &messages[0])) =>
                {
                    return Err(Unanswered::Overflow(failure));
                }
                Some(failure) => return Err(self.node.scope.ended().unwrap_or(failure).into()),
                None => {}
            }
            let Some(schema) = &task.schema else { return Ok(()) };
            match schema.review(&row.answer, &mut repairs).map_err(Failure::of)? {
                Review::AskAgain(message) => messages.extend([row.answer.clone(), message]),
                Review::Valid(value) => {
                    row.value = Some(value);
                    return Ok(());
                }
            }
        }
    }

    /// The bound of a long message can pass a budget that its real cost, and that of all the pieces left, does not.
    fn fits_in_halves(&self, task: &MapTask, message: &str) -> bool {
        let progress = self.progress(|_| ());
        let pieces = progress.total.saturating_sub(progress.ok + progress.failed).max(1);
        let tokens = pieces * message.len() as u64 / SPARSE_BYTES_PER_TOKEN;
        let demand = PerLimit { budget: task.model.input_cost(tokens).0, tokens, calls: 0, agents: 0 };
        message.len() > LEAST_HALVED_FOR_BUDGET
            && Ledger::afford(&self.call.account, demand, task.model.billing()).is_ok()
    }

    /// One model call, repeated with growing waits while its error may pass.
    async fn complete(&self, task: &MapTask, messages: &[String]) -> Result<Reply, Failure> {
        let (scope, mut retries) = (&self.node.scope, 0);
        loop {
            scope.ended().map_or(Ok(()), Err)?;
            let (child, model) = (self.node.id.clone(), task.model.clone());
            let command = Command::Complete {
                child,
                model,
                system: TOOLLESS_PROMPT.to_owned(),
                messages: messages.iter().map(|message| vec![message.clone()]).collect(),
            };
            let reply: Reply = self.call.supervisor.host.ask(command).await?;
            if reply.stop != Stop::Transient || retries >= RETRIES || self.stop_reason.lock().is_some() {
                return Ok(reply);
            }
            let wait =
                (FIRST_WAIT * 2u32.pow(retries)).min(LONGEST_WAIT).mul_f64(0.75 + fastrand::f64() / 2.0);
            scope.within(tokio::time::sleep(wait)).await?;
            retries += 1;
        }
    }

    async fn by_child(&self, piece: &Piece, row: &mut Row) -> Result<(), Failure> {
        let (call, task, location) = (&self.call, &self.task, row.location());
        let spec = ChildSpec {
            prompt: format!("{}\n\nYour piece is {location}. It is your $CONTEXT.", task.prompt),
            task: Some(location),
            context: Some(Arc::new(Context::of_text(
                &call.supervisor.config.scratch,
                "context.txt",
                piece.text(),
            ))),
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
        outcome.failure.clone().map_or(Ok(()), Err)
    }
}
