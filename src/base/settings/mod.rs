//! The user's settings, each declared once.
//!
//! [`Sources`] holds what the user wrote: the environment, and the key `recursive` of Pi's
//! settings. [`Settings::resolve`] validates it. A bad value is an [`Invalid`] that names the
//! setting; whoever gets one must not run on the defaults in its place.

pub mod values;

use std::collections::HashMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use self::values::{Parsed, unless_off};
use crate::base::fault::Explain;
use crate::base::money::Usd;

/// Whose shell output is reduced.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reduce {
    Off,
    Children,
    All,
}

/// A limit: unset, so that its default holds; lifted with `off`; or a number.
pub type Chosen<T> = Option<Option<T>>;

/// One row of the reference table.
pub struct Declared {
    pub variable: Option<&'static str>,
    pub key: &'static str,
    apply: fn(&mut Settings, &Value) -> Parsed<()>,
}

macro_rules! settings {
    ($($field:ident: $type:ty = $default:expr, $variable:expr, $key:literal, $parse:expr;)*) => {
        #[derive(Debug, Clone, PartialEq)]
        pub struct Settings {
            $(pub $field: $type,)*
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        pub const DECLARED: &[Declared] = &[$(Declared {
            variable: $variable,
            key: $key,
            apply: |settings, value| ($parse)(value).map(|parsed| settings.$field = parsed),
        },)*];
    };
}

settings! {
    max_depth: u32 = 3, Some("RLM_MAX_DEPTH"), "maxDepth", values::depth;
    budget: Chosen<Usd> = None, Some("RLM_BUDGET"), "budget", |value| unless_off(value, values::dollars).map(Some);
    max_calls: Chosen<u64> = None, Some("RLM_MAX_CALLS"), "maxCalls", limit;
    max_agents: Chosen<u64> = None, Some("RLM_MAX_AGENTS"), "maxAgents", limit;
    max_tokens: Chosen<u64> = None, Some("RLM_MAX_TOKENS"), "maxTokens", limit;
    max_output: usize = 16_384, Some("RLM_MAX_OUTPUT"), "maxOutput", values::positive;
    max_workspaces: usize = 16, Some("RLM_MAX_WORKSPACES"), "maxWorkspaces", values::positive;
    timeout: Option<Duration> = None, Some("RLM_TIMEOUT"), "timeout", |value| unless_off(value, values::duration);
    command_timeout: Option<Duration> = Some(Duration::from_secs(600)), Some("RLM_COMMAND_TIMEOUT"), "commandTimeout", |value| unless_off(value, values::duration);
    concurrency: usize = 64, Some("RLM_CONCURRENCY"), "concurrency", values::positive;
    provider: Option<String> = None, Some("RLM_PROVIDER"), "provider", values::text;
    model: Option<String> = None, Some("RLM_MODEL"), "model", values::text;
    child_provider: Option<String> = None, Some("RLM_CHILD_PROVIDER"), "childProvider", values::text;
    child_model: Option<String> = None, Some("RLM_CHILD_MODEL"), "childModel", values::text;
    workspaces: bool = true, Some("RLM_JJ"), "jj", values::switch;
    unsafe_write: bool = false, Some("RLM_UNSAFE_NO_JJ_WRITE"), "unsafeNoJjWrite", values::switch;
    confine: bool = true, Some("RLM_CONFINE"), "confine", values::switch;
    max_copy: Option<u64> = Some(4 << 30), Some("RLM_MAX_COPY"), "maxCopy", |value| unless_off(value, values::bytes);
    shared_sessions: bool = true, Some("RLM_SHARED_SESSIONS"), "sharedSessions", values::switch;
    extensions: bool = true, Some("RLM_EXTENSIONS"), "extensions", values::switch;
    child_extensions: Option<bool> = None, Some("RLM_CHILD_EXTENSIONS"), "childExtensions", |value| values::switch(value).map(Some);
    system_prompt: Option<String> = None, Some("RLM_SYSTEM_PROMPT"), "systemPrompt", values::text;
    reduce: Reduce = Reduce::Children, Some("RLM_REDUCE"), "reduce", reduce;
    trace_file: Option<String> = None, Some("PI_TRACE_FILE"), "traceFile", values::text;
    log_file: Option<String> = None, Some("RLM_LOG_FILE"), "logFile", values::text;
    shell_helper: bool = false, Some("YPI_SHELL_HELPER"), "shellHelper", values::switch;
    workspace_setup: Option<String> = None, None, "workspaceSetup", values::text;
    child_tools: Vec<String> = Vec::new(), None, "childTools", values::list;
    deny: Vec<String> = Vec::new(), None, "deny", values::list;
    ask: Vec<String> = Vec::new(), None, "ask", values::list;
    allow_unasked: bool = false, None, "askNonInteractive", allow_or_deny;
}

fn limit(value: &Value) -> Parsed<Chosen<u64>> {
    unless_off(value, values::count).map(Some)
}

fn reduce(value: &Value) -> Parsed<Reduce> {
    match values::typed(value).to_lowercase().as_str() {
        "off" | "0" | "false" => Ok(Reduce::Off),
        "children" => Ok(Reduce::Children),
        "all" => Ok(Reduce::All),
        _ => Err("off, children or all"),
    }
}

fn allow_or_deny(value: &Value) -> Parsed<bool> {
    match values::typed(value).to_lowercase().as_str() {
        "allow" => Ok(true),
        "deny" => Ok(false),
        _ => Err("allow or deny"),
    }
}

/// What the user wrote.
#[derive(Debug, Default, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Sources {
    #[cfg_attr(test, ts(type = "Record<string, string | undefined>"))]
    pub env: HashMap<String, String>,
    /// The key `recursive` of Pi's settings, with a trusted project's merged in.
    #[serde(default)]
    #[cfg_attr(test, ts(type = "unknown"))]
    pub merged: Value,
    /// The same key of the user's own settings, whose command rules a project cannot replace.
    #[serde(default)]
    #[cfg_attr(test, ts(type = "unknown"))]
    pub global: Value,
    /// A settings file that has command rules but is not JSON, so that Pi has ignored it.
    pub unparsed: Option<String>,
}

