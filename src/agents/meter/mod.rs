//! Gives each model request of a child a slot with its provider, reserves its cost, and settles that afterwards.

mod open_request;
mod pause_file;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::OptionFuture;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

pub use self::open_request::Settlement;
use self::open_request::{OpenRequest, timed_out};
use self::pause_file::PauseFile;
use super::host::{Command, Host, Stop};
use super::outcome::Failure;
use super::{Config, Node, Recorder, Scope};
use crate::base::fault::Fault;
use crate::base::launch::PI_PACKAGE;
use crate::base::money::Usd;
use crate::base::record::{Access, Event, Totals};
use crate::budget::{
    Account, Ledger, Limit, OutputCaps, PerLimit, Prefixes, Priority, Pushback, Queue, Refusal, Request,
    RequestSlot, Response, Saved, Usage, chosen_caps,
};
use crate::store::{BalanceFile, SharedBudget};

/// An answer with less room than this is not worth its input.
const LEAST_OUTPUT: u64 = 256;
/// The room that is taken to be enough for an answer until one has been seen.
const FIRST_OUTPUT: u64 = 1024;
/// A longer pause, like an outage, is not one that children have caused, so the user gets Pi's own error.
const LONGEST_USER_WAIT: Duration = Duration::from_secs(120);
/// A shorter wait for the provider is not shown.
const SHOWN_WAIT: Duration = Duration::from_millis(200);

pub struct Meter {
    pub ledger: Arc<Ledger>,
    pub prefixes: Prefixes,
    config: Arc<Config>,
    host: Arc<dyn Host>,
    recorder: Arc<Recorder>,
    /// Set if the user has set limits, and what the session used before cannot be read.
    unknown_balance: Option<Fault>,
    pauses: Option<PauseFile>,
    state: State,
}

#[derive(Default)]
struct State {
    queues: Mutex<HashMap<String, Arc<Queue>>>,
    open: Mutex<HashMap<u32, OpenRequest>>,
    numbered: AtomicU32,
    /// The user's conversation waits for the provider only after it has been refused itself.
    is_user_refused: AtomicBool,
    /// The tokens of the longest recent answer, or 0.
    longest_answer: AtomicU64,
    /// By model, the most tokens a second that it has written.
    speeds: Mutex<HashMap<String, f64>>,
    /// Usage that Pi's totals do not have yet, by provider and model.
    unreported: Mutex<HashMap<(String, String), Usage>>,
    /// One question at a time; the count tells those in line that one was answered.
    asking: tokio::sync::Mutex<()>,
    answered: AtomicU64,
    /// Set once Pi is found to work in a way that could let a request bypass the meter.
    unsupported: OnceLock<Fault>,
}

/// Where a request asks the provider to end an entry of its prompt cache.
#[derive(Debug, Clone, Copy, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct CacheMarks {
    /// After the text that it shares with other requests.
    pub shared: bool,
    /// After its last message, as Pi does.
    pub end: bool,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub enum Permit {
    /// The user's own conversation gets no cap.
    Granted {
        id: u32,
        cap: Option<u64>,
        cache: CacheMarks,
    },
    Refused {
        refusal: String,
    },
}

/// What follows a request that did not simply end.
#[derive(Debug, Serialize)]
#[serde(tag = "do", rename_all = "camelCase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub enum Sequel {
    /// The provider has refused for now. The request goes again, after its wait in the queue.
    Wait,
    /// The answer was cut off at `cap`. The request goes again, with a higher one.
    Raise { cap: u64 },
    /// The provider's limit on tokens is below this request, which counts as an overflow.
    Overflow,
}

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ModelUsage {
    pub provider: String,
    pub model: String,
    pub usage: Usage,
}

