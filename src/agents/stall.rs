//! Looks at a child after each turn with tool calls. One that repeats a failing call is warned and then stopped, and
//! one that is near its budget or its time is told to wrap up.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use serde::Deserialize;
use tokio::time::Instant;

use super::{Failure, Node, Supervisor};
use crate::base::checked::without_varying_parts;
use crate::base::fault::Fault;
use crate::base::record::Status;
use crate::text::shorten;

const WARNED_AT: u32 = 3;
const STOPPED_AT: u32 = 10;
/// The part of its time that a child has left when it is told to wrap up, unless its turns take longer.
const LAST_PART: f64 = 0.2;

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ToolCallEnd {
    /// The tool's name and its arguments.
    pub call: String,
    pub error: Option<String>,
}

#[derive(Default)]
pub struct Stall {
    /// Each call so far, together with its error.
    seen: HashSet<blake3::Hash>,
    /// How often each has failed since anything new happened.
    failures: HashMap<blake3::Hash, u32>,
    last_turn: Option<Instant>,
    /// What the child has been told that it is running out of.
    pub short_of: Option<Status>,
}

impl Stall {
    /// The call that has failed most often in the same way, and how often. A new call or a new error is progress.
    fn most_repeated<'a>(&mut self, calls: &'a [ToolCallEnd]) -> Option<(u32, &'a str)> {
        let mut most = None;
        for ToolCallEnd { call, error } in calls {
            let how = error.as_deref().map(without_varying_parts);
            let hash = blake3::Hasher::new()
                .update(call.as_bytes())
                .update(how.as_deref().unwrap_or("\0").as_bytes())
                .finalize();
            if self.seen.insert(hash) {
                self.failures.clear();
                most = None;
            }
            if error.is_some() {
                let count = self.failures.entry(hash).or_default();
                *count += 1;
                most = most.max(Some((*count, call.as_str())));
            }
        }
        most
    }
}

fn resource(status: Status) -> &'static str {
    if status == Status::Timeout { "time" } else { "budget" }
}

/// How a child ends that has been told to wrap up, unless a check shows that its work is done.
pub fn wrapped_up(node: &Node) -> Option<Failure> {
    let status = node.stall.lock().short_of?;
    let (start, variable) =
        if status == Status::Timeout { ("Timeout", "RLM_TIMEOUT") } else { ("Budget", "RLM_BUDGET") };
    let cause =
        format!("{start} exceeded, or nearly: the child was told to wrap up, so its work may be incomplete");
    Some(Failure {
        status,
        fault: Fault::new(cause)
            .with_fix(format!("It needs more {} ({variable}) to go on.", resource(status))),
    })
}

fn is_short_of_time(node: &Node, turn: Duration) -> bool {
    let margin = |allowed: Duration| allowed.mul_f64(LAST_PART).max(turn * 2).min(allowed / 2);
    node.scope.deadline.is_some_and(|(at, allowed)| at - Instant::now() < margin(allowed))
}

/// What the child has to read before its next request, if anything.
pub fn after_turn(supervisor: &Supervisor, node: &Node, calls: &[ToolCallEnd]) -> Option<String> {
    let mut stall = node.stall.lock();
    let so_far = || Duration::from_millis(node.record.lock().elapsed_ms());
    let turn = stall.last_turn.replace(Instant::now()).map_or_else(so_far, |last| last.elapsed());
    let repeated = stall.most_repeated(calls);
    if let Some((count @ STOPPED_AT.., call)) = repeated {
        let cause = format!(
            "Stopped, because the same call failed {count} times in the same way: {}",
            shorten(call, 200)
        );
        node.fail(Fault::new(cause).with_fix("Try again with a hint, or do that part yourself."));
        return None;
    }
    let short_of = [
        (is_short_of_time(node, turn), Status::Timeout),
        (supervisor.meter.is_short_of_budget(node), Status::Budget),
    ];
    if let Some((_, status)) =
        short_of.into_iter().find(|(is_short, _)| *is_short && stall.short_of.is_none())
    {
        stall.short_of = Some(status);
        let what = resource(status);
        return Some(format!(
            "<rlm>Your {what} is nearly used up. Wrap up now, with no further tool call: say what is done, what you \
             have found, and what is left.</rlm>"
        ));
    }
    repeated.filter(|(count, _)| [WARNED_AT, STOPPED_AT - 2].contains(count)).map(|(count, _)| {
        format!(
            "<rlm>The same call has failed {count} times in the same way. Do something else, or end and say what blocks \
             you. At {STOPPED_AT} you are stopped.</rlm>"
        )
    })
}
