//! Carries out `rlm_query` or `rlm_map` as a tool call of an agent.
//!
//! In an agent's shell that agent makes the call, under its own limits and gates. Elsewhere a
//! headless Pi is started for it. What differs between the two commands is a [`Delegation`].

mod flags;
mod input;
mod job;
mod progress;

use std::io::{self, Read};
use std::process::ExitCode;
use std::time::Duration;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

pub use self::flags::Flags;
pub use self::input::Input;
use self::job::AsyncJob;
use self::progress::Spinner;
use super::output::{self, note};
use crate::base::fault::{Fault, INTERRUPTED, TIMED_OUT};
use crate::base::os::{self, Interrupts};
use crate::base::record::Record;
use crate::base::settings::{Settings, Sources};
use crate::base::socket::client::{Receiver, Sender};
use crate::base::socket::{Endpoint, Request, Response, ToolCall};
use crate::base::tool_output::ToolOutput;
use crate::headless::launcher::{self, ServingPi};

/// How long a cancelled call may take to say what it has kept.
const WIND_DOWN: Duration = Duration::from_secs(10);

pub trait Delegation {
    const TOOL: &str;

    /// The tool's own arguments, and the context to stream. `in_agent` is false in a bare terminal.
    fn prepare(&self, in_agent: bool) -> Result<(Value, Option<Input>), Fault>;

    /// Whether the call goes on when the input that it was given is empty.
    fn if_empty() -> Result<(), Fault>;

    /// Prints what there is of the result so far. Gives false once nobody reads it.
    fn stream(&self, _record: &Record) -> Result<bool, Fault> {
        Ok(true)
    }

    /// Tells standard error what it should know of a result, and gives what goes to standard output.
    fn present(&self, result: &ToolOutput) -> Result<Box<dyn Read>, Fault>;
}

/// `text` with one line end, for standard output.
pub fn line(text: impl ToString) -> Box<dyn Read> {
    let mut text = text.to_string();
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    Box::new(io::Cursor::new(text))
}

pub fn run(flags: &Flags, command: &impl Delegation) -> Result<ExitCode, Fault> {
    super::refuse_unknown_option(flags.prompt.as_deref())?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        match (flags.detaches(), AsyncJob::from_env()) {
            (false, _) => delegate(flags, command, Endpoint::from_env(), None).await,
            (true, None) => AsyncJob::start(),
            (true, Some(job)) if job.watched => delegate(flags, command, job.agent.clone(), Some(&job)).await,
            (true, Some(job)) => job.watch(),
        }
    });
    runtime.shutdown_background();
    outcome
}

async fn delegate<D: Delegation>(
    flags: &Flags,
    command: &D,
    agent: Option<Endpoint>,
    job: Option<&AsyncJob>,
) -> Result<ExitCode, Fault> {
    let (own, input) = command.prepare(agent.is_some())?;
    if flags.notifies() && agent.is_none() {
        note("There is no agent to notify outside an agent's shell.");
    }
    let mut call = ToolCall {
        tool: D::TOOL.to_owned(),
        args: flags.arguments(own)?,
        cwd: std::env::current_dir()?,
        env: flags.settings(),
        stdin: input.is_some(),
        detached: job.is_some() && agent.is_some(),
        notify: flags.notifies() && agent.is_some(),
    };
    let mut interrupts = Interrupts::listen()?;
    let mut served = None;
    let connect = async {
        let endpoint = match agent {
            Some(agent) => agent,
            None => served.insert(serve(&mut call)?).endpoint().await?,
        };
        Ok::<_, Fault>(endpoint.send(&Request::Call(call.into())).await?)
    };
    let connected = tokio::select! { connected = connect => Some(connected), () = interrupts.next() => None };
    let Some(Ok((sender, receiver))) = connected else {
        served.into_iter().for_each(ServingPi::kill);
        return connected.transpose().map(|_| INTERRUPTED.into());
    };
    let is_unread = CancellationToken::new();
    let stream = |record: &Record| {
        if job.is_none() && !flags.json && !command.stream(record)? {
            is_unread.cancel();
        }
        Ok(())
    };
    let mut exchange =
        Exchange { sender, receiver, input, job, interrupts: &mut interrupts, is_unread: &is_unread };
    // The connection stays open meanwhile, because the files of a result may go when Pi does.
    let code = match exchange.result(D::if_empty, stream).await {
        Ok(_) if is_unread.is_cancelled() => Ok(0),
        Ok(Some(result)) => deliver(flags.json, command, &result, job),
        Ok(None) => Ok(INTERRUPTED),
        Err(fault) => Err(fault),
    };
    drop(exchange);
    if let Some(served) = served {
        tokio::select! { () = served.end() => {}, () = interrupts.next() => {} }
    }
    code.map(ExitCode::from)
}