impl Meter {
    pub(super) fn new(config: Arc<Config>, host: Arc<dyn Host>, recorder: Arc<Recorder>) -> Self {
        let (settings, file) = (config.settings(), BalanceFile::new(&config.home, &config.run));
        let in_file = config.session.continued.then(|| file.read()).flatten();
        let saved = match config.launch.shared_budget.clone() {
            Some(name) => Saved::Shared(SharedBudget::new(&config.home, name, config.run.clone()).into()),
            None if config.session.session_file.is_some() => Saved::InFile(file.into()),
            None => Saved::No,
        };
        let (ledger, Totals { spend, calls, agents, .. }) =
            (Ledger::new(&settings, saved), recorder.totals());
        let in_store = PerLimit { calls, agents, ..spend.counted() };
        ledger.carry_over(PerLimit::each(|limit| in_store[limit].max(in_file.unwrap_or_default()[limit])));
        let is_needed = in_file.is_none() && chosen_caps(&settings) != PerLimit::default();
        let unknown_balance = recorder.unread.as_ref().filter(|_| is_needed).map(|fault| {
            Fault::new(format!(
                "What this session has used of its limits cannot be read, so nothing is delegated. {fault}"
            ))
            .with_fix("Then run /reload, or start a new session.")
        });
        let pauses = config.launch.pauses.clone().map(PauseFile::new);
        let (prefixes, state) = Default::default();
        Self { ledger, prefixes, config, host, recorder, unknown_balance, pauses, state }
    }

    pub fn account_of(&self, agent: &Node) -> Arc<Account> {
        agent.scope.account.clone().unwrap_or_else(|| self.ledger.account())
    }

    /// Counts one more child or piece against the limits, or refuses it.
    pub async fn count_child(
        &self,
        account: &Arc<Account>,
        scope: &Scope,
        has_tools: bool,
    ) -> Result<(), Failure> {
        let admit = || self.ledger.admit(account, has_tools);
        scope.within(self.with_consent(account, admit)).await?.map_err(Failure::limit)?;
        self.recorder.count(|totals| {
            (totals.calls, totals.agents) = (totals.calls + 1, totals.agents + u64::from(has_tools))
        });
        Ok(())
    }

    /// Refuses every later request. Says whether this is the first such call.
    pub(super) fn refuse_all(&self, fault: Fault) -> bool {
        self.state.unsupported.set(fault).is_ok()
    }

    /// Refuses if the settings are bad, or if Pi could bypass the meter.
    pub fn may_send(&self) -> Result<(), Fault> {
        self.unsupported()
            .or(self.config.settings_error.as_ref())
            .or(self.unknown_balance.as_ref())
            .cloned()
            .map_or(Ok(()), Err)
    }

    pub fn unsupported(&self) -> Option<&Fault> {
        self.state.unsupported.get()
    }

    /// Waits until the request may leave. `outgrown` is the cap that cut off its last attempt.
    pub async fn reserve(
        &self,
        node: Result<Arc<Node>, Fault>,
        request: Request,
        outgrown: Option<u64>,
    ) -> Permit {
        let granted = async {
            let node = node?;
            let (open, cache) = node.scope.within(Box::pin(self.open(&node, request, outgrown))).await??;
            let id = self.state.numbered.fetch_add(1, Ordering::Relaxed);
            let cap = self.is_counted(&node).then_some(open.reservation.cap);
            self.state.open.lock().insert(id, open);
            Ok(Permit::Granted { id, cap, cache })
        };
        granted
            .await
            .unwrap_or_else(|failure: Failure| Permit::Refused { refusal: failure.fault.to_string() })
    }

    /// The user's own conversation only passes the provider's queue.
    fn is_counted(&self, node: &Node) -> bool {
        !node.is_top() || self.config.launch.run.is_some()
    }

    /// Whether a child should use its next request to sum up, because few more would fit.
    pub(super) fn is_short_of_budget(&self, node: &Node) -> bool {
        let (Usd(bound), Usd(cost)) = *node.last_request.lock();
        let for_all = (2 * cost).saturating_mul(self.ledger.expected());
        let left = self.account_of(node).left(Limit::Budget, node.model.billing());
        left.is_some_and(|(left, cap)| left < for_all.min(cap / 4).max(bound + bound / 8 + cost))
    }

