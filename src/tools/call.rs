//! One call of a recursion tool, from its arrival to its result.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Dispatcher;
use super::builtin::rules;
use super::hooks::{has_hooks, hooked_outcome, with_rewritten};
use super::jobs::changes::apply_own;
use crate::agents::{
    Caller, Child, Command, Failure, Inbox, Inherited, Job, Node, Outcome, Scope, ShellCall, Supervisor,
    ToolSet, ToolSetInputs, share_of,
};
use crate::base::fault::Fault;
use crate::base::ids::ChildId;
use crate::base::record::Access;
use crate::base::tool_output::ToolOutput;
use crate::budget::{Account, Model, chosen_caps};

/// Lives as long as any child that the call started, because the host runs their tools in its context.
pub struct Call {
    pub dispatcher: Arc<Dispatcher>,
    pub supervisor: Arc<Supervisor>,
    pub agent: Arc<Node>,
    pub caller: Caller,
    pub scope: Scope,
    pub account: Arc<Account>,
    pub shell_call: Option<Arc<ShellCall>>,
    /// The inputs that the user's hooks have changed.
    pub rewritten: Mutex<Vec<String>>,
}

pub fn require_prompt(prompt: &str) -> Result<(), Fault> {
    if prompt.trim().is_empty() {
        Err(Fault::new("The prompt is empty").with_fix("Say what the child should do."))
    } else {
        Ok(())
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.supervisor.host.tell(Command::Release { call: self.caller.call });
    }
}

/// Reads a tool's arguments. Models that must fill in every field send null or "" for "not given".
pub fn arguments<T: DeserializeOwned>(mut args: Value) -> Result<T, Fault> {
    if let Some(fields) = args.as_object_mut() {
        fields.retain(|name, value| !value.is_null() && (value != "" || name == "prompt"));
    }
    serde_json::from_value(args).map_err(|error| Fault::new(format!("Bad arguments: {error}")))
}

impl Call {
    pub(super) fn begin(dispatcher: &Arc<Dispatcher>, caller: Caller) -> Result<Arc<Self>, Fault> {
        let Supervisor { config, host, meter, tree, shells, .. } = &*dispatcher.supervisor;
        let agent =
            tree.node(&caller.agent).inspect_err(|_| host.tell(Command::Release { call: caller.call }))?;
        let shell_call = caller.shell_call.and_then(|number| shells.shell_call(number));
        let mut account = meter.account_of(&agent);
        let mut scope = Scope {
            stop: shell_call.as_ref().map_or(&agent.scope.stop, |shell_call| &shell_call.stop).child_token(),
            ..agent.scope.clone()
        };
        let own = config.settings();
        if agent.is_top() {
            scope.max_depth = own.max_depth;
            scope.limit_time(own.timeout);
        }
        if let Some(lower) = shell_call.as_ref().map(|shell_call| &shell_call.settings) {
            account = account.lowered(chosen_caps(lower));
            scope.max_depth = scope.max_depth.min(lower.max_depth);
            scope.limit_time(lower.timeout);
        }
        scope.account = Some(account.clone());
        dispatcher.calls.lock().insert(caller.call, (scope.stop.clone(), None));
        Ok(Arc::new(Self {
            dispatcher: dispatcher.clone(),
            supervisor: dispatcher.supervisor.clone(),
            agent,
            caller,
            scope,
            account,
            shell_call,
            rewritten: Mutex::default(),
        }))
    }

    pub async fn own_job(&self, id: &ChildId) -> Result<Job, Fault> {
        match self.supervisor.tree.job(id).await? {
            Some(job) if self.supervisor.tree.descends(id, &self.agent.id).await? => Ok(job),
            _ => Err(Fault::new(format!("{id} is not one of this agent's children"))
                .with_fix("The action list shows them.")),
        }
    }

    pub fn tool_set(&self, asked: Option<Access>, only: Option<&[String]>) -> Arc<ToolSet> {
        let own = self.supervisor.config.settings();
        let lower = self.shell_call.as_ref().map(|shell_call| &shell_call.settings);
        let settings = lower.map_or_else(|| own.clone(), |lower| Arc::new(own.narrowed(lower)));
        let inputs = ToolSetInputs {
            asked,
            only,
            tools: &self.caller.tools,
            settings: &settings,
            has_pool: self.supervisor.isolation.pool.is_some() && settings.workspaces,
            may_recurse: self.agent.depth + 1 < self.scope.max_depth,
        };
        let requests = self.agent.tool_set.requests.lowered(&own, &settings);
        Arc::new(self.agent.tool_set.for_child(&inputs).with_requests(requests))
    }

