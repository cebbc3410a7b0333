//! A request in flight, and what is counted for it when it has ended.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use regex::Regex;
use serde::Deserialize;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use crate::agents::{Node, Stop};
use crate::base::money::Usd;
use crate::base::spend::Spend;
use crate::budget::{Billing, CacheWrite, Request, RequestSlot, Reservation, Usage, WINDOW_MARGIN};
use crate::text::regex;

/// Tokens a second that a model may write if none of its answers has been timed yet.
const ASSUMED_SPEED: f64 = 400.0;
/// Otherwise it may write at twice its best speed, within these bounds.
const SPEED_BOUNDS: [f64; 2] = [100.0, 4000.0];
/// A shorter answer says nothing of a model's speed.
const TIMED_TOKENS: u64 = 32;
/// How long a provider may go on writing after the connection has closed.
const STOPPING: Duration = Duration::from_millis(500);

/// Errors of a connection that may have carried the request, and of one that cannot have.
static CLOSED: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"(?i)connection|socket|closed|ECONNRESET|EPIPE|terminated|fetch failed|network|premature")
});
static NEVER_OPENED: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?i)refused|ENOTFOUND|EAI_AGAIN|UNREACH|connect.?timeout|certificate|bad port"));

pub(super) struct OpenRequest {
    pub node: Arc<Node>,
    pub request: Request,
    pub reservation: Reservation,
    pub slot: RequestSlot,
    pub cache_write: Option<CacheWrite>,
    pub sent: Instant,
    /// When the model began to write.
    pub began: Option<Instant>,
    pub _lowered: Vec<OwnedSemaphorePermit>,
}

/// How a request went. The default is one of which nothing is known.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Settlement {
    pub usage: Usage,
    pub stop: Stop,
    pub error: Option<String>,
    /// Whether the provider began to answer.
    pub streamed: bool,
    /// Whether the model wrote anything.
    pub wrote: bool,
    /// The size of what it wrote.
    pub bytes: u64,
    /// How long ago the last of that arrived.
    pub quiet_ms: u64,
}

pub(super) fn timed_out(error: Option<&str>) -> bool {
    let error = error.unwrap_or_default().to_lowercase();
    error.contains("timed out") || error.contains("timeout")
}

impl Settlement {
    fn is_whole(&self) -> bool {
        matches!(self.stop, Stop::Done | Stop::Length)
    }
}

impl OpenRequest {
    /// Some gateways report a placeholder at the start of an answer, and the count only at its end.
    fn is_plausible(&self, input_tokens: u64) -> bool {
        input_tokens > self.request.likely_tokens() / 2
    }

    /// `cached` is the part of the input that was read from the cache.
    pub fn begin(&mut self, input_tokens: u64, cached: u64) {
        self.began = Some(Instant::now());
        if self.is_plausible(input_tokens) {
            let cached = cached.min(input_tokens);
            let cost = self.reservation.quote.input_price.times(input_tokens - cached)
                + self.request.cache_read_price().times(cached);
            self.reservation.count_input(input_tokens, cost);
            self.node.prefixes.lock().iter().for_each(|prefix| prefix.note_count(input_tokens));
        }
        self.cache_write.take().into_iter().for_each(CacheWrite::answer_began);
    }

    /// Tells later requests with the same prefixes what this one has shown. A child's next request has none.
    pub fn note_prefixes(&self, settlement: &Settlement) {
        if settlement.is_whole() {
            let (mut prefixes, tokens) = (self.node.prefixes.lock(), settlement.usage.input_tokens());
            for prefix in prefixes.iter() {
                prefix.note_use();
                if self.is_plausible(tokens) {
                    prefix.note_count(tokens);
                }
            }
            prefixes.retain(|prefix| prefix.is_repeated);
        }
    }

    /// The tokens a second of a whole answer, or 0.
    pub fn speed(&self, settlement: &Settlement) -> f64 {
        let tokens = settlement.usage.output;
        let began = self.began.filter(|_| settlement.is_whole() && tokens >= TIMED_TOKENS);
        began.map_or(0.0, |began| tokens as f64 / began.elapsed().as_secs_f64())
    }

