//! A set of caps and what has been counted against them.

use std::sync::Arc;

use parking_lot::Mutex;

use super::limit::{Exceeded, Limit};
use crate::base::spend::{Balance, PerLimit};
use crate::budget::Billing;

/// Work is charged to one account and to all those above it.
#[derive(Debug)]
pub struct Account {
    parent: Option<Arc<Account>>,
    /// Whether these are the default caps of one user prompt.
    pub(super) defaults: bool,
    pub(super) state: Mutex<AccountState>,
}

#[derive(Debug, Default)]
pub(super) struct AccountState {
    pub caps: PerLimit<Option<u64>>,
    pub own: Balance,
    /// What other processes count against the same caps.
    pub other_processes: Balance,
    /// Default limits that the user chose not to raise.
    pub declined: PerLimit<bool>,
}

/// Whether a demand fits one account's caps.
pub(super) enum Fit {
    Now,
    /// It would fit if the requests in flight cost nothing.
    Later,
    Never(Exceeded),
}

impl Account {
    pub(super) fn new(parent: Option<&Arc<Self>>, caps: PerLimit<Option<u64>>, defaults: bool) -> Arc<Self> {
        Arc::new(Self {
            parent: parent.cloned(),
            defaults,
            state: Mutex::new(AccountState { caps, ..AccountState::default() }),
        })
    }

    /// One without limits, which is no part of any other.
    pub fn detached() -> Arc<Self> {
        Self::new(None, PerLimit::default(), false)
    }

    /// An account for one subtree. The caps above it still hold, so it can only lower them.
    pub fn lowered(self: &Arc<Self>, caps: PerLimit<Option<u64>>) -> Arc<Self> {
        if caps == PerLimit::default() { self.clone() } else { Self::new(Some(self), caps, false) }
    }

    pub(super) fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |account| account.parent.as_deref())
    }

    /// By default, dollars are limited where they may be real, and tokens where they may not.
    pub(super) fn counts(&self, limit: Limit, billing: Billing) -> bool {
        match limit {
            Limit::Budget if self.defaults => billing != Billing::Subscription,
            Limit::Tokens if self.defaults => billing != Billing::Metered,
            _ => true,
        }
    }

    pub(super) fn limits(&self, billing: Billing) -> impl Iterator<Item = Limit> {
        Limit::ALL.into_iter().filter(move |&limit| self.counts(limit, billing))
    }

    pub(super) fn fit(&self, demand: PerLimit<u64>, billing: Billing) -> Fit {
        let state = self.state.lock();
        let mut fit = Fit::Now;
        // Nothing can be reserved without a price, so reported costs stop it only once they pass the cap.
        let unknown = |limit| limit == Limit::Budget && billing == Billing::Unpriced;
        for limit in self.limits(billing).filter(|&limit| demand[limit] > 0 || unknown(limit)) {
            let Some(cap) = state.caps[limit] else { continue };
            let (used, needed) = (state.used(limit), demand[limit]);
            if used.saturating_add(needed) > cap {
                return Fit::Never(Exceeded {
                    limit,
                    cap,
                    used,
                    needed,
                    for_others: 0,
                    by_default: self.defaults,
                });
            }
            if needed > cap.saturating_sub(used + state.held(limit)) {
                fit = Fit::Later;
            }
        }
        fit
    }

    /// Whether a request in flight holds part of a cap here.
    pub(super) fn has_holds(&self, limit: Limit) -> bool {
        self.state.lock().held(limit) > 0
    }

    /// What is left of the tightest cap in the chain, as `(left, cap)`.
    pub fn left(&self, limit: Limit, billing: Billing) -> Option<(u64, u64)> {
        let accounts = self.chain().filter(|account| account.counts(limit, billing));
        let left = accounts.filter_map(|account| {
            let state = account.state.lock();
            state.caps[limit].map(|cap| (cap.saturating_sub(state.used(limit)), cap))
        });
        left.min()
    }

    /// Changes the balance of this account and all above it, for each limit that counts there.
    pub(super) fn update_balances(&self, billing: Billing, change: impl Fn(&mut Balance, Limit)) {
        for account in self.chain() {
            let mut state = account.state.lock();
            account.limits(billing).for_each(|limit| change(&mut state.own, limit));
        }
    }
}

impl AccountState {
    fn used(&self, limit: Limit) -> u64 {
        self.own.used[limit].saturating_add(self.other_processes.used[limit])
    }

    fn held(&self, limit: Limit) -> u64 {
        self.own.held[limit].saturating_add(self.other_processes.held[limit])
    }
}
