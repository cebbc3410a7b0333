//! What is known about each tool's output, and the [`Matcher`] that applies it line by line.
//!
//! [`Rules`] are the TOML files in `rules/`, each parsed when a command first needs it. They name
//! the lines that are known to be noise. A line that no rule knows is left to the general reducer,
//! so a tool in an unexpected format loses nothing by them.

use std::sync::OnceLock;

use serde::Deserialize;

use super::pattern::{Patterns, Subject};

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
    keep: Patterns,
    /// Lines that are left out.
    drop: Patterns,
    /// Lines that are left out, except the first of each run.
    trim: Patterns,
    /// Lines that count as similar to each other, unless they speak of an error.
    fold: Patterns,
    /// Lines that bring back a dropped line just above them, as a caret does its source.
    recall: Patterns,
    /// Parts of the output in which their own patterns replace the tools'.
    section: Vec<Rules>,
    /// The lines that open a section.
    from: Patterns,
    /// The lines that end it, and are no longer part of it.
    until: Patterns,
    /// If given, any other line but a blank one ends it too.
    only: Patterns,
    /// The section says again what was said before, so lines already shown are left out.
    repeats: bool,
}

impl Rules {
    pub fn named(name: &str) -> &'static Self {
        static PARSED: [OnceLock<Rules>; FILES.len()] = [const { OnceLock::new() }; FILES.len()];
        let index = FILES.iter().position(|(file, _)| *file == name).expect("commands name built-in rules");
        PARSED[index].get_or_init(|| toml::from_str(FILES[index].1).expect("the built-in rules are valid"))
    }

    fn action(&self, line: &Subject) -> Option<Action> {
        Some(match () {
            () if self.keep.fit(line) => Action::Keep,
            () if self.drop.fit(line) => Action::Drop,
            () if self.trim.fit(line) => Action::Trim,
            () if self.fold.fit(line) => Action::Fold,
            () => return None,
        })
    }

    fn ends_at(&self, line: &Subject) -> bool {
        self.until.fit(line) || !(self.only.is_empty() || self.only.fit(line))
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
    fn next(&mut self, line: &Subject) -> Option<Action> {
        self.section.take_if(|section| section.ends_at(line));
        if let Some(section) = self.section {
            return section.action(line);
        }
        let mut sections = self.rules.iter().flat_map(|&rules| &rules.section);
        self.section = sections.find(|section| section.from.fit(line));
        let opening = self.section.and_then(|section| section.action(line));
        opening.or_else(|| self.rules.iter().find_map(|rules| rules.action(line)))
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
        let mut patterns = self.tools.rules.iter().map(|rules| &rules.recall).filter(|list| !list.is_empty());
        patterns.any(|list| Subject::new(line).is_some_and(|line| list.fit(&line)))
    }

    pub fn next(&mut self, line: &str) -> Action {
        let Some(line) = &Subject::new(line) else { return Action::Blank };
        let action = self.tools.next(line).or(self.general.next(line)).unwrap_or(Action::Unknown);
        if self.trimming && matches!(action, Action::Trim | Action::Drop) {
            return Action::Drop;
        }
        self.trimming = action == Action::Trim;
        action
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
