//! What is known about each tool's output, and the [`Matcher`] that applies it line by line.
//!
//! [`Rules`] are the TOML files in `rules/`, each parsed when a command first needs it. They name
//! the lines that are known to be noise. A line that no rule knows is left to the general reducer,
//! so a tool in an unexpected format loses nothing by them.

use std::sync::OnceLock;

use serde::Deserialize;

use super::pattern::{Pattern, Subject};

macro_rules! files {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("rules/", $name, ".toml")))),*] };
}

const FILES: [(&str, &str); 17] = files!(
    "general" "cargo" "eslint" "gcc" "git" "go" "jest" "make" "maven" "mypy" "node-test" "npm" "pip" "pytest"
    "ruff" "tsc" "vitest"
);

/// One tool's patterns, or those of one part of its output.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    /// Lines that are never folded while the output fits in a result.
    keep: Vec<Pattern>,
    /// Lines that are left out.
    drop: Vec<Pattern>,
    /// Lines that are left out, except the first of each run.
    trim: Vec<Pattern>,
    /// Lines that count as similar to each other, unless they speak of an error.
    fold: Vec<Pattern>,
    /// Lines that bring back a dropped line just above them, as a caret does its source.
    recall: Vec<Pattern>,
    /// Parts of the output in which their own patterns replace the tools'.
    section: Vec<Rules>,
    /// The lines that open a section.
    from: Vec<Pattern>,
    /// The lines that end it, and are no longer part of it.
    until: Vec<Pattern>,
    /// If given, any other line but a blank one ends it too.
    only: Vec<Pattern>,
    /// The section says again what was said before, so lines already shown are left out.
    repeats: bool,
}

impl Rules {
    pub fn named(name: &str) -> &'static Self {
        static PARSED: [OnceLock<Rules>; FILES.len()] = [const { OnceLock::new() }; FILES.len()];
        let index = FILES.iter().position(|(file, _)| *file == name).expect("commands name built-in rules");
        PARSED[index].get_or_init(|| toml::from_str(FILES[index].1).expect("the built-in rules are valid"))
    }

    fn action(&self, line: Subject) -> Option<Action> {
        [
            (&self.keep, Action::Keep),
            (&self.drop, Action::Drop),
            (&self.trim, Action::Trim),
            (&self.fold, Action::Fold),
        ]
        .into_iter()
        .find_map(|(patterns, action)| line.matches_any(patterns).then_some(action))
    }

    fn ends_at(&self, line: Subject) -> bool {
        line.matches_any(&self.until) || !(self.only.is_empty() || line.matches_any(&self.only))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Keep,
    Drop,
    /// The first line of a trimmed run; the others are reported as `Drop`.
    Trim,
    Fold,
    Blank,
    Unknown,
}

/// The tools' rules and the general ones each have their own open section, so that a stack trace is
/// known also inside the report of a failed test.
pub struct Matcher {
    tools: Scope,
    general: Scope,
    trimming: bool,
}

struct Scope {
    rules: Vec<&'static Rules>,
    section: Option<&'static Rules>,
}

impl Scope {
    fn next(&mut self, line: Subject) -> Option<Action> {
        self.section.take_if(|section| section.ends_at(line));
        if let Some(section) = self.section {
            return section.action(line);
        }
        let mut sections = self.rules.iter().flat_map(|&rules| &rules.section);
        self.section = sections.find(|section| line.matches_any(&section.from));
        self.section.iter().chain(&self.rules).find_map(|rules| rules.action(line))
    }
}

impl Matcher {
    pub fn new(tools: &[&'static Rules]) -> Self {
        let scope = |rules| Scope { rules, section: None };
        Self { tools: scope(tools.to_vec()), general: scope(vec![Rules::named("general")]), trimming: false }
    }

    /// Whether the last line was in a section that repeats earlier output.
    pub fn in_repeat(&self) -> bool {
        self.tools.section.is_some_and(|section| section.repeats)
    }

    pub fn recalls(&self, line: &str) -> bool {
        self.tools.rules.iter().any(|rules| Subject::new(line).matches_any(&rules.recall))
    }

    pub fn next(&mut self, line: &str) -> Action {
        let line = Subject::new(line);
        if line.is_blank() {
            return Action::Blank;
        }
        let action = self.tools.next(line).or(self.general.next(line)).unwrap_or(Action::Unknown);
        let was_trimming = std::mem::replace(&mut self.trimming, action == Action::Trim);
        if was_trimming && self.trimming { Action::Drop } else { action }
    }
}

#[cfg(test)]
#[test]
fn every_file_of_rules_parses() {
    for (name, _) in FILES {
        let rules = Rules::named(name);
        assert!(rules.from.is_empty(), "{name}: only a section has an opening line");
        for section in &rules.section {
            assert!(!section.from.is_empty() && section.section.is_empty(), "{name}: {section:?}");
        }
    }
}