impl Sources {
    /// This process's environment, over the key `recursive` of a settings file.
    pub fn with_own_env(merged: Value) -> Self {
        Self { env: super::processes::variables().collect(), merged, ..Self::default() }
    }
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Invalid {
    #[error("Bad setting {name}: got {value:?}, expected {expected}")]
    Value { name: String, value: String, expected: &'static str },
    #[error("Unknown setting recursive.{0}")]
    Unknown(String),
    #[error("{0} is not JSON, so its `deny` and `ask` rules cannot be read")]
    Unparsed(String),
}

impl Explain for Invalid {
    fn fix(&self) -> Option<String> {
        Some(match self {
            Self::Value { .. } => "Correct it, or remove it to get the default.".to_owned(),
            Self::Unparsed(_) => "Correct it, then run /reload or start Pi again.".to_owned(),
            Self::Unknown(_) => {
                let keys: Vec<_> = DECLARED.iter().map(|declared| declared.key).collect();
                format!("The settings are: {}.", keys.join(", "))
            }
        })
    }
}

impl Invalid {
    /// Whether a command rule may have been lost, so that no command can be judged.
    pub fn concerns_rules(&self) -> bool {
        matches!(self, Self::Unparsed(_))
            || matches!(self, Self::Value { name, .. } if ["recursive", "recursive.deny", "recursive.ask"].contains(&name.as_str()))
    }
}

impl Settings {
    /// The defaults under the `ypi` launcher.
    pub fn for_launcher() -> Self {
        Self { reduce: Reduce::All, shell_helper: true, ..Self::default() }
    }

    /// What a shell command asks for where it sets nothing: no less than its agent has.
    pub fn unbounded() -> Self {
        Self {
            max_depth: u32::MAX,
            max_output: usize::MAX,
            max_workspaces: usize::MAX,
            max_copy: None,
            command_timeout: None,
            concurrency: usize::MAX,
            unsafe_write: true,
            confine: false,
            ..Self::default()
        }
    }

    /// These settings, with what a shell command's `lower` ones take away from its children.
    pub fn narrowed(&self, lower: &Self) -> Self {
        // Taking workspaces away must not send children to write in the user's directory instead.
        let loses_workspaces = self.workspaces && !lower.workspaces;
        Self {
            workspaces: self.workspaces && lower.workspaces,
            unsafe_write: self.unsafe_write && lower.unsafe_write && !loses_workspaces,
            child_extensions: Some(self.children_recurse() && lower.children_recurse()),
            max_output: self.max_output.min(lower.max_output),
            concurrency: self.concurrency.min(lower.concurrency),
            command_timeout: self.command_timeout.into_iter().chain(lower.command_timeout).min(),
            ..self.clone()
        }
    }

    /// A variable that `lower` makes stricter, but that only holds for a whole session.
    pub fn stricter_for_session(&self, lower: &Self) -> Option<&'static str> {
        let stricter = [
            ("RLM_SHARED_SESSIONS", self.shared_sessions && !lower.shared_sessions),
            ("RLM_CONFINE", !self.confine && lower.confine),
            ("RLM_MAX_WORKSPACES", lower.max_workspaces < self.max_workspaces),
            ("RLM_MAX_COPY", lower.max_copy.is_some_and(|most| self.max_copy.is_none_or(|own| most < own))),
        ];
        stricter.into_iter().find_map(|(name, is_stricter)| is_stricter.then_some(name))
    }

    /// Lays the sources over these defaults. Every good value is taken, beside the list of bad ones.
    pub fn resolve(mut self, sources: &Sources) -> (Self, Vec<Invalid>) {
        let from_env = |declared: &Declared| {
            let name = declared.variable?;
            let value = sources.env.get(name).filter(|value| !value.trim().is_empty())?;
            Some((name, Value::from(value.as_str())))
        };
        let mut invalid = Vec::from_iter(sources.unparsed.clone().map(Invalid::Unparsed));
        let mut own = Self::default();
        let own_faults = own.take_file(&sources.global, |_| false);
        invalid.extend(own_faults.into_iter().filter(Invalid::concerns_rules));
        invalid.extend(self.take_file(&sources.merged, |declared| from_env(declared).is_some()));
        for declared in DECLARED {
            invalid
                .extend(from_env(declared).and_then(|(name, value)| self.take(declared, name, &value).err()));
        }
        for (rules, own) in [(&mut self.deny, own.deny), (&mut self.ask, own.ask)] {
            rules.retain(|rule| !own.contains(rule));
            rules.extend(own);
        }
        (self, invalid)
    }

    /// Sets one setting by its key or variable.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), Invalid> {
        let declared =
            DECLARED.iter().find(|declared| declared.key == name || declared.variable == Some(name));
        self.take(declared.ok_or_else(|| Invalid::Unknown(name.to_owned()))?, name, &value.into())
    }

    /// Whether children get the recursion tools.
    pub fn children_recurse(&self) -> bool {
        self.child_extensions.unwrap_or(self.extensions)
    }

    fn take_file(&mut self, file: &Value, overridden: impl Fn(&Declared) -> bool) -> Vec<Invalid> {
        let entries = match file {
            Value::Null => return Vec::new(),
            Value::Object(entries) => entries,
            other => {
                let name = "recursive".to_owned();
                return vec![Invalid::Value { name, value: values::typed(other), expected: "an object" }];
            }
        };
        let faults = entries.iter().filter_map(|(key, value)| {
            match DECLARED.iter().find(|declared| declared.key == key) {
                None => Some(Invalid::Unknown(key.clone())),
                Some(declared) if overridden(declared) || values::typed(value).is_empty() => None,
                Some(declared) => self.take(declared, &format!("recursive.{key}"), value).err(),
            }
        });
        faults.collect()
    }

    fn take(&mut self, declared: &Declared, name: &str, value: &Value) -> Result<(), Invalid> {
        let invalid =
            |expected| Invalid::Value { name: name.to_owned(), value: values::typed(value), expected };
        (declared.apply)(self, value).map_err(invalid)
    }
}

#[cfg(test)]
mod tests;