    pub fn is_busy(&self, provider: &str) -> bool {
        self.state.queues.lock().get(provider).is_some_and(|queue| queue.is_busy())
    }

    /// Waits for a sibling to fill the cache, then for the provider, and then for room in the budget.
    async fn open(
        &self,
        node: &Arc<Node>,
        request: Request,
        outgrown: Option<u64>,
    ) -> Result<(OpenRequest, CacheMarks), Failure> {
        let is_counted = self.is_counted(node);
        if is_counted {
            self.may_send()?;
        }
        let shared = node.prefixes.lock().iter().find(|prefix| prefix.is_shared(&request)).cloned();
        let cache_write =
            OptionFuture::from(shared.as_ref().map(|it| self.prefixes.wait(it, &request))).await;
        let mut lowered = Vec::new();
        for slots in &node.tool_set.requests.slots {
            lowered.extend(slots.clone().acquire_owned().await);
        }
        let slot = self.wait_for_provider(node, &request).await;
        let end = node.reads_cache || node.is_top() || !request.model.charges_for_cache_writes();
        // While it waits for room, a sibling's answer may show that it needs less.
        let quote = || {
            let known = node.prefixes.lock().iter().map(|prefix| prefix.known_tokens(&request)).min();
            request.quote(self.output_caps(node, outgrown), known)
        };
        let account = if is_counted { self.account_of(node) } else { Account::detached() };
        let concurrency = self.config.settings().concurrency;
        let reservation =
            self.with_consent(&account, || self.ledger.reserve(&account, quote, concurrency)).await;
        let reservation = reservation.map_err(|refusal| explain(refusal, &request))?;
        cache_write.iter().for_each(|write| write.sent());
        let (node, sent, cache) =
            (node.clone(), Instant::now(), CacheMarks { shared: shared.is_some(), end });
        let open = OpenRequest {
            node,
            request,
            reservation,
            slot,
            cache_write,
            sent,
            began: None,
            _lowered: lowered,
        };
        Ok((open, cache))
    }

    async fn wait_for_provider(&self, node: &Node, request: &Request) -> RequestSlot {
        let (provider, tokens) = (&request.model.provider, request.likely_tokens());
        if let Some(pauses) = &self.pauses {
            pauses.wait(provider).await;
        }
        let most = request.slots.unwrap_or(usize::MAX).clamp(1, self.config.settings().concurrency);
        let queue = self.state.queues.lock().entry(provider.clone()).or_default().clone();
        let priority = match node.record.lock().spend.requests {
            _ if !self.is_counted(node) => Priority::User,
            _ if node.is_top() => Priority::TopAgent,
            0 => Priority::New,
            _ => Priority::Begun,
        };
        if priority == Priority::User && !self.state.is_user_refused.swap(false, Ordering::Relaxed) {
            return queue.pass(tokens);
        }
        let mut entered = std::pin::pin!(queue.clone().enter(priority, tokens, most));
        // A request that queues behind others may come to wait for the provider only later.
        let mut shown = None;
        let slot = loop {
            if let Ok(slot) = tokio::time::timeout(SHOWN_WAIT, &mut entered).await {
                break slot;
            }
            let Some(reason) = queue.reason(tokens) else { continue };
            let text = format!("waits for {provider}: {reason}");
            if shown.is_none() && priority == Priority::User && self.config.session.has_ui {
                self.host.notify(format!("Your conversation {text}. It goes before the children."));
            }
            node.record.lock().activity = Some(shown.insert(text).clone());
        };
        node.record.lock().activity.take_if(|text| shown.as_ref() == Some(text));
        slot
    }

