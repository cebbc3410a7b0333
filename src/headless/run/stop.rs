//! A [`Stop`] is why a run ended without success.

use std::sync::LazyLock;

use regex::Regex;

use crate::base::fault::Fault;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// The model or the work itself failed.
    Failed,
    Turns,
    Timeout,
    Cancelled,
    Budget,
    Quota,
    /// The time ran out while the provider's quota was used up.
    Waited,
    Login,
    /// Pi did not start.
    Setup,
    /// Pi ended in the middle of its work.
    Died,
}

#[derive(Debug, Clone)]
pub struct Stop {
    pub reason: Reason,
    pub message: String,
}

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?i-u){text}")).expect("the pattern is valid")
}

/// A limit that outlasts Pi's own retries.
static QUOTA: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"quota|usage[ _-]?limit|limit will reset|hit your (\w+ )?limit|(daily|weekly|monthly|today's) [\w ]*(limit|allowance)",
        r"|credit balance|insufficient[ _](credits|balance|funds)|available balance|out of (budget|credits)|^402\b"
    ))
});
static THROTTLED: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b429\b|rate[ _-]?limit|too many requests"));
static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"\b401\b|unauthori[sz]ed|authenticat|api[ _-]?key|/login|token (has |is )?expired")
});

impl Stop {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    /// Providers have no common code for these, so their words are read.
    pub(super) fn from_error(error: &str, otherwise: Reason) -> Self {
        if error.starts_with("Budget exceeded") {
            return Self::new(Reason::Budget, error);
        }
        let signs = [(&QUOTA, Reason::Quota), (&THROTTLED, Reason::Quota), (&LOGIN, Reason::Login)];
        Self::new(signs.iter().find(|(sign, _)| sign.is_match(error)).map_or(otherwise, |it| it.1), error)
    }

    /// Whether Pi's retries would only delay the failure.
    pub(super) fn is_lasting(error: &str) -> bool {
        QUOTA.is_match(error)
    }
}

impl<E: Into<Fault>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::new(Reason::Setup, error.into().to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::{Reason, Stop};

    #[test]
    fn errors_are_told_apart_by_their_words() {
        for (error, reason) in [
            ("You have hit your ChatGPT usage limit (plus plan). Try again in ~42 min.", Reason::Quota),
            (r#"429 {"code":"insufficient_quota"}"#, Reason::Quota),
            ("400 Your credit balance is too low", Reason::Quota),
            ("401 invalid x-api-key", Reason::Login),
            ("No API key found for anthropic.", Reason::Login),
            ("Budget exceeded: $0.429 of $0.50 is used", Reason::Budget),
            ("400 prompt is too long: 204291 tokens", Reason::Failed),
        ] {
            assert_eq!(Stop::from_error(error, Reason::Failed).reason, reason, "{error}");
        }
    }
}
