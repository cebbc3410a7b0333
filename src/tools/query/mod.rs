//! `rlm_query`: checks everything that can be checked for free, then starts one child, or several `attempts`.

mod attempts;

use std::path::PathBuf;
use std::sync::Arc;

use futures::future::OptionFuture;
use serde::Deserialize;
use serde_json::Value;

use super::call::{Call, require_prompt};
use super::files::{known_path, names_own_context, readable, top_context};
use super::hooks::{Origin, hooked, piped};
use super::jobs::changes::one_change;
use crate::agents::{Child, ChildSpec, Context, Finished, INLINE_BYTES, Job, Outcome};
use crate::base::fault::Fault;
use crate::base::ids::ChildId;
use crate::base::record::{Access, Check, CheckState};
use crate::base::threads::blocking;
use crate::base::tool_output::ToolOutput;
use crate::text::schema::Schema;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    prompt: String,
    context: Option<String>,
    context_file: Option<String>,
    tools: Option<Access>,
    #[serde(default)]
    fork: bool,
    model: Option<String>,
    schema: Option<Value>,
    #[serde(default)]
    apply: bool,
    #[serde(default)]
    background: bool,
    resume: Option<ChildId>,
    check: Option<String>,
    attempts: Option<usize>,
    /// A change, or its child.
    from: Option<String>,
    agent: Option<String>,
    name: Option<String>,
}

const MOST_ATTEMPTS: usize = 64;

impl Query {
    fn check(&self) -> Result<(), Fault> {
        require_prompt(&self.prompt)?;
        let (attempts, is_resumed) = (self.attempts.unwrap_or(1), self.resume.is_some());
        let faults = [
            (is_resumed && self.fork, "fork and resume cannot be used together", "Leave out `fork`."),
            (
                is_resumed && self.from.is_some(),
                "A resumed child goes on from its own change",
                "Give `from` or `resume`.",
            ),
            (is_resumed && attempts > 1, "A resumed child is one attempt", "Pass its id as `from` instead."),
            (
                !(1..=MOST_ATTEMPTS).contains(&attempts),
                "attempts must be from 1 to 64",
                "A few are usually enough.",
            ),
            (
                attempts > 1 && self.check.is_none(),
                "attempts needs a check that tells which one has won",
                "Pass `check` too.",
            ),
            (self.check.as_ref().is_some_and(|it| it.trim().is_empty()), "check is blank", "Give a command."),
        ];
        Fault::first_of(faults)
    }
}

/// Only the latest contexts are held. A short one is in the child's conversation too.
fn context_of(resumed: &Finished) -> Result<Option<Arc<Context>>, Fault> {
    let record = &resumed.outcome.record;
    if resumed.context.is_some() || record.context_bytes <= INLINE_BYTES {
        return Ok(resumed.context.clone());
    }
    Err(Fault::new(format!("The context of {} is no longer held", record.id))
        .with_fix("Pass `context` or `context_file` again."))
}

