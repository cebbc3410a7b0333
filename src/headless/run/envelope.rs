//! The [`Envelope`] of a run, as docs/envelope.schema.json describes it. Only `answer` holds a
//! model's words.

use serde::{Deserialize, Serialize};

use super::{Reason, Stop};
use crate::base::fault::{INTERRUPTED, TIMED_OUT};
use crate::base::money::Usd;
use crate::base::spend::Spend;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Success,
    Failure,
    Timeout,
    Cancelled,
}

impl Status {
    pub fn of(stop: Option<&Stop>) -> Self {
        match stop.map(|stop| stop.reason) {
            None => Self::Success,
            Some(Reason::Timeout | Reason::Waited) => Self::Timeout,
            Some(Reason::Cancelled) => Self::Cancelled,
            Some(_) => Self::Failure,
        }
    }

    pub fn exit_code(self) -> u8 {
        [0, 1, TIMED_OUT, INTERRUPTED][self as usize]
    }

    pub fn as_str(self) -> &'static str {
        ["success", "failure", "timeout", "cancelled"][self as usize]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Completeness {
    Complete,
    Partial,
    Unavailable,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    completeness: Completeness,
    usd: Option<Usd>,
}

impl From<Spend> for Cost {
    fn from(spend: Spend) -> Self {
        let completeness = match spend.known() {
            None => Completeness::Unavailable,
            Some(_) if spend.unknown > 0 => Completeness::Partial,
            Some(_) => Completeness::Complete,
        };
        Self { completeness, usd: spend.known() }
    }
}

impl std::iter::Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        let mut spend = Spend::default();
        for cost in costs {
            spend.usd += cost.usd.unwrap_or_default();
            spend.unknown += u64::from(cost.completeness != Completeness::Complete);
        }
        spend.into()
    }
}

impl std::fmt::Display for Cost {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.pad(&match self.usd {
            None => "unknown".to_owned(),
            Some(usd) if self.completeness == Completeness::Partial => format!("{usd}+"),
            Some(usd) => usd.to_string(),
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Versions {
    pub ypi: String,
    pub pi: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Envelope {
    pub schema: String,
    pub status: Status,
    pub answer: String,
    pub session_id: Option<String>,
    pub provider: Option<String>,
    pub model: Option<String>,
    pub versions: Versions,
    pub cost: Cost,
    pub tokens: u64,
    pub children: u64,
    pub duration_ms: u64,
    pub error: Option<String>,
}

impl Envelope {
    /// That of a run in which no Pi started.
    pub fn bare(stop: Option<&Stop>, duration: std::time::Duration) -> Self {
        Self {
            schema: "ypi.envelope.v1".into(),
            status: Status::of(stop),
            answer: String::new(),
            session_id: None,
            provider: None,
            model: None,
            versions: Versions { ypi: env!("CARGO_PKG_VERSION").into(), pi: None },
            cost: Spend::default().into(),
            tokens: 0,
            children: 0,
            duration_ms: duration.as_millis() as u64,
            error: stop.map(|stop| stop.message.clone()),
        }
    }
}
