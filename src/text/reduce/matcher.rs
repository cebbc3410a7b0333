//! Applies the rules of a command's tools to its output, line by line.
//!
//! The [`Matcher`] gives each line an [`Action`]. It merges the patterns of all the tools into one
//! index, so that a line costs about the same however many rules there are. The index is built again
//! when a line shows that a further tool is running.

use super::pattern::{Index, Patterns, TrimmedLine};
use super::rules::{Candidate, Rules};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Keep,
    Drop,
    /// The first line of a trimmed run; the others are reported as `Drop`.
    Trim,
    /// Likewise the first with its opening word.
    First,
    Once,
    Preview,
    Title,
    Heading,
    Chapter,
    /// Reported as `Unknown` at the top of a stack, and as `Once` below.
    Frame,
    Fold,
    Blank,
    Unknown,
}

/// In the order in which they are tried.
fn actions(rules: &'static Rules) -> [(&'static Patterns, Action); 11] {
    [
        (&rules.keep, Action::Keep),
        (&rules.drop, Action::Drop),
        (&rules.trim, Action::Trim),
        (&rules.first, Action::First),
        (&rules.once, Action::Once),
        (&rules.preview, Action::Preview),
        (&rules.title, Action::Title),
        (&rules.heading, Action::Heading),
        (&rules.chapter, Action::Chapter),
        (&rules.frame, Action::Frame),
        (&rules.fold, Action::Fold),
    ]
}

/// The tools' rules and the general ones each have their own open section, so that a stack trace is
/// known also inside the report of a failed test.
pub struct Matcher {
    candidates: Vec<Candidate>,
    /// The signs of the candidates that are not confirmed.
    signs: Index<'static, ()>,
    passed: Index<'static, ()>,
    tools: Scope,
    general: Scope,
    recall: Index<'static, ()>,
    report: Index<'static, ()>,
    trimming: bool,
    in_stack: bool,
    first_words: Vec<Vec<u8>>,
}

struct Scope {
    actions: Index<'static, Action>,
    openings: Index<'static, usize>,
    /// Each is indexed when it first opens.
    sections: Vec<(&'static Rules, Option<Section>)>,
    open: Option<usize>,
    /// The last line opened it.
    just_opened: bool,
}

struct Section {
    actions: Index<'static, Action>,
    /// Whether a line continues the section.
    bounds: Index<'static, bool>,
}

impl Scope {
    fn new(tools: &[&'static Rules]) -> Self {
        let sections: Vec<_> =
            tools.iter().flat_map(|&rules| &rules.section).map(|rules| (rules, None)).collect();
        Self {
            actions: Index::new(tools.iter().flat_map(|&rules| actions(rules))),
            openings: Index::new(sections.iter().enumerate().map(|(at, &(rules, _))| (&rules.from, at))),
            sections,
            open: None,
            just_opened: false,
        }
    }

    fn next(&mut self, line: &TrimmedLine) -> Option<Action> {
        let is_second = std::mem::take(&mut self.just_opened);
        if let Some((rules, Some(section))) = self.open.map(|at| &self.sections[at])
            && (!is_second || rules.then.is_empty() || rules.then.fit(line))
            && section.bounds.find(line).unwrap_or(rules.only.is_empty())
        {
            return section.actions.find(line);
        }
        self.open = self.openings.find(line);
        self.just_opened = true;
        let opening = self.open.and_then(|at| {
            let (rules, section) = &mut self.sections[at];
            let section = section.get_or_insert_with(|| Section {
                actions: Index::new(actions(rules)),
                bounds: Index::new([(&rules.until, false), (&rules.only, true)]),
            });
            section.actions.find(line)
        });
        opening.or_else(|| self.actions.find(line))
    }
}

impl Matcher {
    pub fn new(candidates: Vec<Candidate>) -> Self {
        let those =
            |confirmed| candidates.iter().filter(move |one| one.confirmed == confirmed).map(|one| one.rules);
        let (general, tools): (Vec<_>, Vec<_>) =
            [Rules::named("general")].into_iter().chain(those(true)).partition(|rules| rules.fallback);
        Self {
            signs: Index::new(those(false).map(|rules| (&rules.signs, ()))),
            passed: Index::new(those(true).map(|rules| (&rules.passed, ()))),
            recall: Index::new(those(true).map(|rules| (&rules.recall, ()))),
            report: Index::new(those(true).map(|rules| (&rules.report, ()))),
            tools: Scope::new(&tools),
            general: Scope::new(&general),
            candidates,
            trimming: false,
            in_stack: false,
            first_words: Vec::new(),
        }
    }

    /// Whether the last line was in a section that repeats earlier output.
    pub fn in_repeat(&self) -> bool {
        self.tools.open.is_some_and(|at| self.tools.sections[at].0.repeats)
    }

    pub fn recalls(&self, line: &TrimmedLine) -> bool {
        self.recall.find(line).is_some()
    }

    pub fn reports(&self, line: &TrimmedLine) -> bool {
        self.report.find(line).is_some()
    }

    pub fn is_passed_test(&self, line: &TrimmedLine) -> bool {
        self.passed.find(line).is_some()
    }

    pub fn next(&mut self, line: &TrimmedLine) -> Action {
        if self.signs.find(line).is_some() {
            let mut candidates = std::mem::take(&mut self.candidates);
            candidates.iter_mut().for_each(|one| one.confirmed |= one.rules.signs.fit(line));
            *self = Self { first_words: std::mem::take(&mut self.first_words), ..Self::new(candidates) };
        }
        let action = self.tools.next(line).or(self.general.next(line)).unwrap_or(Action::Unknown);
        if action == Action::First {
            if self.first_words.iter().any(|known| known == line.first_word()) {
                return Action::Drop;
            }
            self.first_words.push(line.first_word().to_vec());
        }
        if self.trimming && matches!(action, Action::Trim | Action::Drop) {
            return Action::Drop;
        }
        self.trimming = action == Action::Trim;
        match action {
            Action::Frame if std::mem::replace(&mut self.in_stack, true) => Action::Once,
            Action::Frame => Action::Unknown,
            Action::Drop | Action::Trim => action,
            _ => {
                self.in_stack = false;
                action
            }
        }
    }
}
