//! Reads what a provider says about its limits: in a response's headers, and in the text of an error.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use regex::Regex;
use serde::Deserialize;

/// The status and headers of a provider's response. Some of Pi's providers report none.
#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Response {
    pub status: u16,
    /// By their names in lower case.
    pub headers: HashMap<String, String>,
}

/// What a provider counts against a rate limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Requests,
    Tokens,
}

/// A refusal that says nothing against the request's content.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pushback {
    RateLimit(Unit),
    Outage,
    /// The request alone is above a limit on tokens, so no wait helps.
    TooLarge,
}

/// A rate limit as the headers of one response state it.
#[derive(Debug, Clone, Copy)]
pub struct StatedLimit {
    pub limit: f64,
    pub remaining: f64,
    /// When all of it is available again.
    pub reset: Duration,
}

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?i){text}")).expect("the pattern is valid")
}

static RATE_LIMIT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^429\b|rate[ _-]?limit|too many requests|throttl|resource_?exhausted"));
static OUTAGE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"overloaded|high demand|service.?unavailable|"unavailable\\?""#));
/// An allowance that comes back in hours or days, or with a payment.
static USED_UP: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"insufficient_quota|usage[ _-]?limit|limit will reset|per.?day|daily|weekly|monthly|credit|balance",
    )
});
static QUOTA: LazyLock<Regex> = LazyLock::new(|| pattern("quota|billing"));
/// Google calls its rate limits quotas too.
static BRIEF_QUOTA: LazyLock<Regex> = LazyLock::new(|| pattern("per.?min|has been exhausted"));
static NAMED_WAIT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?:again|retry|resets?) (?:in|after) ~?((?:[0-9.]+ ?(?:ms|[dhms][a-z]*) ?)+)")
});

/// The wait that the text of an error names.
pub fn named_wait(error: &str) -> Option<Duration> {
    const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);
    let found = NAMED_WAIT.captures(error)?;
    humantime::parse_duration(found[1].to_lowercase().trim()).ok().map(|wait| wait.min(WEEK))
}

/// A duration such as `6m0s`, or the time until a moment in RFC 3339 or in HTTP's form.
fn time_until(text: &str) -> Option<Duration> {
    let moment = || humantime::parse_rfc3339(text).ok().or_else(|| httpdate::parse_http_date(text).ok());
    let left = |moment: SystemTime| moment.duration_since(SystemTime::now()).unwrap_or_default();
    humantime::parse_duration(text).ok().or_else(|| moment().map(left))
}

impl Response {
    fn number(&self, header: &str) -> Option<f64> {
        self.headers.get(header)?.trim().parse().ok().filter(|number: &f64| number.is_finite())
    }

    /// How long the provider asks to be left alone, if it says.
    pub fn wait(&self, error: &str) -> Option<Duration> {
        let seconds = self.number("retry-after-ms").map(|ms| ms / 1000.0).or(self.number("retry-after"));
        let day = |seconds: f64| Duration::from_secs_f64(seconds.clamp(0.0, 86_400.0));
        let seconds = seconds.or_else(|| Some(time_until(self.headers.get("retry-after")?)?.as_secs_f64()));
        seconds.map(day).or_else(|| named_wait(error))
    }

    /// In the spelling of OpenAI and those that follow it, or of Anthropic.
    pub fn stated_limit(&self, unit: Unit) -> Option<StatedLimit> {
        let (openai, anthropic) =
            if unit == Unit::Tokens { ("tokens", "input-tokens") } else { ("requests", "requests") };
        let read = |name: &dyn Fn(&str) -> String| {
            let (limit, remaining) = (self.number(&name("limit"))?, self.number(&name("remaining"))?);
            let reset = time_until(self.headers.get(&name("reset"))?)?;
            (limit > 0.0).then_some(StatedLimit { limit, remaining, reset })
        };
        read(&|part| format!("x-ratelimit-{part}-{openai}"))
            .or_else(|| read(&|part| format!("anthropic-ratelimit-{anthropic}-{part}")))
    }

    /// `error` is that of a request which ended before the model wrote anything.
    pub fn pushback(&self, error: &str) -> Option<Pushback> {
        let is_told_by_text = self.status < 300;
        let is_lasting = USED_UP.is_match(error)
            || (QUOTA.is_match(error) && !BRIEF_QUOTA.is_match(error) && self.wait(error).is_none());
        // After a 504, the model may still have worked, and billed.
        if matches!(self.status, 502 | 503 | 529) || (is_told_by_text && OUTAGE.is_match(error)) {
            return Some(Pushback::Outage);
        }
        if is_lasting || !(self.status == 429 || (is_told_by_text && RATE_LIMIT.is_match(error))) {
            return None;
        }
        let text = error.to_lowercase();
        let is_unused = self.stated_limit(Unit::Tokens).is_some_and(|it| it.remaining >= it.limit);
        Some(match text.contains("token") {
            true if is_unused || text.contains("too large") => Pushback::TooLarge,
            true => Pushback::RateLimit(Unit::Tokens),
            false => Pushback::RateLimit(Unit::Requests),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_that_the_provider_names_is_read() {
        let errors =
            ["Try again in ~42 min.", "Please retry in 6m30s", "try again in 1.5s.", "Try again later"];
        let waits = errors.map(|error| named_wait(error).map(|wait| wait.as_millis()));
        assert_eq!(waits, [Some(2_520_000), Some(390_000), Some(1500), None]);
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(100));
        let response = Response { status: 429, headers: [("retry-after".into(), date)].into() };
        assert!(response.wait("").is_some_and(|wait| (90..=100).contains(&wait.as_secs())));
    }

    #[test]
    fn only_what_passes_by_itself_is_waited_for() {
        let gemini =
            "RESOURCE_EXHAUSTED: check your plan and billing. Please retry in 35.2s. Quota: Requests";
        for (status, error, expected) in [
            (429, "Slow down", Some(Pushback::RateLimit(Unit::Requests))),
            (0, &format!("{gemini}PerMinute"), Some(Pushback::RateLimit(Unit::Requests))),
            (0, &format!("{gemini}PerDay"), None),
            (
                429,
                "Resource has been exhausted (e.g. check quota).",
                Some(Pushback::RateLimit(Unit::Requests)),
            ),
            (
                429,
                "Quota exceeded for requests_per_minute_per_project",
                Some(Pushback::RateLimit(Unit::Requests)),
            ),
            (429, "You exceeded your current quota", None),
            (429, "Request too large on tokens per min", Some(Pushback::TooLarge)),
            (200, "rate_limit_exceeded: tokens per min", Some(Pushback::RateLimit(Unit::Tokens))),
            (200, "overloaded_error", Some(Pushback::Outage)),
            (529, "", Some(Pushback::Outage)),
            (0, r#"{"code":503,"status":"UNAVAILABLE"}"#, Some(Pushback::Outage)),
            (0, "This model is unavailable in your region", None),
            (504, "Gateway timeout", None),
            (400, "The parameter rate_limit is unavailable", None),
            (500, "Internal error", None),
        ] {
            assert_eq!(Response { status, ..Response::default() }.pushback(error), expected, "{error}");
        }
    }
}
