//! A [`Receipt`] is the evidence that one attempt at a task leaves.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::base::ids::ChangeId;
use crate::headless::run::{Checked, Envelope};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttemptEnd {
    Landed,
    Failed,
    /// Something other than the task stopped it, so the task is `todo` again.
    #[default]
    Returned,
}

impl fmt::Display for AttemptEnd {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(["landed", "failed", "returned"][*self as usize])
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Receipt {
    pub outcome: AttemptEnd,
    pub error: Option<String>,
    pub started: String,
    pub ended: String,
    pub target: String,
    /// The commit that the work began on.
    pub base: Option<String>,
    /// The target's tip once the work was on it.
    pub commit: Option<String>,
    pub files: Vec<String>,
    /// The change that keeps work which did not land.
    pub change: Option<ChangeId>,
    /// Whether the agent had finished, so that the next attempt need only land its work.
    pub awaits_landing: bool,
    pub body_hash: String,
    pub prompt_hash: Option<String>,
    pub answer_hash: Option<String>,
    /// How often the work went back to its agent.
    pub repairs: u32,
    /// Those of the last merged result.
    pub checks: Vec<Checked>,
    pub transcript: Option<PathBuf>,
    pub envelope: Option<Envelope>,
}

pub(super) fn hash(text: &str) -> String {
    format!("blake3:{}", blake3::hash(text.as_bytes()))
}
