//! Messages for an agent: background results, and steering.
//!
//! An agent that is working gets them between two of its requests. A child that has come to rest
//! gets them as a new turn, and does not end while any are still to come.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::outcome::{Failure, Outcome, share_of};
use super::{Node, Supervisor};
use crate::host::Command;
use crate::ids::ChildId;
use crate::record::Status;

/// A result waits this long for others that are about to finish, so that they cost one turn.
const GATHER: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Inbox(watch::Sender<Mail>);

#[derive(Default)]
struct Mail {
    /// Background children that are running.
    running: usize,
    results: Vec<Arc<Outcome>>,
    /// Children whose result the agent fetches itself.
    claimed: HashSet<ChildId>,
    /// Messages on their way to the host.
    sending: usize,
    /// Messages that found the agent at rest.
    returned: Vec<String>,
    delivered: u64,
    /// The user pressed Esc since the latest background child started.
    hushed: bool,
}

impl Mail {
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
        self.0.send_modify(|mail| {
            mail.results.retain(|outcome| outcome.record.id != *id);
            if running {
                mail.claimed.insert(id.clone());
            }
        });
    }

    /// After Esc no new request may follow, not even for a result that came just before.
    pub fn hush(&self) {
        self.0.send_modify(|mail| mail.hushed = true);
    }

    /// Undoes a claim. False if the result has come meanwhile, so that no message will bring it.
    pub fn unclaim(&self, id: &ChildId) -> bool {
        self.0.send_if_modified(|mail| mail.claimed.remove(id))
    }
}

impl Supervisor {
    /// Runs `work` in the background, and posts its outcome to `agent`, whose window has `window` tokens.
    pub(super) fn post_when_done(
        self: &Arc<Self>,
        agent: &Arc<Node>,
        window: u64,
        id: ChildId,
        work: impl Future<Output = Arc<Outcome>> + Send + 'static,
    ) {
        let (supervisor, agent) = (self.clone(), agent.clone());
        agent.inbox.0.send_modify(|mail| (mail.running, mail.hushed) = (mail.running + 1, false));
        tokio::spawn(async move {
            let outcome = work.await;
            let inbox = &agent.inbox.0;
            inbox.send_modify(|mail| {
                mail.running -= 1;
                if !mail.claimed.remove(&id) {
                    mail.results.push(outcome);
                }
            });
            tokio::time::timeout(GATHER, inbox.subscribe().wait_for(|mail| mail.running == 0)).await.ok();
            let mut results = Vec::new();
            inbox.send_modify(|mail| {
                results = std::mem::take(&mut mail.results);
                mail.sending += 1;
            });
            if !results.is_empty() && !agent.scope.stop.is_cancelled() {
                let room = share_of(window, results.len());
                let texts = results.iter().map(|outcome| supervisor.letter(outcome, room));
                let wake = !inbox.borrow().hushed
                    && results.iter().any(|outcome| outcome.record.status != Status::Cancelled);
                supervisor.post(&agent, texts.collect::<Vec<_>>().join("\n\n"), wake).await;
            }
            inbox.send_modify(|mail| mail.sending -= 1);
        });
    }

    /// A background result as a message.
    pub(super) fn letter(&self, outcome: &Outcome, room: usize) -> String {
        let Outcome { record, .. } = outcome;
        format!("Result of {} ({}):\n{}", record.id, record.task, self.present(outcome, room).text)
    }

    /// Posts the text that `work` ends with. The agent does not end before it has it.
    pub(super) async fn post_after(&self, agent: &Node, work: impl Future<Output = Option<String>>) {
        agent.inbox.0.send_modify(|mail| mail.sending += 1);
        if let Some(text) = work.await {
            self.post(agent, text, true).await;
        }
        agent.inbox.0.send_modify(|mail| mail.sending -= 1);
    }

    pub(super) async fn post(&self, agent: &Node, text: String, wake: bool) {
        agent.inbox.0.send_modify(|mail| mail.sending += 1);
        let taken = self
            .ask(Command::Send { agent: agent.id.clone(), text: text.clone(), wake })
            .await
            .unwrap_or(false);
        agent.inbox.0.send_modify(|mail| {
            mail.sending -= 1;
            if taken { mail.delivered += u64::from(wake) } else { mail.returned.push(text) }
        });
    }

    /// The next message for a child at rest, or `None` if none is to come.
    pub(super) async fn next_mail(&self, node: &Node) -> Result<Option<String>, Failure> {
        let inbox = &node.inbox.0;
        let ready = |mail: &Mail| mail.is_idle() || !mail.returned.is_empty();
        if !ready(&inbox.borrow()) {
            let _waiting = node.place.wait();
            node.scope.within(async { drop(inbox.subscribe().wait_for(ready).await) }).await?;
        }
        let mut texts = Vec::new();
        inbox.send_modify(|mail| texts = std::mem::take(&mut mail.returned));
        Ok((!texts.is_empty()).then(|| texts.join("\n\n")))
    }

    /// For a headless run: resolves when the top agent has a new message, or none is to come.
    pub async fn drain(&self) {
        let mut mail = self.top.inbox.0.subscribe();
        let before = mail.borrow().delivered;
        drop(mail.wait_for(|mail| mail.is_idle() || mail.delivered > before).await);
    }
}
