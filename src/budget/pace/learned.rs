//! Guesses a limit that the provider does not state, from what it accepted before it refused.
//!
//! The first guess is a sliding window. If that leads to more refusals, requests go evenly, at the rate at which they
//! were accepted between the pauses. Either guess grows with each accepted request, in case the limit has risen.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::{Pause, REST, Sent, Unit, weight};

/// Providers count by the minute.
const LONGEST_WINDOW: Duration = Duration::from_secs(61);
/// After this many accepted requests the guess has doubled. It grows with their square.
const DOUBLED_AFTER: f64 = 100.0;
/// An even pace starts this much slower than was measured, or the least delay would get a request refused.
const SLACK: f64 = 1.06;
/// An even pace makes up for a delay of at most this long.
const CATCHING_UP: Duration = Duration::from_secs(1);

pub(super) struct Learned {
    unit: Unit,
    /// The provider takes `most` in each `period`.
    most: f64,
    period: Duration,
    /// With an even pace, when the next request is due.
    next: Option<Instant>,
    /// When the last pause ended.
    resumed: Instant,
    /// Whether the last refusal was put down to chance.
    has_slipped: bool,
}

fn growth(accepted: u32) -> f64 {
    1.0 + (f64::from(accepted) / DOUBLED_AFTER).powi(2)
}

impl Sent {
    /// The provider has counted it by then.
    fn counted_by(&self) -> Instant {
        self.answered.map_or(self.at, |(heard, _)| heard)
    }
}

impl Learned {
    /// The guess after a pause, given the one before it.
    pub fn after(earlier: Option<Self>, unit: Unit, pause: Pause, sent: &VecDeque<Sent>) -> Option<Self> {
        let resumed = pause.until;
        let total = |since: Instant| {
            sent.iter().filter(|it| it.at >= since).map(|it| weight(unit, it.tokens)).sum::<f64>()
        };
        let Some(earlier) = earlier.filter(|it| it.unit == unit) else {
            let first = sent.iter().find(|it| resumed - it.at <= LONGEST_WINDOW)?;
            let period = resumed - first.counted_by();
            return Some(Self {
                unit,
                most: total(first.at),
                period,
                next: None,
                resumed,
                has_slipped: false,
            });
        };
        let (accepted, time) = (total(earlier.resumed), resumed - earlier.resumed);
        let has_held = accepted >= earlier.most;
        let is_slip = !has_held && !earlier.has_slipped && (resumed - pause.began) * 10 < earlier.period;
        Some(match earlier.next {
            _ if accepted == 0.0 || time > REST => Self { resumed, ..earlier },
            None if has_held || is_slip => Self { resumed, has_slipped: is_slip, ..earlier },
            None => Self { most: accepted, period: time, next: Some(resumed), resumed, ..earlier },
            Some(_) => {
                let (most, period) = (accepted + earlier.most / 2.0, time + earlier.period / 2);
                Self { most, period, next: Some(resumed), resumed, ..earlier }
            }
        })
    }

    pub fn earliest(&self, sent: &VecDeque<Sent>, tokens: u64, accepted: u32, now: Instant) -> Instant {
        self.next.unwrap_or_else(|| {
            let mut room = self.most * growth(accepted) - weight(self.unit, tokens);
            let mut in_window = sent.iter().rev().take_while(|it| it.counted_by() + self.period > now);
            let last_to_leave = in_window.find(|it| {
                room -= weight(self.unit, it.tokens);
                room < 0.0
            });
            last_to_leave.map_or(now, |it| it.counted_by() + self.period)
        })
    }

    pub fn count(&mut self, tokens: u64, accepted: u32, now: Instant) {
        let share = SLACK * weight(self.unit, tokens) / (self.most * growth(accepted)).max(f64::MIN_POSITIVE);
        let gap =
            Duration::from_secs_f64((self.period.as_secs_f64() * share).min(LONGEST_WINDOW.as_secs_f64()));
        self.next = self.next.map(|due| due + (now - due).saturating_sub(CATCHING_UP) + gap);
    }
}
