//! Holds the chosen lines and writes them out with a count in each gap.
//!
//! An [`Excerpt`] stays small however many lines are chosen. When they do not all fit in a tool
//! result, their [`Rank`] decides.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;

use super::listed;
use super::pattern::TrimmedLine;
use super::pi_text::{MAX_BYTES, MAX_LINES};
use super::rules::Rules;
use super::similar::{NewValues, ShapeCounts};

/// The memory at which the excerpt is cut down to what a result can hold.
const HELD_BYTES: usize = 1 << 20;
/// The longest count, `[... 18446744073709551615]` and its line end.
const COUNT_BYTES: usize = 27;
/// Lines left for the last count, Pi's status and the path.
const FOOTER_LINES: usize = 5;
/// The opening lines say what was run.
const OPENING_LINES: u64 = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Plain,
    Notable,
    /// Part of an error, but equal to an earlier line.
    Copy,
    Error,
    /// An error unlike those before it.
    NewError,
    Ending,
}

/// What a line stands above. A heading is shown only with some of its text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Text,
    Chapter,
    Heading,
}

pub struct Line {
    pub index: u64,
    /// Where its text is in the excerpt's buffer.
    pub span: Range<usize>,
    pub rank: Rank,
    /// It is shown only if these values turn out to be unusual.
    pub new_values: Option<NewValues>,
    /// It is shown only if no equal line was.
    pub repeat: bool,
    /// It is shown only if no report follows.
    pub preview: bool,
    pub level: Level,
}

impl Line {
    pub fn new(index: u64, rank: Rank) -> Self {
        Self { index, span: 0..0, rank, new_values: None, repeat: false, preview: false, level: Level::Text }
    }

    /// Lower is better. Early errors tend to cause the later ones; of plain lines, the latest matter.
    fn order(&self) -> (Reverse<Rank>, u64) {
        let from_end = matches!(self.rank, Rank::Plain | Rank::Ending) && self.index >= OPENING_LINES;
        (Reverse(self.rank), if from_end { u64::MAX - self.index } else { self.index })
    }

    fn memory(&self) -> usize {
        size_of::<Self>() + self.span.len()
    }
}

#[derive(Default)]
pub struct Excerpt {
    lines: Vec<Line>,
    texts: String,
    pub shapes: ShapeCounts,
    /// Lines of this order or worse can no longer fit.
    floor: Option<(Reverse<Rank>, u64)>,
    /// The index of the latest report.
    pub reported: u64,
    /// Lines were given up to bound the memory.
    pub was_cut: bool,
}

impl Excerpt {
    pub fn add(&mut self, line: Line, text: &str) {
        if self.floor.is_some_and(|floor| line.order() >= floor) {
            return;
        }
        let start = self.texts.len();
        self.texts.push_str(text);
        self.lines.push(Line { span: start..self.texts.len(), ..line });
        if self.texts.len() + size_of_val(self.lines.as_slice()) > HELD_BYTES {
            self.sort_and_merge();
            // Merging alone is enough for any output that fits in a result.
            if self.lines.iter().map(Line::memory).sum::<usize>() > HELD_BYTES / 2 {
                self.fit(2 * MAX_BYTES);
                self.was_cut = true;
            }
            let mut texts = String::with_capacity(self.texts.capacity());
            for line in &mut self.lines {
                let start = texts.len();
                texts.push_str(&self.texts[line.span.clone()]);
                line.span = start..texts.len();
            }
            self.texts = texts;
        }
    }

    /// Takes back the latest line, if it has this index.
    pub fn withdraw(&mut self, index: u64) {
        while self.lines.pop_if(|line| line.index == index).is_some() {}
    }

    /// `total` is the number of lines in the output.
    pub fn render(mut self, total: u64, max_bytes: Option<usize>) -> String {
        self.sort_and_merge();
        self.remove_repeats();
        self.remove_empty_headings();
        if let Some(max_bytes) = max_bytes {
            self.fit(max_bytes);
        }
        self.remove_listed();
        let (mut text, mut next) = (String::new(), 0);
        let count = |text: &mut String, lines: u64| {
            if lines > 0 {
                text.extend(["[... ", &lines.to_string(), "]\n"]);
            }
        };
        for mut block in self.lines.chunk_by(|above, below| above.index + 1 == below.index) {
            // Blank lines beside a gap join it, as does the empty margin of quoted source.
            let is_blank = |line: &Line| matches!(self.texts[line.span.clone()].trim_ascii(), "" | "|");
            while let [first, rest @ ..] = block
                && is_blank(first)
                && first.index > next
            {
                block = rest;
            }
            while let [rest @ .., last] = block
                && is_blank(last)
                && last.index + 1 < total
            {
                block = rest;
            }
            for line in block {
                count(&mut text, line.index - next);
                text.extend([&self.texts[line.span.clone()], "\n"]);
                next = line.index + 1;
            }
        }
        count(&mut text, total - next);
        text
    }

