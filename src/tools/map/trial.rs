//! Keeps a map whose task does not work from spending much. Until one answer has been usable, few requests run at
//! once, and only one piece at a time is asked again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::sync::{Semaphore, SemaphorePermit};

/// So many pieces run at first, and so many must have gone wrong before the task is blamed.
pub const TRIED: usize = 4;
/// So many pieces must have failed for good. One that no output cap was enough for counts for all.
const LOST: u32 = 3;

pub struct Trial {
    pub workers: Arc<Semaphore>,
    /// Workers that are yet to be added.
    withheld: AtomicU32,
    /// Closed once an answer has been usable.
    retries: Semaphore,
    troubled: AtomicU32,
    lost: AtomicU32,
}

impl Trial {
    pub fn new(first: usize, all: usize) -> Self {
        Self {
            workers: Arc::new(Semaphore::new(first.min(all))),
            withheld: (all.saturating_sub(first) as u32).into(),
            retries: Semaphore::new(1),
            troubled: 0.into(),
            lost: 0.into(),
        }
    }

    pub fn add_workers(&self, most: u32) {
        let less = |withheld: u32| Some(withheld.saturating_sub(most));
        let before = self.withheld.try_update(Ordering::SeqCst, Ordering::SeqCst, less).unwrap_or_default();
        self.workers.add_permits(before.min(most) as usize);
    }

    pub fn succeeded(&self) {
        self.retries.close();
    }

    /// An answer was unusable. Resolves when it may be asked for again, which is at once if `turn` is held already.
    pub async fn wait_to_retry<'a>(&'a self, turn: &mut Option<SemaphorePermit<'a>>) {
        self.troubled.fetch_add(1, Ordering::SeqCst);
        if turn.is_none() {
            *turn = self.retries.acquire().await.ok();
        }
    }

    /// Asking again has not helped. Says whether the map should stop.
    pub fn lost(&self, is_cut_off: bool) -> bool {
        let weight = if is_cut_off { LOST } else { 1 };
        let lost = self.lost.fetch_add(weight, Ordering::SeqCst) + weight;
        !self.retries.is_closed() && lost >= LOST && self.troubled.load(Ordering::SeqCst) as usize >= TRIED
    }
}
