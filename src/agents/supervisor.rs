//! The [`Supervisor`] creates the parts of one Pi session, and shuts them down with it.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join;
use parking_lot::Mutex;

use super::host::Host;
use super::isolation::Isolation;
use super::meter::{Meter, unsupported_pi};
use super::shells::Shells;
use super::tree::Tree;
use super::{Config, Outcome, Recorder, Session};
use crate::base::fault::Fault;
use crate::base::scratch;
use crate::base::settings::Invalid;
use crate::base::threads::blocking;
use crate::base::tool_output::ToolOutput;

/// How long Pi's exit waits for children to stop and for their edits to be captured. What is left
/// after that is recovered at the next start.
const SHUTDOWN: Duration = Duration::from_secs(30);

/// How long it then waits for a store that another process holds.
const LAST_WRITES: Duration = Duration::from_secs(3);

/// The parts of one session. Each owns its state, and none is handed the supervisor.
pub struct Supervisor {
    pub config: Arc<Config>,
    pub host: Arc<dyn Host>,
    pub recorder: Arc<Recorder>,
    pub meter: Meter,
    pub tree: Tree,
    pub isolation: Isolation,
    pub shells: Shells,
    /// The task that clears away what killed processes left.
    recovery: Mutex<Option<tokio::task::JoinHandle<()>>>,
}

impl Supervisor {
    /// Never fails: bad settings make each delegation fail instead, so that Pi itself starts.
    pub fn start(session: Session, host: Arc<dyn Host>) -> Arc<Self> {
        let config = Arc::new(Config::new(session));
        // A shell command gets the fault as its result.
        config.settings_error.iter().filter(|_| !config.launch.serve).for_each(|fault| host.notify(fault));
        let recorder = Arc::new(Recorder::new(config.clone(), host.clone()));
        let supervisor = Arc::new(Self {
            meter: Meter::new(config.clone(), host.clone(), recorder.clone()),
            tree: Tree::new(config.clone(), recorder.clone()),
            isolation: Isolation::new(config.clone()),
            shells: Shells::new(config.clone(), host.clone()),
            recovery: Mutex::default(),
            config,
            host,
            recorder,
        });
        if supervisor.config.launch.run.is_some() {
            // Its first request needs the store, which can open while Pi gets ready.
            supervisor.meter.ledger.save_soon();
            supervisor.recorder.journal();
        }
        *supervisor.recovery.lock() = Some(tokio::spawn(supervisor.clone().recover()));
        supervisor
    }

    async fn recover(self: Arc<Self>) {
        let home = self.config.home.clone();
        blocking(move || Ok::<_, Fault>(scratch::sweep(&home, true))).await.ok();
        self.isolation.recover_changes(&*self.host).await;
    }

    /// An outcome as a tool's result, in about `room` bytes.
    pub fn present(&self, outcome: &Outcome, room: usize) -> ToolOutput {
        outcome.present(&self.config, &self.meter.ledger, room)
    }

    /// Changes one setting for the rest of the session.
    pub fn set(&self, name: &str, value: &str) -> Result<(), Invalid> {
        self.config.set(name, value).map(|()| self.meter.ledger.follow(&self.config.settings()))
    }

    /// Ends all delegation, because Pi of this version is not as expected. The first call gives the message.
    pub fn report_unsupported(&self, version: &str, cause: &str) -> Option<String> {
        let fault =
            Some(unsupported_pi(version, cause)).filter(|fault| self.meter.refuse_all(fault.clone()))?;
        self.tree.running().iter().for_each(|node| node.fail(fault.clone()));
        Some(fault.to_string())
    }

    /// Stops every child, for Esc.
    pub fn cancel_all(&self) {
        self.tree.top.inbox.stop_waking();
        self.tree.running().iter().for_each(|node| node.scope.stop.cancel());
    }

    /// Stops every child, waits for their edits to be kept, and closes all files.
    pub async fn shutdown(&self) {
        self.tree.top.scope.stop.cancel();
        let (nodes, recovery) = (self.tree.running(), self.recovery.lock().take());
        let stopped = async {
            futures::future::join_all(nodes.iter().map(|node| node.outcome())).await;
            futures::future::OptionFuture::from(recovery).await;
        };
        tokio::time::timeout(SHUTDOWN, stopped).await.ok();
        tokio::time::timeout(LAST_WRITES, join(self.meter.ledger.save(), self.recorder.close())).await.ok();
        self.config.scratch.remove();
        self.tree.clear();
    }
}
