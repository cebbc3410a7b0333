//! What came of a check, and how that is put to a model: for a child's `check`, for `--until` and for tasks.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

/// How much is kept of each end of an output that is still long after its reduction.
pub const END_BYTES: usize = 8 * 1024;
/// In a message, what follows these words is the output of a check, which the user's hooks have to see.
pub const BEFORE_OUTPUT: &str = "Make it pass without weakening it, or say why you cannot. Its output:\n\n";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checked {
    pub command: String,
    /// `None` if it was stopped.
    pub exit_code: Option<i32>,
    pub output: String,
}

impl Checked {
    pub fn passed(&self) -> bool {
        self.exit_code == Some(0)
    }

    pub fn verdict(&self) -> String {
        let how = match self.exit_code {
            Some(0) => "passed".to_owned(),
            Some(code) => format!("failed with exit code {code}"),
            None => "was stopped".to_owned(),
        };
        format!("The check `{}` {how}", self.command)
    }

    pub fn feedback(&self) -> String {
        format!("{}. {BEFORE_OUTPUT}{}", self.verdict(), self.output)
    }
}

/// Joins the start and the end of an output, between which `left_out` bytes are missing.
pub fn joined_ends(start: &str, left_out: usize, end: &str) -> String {
    format!("{start}\n[{left_out} bytes left out]\n{end}")
}

/// A command's output without what differs from run to run: times, addresses and temporary names.
pub fn without_varying_parts(output: &str) -> String {
    static VARYING: LazyLock<Regex> = LazyLock::new(|| {
        let varying =
            r"[0-9]+[.:][0-9.:]+|[0-9]+ ?m?s\b|\b(0x)?[0-9a-f]{5,}\b|\S*(?i:te?mp|recursive)[/\\]\S+";
        Regex::new(varying).expect("the pattern is valid")
    });
    VARYING.replace_all(output, "").into_owned()
}
