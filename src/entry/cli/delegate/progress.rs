//! One line of progress on standard error, if that is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::base::record::Record;

/// The line is cleared when this is dropped.
pub struct Spinner(ProgressBar);

impl Spinner {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}").expect("the template is valid");
        Self(ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear))
    }

    /// Clears the line while `print` runs.
    pub fn hidden<T>(&self, print: impl FnOnce() -> T) -> T {
        self.0.suspend(print)
    }

    /// Nothing is drawn before this, while another command of the pipeline may be using the terminal.
    pub fn show(&self, record: &Record) {
        if self.0.is_hidden() {
            return;
        }
        if self.0.message().is_empty() {
            self.0.enable_steady_tick(Duration::from_millis(100));
        }
        let mut parts = vec![record.id.to_string(), record.spend.to_string()];
        if let Some(progress) = record.progress {
            parts.push(format!("{}/{} done", progress.ok + progress.failed, progress.total));
            parts.extend((progress.failed > 0).then(|| format!("{} failed", progress.failed)));
            parts.extend((progress.round > 0).then(|| format!("reducing, round {}", progress.round)));
        }
        parts.push(record.activity.clone().unwrap_or_else(|| record.model.clone()));
        self.0.set_message(parts.join(" · "));
    }
}
