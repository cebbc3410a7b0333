//! The calls of one turn as one tree.

use serde::Deserialize;

use super::forest::tally_statuses;
use super::line::{Line, Span, Tone, one_line};
use super::row::mark;
use crate::base::record::Status;

const ROWS: usize = 20;

/// One call, as far as it has come.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct TurnCall {
    /// These two are from its `CallView`, once it has one.
    pub status: Option<Status>,
    pub rows: Vec<Line>,
    pub task: String,
    /// The text of its error.
    pub refusal: Option<String>,
}

impl TurnCall {
    fn status(&self) -> Status {
        self.status.unwrap_or(if self.refusal.is_some() { Status::Failed } else { Status::Running })
    }

    fn lines(mut self) -> Vec<Line> {
        if self.rows.is_empty() {
            let (tone, mark) = mark(self.status());
            let mut line = Line::cut(Tone::Text, one_line(&self.task)).after(tone, format!("{mark} "));
            line.body
                .extend(self.refusal.map(|refusal| Span::new(tone, format!(" · {}", one_line(&refusal)))));
            self.rows.push(line);
        }
        self.rows
    }
}

/// Where there are too many, the rows go to calls that have failed or run, and then to what runs beneath them.
pub fn turn(calls: Vec<TurnCall>) -> Vec<Line> {
    let statuses: Vec<_> = calls.iter().map(TurnCall::status).collect();
    let heading = Line::cut(Tone::Muted, format!(" × {} · {}", calls.len(), tally_statuses(&statuses)));
    let mut order: Vec<_> = (0..calls.len()).collect();
    order.sort_by_key(|&index| match statuses[index] {
        Status::Failed | Status::Timeout | Status::Budget => 0,
        Status::Running => 1,
        Status::Ok | Status::Cancelled => 2,
    });
    let hidden: Vec<_> =
        order.split_off(ROWS.min(order.len())).into_iter().map(|index| statuses[index]).collect();
    let (mut lines, mut spare) = (vec![heading.after(Tone::Title, "rlm_query")], ROWS - order.len());
    for (_, call) in calls.into_iter().enumerate().filter(|(index, _)| order.contains(index)) {
        let rows = call.lines();
        let beneath = if rows.len() - 1 <= spare { rows.len() - 1 } else { 0 };
        spare -= beneath;
        lines.extend(rows.into_iter().take(1 + beneath));
    }
    let rest = format!("… {} more: {} · /rlm", hidden.len(), tally_statuses(&hidden));
    lines.extend((!hidden.is_empty()).then(|| Line::cut(Tone::Muted, rest)));
    lines
}
