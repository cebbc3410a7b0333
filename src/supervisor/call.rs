//! One call of a recursion tool, from its arrival to its result.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;

use super::commands::Ticket;
use super::node::Scope;
use super::outcome::Outcome;
use super::{Node, Supervisor, unpanicked};
use crate::fault::Fault;
use crate::host::{Caller, Command, Handle, ToolOutput};
use crate::ledger::{Account, chosen_caps};
use crate::model::Model;

/// Lives as long as anything that the call started, because the host needs the call's context to
/// run their tools.
pub struct Call {
    pub supervisor: Arc<Supervisor>,
    pub agent: Arc<Node>,
    pub caller: Caller,
    pub scope: Scope,
    pub account: Arc<Account>,
    pub ticket: Option<Arc<Ticket>>,
    /// The inputs that the user's hooks have changed.
    pub rewritten: Mutex<Vec<String>>,
}

impl Drop for Call {
    fn drop(&mut self) {
        self.supervisor.tell(Command::Release { call: self.caller.call });
    }
}

/// Reads a tool's arguments. Models that must fill in every field send null or "" for "not given".
pub fn arguments<T: DeserializeOwned>(mut args: Value) -> Result<T, Fault> {
    if let Some(fields) = args.as_object_mut() {
        fields.retain(|name, value| !value.is_null() && (value != "" || name == "prompt"));
    }
    serde_json::from_value(args).map_err(|error| Fault::new(format!("Bad arguments: {error}")))
}

impl Supervisor {
    pub async fn call(self: Arc<Self>, tool: String, args: Value, caller: Caller) -> ToolOutput {
        let handle = caller.call;
        let output = unpanicked(async { self.begin(caller)?.run(&tool, args).await }).await;
        self.calls.lock().remove(&handle);
        output.flatten().unwrap_or_else(ToolOutput::from)
    }

    /// Stops what a call in progress waits for.
    pub fn cancel(&self, call: Handle) {
        if let Some((stop, _)) = self.calls.lock().get(&call) {
            stop.cancel();
        }
    }

    fn begin(self: &Arc<Self>, caller: Caller) -> Result<Arc<Call>, Fault> {
        let agent =
            self.node(&caller.agent).inspect_err(|_| self.tell(Command::Release { call: caller.call }))?;
        let ticket = caller.ticket.and_then(|ticket| self.commands.ticket(ticket));
        let mut account = self.account_of(&agent);
        let mut scope = Scope {
            stop: ticket.as_ref().map_or(&agent.scope.stop, |ticket| &ticket.stop).child_token(),
            ..agent.scope.clone()
        };
        let own = self.settings();
        if agent.is_top() {
            scope.max_depth = own.max_depth;
            scope.deadline = own.timeout.map(|allowed| (Instant::now() + allowed, allowed));
        }
        if let Some(lower) = ticket.as_ref().map(|ticket| &ticket.settings) {
            account = account.lowered(chosen_caps(lower));
            scope.max_depth = scope.max_depth.min(lower.max_depth);
            scope.deadline = scope
                .deadline
                .into_iter()
                .chain(lower.timeout.map(|allowed| (Instant::now() + allowed, allowed)))
                .min();
        }
        scope.account = Some(account.clone());
        self.calls.lock().insert(caller.call, (scope.stop.clone(), None));
        Ok(Arc::new(Call {
            supervisor: self.clone(),
            agent,
            caller,
            scope,
            account,
            ticket,
            rewritten: Mutex::default(),
        }))
    }

    pub(super) fn account_of(&self, agent: &Node) -> Arc<Account> {
        agent.scope.account.clone().unwrap_or_else(|| self.ledger.account())
    }
}

impl Call {
    async fn run(self: Arc<Self>, tool: &str, args: Value) -> Result<ToolOutput, Fault> {
        match tool {
            "rlm_query" => self.query(arguments(args)?).await,
            "rlm_map" => self.map(arguments(args)?).await,
            "rlm_jobs" => self.jobs(arguments(args)?).await,
            "rlm_read" => self.read(arguments(args)?).await,
            "rlm_task" => self.task(args).await,
            "rlm_serve" => self.supervisor.serve_one().await,
            _ => Err(Fault::new(format!("There is no tool {tool}"))),
        }
    }

