//! The Node addon: converts types and delegates to the [`Supervisor`]. No other module knows of napi.
//!
//! Values cross as JSON, typed by `extensions/host/protocol.d.ts`, which is generated from the Rust
//! types; those that cross for every request go as JSON text, which is several times faster. Work that
//! need not wait is answered at once instead of with a promise, because a trip through another thread
//! costs more than most of it does.

mod garbage;
mod needs;
#[cfg(test)]
mod protocol;
mod turns;
mod view;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use futures::FutureExt;
use futures::future::BoxFuture;
use napi::bindgen_prelude::{Either, PromiseRaw, create_custom_tokio_runtime, within_runtime_if_available};
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode};
use napi::{Env, Result, Status};
use napi_derive::{module_init, napi};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::oneshot;

use self::garbage::Garbage;
use self::needs::Needs;
use crate::agents::{self, Command, Host, Supervisor};
use crate::base::fault::Fault;
use crate::budget::Request;
use crate::tools::builtin::{output, placement, rules};
use crate::tools::{DECLARATIONS, Dispatcher};

/// Weak, so that only pending promises keep Node's event loop alive.
type Callback = ThreadsafeFunction<String, (), String, Status, false, true>;
/// Methods must spell out `Result<Soon>`: behind an alias, napi returns an error instead of throwing it.
type Soon<'env> = Either<Value, PromiseRaw<'env, Value>>;
type Reply = std::result::Result<Value, Fault>;

/// The async threads only pass messages on; blocking work has threads of its own.
#[module_init]
fn small_runtime() {
    // This also runs in the `ypi` program, before closed standard streams have been reopened.
    let in_command = std::env::current_exe().is_ok_and(|it| it.file_stem() == Some("ypi".as_ref()));
    if !cfg!(test)
        && !in_command
        && let Ok(runtime) =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()
    {
        create_custom_tokio_runtime(runtime);
    }
}

struct Adapter {
    callback: Callback,
    replies: Mutex<HashMap<u32, oneshot::Sender<Reply>>>,
    numbered: AtomicU32,
}

impl Host for Adapter {
    fn send(&self, command: Command) -> BoxFuture<'static, Reply> {
        let (id, (reply, replied)) = (self.numbered.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        self.replies.lock().insert(id, reply);
        let numbered = serde_json::to_string(&(id, command)).unwrap_or_default();
        if self.callback.call(numbered, ThreadsafeFunctionCallMode::NonBlocking) != Status::Ok {
            self.replies.lock().remove(&id);
        }
        replied.map(|reply| reply.unwrap_or_else(|_| Err(Fault::new("Pi is shutting down")))).boxed()
    }
}

fn take<T: DeserializeOwned>(value: Value) -> Result<T> {
    Ok(serde_json::from_value(value)?)
}

fn give(value: impl Serialize) -> Result<Value> {
    Ok(serde_json::to_value(value)?)
}

fn thrown(fault: impl Into<Fault>) -> napi::Error {
    napi::Error::from_reason(fault.into().to_string())
}

/// The result if `work` finishes without waiting, else a promise of it.
fn soon<'env, T: Serialize>(
    env: &'env Env,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<Soon<'env>> {
    let mut work = work.map(|done| give(done?)).boxed();
    match within_runtime_if_available(|| (&mut work).now_or_never()) {
        Some(done) => done.map(Either::A),
        None => env.spawn_future(work).map(Either::B),
    }
}

/// The declarations of the recursion tools, as a JSON array.
#[napi]
pub fn tools() -> String {
    format!("[{}]", DECLARATIONS.join(","))
}

/// The supervisor of one Pi session.
#[napi]
pub struct Core {
    supervisor: Arc<Supervisor>,
    tools: Arc<Dispatcher>,
    adapter: Arc<Adapter>,
    garbage: Garbage,
}

