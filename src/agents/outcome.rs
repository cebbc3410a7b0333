//! How a child or a map ended, and the text that says so, cut to what its parent's window can take.

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Config;
use super::host::{Reply, Stop};
use crate::base::fault::{Explain, Fault};
use crate::base::ids::ChildId;
use crate::base::money::Usd;
use crate::base::record::{ChangeRef, Record, Status};
use crate::base::spend::Spend;
use crate::base::tool_output::ToolOutput;
use crate::budget::{Billing, Ledger, Limit, Refusal, WINDOW_MARGIN};
use crate::text::plural;

const SHOWN_CHANGES: usize = 10;
const LEAST_SHARE: usize = 300;
pub const MOST_SHARE: usize = 24 * 1024;

/// Why work did not end well.
#[derive(Debug, Clone)]
pub struct Failure {
    pub status: Status,
    pub fault: Fault,
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self { status: Status::Failed, fault }
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        failure.fault
    }
}

impl Failure {
    pub fn limit(refusal: Refusal) -> Self {
        Self { status: Status::Budget, fault: refusal.into() }
    }

    pub fn of(error: impl Explain) -> Self {
        Fault::from(error).into()
    }

    /// `None` for a reply that is a whole answer.
    pub fn of_reply(reply: &Reply) -> Option<Self> {
        let error = reply.error.as_deref().unwrap_or("no reason was given");
        let fault = match reply.stop {
            Stop::Done => return None,
            Stop::Refused => return Some(Self { status: Status::Budget, fault: Fault::new(error) }),
            Stop::Length => Fault::new(format!(
                "The answer was cut off by the model's output limit or by its window, of which Pi keeps {WINDOW_MARGIN} tokens free"
            ))
            .with_fix("Ask for a shorter answer, pass less, or split the task."),
            Stop::Overflow => Fault::new(format!("The input does not fit the model's window: {error}"))
                .with_fix("Pass less, or use rlm_map."),
            Stop::Blocked => Fault::new(format!("A tool call ended the child: {error}")),
            Stop::Transient | Stop::Error | Stop::Aborted => {
                Fault::new(format!("The model request failed: {error}"))
            }
        };
        Some(fault.into())
    }
}

#[derive(Debug, Clone, Default)]
pub struct Outcome {
    pub record: Record,
    /// The final answer, or as much as there was.
    pub answer: String,
    pub value: Option<Value>,
    pub failure: Option<Failure>,
    /// What else the parent has to know.
    pub notes: Vec<String>,
    /// What had been spent before a `resume`.
    pub earlier: Spend,
    pub map: Option<MapResult>,
    pub attempts: Option<Attempts>,
    /// The unapplied changes of the children beneath it.
    pub changes_beneath: Vec<ChangeRef>,
}

#[derive(Debug, Clone)]
pub struct Attempts {
    pub winner: Option<Record>,
    pub all: Vec<Record>,
}

#[derive(Debug, Clone)]
pub struct MapResult {
    pub preview: String,
    /// Whether the answer is the rows of `sql`, as JSON lines.
    pub has_rows: bool,
    /// What the whole map would cost, after a sample.
    pub projected: Option<Usd>,
}

impl Outcome {
    /// An outcome of which only the record is left.
    pub fn of_record(mut record: Record) -> Self {
        if record.status == Status::Running {
            (record.status, record.error) = (Status::Cancelled, Some("Pi ended while this ran".to_owned()));
        }
        let failure =
            record.error.as_ref().map(|error| Failure { status: record.status, fault: Fault::new(error) });
        let place =
            record.transcript.as_ref().map(|path| format!("; see {}", path.display())).unwrap_or_default();
        Self {
            notes: vec![format!("The answer is no longer held{place}.")],
            record,
            failure,
            ..Self::default()
        }
    }

    fn spend(&self) -> Spend {
        self.record.spend.since(&self.earlier)
    }

    /// The record whose id and change the caller goes on with.
    fn subject(&self) -> &Record {
        self.attempts.as_ref().and_then(|attempts| attempts.winner.as_ref()).unwrap_or(&self.record)
    }

    /// Names the `changes` that children beneath it have left.
    pub fn add_changes_beneath(&mut self, changes: Vec<(ChildId, ChangeRef)>) {
        let line = |(child, change): &(ChildId, ChangeRef)| {
            format!("Beneath it, {child} left {}.", describe_change(change))
        };
        self.notes.extend(changes.iter().take(SHOWN_CHANGES).map(line));
        let more = changes.len().saturating_sub(SHOWN_CHANGES);
        self.notes.extend((more > 0).then(|| format!("rlm_jobs list shows {more} more.")));
        self.changes_beneath = changes.into_iter().map(|(_, change)| change).collect();
    }

