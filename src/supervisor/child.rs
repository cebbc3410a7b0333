//! A child's life: admission, its conversation, and an end that keeps its answer and its edits
//! however the conversation went.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::brief::{self, Brief};
use super::call::Call;
use super::context::{Context, INLINE_BYTES};
use super::isolation::Place;
use super::loadout::Loadout;
use super::node::Scope;
use super::outcome::{Failure, Outcome};
use super::{Node, Supervisor, blocking, unpanicked};
use crate::fault::Fault;
use crate::host::{Command, Reply, Setup, Stop};
use crate::ids::ChildId;
use crate::model::Model;
use crate::record::{Access, Record, now_ms};
use crate::schema::{REPAIRS, Schema};
use crate::spend::Spend;

/// How long a stopped session may take to hand over its partial answer. The adapter gives up on
/// providers and gates much sooner, so only a stalled Pi takes this long.
const WIND_DOWN: Duration = Duration::from_secs(5);

/// A child that has passed every check but the limits.
pub struct Plan {
    pub prompt: String,
    /// How lists name it, if not by its prompt.
    pub task: Option<String>,
    pub context: Option<Arc<Context>>,
    /// False when a resumed child has seen its context already.
    pub show_context: bool,
    pub model: Model,
    pub loadout: Arc<Loadout>,
    pub schema: Option<Arc<Schema>>,
    pub fork: bool,
    pub apply: bool,
    pub background: bool,
    pub resumed: Option<Record>,
}

pub struct Child {
    pub node: Arc<Node>,
    call: Arc<Call>,
    plan: Plan,
    earlier: Spend,
}

