//! An [`Agent`] is one bounded conversation. Its time, turns and cost count over all its passes.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use super::pass::{Event, Pass, Reply, Start};
use super::process::TICK;
use super::{Deadline, Envelope, ProcessContext, Reason, Runner, Stop};
use crate::base::record::Totals;
use crate::base::spend::Spend;

/// How often the store is asked for the cost so far.
const COST_EVERY: Duration = Duration::from_millis(250);

/// Where the next pass starts from.
#[derive(Debug, Clone, PartialEq)]
pub enum Conversation {
    New,
    Continue(PathBuf),
    Fork(PathBuf),
}

#[derive(Debug, Clone)]
pub enum Activity {
    Doing(String),
    /// All that the agent's tree has spent so far.
    Spent(Spend),
    /// Something that the user should read.
    Notice(String),
    /// Pi has begun to write this session: its id and its file.
    Session(String, PathBuf),
}

pub struct Agent<'a> {
    pub(super) runner: &'a Runner,
    pub(super) context: ProcessContext,
    pub(super) watch: &'a dyn Fn(Activity),
    pub deadline: Deadline,
    began: Instant,
    conversation: Conversation,
    start: Option<Start>,
    answer: String,
    turns: u32,
    spend: Spend,
    children: u64,
}

/// What the events of one pass have shown.
#[derive(Default)]
struct PassState {
    started: bool,
    /// Whether the session has a file yet.
    saved: bool,
    reply: Option<Reply>,
    settled: bool,
    /// Under `--live`, the user may go on after this.
    aborted: Option<Stop>,
    stop: Option<Stop>,
}

impl<'a> Agent<'a> {
    pub fn new(
        runner: &'a Runner,
        context: ProcessContext,
        conversation: Conversation,
        watch: &'a dyn Fn(Activity),
    ) -> Self {
        let deadline = runner.deadline();
        let conversation = match conversation {
            Conversation::Continue(file) if runner.options.fresh => Conversation::Fork(file),
            other => other,
        };
        let (began, answer, spend) = (Instant::now(), String::new(), Spend::default());
        Self {
            runner,
            context,
            watch,
            deadline,
            began,
            conversation,
            start: None,
            answer,
            turns: 0,
            spend,
            children: 0,
        }
    }

    /// Whether the next pass goes on from an earlier one of this agent.
    pub fn has_history(&self) -> bool {
        !self.runner.options.fresh && self.session_file().is_some()
    }

    pub fn session_file(&self) -> Option<PathBuf> {
        self.start.as_ref()?.file.clone().filter(|file| file.exists())
    }

    /// Keeps time that the agent did not spend from counting toward its timeout.
    pub fn exclude_from_timeout(&mut self, time: Duration) {
        self.deadline.started += time;
    }

    /// Works on `prompt` until the model has answered it.
    pub fn ask(&mut self, prompt: &str) -> Result<(), Stop> {
        let (quota, turns, first_conversation) = (&self.runner.quota, self.turns, self.conversation.clone());
        let ended = loop {
            if let Err(stop) = self.wait_for_quota() {
                break Err(stop);
            }
            let again = format!("The provider's limit interrupted you. Go on with this:\n\n{prompt}");
            let passed = self.pass(if self.turns == turns { prompt } else { &again });
            if let Some(file) = self.session_file() {
                self.conversation = Conversation::Continue(file);
            }
            match passed {
                Err(stop) if stop.reason == Reason::Quota && self.runner.options.waits => {
                    (self.watch)(Activity::Notice(format!(
                        "Waiting for the provider's limit: {}",
                        stop.message
                    )));
                    quota.pause(&stop.message);
                }
                Err(stop) if stop.reason == Reason::Quota => {
                    quota.stop.get_or_init(|| stop.clone());
                    break Err(stop);
                }
                ended => break ended,
            }
        };
        if self.runner.options.fresh {
            self.conversation = first_conversation;
        }
        ended
    }