    /// Whether a request that has no answer can have reached the model.
    fn may_be_billed(&self, settlement: &Settlement) -> bool {
        let error = settlement.error.as_deref().unwrap_or_default();
        match self.slot.status() {
            _ if settlement.streamed || settlement.stop == Stop::Aborted => true,
            Some(status) => matches!(status, 504 | 524),
            None => (timed_out(Some(error)) || CLOSED.is_match(error)) && !NEVER_OPENED.is_match(error),
        }
    }

    /// The most output that can be billed, for a request that did not report it.
    fn most_output(&self, settlement: &Settlement, best_speed: f64) -> u64 {
        let speed = match best_speed {
            0.0 => ASSUMED_SPEED,
            best => (best * 2.0).clamp(SPEED_BOUNDS[0], SPEED_BOUNDS[1]),
        };
        let written_in = |time: Duration| ((time + STOPPING).as_secs_f64() * speed) as u64;
        let by_time = written_in(self.sent.elapsed());
        let most = match (settlement.is_whole(), self.request.thinks()) {
            (true, true) => u64::MAX,
            (true, false) => settlement.bytes,
            (false, _) if self.request.model.finishes_cancelled_answers() => u64::MAX,
            (false, true) => by_time.max(settlement.bytes / 4),
            (false, false) => {
                let by_text = settlement.bytes + written_in(Duration::from_millis(settlement.quiet_ms));
                by_time.max(settlement.bytes / 4).min(by_text)
            }
        };
        most.min(self.reservation.quote.output_tokens(self.reservation.cap))
    }

    /// What the provider reported, and an upper bound of what it may bill beyond that.
    pub fn spend(&self, settlement: &Settlement, best_speed: f64) -> Spend {
        let (usage, quote) = (settlement.usage, &self.reservation.quote);
        let (is_reported, cost) = (usage.tokens() > 0, usage.cost.total);
        if !is_reported && !settlement.is_whole() && !self.may_be_billed(settlement) {
            return Spend::default();
        }
        // Only for the Responses format does Pi add the surcharge to an answer's cost.
        let surcharge =
            if self.request.model.api.ends_with("responses") { 1.0 } else { self.request.surcharge() };
        let billed = Usd((cost.0 as f64 * surcharge) as u64).max(cost);
        let (most, most_tokens) = if is_reported
            && (settlement.is_whole() || settlement.stop == Stop::Overflow)
        {
            (billed, usage.uncached())
        } else {
            let more = self.most_output(settlement, best_speed).saturating_sub(usage.output);
            let (so_far, tokens) = match self.is_plausible(usage.input_tokens()) {
                true => (billed, usage.uncached()),
                false => {
                    (billed + quote.input_price.times(quote.input_tokens), usage.output + quote.input_tokens)
                }
            };
            let most = (so_far + quote.output_price.times(more)).min(quote.cost(self.reservation.cap));
            (most.max(billed), tokens + more)
        };
        let is_unpriced = quote.billing == Billing::Unpriced && cost == Usd::ZERO;
        Spend {
            usd: cost,
            notional_usd: if quote.billing == Billing::Subscription { cost } else { Usd::ZERO },
            estimated_usd: Usd(most.0 - cost.0),
            tokens: usage.tokens(),
            cached_tokens: usage.cache_read,
            counted_tokens: most_tokens,
            requests: 1,
            unknown: u64::from(is_unpriced || most > cost),
        }
    }

    /// Whether a higher cap could let a cut-off answer finish.
    pub fn worth_raising(&self, settlement: &Settlement) -> bool {
        let cap = self.reservation.cap;
        let window_is_full =
            settlement.usage.input_tokens() + cap + WINDOW_MARGIN >= self.request.model.window();
        settlement.stop == Stop::Length
            && self.request.is_cappable()
            && cap < self.request.ceiling()
            && !window_is_full
    }
}
