//! A repository's tasks, and the way from a task to a checked commit.
//!
//! The [`TaskLedger`] keeps each [`Task`] and the [`Receipt`]s of its attempts in the store. A
//! [`Desk`] joins the ledger to the checkout: it claims a task, lends it a workspace, lands the work
//! and settles what dead workers left. A [`Crew`] does all that unattended, with one bounded agent
//! for each task.

mod attempt;
mod claim;
mod crew;
mod desk;
mod error;
mod history;
mod identity;
mod landing;
mod ledger;
mod overlay;
mod programs;
mod receipt;
mod task;
mod transfer;

pub use self::crew::{Crew, News, Plan, Report};
pub use self::desk::{Desk, Preflight};
pub use self::error::Error;
pub use self::landing::Checks;
pub use self::ledger::{Edit, TaskLedger};
pub use self::receipt::{Outcome, Receipt};
pub use self::task::{Status, Task};

type Result<T, E = Error> = std::result::Result<T, E>;