    pub fn envelope(&self, stop: Option<&Stop>) -> Envelope {
        let mut envelope = Envelope::bare(stop, self.began.elapsed());
        if let Some(start) = self.start.clone() {
            (envelope.session_id, envelope.versions.pi) = (Some(start.session), Some(start.version));
            (envelope.provider, envelope.model) = (start.provider, start.model);
        }
        let (answer, cost, tokens) = (self.answer.clone(), self.spend.into(), self.spend.tokens);
        Envelope { answer, cost, tokens, children: self.children, ..envelope }
    }

    fn must_stop(&self) -> Option<Stop> {
        let quota = &self.runner.quota;
        match self.deadline.reached() {
            Some(stop) if stop.reason == Reason::Timeout && quota.pause_left().is_some() => {
                Some(Stop::new(Reason::Waited, "Timeout exceeded while waiting for the provider's limit"))
            }
            reached => reached.or_else(|| quota.stop.get().cloned()),
        }
    }

    fn wait_for_quota(&self) -> Result<(), Stop> {
        loop {
            self.must_stop().map_or(Ok(()), Err)?;
            let Some(left) = self.runner.quota.pause_left() else { return Ok(()) };
            let left = humantime::format_duration(Duration::from_secs(left.as_secs() + 1));
            (self.watch)(Activity::Doing(format!("waiting {left} for the provider's limit")));
            std::thread::sleep(TICK);
        }
    }

    fn out_of_turns(&self) -> Stop {
        let most = self.runner.options.max_turns.unwrap_or_default();
        Stop::new(
            Reason::Turns,
            format!("Max turns exceeded: --max-turns allows {most}. Raise it to allow more."),
        )
    }

    fn pass(&mut self, prompt: &str) -> Result<(), Stop> {
        let turns = self.runner.options.max_turns.map(|most| most.saturating_sub(self.turns));
        if turns == Some(0) {
            return Err(self.out_of_turns());
        }
        let session: &[&OsStr] = match &self.conversation {
            Conversation::New => &[],
            Conversation::Continue(file) => &["--session".as_ref(), file.as_ref()],
            Conversation::Fork(file) => &["--fork".as_ref(), file.as_ref()],
        };
        (self.watch)(Activity::Doing("starting Pi".into()));
        let (mut pass, child) = Pass::start(self.runner, &self.context, Some(prompt), turns, session)?;
        let (mut state, mut cost_read) = (PassState::default(), None::<Instant>);
        let (status, stopped) = self.context.clone().watch(child, || {
            self.read_events(&mut pass, &mut state);
            if cost_read.is_none_or(|at| at.elapsed() > COST_EVERY) {
                cost_read = Some(Instant::now());
                let mut spend = self.spend;
                spend.add(&pass.totals().unwrap_or_default().spend);
                (self.watch)(Activity::Spent(spend));
            }
            let error =
                state.reply.as_ref().filter(|reply| reply.stop == "error").and_then(|it| it.error.as_ref());
            let quota = error.filter(|error| Stop::is_lasting(error)).map(|it| Stop::new(Reason::Quota, it));
            self.must_stop().or(quota)
        })?;
        self.read_events(&mut pass, &mut state);
        self.add_cost(&pass, &state, status);
        let stderr = pass.stderr();
        let ended = stopped.map_or_else(|| state.verdict(status, &stderr, self.spend.tokens > 0), Err);
        if ended.is_ok() && !stderr.is_empty() {
            (self.watch)(Activity::Notice(stderr));
        }
        ended
    }

