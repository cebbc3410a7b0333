//! Messages for an agent: background results, and steering.
//!
//! An agent that is working gets them between two of its requests. A child that is idle
//! gets them as a new turn, and does not end while any are still to come.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::Node;
use super::host::{Command, Host};
use super::outcome::{Failure, Outcome};
use crate::base::ids::ChildId;
use crate::base::record::Status;

/// A result waits this long for others that are about to finish, so that they cost one turn.
const GATHER: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Inbox(watch::Sender<Messages>);

#[derive(Default)]
struct Messages {
    /// Background children that are running.
    running: usize,
    results: Vec<Arc<Outcome>>,
    /// Children whose result the agent fetches itself.
    claimed: HashSet<ChildId>,
    /// Messages on their way to the host.
    sending: usize,
    /// Messages that arrived while the agent was idle.
    returned: Vec<String>,
    delivered: u64,
    /// The user pressed Esc since the latest background child started.
    is_waking_stopped: bool,
}

impl Messages {
    fn is_idle(&self) -> bool {
        self.running == 0 && self.sending == 0 && self.results.is_empty()
    }
}

impl Inbox {
    /// Whether this child's result is here, and not yet posted.
    pub fn holds(&self, id: &ChildId) -> bool {
        self.0.borrow().results.iter().any(|outcome| outcome.record.id == *id)
    }

    /// The agent has asked for this child's result, so no message repeats it.
    pub fn claim(&self, id: &ChildId, running: bool) {
        self.0.send_modify(|messages| {
            messages.results.retain(|outcome| outcome.record.id != *id);
            if running {
                messages.claimed.insert(id.clone());
            }
        });
    }

    /// After Esc no new request may follow, not even for a result that came just before.
    pub fn stop_waking(&self) {
        self.0.send_modify(|messages| messages.is_waking_stopped = true);
    }

    /// Undoes a claim. False if the result has come meanwhile, so that no message will bring it.
    pub fn unclaim(&self, id: &ChildId) -> bool {
        self.0.send_if_modified(|messages| messages.claimed.remove(id))
    }

    /// Runs `work` in the background, and posts its outcome to `agent` as `show` words it for that many results.
    pub fn post_when_done(
        host: Arc<dyn Host>,
        agent: Arc<Node>,
        id: ChildId,
        work: impl Future<Output = Arc<Outcome>> + Send + 'static,
        show: impl Fn(&Outcome, usize) -> String + Send + Sync + 'static,
    ) {
        agent.inbox.0.send_modify(|messages| {
            (messages.running, messages.is_waking_stopped) = (messages.running + 1, false)
        });
        tokio::spawn(async move {
            let outcome = work.await;
            let inbox = &agent.inbox.0;
            inbox.send_modify(|messages| {
                messages.running -= 1;
                if !messages.claimed.remove(&id) {
                    messages.results.push(outcome);
                }
            });
            tokio::time::timeout(GATHER, inbox.subscribe().wait_for(|messages| messages.running == 0))
                .await
                .ok();
            let mut results = Vec::new();
            inbox.send_modify(|messages| {
                results = std::mem::take(&mut messages.results);
                messages.sending += 1;
            });
            if !results.is_empty() && !agent.scope.stop.is_cancelled() {
                let texts = results.iter().map(|outcome| show(outcome, results.len()));
                let wake = !inbox.borrow().is_waking_stopped
                    && results.iter().any(|outcome| outcome.record.status != Status::Cancelled);
                agent.inbox.post(&host, &agent.id, texts.collect::<Vec<_>>().join("\n\n"), wake).await;
            }
            inbox.send_modify(|messages| messages.sending -= 1);
        });
    }

    /// Posts the text that `work` ends with. The agent does not end before it has it.
    pub async fn post_after(
        &self,
        host: &Arc<dyn Host>,
        agent: &ChildId,
        work: impl Future<Output = Option<String>>,
    ) {
        self.0.send_modify(|messages| messages.sending += 1);
        if let Some(text) = work.await {
            self.post(host, agent, text, true).await;
        }
        self.0.send_modify(|messages| messages.sending -= 1);
    }

    pub async fn post(&self, host: &Arc<dyn Host>, agent: &ChildId, text: String, wake: bool) {
        self.0.send_modify(|messages| messages.sending += 1);
        let taken =
            host.ask(Command::Send { agent: agent.clone(), text: text.clone(), wake }).await.unwrap_or(false);
        self.0.send_modify(|messages| {
            messages.sending -= 1;
            if taken { messages.delivered += u64::from(wake) } else { messages.returned.push(text) }
        });
    }

    /// The next message for an idle child, or `None` if none is to come.
    pub(super) async fn next_message(&self, node: &Node) -> Result<Option<String>, Failure> {
        let inbox = &self.0;
        let ready = |messages: &Messages| messages.is_idle() || !messages.returned.is_empty();
        if !ready(&inbox.borrow()) {
            let _waiting = node.files.wait();
            node.scope.within(async { drop(inbox.subscribe().wait_for(ready).await) }).await?;
        }
        let mut texts = Vec::new();
        inbox.send_modify(|messages| texts = std::mem::take(&mut messages.returned));
        Ok((!texts.is_empty()).then(|| texts.join("\n\n")))
    }

    /// For a headless run: resolves when the agent has a new message, or none is to come.
    pub async fn drain(&self) {
        let mut messages = self.0.subscribe();
        let before = messages.borrow().delivered;
        drop(messages.wait_for(|messages| messages.is_idle() || messages.delivered > before).await);
    }
}