/// The start of a prompt, on one line.
pub fn headline(prompt: &str) -> String {
    let start = &prompt[..prompt.floor_char_boundary(400)];
    let words = start.split(|character: char| character.is_whitespace() || character.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ").chars().take(200).collect()
}

/// The bytes of a task that every request carries. An agent with tools reads a prompt that is too
/// long for its window from a file, so that prompt does not count. Refuses a task that cannot fit.
pub fn task_bytes(
    model: &Model,
    access: Access,
    prompt: &str,
    schema: Option<&Schema>,
) -> Result<usize, Fault> {
    let of_schema = schema.map_or(0, |schema| schema.instruction().len());
    let whole = prompt.len() + of_schema;
    let (what, bytes, fix) = match schema {
        _ if !model.is_crowded_by(whole) => return Ok(whole),
        _ if model.is_crowded_by(of_schema) => ("schema", of_schema, "Give a shorter schema"),
        _ if access != Access::None => return Ok(of_schema),
        Some(_) => ("prompt with its schema", whole, "Shorten them"),
        None => ("prompt", whole, "Put the long text in a file and map over that"),
    };
    Err(Fault::new(format!("The {what} has {bytes} bytes, which do not fit the window of {}", model.name()))
        .with_fix(format!("{fix}, or choose a model with a larger window.")))
}

impl Call {
    /// Counts a child against the limits and enters it beneath `parent`: the caller, or its map.
    pub async fn admit(
        self: &Arc<Self>,
        parent: &Arc<Node>,
        scope: Scope,
        plan: Plan,
    ) -> Result<Child, Failure> {
        let supervisor = &self.supervisor;
        task_bytes(&plan.model, plan.loadout.access, &plan.prompt, plan.schema.as_deref())?;
        let earlier = plan.resumed.as_ref();
        let unapplied = earlier.and_then(|record| record.change.clone()).filter(|change| !change.applied);
        let place = Place::new(plan.loadout.isolated, unapplied.as_ref().map(|change| change.id.clone()));
        self.count_child(&scope, plan.loadout.access != Access::None).await?;
        let depth = self.agent.depth + 1;
        let (id, transcript) = match earlier {
            Some(record) => (record.id.clone(), record.transcript.clone()),
            None => supervisor.name_child(depth),
        };
        let record = Record {
            id: id.clone(),
            parent: parent.child_id(),
            depth,
            task: headline(plan.task.as_ref().unwrap_or(&plan.prompt)),
            model: plan.model.name(),
            access: plan.loadout.access,
            background: plan.background,
            started: now_ms(),
            spend: earlier.map(|record| record.spend).unwrap_or_default(),
            transcript,
            context_bytes: plan.context.as_ref().map_or(0, |context| context.bytes),
            change: unapplied,
            ..Record::default()
        };
        let earlier = record.spend;
        let node = Node {
            id,
            parent: Some(parent.clone()),
            depth,
            scope,
            model: plan.model.clone(),
            loadout: plan.loadout.clone(),
            context: plan.context.clone(),
            prompt: Some(Context::of_text(&supervisor.scratch, "prompt.txt", plan.prompt.clone())),
            place,
            record: Mutex::new(record),
            ..Node::default()
        };
        let node = supervisor.enter(node, plan.resumed.is_some())?;
        if plan.background {
            supervisor.freeze(&node).await;
        }
        Ok(Child { node, call: self.clone(), plan, earlier })
    }

    pub async fn count_child(&self, scope: &Scope, has_tools: bool) -> Result<(), Failure> {
        let supervisor = &self.supervisor;
        let admit = || std::future::ready(supervisor.ledger.admit(&self.account, has_tools));
        scope.within(supervisor.with_consent(&self.account, admit)).await?.map_err(Failure::limit)?;
        let mut totals = supervisor.totals.lock();
        totals.calls += 1;
        totals.agents += u64::from(has_tools);
        Ok(())
    }
}

impl Supervisor {
    /// A session whose count was lost must not hand a new child an old one's conversation.
    fn name_child(&self, depth: u32) -> (ChildId, Option<PathBuf>) {
        loop {
            let id = self.next_id('c');
            let transcript = self.transcript(&id, depth);
            if !transcript.as_ref().is_some_and(|path| path.exists()) {
                return (id, transcript);
            }
        }
    }

    /// Where words are not kept, the transcript lies in the scratch directory and goes with it.
    fn transcript(&self, id: &ChildId, depth: u32) -> Option<PathBuf> {
        let dir =
            if self.keeps_words { &self.session.session_dir } else { self.scratch.open().ok()? }.join("rlm");
        crate::home::create_private_dir(&dir).ok()?;
        Some(dir.join(format!("{}_d{depth}_{id}.jsonl", self.run)))
    }
}

impl Child {
    pub async fn run(self) -> Arc<Outcome> {
        let (supervisor, node) = (&self.call.supervisor, &self.node);
        let notes = node.loadout.note.iter().cloned().collect();
        let mut outcome = Outcome { earlier: self.earlier, notes, ..Outcome::default() };
        let ended = unpanicked(self.converse(&mut outcome)).await.unwrap_or_else(|fault| Err(fault.into()));
        outcome.failure = node.doom.get().cloned().map(Failure::from).or(ended.err());
        let kept = unpanicked(self.wind_up(&mut outcome)).await;
        if let Err(fault) = kept.flatten() {
            match outcome.failure {
                Some(_) => outcome.notes.push(fault.to_string()),
                None => outcome.failure = Some(fault.into()),
            }
        }
        supervisor.leave(node, outcome)
    }

    async fn converse(&self, outcome: &mut Outcome) -> Result<(), Failure> {
        let (node, plan) = (&self.node, &self.plan);
        let file = node.prompt.as_ref().filter(|file| file.bytes > INLINE_BYTES);
        let mut abridged = file
            .filter(|_| node.loadout.access != Access::None)
            .map(|file| brief::abridged(&plan.prompt, file));
        // A prompt that plainly cannot fit is never sent whole: its reservation alone could exceed the budget.
        let at_once = abridged.take_if(|_| plan.model.is_crowded_by(plan.prompt.len()));
        let mut reply = self.open(at_once.as_ref().unwrap_or(&plan.prompt)).await?;
        if reply.overflowed(&plan.model, plan.prompt.len())
            && let Some(abridged) = abridged
            && plan.resumed.is_none()
            && node.record.lock().spend.requests <= 1
            && !node.place.was_used()
        {
            self.call.supervisor.ask::<()>(Command::Close { child: node.id.clone() }).await?;
            node.record.lock().transcript.as_ref().map(std::fs::remove_file);
            reply = self.open(&abridged).await?;
        }
        let mut repairs = 0;
        loop {
            let failure = Failure::of_reply(&reply);
            if failure.is_none() || !reply.text.is_empty() {
                outcome.answer = reply.text;
            }
            if let Some(failure) = failure {
                return Err(node.scope.ended().unwrap_or(failure));
            }
            let message = match (self.call.supervisor.next_mail(node).await?, &plan.schema) {
                (Some(mail), _) => mail,
                (None, None) => return Ok(()),
                (None, Some(schema)) => match schema.check(&outcome.answer) {
                    Ok(value) => {
                        outcome.value = Some(value);
                        return Ok(());
                    }
                    Err(mismatch) if repairs == REPAIRS => return Err(Failure::of(mismatch)),
                    Err(mismatch) => {
                        repairs += 1;
                        schema.repair(&mismatch)
                    }
                },
            };
            reply = self.turn(None, message).await?;
        }
    }

    /// Creates the session and sends the first message.
    async fn open(&self, prompt: &str) -> Result<Reply, Failure> {
        let (supervisor, node, plan) = (&self.call.supervisor, &self.node, &self.plan);
        let bare = node.loadout.access == Access::None;
        let context = match node.context.clone().filter(|_| plan.show_context) {
            Some(context) if context.inline().is_some() || !bare => context.inline().map(str::to_owned),
            Some(context) => Some(blocking(move || context.read()).await?),
            None => None,
        };
        let brief =
            Brief { prompt, context: context.as_deref(), schema: plan.schema.as_deref(), forked: plan.fork };
        let setup = Setup {
            call: self.call.caller.call,
            model: plan.model.clone(),
            declared: node.loadout.declared.clone(),
            hidden: node.loadout.hidden.clone(),
            section: if bare {
                brief::BARE.to_owned()
            } else {
                supervisor.section(node, |tool| node.loadout.has(tool))
            },
            bare,
            transcript: node.record.lock().transcript.clone(),
            fork: plan.fork.then(|| self.call.agent.id.clone()),
        };
        self.turn(Some(setup.into()), supervisor.first_message(node, &brief)).await
    }

    async fn turn(&self, setup: Option<Box<Setup>>, message: String) -> Result<Reply, Failure> {
        let (supervisor, node) = (&self.call.supervisor, &self.node);
        if let Some(failure) = node.scope.ended() {
            return Err(failure);
        }
        let mut reply =
            std::pin::pin!(supervisor.ask(Command::Turn { child: node.id.clone(), setup, message }));
        match node.scope.within(&mut reply).await {
            Ok(reply) => Ok(reply?),
            Err(failure) => {
                supervisor.tell(Command::Abort { child: node.id.clone() });
                let partial = tokio::time::timeout(WIND_DOWN, reply).await.ok().and_then(Result::ok);
                partial.map(|reply: Reply| Reply { stop: Stop::Aborted, ..reply }).ok_or(failure)
            }
        }
    }

    /// Stops all that the child started, and only then captures its edits.
    async fn wind_up(&self, outcome: &mut Outcome) -> Result<(), Fault> {
        let (supervisor, node) = (&self.call.supervisor, &self.node);
        node.scope.stop.cancel();
        let closed = supervisor.host.send(Command::Close { child: node.id.clone() });
        if node.place.was_used() {
            closed.await.ok();
        }
        supervisor.join_children(node).await;
        if let Some(token) = node.token.get().cloned() {
            supervisor.commands.revoke(&token);
            blocking(move || {
                crate::reaper::kill_marked(crate::socket::TOKEN, &token);
                Ok::<_, Fault>(())
            })
            .await?;
        }
        outcome.notes.extend(supervisor.capture(node).await?);
        if self.plan.apply && outcome.failure.is_none() {
            self.call.apply_own(node).await?;
        }
        Ok(())
    }
}

impl Supervisor {
    /// Waits for the children of `node`, which have been told to stop.
    pub(super) async fn join_children(&self, node: &Arc<Node>) {
        let beneath =
            |other: &&Arc<Node>| other.parent.as_ref().is_some_and(|parent| Arc::ptr_eq(parent, node));
        let children: Vec<_> = self.tree.lock().live().filter(beneath).cloned().collect();
        futures::future::join_all(children.iter().map(|child| child.outcome())).await;
    }
}
