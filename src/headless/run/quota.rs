//! The provider's [`Quota`], which all agents of a runner share: when one meets it, all pause or stop.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Stop;
use crate::base::record::now_ms;
use crate::budget::named_wait;

/// Where the provider names no time, the pause starts at the first and doubles up to the second.
const BACKOFF: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(15 * 60)];

pub(super) struct Quota {
    /// Tells running Pis until when to pause.
    pub file: PathBuf,
    /// Once this is set, every agent stops.
    pub stop: OnceLock<Stop>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    until: Option<Instant>,
    pauses_in_a_row: u32,
}

impl Quota {
    pub fn new(file: PathBuf) -> Self {
        Self { file, stop: OnceLock::new(), state: Mutex::default() }
    }

    /// Pauses everyone, unless another agent has just done so.
    pub fn pause(&self, error: &str) {
        let mut state = self.state.lock();
        if state.until.is_some_and(|until| until > Instant::now()) {
            return;
        }
        let backoff = (BACKOFF[0] * (1 << state.pauses_in_a_row.min(16))).min(BACKOFF[1]);
        let pause = named_wait(error).map_or(backoff, |named| named.max(backoff / 2));
        (state.until, state.pauses_in_a_row) = (Some(Instant::now() + pause), state.pauses_in_a_row + 1);
        // Without the file, each Pi pauses when it meets the error itself.
        std::fs::write(&self.file, (now_ms() + pause.as_millis() as u64).to_string()).ok();
    }

    pub fn pause_left(&self) -> Option<Duration> {
        self.state.lock().until?.checked_duration_since(Instant::now())
    }

    /// The provider has answered again.
    pub fn reset_backoff(&self) {
        self.state.lock().pauses_in_a_row = 0;
    }
}
