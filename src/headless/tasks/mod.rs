//! A repository's tasks, and the steps from a task to a checked commit.
//!
//! The [`TaskList`] keeps each [`Task`] and the [`Receipt`]s of its attempts in the store. A
//! [`TaskManager`] claims a task, gives it a workspace, lands the work, and ends the attempts of workers
//! that died. A [`Scheduler`] does all that unattended, with one bounded agent for each task.

mod attempt;
mod claim;
mod error;
mod history;
mod identity;
mod landing;
mod list;
mod manager;
mod overlay;
mod programs;
mod receipt;
mod scheduler;
mod task;
mod transfer;

pub use self::error::Error;
pub use self::landing::Checks;
pub use self::list::{Edit, TaskList};
pub use self::manager::{Preflight, TaskManager};
pub use self::receipt::{AttemptEnd, Receipt};
pub use self::scheduler::{Report, Scheduler, SchedulerOptions, TaskEvent};
pub use self::task::{Status, Task};

type Result<T, E = Error> = std::result::Result<T, E>;
