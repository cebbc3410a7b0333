//! Keeps to a limit that the provider states in its headers.
//!
//! Each response says what remains, and when all that was sent up to that request stops counting. That holds for a
//! sliding window and for a bucket that refills, so the two need not be told apart.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::{REST, Sent, Unit, weight};

/// Requests that leave this close together may reach the provider in any order.
const TOGETHER: Duration = Duration::from_millis(100);

/// When a request of about `tokens` fits. `None` if that depends on responses which have not come.
pub(super) fn earliest(sent: &VecDeque<Sent>, unit: Unit, tokens: u64, now: Instant) -> Option<Instant> {
    // Newest first: each request that has had its response, with the weight of all that left after it.
    let mut later = 0.0;
    let answered = sent.iter().rev().filter_map(move |request| {
        let after = later;
        later += weight(unit, request.tokens);
        request.answered.map(|(heard, stated)| (request.at, heard, stated[unit as usize], after))
    });
    let statements = answered.map_while(|(at, heard, stated, after)| Some((at, heard, stated?, after)));
    let Some((newest_at, _, newest, after_newest)) = statements.clone().next() else { return Some(now) };
    let needed = weight(unit, tokens).min(newest.limit);
    let together = statements.clone().take_while(|(at, ..)| newest_at - *at <= TOGETHER).take(64);
    if together.map(|(_, _, stated, _)| stated.remaining).fold(f64::MAX, f64::min) - after_newest >= needed {
        return Some(now);
    }
    let with_room = statements.take_while(|(.., after)| after + needed <= newest.limit);
    // The newest response has already taken into account what stopped counting before its request left.
    let ends = with_room.map(|(_, heard, stated, _)| heard + stated.reset.min(REST));
    ends.filter(|end| *end >= newest_at).min().map(|end| end.max(now))
}