    /// The result as a script gets it.
    pub fn structured(&self) -> Value {
        let (record, spend) = (&self.record, self.spend());
        let mut result = json!({ "id": self.subject().id, "status": record.status });
        let mut optional = vec![("error", record.error.as_ref().map(|error| json!(error)))];
        if let Some(progress) = record.progress {
            (result["total"], result["ok"]) = (progress.total.into(), progress.ok.into());
            (result["failed"], result["skipped"]) = (progress.failed.into(), progress.skipped.into());
            result["results_file"] = json!(record.results_file.clone().unwrap_or_default());
            result["reused"] = progress.reused.into();
            let rows =
                || self.answer.lines().map(serde_json::from_str::<Value>).collect::<Result<Value, _>>().ok();
            optional.push(("rows", self.map.as_ref().filter(|map| map.has_rows).and_then(|_| rows())));
            optional.push(("projected_usd", self.map.as_ref().and_then(|map| Some(json!(map.projected?)))));
            optional.push(("answer", (!self.answer.is_empty()).then(|| json!(self.answer))));
        } else {
            (result["answer"], result["tokens"]) = (json!(self.answer), spend.tokens.into());
            let attempt = |it: &Record| json!({ "id": it.id, "status": it.status, "change": it.change });
            optional.extend([
                ("value", self.value.clone()),
                ("change", self.subject().change.as_ref().map(|change| json!(change))),
                ("check", self.subject().check.as_ref().map(|check| json!(check.state))),
                (
                    "attempts",
                    self.attempts.as_ref().map(|attempts| attempts.all.iter().map(attempt).collect()),
                ),
                ("changes_beneath", (!self.changes_beneath.is_empty()).then(|| json!(self.changes_beneath))),
            ]);
        }
        result["cost_usd"] = json!(spend.known());
        for (key, value) in optional {
            if let Some(value) = value {
                result[key] = value;
            }
        }
        result
    }
}

/// The bytes that the results of one turn may add to an agent's window.
#[derive(Default)]
pub struct ResultSpace(Mutex<Batch>);

#[derive(Default)]
struct Batch {
    running: usize,
    /// The most calls that have run side by side since there were none.
    widest: usize,
}

/// One call's part of that space.
pub struct Share<'a>(&'a ResultSpace);

impl ResultSpace {
    pub fn share(&self) -> Share<'_> {
        let mut batch = self.0.lock();
        batch.widest = if batch.running == 0 { 1 } else { batch.widest.max(batch.running + 1) };
        batch.running += 1;
        Share(self)
    }
}

impl Share<'_> {
    pub fn bytes(&self, window: u64) -> usize {
        share_of(window, self.0.0.lock().widest)
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.0.0.lock().running -= 1;
    }
}

/// Results that arrive together take about an eighth of a window of `window` tokens between them.
pub fn share_of(window: u64, results: usize) -> usize {
    (window as usize / 2 / results.max(1)).clamp(LEAST_SHARE, MOST_SHARE)
}

/// `3 files (a, b, c)`, with long lists cut.
pub fn describe_change(change: &ChangeRef) -> String {
    let mut names = change.files.iter().take(5).map(String::as_str).collect::<Vec<_>>().join(", ");
    if change.files.len() > 5 {
        names.push_str(", …");
    }
    let state = if change.applied { "applied" } else { "not applied" };
    format!("change {} {state}: {} ({names})", change.id, plural(change.files.len(), "file"))
}

impl Outcome {
    /// The cause of a failure, the answer, notes, then one line with the id, cost and changes.
    pub(super) fn present(&self, config: &Config, ledger: &Ledger, room: usize) -> ToolOutput {
        let record = &self.record;
        let mut parts = Vec::new();
        if let Some(Failure { fault, .. }) = &self.failure {
            parts.push(config.fit(&fault.to_string(), room.max(2048), "error.txt"));
        }
        if !self.answer.is_empty() {
            let label = if self.failure.is_some() { "The answer so far:\n" } else { "" };
            parts.push(format!(
                "{label}{}",
                config.fit(
                    self.answer.trim_end_matches(|it| it == '\n' && self.map.is_some()),
                    room,
                    &format!("{}.txt", record.id)
                )
            ));
        } else if self.failure.is_none() && self.map.is_none() {
            parts.push("(The child gave no answer.)".to_owned());
        } else if self.failure.is_none() && self.map.as_ref().is_some_and(|map| map.has_rows) {
            parts.push("(sql gave no rows.)".to_owned());
        }
        if let Some(MapResult { preview, .. }) = &self.map {
            parts.push(preview[..preview.floor_char_boundary(room.max(1024))].to_owned());
        }
        parts.extend(self.notes.iter().cloned());
        let mut line = vec![format!("{} {}", self.subject().id, record.status), self.spend().to_string()];
        if let Some((left, cap)) =
            ledger.account().left(Limit::Budget, Billing::Metered).filter(|(left, cap)| *left < cap / 2)
        {
            line.push(format!("{} of {} left", Usd(left), Usd(cap)));
        }
        line.extend(self.subject().check.as_ref().map(|check| check.state.to_string()));
        line.extend(self.subject().change.as_ref().map(describe_change));
        parts.push(format!("[{}]", line.join(" · ")));
        ToolOutput {
            text: parts.join("\n\n"),
            structured: self.structured(),
            is_error: self.failure.is_some(),
        }
    }

    /// The result of a background child, which arrives as a message. `result` is what `present` gives.
    pub fn as_message(&self, result: ToolOutput) -> String {
        format!("Result of {} ({}):\n{}", self.record.id, self.record.title(), result.text)
    }
}
