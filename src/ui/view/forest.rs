//! Records as a [`Forest`], and which of them a few lines have room for.

use std::collections::{HashMap, HashSet};

use super::line::{Line, Tone};
use super::row::{Row, ViewContext, table};
use crate::base::ids::ChildId;
use crate::base::record::{Record, Status};

/// Failures come before running children, but only this many, or they would hide all progress.
const LEADING_FAILURES: usize = 3;
/// Deeper levels are not indented further.
const INDENTED: usize = 8;

pub struct Forest<'a> {
    by_id: HashMap<&'a ChildId, &'a Record>,
    /// The children of each record, and under `None` those whose parent is not here.
    beneath: HashMap<Option<&'a ChildId>, Vec<&'a Record>>,
}

impl<'a> Forest<'a> {
    /// `records` are in the order in which they started.
    pub fn new(records: &'a [Record]) -> Self {
        let by_id: HashMap<_, _> = records.iter().map(|record| (&record.id, record)).collect();
        let mut beneath = HashMap::<_, Vec<_>>::new();
        for record in records {
            let parent = record.parent.as_ref().filter(|parent| by_id.contains_key(parent));
            beneath.entry(parent).or_default().push(record);
        }
        Self { by_id, beneath }
    }

    pub fn get(&self, id: &ChildId) -> Option<&'a Record> {
        self.by_id.get(id).copied()
    }

    pub fn parent(&self, record: &Record) -> Option<&'a Record> {
        self.get(record.parent.as_ref()?)
    }

    pub fn children(&self, of: Option<&'a ChildId>) -> &[&'a Record] {
        self.beneath.get(&of).map_or(&[], Vec::as_slice)
    }

    /// `roots` and the records beneath them that are `shown`, from top to bottom.
    pub fn rows(&self, roots: &[&'a Record], shown: &dyn Fn(&Record) -> bool) -> Vec<Row<'a>> {
        let mut rows = Vec::new();
        for &record in roots.iter().filter(|root| shown(root)) {
            rows.push(Row::alone(record));
            rows.extend(self.descendants(record, "", shown));
        }
        rows
    }

    fn descendants(&self, parent: &'a Record, stem: &str, shown: &dyn Fn(&Record) -> bool) -> Vec<Row<'a>> {
        let mut rows = Vec::new();
        let mut children = self.children(Some(&parent.id)).iter().filter(|child| shown(child)).peekable();
        while let Some(&record) = children.next() {
            let (fork, onward) = if children.peek().is_some() { ("├ ", "│ ") } else { ("└ ", "  ") };
            let branch = format!("{stem}{fork}");
            rows.push(Row { branch, with_model: record.model != parent.model, ..Row::alone(record) });
            let onward = if stem.chars().count() < 2 * INDENTED { onward } else { "" };
            rows.extend(self.descendants(record, &format!("{stem}{onward}"), shown));
        }
        rows
    }

    /// The trees of `roots` in at most `most` rows, and a count of the rest. Rows go to what needs
    /// attention. `titled` is false where a heading above gives the task of the root.
    pub fn folded(&self, roots: &[&'a Record], most: usize, titled: bool, context: ViewContext) -> Vec<Line> {
        // What a resumed child started before it was resumed is not part of this call.
        let since = roots.iter().map(|root| root.started).min().unwrap_or(0);
        let mut all: Vec<_> =
            self.rows(roots, &|record| record.started >= since).iter().map(|row| row.record).collect();
        let mut failures = 0;
        all.sort_by_cached_key(|record| {
            let failed = has_failed(record);
            failures += usize::from(failed);
            let rank = match record.status {
                _ if failed && failures <= LEADING_FAILURES => 0,
                Status::Running => 1,
                _ if failed || record.change.as_ref().is_some_and(|change| !change.applied) => 2,
                _ => 3,
            };
            (rank, record.depth, record.number())
        });
        let depth = roots.iter().map(|root| root.depth).min().unwrap_or(0);
        let mut kept = HashSet::new();
        for &record in &all {
            let path = std::iter::successors(Some(record), |record| self.parent(record));
            let path: Vec<_> =
                path.take_while(|it| it.depth >= depth && !kept.contains(&it.id)).map(|it| &it.id).collect();
            if kept.len() + path.len() <= most {
                kept.extend(path);
            }
        }
        let mut rows = self.rows(roots, &|record| kept.contains(&record.id));
        rows.iter_mut().for_each(|row| row.titled = titled || !row.branch.is_empty());
        let mut lines = table(&rows, true, context);
        all.retain(|record| !kept.contains(&record.id));
        if !all.is_empty() {
            lines.push(Line::cut(Tone::Muted, format!("… {} more: {} · /rlm", all.len(), tally(&all))));
        }
        lines
    }
}

pub fn has_failed(record: &Record) -> bool {
    matches!(record.status, Status::Failed | Status::Timeout | Status::Budget)
}

/// `3 running, 40 ok, 1 failed`.
pub fn tally(records: &[&Record]) -> String {
    tally_statuses(&records.iter().map(|record| record.status).collect::<Vec<_>>())
}

pub fn tally_statuses(all: &[Status]) -> String {
    use Status::{Budget, Cancelled, Failed, Ok, Running, Timeout};
    let counts = [Running, Ok, Failed, Timeout, Budget, Cancelled].into_iter().filter_map(|status| {
        let count = all.iter().filter(|own| **own == status).count();
        (count > 0).then(|| format!("{count} {}", super::row::word(status)))
    });
    counts.collect::<Vec<_>>().join(", ")
}