pub async fn run(call: &Arc<Call>, query: Query) -> Result<ToolOutput, Fault> {
    call.may_delegate()?;
    query.check()?;
    let schema = query.schema.as_ref().map(Schema::new).transpose()?.map(Arc::new);
    let resumed = match &query.resume {
        Some(id) => Some(resumable(call, id).await?),
        None => None,
    };
    let earlier = resumed.as_ref().map(|resumed| &resumed.outcome.record);
    let definition = query.agent.or(earlier.and_then(|record| record.agent.clone()));
    let definition = definition.map(|name| call.supervisor.config.definitions.find(&name)).transpose()?;
    let defined_model = || definition.as_ref()?.model.clone();
    let asked_model = query.model.or(earlier.map(|record| record.model.clone())).or_else(defined_model);
    let model =
        call.model(asked_model, resumed.as_ref().and_then(|resumed| resumed.thinking.clone())).await?;
    let needs_writing = query.apply || query.check.is_some();
    let tool_set = call.tool_set(
        query.tools.or(earlier.map(|record| record.access)).or(needs_writing.then_some(Access::Write)),
        definition.as_ref().and_then(|it| it.tools.as_deref()),
    );
    // A child that cannot write may be asked about work that has not passed, but that work may not be applied.
    let is_due = |check: &&Check| {
        tool_set.access == Access::Write || (query.apply && check.state != CheckState::Passed)
    };
    let earlier_check = earlier.and_then(|record| record.check.as_ref()).filter(is_due);
    let check = query
        .check
        .or(earlier_check.map(|check| check.command.clone()).filter(|command| !command.is_empty()));
    check.as_ref().map(|command| call.may_check(command, &tool_set)).transpose()?;
    let count = query.attempts.unwrap_or(1);
    if count > 1 && !tool_set.isolated {
        return Err(Fault::new("attempts need workspaces, or they would all edit the same files"));
    }
    let from = OptionFuture::from(query.from.as_deref().map(|id| one_change(call, id))).await.transpose()?;
    let edited = earlier.filter(|record| record.change.as_ref().is_some_and(|change| !change.applied));
    let from = match earlier.filter(|record| record.change.is_none()).and_then(|record| record.from.as_ref())
    {
        Some(id) => one_change(call, id.as_str()).await.ok(),
        None => from,
    };
    if let Some(record) = edited.filter(|_| tool_set.access != Access::None && !tool_set.isolated) {
        return Err(Fault::new(format!("{} would not see its own change without a workspace", record.id))
            .with_fix(r#"Resume it with `tools: "write"`, or apply or discard the change first."#));
    }
    let wants_own = query.context_file.as_ref().is_some_and(|file| names_own_context(call, file));
    let file = query.context_file.filter(|_| !wants_own);
    let mut context_name = file.clone();
    let mut given = call.scope.within(given_context(call, query.context, file)).await??;
    if let Some((change, _)) = from.as_ref().filter(|_| given.is_none() && !wants_own && resumed.is_none()) {
        let patch = change.patch_file.clone();
        given = Some(call.scope.within(copy_of(call, patch, Origin::Pipe)).await??);
        context_name = Some(change.id.to_string());
    }
    let show_context = given.is_some() || resumed.is_none() || wants_own;
    let context = match (given, &resumed) {
        (Some(given), _) => Some(given),
        (None, Some(resumed)) if !wants_own => context_of(resumed)?,
        (None, _) => call.scope.within(inherited_context(call)).await??,
    };
    // Eight bytes a token is more than any text has.
    if let Some(context) = context.as_ref().filter(|context| {
        tool_set.access == Access::None && context.bytes > model.window() * 8 && context.not_text().is_none()
    }) {
        let cause = format!(
            "The context has {} bytes, which do not fit the window of {}",
            context.bytes,
            model.name()
        );
        return Err(Fault::new(cause).with_fix(r#"Use rlm_map, or `tools: "read"`."#));
    }
    let spec = ChildSpec {
        inherited: call.inherited(query.fork, &model, tool_set.access),
        prompt: query.prompt,
        name: query.name.or(earlier.and_then(|record| record.label.clone())),
        definition,
        check,
        race: None,
        from,
        context_name,
        context,
        show_context,
        model,
        tool_set,
        schema,
        fork: query.fork.then(|| call.agent.id.clone()),
        call: call.caller.call,
        depth: call.agent.depth + 1,
        background: query.background,
        resumed: earlier.cloned(),
    };
    if count > 1 {
        return Box::pin(attempts::run(call, spec, count, query.apply)).await;
    }
    let child = Child::admit(&call.supervisor, &call.agent, call.scope_for(query.background), spec).await?;
    let running = Outcome { record: child.node.record.lock().clone(), ..Outcome::default() };
    Ok(call.deliver(child.node.clone(), running, Box::pin(call.clone().run_child(child, query.apply))).await)
}

async fn resumable(call: &Arc<Call>, id: &ChildId) -> Result<Finished, Fault> {
    match call.own_job(id).await? {
        Job::Running(_) => {
            Err(Fault::new(format!("{id} is still running"))
                .with_fix("Steer it, or wait for it, with rlm_jobs."))
        }
        Job::Finished(finished)
            if finished.outcome.record.transcript.as_ref().is_some_and(|path| path.exists()) =>
        {
            Ok(finished)
        }
        Job::Finished(_) => {
            Err(Fault::new(format!("{id} has no conversation to continue")).with_fix("Start a new child."))
        }
    }
}

async fn given_context(
    call: &Arc<Call>,
    text: Option<String>,
    file: Option<String>,
) -> Result<Option<Arc<Context>>, Fault> {
    match (text, file) {
        (Some(_), Some(_)) => Err(Fault::new("Give context or context_file, not both")),
        (Some(text), None) => {
            Ok(Some(Arc::new(Context::of_text(&call.supervisor.config.scratch, "context.txt", text))))
        }
        (None, Some(file)) => {
            copy_of(call, readable(call, &file).await?, Origin::File(known_path(call, &file))).await.map(Some)
        }
        (None, None) => piped(call).await,
    }
}

async fn inherited_context(call: &Arc<Call>) -> Result<Option<Arc<Context>>, Fault> {
    match top_context(call) {
        Some(path) => copy_of(call, path.clone(), Origin::File(known_path(call, &path.to_string_lossy())))
            .await
            .map(Some),
        None => Ok(call.agent.context.clone()),
    }
}

async fn copy_of(call: &Arc<Call>, path: PathBuf, origin: Origin) -> Result<Arc<Context>, Fault> {
    let shown = if let Origin::File(known) = &origin { known.clone() } else { path.display().to_string() };
    let tools = call.dispatcher.clone();
    let unreadable = move |error| Fault::new(format!("Cannot read the context file {shown}: {error}"));
    let copy = blocking(move || tools.copies.of(&tools.supervisor.config.scratch, &path).map_err(unreadable))
        .await?;
    hooked(call, copy, origin).await
}
