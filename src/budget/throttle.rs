//! The requests in flight to one provider: they start in order, and fewer at a time after a rate limit.
//! Nothing is retried here: Pi retries an agent's requests, and `tools/map/worker.rs` those of a map.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

const BACK_OFF: f64 = 0.7;
/// Slots regained with each success: a quarter more for each round of requests.
const RECOVERY: f64 = 0.25;

pub struct Throttle {
    free: Semaphore,
    state: Mutex<State>,
}

struct State {
    most: usize,
    allowed: f64,
    /// Slots that exist, free or taken.
    slots: usize,
    /// Counts back-offs, so that one burst of refusals causes one.
    round: u64,
}

/// The permission for one request to be in flight. Dropping it lets the next request start.
pub struct RequestSlot {
    throttle: Arc<Throttle>,
    round: u64,
}

impl Throttle {
    pub fn new(most: usize) -> Arc<Self> {
        let state = State { most, allowed: most as f64, slots: most, round: 0 };
        Arc::new(Self { free: Semaphore::new(most), state: Mutex::new(state) })
    }

    pub async fn enter(self: Arc<Self>, most: usize) -> RequestSlot {
        self.adjust(|state| {
            if state.most != most {
                (state.most, state.allowed) = (most, most as f64);
            }
        });
        self.free.acquire().await.expect("the semaphore is never closed").forget();
        let round = self.state.lock().round;
        RequestSlot { throttle: self, round }
    }

    fn adjust(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let wanted = state.allowed as usize;
        if wanted > state.slots {
            self.free.add_permits(wanted - state.slots);
            state.slots = wanted;
        } else {
            state.slots -= self.free.forget_permits(state.slots - wanted);
        }
    }
}

impl RequestSlot {
    pub fn succeeded(&self) {
        self.throttle.adjust(|state| state.allowed = (state.allowed + RECOVERY).min(state.most as f64));
    }

    pub fn back_off(&self) {
        self.throttle.adjust(|state| {
            if state.round == self.round {
                state.round += 1;
                state.allowed = (state.allowed * BACK_OFF).max(1.0);
            }
        });
    }
}

impl Drop for RequestSlot {
    fn drop(&mut self) {
        self.throttle.adjust(|state| state.slots -= 1);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn take_all(throttle: &Arc<Throttle>) -> Vec<RequestSlot> {
        std::iter::from_fn(|| throttle.clone().enter(10).now_or_never()).collect()
    }

    #[test]
    fn backs_off_once_for_a_burst_and_recovers() {
        let throttle = Throttle::new(10);
        take_all(&throttle).iter().for_each(RequestSlot::back_off);
        assert_eq!(take_all(&throttle).len(), 7);
        for _ in 0..3 {
            take_all(&throttle).iter().for_each(RequestSlot::succeeded);
        }
        assert_eq!(take_all(&throttle).len(), 10);
    }
}