/// Starts a Pi for a call from a bare terminal.
fn serve(call: &mut ToolCall) -> Result<ServingPi, Fault> {
    launcher::refuse_beneath_agent()?;
    let (settings, invalid) =
        Settings::default().resolve(&Sources { env: call.env.clone(), ..Sources::default() });
    invalid.into_iter().next().map_or(Ok(()), Err)?;
    let given = call.env.get("RLM_DEPTH").map(|depth| depth.trim()).filter(|depth| !depth.is_empty());
    let depth: u32 = given.unwrap_or("0").parse().map_err(|_| {
        Fault::new(format!("Bad setting RLM_DEPTH: {:?} is not a whole number", given.unwrap_or_default()))
            .with_fix("Unset it.")
    })?;
    let most = settings.max_depth;
    if depth >= most {
        let cause = format!("Max depth exceeded: RLM_DEPTH is {depth}, and RLM_MAX_DEPTH is {most}");
        return Err(Fault::new(cause).with_fix("Do the work directly, or raise RLM_MAX_DEPTH."));
    }
    // Ctrl-C is for this process: it cancels the call, and Pi then keeps the child's edits.
    let pi = ServingPi::start(|pi| os::detach(pi.envs(&call.env).env_remove(AsyncJob::VARIABLE)));
    if depth > 0 {
        call.env.insert("RLM_MAX_DEPTH".into(), (most - depth).to_string());
    }
    pi
}

struct Exchange<'a> {
    sender: Sender,
    receiver: Receiver,
    input: Option<Input>,
    job: Option<&'a AsyncJob>,
    interrupts: &'a mut Interrupts,
    /// Set once the reader of the output has gone.
    is_unread: &'a CancellationToken,
}

impl Exchange<'_> {
    /// `None` after an interrupt that leaves nothing to report.
    async fn result(
        &mut self,
        if_empty: fn() -> Result<(), Fault>,
        stream: impl Fn(&Record) -> Result<(), Fault>,
    ) -> Result<Option<ToolOutput>, Fault> {
        if let Some(input) = &mut self.input {
            tokio::select! {
                biased;
                () = self.interrupts.next() => return Ok(None),
                sent = input.send(&mut self.sender, if_empty) => sent?,
                refused = done(&mut self.receiver, |_| Ok(())) => return refused.map(Some),
            }
        }
        let (spinner, mut unannounced) = (Spinner::new(), self.job);
        let mut progress = |record: &_| {
            spinner.show(record);
            spinner.hidden(|| stream(record))?;
            unannounced.take().map_or(Ok(()), AsyncJob::announce)
        };
        let late = async {
            match &mut self.input {
                Some(input) => input.late().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            result = done(&mut self.receiver, &mut progress) => return result.map(Some),
            fault = late => return Err(fault),
            () = self.interrupts.next() => self.sender.cancel().await,
            () = self.is_unread.cancelled() => self.sender.cancel().await,
        }
        tokio::select! {
            result = tokio::time::timeout(WIND_DOWN, done(&mut self.receiver, progress)) => Ok(result.ok().and_then(Result::ok)),
            () = self.interrupts.next() => Ok(None),
        }
    }
}

async fn done(
    receiver: &mut Receiver,
    mut progress: impl FnMut(&Record) -> Result<(), Fault>,
) -> Result<ToolOutput, Fault> {
    loop {
        match receiver.next().await? {
            Response::Done(result) => return Ok(result),
            Response::Progress(record) => progress(&record)?,
            Response::Cost(_) | Response::Located(_) => {}
        }
    }
}

/// Writes the result out, and gives the exit code.
fn deliver(
    json: bool,
    command: &impl Delegation,
    result: &ToolOutput,
    job: Option<&AsyncJob>,
) -> Result<u8, Fault> {
    // A refusal has only text, and so has a result that another extension has rewritten.
    let (status, code) = match (result.structured["status"].as_str(), result.text.as_str()) {
        _ if !result.is_error => ("ok", 0),
        (Some("timeout"), _) => ("timeout", TIMED_OUT),
        (None, text) if text.starts_with("Timeout exceeded") => ("timeout", TIMED_OUT),
        (Some("cancelled"), _) | (None, "Cancelled" | "Operation aborted") => ("cancelled", INTERRUPTED),
        _ => ("failed", 1),
    };
    let only_text = result.structured.is_null();
    if result.is_error && (only_text || json) {
        note(&result.text);
    }
    let answer = match (json, only_text) {
        (true, true) => {
            line(json!({ "status": status, if result.is_error { "error" } else { "answer" }: result.text }))
        }
        (true, false) => line(&result.structured),
        (false, true) => line(if result.is_error { "" } else { &result.text }),
        (false, false) => command.present(result)?,
    };
    match job {
        Some(job) => output::copy(answer, crate::base::home::create_private_file(&job.output)?),
        None => output::copy(answer, io::stdout().lock()),
    }
    .map(|()| code)
}
