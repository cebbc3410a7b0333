//! The limits that the user can change while a session runs, each as a [`Setting`].

use serde::Serialize;

use crate::base::fault::Fault;
use crate::base::settings::{DECLARED, Settings};
use crate::budget::Limit;

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Setting {
    pub key: &'static str,
    pub value: String,
    pub meaning: &'static str,
}

pub fn limits(settings: &Settings) -> Vec<Setting> {
    let show = |limit: Limit, cap| match limit {
        Limit::Budget => limit.show(cap),
        _ => indicatif::HumanCount(cap).to_string(),
    };
    let counted = |limit: Limit| match (limit.chosen(settings), limit.default_cap()) {
        (Some(Some(cap)), _) => show(limit, cap),
        (None, Some(cap)) => format!("{} for each prompt (default)", show(limit, cap)),
        _ => "off".to_owned(),
    };
    let timeout =
        settings.timeout.map_or("off".to_owned(), |time| humantime::format_duration(time).to_string());
    let rows = [
        ("budget", counted(Limit::Budget), "Dollars for all delegated work in this session, or off"),
        ("maxCalls", counted(Limit::Calls), "Children of any kind, map pieces included, or off"),
        ("maxAgents", counted(Limit::Agents), "Children that have tools, or off"),
        ("maxTokens", counted(Limit::Tokens), "Uncached tokens, or off. The default is for unbilled models"),
        ("maxDepth", settings.max_depth.to_string(), "Levels of children, for calls from now on"),
        ("timeout", timeout, "Time for each call from now on, such as 90s or 5m, or off"),
        ("concurrency", settings.concurrency.to_string(), "Requests in flight for each provider"),
        ("maxOutput", settings.max_output.to_string(), "Output tokens of one request"),
    ];
    rows.into_iter().map(|(key, value, meaning)| Setting { key, value, meaning }).collect()
}

/// The key of the limit that the user means by a key or a variable.
pub fn limit_key(name: &str) -> Result<&'static str, Fault> {
    let keys: Vec<_> = limits(&Settings::default()).iter().map(|setting| setting.key).collect();
    let named = |known: &str| known.eq_ignore_ascii_case(name);
    let declared = DECLARED.iter().find(|it| named(it.key) || it.variable.is_some_and(named));
    declared.map(|declared| declared.key).filter(|key| keys.contains(key)).ok_or_else(|| {
        Fault::new(format!("{name:?} is not a limit that can change during a session"))
            .with_fix(format!("These can: {}.", keys.join(", ")))
    })
}
