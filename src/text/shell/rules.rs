//! The user's `deny` and `ask` lists.
//!
//! [`Rules`] gives one [`Verdict`] for a whole line, the strictest that any of its commands earns.
//! Where it cannot tell, it asks.

use super::pattern::{Fit, Pattern};
use super::syntax::parse_through_runners;
use super::{Line, Word, parse};
use crate::base::fault::Explain;

/// Ordered from the mildest to the strictest.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Allow,
    Ask { pattern: String, command: String },
    Deny { pattern: String, command: String },
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{pattern}` in the setting `{setting}` is not a command pattern: {reason}")]
pub struct Error {
    setting: &'static str,
    pattern: String,
    reason: &'static str,
}

impl Explain for Error {
    fn fix(&self) -> Option<String> {
        Some("Write the command as you would type it, such as `git push` or `rm -rf *`.".to_owned())
    }
}

#[derive(Debug, Clone, Default)]
pub struct Rules {
    deny: Vec<Rule>,
    ask: Vec<Rule>,
}

impl Rules {
    pub fn new(deny: &[String], ask: &[String]) -> Result<Self, Error> {
        let list = |setting, texts: &[String]| -> Result<_, _> {
            let error = |text: &String, reason| Error { setting, pattern: text.clone(), reason };
            texts.iter().map(|text| Rule::new(text).map_err(|reason| error(text, reason))).collect()
        };
        Ok(Self { deny: list("deny", deny)?, ask: list("ask", ask)? })
    }

    pub fn is_empty(&self) -> bool {
        self.deny.is_empty() && self.ask.is_empty()
    }

    pub fn judge(&self, text: &str) -> Verdict {
        self.verdict(text, Fit::Maybe)
    }

    /// As `judge`, but a line that only may fit a rule is allowed.
    pub fn judge_certain(&self, text: &str) -> Verdict {
        self.verdict(text, Fit::Yes)
    }

    fn verdict(&self, text: &str, least: Fit) -> Verdict {
        if self.is_empty() {
            return Verdict::Allow;
        }
        let line = parse_through_runners(text);
        let first = |rules: &[Rule], fit| {
            rules.iter().find_map(|rule| Some((rule.text.clone(), rule.find(&line, text, fit)?)))
        };
        if let Some((pattern, command)) = first(&self.deny, Fit::Yes) {
            return Verdict::Deny { pattern, command };
        }
        first(&self.ask, Fit::Yes)
            .or_else(|| first(&self.deny, least))
            .or_else(|| first(&self.ask, least))
            .map_or(Verdict::Allow, |(pattern, command)| Verdict::Ask { pattern, command })
    }
}

#[derive(Debug, Clone)]
struct Rule {
    text: String,
    /// More than one for a pattern such as `curl * | sh`.
    patterns: Vec<Pattern>,
}

impl Rule {
    fn new(text: &str) -> Result<Self, &'static str> {
        let line = parse(text);
        if line.has_errors || text.trim_end().ends_with(')') {
            return Err("it has an open quote, brackets, or other syntax than words and pipes");
        }
        if line.commands.iter().any(|command| !command.redirects.is_empty()) {
            return Err("redirects cannot be matched");
        }
        let patterns: Vec<_> = line.commands.iter().filter_map(Pattern::new).collect();
        if patterns.is_empty() {
            return Err("it names no program");
        }
        Ok(Self { text: text.trim().to_owned(), patterns })
    }

    /// The command that fits at least as well as `fit`.
    fn find(&self, line: &Line, text: &str, fit: Fit) -> Option<String> {
        let mut commands = line.commands.iter();
        let find =
            |pattern: &Pattern| Some(Word::join(&commands.find(|it| pattern.fit(it) >= fit)?.all_words()));
        if let Some(found) = self.patterns.iter().map(find).collect::<Option<Vec<_>>>() {
            return Some(found.join(" | "));
        }
        let suspect = fit == Fit::Maybe || self.patterns.iter().all(|pattern| pattern.occurs_in(text));
        (line.has_errors && suspect).then(|| text.to_owned())
    }
}
