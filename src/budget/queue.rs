//! The requests to one provider. They leave by priority and then in order, at the [`Pace`] that it allows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::pace::Pace;
use super::pushback::{Pushback, Response};

/// A provider that lets a request time out gets this share of the requests in flight.
const BACK_OFF: f64 = 0.7;
/// Slots regained with each success: a quarter more for each round of requests.
const RECOVERY: f64 = 0.25;

/// For this long after a child's request, it may count against a limit of the provider.
const RECENT: Duration = Duration::from_secs(120);

/// The earlier ones go first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// That of the user's own conversation, which takes none of the children's slots.
    User,
    /// That of the top agent of a bounded run.
    TopAgent,
    /// That of a child which has had an answer, so that it ends before new ones begin.
    Begun,
    New,
}

#[derive(Default)]
pub struct Queue(Mutex<State>);

#[derive(Default)]
struct State {
    waiting: BTreeMap<(Priority, u64), Arc<Notify>>,
    arrivals: u64,
    in_flight: usize,
    /// How many may be in flight: as set, and after time-outs.
    most: usize,
    allowed: f64,
    /// Counts back-offs, so that one burst of time-outs causes one.
    round: u64,
    pace: Pace,
    last_counted: Option<Instant>,
}

/// The permission for one request to be in flight. Dropping it lets the next request start.
pub struct RequestSlot {
    queue: Arc<Queue>,
    round: u64,
    is_counted: bool,
    /// What the [`Pace`] knows it by.
    number: u64,
    response: Option<Response>,
}

/// Takes a request out of the queue, also if it is cancelled.
struct Waiting<'a>(&'a Queue, (Priority, u64));

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.change(|state| state.waiting.remove(&self.1));
    }
}

impl Queue {
    /// Waits until a request of about `tokens` may leave, with at most `most` in flight.
    pub async fn enter(self: Arc<Self>, priority: Priority, tokens: u64, most: usize) -> RequestSlot {
        let woken = Arc::new(Notify::new());
        let waiting = self.change(|state| {
            if state.most != most {
                (state.most, state.allowed) = (most, most as f64);
            }
            state.arrivals += 1;
            state.waiting.insert((priority, state.arrivals), woken.clone());
            Waiting(&self, (priority, state.arrivals))
        });
        loop {
            let earliest = {
                let (mut state, now) = (self.0.lock(), Instant::now());
                let is_next = state.waiting.keys().next() == Some(&waiting.1);
                let is_counted = priority != Priority::User;
                let has_slot = is_next && (!is_counted || state.in_flight < state.allowed as usize);
                let earliest = state.pace.earliest(tokens, now).filter(|_| has_slot);
                if earliest == Some(now) {
                    let number = state.pace.send(tokens, now);
                    if is_counted {
                        (state.in_flight, state.last_counted) = (state.in_flight + 1, Some(now));
                    }
                    return RequestSlot {
                        queue: self.clone(),
                        round: state.round,
                        is_counted,
                        number,
                        response: None,
                    };
                }
                earliest
            };
            match earliest {
                Some(at) => drop(tokio::time::timeout_at(at, woken.notified()).await),
                None => woken.notified().await,
            }
        }
    }

    /// Lets a request of the user's conversation leave at once, even during a pause.
    pub fn pass(self: Arc<Self>, tokens: u64) -> RequestSlot {
        let number = self.0.lock().pace.count(tokens, Instant::now());
        RequestSlot { queue: self, round: u64::MAX, is_counted: false, number, response: None }
    }

    /// Why the provider would keep a request of about `tokens` waiting now, if it would.
    pub fn reason(&self, tokens: u64) -> Option<&'static str> {
        self.0.lock().pace.reason(tokens, Instant::now())
    }

    /// Whether children use the provider, or have done so lately.
    pub fn is_busy(&self) -> bool {
        let state = self.0.lock();
        !state.waiting.is_empty() || state.last_counted.is_some_and(|at| at.elapsed() < RECENT)
    }

    /// Lets the first request look again afterwards.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.lock();
        let changed = change(&mut state);
        if let Some(first) = state.waiting.values().next() {
            first.notify_one();
        }
        changed
    }
}

impl RequestSlot {
    /// Notes a response that accepts the request. One that refuses it counts when the slot is dropped.
    pub fn responded(&mut self, response: Response) {
        if response.status < 300 && !self.is_accepted() {
            self.queue.change(|state| state.pace.answered(self.number, &response, Instant::now()));
            self.response = Some(response);
        } else if self.response.is_none() {
            self.response = Some(response);
        }
    }

    /// The status of the response, if one was reported.
    pub fn status(&self) -> Option<u16> {
        self.response.as_ref().map(|response| response.status)
    }

    /// How long the queue stays paused.
    pub fn pause_left(&self) -> Duration {
        self.queue.0.lock().pace.pause_left(Instant::now())
    }

    fn is_accepted(&self) -> bool {
        self.response.as_ref().is_some_and(|response| response.status < 300)
    }

    pub fn succeeded(&self) {
        self.queue.change(|state| {
            state.pace.succeeded();
            state.allowed = (state.allowed + RECOVERY).min(state.most as f64);
        });
    }

    pub fn timed_out(&self) {
        self.queue.change(|state| {
            if state.round == self.round {
                state.round += 1;
                state.allowed = (state.allowed * BACK_OFF).max(1.0);
            }
        });
    }

    /// What the `error` of a request says of the provider's limits, if the model has written nothing.
    pub fn pushback(&self, error: &str) -> Option<Pushback> {
        self.response.clone().unwrap_or_default().pushback(error)
    }

    /// Pauses the queue. Says whether the request should wait and go again.
    pub fn refused(&self, pushback: Pushback, error: &str) -> bool {
        let response = self.response.clone().unwrap_or_default();
        self.queue.change(|state| state.pace.refused(self.number, pushback, &response, error, Instant::now()))
    }
}

impl Drop for RequestSlot {
    fn drop(&mut self) {
        let unaccepted = (!self.is_accepted()).then(|| self.response.take().unwrap_or_default());
        self.queue.change(|state| {
            unaccepted.inspect(|response| state.pace.answered(self.number, response, Instant::now()));
            state.in_flight -= usize::from(self.is_counted);
        });
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn take_all(queue: &Arc<Queue>) -> Vec<RequestSlot> {
        std::iter::from_fn(|| queue.clone().enter(Priority::New, 1, 10).now_or_never()).collect()
    }

    #[test]
    fn backs_off_once_for_a_burst_of_time_outs_and_recovers() {
        let queue = Arc::default();
        take_all(&queue).iter().for_each(RequestSlot::timed_out);
        assert_eq!(take_all(&queue).len(), 7);
        for _ in 0..3 {
            take_all(&queue).iter().for_each(RequestSlot::succeeded);
        }
        assert_eq!(take_all(&queue).len(), 10);
    }

    #[test]
    fn a_child_that_has_begun_goes_before_a_new_one() {
        let queue = Arc::default();
        let mut taken = take_all(&queue);
        let mut waiting = [Priority::New, Priority::Begun].map(|it| queue.clone().enter(it, 1, 10).boxed());
        assert!(waiting.iter_mut().all(|request| request.now_or_never().is_none()));
        taken.pop();
        assert_eq!(waiting.each_mut().map(|request| request.now_or_never().is_some()), [false, true]);
    }
}
