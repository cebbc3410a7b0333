//! Admits a child, runs its conversation, and keeps its answer and its edits even if that fails.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::context::{Context, INLINE_BYTES};
use super::first_message;
use super::host::{Command, Handle, Reply, Setup, Stop};
use super::isolation::AgentFiles;
use super::outcome::{Failure, Outcome};
use super::tool_set::ToolSet;
use super::{Definition, Node, Race, Scope, Supervisor, check, stall};
use crate::base::fault::Fault;
use crate::base::ids::ChildId;
use crate::base::record::{Access, ChangeRef, Check, CheckState, Record, now_ms};
use crate::base::spend::Spend;
use crate::base::threads::{blocking, catch_panic};
use crate::base::{processes, socket};
use crate::budget::{ExpectedRequests, Model};
use crate::text::schema::{Review, Schema};

/// How long a stopped session may take to hand over its partial answer. The adapter gives up on
/// providers and gates much sooner, so only a stalled Pi takes this long.
const PARTIAL_ANSWER_WAIT: Duration = Duration::from_secs(5);

/// A child that has passed every check but the limits.
#[derive(Clone)]
pub struct ChildSpec {
    pub prompt: String,
    /// How lists name it, if not by its prompt.
    pub name: Option<String>,
    pub definition: Option<Arc<Definition>>,
    pub check: Option<String>,
    /// The attempts that it is one of, and its place among them.
    pub race: Option<(Arc<Race>, usize)>,
    /// Another child's change, which it starts from, and that child's task.
    pub from: Option<(ChangeRef, String)>,
    /// The name of its context's file, which may be all that tells it from its siblings.
    pub context_name: Option<String>,
    pub context: Option<Arc<Context>>,
    /// False when a resumed child has seen its context already.
    pub show_context: bool,
    pub model: Model,
    pub tool_set: Arc<ToolSet>,
    pub schema: Option<Arc<Schema>>,
    /// The agent whose conversation it starts from.
    pub fork: Option<ChildId>,
    pub inherited: Inherited,
    /// The tool call whose context runs its tools.
    pub call: Handle,
    pub depth: u32,
    pub background: bool,
    pub resumed: Option<Record>,
}

/// The text that a child takes over: the top agent's system prompt, or as a fork its parent's conversation.
#[derive(Clone)]
pub struct Inherited {
    /// Equal for children that take over the same text.
    pub version: String,
    pub is_cached: bool,
}

pub struct Child {
    pub node: Arc<Node>,
    pub(super) supervisor: Arc<Supervisor>,
    pub(super) spec: ChildSpec,
    earlier: Spend,
    _expected: ExpectedRequests,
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

impl Child {
    /// Counts a child against the limits and adds it to the tree beneath `parent`: an agent, or its map.
    pub async fn admit(
        supervisor: &Arc<Supervisor>,
        parent: &Arc<Node>,
        scope: Scope,
        spec: ChildSpec,
    ) -> Result<Self, Failure> {
        task_bytes(&spec.model, spec.tool_set.access, &spec.prompt, spec.schema.as_deref())?;
        let earlier = spec.resumed.as_ref();
        let unapplied = earlier.and_then(|record| record.change.clone()).filter(|change| !change.applied);
        let carries = unapplied
            .as_ref()
            .map(|own| (own, true))
            .or(spec.from.as_ref().map(|(others, _)| (others, false)));
        let files = AgentFiles::new(
            spec.tool_set.isolated,
            carries.map(|(change, is_own)| (change.id.clone(), is_own)),
        );
        let (depth, account) =
            (spec.depth, scope.account.clone().unwrap_or_else(|| supervisor.meter.account_of(parent)));
        supervisor.meter.count_child(&account, &scope, spec.tool_set.access != Access::None).await?;
        let (id, transcript) = match earlier {
            Some(record) => (record.id.clone(), record.transcript.clone()),
            None => new_name(supervisor, depth),
        };
        let record = Record {
            id: id.clone(),
            parent: parent.child_id(),
            depth,
            task: headline(&spec.prompt),
            label: spec.name.as_deref().map(headline),
            agent: spec.definition.as_ref().map(|definition| definition.name.clone()),
            check: spec
                .check
                .clone()
                .map(|command| Check { command, state: CheckState::Pending })
                .or(earlier.and_then(|record| record.check.clone())),
            from: spec.from.as_ref().map(|(change, _)| change.id.clone()),
            model: spec.model.name(),
            access: spec.tool_set.access,
            background: spec.background,
            started: now_ms(),
            spend: earlier.map(|record| record.spend).unwrap_or_default(),
            transcript,
            context_bytes: spec.context.as_ref().map_or(0, |context| context.bytes),
            change: unapplied,
            ..Record::default()
        };
        let earlier = record.spend;
        let node = Node {
            id,
            parent: Some(parent.clone()),
            depth,
            scope,
            model: spec.model.clone(),
            tool_set: spec.tool_set.clone(),
            context: spec.context.clone(),
            prompt: Some(Context::of_text(&supervisor.config.scratch, "prompt.txt", spec.prompt.clone())),
            files,
            reads_cache: spec.tool_set.access != Access::None || spec.fork.is_some(),
            record: Mutex::new(record),
            ..Node::default()
        };
        let node = supervisor.tree.enter(node, spec.resumed.is_some())?;
        if spec.name.is_none() {
            let file = spec.context_name.as_ref().map(|name| format!(" · {name}")).unwrap_or_default();
            parent
                .labels
                .add(&node, &(spec.prompt[..spec.prompt.floor_char_boundary(16 << 10)].to_owned() + &file));
        }
        if spec.background {
            supervisor.isolation.snapshot_now(&node).await;
        }
        Ok(Self {
            node,
            supervisor: supervisor.clone(),
            spec,
            earlier,
            _expected: supervisor.meter.ledger.expect(1),
        })
    }

