//! An agent or a map while it runs.

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::TOP;
use super::context::Context;
use super::inbox::Inbox;
use super::isolation::AgentFiles;
use super::labels::Labels;
use super::outcome::{Failure, Outcome, ResultSpace};
use super::stall::Stall;
use super::tool_set::ToolSet;
use crate::base::fault::Fault;
use crate::base::ids::ChildId;
use crate::base::money::Usd;
use crate::base::record::{Record, Status};
use crate::base::scratch::Scratch;
use crate::budget::{Account, Model, Prefix};

/// The bounds of some work and of all beneath it.
#[derive(Clone, Default)]
pub struct Scope {
    /// `None` only for the top agent, whose account changes with each user prompt.
    pub account: Option<Arc<Account>>,
    pub max_depth: u32,
    /// When the time is up, and how much there was.
    pub deadline: Option<(Instant, Duration)>,
    pub stop: CancellationToken,
}

impl Scope {
    /// Ends the work after `timeout`, unless it ends sooner already.
    pub fn limit_time(&mut self, timeout: Option<Duration>) {
        let deadline = timeout.map(|allowed| (Instant::now() + allowed, allowed));
        self.deadline = self.deadline.into_iter().chain(deadline).min();
    }

    /// Why the work has to stop, if it has to.
    pub fn ended(&self) -> Option<Failure> {
        match self.deadline {
            Some((at, allowed)) if Instant::now() >= at => {
                let cause =
                    format!("Timeout exceeded: RLM_TIMEOUT allows {}", humantime::format_duration(allowed));
                let fault = Fault::new(cause).with_fix("It needs a smaller task, or a longer RLM_TIMEOUT.");
                Some(Failure { status: Status::Timeout, fault })
            }
            _ if self.stop.is_cancelled() => {
                Some(Failure { status: Status::Cancelled, fault: Fault::new("Cancelled") })
            }
            _ => None,
        }
    }

    /// Resolves once the work has to stop.
    pub async fn end(&self) -> Failure {
        loop {
            if let Some(failure) = self.ended() {
                return failure;
            }
            match self.deadline {
                Some((at, _)) => drop(tokio::time::timeout_at(at, self.stop.cancelled()).await),
                None => self.stop.cancelled().await,
            }
        }
    }

    /// Runs `work`, or gives it up when the scope ends.
    pub async fn within<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        tokio::select! {
            biased;
            failure = self.end() => Err(failure),
            done = work => Ok(done),
        }
    }
}

#[derive(Default)]
pub struct Node {
    pub id: ChildId,
    pub parent: Option<Arc<Node>>,
    pub depth: u32,
    pub scope: Scope,
    pub model: Model,
    pub tool_set: Arc<ToolSet>,
    pub context: Option<Arc<Context>>,
    pub prompt: Option<Context>,
    pub files: AgentFiles,
    pub inbox: Inbox,
    pub result_space: ResultSpace,
    /// Names this agent's shells to the socket, and marks their processes.
    pub token: OnceLock<String>,
    pub record: Mutex<Record>,
    /// The highest output cap that one of its answers has needed.
    pub raised_cap: AtomicU64,
    /// The texts with which its first request begins, and those of other nodes may too. The longest is first.
    pub prefixes: Mutex<Vec<Prefix>>,
    /// Whether its requests read what earlier ones have cached: its own, or as a fork its parent's.
    pub reads_cache: bool,
    /// The least that has to be free for its next request, and what that will probably cost.
    pub last_request: Mutex<(Usd, Usd)>,
    pub stall: Mutex<Stall>,
    pub labels: Labels,
    pub has_children: AtomicBool,
    /// A failure from outside the conversation that ends it, such as a workspace that cannot be made.
    pub fatal_error: OnceLock<Fault>,
    pub done: watch::Sender<Option<Arc<Outcome>>>,
}

impl Node {
    pub fn top() -> Arc<Self> {
        Arc::new(Self { id: TOP.into(), tool_set: Arc::new(ToolSet::top()), ..Self::default() })
    }

    pub fn is_top(&self) -> bool {
        self.parent.is_none()
    }

    /// This node, then its ancestors.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |node| node.parent.as_deref())
    }

    /// The id as a record's `parent` holds it.
    pub fn child_id(&self) -> Option<ChildId> {
        (!self.is_top()).then(|| self.id.clone())
    }

    /// What the title of a dialog that it causes begins with. `None` once it has been stopped.
    pub fn dialog_prefix(&self) -> Option<String> {
        let named = || format!("{} ({}): ", self.id, crate::text::shorten(self.record.lock().title(), 40));
        self.scope.ended().is_none().then(|| if self.is_top() { String::new() } else { named() })
    }

    /// Makes `$CONTEXT` and `$RLM_PROMPT_FILE` exist, now that something may look at them.
    pub fn write_files(&self, scratch: &Scratch) -> Result<(), Fault> {
        let mut files = self.context.as_deref().into_iter().chain(&self.prompt);
        files.try_for_each(|file| file.file(scratch).map(drop))
    }

    pub fn fail(&self, fault: Fault) {
        self.fatal_error.set(fault).ok();
        self.scope.stop.cancel();
    }

    pub async fn outcome(&self) -> Arc<Outcome> {
        let mut done = self.done.subscribe();
        let outcome = done.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.expect("the node holds the sender")
    }
}
