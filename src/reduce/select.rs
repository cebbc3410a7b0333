//! Chooses the lines to show, in one pass.
//!
//! The [`Selector`] shows a line unless a rule drops it or it is routine, that is, like several
//! before it. Routine lines are folded only in a long run, never around an error, and never at the
//! very end.

use std::collections::VecDeque;

use super::excerpt::{Excerpt, Line, Rank};
use super::rules::{Action, Matcher, Rules};
use super::similar::{History, Severity, Shape};

/// A shorter run of routine lines is shown whole.
const MIN_RUN: usize = 8;
/// Lines shown on each side of an error, and at the end.
const CONTEXT: usize = 3;
/// The most lines of detail, such as a diff, that one error shields from folding.
const MAX_DETAIL: usize = 400;
/// How many lines of one shape are shown before the others become routine.
const PLAIN_SAMPLES: u64 = 2;
const WARNING_SAMPLES: u64 = 10;
/// For errors and records, which become routine only in output that cannot be shown whole.
const ERROR_SAMPLES: u64 = 50;

/// What is known of the command's run before its output is read.
#[derive(Debug, Clone, Copy)]
pub struct Run {
    /// The output is more than a tool result can hold.
    pub overflows: bool,
    /// The command was cut short, so its last lines tell where, even if they are noise otherwise.
    pub interrupted: bool,
}

pub struct Selector {
    run: Run,
    matcher: Matcher,
    history: History,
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
}

impl Selector {
    pub fn new(tools: &[&'static Rules], run: Run) -> Self {
        Self {
            run,
            matcher: Matcher::new(tools),
            history: History::default(),
            excerpt: Excerpt::default(),
            count: 0,
            recent: Recent::default(),
            routine: 0,
            after_progress: false,
            dropped: Recent::default(),
            detail: None,
        }
    }

    pub fn push(&mut self, text: &str, overwritten: bool) {
        let index = self.count;
        self.count += 1;
        if let Some(above) =
            self.dropped.0.back().filter(|(at, _)| at + 1 == index && self.matcher.recalls(text))
        {
            let rank = self.detail.map_or(Rank::Notable, |(rank, _)| rank);
            let line = Line { repeat: self.matcher.in_repeat(), ..Line::new(above.0, &above.1, rank) };
            self.excerpt.add(line, &self.history);
        }
        let action = match self.matcher.next(text) {
            Action::Drop => return self.dropped.push(index, text),
            _ if overwritten => Action::Fold,
            action => action,
        };
        let shape = Shape::of(text);
        let (before, new_values) = self.history.record(&shape);
        let is_error = shape.severity == Severity::Error;
        let routine = match action {
            Action::Blank => true,
            Action::Fold if !is_error => true,
            _ if is_error || shape.is_record || action == Action::Keep => {
                self.run.overflows && before >= ERROR_SAMPLES
            }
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
        if let Some(rank) = own.max(detail) {
            self.end_run(if is_error && !self.after_progress { CONTEXT } else { 1 });
            if let Some(rank) = own.filter(|_| is_error) {
                self.show_recent(CONTEXT, rank);
            }
            if own.is_some() && (is_error || action == Action::Keep) {
                self.detail = Some((rank, 0));
            }
            self.excerpt.add(Line { repeat, ..Line::new(index, text, rank) }, &self.history);
        } else {
            self.routine += 1;
            if new_values.is_some() && action != Action::Fold {
                self.excerpt
                    .add(Line { new_values, repeat, ..Line::new(index, text, Rank::Notable) }, &self.history);
            }
        }
        self.after_progress = action == Action::Fold;
        self.recent.push(index, text);
    }

    /// The chosen lines and the counts between them, in at most `max_bytes` if the output overflows.
    pub fn finish(mut self, max_bytes: usize) -> String {
        self.end_run(CONTEXT);
        self.show_recent(MIN_RUN, Rank::Ending);
        if self.run.interrupted {
            self.recent = std::mem::take(&mut self.dropped);
            self.recent.0.retain(|(index, _)| index + MIN_RUN as u64 >= self.count);
            self.show_recent(MIN_RUN, Rank::Ending);
        }
        self.excerpt.render(self.count, self.run.overflows.then_some(max_bytes), &self.history)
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
            self.recent.0.drain(..MIN_RUN - lines);
        }
        self.show_recent(length, Rank::Plain);
    }

    fn show_recent(&mut self, lines: usize, rank: Rank) {
        for (index, text) in self.recent.0.iter().rev().take(lines) {
            let repeat = self.matcher.in_repeat();
            self.excerpt.add(Line { repeat, ..Line::new(*index, text, rank) }, &self.history);
        }
    }
}

/// The last few lines with their indices. Their buffers are reused.
#[derive(Default)]
struct Recent(VecDeque<(u64, String)>);

impl Recent {
    fn push(&mut self, index: u64, text: &str) {
        let oldest = if self.0.len() == MIN_RUN { self.0.pop_front() } else { None };
        let (_, mut buffer) = oldest.unwrap_or_default();
        text.clone_into(&mut buffer);
        self.0.push_back((index, buffer));
    }
}
