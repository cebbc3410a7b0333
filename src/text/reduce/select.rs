//! Chooses the lines to show, in one pass.
//!
//! The [`Selector`] shows a line unless a rule drops it or it is routine. Progress, blank lines and
//! a line equal to the one above are routine. So is a line that is merely like several before it, but
//! only in output that cannot be shown whole. Routine lines are folded only in a long run, never
//! around an error, and never at the very end.

use super::excerpt::{Excerpt, Level, Line, Rank};
use super::matcher::{Action, Matcher};
use super::pattern::TrimmedLine;
use super::rules::Candidate;
use super::similar::{Severity, Shape};

/// A shorter run of routine lines is shown whole.
const MIN_RUN: usize = 8;
/// Lines shown on each side of an error, and at the end.
const CONTEXT: usize = 3;
/// The most lines of detail, such as a diff, that are shown unfolded after one error.
const MAX_DETAIL: usize = 400;
/// In output that overflows: how many lines of one shape are shown before the others become routine.
const PLAIN_SAMPLES: u64 = 2;
const WARNING_SAMPLES: u64 = 3;
/// For errors and records.
const ERROR_SAMPLES: u64 = 50;
/// Likewise for the lines that a known tool's rules name. No result holds many more findings than this.
const FINDING_SAMPLES: u64 = 1000;

/// What is known of the command's run before its output is read.
#[derive(Debug, Clone, Copy)]
pub struct RunFacts {
    /// The output is more than a tool result can hold.
    pub overflows: bool,
    /// The command was cut short, so its last lines tell where, even if they are noise otherwise.
    pub interrupted: bool,
}

pub struct Selector {
    run: RunFacts,
    matcher: Matcher,
    excerpt: Excerpt,
    count: u64,
    /// The latest lines that no rule dropped, and how many in a row were routine.
    recent: Recent,
    routine: usize,
    /// The latest of them reported progress, so it explains no error.
    after_progress: bool,
    dropped: Recent,
    /// The rank of the error or diagnostic whose detail is being read, and the lines since.
    detail: Option<(Rank, usize)>,
    /// A preview waits for its report.
    previewed: bool,
    /// The latest title, for a failure that comes after passed tests.
    title: Recent,
    /// How many lines of one shape that a rule keeps are shown, if the output overflows.
    kept_samples: u64,
}

impl Selector {
    pub fn new(tools: &[Candidate], run: RunFacts) -> Self {
        Self {
            run,
            matcher: Matcher::new(tools.to_vec()),
            excerpt: Excerpt::default(),
            count: 0,
            recent: Recent::default(),
            routine: 0,
            after_progress: false,
            dropped: Recent::default(),
            detail: None,
            previewed: false,
            title: Recent::default(),
            kept_samples: if tools.iter().all(|tool| tool.rules.fallback) {
                ERROR_SAMPLES
            } else {
                FINDING_SAMPLES
            },
        }
    }

    pub fn push(&mut self, text: &str, overwritten: bool) {
        let index = self.count;
        self.count += 1;
        let action = TrimmedLine::new(text).map_or(Action::Blank, |line| self.apply_rules(index, &line));
        let action = match action {
            Action::Drop => return self.dropped.push(index, text),
            // A row of bare values is data from a file with old line ends, unless it gives a percentage.
            _ if overwritten && (text.contains('%') || !Shape::of(text).is_record) => Action::Fold,
            action => action,
        };
        if action == Action::Title {
            self.title.push(index, text);
        } else if action == Action::Keep
            && let Some((at, title)) = self.title.last()
        {
            self.excerpt.add(Line::new(at, Rank::Error), title);
            self.title.held = 0;
        }
        let shape = Shape::of(text);
        let (before, new_values) =
            if action == Action::Blank { (0, None) } else { self.excerpt.shapes.record(&shape) };
        let is_error = shape.severity == Severity::Error;
        if matches!(action, Action::Heading | Action::Chapter) && shape.severity == Severity::Plain {
            return self.push_heading(index, text, action);
        }
        let routine = match action {
            Action::Blank => true,
            Action::Fold if !is_error => true,
            Action::Unknown
                if !shape.is_record && self.recent.last() == Some((index.wrapping_sub(1), text)) =>
            {
                true
            }
            _ if !self.run.overflows => false,
            Action::Keep | Action::Once | Action::Preview => before >= self.kept_samples,
            _ if is_error || shape.is_record => before >= ERROR_SAMPLES,
            _ if shape.severity == Severity::Warning => before >= WARNING_SAMPLES,
            _ => before >= PLAIN_SAMPLES,
        };
        let detail = self.detail_rank(text).filter(|_| action != Action::Fold);
        let own = match shape.severity {
            _ if routine => None,
            Severity::Error if before < PLAIN_SAMPLES => Some(Rank::NewError),
            Severity::Error => Some(Rank::Error),
            Severity::Plain if action != Action::Keep => Some(Rank::Plain),
            _ => Some(Rank::Notable),
        };
        let repeat = self.matcher.in_repeat();
        if matches!(action, Action::Once | Action::Preview) && !routine {
            let (repeat, preview) = (action == Action::Once, action == Action::Preview);
            let rank = if is_error { Rank::Error } else { Rank::Notable }.max(detail.unwrap_or(Rank::Plain));
            self.previewed |= preview;
            self.end_run(1);
            return self.excerpt.add(Line { repeat, preview, ..Line::new(index, rank) }, text);
        }
        if let Some(rank) = own.max(detail) {
            self.end_run(if is_error && !self.after_progress { CONTEXT } else { 1 });
            if let Some(rank) = own.filter(|_| is_error) {
                self.show_recent(CONTEXT, rank);
            }
            if own.is_some() && (is_error || action == Action::Keep) {
                self.detail = Some((rank, 0));
            }
            self.excerpt.add(Line { repeat, ..Line::new(index, rank) }, text);
        } else {
            self.routine += 1;
            if new_values.is_some() && action != Action::Fold {
                self.excerpt.add(Line { new_values, repeat, ..Line::new(index, Rank::Notable) }, text);
            }
        }
        self.after_progress = action == Action::Fold;
        self.recent.push(index, text);
    }

