//! Works out when the next request may go to a provider, from what it has accepted, refused and stated.
//!
//! A refusal pauses all requests. The [`Pace`] then repeats what the provider accepted between two pauses,
//! in the same time, and now and then tries for more. Limits that headers state are kept as well.

use std::time::Duration;

use tokio::time::Instant;

use super::pushback::{Pushback, Response, Unit};

/// Where the provider names no time, the pause starts at the first and doubles up to the second.
const BACKOFF: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(15)];
/// How long a provider may refuse everything without naming a time.
pub const LONGEST_OUTAGE: Duration = Duration::from_secs(5 * 60);
/// After this many accepted requests, a learned rate may be out of date, and more are tried.
const TRUSTED_REQUESTS: u32 = 40;
/// While more are tried, one further request may await its response for this many accepted.
const TRIAL_GROWTH: u32 = 8;
/// What was sent before a rest of this length counts against no limit.
const REST: Duration = Duration::from_secs(120);

const UNITS: [Unit; 2] = [Unit::Requests, Unit::Tokens];

#[derive(Default)]
pub struct Pace {
    pause: Option<(Instant, Pushback)>,
    /// Since when the provider has refused everything without naming a time, and in how many pauses.
    refusing: Option<(Instant, u32)>,
    /// Requests that have left and have no response yet.
    unanswered: Amount,
    /// How many were accepted since the last pause. `None` if there was none.
    accepted: Option<u32>,
    /// What was sent and not refused since the last pause, and when that began.
    since_pause: Option<(Instant, Amount)>,
    last_sent: Option<Instant>,
    learned: Option<Learned>,
    /// For each of `UNITS`.
    stated: [Option<Bucket>; 2],
}

#[derive(Clone, Copy, Default)]
struct Amount {
    requests: f64,
    tokens: f64,
}

impl Amount {
    fn of(self, unit: Unit) -> f64 {
        if unit == Unit::Tokens { self.tokens } else { self.requests }
    }

    fn add(&mut self, requests: f64, tokens_each: u64) {
        self.requests += requests;
        self.tokens += requests * tokens_each as f64;
    }

    fn one(tokens: u64) -> Self {
        Self { requests: 1.0, tokens: tokens as f64 }
    }
}

/// The provider takes `most` in each `period`.
struct Learned {
    unit: Unit,
    most: f64,
    period: Duration,
    period_start: Instant,
    used: f64,
}

/// A limit that fills up evenly.
#[derive(Clone, Copy)]
struct Bucket {
    limit: f64,
    level: f64,
    at: Instant,
    per_second: f64,
}

impl Bucket {
    fn holds_at(&self, needed: f64) -> Instant {
        let missing = (needed.min(self.limit) - self.level).max(0.0);
        self.at + Duration::from_secs_f64((missing / self.per_second).min(REST.as_secs_f64()))
    }

    fn take(&mut self, amount: f64, now: Instant) {
        let refilled = self.level + self.per_second * (now - self.at).as_secs_f64();
        (self.level, self.at) = (refilled.min(self.limit) - amount, now);
    }
}

impl Pace {
    /// When a request of about `tokens` may leave. `None` until another one has had its response.
    pub fn earliest(&self, tokens: u64, now: Instant) -> Option<Instant> {
        let (needed, buckets) = (Amount::one(tokens), UNITS.iter().zip(&self.stated));
        let refills = buckets.filter_map(|(unit, bucket)| Some(bucket.as_ref()?.holds_at(needed.of(*unit))));
        let mut at = refills.chain(self.pause.map(|(until, _)| until)).fold(now, Instant::max);
        let most_unanswered = match (self.accepted, &self.learned) {
            (None, _) => u32::MAX,
            (Some(accepted), Some(rate))
                if rate.used > 0.0 && rate.used + needed.of(rate.unit) > rate.most =>
            {
                if accepted < TRUSTED_REQUESTS {
                    at = at.max(rate.period_start + rate.period);
                }
                1 + accepted.saturating_sub(TRUSTED_REQUESTS) / TRIAL_GROWTH
            }
            (Some(accepted), _) => 1 + accepted,
        };
        (self.unanswered.requests < f64::from(most_unanswered)).then_some(at)
    }

