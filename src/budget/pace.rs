//! Works out when the next request may go to a provider, from what it has accepted, refused and stated.
//!
//! A refusal pauses all requests, which then begin again one at a time. They keep to the limits that headers state,
//! and to a [`Learned`] rate where those do not explain the refusal.

mod learned;
mod stated;

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use self::learned::Learned;
use super::pushback::{Pushback, Response, StatedLimit, Unit};

/// Where the provider names no time, the pause starts at the first and doubles up to the second.
const BACKOFF: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(15)];
/// How long a provider may refuse everything without naming a time.
pub const LONGEST_OUTAGE: Duration = Duration::from_secs(5 * 60);
/// What was sent this long ago counts against no limit.
const REST: Duration = Duration::from_secs(120);
const MOST_REMEMBERED: usize = 10_000;

const UNITS: [Unit; 2] = [Unit::Requests, Unit::Tokens];

#[derive(Default)]
pub struct Pace {
    pause: Option<Pause>,
    /// Since when the provider has refused everything without naming a time, and in how many pauses.
    refusing: Option<(Instant, u32)>,
    /// The recent requests that were not refused, oldest first.
    sent: VecDeque<Sent>,
    numbered: u64,
    /// Requests that have left and have no response yet.
    unanswered: u32,
    /// How many were accepted since the last pause. `None` if there was none.
    accepted: Option<u32>,
    learned: Option<Learned>,
}

#[derive(Clone, Copy)]
struct Pause {
    began: Instant,
    until: Instant,
    cause: Pushback,
    /// Whether it shows a limit that no header states. A lone refusal that names no time may be chance.
    shows_limit: bool,
}

struct Sent {
    number: u64,
    at: Instant,
    tokens: u64,
    /// When its response came, and what that stated for each of `UNITS`.
    answered: Option<(Instant, [Option<StatedLimit>; 2])>,
}

/// What a request of `tokens` counts against a limit.
fn weight(unit: Unit, tokens: u64) -> f64 {
    if unit == Unit::Tokens { tokens as f64 } else { 1.0 }
}

impl Pace {
    /// When a request of about `tokens` may leave. `None` until another one has had its response.
    pub fn earliest(&self, tokens: u64, now: Instant) -> Option<Instant> {
        if self.accepted.is_some_and(|accepted| self.unanswered > accepted) {
            return None;
        }
        let mut at = self.pause.map_or(now, |pause| pause.until.max(now));
        for unit in UNITS {
            at = at.max(
                stated::earliest(&self.sent, unit, tokens, now).or((self.unanswered == 0).then_some(now))?,
            );
        }
        // The end of a pause is a better guide than the rate that led to it.
        let learned = self.learned.as_ref().filter(|_| self.pause.is_none());
        Some(
            learned.map_or(at, |it| at.max(it.earliest(&self.sent, tokens, self.accepted.unwrap_or(0), now))),
        )
    }

    pub fn pause_left(&self, now: Instant) -> Duration {
        self.pause.map_or(Duration::ZERO, |pause| pause.until - now)
    }

    /// Why requests are held back, if they are.
    pub fn reason(&self, tokens: u64, now: Instant) -> Option<&'static str> {
        let is_outage = self.pause.is_some_and(|pause| pause.cause == Pushback::Outage);
        (self.earliest(tokens, now) != Some(now)).then_some(if is_outage { "outage" } else { "rate limit" })
    }

    /// Notes a request that leaves, and gives its number.
    pub fn send(&mut self, tokens: u64, now: Instant) -> u64 {
        let is_rested = self.sent.back().is_none_or(|last| now - last.at > REST);
        match self.pause.take() {
            Some(pause) => {
                if let (Pushback::RateLimit(unit), true) = (pause.cause, pause.shows_limit) {
                    self.learned = Learned::after(self.learned.take(), unit, pause, &self.sent);
                }
                self.accepted = Some(0);
            }
            None if is_rested && self.unanswered == 0 => (self.accepted, self.learned) = (None, None),
            None => {}
        }
        self.count(tokens, now)
    }

    /// As `send`, without ending a pause.
    pub fn count(&mut self, tokens: u64, now: Instant) -> u64 {
        let is_full = self.sent.len() >= MOST_REMEMBERED;
        self.sent.pop_front_if(|_| is_full);
        while self.sent.pop_front_if(|oldest| now - oldest.at > REST).is_some() {}
        self.learned.iter_mut().for_each(|it| it.count(tokens, self.accepted.unwrap_or(0), now));
        (self.numbered, self.unanswered) = (self.numbered + 1, self.unanswered + 1);
        self.sent.push_back(Sent { number: self.numbered, at: now, tokens, answered: None });
        self.numbered
    }

    fn index_of(&self, number: u64) -> Option<usize> {
        self.sent.binary_search_by_key(&number, |sent| sent.number).ok()
    }

    /// A request has had its response, or will have none.
    pub fn answered(&mut self, number: u64, response: &Response, now: Instant) {
        self.unanswered -= 1;
        if (200..300).contains(&response.status) {
            self.accepted = self.accepted.map(|accepted| accepted.saturating_add(1));
        }
        if let Some(index) = self.index_of(number) {
            self.sent[index].answered = Some((now, UNITS.map(|unit| response.stated_limit(unit))));
        }
    }

    pub fn succeeded(&mut self) {
        self.refusing = None;
    }

    /// Pauses all requests, for as long as the provider asks. Says whether waiting is still worth it.
    pub fn refused(
        &mut self,
        number: u64,
        cause: Pushback,
        response: &Response,
        error: &str,
        now: Instant,
    ) -> bool {
        let tokens =
            self.index_of(number).and_then(|index| self.sent.remove(index)).map_or(0, |sent| sent.tokens);
        let is_used_up =
            |unit| response.stated_limit(unit).is_some_and(|it| it.remaining < weight(unit, tokens));
        let (since, pauses) = self.refusing.unwrap_or((now, 0));
        let wait = response.wait(error).filter(|wait| !wait.is_zero());
        let until = match (wait, self.pause) {
            (Some(wait), pause) => pause.map_or(now, |pause| pause.until).max(now + wait),
            (None, Some(pause)) => pause.until,
            (None, None) => {
                self.refusing = Some((since, pauses + 1));
                now + (BACKOFF[0] * (1 << pauses.min(16))).min(BACKOFF[1])
            }
        };
        let began = self.pause.map_or(now, |pause| pause.began);
        let is_repeated = self.pause.map_or(pauses > 0, |pause| pause.shows_limit);
        let shows_limit = (wait.is_some() || is_repeated) && !UNITS.into_iter().any(is_used_up);
        self.pause = Some(Pause { began, until, cause, shows_limit });
        wait.is_some() || now - since < LONGEST_OUTAGE
    }
}

#[cfg(test)]
mod tests;
