//! Gives each model request of a child a slot with its provider, reserves its cost, and settles that afterwards.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedSemaphorePermit;

use super::host::{Command, Host, Stop};
use super::outcome::Failure;
use super::{Config, Node, Recorder, Scope};
use crate::base::fault::Fault;
use crate::base::launch::PI_PACKAGE;
use crate::base::money::Usd;
use crate::base::record::{Event, Totals};
use crate::base::spend::Spend;
use crate::budget::{
    Account, Billing, Ledger, PerLimit, Priority, Pushback, Queue, Refusal, Request, RequestSlot,
    Reservation, Response, Usage, WINDOW_MARGIN,
};
use crate::store::SharedBudget;

/// An answer with less room than this is not worth its input.
const LEAST_OUTPUT: u64 = 256;

pub struct Meter {
    pub ledger: Arc<Ledger>,
    config: Arc<Config>,
    host: Arc<dyn Host>,
    recorder: Arc<Recorder>,
    state: State,
}

#[derive(Default)]
struct State {
    queues: Mutex<HashMap<String, Arc<Queue>>>,
    open: Mutex<HashMap<u32, OpenRequest>>,
    numbered: AtomicU32,
    /// Usage that Pi's totals do not have yet, by provider and model.
    unreported: Mutex<HashMap<(String, String), Usage>>,
    /// One question at a time; the count tells those in line that one was answered.
    asking: tokio::sync::Mutex<()>,
    answered: AtomicU64,
    /// Set once Pi is found to work in a way that could let a request bypass the meter.
    unsupported: OnceLock<Fault>,
}

struct OpenRequest {
    node: Arc<Node>,
    request: Request,
    reservation: Reservation,
    slot: RequestSlot,
    _lowered: Vec<OwnedSemaphorePermit>,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub enum Permit {
    Granted { id: u32, cap: u64 },
    Refused { refusal: String },
}

/// How a request went. The default is one of which nothing is known.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Settlement {
    pub usage: Usage,
    pub stop: Stop,
    pub error: Option<String>,
    /// Whether the provider began to answer.
    pub streamed: bool,
    /// Whether the model wrote anything.
    pub wrote: bool,
    /// The size of what it wrote.
    pub bytes: u64,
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

fn timed_out(error: Option<&str>) -> bool {
    let error = error.unwrap_or_default().to_lowercase();
    error.contains("timed out") || error.contains("timeout")
}

impl OpenRequest {
    /// What the provider reported, and an upper bound of what it may bill beyond that.
    fn spend(&self, settlement: &Settlement) -> Spend {
        let Settlement { usage, stop, streamed, .. } = *settlement;
        let quote = &self.reservation.quote;
        let whole = matches!(stop, Stop::Done | Stop::Length);
        let rejected =
            !whole && !streamed && stop != Stop::Aborted && !timed_out(settlement.error.as_deref());
        let (reported, cost) = (usage.tokens() > 0, usage.cost.total);
        if rejected && !reported {
            return Spend::default();
        }
        let hidden_thinking = self.request.thinking_tokens() > 0;
        let output = if whole && !hidden_thinking {
            settlement.bytes.min(self.reservation.cap)
        } else {
            self.reservation.cap
        };
        let (most, most_tokens) = match reported {
            true if whole || stop == Stop::Overflow => (cost, usage.uncached()),
            _ => (quote.cost(output).max(cost), quote.tokens(output).max(usage.uncached())),
        };
        let unpriced = quote.billing == Billing::Unpriced && cost == Usd::ZERO;
        Spend {
            usd: cost,
            notional_usd: if quote.billing == Billing::Subscription { cost } else { Usd::ZERO },
            estimated_usd: Usd(most.0 - cost.0),
            tokens: usage.tokens(),
            counted_tokens: most_tokens,
            requests: 1,
            unknown: u64::from(unpriced || most > cost),
        }
    }

    /// Whether a higher cap could let a cut-off answer finish.
    fn worth_raising(&self, settlement: &Settlement) -> bool {
        let (cap, usage) = (self.reservation.cap, settlement.usage);
        let window_is_full =
            usage.tokens() - usage.output + cap + WINDOW_MARGIN >= self.request.model.window();
        settlement.stop == Stop::Length
            && self.request.is_cappable()
            && cap < self.request.ceiling()
            && !window_is_full
    }
}

impl Meter {
    pub(super) fn new(config: Arc<Config>, host: Arc<dyn Host>, recorder: Arc<Recorder>) -> Self {
        let shared = config.launch.shared_budget.clone();
        let shared = shared.map(|name| SharedBudget::new(&config.home, name, config.run.clone()));
        let (ledger, Totals { spend, calls, agents, .. }) =
            (Ledger::new(&config.settings(), shared), recorder.totals());
        ledger.carry_over(PerLimit { calls, agents, ..spend.counted() });
        Self { ledger, config, host, recorder, state: State::default() }
    }