    pub fn pause_left(&self, now: Instant) -> Duration {
        self.pause.map_or(Duration::ZERO, |(until, _)| until - now)
    }

    /// Why requests are held back, if they are.
    pub fn reason(&self, tokens: u64, now: Instant) -> Option<&'static str> {
        let is_outage = matches!(self.pause, Some((_, Pushback::Outage)));
        (self.earliest(tokens, now) != Some(now)).then_some(if is_outage { "outage" } else { "rate limit" })
    }

    pub fn send(&mut self, tokens: u64, now: Instant) {
        let is_rested = self.last_sent.replace(now).is_some_and(|last| now - last > REST);
        if let Some((_, pushback)) = self.pause.take() {
            self.learn(pushback, now);
        }
        if is_rested {
            (self.accepted, self.learned, self.since_pause) = (None, None, None);
        }
        self.count(tokens, now);
    }

    /// Counts a request that leaves, without ending a pause.
    pub fn count(&mut self, tokens: u64, now: Instant) {
        let (needed, is_trusted) = (Amount::one(tokens), self.accepted < Some(TRUSTED_REQUESTS));
        if let Some(rate) = &mut self.learned {
            if is_trusted && now >= rate.period_start + rate.period {
                (rate.period_start, rate.used) = (now, 0.0);
            }
            rate.used += needed.of(rate.unit);
        }
        for (unit, bucket) in UNITS.iter().zip(&mut self.stated) {
            bucket.iter_mut().for_each(|bucket| bucket.take(needed.of(*unit), now));
        }
        self.unanswered.add(1.0, tokens);
        self.since_pause.get_or_insert((now, Amount::default())).1.add(1.0, tokens);
    }

    fn learn(&mut self, pushback: Pushback, now: Instant) {
        if let Pushback::RateLimit(unit) = pushback
            && let Some((began, sent)) = self.since_pause.filter(|(_, sent)| sent.requests > 0.0)
        {
            let (most, period) = (sent.of(unit), now - began);
            self.learned = Some(Learned { unit, most, period, period_start: now, used: 0.0 });
        }
        (self.accepted, self.since_pause) = (Some(0), None);
    }

    /// A request has had its response, or will have none.
    pub fn answered(&mut self, tokens: u64, response: &Response, now: Instant) {
        self.unanswered.add(-1.0, tokens);
        if (200..300).contains(&response.status) {
            self.accepted = self.accepted.map(|accepted| accepted.saturating_add(1));
        }
        for (unit, bucket) in UNITS.iter().zip(&mut self.stated) {
            let Some(stated) = response.stated_limit(*unit) else { continue };
            // A minute is the usual period, for a limit of which nothing is used.
            let per_second = (stated.limit - stated.remaining) / stated.reset.as_secs_f64();
            let per_second = if per_second.is_normal() { per_second.abs() } else { stated.limit / 60.0 };
            let level = stated.remaining - self.unanswered.of(*unit);
            *bucket = Some(Bucket { limit: stated.limit, level, at: now, per_second });
        }
    }

    pub fn succeeded(&mut self) {
        self.refusing = None;
    }

    /// Pauses all requests, for `wait` if the provider has named one. Says whether waiting is still worth it.
    pub fn refused(&mut self, tokens: u64, pushback: Pushback, wait: Option<Duration>, now: Instant) -> bool {
        self.since_pause.iter_mut().for_each(|(_, sent)| sent.add(-1.0, tokens));
        let (since, pauses) = self.refusing.unwrap_or((now, 0));
        let backoff = (BACKOFF[0] * (1 << pauses.min(16))).min(BACKOFF[1]);
        let until = match (wait.filter(|wait| !wait.is_zero()), self.pause) {
            (Some(wait), pause) => pause.map_or(now, |(until, _)| until).max(now + wait),
            (None, Some((until, _))) => until,
            (None, None) => {
                self.refusing = Some((since, pauses + 1));
                now + backoff
            }
        };
        self.pause = Some((until, pushback));
        wait.is_some_and(|wait| !wait.is_zero()) || now - since < LONGEST_OUTAGE
    }
}

#[cfg(test)]
mod tests;
