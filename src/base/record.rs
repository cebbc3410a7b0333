//! What is recorded of a run: a [`Record`] for each child and map, and the [`Event`]s that change them.
//! The same records feed the UI, the trace file and the store.

use std::fmt;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::base::ids::{ChangeId, ChildId};
use crate::base::spend::Spend;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub enum Status {
    #[default]
    Running,
    Ok,
    Failed,
    Timeout,
    Budget,
    Cancelled,
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&format!("{self:?}").to_lowercase())
    }
}

/// What a child may do, from least to most: the parameter `tools`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    #[default]
    None,
    Read,
    Write,
}

/// A child's captured edits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChangeRef {
    pub id: ChangeId,
    pub files: Vec<String>,
    pub patch_file: PathBuf,
    pub applied: bool,
}

/// A command that has to pass in a child's workspace.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub command: String,
    pub state: CheckState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckState {
    Pending,
    Running,
    Passed,
    Failed,
}

impl fmt::Display for CheckState {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(["unchecked", "checking", "check passed", "check failed"][*self as usize])
    }
}

/// How far a map has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// An estimate until the source has been read to its end.
    pub total: u64,
    pub ok: u64,
    pub failed: u64,
    /// Those among `ok` that an earlier map, or an equal record, had paid for.
    pub reused: u64,
    /// Files that became no piece: binary, unreadable, or denied by a gate.
    #[serde(default)]
    pub skipped: u64,
    /// The round of `reduce` that is running, or 0.
    pub round: u32,
}

/// A child or a map.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// `c3` for a child, `m4` for a map, `a5` for the attempts of one call.
    pub id: ChildId,
    /// `None` beneath the top agent.
    pub parent: Option<ChildId>,
    pub depth: u32,
    /// The start of the prompt.
    pub task: String,
    /// Its `name`, or where its prompt differs from its siblings'.
    #[serde(default)]
    pub label: Option<String>,
    /// The name of its definition.
    #[serde(default)]
    pub agent: Option<String>,
    #[serde(default)]
    pub check: Option<Check>,
    /// Another child's change that it started from.
    #[serde(default)]
    pub from: Option<ChangeId>,
    pub model: String,
    pub access: Access,
    pub background: bool,
    pub status: Status,
    /// Why the status is not `ok`.
    pub error: Option<String>,
    /// The tool that is running.
    pub activity: Option<String>,
    /// Milliseconds since 1970.
    pub started: u64,
    pub ended: Option<u64>,
    /// The spend of this child and all beneath it.
    pub spend: Spend,
    pub transcript: Option<PathBuf>,
    /// The size of its context.
    #[serde(default)]
    pub context_bytes: u64,
    pub change: Option<ChangeRef>,
    /// Set for a map.
    pub progress: Option<Progress>,
    /// Where a map writes its rows.
    #[serde(default)]
    pub results_file: Option<PathBuf>,
    /// The changes of a map's pieces, or of the attempt that won.
    pub piece_changes: Vec<ChangeId>,
}

impl Record {
    pub fn number(&self) -> u64 {
        self.id.number()
    }

    /// What lists show it by.
    pub fn title(&self) -> &str {
        self.label.as_ref().unwrap_or(&self.task)
    }

    pub fn changes(&self) -> impl Iterator<Item = &ChangeId> {
        self.change.iter().map(|change| &change.id).chain(&self.piece_changes)
    }

    pub fn elapsed_ms(&self) -> u64 {
        self.ended.unwrap_or_else(now_ms).saturating_sub(self.started)
    }
}

/// What a whole run has used.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub spend: Spend,
    /// Children of any kind, map pieces included.
    pub calls: u64,
    /// Children that have tools.
    pub agents: u64,
    /// The highest number that a child or a map has.
    pub numbered: u64,
}

#[derive(Debug, Clone)]
pub enum Event {
    /// A child or a map started or ended.
    Changed(Box<Record>),
    /// A request was settled. `child` is `None` for a metered top agent.
    Spent { child: Option<ChildId>, model: String, spend: Spend },
    /// A map's piece or record was answered.
    Answered { key: [u8; 32], answer: String },
}

pub fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as u64)
}
