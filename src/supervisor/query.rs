//! `rlm_query`: checks everything that can be checked for free, then starts one child.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::blocking;
use super::call::Call;
use super::child::Plan;
use super::context::{Context, INLINE_BYTES};
use super::loadout::{Choice, Loadout};
use super::outcome::Outcome;
use super::screen::Origin;
use super::tree::{Finished, Job};
use crate::fault::Fault;
use crate::host::ToolOutput;
use crate::ids::ChildId;
use crate::record::Access;
use crate::schema::Schema;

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

pub fn require_prompt(prompt: &str) -> Result<(), Fault> {
    if prompt.trim().is_empty() {
        Err(Fault::new("The prompt is empty").with_fix("Say what the child should do."))
    } else {
        Ok(())
    }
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

impl Call {
    pub async fn query(self: Arc<Self>, query: Query) -> Result<ToolOutput, Fault> {
        self.may_delegate()?;
        require_prompt(&query.prompt)?;
        let schema = query.schema.as_ref().map(Schema::new).transpose()?.map(Arc::new);
        let resumed = match &query.resume {
            Some(_) if query.fork => return Err(Fault::new("fork and resume cannot be used together")),
            Some(id) => Some(self.resumable(id).await?),
            None => None,
        };
        let earlier = resumed.as_ref().map(|resumed| &resumed.outcome.record);
        let asked_model = query.model.or(earlier.map(|record| record.model.clone()));
        let model =
            self.model(asked_model, resumed.as_ref().and_then(|resumed| resumed.thinking.clone())).await?;
        let loadout = self.loadout(query.tools.or(earlier.map(|record| record.access)));
        let edited = earlier.filter(|record| record.change.as_ref().is_some_and(|change| !change.applied));
        if let Some(record) = edited.filter(|_| loadout.access != Access::None && !loadout.isolated) {
            return Err(Fault::new(format!(
                "{} would not see its own change without a workspace",
                record.id
            ))
            .with_fix(r#"Resume it with tools: "write", or apply or discard the change first."#));
        }
        let wants_own = query.context_file.as_ref().is_some_and(|file| self.names_own_context(file));
        let file = query.context_file.filter(|_| !wants_own);
        let given = self.scope.within(self.given_context(query.context, file)).await??;
        let show_context = given.is_some() || resumed.is_none() || wants_own;
        let context = match (given, &resumed) {
            (Some(given), _) => Some(given),
            (None, Some(resumed)) if !wants_own => context_of(resumed)?,
            (None, _) => self.scope.within(self.inherited_context()).await??,
        };
        // Eight bytes a token is more than any text has.
        if let Some(context) = context
            .as_ref()
            .filter(|context| loadout.access == Access::None && context.bytes > model.window() * 8)
        {
            let cause = format!(
                "The context has {} bytes, which do not fit the window of {}",
                context.bytes,
                model.name()
            );
            return Err(Fault::new(cause).with_fix(r#"Use rlm_map, or tools: "read"."#));
        }
        let plan = Plan {
            prompt: query.prompt,
            task: None,
            context,
            show_context,
            model,
            loadout,
            schema,
            fork: query.fork,
            apply: query.apply,
            background: query.background,
            resumed: earlier.cloned(),
        };
        let child = self.admit(&self.agent, self.scope_for(query.background), plan).await?;
        let running = Outcome { record: child.node.record.lock().clone(), ..Outcome::default() };
        Ok(self.deliver(child.node.clone(), running, child.run()).await)
    }

    pub fn loadout(&self, asked: Option<Access>) -> Arc<Loadout> {
        let own = self.supervisor.settings();
        let lower = self.ticket.as_ref().map(|ticket| &ticket.settings);
        let settings = lower.map_or_else(|| own.clone(), |lower| Arc::new(own.narrowed(lower)));
        let choice = Choice {
            asked,
            tools: &self.caller.tools,
            settings: &settings,
            has_pool: self.supervisor.pool.is_some() && settings.workspaces,
            may_recurse: self.agent.depth + 1 < self.scope.max_depth,
        };
        let requests = self.agent.loadout.requests.lowered(&own, &settings);
        Arc::new(self.agent.loadout.for_child(&choice).with_requests(requests))
    }

    async fn resumable(&self, id: &ChildId) -> Result<Finished, Fault> {
        match self.own_job(id).await? {
            Job::Live(_) => Err(Fault::new(format!("{id} is still running"))
                .with_fix("Steer it, or wait for it, with rlm_jobs.")),
            Job::Finished(finished)
                if finished.outcome.record.transcript.as_ref().is_some_and(|path| path.exists()) =>
            {
                Ok(finished)
            }
            Job::Finished(_) => {
                Err(Fault::new(format!("{id} has no conversation to continue"))
                    .with_fix("Start a new child."))
            }
        }
    }

    async fn given_context(
        self: &Arc<Self>,
        text: Option<String>,
        file: Option<String>,
    ) -> Result<Option<Arc<Context>>, Fault> {
        match (text, file) {
            (Some(_), Some(_)) => Err(Fault::new("Give context or context_file, not both")),
            (Some(text), None) => {
                Ok(Some(Arc::new(Context::of_text(&self.supervisor.scratch, "context.txt", text))))
            }
            (None, Some(file)) => self.copy_of(self.readable(&file).await?, file).await.map(Some),
            (None, None) => self.piped().await,
        }
    }

    pub fn names_own_context(&self, file: &str) -> bool {
        let own = self.agent.context.as_ref().is_some_and(|context| context.path.as_os_str() == file);
        own || (file == "$CONTEXT" && (self.agent.context.is_some() || self.top_context().is_some()))
    }

    /// The file that `CONTEXT` named when Pi started. Other programs use that name for other things.
    pub fn top_context(&self) -> Option<PathBuf> {
        let session = &self.supervisor.session;
        let path = session
            .settings
            .env
            .get("CONTEXT")
            .filter(|_| self.agent.is_top())
            .map(|path| session.cwd.join(path));
        path.filter(|path| path.is_file())
    }

    async fn inherited_context(self: &Arc<Self>) -> Result<Option<Arc<Context>>, Fault> {
        match self.top_context() {
            Some(path) => self.copy_of(path.clone(), path.to_string_lossy().into_owned()).await.map(Some),
            None => Ok(self.agent.context.clone()),
        }
    }

    async fn copy_of(self: &Arc<Self>, path: PathBuf, shown: String) -> Result<Arc<Context>, Fault> {
        let (supervisor, origin) = (self.supervisor.clone(), Origin::File(self.known_path(&shown)));
        let unreadable = move |error| Fault::new(format!("Cannot read the context file {shown}: {error}"));
        let copy =
            blocking(move || supervisor.copies.of(&supervisor.scratch, &path).map_err(unreadable)).await?;
        self.screened(copy, origin).await
    }
}
