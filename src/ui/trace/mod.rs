//! A recorded run as a tree, for a terminal, a script or a browser.
//!
//! The store keeps a flat list of records. A [`Trace`] puts each beneath its parent, and is shown
//! from there in each of the three forms.

mod html;
pub mod transcript;

use std::collections::HashMap;
use std::fmt::Write;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::base::ids::ChildId;
use crate::base::money::Usd;
use crate::base::record::Record;
use crate::store::Run;
use crate::text::plural;

const TASK_CHARACTERS: usize = 60;

pub struct Trace {
    run: Run,
    roots: Vec<Branch>,
    /// When the first child started and the last one ended, in milliseconds since 1970.
    span: (u64, u64),
}

struct Branch {
    record: Record,
    /// For one that has not ended, the last time that the run was heard of.
    ended: u64,
    children: Vec<Branch>,
}

/// A time in milliseconds since 1970, as RFC 3339.
pub fn timestamp(at: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(at)).to_string()
}

fn duration(ms: u64) -> String {
    match ms / 1000 {
        0 => format!("{ms}ms"),
        1..60 => format!("{:.1}s", ms as f64 / 1e3),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

impl Branch {
    fn elapsed_ms(&self) -> u64 {
        self.ended.saturating_sub(self.record.started)
    }

    /// What it cost without its children.
    fn own_cost(&self) -> Option<Usd> {
        let beneath: u64 = self.children.iter().map(|child| child.record.spend.usd.0).sum();
        self.record.spend.known().map(|whole| Usd(whole.0.saturating_sub(beneath)))
    }

    /// A record is written at its start and its end, so in between its spend is not known.
    fn cost(&self) -> String {
        if self.record.ended.is_some() { self.record.spend.to_string() } else { "unsettled".to_owned() }
    }

    /// Its pieces and its change, where it has them.
    fn remarks(&self) -> Vec<String> {
        let Record { progress, change, .. } = &self.record;
        let pieces = progress.map(|it| format!("{}/{} ok", it.ok, plural(it.total as usize, "piece")));
        let change =
            change.as_ref().map(|it| format!("change {}{}", it.id, if it.applied { " applied" } else { "" }));
        pieces.into_iter().chain(change).collect()
    }

    fn json(&self) -> Value {
        let record = &self.record;
        let settled = |cost: Option<Usd>| record.ended.and(cost);
        json!({
            "id": record.id,
            "depth": record.depth,
            "status": record.status,
            "error": record.error,
            "task": record.task,
            "model": record.model,
            "tools": record.access,
            "started": record.started,
            "duration_ms": self.elapsed_ms(),
            "tokens": record.spend.tokens,
            "cost_usd": settled(record.spend.known()),
            "own_cost_usd": settled(self.own_cost()),
            "pieces": record.progress,
            "change": record.change,
            "transcript": record.transcript,
            "children": self.children.iter().map(Self::json).collect::<Vec<_>>(),
        })
    }
}

/// Each branch after its parent, with the lines that join it to the tree.
fn outline<'a>(branches: &'a [Branch], stem: &str, rows: &mut Vec<(String, &'a Branch)>) {
    for (index, branch) in branches.iter().enumerate() {
        let (joint, beneath) =
            if index + 1 == branches.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        rows.push((format!("{stem}{joint}"), branch));
        outline(&branch.children, &format!("{stem}{beneath}"), rows);
    }
}

impl Trace {
    /// `records` are in the order of their numbers, so each comes after its parent.
    pub fn new(records: Vec<Record>, run: Run) -> Self {
        let ended = |record: &Record| record.ended.unwrap_or(run.updated);
        let first = records.iter().map(|record| record.started).min().unwrap_or(run.started);
        let span = (first, records.iter().map(ended).max().unwrap_or(run.updated).max(first));
        let mut beneath: HashMap<Option<ChildId>, Vec<Branch>> = HashMap::new();
        for record in records.into_iter().rev() {
            let mut children = beneath.remove(&Some(record.id.clone())).unwrap_or_default();
            children.reverse();
            beneath.entry(record.parent.clone()).or_default().push(Branch {
                ended: ended(&record),
                record,
                children,
            });
        }
        let mut roots: Vec<_> = beneath.into_values().flatten().collect();
        roots.sort_by_key(|branch| (branch.record.started, branch.record.number()));
        Self { run, roots, span }
    }

    fn rows(&self) -> Vec<(String, &Branch)> {
        let mut rows = Vec::new();
        outline(&self.roots, "", &mut rows);
        rows
    }

    fn summary(&self) -> String {
        let (totals, (from, to)) = (&self.run.totals, self.span);
        let (calls, tokens) =
            (plural(totals.calls as usize, "call"), plural(totals.spend.tokens as usize, "token"));
        [timestamp(from), duration(to - from), calls, tokens, totals.spend.to_string()].join(" · ")
    }

    /// One line for each child. Its tokens and cost include all beneath it.
    pub fn tree(&self) -> String {
        let cells = |(joints, branch): (String, &Branch)| {
            let Record { id, status, spend, task, error, .. } = &branch.record;
            let mut words: String = task.chars().take(TASK_CHARACTERS).collect();
            if words.len() < task.len() {
                words.push('…');
            }
            let cause = error
                .iter()
                .map(|error| error.lines().next().unwrap_or_default().chars().take(200).collect());
            words.extend(branch.remarks().into_iter().chain(cause).map(|remark| format!("  [{remark}]")));
            let (time, tokens) = (duration(branch.elapsed_ms()), format!("{} tok", spend.tokens));
            [format!("{joints}{id}"), status.to_string(), time, tokens, branch.cost(), words]
        };
        let rows: Vec<_> = self.rows().into_iter().map(cells).collect();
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
            "cost_usd": run.totals.spend.known(),
            "children": self.roots.iter().map(Branch::json).collect::<Vec<_>>(),
        })
    }
}
