//! Bounded runs: a Pi that nobody watches, and that stops at its limits.
//!
//! A [`Runner`] holds what all its Pis share: the options, one budget, the provider's quota and the
//! user's interrupt. An [`Agent`] is one conversation under those limits, and starts a Pi for each
//! pass. It ends with an answer or a [`Stop`], and its [`Envelope`] says which, and at what cost.

mod agent;
mod branches;
mod check;
mod envelope;
mod pass;
mod process;
mod quota;
mod stop;
mod turns;
mod until;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;

pub use self::agent::{Activity, Agent, Conversation};
pub use self::branches::{Branch, Branches, Choice};
pub use self::check::check;
pub use self::envelope::{Cost, Envelope, Status};
pub use self::pass::Project;
pub use self::process::{Deadline, Interrupt, ProcessContext};
pub use self::stop::{Reason, Stop};
pub use self::turns::TurnLimits;
pub use crate::base::checked::Checked;
use crate::base::fault::Fault;
use crate::base::home::Home;
use crate::base::ids::random_hex;
use crate::base::money::Usd;
use crate::base::scratch::Scratch;
use crate::base::settings::Chosen;
use crate::headless::launcher::Pi;
use crate::store::Store;
use crate::workspace::Lock;

/// Set for a bounded run's Pi, and so in its agents' shells.
const INSIDE: &str = "YPI_BOUNDED";

pub const UNTRUSTED: &str = "This project is not trusted, so its .pi/ settings and extensions, gates included, are not \
    loaded. Pass --approve, or use /trust in Pi.";

/// What is not chosen here follows the user's settings.
#[derive(Debug, Clone, Default)]
pub struct Options {
    pub budget: Chosen<Usd>,
    pub timeout: Chosen<Duration>,
    pub max_turns: Option<u32>,
    /// Sleep through a quota error, instead of failing.
    pub waits: bool,
    /// Each pass is a new conversation.
    pub fresh: bool,
    /// Show Pi's TUI.
    pub live: bool,
    /// Overrides Pi's decision whether to trust the project.
    pub approve: Option<bool>,
    /// The user's checkout, if the agents work in workspaces of it.
    pub checkout: Option<PathBuf>,
    pub pi_args: Vec<OsString>,
}

pub struct Runner {
    pub options: Options,
    pub interrupt: Interrupt,
    home: Home,
    pi: Pi,
    /// The name under which its Pis share their limits.
    shared_budget: String,
    quota: quota::Quota,
    scratch: Scratch,
    store: Mutex<Option<Store>>,
}

impl Runner {
    pub fn new(home: Home, options: Options, interrupt: Interrupt) -> Result<Self, Fault> {
        if std::env::var_os(INSIDE).is_some() {
            return Err(Fault::new("A bounded run cannot start another, which would escape its limits")
                .with_fix("Use rlm_query."));
        }
        let (pi, scratch) = (Pi::locate()?, Scratch::new(&home));
        let unusable = |error| Fault::new(format!("Cannot use {}: {error}", home.path().display()));
        let quota =
            quota::Quota::new(scratch.open().and_then(std::path::absolute).map_err(unusable)?.join("pause"));
        Ok(Self {
            options,
            interrupt,
            home,
            pi,
            shared_budget: random_hex(8),
            quota,
            scratch,
            store: Mutex::default(),
        })
    }

    /// A new clock. A timeout in Pi's settings is known only once Pi has started.
    pub fn deadline(&self) -> Deadline {
        Deadline::new(
            &self.interrupt,
            self.options.timeout.unwrap_or_else(|| Project::default().settings().timeout),
        )
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.scratch.remove();
    }
}

/// A lock in `dir` that ends with its process. `None` if someone holds it.
pub fn try_lock(dir: &Path, name: &str) -> io::Result<Option<Lock>> {
    Lock::attempt(&dir.join(&blake3::hash(name.as_bytes()).to_hex()[..16])).map_err(io::Error::other)
}
