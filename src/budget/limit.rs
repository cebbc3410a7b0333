//! The four counted limits, and the error for reaching one.

use std::fmt;
use std::ops::{Index, IndexMut};

use crate::base::fault::Explain;
use crate::base::money::Usd;
use crate::base::settings::Settings;
use crate::base::spend::PerLimit;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    Budget,
    Tokens,
    Calls,
    Agents,
}

impl Limit {
    pub const ALL: [Self; 4] = [Self::Budget, Self::Tokens, Self::Calls, Self::Agents];

    pub fn variable(self) -> &'static str {
        ["RLM_BUDGET", "RLM_MAX_TOKENS", "RLM_MAX_CALLS", "RLM_MAX_AGENTS"][self as usize]
    }

    /// What holds for one user prompt when the user sets nothing.
    pub fn default_cap(self) -> Option<u64> {
        [Some(Usd::from(20.0).0), Some(50_000_000), None, Some(256)][self as usize]
    }

    /// What the user set: `Some(None)` is `off`.
    pub fn chosen(self, settings: &Settings) -> Option<Option<u64>> {
        match self {
            Self::Budget => settings.budget.map(|budget| budget.map(|usd| usd.0)),
            Self::Tokens => settings.max_tokens,
            Self::Calls => settings.max_calls,
            Self::Agents => settings.max_agents,
        }
    }

    /// An amount with its unit.
    pub fn show(self, amount: u64) -> String {
        let noun = match self {
            Self::Budget => return Usd(amount).to_string(),
            Self::Tokens => "token",
            Self::Calls => "call",
            Self::Agents => "agent",
        };
        crate::text::plural(amount as usize, noun)
    }
}

impl<T> PerLimit<T> {
    pub fn each(value: impl FnMut(Limit) -> T) -> Self {
        let [budget, tokens, calls, agents] = Limit::ALL.map(value);
        Self { budget, tokens, calls, agents }
    }
}

impl<T> Index<Limit> for PerLimit<T> {
    type Output = T;

    fn index(&self, limit: Limit) -> &T {
        [&self.budget, &self.tokens, &self.calls, &self.agents][limit as usize]
    }
}

impl<T> IndexMut<Limit> for PerLimit<T> {
    fn index_mut(&mut self, limit: Limit) -> &mut T {
        match limit {
            Limit::Budget => &mut self.budget,
            Limit::Tokens => &mut self.tokens,
            Limit::Calls => &mut self.calls,
            Limit::Agents => &mut self.agents,
        }
    }
}

/// Work that does not fit a limit.
#[derive(Debug, Clone, PartialEq)]
pub struct Exceeded {
    pub limit: Limit,
    pub cap: u64,
    pub used: u64,
    pub needed: u64,
    /// What one request each will probably cost the work that runs beside it.
    pub for_others: u64,
    /// Whether the user left this limit at its default.
    pub by_default: bool,
}

impl fmt::Display for Exceeded {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { limit, cap, used, needed, .. } = *self;
        let (cap, name) = (limit.show(cap), limit.variable());
        let origin = if self.by_default { format!("the default {name}") } else { name.to_owned() };
        match limit {
            Limit::Budget | Limit::Tokens => {
                let (used, needed) = (limit.show(used), limit.show(needed));
                write!(
                    out,
                    "Budget exceeded: {used} of {cap} ({origin}) is used, and this needs room for {needed}"
                )
            }
            Limit::Calls | Limit::Agents => {
                write!(
                    out,
                    "Max calls exceeded: {origin} allows {cap}, and {used} {} started",
                    if used == 1 { "has" } else { "have" }
                )
            }
        }
    }
}

impl Exceeded {
    /// The limit's variable, with the value that would make the work fit.
    pub fn raised(&self) -> String {
        let (name, total) =
            (self.limit.variable(), self.used.saturating_add(self.needed).saturating_add(self.for_others));
        match self.limit {
            Limit::Budget => {
                format!("{name} to at least {:.2}", Usd::from((Usd(total).dollars() * 100.0).ceil() / 100.0))
            }
            _ => format!("{name} to at least {total}"),
        }
    }
}

impl std::error::Error for Exceeded {}

impl Explain for Exceeded {
    fn fix(&self) -> Option<String> {
        Some(format!("Raising {} would let this go on.", self.raised()))
    }
}