    /// Refuses a `check` that children with these tools could never pass, before they cost anything.
    pub fn may_check(&self, command: &str, tool_set: &ToolSet) -> Result<(), Fault> {
        if tool_set.access != Access::Write {
            let fix = tool_set.note.as_deref().unwrap_or(r#"Pass `tools: "write"`."#);
            return Err(Fault::new("check needs a child that can write").with_fix(fix));
        }
        if !self.can_call("bash") || !self.agent.tool_set.has("bash") {
            return Err(Fault::new("check is a command, and this agent has no shell"));
        }
        rules::refuse_denied(&self.supervisor, command)
    }

    /// What a child with this model takes over, as a fork or not.
    pub fn inherited(&self, is_fork: bool, model: &Model, access: Access) -> Inherited {
        let Caller { agent, prompt_version, conversation_version, .. } = &self.caller;
        let version = match access {
            _ if is_fork => format!("{agent} {conversation_version}"),
            Access::None => String::new(),
            _ => prompt_version.to_string(),
        };
        Inherited {
            version,
            is_cached: is_fork && self.own_model().is_some_and(|own| own.name() == model.name()),
        }
    }

    /// Runs `child`, and with `apply` applies its change.
    pub async fn run_child(self: Arc<Self>, child: Child, apply: bool) -> Arc<Outcome> {
        let node = child.node.clone();
        child.run(async { if apply { apply_own(&self, &node).await } else { Ok(()) } }.boxed()).await
    }

    /// Refuses unless the caller may start a child.
    pub fn may_delegate(&self) -> Result<(), Fault> {
        let (depth, most) = (self.agent.depth, self.scope.max_depth);
        self.supervisor.meter.may_send()?;
        if depth >= most {
            let cause =
                format!("Max depth exceeded: this agent is at depth {depth}, and RLM_MAX_DEPTH is {most}");
            return Err(
                Fault::new(cause).with_fix("Without a higher RLM_MAX_DEPTH, this cannot be delegated.")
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
        let own = self.supervisor.config.settings();
        let sets = self.shell_call.iter().map(|shell_call| &shell_call.settings).chain([&*own]);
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
        self.supervisor.host.ask(Command::Resolve { pattern, provider, thinking }).await
    }

    /// Runs a tool as the caller, so that the user's gates see it.
    pub async fn through_gates(&self, name: &str, args: Value, dry: bool) -> Result<ToolOutput, Fault> {
        let (agent, call) = (self.agent.id.clone(), Some(self.caller.call));
        let command = Command::Tool { agent, call, name: name.to_owned(), args, shell_call: None, dry };
        self.supervisor.host.ask(command).await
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
        work: BoxFuture<'static, Arc<Outcome>>,
    ) -> ToolOutput {
        let supervisor = &self.supervisor;
        if let Some((_, started)) = self.dispatcher.calls.lock().get_mut(&self.caller.call) {
            *started = Some(node.id.clone());
        }
        if let Some(shell_call) = &self.shell_call {
            shell_call.started.send_replace(Some(node.clone()));
        }
        if running.record.background {
            let call = self.clone();
            let has_hooks = has_hooks(self).await.unwrap_or(true);
            let work = async move {
                let outcome = with_rewritten(&call, work.await);
                if has_hooks { hooked_outcome(&call, outcome).await } else { outcome }
            };
            let (shared, window) = (supervisor.clone(), self.window());
            let show = move |outcome: &Outcome, results| {
                outcome.as_message(shared.present(outcome, share_of(window, results)))
            };
            Inbox::post_when_done(supervisor.host.clone(), self.agent.clone(), node.id.clone(), work, show);
            let text = format!("{} runs in the background. Its result will arrive as a message.", node.id);
            return ToolOutput::new(text, running.structured());
        }
        let (_waiting, share) = (self.agent.files.wait(), self.agent.result_space.share());
        let outcome = with_rewritten(self, work.await);
        if self.shell_call.is_none() {
            return supervisor.present(&outcome, share.bytes(self.window()));
        }
        let mut outcome = Arc::unwrap_or_clone(outcome);
        outcome.failure =
            outcome.failure.map(|failure| Failure { fault: failure.fault.for_command(), ..failure });
        // A shell command takes the whole answer from the structured result.
        supervisor.present(&outcome, usize::MAX)
    }
}