    fn output_caps(&self, node: &Node, outgrown: Option<u64>) -> OutputCaps {
        let set =
            node.tool_set.requests.max_output.unwrap_or(usize::MAX).min(self.config.settings().max_output);
        let needed = outgrown.map_or(0, |cap| cap * 4);
        let wanted = node.raised_cap.fetch_max(needed, Ordering::Relaxed).max(needed).max(set as u64);
        let enough = match self.state.longest_answer.load(Ordering::Relaxed) {
            // The user watches the top agent write, so it is not cut off for the sake of others.
            _ if node.is_top() => wanted,
            0 => FIRST_OUTPUT,
            // An agent's last answer is often much longer than its tool calls were.
            longest if node.tool_set.access != Access::None => (longest * 2).max(FIRST_OUTPUT / 2),
            longest => longest * 2,
        };
        OutputCaps { wanted, enough: enough.max(needed), least: outgrown.map_or(LEAST_OUTPUT, |cap| cap * 2) }
    }

    /// The model has begun to write. Some providers have counted the input by then.
    pub fn began(&self, id: u32, input_tokens: u64, cached: u64) {
        if let Some(open) = self.state.open.lock().get_mut(&id) {
            open.begin(input_tokens, cached);
        }
    }

    /// The provider has answered a request with a status, and may go on to stream.
    pub fn responded(&self, id: u32, response: Response) {
        if let Some(open) = self.state.open.lock().get_mut(&id) {
            open.slot.responded(response);
        }
    }

    /// Counts the cost of a finished request.
    pub fn settle(&self, id: u32, settlement: &Settlement) -> Option<Sequel> {
        let open = self.state.open.lock().remove(&id)?;
        let error =
            settlement.error.as_deref().filter(|_| !settlement.wrote && settlement.stop != Stop::Aborted);
        // Such a refusal is not billed, even where it comes inside a stream.
        match error.and_then(|error| Some((open.slot.pushback(error)?, error))) {
            Some((Pushback::TooLarge, _)) => return Some(Sequel::Overflow),
            Some((pushback, error)) => {
                let mut goes_again = open.slot.refused(pushback, error);
                if !self.is_counted(&open.node) {
                    goes_again &= pushback != Pushback::Outage && open.slot.pause_left() <= LONGEST_USER_WAIT;
                    self.state.is_user_refused.store(goes_again, Ordering::Relaxed);
                }
                self.pauses
                    .iter()
                    .for_each(|it| it.announce(&open.request.model.provider, open.slot.pause_left()));
                return goes_again.then_some(Sequel::Wait);
            }
            None if timed_out(settlement.error.as_deref()) => open.slot.timed_out(),
            None if settlement.stop == Stop::Done => open.slot.succeeded(),
            None => {}
        }
        if !self.is_counted(&open.node) {
            return None;
        }
        let (model, usage) = (&open.request.model, &settlement.usage);
        self.prefixes.note_usage(model, usage);
        open.note_prefixes(settlement);
        let speed = {
            let mut speeds = self.state.speeds.lock();
            let speed = speeds.entry(model.name()).or_default();
            *speed = speed.max(open.speed(settlement));
            *speed
        };
        if usage.output > 0 && !open.node.is_top() {
            let longest = &self.state.longest_answer;
            longest.store(usage.output.max(longest.load(Ordering::Relaxed) * 7 / 8), Ordering::Relaxed);
        }
        let spend = open.spend(settlement, speed);
        let next = Request { counted_tokens: usage.tokens(), bytes: 0, images: 0, ..open.request.clone() };
        let next = next.quote(open.reservation.quote.caps, None);
        let cost = match usage.cache_read + usage.cache_write {
            0 => spend.usd,
            _ => model.output_cost(usage.output) + model.cached_input_cost(usage.tokens()),
        };
        *open.node.last_request.lock() = (next.cost(next.caps.least), cost);
        let outgrown = open.worth_raising(settlement).then_some(open.reservation.cap);
        // Pi counts the top agent's answers itself, but never sees an attempt that is thrown away.
        if (!open.node.is_top() || outgrown.is_some()) && (spend.tokens > 0 || spend.usd > Usd::ZERO) {
            let key = (model.provider.clone(), model.id.clone());
            self.state.unreported.lock().entry(key).or_default().add(&settlement.usage);
        }
        if spend.requests > 0 {
            open.node.lineage().for_each(|node| node.record.lock().spend.add(&spend));
            self.recorder.count(|totals| totals.spend.add(&spend));
            self.recorder.emit(Event::Spent { child: open.node.child_id(), model: model.name(), spend });
        }
        open.reservation.settle(&spend);
        outgrown.map(|cap| Sequel::Raise { cap })
    }

