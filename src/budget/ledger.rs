//! Decides whether a request or a child fits the limits, and counts it against them.
//!
//! Node's thread calls in here, so all work on the disk goes to another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::account::{Account, Fit};
use super::limit::{Exceeded, Limit};
use crate::base::fault::Explain;
use crate::base::money::Usd;
use crate::base::settings::Settings;
use crate::base::spend::{Balance, PerLimit, Spend};
use crate::budget::{Billing, OutputCaps, Quote};
use crate::store::{self, BalanceFile, SharedBudget};

/// How often a waiting request looks at what other processes have settled.
const SHARED_POLL: Duration = Duration::from_millis(40);
/// A request may take this many times an even share of what is left. More would make the others wait, and less
/// would cut off more answers.
const SHARE: f64 = 1.5;

/// Where the balance is kept besides memory.
pub enum Saved {
    No,
    /// For a session that may be continued. Only limits that the user set outlast a prompt.
    InFile(Mutex<BalanceFile>),
    /// With other processes, which count against the same limits.
    Shared(Mutex<SharedBudget>),
}

pub struct Ledger {
    session: Arc<Account>,
    prompt: Mutex<Arc<Account>>,
    /// Locked for each decision and the change of balance that follows it.
    deciding: Mutex<()>,
    saved: Saved,
    is_save_due: AtomicBool,
    runtime: Handle,
    settled: Notify,
    /// How many requests the running children and maps would like to have in flight.
    expected: AtomicU64,
    /// The most that there have been since there were none.
    most_expected: AtomicU64,
}

/// Tells the ledger, for as long as it lives, that some work will have requests in flight.
pub struct ExpectedRequests(Arc<Ledger>, u64);

impl Drop for ExpectedRequests {
    fn drop(&mut self) {
        self.0.expected.fetch_sub(self.1, Ordering::Relaxed);
    }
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

/// The highest cap up to `most` that `is_allowed`, or else `least`.
fn highest(mut least: u64, mut most: u64, is_allowed: impl Fn(u64) -> bool) -> u64 {
    if is_allowed(most) {
        return most;
    }
    while least < most {
        let middle = least + (most - least).div_ceil(2);
        if is_allowed(middle) { least = middle } else { most = middle - 1 }
    }
    least
}

fn default_caps(settings: &Settings) -> PerLimit<Option<u64>> {
    PerLimit::each(|limit| limit.default_cap().filter(|_| limit.chosen(settings).is_none()))
}

/// The caps that the user set.
pub fn chosen_caps(settings: &Settings) -> PerLimit<Option<u64>> {
    PerLimit::each(|limit| limit.chosen(settings).flatten())
}

impl Ledger {
    pub fn new(settings: &Settings, saved: Saved) -> Arc<Self> {
        let session = Account::new(None, chosen_caps(settings), false);
        let prompt = Mutex::new(Account::new(Some(&session), default_caps(settings), true));
        let (deciding, is_save_due, settled, expected, most_expected) = Default::default();
        let runtime = Handle::current();
        Arc::new(Self {
            session,
            prompt,
            deciding,
            saved,
            is_save_due,
            runtime,
            settled,
            expected,
            most_expected,
        })
    }

    pub fn expect(self: &Arc<Self>, requests: u64) -> ExpectedRequests {
        match self.expected.fetch_add(requests, Ordering::Relaxed) {
            0 => self.most_expected.store(requests, Ordering::Relaxed),
            before => drop(self.most_expected.fetch_max(before + requests, Ordering::Relaxed)),
        }
        ExpectedRequests(self.clone(), requests)
    }