    fn remove_repeats(&mut self) {
        let text = |line: &Line| &self.texts[line.span.clone()];
        let stutters =
            |text| TrimmedLine::new(text).is_some_and(|line| Rules::named("general").stutter.fit(&line));
        let mut above = (0, "");
        self.lines.retain(|line| {
            let is_equal =
                std::mem::replace(&mut above, (line.index + 1, text(line))) == (line.index, text(line));
            !(is_equal && stutters(text(line)))
        });
        let mut shown = HashSet::new();
        if self.lines.iter().any(|line| line.repeat) {
            self.lines.retain(|line| shown.insert(text(line).trim()) || !line.repeat);
        }
    }

    fn remove_empty_headings(&mut self) {
        let (mut in_chapter, mut under_heading) = (false, false);
        self.lines.reverse();
        self.lines.retain(|line| match line.level {
            Level::Text => {
                let is_text = !self.texts[line.span.clone()].trim_ascii().is_empty();
                (in_chapter, under_heading) = (in_chapter || is_text, under_heading || is_text);
                true
            }
            Level::Heading => std::mem::take(&mut under_heading),
            Level::Chapter => {
                under_heading = false;
                std::mem::take(&mut in_chapter)
            }
        });
        self.lines.reverse();
    }

    /// Comes after `fit`, which may leave a report out.
    fn remove_listed(&mut self) {
        let texts: Vec<_> = self.lines.iter().map(|line| &self.texts[line.span.clone()]).collect();
        let redundant: HashSet<_> =
            listed::redundant(&texts).into_iter().map(|at| self.lines[at].index).collect();
        self.lines.retain(|line| !redundant.contains(&line.index));
    }

    /// Puts the lines in order, each once at its best rank, without those whose values proved usual.
    fn sort_and_merge(&mut self) {
        self.lines.retain(|line| line.new_values.is_none_or(|new| self.shapes.stands_out(new)));
        self.lines.retain(|line| !line.preview || line.index >= self.reported);
        self.lines.sort_by_key(|line| line.index);
        self.lines.dedup_by(|later, first| {
            let same = later.index == first.index;
            if same {
                first.rank = first.rank.max(later.rank);
                first.new_values = first.new_values.and(later.new_values);
                first.repeat &= later.repeat;
                first.level = first.level.min(later.level);
            }
            same
        });
    }

    /// Otherwise the diffs of the first failures could leave no room for the names of the last.
    fn demote_copies(&mut self) {
        let mut seen = HashSet::new();
        for line in self.lines.iter_mut().filter(|line| matches!(line.rank, Rank::Error | Rank::NewError)) {
            if !seen.insert(&self.texts[line.span.clone()]) {
                line.rank = Rank::Copy;
            }
        }
    }

    /// Keeps the best lines that fit, with their counts, in `max_bytes` and Pi's limit on lines.
    fn fit(&mut self, max_bytes: usize) {
        self.demote_copies();
        let mut best_first: Vec<_> = (0..self.lines.len()).collect();
        best_first.sort_by_key(|&at| self.lines[at].order());
        let mut taken = vec![false; self.lines.len()];
        let (mut bytes, mut lines) = (COUNT_BYTES, FOOTER_LINES);
        // A line that may yet be left out would free its room.
        let mut all_certain = true;
        for at in best_first {
            let line = &self.lines[at];
            if lines >= MAX_LINES || bytes + COUNT_BYTES > max_bytes {
                self.floor = all_certain.then(|| line.order());
                break;
            }
            let joins = |other: usize| {
                taken.get(other) == Some(&true) && self.lines[other].index.abs_diff(line.index) == 1
            };
            let counts = usize::from(!joins(at.wrapping_sub(1)) && !joins(at + 1));
            let size = line.span.len() + 1 + counts * COUNT_BYTES;
            if bytes + size <= max_bytes && lines + counts < MAX_LINES {
                all_certain &=
                    line.new_values.is_none() && !line.repeat && !line.preview && line.level == Level::Text;
                (bytes, lines, taken[at]) = (bytes + size, lines + 1 + counts, true);
            }
        }
        let mut taken = taken.into_iter();
        self.lines.retain(|_| taken.next() == Some(true));
    }
}
