//! The list that `/rlm` opens. A [`Browser`] holds the cursor, the folds and the filter, and makes
//! one [`Page`] at a time, so that a long list costs no more to draw than a short one.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::forest::{Forest, has_failed};
use super::line::{Line, Span, Tone, one_line};
use super::row::{Row, ViewContext, duration, elapsed, mark, remaining, table, word};
use crate::base::ids::{ChildId, EntryId};
use crate::base::record::{ChangeRef, Record, Status};
use crate::text::plural;
use crate::workspace::Change;

type Filter = (&'static str, fn(&Record) -> bool);

const FILTERS: [Filter; 4] = [
    ("all", |_| true),
    ("running", |record| record.status == Status::Running),
    ("failed", has_failed),
    ("changes", |record| record.change.as_ref().is_some_and(|change| !change.applied)),
];

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub enum Move {
    By(i32),
    Fold,
    Unfold,
    Filter,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub enum Action {
    Read,
    Steer,
    Cancel,
    Diff,
    Apply,
    Undo,
    Discard,
}

/// The entry under the cursor.
#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Subject {
    pub id: EntryId,
    pub about: Vec<Line>,
    pub actions: Vec<Action>,
    /// Its changes, in words.
    pub changes: String,
}

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Page {
    pub tabs: Line,
    pub rows: Vec<Line>,
    /// The index in `rows` of the subject.
    pub cursor: usize,
    pub subject: Option<Subject>,
    /// A change has been captured since `load`.
    pub stale: bool,
}

#[derive(Default)]
pub struct Browser {
    stored: Vec<Record>,
    changes: Vec<Change>,
    /// When `changes` were read. They are newer than any record that had ended by then.
    loaded: u64,
    selected: Option<EntryId>,
    first_row: usize,
    folded: HashSet<ChildId>,
    filter: usize,
}

impl Browser {
    /// Takes what memory does not hold: the session's older records, and the checkout's changes.
    pub fn load(&mut self, stored: Vec<Record>, changes: Vec<Change>, at: u64) {
        (self.stored, self.changes, self.loaded) = (stored, changes, at);
    }

    /// Changes that belong to no record, then the records. `recent` are those in memory.
    pub fn entries(&self, mut recent: Vec<Record>) -> Vec<Record> {
        let known: HashSet<_> = recent.iter().map(|record| record.id.clone()).collect();
        recent.extend(self.stored.iter().filter(|record| !known.contains(&record.id)).cloned());
        recent.sort_by_cached_key(Record::number);
        for record in recent.iter_mut().filter(|record| record.ended.is_some_and(|at| at < self.loaded)) {
            let current = |old: ChangeRef| self.changes.iter().find(|change| change.id == old.id);
            record.change = record.change.take().and_then(current).map(ChangeRef::from);
        }
        let owned: HashSet<_> =
            recent.iter().filter_map(|record| Some(&record.change.as_ref()?.id)).collect();
        let listed = |change: &Change| !change.applied || self.is_selected(change.id.as_str());
        let unowned = self.changes.iter().filter(|change| listed(change) && !owned.contains(&change.id));
        let mut entries: Vec<_> = unowned.map(change_entry).collect();
        entries.extend(recent);
        entries
    }

    /// The changes that an entry stands for: its own, or those of a map's pieces.
    pub fn changes_of(&self, entry: &Record) -> Vec<ChangeRef> {
        let pieces = self.changes.iter().filter(|change| entry.piece_changes.contains(&change.id));
        entry.change.iter().cloned().chain(pieces.map(ChangeRef::from)).collect()
    }

    pub fn page(
        &mut self,
        recent: Vec<Record>,
        step: Option<Move>,
        height: usize,
        context: ViewContext,
    ) -> Page {
        let entries = self.entries(recent);
        let forest = Forest::new(&entries);
        let selected = entries.iter().find(|entry| self.is_selected(entry_name(entry)));
        match (step, selected) {
            (Some(Move::Filter), _) => {
                self.filter = (self.filter + 1) % FILTERS.len();
                self.selected =
                    selected.filter(|it| FILTERS[self.filter].1(it)).map(|it| entry_name(it).into());
            }
            (Some(Move::Unfold), Some(entry)) => drop(self.folded.remove(&entry.id)),
            (Some(Move::Fold), Some(entry)) => {
                let folds =
                    !forest.children(Some(&entry.id)).is_empty() && self.folded.insert(entry.id.clone());
                if !folds {
                    self.selected = Some(entry_name(forest.parent(entry).unwrap_or(entry)).into());
                }
            }
            _ => {}
        }
        let mut rows = self.rows(&forest, &entries);
        let last = rows.len().saturating_sub(1);
        let find = |wanted: &dyn Fn(&Record) -> bool| rows.iter().position(|row| wanted(row.record));
        let at = find(&|entry| self.is_selected(entry_name(entry)));
        let at = at.or_else(|| FILTERS[1..].iter().find_map(|(_, wanted)| find(wanted))).unwrap_or(last);
        let by = if let Some(Move::By(by)) = step { by as isize } else { 0 };
        let (at, height) = (at.saturating_add_signed(by).min(last), height.max(1));
        self.selected = rows.get(at).map(|row| entry_name(row.record).into());
        self.first_row =
            self.first_row.min(rows.len().saturating_sub(height)).clamp((at + 1).saturating_sub(height), at);
        let (subject, tabs) =
            (rows.get(at).map(|row| self.subject(row.record, context)), self.tabs(&entries));
        let position = format!(" {}/{}", at + 1, rows.len());
        let tail = subject.iter().map(|_| Span::new(Tone::Dim, &position)).collect();
        rows.truncate(self.first_row + height);
        let rows = &rows[self.first_row..];
        let mut lines = table(rows, false, context);
        for (line, row) in lines.iter_mut().zip(rows).filter(|(_, row)| is_change_only(row.record)) {
            line.lead = vec![
                Span::new(Tone::Warning, "± "),
                Span::new(Tone::Muted, format!("{} ", entry_name(row.record))),
            ];
            line.tail = vec![Span::new(Tone::Dim, format!("  {}", age(row.record, context)))];
        }
        if rows.is_empty() {
            let text = if entries.is_empty() { "No children yet, and no changes to apply." } else { "None." };
            lines.push(Line::cut(Tone::Muted, text));
        }
        let fresh = |entry: &Record| entry.ended.is_some_and(|at| at >= self.loaded);
        let stale = entries.iter().any(|entry| !entry.piece_changes.is_empty() && fresh(entry));
        Page { tabs: Line { tail, ..tabs }, rows: lines, cursor: at - self.first_row, subject, stale }
    }

    /// What is under the cursor stays listed, or a key meant for it could act on the next entry.
    fn is_selected(&self, id: &str) -> bool {
        self.selected.as_ref().is_some_and(|selected| selected.as_str() == id)
    }

    fn rows<'a>(&self, forest: &Forest<'a>, entries: &'a [Record]) -> Vec<Row<'a>> {
        if self.filter > 0 {
            let listed =
                |entry: &&Record| FILTERS[self.filter].1(entry) || self.is_selected(entry_name(entry));
            return entries.iter().filter(listed).map(Row::alone).collect();
        }
        let open =
            |record: &Record| record.parent.as_ref().is_none_or(|parent| !self.folded.contains(parent));
        let mut rows = forest.rows(forest.children(None), &open);
        for row in rows.iter_mut().filter(|row| self.folded.contains(&row.record.id)) {
            row.hidden = forest.rows(&[row.record], &|_| true).len() - 1;
        }
        rows
    }

    fn tabs(&self, entries: &[Record]) -> Line {
        let tabs = FILTERS.iter().enumerate().map(|(index, (name, wanted))| {
            let count = entries.iter().filter(|entry| wanted(entry)).count();
            match index == self.filter {
                true => Span::new(Tone::Accent, format!(" [{name} {count}]")),
                false => Span::new(Tone::Muted, format!("  {name} {count} ")),
            }
        });
        Line { body: tabs.collect(), ..Line::default() }.after(Tone::Title, "Children ")
    }

    fn subject(&self, entry: &Record, context: ViewContext) -> Subject {
        let (changes, running) = (self.changes_of(entry), entry.status == Status::Running);
        let waiting: Vec<_> = changes.iter().filter(|change| !change.applied).collect();
        let actions = [
            (Action::Read, !is_change_only(entry)),
            (Action::Steer, running && entry.transcript.is_some()),
            (Action::Cancel, running),
            (Action::Diff, !running && !changes.is_empty()),
            (Action::Apply, !running && !waiting.is_empty()),
            (Action::Undo, !running && waiting.len() < changes.len()),
            (Action::Discard, !running && !waiting.is_empty()),
        ];
        let files: Vec<_> = waiting.iter().flat_map(|change| &change.files).map(String::as_str).collect();
        let changes = format!("{}: {}", plural(files.len(), "file"), one_line(&files.join(", ")));
        let changes = Line::cut(Tone::Warning, changes).to_string();
        let mut about = vec![Line::cut(Tone::Text, &entry.task), facts(entry, context)];
        about.extend(entry.error.as_ref().map(|error| Line::cut(mark(entry.status).0, one_line(error))));
        about.extend(
            entry.activity.clone().or(remaining(entry, context)).map(|now| Line::cut(Tone::Accent, now)),
        );
        if !waiting.is_empty() {
            about.truncate(2);
            about.push(Line::cut(Tone::Warning, format!("Not applied: {changes}")));
        }
        about.resize(3, Line::default());
        let actions =
            actions.into_iter().filter_map(|(action, possible)| possible.then_some(action)).collect();
        Subject { id: entry_name(entry).into(), about, actions, changes }
    }
}

/// A change from another session, or one that was recovered, as a record at depth 0 that has no id.
fn change_entry(change: &Change) -> Record {
    let created = humantime::parse_rfc3339_weak(&change.created).ok();
    let since_1970 = created.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    Record {
        task: one_line(if change.description.is_empty() { "(no description)" } else { &change.description }),
        status: Status::Ok,
        started: since_1970.map_or(0, |time| time.as_millis() as u64),
        change: Some(change.into()),
        ..Record::default()
    }
}

fn is_change_only(entry: &Record) -> bool {
    entry.depth == 0
}

/// The id of the entry's child or map, or else that of its change.
fn entry_name(entry: &Record) -> &str {
    let change = entry.change.as_ref().filter(|_| is_change_only(entry));
    change.map_or(entry.id.as_str(), |change| change.id.as_str())
}

fn age(entry: &Record, context: ViewContext) -> String {
    const DAY: u64 = 24 * 3600 * 1000;
    match elapsed(entry, context) {
        ms @ ..DAY => format!("{} ago", duration(ms)),
        ms => format!("{} ago", plural((ms / DAY) as usize, "day")),
    }
}

fn facts(entry: &Record, context: ViewContext) -> Line {
    if is_change_only(entry) {
        return Line::cut(Tone::Muted, format!("Left by an earlier child, {}", age(entry, context)));
    }
    let mut facts = vec![word(entry.status).to_owned(), entry.model.clone()];
    facts.push(format!("tools: {:?}", entry.access).to_lowercase());
    facts.extend(entry.background.then(|| "background".to_owned()));
    if entry.spend.requests > 0 {
        facts.extend([entry.spend.to_string(), plural(entry.spend.tokens as usize, "token")]);
    }
    Line::cut(Tone::Muted, facts.join(" · "))
}