    /// `on_success` runs once the edits of a child that ended well are captured.
    pub async fn run(self, on_success: BoxFuture<'_, Result<(), Fault>>) -> Arc<Outcome> {
        let (supervisor, node) = (&self.supervisor, &self.node);
        let notes = node.tool_set.note.iter().cloned().collect();
        let mut outcome = Outcome { earlier: self.earlier, notes, ..Outcome::default() };
        let ended =
            catch_panic(self.run_conversation(&mut outcome)).await.unwrap_or_else(|fault| Err(fault.into()));
        outcome.failure = node.fatal_error.get().cloned().map(Failure::from).or(ended.err());
        let kept = catch_panic(self.finish(&mut outcome, on_success)).await;
        if let Err(fault) = kept.flatten() {
            match outcome.failure {
                Some(_) => outcome.notes.push(fault.to_string()),
                None => outcome.failure = Some(fault.into()),
            }
        }
        supervisor.tree.leave(node, outcome)
    }

    async fn run_conversation(&self, outcome: &mut Outcome) -> Result<(), Failure> {
        let (node, spec) = (&self.node, &self.spec);
        let file = node.prompt.as_ref().filter(|file| file.bytes > INLINE_BYTES);
        let mut abridged = file
            .filter(|_| node.tool_set.access != Access::None)
            .map(|file| first_message::abridged(&spec.prompt, file));
        // A prompt that plainly cannot fit is never sent whole: its reservation alone could exceed the budget.
        let at_once = abridged.take_if(|_| spec.model.is_crowded_by(spec.prompt.len()));
        let mut reply = self.open(at_once.as_ref().unwrap_or(&spec.prompt)).await?;
        if reply.overflowed(&spec.model, spec.prompt.len())
            && let Some(abridged) = abridged
            && spec.resumed.is_none()
            && node.record.lock().spend.requests <= 1
            && !node.files.was_used()
        {
            self.supervisor.host.ask::<()>(Command::Close { child: node.id.clone() }).await?;
            node.record.lock().transcript.as_ref().map(std::fs::remove_file);
            reply = self.open(&abridged).await?;
        }
        let (mut repairs, mut feedbacks) = (0, 0);
        loop {
            let failure = Failure::of_reply(&reply);
            if !reply.text.trim().is_empty() {
                outcome.answer = reply.text;
            }
            if let Some(failure) = failure {
                return Err(node.scope.ended().unwrap_or(failure));
            }
            let mut message = node.inbox.next_message(node).await?;
            if let (None, Some(schema)) = (&message, &spec.schema) {
                match schema.review(&outcome.answer, &mut repairs).map_err(Failure::of)? {
                    Review::AskAgain(again) => message = Some(again),
                    Review::Valid(value) => outcome.value = Some(value),
                }
            }
            if let (None, Some(command)) = (&message, &spec.check) {
                message = self.check(command, &mut feedbacks).await?;
            }
            let Some(message) = message else {
                return stall::wrapped_up(node).filter(|_| spec.check.is_none()).map_or(Ok(()), Err);
            };
            outcome.value = None;
            reply = self.turn(None, message).await?;
        }
    }

