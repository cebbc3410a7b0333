//! What some piece of work has cost, with what is unknown kept apart from what was billed.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::money::Usd;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Spend {
    /// The cost that providers reported.
    pub usd: Usd,
    /// The part of `usd` that a subscription covers.
    pub notional_usd: Usd,
    /// The most that requests which ended without usage can have cost.
    pub estimated_usd: Usd,
    pub tokens: u64,
    /// Those among them that were read from the provider's cache.
    #[serde(default)]
    pub cached_tokens: u64,
    /// Tokens that count against `RLM_MAX_TOKENS`: uncached ones, and estimates.
    pub counted_tokens: u64,
    /// Requests that may have cost something.
    pub requests: u64,
    /// Those among them whose cost is not known in full: no price, or no usage.
    pub unknown: u64,
}

impl Spend {
    pub fn add(&mut self, other: &Self) {
        self.usd += other.usd;
        self.notional_usd += other.notional_usd;
        self.estimated_usd += other.estimated_usd;
        self.tokens += other.tokens;
        self.cached_tokens += other.cached_tokens;
        self.counted_tokens += other.counted_tokens;
        self.requests += other.requests;
        self.unknown += other.unknown;
    }

    /// What was added since this was `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            usd: Usd(self.usd.0 - earlier.usd.0),
            notional_usd: Usd(self.notional_usd.0 - earlier.notional_usd.0),
            estimated_usd: Usd(self.estimated_usd.0 - earlier.estimated_usd.0),
            tokens: self.tokens - earlier.tokens,
            cached_tokens: self.cached_tokens - earlier.cached_tokens,
            counted_tokens: self.counted_tokens - earlier.counted_tokens,
            requests: self.requests - earlier.requests,
            unknown: self.unknown - earlier.unknown,
        }
    }

    /// What this counts against the limits on money and tokens.
    pub fn counted(&self) -> PerLimit<u64> {
        PerLimit {
            budget: (self.usd + self.estimated_usd).0,
            tokens: self.counted_tokens,
            calls: 0,
            agents: 0,
        }
    }

    /// The reported cost, or `None` where zero would be a guess.
    pub fn known(&self) -> Option<Usd> {
        (self.unknown == 0 || self.usd > Usd::ZERO).then_some(self.usd)
    }
}

impl fmt::Display for Spend {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.known() {
            Some(usd) => usd.fmt(out)?,
            None => out.write_str("cost unknown")?,
        }
        if self.notional_usd > Usd::ZERO {
            out.write_str(if self.notional_usd == self.usd { " notional" } else { " partly notional" })?;
        }
        if self.estimated_usd > Usd::ZERO {
            write!(out, " (up to {} unreported)", self.estimated_usd)
        } else if self.unknown > 0 && self.known().is_some() {
            out.write_str(" (more is unknown)")
        } else {
            Ok(())
        }
    }
}

/// One value for each of the four limits that are counted.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct PerLimit<T> {
    /// Money, in the unit of [`Usd`].
    pub budget: T,
    pub tokens: T,
    pub calls: T,
    pub agents: T,
}

impl std::ops::Add for PerLimit<u64> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            budget: self.budget.saturating_add(other.budget),
            tokens: self.tokens.saturating_add(other.tokens),
            calls: self.calls.saturating_add(other.calls),
            agents: self.agents.saturating_add(other.agents),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Balance {
    pub used: PerLimit<u64>,
    /// Reserved for requests in flight.
    pub held: PerLimit<u64>,
}