    /// The usage to add to Pi's totals. Each part is handed out once.
    pub fn take_usage(&self) -> Vec<ModelUsage> {
        let unreported = std::mem::take(&mut *self.state.unreported.lock());
        unreported
            .into_iter()
            .map(|((provider, model), usage)| ModelUsage { provider, model, usage })
            .collect()
    }

    /// Repeats `attempt` for as long as it meets a default limit that the user agrees to raise.
    pub async fn with_consent<T, F>(&self, account: &Account, attempt: impl Fn() -> F) -> Result<T, Refusal>
    where
        F: Future<Output = Result<T, Refusal>>,
    {
        loop {
            let answered = self.state.answered.load(Ordering::SeqCst);
            let exceeded = match attempt().await {
                Err(Refusal::Exceeded(exceeded))
                    if self.config.session.has_ui && Ledger::may_raise(account, &exceeded) =>
                {
                    exceeded
                }
                settled => return settled,
            };
            let _asking = self.state.asking.lock().await;
            if self.state.answered.load(Ordering::SeqCst) == answered {
                // A map's estimate errs low, and the question should not come again halfway.
                let more = exceeded.limit.default_cap().unwrap_or_default().max(exceeded.needed / 2 * 3);
                let title = format!("Allow children another {}?", exceeded.limit.show(more));
                let question =
                    Command::Confirm { agent: super::TOP.into(), title, message: format!("{exceeded}.") };
                let agreed = self.host.ask(question).await.unwrap_or(false);
                self.ledger.raise(account, exceeded.limit, agreed.then_some(more));
                self.state.answered.fetch_add(1, Ordering::SeqCst);
            }
        }
    }
}

fn explain(refusal: Refusal, request: &Request) -> Failure {
    let model = request.model.name();
    if request.model.is_crowded_by(request.bytes as usize / 2) {
        let cause =
            format!("The request has {} bytes, which do not fit the window of {model}", request.bytes);
        return Fault::new(cause)
            .with_fix("Put the long text in a file, and name that in the prompt.")
            .into();
    }
    let mut failure = Failure::limit(refusal);
    if !request.is_cappable() || request.has_unlimited_thinking() {
        let why = format!(
            "The output of {model} cannot be capped, so a request needs room for its longest answer."
        );
        failure.fault = Fault::new(failure.fault.to_string()).with_fix(why);
    }
    failure
}

/// Says that Pi of this version differs from the one that the tests run against, and how.
pub(super) fn unsupported_pi(version: &str, cause: &str) -> Fault {
    let manifest: serde_json::Value =
        serde_json::from_str(include_str!("../../../package.json")).unwrap_or_default();
    let tested = manifest["devDependencies"][PI_PACKAGE].as_str().unwrap_or_default();
    Fault::new(format!(
        "Pi {version} is not as pi-recursive {} expects ({cause}). Limits and gates might not hold, so \
         nothing is delegated and no bounded run goes on",
        env!("CARGO_PKG_VERSION")
    ))
    .with_fix(format!("Update pi-recursive, or run `npm install -g {PI_PACKAGE}@{tested}`."))
}
