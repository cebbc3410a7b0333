//! The runner's [`TurnLimits`], which the addon applies inside the Pi of a pass.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::record::now_ms;

#[derive(Debug, Serialize, Deserialize)]
pub struct TurnLimits {
    left: Option<u32>,
    /// No turn starts before the time in this file, which the runner's `Quota` writes.
    pause_file: String,
    refused: bool,
}

impl TurnLimits {
    pub(super) fn new(left: Option<u32>, pause_file: &Path) -> Self {
        Self { left, pause_file: pause_file.to_string_lossy().into(), refused: false }
    }

    pub fn start(&mut self) -> bool {
        self.refused |= self.left == Some(0);
        !self.refused
    }

    pub fn is_paused(&self) -> bool {
        let until = std::fs::read_to_string(&self.pause_file).unwrap_or_default();
        until.parse().is_ok_and(|until: u64| now_ms() < until)
    }

    /// A request that failed or was aborted is not a turn.
    pub fn count(&mut self, stop: &str) -> bool {
        let counts = !matches!(stop, "error" | "aborted");
        self.left = self.left.map(|left| left.saturating_sub(counts.into()));
        counts
    }

    /// An abort that no refusal caused is the user's, who may then go on without a limit on turns.
    pub fn settle(&mut self, aborted: bool) -> bool {
        let by_user = aborted && !self.refused;
        self.left = self.left.filter(|_| !by_user);
        by_user
    }
}
