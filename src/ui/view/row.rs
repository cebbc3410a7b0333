//! What the [`Row`] of one child or map says, and how much of a map remains.

use super::line::{Line, Span, Tone};
use crate::base::money::Usd;
use crate::base::record::{CheckState, Progress, Record, Status};
use crate::base::spend::Spend;
use crate::text::{plural, shorten};

const BAR_CELLS: u64 = 20;
/// The bar of a map that shares its row with its task.
const SHORT_BAR_CELLS: u64 = 8;

/// What a view needs beside the records.
#[derive(Debug, Clone, Copy)]
pub struct ViewContext {
    /// Milliseconds since 1970.
    pub now: u64,
    /// How many of a map's pieces run side by side.
    pub concurrency: u64,
}

pub struct Row<'a> {
    pub record: &'a Record,
    /// The tree's lines to the left of it.
    pub branch: String,
    /// A model is named only where it is not the parent's.
    pub with_model: bool,
    pub titled: bool,
    /// How many children are folded away beneath it.
    pub hidden: usize,
}

impl<'a> Row<'a> {
    pub fn alone(record: &'a Record) -> Self {
        Self { record, branch: String::new(), with_model: true, titled: true, hidden: 0 }
    }

    fn line(&self) -> Line {
        let record = self.record;
        let (tone, mark) = mark(record.status);
        let mut line = Line::default();
        line.lead.extend((!self.branch.is_empty()).then(|| Span::new(Tone::Dim, &self.branch)));
        line.lead.extend([Span::new(tone, mark), Span::new(Tone::Muted, format!(" {} ", record.id))]);
        line.lead.extend((self.hidden > 0).then(|| Span::new(Tone::Accent, format!("[+{}] ", self.hidden))));
        let mut parts = Vec::new();
        let cells = if self.titled { SHORT_BAR_CELLS } else { BAR_CELLS };
        line.lead.extend(record.progress.into_iter().flat_map(|it| bar(it, cells, record.status)));
        if self.titled {
            parts.push((Tone::Text, shorten(record.title(), 100)));
        } else if record.progress.is_none() || !matches!(record.status, Status::Running | Status::Ok) {
            parts.push((tone, word(record.status).to_owned()));
        }
        parts.extend(record.check.as_ref().map(|check| match check.state {
            CheckState::Passed => (Tone::Success, "check ✓".to_owned()),
            CheckState::Failed => (Tone::Error, "check ✗".to_owned()),
            state => (Tone::Muted, state.to_string()),
        }));
        parts.extend(self.note(tone));
        for (index, (tone, text)) in parts.into_iter().enumerate() {
            line.body.push(Span::new(tone, if index == 0 { text } else { format!(" · {text}") }));
        }
        line
    }

    /// The one thing most worth knowing beside the task.
    fn note(&self, tone: Tone) -> Option<(Tone, String)> {
        let record = self.record;
        match (record.status, record.progress) {
            (Status::Running, _) => Some((Tone::Accent, shorten(record.activity.as_ref()?, 80))),
            (Status::Ok, _) if self.titled => record.change.as_ref().map(|change| match change.applied {
                true => (Tone::Success, "applied".to_owned()),
                false => (Tone::Warning, format!("{} to apply", plural(change.files.len(), "file"))),
            }),
            (Status::Ok, Some(Progress { reused: reused @ 1.., .. })) => {
                Some((Tone::Muted, format!("{reused} reused")))
            }
            (status, _) => self.titled.then(|| (tone, word(status).to_owned())),
        }
    }
}