    fn read_events(&mut self, pass: &mut Pass, state: &mut PassState) {
        while let Some(event) = pass.event() {
            match event {
                Event::Start(start) => {
                    state.started = true;
                    self.begin(start);
                }
                Event::Tool { name, subject } => (self.watch)(Activity::Doing(format!("{name} {subject}"))),
                Event::Reply(reply) => {
                    if let Some(start) = self.start.as_mut().filter(|_| reply.counts) {
                        (start.provider, start.model) = (reply.provider.clone(), reply.model.clone());
                        self.turns += 1;
                        self.runner.quota.reset_backoff();
                    }
                    if reply.stop == "stop" || !reply.text.is_empty() {
                        self.answer.clone_from(&reply.text);
                    }
                    (state.reply, state.settled) = (Some(reply), false);
                }
                Event::OutOfTurns => state.stop = Some(self.out_of_turns()),
                Event::Unmetered => {
                    let message = "pi-recursive did not load, so no limit would hold. Run `ypi doctor`.";
                    state.stop = Some(Stop::new(Reason::Setup, message));
                }
                Event::Settled { aborted } => {
                    state.settled = true;
                    state.aborted = aborted.then(|| match self.runner.options.live {
                        true => Stop::new(Reason::Cancelled, "Interrupted"),
                        false => Stop::new(Reason::Failed, "An extension aborted the run"),
                    });
                }
            }
        }
        if state.started
            && !state.saved
            && let Some((start, file)) = self.start.as_ref().zip(self.session_file())
        {
            state.saved = true;
            (self.watch)(Activity::Session(start.session.clone(), file));
        }
    }

    fn begin(&mut self, start: Start) {
        if self.runner.options.timeout.is_none() {
            self.deadline.timeout = start.project.settings().timeout;
        }
        if self.start.is_none()
            && self.runner.options.approve.is_none()
            && start.project.guarded
            && !start.project.trusted
        {
            (self.watch)(Activity::Notice(super::UNTRUSTED.into()));
        }

        (self.watch)(Activity::Doing("thinking".into()));
        self.start = Some(start);
    }

    /// Adds a pass's cost. What a Pi had not recorded when it died is unknown, not zero.
    fn add_cost(&mut self, pass: &Pass, state: &PassState, status: ExitStatus) {
        let (totals, was_open) = (pass.totals(), state.started && pass.charge_holds());
        let unrecorded = totals.is_none() && state.reply.as_ref().is_some_and(|reply| reply.counts);
        let Totals { spend, calls, .. } = totals.unwrap_or_default();
        self.spend.add(&spend);
        self.spend.unknown += u64::from(was_open || unrecorded || (state.started && status.code().is_none()));
        self.children += calls;
        (self.watch)(Activity::Spent(self.spend));
    }
}

impl PassState {
    fn verdict(self, status: ExitStatus, stderr: &str, has_usage: bool) -> Result<(), Stop> {
        let stderr = if stderr.is_empty() { status.to_string() } else { stderr.to_owned() };
        if status.code().is_none_or(|code| code > 128) {
            return Err(Stop::new(Reason::Died, format!("Pi was killed: {stderr}")));
        }
        self.stop.or(self.aborted).map_or(Ok(()), Err)?;
        let worked = self.reply.is_some();
        match self.reply.filter(|_| self.settled) {
            // The meter takes the usage off an answer that it means to ask for again, so it was refused the room.
            Some(Reply { stop, tokens: 0, .. }) if stop == "length" && has_usage => Err(Stop::from_error(
                "Budget exceeded: what is left does not cover the whole answer",
                Reason::Budget,
            )),
            Some(Reply { stop, .. }) if stop == "length" => {
                Err(Stop::new(Reason::Failed, "The answer was cut off by the model's output limit"))
            }
            Some(Reply { counts: true, .. }) => Ok(()),
            // The meter's refusals come as aborts: a limit, or a bad setting.
            Some(Reply { error, stop, .. }) => Err(Stop::from_error(
                &error.unwrap_or(stderr),
                if stop == "aborted" { Reason::Setup } else { Reason::Failed },
            )),

            None if worked => Err(Stop::new(Reason::Died, format!("Pi crashed: {stderr}"))),
            None => Err(Stop::new(Reason::Setup, format!("Pi ended without an answer: {stderr}"))),
        }
    }
}
