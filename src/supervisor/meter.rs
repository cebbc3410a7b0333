//! The one meter that every child's model request passes: a slot with its provider, a reservation
//! against the limits, and a settlement when it is over.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedSemaphorePermit;

use super::outcome::Failure;
use super::{Node, Supervisor};
use crate::doctor;
use crate::fault::Fault;
use crate::host::{Command, Stop};
use crate::ids::ChildId;
use crate::ledger::{Account, Ledger, Refusal, Reservation, Slot, Throttle};
use crate::model::{Billing, Request, Usage, WINDOW_MARGIN};
use crate::money::Usd;
use crate::record::Event;
use crate::spend::Spend;

/// An answer with less room than this is not worth its input.
const LEAST_OUTPUT: u64 = 256;

#[derive(Default)]
pub struct Meter {
    throttles: Mutex<HashMap<String, Arc<Throttle>>>,
    open: Mutex<HashMap<u32, Open>>,
    numbered: AtomicU32,
    /// Usage that Pi's totals do not have yet, by provider and model.
    unreported: Mutex<HashMap<(String, String), Usage>>,
    /// One question at a time; the count tells those in line that one was answered.
    asking: tokio::sync::Mutex<()>,
    answered: AtomicU64,
    /// Set once Pi is found to work in a way that could let a request pass the meter by.
    distrust: OnceLock<Fault>,
}

struct Open {
    node: Arc<Node>,
    request: Request,
    reservation: Reservation,
    slot: Slot,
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
    /// The size of what it wrote.
    pub bytes: u64,
}

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ModelUsage {
    pub provider: String,
    pub model: String,
    pub usage: Usage,
}

fn mentions(error: Option<&str>, signs: &[&str]) -> bool {
    let error = error.unwrap_or_default().to_lowercase();
    signs.iter().any(|sign| error.contains(sign))
}

fn timed_out(error: Option<&str>) -> bool {
    mentions(error, &["timed out", "timeout"])
}

/// Whether the error says that the provider is getting too many requests.
pub fn pushes_back(error: Option<&str>) -> bool {
    mentions(error, &["429", "rate limit", "rate_limit", "too many requests", "overloaded", "throttl"])
        || timed_out(error)
}

impl Open {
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
        let hidden_thinking = self.request.thinking_tokens > 0;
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

impl Supervisor {
    /// Refuses if the settings are bad, or if Pi could pass the meter by.
    pub(super) fn may_send(&self) -> Result<(), Fault> {
        self.distrusted().or(self.broken.as_ref()).cloned().map_or(Ok(()), Err)
    }

    pub(super) fn distrusted(&self) -> Option<&Fault> {
        self.meter.distrust.get()
    }

    /// Ends all delegation, because Pi of this version is not as expected. The first call gives the message.
    pub fn distrust(&self, version: &str, cause: &str) -> Option<String> {
        let fault = doctor::unsupported_pi(version, cause);
        self.meter.distrust.set(fault.clone()).ok()?;
        self.tree.lock().live().for_each(|node| node.fail(fault.clone()));
        Some(fault.to_string())
    }

    /// Waits until the request may leave. `outgrown` is the cap that cut off its last attempt.
    pub async fn reserve(self: Arc<Self>, agent: ChildId, request: Request, outgrown: Option<u64>) -> Permit {
        let granted = async {
            let node = self.node(&agent)?;
            self.may_send()?;
            let mut lowered = Vec::new();
            for slots in &node.loadout.requests.slots {
                lowered.extend(node.scope.within(slots.clone().acquire_owned()).await?);
            }
            let (reservation, slot) =
                node.scope.within(self.wait_for_room(&node, &request, outgrown)).await??;
            let (id, cap) = (self.meter.numbered.fetch_add(1, Ordering::Relaxed), reservation.cap);
            self.meter.open.lock().insert(id, Open { node, request, reservation, slot, _lowered: lowered });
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
    ) -> Result<(Reservation, Slot), Failure> {
        let settings = self.settings();
        let most = request.slots.unwrap_or(usize::MAX).clamp(1, settings.concurrency);
        let throttle = self
            .meter
            .throttles
            .lock()
            .entry(request.model.provider.clone())
            .or_insert_with(|| Throttle::new(most))
            .clone();
        let slot = throttle.enter(most).await;
        let quote = match outgrown {
            Some(cap) => request.quote(cap * 4, cap * 2),
            None => {
                let most = node.loadout.requests.max_output.unwrap_or(usize::MAX).min(settings.max_output);
                request.quote(most as u64, LEAST_OUTPUT)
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

    /// Books a finished request. Returns its cap if it should be tried again with a higher one.
    pub fn settle(self: &Arc<Self>, id: u32, settlement: &Settlement) -> Option<u64> {
        let open = self.meter.open.lock().remove(&id)?;
        let (spend, model) = (open.spend(settlement), &open.request.model);
        let outgrown = open.worth_raising(settlement).then_some(open.reservation.cap);
        if pushes_back(settlement.error.as_deref()) {
            open.slot.pushed_back();
        } else if settlement.stop == Stop::Done {
            open.slot.succeeded();
        }
        // Pi counts the top agent's answers itself, but never sees an attempt that is thrown away.
        if (!open.node.is_top() || outgrown.is_some()) && (spend.tokens > 0 || spend.usd > Usd::ZERO) {
            self.meter
                .unreported
                .lock()
                .entry((model.provider.clone(), model.id.clone()))
                .or_default()
                .add(&settlement.usage);
        }
        if spend.requests > 0 {
            open.node.lineage().for_each(|node| node.record.lock().spend.add(&spend));
            self.totals.lock().spend.add(&spend);
            self.emit(Event::Spent { child: open.node.child_id(), model: model.name(), spend });
        }
        open.reservation.settle(&spend);
        outgrown
    }

    /// The usage to add to Pi's totals. Each part is handed out once.
    pub fn take_usage(&self) -> Vec<ModelUsage> {
        let unreported = std::mem::take(&mut *self.meter.unreported.lock());
        unreported
            .into_iter()
            .map(|((provider, model), usage)| ModelUsage { provider, model, usage })
            .collect()
    }

    /// Repeats `attempt` for as long as it meets a default limit that the user agrees to raise.
    pub(super) async fn with_consent<T, F>(
        &self,
        account: &Account,
        attempt: impl Fn() -> F,
    ) -> Result<T, Refusal>
    where
        F: Future<Output = Result<T, Refusal>>,
    {
        loop {
            let answered = self.meter.answered.load(Ordering::SeqCst);
            let exceeded = match attempt().await {
                Err(Refusal::Exceeded(exceeded))
                    if self.session.has_ui && Ledger::may_raise(account, &exceeded) =>
                {
                    exceeded
                }
                settled => return settled,
            };
            let _asking = self.meter.asking.lock().await;
            if self.meter.answered.load(Ordering::SeqCst) == answered {
                // A map's estimate errs low, and the question should not come again halfway.
                let more = exceeded.limit.default_cap().unwrap_or_default().max(exceeded.needed / 2 * 3);
                let title = format!("Allow children another {}?", exceeded.limit.show(more));
                let agreed = self
                    .ask(Command::Confirm { title, message: format!("{exceeded}.") })
                    .await
                    .unwrap_or(false);
                self.ledger.raise(account, exceeded.limit, agreed.then_some(more));
                self.meter.answered.fetch_add(1, Ordering::SeqCst);
            }
        }
    }
}
