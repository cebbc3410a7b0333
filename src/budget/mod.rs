//! Enforces the limits on money, tokens, calls and agents, and on the requests in flight to a provider.
//!
//! Work is charged to an [`Account`]. The [`Ledger`] has one for the limits that the user set,
//! which count over the session, and beneath it one for the defaults, which is renewed with each
//! user prompt. A request takes a [`Reservation`] for the most that it can cost before it leaves,
//! and settles it afterwards, so the sum of what is spent and what is held never passes a cap.
//!
//! Before that, a request waits in its provider's [`Queue`], which keeps to the provider's own limits. Requests
//! that begin with the same [`Prefix`] wait for the first of them to have it cached.

mod account;
mod ledger;
mod limit;
mod model;
mod pace;
mod prefix;
mod pushback;
mod queue;
mod request;

pub use self::account::Account;
pub use self::ledger::{ExpectedRequests, Ledger, Refusal, Reservation, Saved, chosen_caps};
pub use self::limit::Limit;
pub use self::model::*;
pub use self::prefix::{CacheWrite, Prefix, Prefixes};
pub use self::pushback::{Pushback, Response, named_wait};
pub use self::queue::{Priority, Queue, RequestSlot};
pub use self::request::{OutputCaps, Quote, Request};
pub use crate::base::spend::PerLimit;
