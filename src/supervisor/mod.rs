//! Runs the tree of children for one Pi session.
//!
//! The [`Supervisor`] takes tool calls from any agent, and drives each child through a [`Host`].
//! Every agent, the top one too, is a `Node`. What a call may spend, and for how long, is its
//! `Scope`, which only narrows on the way down.

mod brief;
mod browse;
mod call;
mod changes;
mod child;
mod commands;
mod context;
mod guard;
mod inbox;
mod isolation;
mod jobs;
mod loadout;
mod map;
mod meter;
mod node;
mod outcome;
mod placement;
mod query;
mod reading;
mod screen;
mod session;
mod system_prompt;
mod task;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use self::guard::{Attempt, ToolUse};
pub use self::meter::{ModelUsage, Permit, Settlement};
use self::node::Node;
pub use self::placement::{Placement, ShellOutput};
pub use self::session::{Needs, Session, Summary};
use crate::fault::Fault;
use crate::home::Home;
use crate::host::{Command, Handle, Host};
use crate::ids::{ChildId, RunId};
use crate::launcher::Launch;
use crate::ledger::Ledger;
use crate::prompt::Template;
use crate::record::{Event, Totals};
use crate::reduce::Reducer;
use crate::scratch::Scratch;
use crate::settings::Settings;
use crate::shell::Rules;
use crate::store::Journal;
use crate::workspace::Pool;

/// The name of the agent that the user talks to.
pub const TOP: &str = "top";

/// The tools' declarations, as a JSON array.
pub const TOOLS: &str = include_str!("../tools.json");

pub struct Supervisor {
    host: Box<dyn Host>,
    run: RunId,
    session: Session,
    launch: Launch,
    home: Home,
    scratch: Scratch,
    /// Whether prompts, answers and transcripts outlast the run.
    keeps_words: bool,
    copies: context::Copies,
    settings: RwLock<Arc<Settings>>,
    /// Why nothing may be delegated: the settings are bad.
    broken: Option<Fault>,
    rules: Result<Rules, Fault>,
    template: Option<Template>,
    ledger: Arc<Ledger>,
    meter: meter::Meter,
    top: Arc<Node>,
    tree: Mutex<tree::Tree>,
    totals: Mutex<Totals>,
    /// Tool calls in progress, with what each has started.
    calls: Mutex<HashMap<Handle, (CancellationToken, Option<ChildId>)>>,
    journal: OnceLock<Journal>,
    pool: Option<Pool>,
    workspace_slots: Arc<Semaphore>,
    commands: commands::Door,
    /// A fair queue for calls of `rlm_task`.
    task_calls: tokio::sync::Mutex<()>,
    reducer: Reducer,
    upkeep: Mutex<Option<tokio::task::JoinHandle<()>>>,
}

impl Supervisor {
    fn settings(&self) -> Arc<Settings> {
        self.settings.read().clone()
    }

    async fn ask<T: DeserializeOwned>(&self, command: Command) -> Result<T, Fault> {
        Ok(serde_json::from_value(self.host.send(command).await?)?)
    }

    fn tell(&self, command: Command) {
        drop(self.host.send(command));
    }

    fn notify(&self, text: impl ToString) {
        self.tell(Command::Notify { text: text.to_string() });
    }

    fn journal(self: &Arc<Self>) -> &Journal {
        self.journal.get_or_init(|| self.start_journal())
    }

    /// Waits until the store has all that was emitted so far.
    async fn flush_journal(&self) {
        if let Some(journal) = self.journal.get() {
            journal.flush().await;
        }
    }

    fn emit(self: &Arc<Self>, event: Event) {
        let journal = self.journal();
        let totals = self.totals.lock();
        journal.record(event, *totals);
    }

    /// A new path for a text that a result points to.
    fn output_path(&self, name: &str) -> std::io::Result<PathBuf> {
        let dir = if self.keeps_words { self.home.dir("outputs")? } else { self.scratch.open()?.to_owned() };
        Ok(dir.join(format!("{}-{}-{name}", self.run, crate::ids::random_hex(3))))
    }
}

/// Runs blocking work off the async threads. A panic there is an error here.
async fn blocking<T: Send + 'static, E: Into<Fault>>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, Fault> {
    let done = tokio::task::spawn_blocking(|| work().map_err(Into::into)).await;
    done.unwrap_or_else(|error| Err(internal(error)))
}

/// A panic in `work` is an error here, so that clean-up still runs and Pi stays up.
async fn unpanicked<T>(work: impl Future<Output = T>) -> Result<T, Fault> {
    futures::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(work)).await.map_err(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        internal(text.unwrap_or("a panic"))
    })
}

fn internal(cause: impl std::fmt::Display) -> Fault {
    Fault::new(format!("Internal error in pi-recursive: {cause}")).with_fix("Please report it.")
}