    /// Refuses unless the caller may start a child.
    pub fn may_delegate(&self) -> Result<(), Fault> {
        let (depth, most) = (self.agent.depth, self.scope.max_depth);
        self.supervisor.may_send()?;
        if depth >= most {
            let cause =
                format!("Max depth exceeded: this agent is at depth {depth}, and RLM_MAX_DEPTH is {most}");
            return Err(
                Fault::new(cause).with_fix("Do the work directly, or ask the user to raise RLM_MAX_DEPTH.")
            );
        }
        self.scope.ended().map_or(Ok(()), |failure| Err(failure.fault))
    }

    /// The scope for what this call starts. Background work outlives the call, but not its agent.
    pub fn scope_for(&self, background: bool) -> Scope {
        let stop = if background { &self.agent.scope.stop } else { &self.scope.stop }.child_token();
        Scope { stop, ..self.scope.clone() }
    }

    fn own_model(&self) -> Option<&Model> {
        if self.agent.is_top() { self.caller.model.as_ref() } else { Some(&self.agent.model) }
    }

    /// The caller's window, in tokens.
    pub fn window(&self) -> u64 {
        self.own_model().map_or_else(|| Model::default().window(), Model::window)
    }

    /// The model that was asked for, else the one that is set for children, else the caller's.
    pub async fn model(&self, asked: Option<String>, thinking: Option<String>) -> Result<Model, Fault> {
        let own = self.supervisor.settings();
        let sets = self.ticket.iter().map(|ticket| &ticket.settings).chain([&*own]);
        let set = sets.flat_map(|set| {
            let first = (set.model.as_ref(), set.provider.as_ref());
            let child = (set.child_model.as_ref(), set.child_provider.as_ref());
            [
                (child.0.or(child.1.and(first.0)), child.1),
                if self.agent.is_top() { first } else { (None, None) },
            ]
        });
        let (pattern, provider) = match asked {
            Some(pattern) => (Some(pattern), None),
            None => set
                .map(|(model, provider)| (model.cloned(), provider.cloned()))
                .find(|set| *set != (None, None))
                .unwrap_or_default(),
        };
        let inherited = self.own_model();
        let none =
            || Fault::new("No model is selected").with_fix("Choose one with /model, or set RLM_MODEL.");
        if pattern.is_none() && provider.is_none() {
            return inherited.cloned().ok_or_else(none);
        }
        let pattern = pattern.or(inherited.map(|model| model.id.clone())).ok_or_else(none)?;
        let thinking =
            thinking.or(inherited.map(|model| model.thinking.clone())).unwrap_or_else(|| "off".to_owned());
        self.supervisor.ask(Command::Resolve { pattern, provider, thinking }).await
    }

    /// Runs a tool as the caller, so that the user's gates see it.
    pub async fn through_gates(&self, name: &str, args: Value, dry: bool) -> Result<ToolOutput, Fault> {
        let (agent, call) = (self.agent.id.clone(), Some(self.caller.call));
        self.supervisor
            .ask(Command::Tool { agent, call, name: name.to_owned(), args, ticket: None, dry })
            .await
    }

    /// Whether the top agent has this tool for others to call.
    pub fn can_call(&self, name: &str) -> bool {
        self.caller.tools.iter().any(|tool| tool.name == name && tool.callable)
    }

    /// Waits for `work`, or leaves it to the background and reports `running` at once.
    pub async fn deliver(
        self: &Arc<Self>,
        node: Arc<Node>,
        running: Outcome,
        work: impl Future<Output = Arc<Outcome>> + Send + 'static,
    ) -> ToolOutput {
        let supervisor = &self.supervisor;
        supervisor
            .calls
            .lock()
            .entry(self.caller.call)
            .and_modify(|(_, started)| *started = Some(node.id.clone()));
        if let Some(ticket) = &self.ticket {
            ticket.started.send_replace(Some(node.clone()));
        }
        if running.record.background {
            let call = self.clone();
            let has_hooks = self.has_hooks().await.unwrap_or(true);
            let work = async move {
                let outcome = call.with_rewritten(work.await);
                if has_hooks { call.screened_outcome(outcome).await } else { outcome }
            };
            supervisor.post_when_done(&self.agent, self.window(), node.id.clone(), work);
            let text = format!("{} runs in the background. Its result will arrive as a message.", node.id);
            return ToolOutput::new(text, running.structured());
        }
        let (_waiting, share) = (self.agent.place.wait(), self.agent.allowance.share());
        let outcome = self.with_rewritten(work.await);
        // A shell command takes the whole answer from the structured result.
        let room = if self.ticket.is_some() { usize::MAX } else { share.bytes(self.window()) };
        supervisor.present(&outcome, room)
    }
}
