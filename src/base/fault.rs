//! The one shape in which errors reach people and models.
//!
//! Each operation has its own error enum, whose `Display` says what went wrong and whose `source`
//! says why. [`Explain`] adds the fix, and [`Fault`] puts the three together for tools and
//! commands alike.

use std::error::Error;
use std::fmt;

use regex::{Captures, Regex};

/// An error that may know how the user can fix it.
pub trait Explain: Error {
    /// A full sentence that says what to do.
    fn fix(&self) -> Option<String> {
        None
    }
}

impl Explain for std::io::Error {}
impl Explain for serde_json::Error {}

/// What went wrong and why, then the fix.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    cause: String,
    fix: Option<String>,
}

impl Fault {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: None }
    }

    /// Fails with the cause and the fix of the first of `faults` that holds.
    pub fn first_of<const N: usize>(faults: [(bool, &str, &str); N]) -> Result<(), Self> {
        let fault = faults.into_iter().find(|(holds, ..)| *holds);
        fault.map_or(Ok(()), |(_, cause, fix)| Err(Self::new(cause).with_fix(fix)))
    }

    pub fn with_fix(mut self, fix: impl Into<String>) -> Self {
        self.fix = Some(fix.into());
        self
    }

    /// A fix names a tool's parameters in backticks, as in `tools: "write"`. For a command, they become its flags.
    pub fn for_command(self) -> Self {
        let parameter = Regex::new(r#"`([a-z_]+)(?:: "(\w+)")?`"#).expect("the pattern is valid");
        let flag = |found: &Captures<'_>| {
            let value = found.get(2).map(|value| format!(" {}", value.as_str()));
            format!("--{}{}", found[1].replace('_', "-"), value.unwrap_or_default())
        };
        Self { fix: self.fix.map(|fix| parameter.replace_all(&fix, flag).into_owned()), ..self }
    }
}

impl<E: Explain> From<E> for Fault {
    fn from(error: E) -> Self {
        let chain = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
        let cause = chain.map(ToString::to_string).collect::<Vec<_>>().join(": ");
        Self { cause, fix: error.fix() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.fix {
            Some(fix) => write!(out, "{}. {fix}", self.cause.trim_end().trim_end_matches('.')),
            None => out.write_str(&self.cause),
        }
    }
}

/// The exit codes beside 0 and 1.
pub const TIMED_OUT: u8 = 124;
pub const INTERRUPTED: u8 = 130;