    /// Whether far more lines were chosen than a result can hold.
    pub fn is_overfull(&self) -> bool {
        self.excerpt.was_cut
    }

    /// The chosen lines and the counts between them, in at most `max_bytes` if the output overflows.
    pub fn finish(mut self, max_bytes: usize) -> String {
        self.end_run(CONTEXT);
        self.show_recent(MIN_RUN, Rank::Ending);
        if self.run.interrupted {
            self.recent = std::mem::take(&mut self.dropped);
            let ending = self.recent.latest().take_while(|(index, _)| index + MIN_RUN as u64 >= self.count);
            self.show_recent(ending.count(), Rank::Ending);
        }
        self.excerpt.render(self.count, self.run.overflows.then_some(max_bytes))
    }

    /// The excerpt decides on it, once it is known what stands below.
    fn push_heading(&mut self, index: u64, text: &str, action: Action) {
        let level = if action == Action::Chapter { Level::Chapter } else { Level::Heading };
        self.excerpt.add(Line { level, ..Line::new(index, Rank::Plain) }, text);
        self.dropped.push(index, text);
    }

    /// What the rules say of this line, after doing what they say of the lines above it.
    fn apply_rules(&mut self, index: u64, line: &TrimmedLine) -> Action {
        let action = self.matcher.next(line);
        if let Some((at, above)) = self.dropped.last()
            && at + 1 == index
            && self.matcher.recalls(line)
        {
            let rank = self.detail.map_or(Rank::Notable, |(rank, _)| rank);
            // Source that only a caret recalls is the same for failures with one cause.
            let recalled = Line { repeat: action == Action::Drop, ..Line::new(at, rank) };
            self.excerpt.add(recalled, above);
        }
        if self.previewed && self.matcher.reports(line) {
            self.previewed = false;
            self.excerpt.reported = index;
        }
        if matches!(action, Action::Drop | Action::Fold) {
            self.withdraw_titles(index, line, action);
        }
        action
    }

    /// Takes back the lines above a passed test that are titles by a rule, or each indented one step less.
    fn withdraw_titles(&mut self, mut index: u64, test: &TrimmedLine, action: Action) {
        let mut depth = test.indent();
        while let Some((at, title)) = self.recent.last()
            && at + 1 == index
            && (self.title.last().is_some_and(|(latest, _)| latest == at && action == Action::Drop)
                || heads(title, depth))
            && self.matcher.is_passed_test(test)
            && Shape::of(title).severity == Severity::Plain
        {
            (index, depth) = (at, depth.saturating_sub(2));
            self.excerpt.withdraw(index);
            self.recent.pop();
            self.routine = self.routine.saturating_sub(1);
        }
    }

    /// The rank of the latest error, if `text` is just after it or continues its indented block.
    fn detail_rank(&mut self, text: &str) -> Option<Rank> {
        let (rank, distance) = self.detail.take()?;
        let continues = text.is_empty() || text.starts_with([' ', '\t', '+', '-', '<', '>', '|']);
        if distance < if continues { MAX_DETAIL } else { CONTEXT } {
            self.detail = Some((rank, distance + 1));
        }
        self.detail.map(|(rank, _)| rank)
    }

    /// Shows a short run of routine lines whole, and the last `lines` of a long one.
    fn end_run(&mut self, lines: usize) {
        let length = std::mem::take(&mut self.routine);
        if length >= MIN_RUN {
            self.recent.held = self.recent.held.min(lines);
        }
        self.show_recent(length, Rank::Plain);
    }

    fn show_recent(&mut self, lines: usize, rank: Rank) {
        for (index, text) in self.recent.latest().take(lines) {
            let repeat = self.matcher.in_repeat();
            self.excerpt.add(Line { repeat, ..Line::new(index, rank) }, text);
        }
    }
}

/// Whether `line` looks like the title of a group whose tests are indented by `depth`.
fn heads(line: &str, depth: usize) -> bool {
    line.len() - line.trim_ascii_start().len() + 2 == depth && (depth > 2 || line.starts_with('▶'))
}

/// The last few lines with their indices. Their buffers are reused.
#[derive(Default)]
struct Recent {
    ring: [(u64, String); MIN_RUN],
    pushed: usize,
    held: usize,
}

impl Recent {
    fn push(&mut self, index: u64, text: &str) {
        let (at, buffer) = &mut self.ring[self.pushed % MIN_RUN];
        *at = index;
        buffer.clear();
        buffer.push_str(text);
        self.pushed = self.pushed.wrapping_add(1);
        self.held = MIN_RUN.min(self.held + 1);
    }

    fn pop(&mut self) {
        self.pushed = self.pushed.wrapping_sub(1);
        self.held -= 1;
    }

    /// From the last one backwards.
    fn latest(&self) -> impl Iterator<Item = (u64, &str)> {
        let lines = (1..self.held + 1).map(|back| &self.ring[self.pushed.wrapping_sub(back) % MIN_RUN]);
        lines.map(|(index, text)| (*index, text.as_str()))
    }

    fn last(&self) -> Option<(u64, &str)> {
        self.latest().next()
    }
}
