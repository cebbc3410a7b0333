//! The run's [`RunSummary`] against its limits, for the footer, and the state of the reducer and
//! the installation.

use indicatif::{DecimalBytes, HumanCount};
use serde::Deserialize;

use super::line::{Line, Span, Tone};
use crate::base::money::Usd;
use crate::base::settings::Reduce;
use crate::base::spend::Spend;
use crate::budget::{Billing, Model};
use crate::text::plural;
use crate::text::reduce::Stats;
use crate::ui::doctor::{Check, Health};

/// A footer that says more than this drops its hint, to fit 80 columns.
const ROOM_BESIDE_HINT: usize = 48;

/// The user's own conversation, which no limit counts.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct UserSpend {
    pub usd: Usd,
    pub model: Option<Model>,
}

#[derive(Debug, Default)]
pub struct RunSummary {
    pub running: usize,
    pub unapplied: usize,
    pub spend: Spend,
    /// What is left of the budget, and the whole of it.
    pub budget: Option<(Usd, Usd)>,
    /// The same for tokens, where they are the limit because no real dollar is spent.
    pub tokens: Option<(u64, u64)>,
}

impl RunSummary {
    pub fn footer(&self, own: Option<&UserSpend>) -> Line {
        let mut parts = Vec::new();
        parts.extend((self.running > 0).then(|| (Tone::Accent, format!("{} running", self.running))));
        parts.push(self.spent());
        parts.extend(own.map(|own| (Tone::Dim, format!("you {}", own.spend()))));
        let crowded = parts.iter().map(|(_, text)| text.len()).sum::<usize>() > ROOM_BESIDE_HINT;
        let waiting = plural(self.unapplied, "change") + if crowded { "" } else { " in /rlm" };
        parts.extend((self.unapplied > 0).then_some((Tone::Warning, waiting)));
        let mut line = Line::default().after(Tone::Dim, "rlm ");
        for (index, (tone, text)) in parts.into_iter().enumerate() {
            line.body.extend((index > 0).then(|| Span::new(Tone::Dim, " · ")));
            line.body.push(Span::new(tone, text));
        }
        line
    }

    fn spent(&self) -> (Tone, String) {
        let spend = self.spend;
        let (text, left, cap) = match (self.tokens, self.budget) {
            (Some((left, cap)), _) => {
                (format!("{spend} · {} of {} tokens", count(cap - left), count(cap)), left, cap)
            }
            (None, Some((left, cap))) if spend.unknown == 0 && cap.0 - left.0 == spend.usd.0 => {
                (format!("{spend} of {cap}"), left.0, cap.0)
            }
            // The default budget has been renewed, or estimates count against it too.
            (None, Some((left, cap))) => (format!("{spend} · {left} left"), left.0, cap.0),
            (None, None) => (format!("{spend}, no budget"), 1, 0),
        };
        (if left <= cap / 5 { Tone::Warning } else { Tone::Dim }, text)
    }
}

impl UserSpend {
    fn spend(&self) -> Spend {
        let billing = self.model.as_ref().map(Model::billing);
        Spend {
            usd: self.usd,
            notional_usd: if billing == Some(Billing::Subscription) { self.usd } else { Usd::ZERO },
            unknown: u64::from(billing == Some(Billing::Unpriced)),
            ..Spend::default()
        }
    }
}

fn count(tokens: u64) -> String {
    match tokens {
        ..10_000 => HumanCount(tokens).to_string(),
        10_000..10_000_000 => format!("{}k", HumanCount(tokens / 1000)),
        _ => format!("{}M", tokens / 1_000_000),
    }
}

/// Whose shell output is reduced, what that has saved, and the last error.
pub fn reduction(mode: Reduce, stats: &Stats) -> Vec<Line> {
    let saved = stats.bytes_in.saturating_sub(stats.bytes_out);
    let mode = format!("{mode:?}").to_lowercase();
    let mut text = format!("Output reduction: {mode} · {} saved", DecimalBytes(saved));
    if saved > 0 {
        text += &format!(" of {}", DecimalBytes(stats.bytes_in));
    }
    let Some(error) = &stats.last_error else { return vec![Line::cut(Tone::Dim, text + " · no error")] };
    vec![Line::cut(Tone::Dim, text), Line::wrapped(Tone::Warning, &format!("Last reducer error: {error}"))]
}

pub fn checks(checks: &[Check]) -> Vec<Line> {
    let line = |check: &Check| {
        let (tone, mark) = match check.health {
            Health::Ok => (Tone::Success, "✓"),
            Health::Warning => (Tone::Warning, "!"),
            Health::Fault => (Tone::Error, "✗"),
        };
        let detail = check.detail.lines().collect::<Vec<_>>().join(" ");
        Line::wrapped(Tone::Text, &detail).after(tone, format!("{mark} {:11}", check.name))
    };
    checks.iter().map(line).collect()
}