    /// `None` if the check passes, else the message that asks the child to make it pass.
    async fn check(&self, command: &str, feedbacks: &mut usize) -> Result<Option<String>, Failure> {
        let checked = check::run(&self.supervisor, &self.node, self.spec.call, command).await?;
        if checked.passed() {
            let is_beaten = self.spec.race.as_ref().is_some_and(|(race, place)| !race.win(*place));
            return if is_beaten { Err(self.node.scope.end().await) } else { Ok(None) };
        }
        *feedbacks += 1;
        if *feedbacks > check::FEEDBACKS || self.node.stall.lock().short_of.is_some() {
            let cause =
                format!("{}, so nothing was applied. Its output:\n{}", checked.verdict(), checked.output);
            return Err(Fault::new(cause).into());
        }
        Ok(Some(checked.feedback()))
    }

    pub(super) async fn turn(&self, setup: Option<Box<Setup>>, message: String) -> Result<Reply, Failure> {
        let (supervisor, node) = (&self.supervisor, &self.node);
        if let Some(failure) = node.scope.ended() {
            return Err(failure);
        }
        let mut reply =
            std::pin::pin!(supervisor.host.ask(Command::Turn { child: node.id.clone(), setup, message }));
        match node.scope.within(&mut reply).await {
            Ok(reply) => Ok(reply?),
            Err(failure) => {
                supervisor.host.tell(Command::Abort { child: node.id.clone() });
                let partial =
                    tokio::time::timeout(PARTIAL_ANSWER_WAIT, reply).await.ok().and_then(Result::ok);
                partial.map(|reply: Reply| Reply { stop: Stop::Aborted, ..reply }).ok_or(failure)
            }
        }
    }

    /// Stops all that the child started, and only then captures its edits.
    async fn finish(
        &self,
        outcome: &mut Outcome,
        on_success: BoxFuture<'_, Result<(), Fault>>,
    ) -> Result<(), Fault> {
        let (supervisor, node) = (&self.supervisor, &self.node);
        node.scope.stop.cancel();
        let closed = supervisor.host.send(Command::Close { child: node.id.clone() });
        if node.files.was_used() {
            closed.await.ok();
        }
        supervisor.tree.join_children(node).await;
        if let Some(token) = node.token.get().cloned() {
            supervisor.shells.revoke(&token);
            let workspace = node.files.workspace().cloned();
            blocking(move || {
                let sessions = workspace.map(|workspace| workspace.sessions()).unwrap_or_default();
                processes::kill_marked(socket::TOKEN, &token, &sessions);
                Ok::<_, Fault>(())
            })
            .await?;
        }
        outcome.notes.extend(supervisor.isolation.capture(node).await?);
        outcome.add_changes_beneath(supervisor.tree.changes_beneath(node));
        let own = node.record.lock().change.as_ref().map(|change| change.id.clone());
        if let Some(first) = supervisor
            .isolation
            .unapplied_start(node)
            .await
            .filter(|first| own.is_some_and(|own| own != *first))
        {
            outcome.notes.push(format!(
                "This change was made from change {first}, which is kept too. Apply only one of them."
            ));
        }
        if outcome.failure.is_none() { on_success.await } else { Ok(()) }
    }
}

/// A session whose count was lost must not hand a new child an old one's conversation.
fn new_name(supervisor: &Supervisor, depth: u32) -> (ChildId, Option<PathBuf>) {
    loop {
        let id = supervisor.recorder.next_id('c');
        let transcript = supervisor.config.transcript(&id, depth);
        if !transcript.as_ref().is_some_and(|path| path.exists()) {
            return (id, transcript);
        }
    }
}
