//! A recorded run as a tree, for a terminal, a script or a browser.
//!
//! The store keeps a flat list of records. A [`Trace`] puts each beneath its parent, and is shown
//! from there in each of the three forms.

mod html;

use std::fmt::Write;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use super::view::{self, Forest};
use crate::base::money::Usd;
use crate::base::record::Record;
use crate::base::spend::Spend;
use crate::store::Run;
use crate::text::{plural, shorten};

const TASK_CHARACTERS: usize = 60;

pub struct Trace<'a> {
    run: &'a Run,
    forest: Forest<'a>,
    roots: Vec<&'a Record>,
    /// When the first child started and the last one ended, in milliseconds since 1970.
    span: (u64, u64),
}

/// A time in milliseconds since 1970, as RFC 3339.
pub fn timestamp(at: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(at)).to_string()
}

/// As in the other views, but exact below a minute.
fn duration(ms: u64) -> String {
    match ms {
        ..1000 => format!("{ms}ms"),
        1000..60_000 => format!("{:.1}s", ms as f64 / 1e3),
        _ => view::duration(ms),
    }
}

/// A record is written at its start and its end, so in between its spend is not known.
fn cost(record: &Record) -> String {
    if record.ended.is_some() { record.spend.to_string() } else { "unsettled".to_owned() }
}

fn cached(spend: &Spend) -> String {
    if spend.cached_tokens == 0 { String::new() } else { format!(" ({} cached)", spend.cached_tokens) }
}

/// The record's pieces and its change, where it has them.
fn remarks(Record { progress, change, check, .. }: &Record) -> impl Iterator<Item = String> {
    let pieces = progress.map(|it| format!("{}/{} ok", it.ok, plural(it.total as usize, "piece")));
    let change =
        change.iter().map(|it| format!("change {}{}", it.id, if it.applied { " applied" } else { "" }));
    pieces.into_iter().chain(check.as_ref().map(|check| check.state.to_string())).chain(change)
}

impl<'a> Trace<'a> {
    /// `records` are in the order of their numbers.
    pub fn new(records: &'a [Record], run: &'a Run) -> Self {
        let first = records.iter().map(|record| record.started).min().unwrap_or(run.started);
        let last =
            records.iter().map(|record| record.ended.unwrap_or(run.updated)).max().unwrap_or(run.updated);
        let forest = Forest::new(records);
        let mut roots = forest.children(None).to_vec();
        roots.sort_by_key(|root| (root.started, root.number()));
        Self { run, forest, roots, span: (first, last.max(first)) }
    }

    /// For a record that has not ended, the time until the run's last write.
    fn elapsed_ms(&self, record: &Record) -> u64 {
        record.ended.unwrap_or(self.run.updated).saturating_sub(record.started)
    }

    /// What `record` cost without its children.
    fn own_cost(&self, record: &'a Record) -> Option<Usd> {
        let beneath: u64 = self.forest.children(Some(&record.id)).iter().map(|it| it.spend.usd.0).sum();
        record.spend.known().map(|whole| Usd(whole.0.saturating_sub(beneath)))
    }

    /// Each of `records` followed by its descendants, with the lines that join them to the tree.
    fn rows(&self, records: &[&'a Record], stem: &str) -> Vec<(String, &'a Record)> {
        let mut rows = Vec::new();
        for (index, &record) in records.iter().enumerate() {
            let (joint, onward) =
                if index + 1 == records.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            rows.push((format!("{stem}{joint}"), record));
            rows.extend(self.rows(self.forest.children(Some(&record.id)), &format!("{stem}{onward}")));
        }
        rows
    }

    fn summary(&self) -> String {
        let (totals, (from, to)) = (&self.run.totals, self.span);
        let (calls, tokens) = (
            plural(totals.calls as usize, "call"),
            plural(totals.spend.tokens as usize, "token") + &cached(&totals.spend),
        );
        [timestamp(from), duration(to - from), calls, tokens, totals.spend.to_string()].join(" · ")
    }

    /// One line for each child. Its tokens and cost include all beneath it.
    pub fn tree(&self) -> String {
        let cells = |(joints, record): (String, &Record)| {
            let Record { id, status, spend, error, .. } = record;
            let cause =
                error.iter().map(|it| it.lines().next().unwrap_or_default().chars().take(200).collect());
            let mut words = shorten(record.title(), TASK_CHARACTERS);
            words.extend(remarks(record).chain(cause).map(|remark| format!("  [{remark}]")));
            let (time, tokens) =
                (duration(self.elapsed_ms(record)), format!("{} tok{}", spend.tokens, cached(spend)));
            [format!("{joints}{id}"), status.to_string(), time, tokens, cost(record), words]
        };
        let rows: Vec<_> = self.rows(&self.roots, "").into_iter().map(cells).collect();
        let [a, b, c, d, e] =
            [0, 1, 2, 3, 4].map(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
        let mut text = format!("{} · {}\n", self.run.id, self.summary());
        for [id, status, time, tokens, cost, words] in &rows {
            writeln!(text, "{id:a$}  {status:b$}  {time:>c$}  {tokens:>d$}  {cost:e$}  {words}").ok();
        }
        text
    }

    pub fn json(&self) -> Value {
        let (run, (from, to)) = (&self.run, self.span);
        json!({
            "id": run.id,
            "cwd": run.cwd,
            "started": from,
            "duration_ms": to - from,
            "calls": run.totals.calls,
            "tokens": run.totals.spend.tokens,
            "cached_tokens": run.totals.spend.cached_tokens,
            "cost_usd": run.totals.spend.known(),
            "children": self.records_json(&self.roots),
        })
    }

    fn records_json(&self, records: &[&'a Record]) -> Value {
        let one = |&record: &&'a Record| {
            json!({
                "id": record.id,
                "depth": record.depth,
                "status": record.status,
                "error": record.error,
                "task": record.task,
                "name": record.label,
                "check": record.check,
                "model": record.model,
                "tools": record.access,
                "started": record.started,
                "duration_ms": self.elapsed_ms(record),
                "tokens": record.spend.tokens,
                "cached_tokens": record.spend.cached_tokens,
                "cost_usd": record.ended.and(record.spend.known()),
                "own_cost_usd": record.ended.and(self.own_cost(record)),
                "pieces": record.progress,
                "change": record.change,
                "transcript": record.transcript,
                "children": self.records_json(self.forest.children(Some(&record.id))),
            })
        };
        records.iter().map(one).collect()
    }
}
