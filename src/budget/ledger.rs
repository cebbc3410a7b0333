//! Decides whether a request or a child fits the limits, and counts it against them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::account::{Account, Fit};
use super::limit::{Exceeded, Limit};
use crate::base::fault::Explain;
use crate::base::settings::Settings;
use crate::base::spend::{Balance, PerLimit, Spend};
use crate::budget::{Billing, Quote};
use crate::store::{self, SharedBudget};

/// How often a waiting request looks at what other processes have settled.
const SHARED_POLL: Duration = Duration::from_millis(40);

pub struct Ledger {
    session: Arc<Account>,
    prompt: Mutex<Arc<Account>>,
    /// Locked for each decision and the change of balance that follows it, even if no budget is shared.
    shared: Mutex<Option<SharedBudget>>,
    settled: Notify,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Exceeded(#[from] Exceeded),
    #[error("Budget exceeded: the budget is shared with other runs, and their spend cannot be read")]
    SharedBudget(#[from] store::Error),
}

impl Explain for Refusal {
    fn fix(&self) -> Option<String> {
        match self {
            Self::Exceeded(exceeded) => exceeded.fix(),
            Self::SharedBudget(error) => error.fix(),
        }
    }
}

/// The right to send one request. Dropping it unsettled means that the request never left.
pub struct Reservation {
    ledger: Arc<Ledger>,
    account: Arc<Account>,
    pub quote: Quote,
    /// The output cap that was granted.
    pub cap: u64,
    used: PerLimit<u64>,
}

fn demand(quote: &Quote, cap: u64) -> PerLimit<u64> {
    PerLimit { budget: quote.cost(cap).0, tokens: quote.tokens(cap), calls: 0, agents: 0 }
}

fn default_caps(settings: &Settings) -> PerLimit<Option<u64>> {
    PerLimit::each(|limit| limit.default_cap().filter(|_| limit.chosen(settings).is_none()))
}

/// The caps that the user set.
pub fn chosen_caps(settings: &Settings) -> PerLimit<Option<u64>> {
    PerLimit::each(|limit| limit.chosen(settings).flatten())
}

impl Ledger {
    /// With a `shared` budget, the caps that the user set are shared with the other processes that use it.
    pub fn new(settings: &Settings, shared: Option<SharedBudget>) -> Arc<Self> {
        let session = Account::new(None, chosen_caps(settings), false);
        let prompt = Mutex::new(Account::new(Some(&session), default_caps(settings), true));
        Arc::new(Self { session, prompt, shared: Mutex::new(shared), settled: Notify::new() })
    }

    /// The account for work that the top agent starts now.
    pub fn account(&self) -> Arc<Account> {
        self.prompt.lock().clone()
    }

    /// Renews the default limits. Work that is running keeps the account that it started with.
    pub fn renew(&self, settings: &Settings) {
        *self.prompt.lock() = Account::new(Some(&self.session), default_caps(settings), true);
    }

    /// Applies limits that the user changed in the middle of a session.
    pub fn follow(&self, settings: &Settings) {
        self.session.state.lock().caps = chosen_caps(settings);
        let (prompt, defaults) = (self.account(), default_caps(settings));
        let mut state = prompt.state.lock();
        state.caps = PerLimit::each(|limit| defaults[limit].and(state.caps[limit]));
        self.settled.notify_waiters();
    }

    /// Counts what the session used before this process opened it.
    pub fn carry_over(&self, used: PerLimit<u64>) {
        self.session.update_balances(Billing::Metered, |balance, limit| balance.used[limit] += used[limit]);
    }

    /// Counts one more child, or refuses it.
    pub fn admit(&self, account: &Account, has_tools: bool) -> Result<(), Refusal> {
        let demand = PerLimit { budget: 0, tokens: 0, calls: 1, agents: has_tools.into() };
        self.decide(|| {
            Self::afford(account, demand, Billing::Metered)?;
            account.update_balances(Billing::Metered, |balance, limit| balance.used[limit] += demand[limit]);
            Ok(())
        })?
    }

    /// Whether `demand` could ever fit. Nothing is counted.
    pub fn afford(account: &Account, demand: PerLimit<u64>, billing: Billing) -> Result<(), Refusal> {
        account.chain().try_for_each(|account| match account.fit(demand, billing) {
            Fit::Never(exceeded) => Err(exceeded.into()),
            Fit::Now | Fit::Later => Ok(()),
        })
    }

    /// Waits for others to settle if the request does not fit, then lowers its cap, then refuses it.
    pub async fn reserve(
        self: &Arc<Self>,
        account: &Arc<Account>,
        quote: Quote,
    ) -> Result<Reservation, Refusal> {
        loop {
            let settled = self.settled.notified();
            if let Some(cap) = self.decide(|| Self::grant(account, &quote))?? {
                let (ledger, account) = (self.clone(), account.clone());
                return Ok(Reservation { ledger, account, quote, cap, used: PerLimit::default() });
            }
            if self.shared.lock().is_some() {
                tokio::time::timeout(SHARED_POLL, settled).await.ok();
            } else {
                settled.await;
            }
        }
    }

    /// Holds room for the request and returns its cap, or `None` if it has to wait.
    fn grant(account: &Account, quote: &Quote) -> Result<Option<u64>, Refusal> {
        Self::afford(account, demand(quote, quote.least), quote.billing)?;
        let fit = |account: &Account, cap| account.fit(demand(quote, cap), quote.billing);
        let fits = |cap| account.chain().all(|account| matches!(fit(account, cap), Fit::Now));
        let must_wait = account.chain().any(|account| match fit(account, quote.wanted) {
            Fit::Now => false,
            Fit::Later => true,
            Fit::Never(exceeded) => account.has_holds(exceeded.limit),
        });
        if must_wait || !fits(quote.least) {
            return Ok(None);
        }
        let (mut cap, mut most) = (if fits(quote.wanted) { quote.wanted } else { quote.least }, quote.wanted);
        while cap < most {
            let middle = cap + (most - cap).div_ceil(2);
            if fits(middle) { cap = middle } else { most = middle - 1 }
        }
        let held = demand(quote, cap);
        account.update_balances(quote.billing, |balance, limit| balance.held[limit] += held[limit]);
        Ok(Some(cap))
    }

    /// Whether the user may still be asked to raise the default that `exceeded` names.
    pub fn may_raise(account: &Account, exceeded: &Exceeded) -> bool {
        let open = |account: &Account| account.defaults && !account.state.lock().declined[exceeded.limit];
        exceeded.by_default && account.chain().any(open)
    }

    /// Records the user's answer: `more` is added to the default, or it stays and is not asked about again.
    pub fn raise(&self, account: &Account, limit: Limit, more: Option<u64>) {
        for account in account.chain().filter(|account| account.defaults) {
            let mut state = account.state.lock();
            match more {
                Some(more) => state.caps[limit] = state.caps[limit].map(|cap| cap.saturating_add(more)),
                None => state.declined[limit] = true,
            }
        }
        self.settled.notify_waiters();
    }

    /// Everything that this process has used and holds.
    pub fn balance(&self) -> Balance {
        self.session.state.lock().own
    }

    /// Opens the shared budget ahead of the first request, which reports a failure itself.
    pub fn prepare(&self) {
        self.decide(|| ()).ok();
    }

    fn decide<T>(&self, decision: impl FnOnce() -> T) -> Result<T, store::Error> {
        let shared = self.shared.lock();
        let Some(shared) = shared.as_ref() else { return Ok(decision()) };
        shared.update(|others, _| {
            self.session.state.lock().other_processes = others;
            // The default budget is shared too; the default number of agents is each process's own.
            let [used, held] = [others.used, others.held].map(|all| PerLimit { calls: 0, agents: 0, ..all });
            self.account().state.lock().other_processes = Balance { used, held };
            let decided = decision();
            (self.balance(), decided)
        })
    }
}

impl Reservation {
    pub fn settle(mut self, spend: &Spend) {
        self.used = spend.counted();
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let held = demand(&self.quote, self.cap);
        {
            let _deciding = self.ledger.shared.lock();
            self.account.update_balances(self.quote.billing, |balance, limit| {
                balance.held[limit] -= held[limit];
                balance.used[limit] = balance.used[limit].saturating_add(self.used[limit]);
            });
        }
        if let Err(error) = self.ledger.decide(|| ()) {
            // Other processes go on seeing the larger hold, which errs on the safe side.
            tracing::warn!(%error, "a settlement did not reach the shared budget");
        }
        self.ledger.settled.notify_waiters();
    }
}