/// Rows with their times and costs in columns. With `with_estimates`, a running map gets a second line.
pub fn table(rows: &[Row<'_>], with_estimates: bool, context: ViewContext) -> Vec<Line> {
    let cells = |row: &Row<'_>| (duration(elapsed(row.record, context)), cost(&row.record.spend));
    let cells: Vec<_> = rows.iter().map(cells).collect();
    let time_width = cells.iter().map(|(time, _)| time.len()).fold(3, usize::max);
    let cost_width = cells.iter().map(|(_, cost)| cost.len()).fold(7, usize::max);
    let mut lines = Vec::new();
    for (row, (time, cost)) in rows.iter().zip(cells) {
        let mut line = row.line();
        let model = row.record.model.rsplit('/').next().filter(|_| row.with_model);
        line.tail.extend(model.map(|model| Span::new(Tone::Dim, format!("  {}", shorten(model, 18)))));
        line.tail.push(Span::new(Tone::Muted, format!("  {time:>time_width$}  {cost:cost_width$}")));
        lines.push(line);
        let estimate = remaining(row.record, context).filter(|_| with_estimates);
        let stem = row.branch.replace('├', "│").replace('└', " ");
        let indent = stem + &" ".repeat(row.record.id.as_str().len() + 3);
        lines.extend(estimate.map(|text| Line::cut(Tone::Muted, text).after(Tone::Dim, indent)));
    }
    lines
}

pub fn elapsed(record: &Record, context: ViewContext) -> u64 {
    record.ended.unwrap_or(context.now).saturating_sub(record.started)
}

pub fn mark(status: Status) -> (Tone, &'static str) {
    match status {
        Status::Running => (Tone::Accent, "●"),
        Status::Ok => (Tone::Success, "✓"),
        Status::Failed => (Tone::Error, "✗"),
        Status::Timeout | Status::Budget => (Tone::Warning, "✗"),
        Status::Cancelled => (Tone::Muted, "○"),
    }
}

pub fn word(status: Status) -> &'static str {
    match status {
        Status::Running => "running",
        Status::Ok => "ok",
        Status::Failed => "failed",
        Status::Timeout => "timed out",
        Status::Budget => "over a limit",
        Status::Cancelled => "cancelled",
    }
}

/// A cost for a column: `~` marks notional dollars, and `?` what is not known.
fn cost(spend: &Spend) -> String {
    let notional = if spend.notional_usd > Usd::ZERO { "~" } else { "" };
    match spend.known() {
        _ if spend.requests == 0 => String::new(),
        Some(usd) => format!("{notional}{usd}{}", if spend.unknown > 0 { "+?" } else { "" }),
        None => "$?".to_owned(),
    }
}

pub fn duration(ms: u64) -> String {
    match ms / 1000 {
        0 => "<1s".to_owned(),
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

fn bar(Progress { total, ok, failed, .. }: Progress, cells: u64, status: Status) -> Vec<Span> {
    let total = total.max(ok + failed);
    let filled = (cells * ok).checked_div(total).unwrap_or(0);
    let tone = if status == Status::Failed { Tone::Warning } else { mark(status).0 };
    let mut spans = vec![
        Span::new(tone, "█".repeat(filled as usize)),
        Span::new(Tone::Dim, "░".repeat((cells - filled) as usize)),
        Span::new(Tone::Text, format!(" {ok}/{total} ")),
    ];
    // Once a map has ended, the pieces that never started count as failed too.
    let noted = failed > 0 && status == Status::Running;
    spans.extend(noted.then(|| Span::new(Tone::Error, format!("({failed} failed) "))));
    spans
}

/// What a running map has still to do, at the pace of the pieces that it has paid for.
pub fn remaining(record: &Record, context: ViewContext) -> Option<String> {
    let Progress { total, ok, failed, reused, round, .. } =
        record.progress.filter(|_| record.status == Status::Running)?;
    if round > 0 {
        return Some(format!("combining the answers, round {round}"));
    }
    let (paid, left) = ((ok + failed).saturating_sub(reused), total.saturating_sub(ok + failed));
    // Pieces end in waves, and the first few of a wave would make the pace look many times too slow.
    if paid == 0 || paid * 2 < context.concurrency.min(paid + left) {
        return Some("estimating…".to_owned());
    }
    let ahead = left as f64 / paid as f64;
    let time = duration(((elapsed(record, context) as f64 * ahead) as u64).max(1000));
    Some(match record.spend.known().filter(|_| record.spend.unknown * 2 <= record.spend.requests) {
        Some(usd) => {
            let notional = if record.spend.notional_usd > Usd::ZERO { " notional" } else { "" };
            format!("about {time} and {}{notional} left", Usd::from(usd.dollars() * ahead))
        }
        None => format!("about {time} left, cost unknown"),
    })
}
