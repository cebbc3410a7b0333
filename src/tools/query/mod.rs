//! `rlm_query`: checks everything that can be checked for free, then starts one child.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::call::{Call, require_prompt};
use super::files::{known_path, names_own_context, readable, top_context};
use super::hooks::{Origin, hooked, piped};
use crate::agents::{Child, ChildSpec, Context, Finished, INLINE_BYTES, Job, Outcome};
use crate::base::fault::Fault;
use crate::base::ids::ChildId;
use crate::base::record::Access;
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
}

/// Only the latest contexts are held. A short one is in the child's conversation too.
fn context_of(resumed: &Finished) -> Result<Option<Arc<Context>>, Fault> {
    let record = &resumed.outcome.record;
    if resumed.context.is_some() || record.context_bytes <= INLINE_BYTES {
        return Ok(resumed.context.clone());
    }
    Err(Fault::new(format!("The context of {} is no longer held", record.id))
        .with_fix("Pass context or context_file again."))
}

pub async fn run(call: &Arc<Call>, query: Query) -> Result<ToolOutput, Fault> {
    call.may_delegate()?;
    require_prompt(&query.prompt)?;
    let schema = query.schema.as_ref().map(Schema::new).transpose()?.map(Arc::new);
    let resumed = match &query.resume {
        Some(_) if query.fork => return Err(Fault::new("fork and resume cannot be used together")),
        Some(id) => Some(resumable(call, id).await?),
        None => None,
    };
    let earlier = resumed.as_ref().map(|resumed| &resumed.outcome.record);
    let asked_model = query.model.or(earlier.map(|record| record.model.clone()));
    let model =
        call.model(asked_model, resumed.as_ref().and_then(|resumed| resumed.thinking.clone())).await?;
    let tool_set = call.tool_set(query.tools.or(earlier.map(|record| record.access)));
    let edited = earlier.filter(|record| record.change.as_ref().is_some_and(|change| !change.applied));
    if let Some(record) = edited.filter(|_| tool_set.access != Access::None && !tool_set.isolated) {
        return Err(Fault::new(format!("{} would not see its own change without a workspace", record.id))
            .with_fix(r#"Resume it with tools: "write", or apply or discard the change first."#));
    }
    let wants_own = query.context_file.as_ref().is_some_and(|file| names_own_context(call, file));
    let file = query.context_file.filter(|_| !wants_own);
    let given = call.scope.within(given_context(call, query.context, file)).await??;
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
        return Err(Fault::new(cause).with_fix(r#"Use rlm_map, or tools: "read"."#));
    }
    let spec = ChildSpec {
        inherited: call.inherited(query.fork, &model, tool_set.access),
        prompt: query.prompt,
        task: None,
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
        (None, Some(file)) => copy_of(call, readable(call, &file).await?, file).await.map(Some),
        (None, None) => piped(call).await,
    }
}

async fn inherited_context(call: &Arc<Call>) -> Result<Option<Arc<Context>>, Fault> {
    match top_context(call) {
        Some(path) => copy_of(call, path.clone(), path.to_string_lossy().into_owned()).await.map(Some),
        None => Ok(call.agent.context.clone()),
    }
}

async fn copy_of(call: &Arc<Call>, path: PathBuf, shown: String) -> Result<Arc<Context>, Fault> {
    let (tools, origin) = (call.dispatcher.clone(), Origin::File(known_path(call, &shown)));
    let unreadable = move |error| Fault::new(format!("Cannot read the context file {shown}: {error}"));
    let copy = blocking(move || tools.copies.of(&tools.supervisor.config.scratch, &path).map_err(unreadable))
        .await?;
    hooked(call, copy, origin).await
}
