//! Makes requests that begin with the same text pay for that text once.
//!
//! A provider's prompt cache can be read only once the answer to the request that wrote it has begun. So the
//! first request with a [`Prefix`] leaves alone, and the others wait for its answer to begin.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::{Model, Request, Usage};

/// How long providers keep a cache entry that is not read, at least.
const LIFETIME: Duration = Duration::from_secs(5 * 60);
/// Providers cache no shorter prefix.
const LEAST_TOKENS: u64 = 1024;
/// A request waits for one second for each tenth of a cent that it saves, up to `LONGEST_WAIT`.
const SECONDS_PER_DOLLAR: f64 = 1000.0;
const LONGEST_WAIT: f64 = 30.0;
/// An answer seldom begins sooner, so a shorter wait would save nothing.
const SHORTEST_WAIT: f64 = 0.5;

#[derive(Default)]
pub struct Prefixes {
    by_hash: Mutex<HashMap<blake3::Hash, Arc<Entry>>>,
    /// The models that have reported cached tokens.
    caching: Mutex<HashSet<String>>,
}

struct Entry {
    state: watch::Sender<State>,
    /// When a request last began with this text, whether or not it was cached.
    used: Mutex<Option<Instant>>,
    /// The provider's smallest count for such a request.
    tokens: AtomicU64,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Uncached,
    /// The first request waits for its turn, or has left.
    Queued,
    Sent,
    Cached(Instant),
}

/// One child's or map's use of a text with which the requests of others may begin too.
#[derive(Clone)]
pub struct Prefix {
    entry: Arc<Entry>,
    /// How much of the request's last message belongs to it.
    pub message_bytes: u64,
    /// Whether all before that message is in the cache already, as a fork's conversation is.
    pub follows_cached: bool,
    /// Whether its user sends it more than once, as a map does.
    pub is_repeated: bool,
}

/// A request that puts its prefix into the cache. If it is dropped before its answer begins, another takes over.
pub struct CacheWrite {
    entry: Arc<Entry>,
    is_first: bool,
}

impl Entry {
    fn is_recent(&self) -> bool {
        self.used.lock().is_some_and(|at| at.elapsed() < LIFETIME)
    }
}

impl Prefixes {
    /// `parts` are all that makes the text what it is, besides the model.
    pub fn join(&self, model: &Model, parts: &[&str]) -> Prefix {
        let mut hasher = blake3::Hasher::new();
        for part in [&*model.provider, &model.id, &model.thinking].iter().chain(parts) {
            hasher.update(part.as_bytes()).update(&[0xFF]);
        }
        let mut entries = self.by_hash.lock();
        if entries.len() == entries.capacity() {
            entries.retain(|_, entry| Arc::strong_count(entry) > 1 || entry.is_recent());
        }
        let entry = entries.entry(hasher.finalize()).or_insert_with(|| {
            let state = watch::Sender::new(State::Uncached);
            Arc::new(Entry { state, used: Mutex::default(), tokens: u64::MAX.into() })
        });
        Prefix { entry: entry.clone(), message_bytes: 0, follows_cached: false, is_repeated: false }
    }

    pub fn note_usage(&self, model: &Model, usage: &Usage) {
        if usage.cache_read + usage.cache_write > 0 {
            self.caching.lock().insert(model.name());
        }
    }

    /// Waits until `prefix` is cached, if that is worth the wait, or until this request is the one to cache it.
    pub async fn wait(&self, prefix: &Prefix, request: &Request) -> CacheWrite {
        let (model, entry) = (&request.model, prefix.entry.clone());
        // The prices of a server that the user has added do not show that it caches.
        let caches = model.price_sources.built_in_provider
            || model.api == "anthropic-messages"
            || self.caching.lock().contains(&model.name());
        let saving = model.cache_saving(prefix.likely_tokens(request)).dollars();
        let patience = if caches { (saving * SECONDS_PER_DOLLAR).min(LONGEST_WAIT) } else { 0.0 };
        let mut states = entry.state.subscribe();
        if patience < SHORTEST_WAIT {
            return CacheWrite { entry, is_first: false };
        }
        loop {
            let mut found = State::Uncached;
            entry.state.send_if_modified(|state| {
                found = match *state {
                    State::Cached(at) if at.elapsed() >= LIFETIME => State::Uncached,
                    other => other,
                };
                *state = if found == State::Uncached { State::Queued } else { found };
                false
            });
            let changed = async { drop(states.wait_for(|state| *state != found).await) };
            match found {
                State::Uncached => return CacheWrite { entry, is_first: true },
                State::Queued => changed.await,
                State::Sent
                    if tokio::time::timeout(Duration::from_secs_f64(patience), changed).await.is_ok() => {}
                State::Sent | State::Cached(_) => break,
            }
        }
        CacheWrite { entry, is_first: false }
    }
}

impl Prefix {
    fn rest_bytes(&self, request: &Request) -> u64 {
        request.last_bytes.saturating_sub(self.message_bytes)
    }

    /// About how many of the request's tokens would be paid for again if this were not cached.
    fn likely_tokens(&self, request: &Request) -> u64 {
        match self.follows_cached {
            true => self.message_bytes / 4,
            false => request.likely_tokens().saturating_sub(self.rest_bytes(request) / 4),
        }
    }

    /// Whether a cache entry for it would be read. Its table holds it too, and so does the caller's copy.
    pub fn is_shared(&self, request: &Request) -> bool {
        let has_others = self.is_repeated || Arc::strong_count(&self.entry) > 2 || self.entry.is_recent();
        has_others && self.likely_tokens(request) >= LEAST_TOKENS
    }

    /// A bound of the request's tokens, from the provider's count of an earlier request with this prefix.
    pub fn known_tokens(&self, request: &Request) -> u64 {
        self.entry.tokens.load(Ordering::Relaxed).saturating_add(self.rest_bytes(request))
    }

    /// The provider has counted `tokens` for the input of a request with this prefix.
    pub fn note_count(&self, tokens: u64) {
        self.entry.tokens.fetch_min(tokens, Ordering::Relaxed);
    }

    pub fn note_use(&self) {
        *self.entry.used.lock() = Some(Instant::now());
    }
}

impl CacheWrite {
    pub fn sent(&self) {
        if self.is_first {
            self.entry.state.send_replace(State::Sent);
        }
    }

    pub fn answer_began(self) {
        self.entry.state.send_replace(State::Cached(Instant::now()));
    }
}

impl Drop for CacheWrite {
    fn drop(&mut self) {
        if self.is_first && !matches!(*self.entry.state.borrow(), State::Cached(_)) {
            self.entry.state.send_replace(State::Uncached);
        }
    }
}