    pub fn expected(&self) -> u64 {
        self.expected.load(Ordering::Relaxed)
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
    pub async fn admit(self: &Arc<Self>, account: &Arc<Account>, has_tools: bool) -> Result<(), Refusal> {
        let demand = PerLimit { budget: 0, tokens: 0, calls: 1, agents: has_tools.into() };
        let account = account.clone();
        self.decide(move || {
            Self::afford(&account, demand, Billing::Metered)?;
            account.update_balances(Billing::Metered, |balance, limit| balance.used[limit] += demand[limit]);
            Ok(())
        })
        .await?
    }

    /// Whether `demand` could ever fit. Nothing is counted.
    pub fn afford(account: &Account, demand: PerLimit<u64>, billing: Billing) -> Result<(), Refusal> {
        account.chain().try_for_each(|account| match account.fit(demand, billing) {
            Fit::Never(exceeded) => Err(exceeded.into()),
            Fit::Now | Fit::Later => Ok(()),
        })
    }

    /// Lowers the request's cap to its share of what is left, among at most `concurrency` requests. If it does not
    /// fit then, it waits for others to settle, then its cap is lowered further, and then it is refused.
    pub async fn reserve(
        self: &Arc<Self>,
        account: &Arc<Account>,
        quote: impl Fn() -> Quote,
        concurrency: usize,
    ) -> Result<Reservation, Refusal> {
        loop {
            let settled = self.settled.notified();
            let (ledger, account, quote) = (self.clone(), account.clone(), quote());
            let rivals = self.expected().clamp(1, concurrency as u64);
            if let Some(reservation) = self.decide(move || ledger.grant(account, quote, rivals)).await?? {
                if matches!(self.saved, Saved::InFile(_)) {
                    self.save().await;
                }
                return Ok(reservation);
            }
            if matches!(self.saved, Saved::Shared(_)) {
                tokio::time::timeout(SHARED_POLL, settled).await.ok();
            } else {
                settled.await;
            }
        }
    }

    /// Holds room for the request, or gives `None` if it has to wait.
    fn grant(
        self: Arc<Self>,
        account: Arc<Account>,
        quote: Quote,
        rivals: u64,
    ) -> Result<Option<Reservation>, Refusal> {
        let OutputCaps { wanted, enough, least } = quote.caps;
        let likely = Quote { input_tokens: quote.likely_input_tokens, ..quote };
        let mut afforded = Self::afford(&account, demand(&quote, least), quote.billing);
        if let Err(Refusal::Exceeded(exceeded)) = &mut afforded {
            let others = self.most_expected.load(Ordering::Relaxed).saturating_sub(1);
            exceeded.for_others = demand(&likely, enough)[exceeded.limit].saturating_mul(others);
        }
        afforded?;
        let shares = [Limit::Budget, Limit::Tokens].map(|limit| {
            let left = account.left(limit, quote.billing).map_or(u64::MAX, |(left, _)| left);
            (limit, (left as f64 * SHARE / rivals as f64) as u64)
        });
        let is_fair = |cap| shares.iter().all(|&(limit, share)| demand(&likely, cap)[limit] <= share);
        let fair = highest(enough.max(least), wanted, is_fair);
        let fit = |account: &Account, cap| account.fit(demand(&quote, cap), quote.billing);
        let fits = |cap| account.chain().all(|account| matches!(fit(account, cap), Fit::Now));
        let must_wait = account.chain().any(|account| match fit(account, fair) {
            Fit::Now => false,
            Fit::Later => true,
            Fit::Never(exceeded) => account.has_holds(exceeded.limit),
        });
        if must_wait || !fits(least) {
            return Ok(None);
        }
        let cap = highest(least, fair, fits);
        let held = demand(&quote, cap);
        account.update_balances(quote.billing, |balance, limit| balance.held[limit] += held[limit]);
        Ok(Some(Reservation { ledger: self, account, quote, cap, used: PerLimit::default() }))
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

    fn has_place_to_save(&self) -> bool {
        match self.saved {
            Saved::No => false,
            Saved::InFile(_) => self.session.state.lock().caps != PerLimit::default(),
            Saved::Shared(_) => true,
        }
    }

    /// Resolves once the balance as of now is saved, or that has failed.
    pub async fn save(self: &Arc<Self>) {
        if self.has_place_to_save() {
            let ledger = self.clone();
            self.runtime.spawn_blocking(move || ledger.write_balance()).await.ok();
        }
    }

    /// Saves the balance without a wait. Until then the saved one is larger, which errs on the safe side.
    pub fn save_soon(self: &Arc<Self>) {
        if self.has_place_to_save() && !self.is_save_due.swap(true, Ordering::SeqCst) {
            let ledger = self.clone();
            self.runtime.spawn_blocking(move || ledger.write_balance());
        }
    }

    fn write_balance(&self) {
        self.is_save_due.store(false, Ordering::SeqCst);
        let failure = match &self.saved {
            Saved::No => None,
            Saved::InFile(file) => {
                let (mut file, Balance { used, held }) = (file.lock(), self.balance());
                file.write(used + held).err().map(|error| error.to_string())
            }
            Saved::Shared(_) => self.decide_blocking(|| ()).err().map(|error| error.to_string()),
        };
        failure.inspect(|error| tracing::warn!(%error, "the balance was not saved"));
    }

    async fn decide<T: Send + 'static>(
        self: &Arc<Self>,
        decision: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, store::Error> {
        if !matches!(self.saved, Saved::Shared(_)) {
            return self.decide_blocking(decision);
        }
        let ledger = self.clone();
        let decided = self.runtime.spawn_blocking(move || ledger.decide_blocking(decision)).await;
        decided.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }

    fn decide_blocking<T>(&self, decision: impl FnOnce() -> T) -> Result<T, store::Error> {
        let alone = || {
            let _deciding = self.deciding.lock();
            decision()
        };
        let Saved::Shared(shared) = &self.saved else { return Ok(alone()) };
        shared.lock().update(|others, _| {
            self.session.state.lock().other_processes = others;
            // The default budget is shared too; the default number of agents is each process's own.
            let [used, held] = [others.used, others.held].map(|all| PerLimit { calls: 0, agents: 0, ..all });
            self.account().state.lock().other_processes = Balance { used, held };
            let decided = alone();
            (self.balance(), decided)
        })
    }
}

impl Reservation {
    /// The provider has counted the input, and it costs at most `cost`. So what was held beyond that is free for others.
    pub fn count_input(&mut self, tokens: u64, cost: Usd) {
        let before = demand(&self.quote, self.cap);
        self.quote.input_tokens = self.quote.input_tokens.min(tokens);
        self.quote.input_price =
            self.quote.input_price.min(Usd(cost.0.div_ceil(self.quote.input_tokens.max(1))));
        let after = demand(&self.quote, self.cap);
        self.release(PerLimit::each(|limit| before[limit] - after[limit]));
    }

    pub fn settle(mut self, spend: &Spend) {
        self.used = spend.counted();
    }

    fn release(&self, held: PerLimit<u64>) {
        {
            let _deciding = self.ledger.deciding.lock();
            self.account.update_balances(self.quote.billing, |balance, limit| {
                balance.held[limit] -= held[limit];
                balance.used[limit] = balance.used[limit].saturating_add(self.used[limit]);
            });
        }
        self.ledger.save_soon();
        self.ledger.settled.notify_waiters();
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.release(demand(&self.quote, self.cap));
    }
}