    pub fn account_of(&self, agent: &Node) -> Arc<Account> {
        agent.scope.account.clone().unwrap_or_else(|| self.ledger.account())
    }

    /// Counts one more child or piece against the limits, or refuses it.
    pub async fn count_child(
        &self,
        account: &Account,
        scope: &Scope,
        has_tools: bool,
    ) -> Result<(), Failure> {
        let admit = || std::future::ready(self.ledger.admit(account, has_tools));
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
        self.unsupported().or(self.config.settings_error.as_ref()).cloned().map_or(Ok(()), Err)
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
            self.may_send()?;
            let mut lowered = Vec::new();
            for slots in &node.tool_set.requests.slots {
                lowered.extend(node.scope.within(slots.clone().acquire_owned()).await?);
            }
            let (reservation, slot) =
                node.scope.within(self.wait_for_room(&node, &request, outgrown)).await??;
            let (id, cap) = (self.state.numbered.fetch_add(1, Ordering::Relaxed), reservation.cap);
            let open = OpenRequest { node, request, reservation, slot, _lowered: lowered };
            self.state.open.lock().insert(id, open);
            Ok(Permit::Granted { id, cap })
        };
        granted
            .await
            .unwrap_or_else(|failure: Failure| Permit::Refused { refusal: failure.fault.to_string() })
    }

    async fn wait_for_room(
        &self,
        node: &Node,
        request: &Request,
        outgrown: Option<u64>,
    ) -> Result<(Reservation, RequestSlot), Failure> {
        let settings = self.config.settings();
        let most = request.slots.unwrap_or(usize::MAX).clamp(1, settings.concurrency);
        let provider = request.model.provider.clone();
        let (queue, tokens) =
            (self.state.queues.lock().entry(provider).or_default().clone(), request.likely_tokens());
        let priority = match request.counted_tokens {
            _ if node.is_top() => Priority::TopAgent,
            0 => Priority::New,
            _ => Priority::Begun,
        };
        let waits =
            queue.reason(tokens).map(|reason| format!("waits for {}: {reason}", request.model.provider));
        waits.iter().for_each(|text| node.record.lock().activity = Some(text.clone()));
        let slot = queue.enter(priority, tokens, most).await;
        node.record.lock().activity.take_if(|text| waits.as_ref() == Some(text));
        let quote = match outgrown {
            Some(cap) => {
                node.raised_cap.fetch_max(cap * 4, Ordering::Relaxed);
                request.quote(cap * 4, cap * 2)
            }
            None => {
                let most = node.tool_set.requests.max_output.unwrap_or(usize::MAX).min(settings.max_output);
                request.quote(node.raised_cap.load(Ordering::Relaxed).max(most as u64), LEAST_OUTPUT)
            }
        };
        let account = self.account_of(node);
        let reservation = self.with_consent(&account, || self.ledger.reserve(&account, quote)).await;
        let explain = |refusal| match request.model.is_crowded_by(request.bytes as usize / 2) {
            true => Fault::new(format!(
                "The request has {} bytes, which do not fit the window of {}",
                request.bytes,
                request.model.name()
            ))
            .with_fix("Put the long text in a file, and name that in the prompt.")
            .into(),
            false => Failure::limit(refusal),
        };
        Ok((reservation.map_err(explain)?, slot))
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
            Some((pushback, error)) => return open.slot.refused(pushback, error).then_some(Sequel::Wait),
            None if timed_out(settlement.error.as_deref()) => open.slot.timed_out(),
            None if settlement.stop == Stop::Done => open.slot.succeeded(),
            None => {}
        }
        let (spend, model) = (open.spend(settlement), &open.request.model);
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
                let question = Command::Confirm { title, message: format!("{exceeded}.") };
                let agreed = self.host.ask(question).await.unwrap_or(false);
                self.ledger.raise(account, exceeded.limit, agreed.then_some(more));
                self.state.answered.fetch_add(1, Ordering::SeqCst);
            }
        }
    }
}

/// Says that Pi of this version differs from the one that the tests run against, and how.
pub(super) fn unsupported_pi(version: &str, cause: &str) -> Fault {
    let manifest: serde_json::Value =
        serde_json::from_str(include_str!("../../package.json")).unwrap_or_default();
    let tested = manifest["devDependencies"][PI_PACKAGE].as_str().unwrap_or_default();
    Fault::new(format!(
        "Pi {version} is not as pi-recursive {} expects ({cause}). Limits and gates might not hold, so \
         nothing is delegated and no bounded run goes on",
        env!("CARGO_PKG_VERSION")
    ))
    .with_fix(format!("Update pi-recursive, or run `npm install -g {PI_PACKAGE}@{tested}`."))
}