#[napi]
impl Core {
    /// `run` gets each command with the number by which `reply` answers it.
    #[napi(
        constructor,
        catch_unwind,
        ts_args_type = "session: Json<P.Session>, run: (numbered: Json<[number, P.Command]>) => void"
    )]
    pub fn new(session: String, run: Callback) -> Result<Self> {
        let session = serde_json::from_str(&session)?;
        let adapter = Arc::new(Adapter { callback: run, replies: Mutex::default(), numbered: 0.into() });
        within_runtime_if_available(|| {
            let supervisor = Supervisor::start(session, adapter.clone());
            tokio::spawn(super::server::serve(supervisor.clone()));
            let tools = Dispatcher::new(supervisor.clone());
            Ok(Self { supervisor, tools, adapter, garbage: Garbage::default() })
        })
    }

    /// Answers a command, with a value or with the reason for its failure.
    #[napi(catch_unwind, ts_args_type = "id: number, value: unknown, error?: string")]
    pub fn reply(&self, id: u32, value: Option<Value>, error: Option<String>) {
        if let Some(reply) = self.adapter.replies.lock().remove(&id) {
            reply.send(error.map_or(Ok(value.unwrap_or_default()), |error| Err(Fault::new(error)))).ok();
        }
    }

    /// What the adapter has to set up for the top agent.
    #[napi(catch_unwind, ts_return_type = "P.Needs")]
    pub fn needs(&self) -> Result<Value> {
        give(Needs::of(&self.supervisor.config))
    }

    /// The section of the top agent's system prompt. A user's prompt also renews the default limits.
    #[napi(catch_unwind, ts_args_type = "byUser: boolean, tools: string[], facts: P.ToolFacts[]")]
    pub fn begin_prompt(&self, by_user: bool, tools: Vec<String>, facts: Value) -> Result<String> {
        if by_user {
            self.supervisor.meter.ledger.renew(&self.supervisor.config.settings());
        }
        Ok(agents::top_section(&self.supervisor, &tools, &take::<Vec<_>>(facts)?))
    }

    /// The system prompt that a child is sent. `rewritten` is the top agent's, if an extension replaced it.
    #[napi(catch_unwind)]
    pub fn child_prompt(&self, own: String, rewritten: Option<String>) -> String {
        agents::child_prompt(&self.supervisor, own, rewritten)
    }

    /// Ends all delegation, because Pi is not as expected. The first call gives the message for the user.
    #[napi(catch_unwind)]
    pub fn report_unsupported(&self, version: String, cause: String) -> Option<String> {
        self.supervisor.report_unsupported(&version, &cause)
    }

    /// A path that a shell can create if it can work in a workspace.
    #[napi(catch_unwind)]
    pub fn trial_file(&self) -> Result<String> {
        let scratch = &self.supervisor.config.scratch;
        Ok(scratch.open().map(|_| scratch.name("trial")).map_err(thrown)?.to_string_lossy().into_owned())
    }

    /// Runs a recursion tool. Its failures are error results, never exceptions.
    #[napi(
        catch_unwind,
        ts_args_type = "tool: string, args: unknown, caller: Json<P.Caller>",
        ts_return_type = "Soon<P.ToolOutput>"
    )]
    pub fn call<'env>(
        &self,
        env: &'env Env,
        tool: String,
        args: Value,
        caller: String,
    ) -> Result<Soon<'env>> {
        soon(env, self.tools.clone().call(tool, args, serde_json::from_str(&caller)?).map(Ok))
    }

    /// Stops what a call in progress waits for.
    #[napi(catch_unwind)]
    pub fn cancel(&self, call: u32) {
        self.tools.cancel(call);
    }

    /// Stops every child, background ones too.
    #[napi(catch_unwind)]
    pub fn cancel_all(&self) {
        self.supervisor.cancel_all();
    }

    /// Waits until a model request may leave. `outgrown` is the cap that cut off an earlier attempt.
    #[napi(
        catch_unwind,
        ts_args_type = "agent: string, request: Json<P.Request>, outgrown?: number | null",
        ts_return_type = "Soon<P.Permit>"
    )]
    pub fn reserve<'env>(
        &self,
        env: &'env Env,
        agent: String,
        request: String,
        outgrown: Option<u32>,
    ) -> Result<Soon<'env>> {
        let request: Request = serde_json::from_str(&request)?;
        self.garbage.add(env, request.bytes)?;
        let (supervisor, node) = (self.supervisor.clone(), self.supervisor.tree.node(&agent.into()));
        soon(env, async move { Ok(supervisor.meter.reserve(node, request, outgrown.map(u64::from)).await) })
    }

    /// Tells the meter that the provider has answered a request with a status.
    #[napi(catch_unwind, ts_args_type = "id: number, response: Json<P.Response>")]
    pub fn responded(&self, id: u32, response: String) {
        self.supervisor.meter.responded(id, serde_json::from_str(&response).unwrap_or_default());
    }

    /// Tells the meter that the model has begun to write, and what the provider has counted so far.
    #[napi(catch_unwind)]
    pub fn began(&self, id: u32, input_tokens: u32, cached: u32) {
        self.supervisor.meter.began(id, input_tokens.into(), cached.into());
    }

    /// Whether the user's own requests to a provider have to share its limits with children.
    #[napi(catch_unwind)]
    pub fn is_busy(&self, provider: String) -> bool {
        self.supervisor.meter.is_busy(&provider)
    }

    /// Counts the cost of a finished request, and says what follows, if anything.
    #[napi(
        catch_unwind,
        ts_args_type = "id: number, settlement: Json<P.Settlement>",
        ts_return_type = "P.Sequel | null"
    )]
    pub fn settle(&self, id: u32, settlement: String) -> Result<Value> {
        give(self.supervisor.meter.settle(id, &serde_json::from_str(&settlement).unwrap_or_default()))
    }

    /// The usage to add to Pi's totals. Each part is handed out once.
    #[napi(catch_unwind, ts_return_type = "P.ModelUsage[]")]
    pub fn take_usage(&self) -> Result<Value> {
        give(self.supervisor.meter.take_usage())
    }

    /// Applies the user's command rules. Gives the reason to block the line, or null.
    #[napi(catch_unwind, ts_args_type = "call: P.CommandCall", ts_return_type = "Soon<string | null>")]
    pub fn judge<'env>(&self, env: &'env Env, call: Value) -> Result<Soon<'env>> {
        let (supervisor, call) = (self.supervisor.clone(), take(call)?);
        soon(
            env,
            async move { Ok(rules::judge(&supervisor, &call).await.err().map(|fault| fault.to_string())) },
        )
    }

    /// A command line with its paths as the gates know them, or null if it names no workspace.
    #[napi(catch_unwind)]
    pub fn unmap_text(&self, text: String) -> Option<String> {
        self.supervisor.isolation.unmap_text(&text)
    }

    /// Undoes `unmapText` in a line that hooks may have changed since.
    #[napi(catch_unwind)]
    pub fn remap(&self, typed: String, hooked: String) -> String {
        placement::remap(&self.supervisor, &typed, &hooked)
    }

    /// A path in a workspace as the gates know it, or null for any other path.
    #[napi(catch_unwind)]
    pub fn unmap(&self, path: String) -> Option<String> {
        self.supervisor.isolation.unmap(&path)
    }

    /// Where an agent's call of a file tool or of the shell acts. Throws if it may not run.
    #[napi(
        catch_unwind,
        ts_args_type = "agent: string, use: P.ToolUse, typed?: string",
        ts_return_type = "Soon<P.Placement>"
    )]
    pub fn place<'env>(
        &self,
        env: &'env Env,
        agent: String,
        tool: Value,
        typed: Option<String>,
    ) -> Result<Soon<'env>> {
        soon(
            env,
            placement::place(self.supervisor.clone(), agent.into(), take(tool)?, typed)
                .map(|placed| placed.map_err(thrown)),
        )
    }

    /// What the model should read in place of a tool's output, or null.
    #[napi(
        catch_unwind,
        ts_args_type = "agent: string, output: P.ShellOutput",
        ts_return_type = "Soon<string | null>"
    )]
    pub fn reduce<'env>(&self, env: &'env Env, agent: String, output: Value) -> Result<Soon<'env>> {
        soon(env, output::reduce(self.tools.clone(), agent.into(), take(output)?).map(Ok))
    }

    /// Takes the agent definitions as they are now.
    #[napi(catch_unwind, ts_args_type = "files: Json<P.DefinitionFile[]>")]
    pub fn set_definitions(&self, files: String) -> Result<()> {
        self.supervisor.config.definitions.set(serde_json::from_str(&files)?);
        Ok(())
    }

    /// Looks at a child's turn. Gives what it has to read before its next request, or null.
    #[napi(catch_unwind, ts_args_type = "agent: string, calls: Json<P.ToolCallEnd[]>")]
    pub fn after_turn(&self, agent: String, calls: String) -> Option<String> {
        let node = self.supervisor.tree.node(&agent.into()).ok()?;
        let calls: Vec<_> = serde_json::from_str(&calls).ok()?;
        within_runtime_if_available(|| agents::after_turn(&self.supervisor, &node, &calls))
    }

    /// What the title of an agent's dialog begins with, or null if the agent has been stopped.
    #[napi(catch_unwind)]
    pub fn dialog_prefix(&self, agent: String) -> Option<String> {
        self.supervisor.tree.node(&agent.into()).ok()?.dialog_prefix()
    }

    /// Notes the tool that a child is running.
    #[napi(catch_unwind)]
    pub fn set_activity(&self, agent: String, activity: Option<String>) {
        if let Ok(node) = self.supervisor.tree.node(&agent.into()) {
            node.record.lock().activity = activity.as_deref().map(agents::headline);
        }
    }

    /// Resolves when the top agent has a new message from the background, or none is to come.
    #[napi(catch_unwind, ts_return_type = "Soon<null>")]
    pub fn drain<'env>(&self, env: &'env Env) -> Result<Soon<'env>> {
        let supervisor = self.supervisor.clone();
        soon(env, async move { supervisor.tree.top.inbox.drain().map(Ok).await })
    }

    /// Stops every child, waits for their edits to be kept, and closes all files.
    #[napi(catch_unwind, ts_return_type = "Soon<null>")]
    pub fn shutdown<'env>(&self, env: &'env Env) -> Result<Soon<'env>> {
        let supervisor = self.supervisor.clone();
        soon(env, async move { supervisor.shutdown().map(Ok).await })
    }
}
