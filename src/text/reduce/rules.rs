//! What is known about each tool's output.
//!
//! [`Rules`] are the TOML files in `rules/`, each parsed when a command first needs it. They name
//! the lines that are known to be noise. A line that no rule knows is shown, so a tool in an
//! unexpected format loses nothing by them.

use std::sync::OnceLock;

use serde::Deserialize;

use super::pattern::Patterns;

macro_rules! files {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("rules/", $name, ".toml")))),*] };
}

const FILES: [(&str, &str); 21] = files!(
    "general" "cargo" "configure" "eslint" "gcc" "git" "go" "jest" "make" "make-test" "maven" "mypy" "node-test"
    "npm" "pip" "pytest" "pytest-failures" "ruff" "tests" "tsc" "vitest"
);

/// The rules of a tool that a command may run.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub rules: &'static Rules,
    /// The tool is known to print the output: from the command, or from one of its `signs`.
    pub confirmed: bool,
}

/// One tool's patterns, or those of one part of its output.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    /// Lines that show that this tool is running, where the command leaves that open. `*` suits rules
    /// that no other program's lines can fit.
    pub signs: Patterns,
    /// These rules apply only to lines of which those of a particular tool say nothing.
    pub fallback: bool,
    /// Lines that stay whatever the later keys say, and get room before plain ones in a long output.
    pub keep: Patterns,
    /// Lines that are left out.
    pub drop: Patterns,
    /// Lines that are left out, except the first of each run.
    pub trim: Patterns,
    /// Lines that are left out, except the first that begins with each word.
    pub first: Patterns,
    /// Lines that are left out if an equal line was shown.
    pub once: Patterns,
    /// Lines that are left out if a line of `report` follows: the failures in a list of tests.
    pub preview: Patterns,
    /// Lines that show that the run got as far as its full report.
    pub report: Patterns,
    /// Lines that are left out if a passed test is next, unless they warn or a line of `keep` comes
    /// before the next title.
    pub title: Patterns,
    /// Lines that are left out if nothing is shown below them before the next `heading` or `chapter`.
    pub heading: Patterns,
    /// Likewise, but only the next `chapter` ends them.
    pub chapter: Patterns,
    /// Frames of a stack. Those after the first are treated as `once`.
    pub frame: Patterns,
    /// Lines that are left out if the line just above is equal. Only the general rules have them.
    pub stutter: Patterns,
    /// Lines of passed tests, which take the title of their group with them.
    pub passed: Patterns,
    /// Progress. A long run of it is left out, but for its last line and lines that speak of an error.
    pub fold: Patterns,
    /// Lines that bring back a dropped line just above them, as a caret does its source.
    pub recall: Patterns,
    /// Parts of the output in which their own patterns replace the tools'.
    pub section: Vec<Rules>,
    /// The lines that open a section.
    pub from: Patterns,
    /// If given, the section ends at once unless its second line is one of these.
    pub then: Patterns,
    /// The lines that end it, and are no longer part of it.
    pub until: Patterns,
    /// If given, any other line but a blank one ends it too.
    pub only: Patterns,
    /// The section says again what was said before, so lines already shown are left out.
    pub repeats: bool,
}

impl Rules {
    pub fn named(name: &str) -> &'static Self {
        static PARSED: [OnceLock<Rules>; FILES.len()] = [const { OnceLock::new() }; FILES.len()];
        let index = FILES.iter().position(|(file, _)| *file == name).expect("commands name built-in rules");
        PARSED[index].get_or_init(|| toml::from_str(FILES[index].1).expect("the built-in rules are valid"))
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
