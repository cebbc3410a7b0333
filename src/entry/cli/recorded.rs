//! The recorded runs that a command can show: those of its agent's directory, or of its own.

use std::path::{Path, PathBuf};

use crate::base::fault::Fault;
use crate::base::home::{Home, agent_dir};
use crate::base::ids::{ChildId, RunId};
use crate::base::socket::{Endpoint, Request, Response};
use crate::store::{Run, Store};

pub struct RecordedRuns {
    /// `None` before anything has been recorded.
    pub store: Option<Store>,
    pub cwd: PathBuf,
    /// The run that the command belongs to, or that `RLM_TRACE_ID` names.
    own: Option<RunId>,
    /// The agent whose shell this is.
    pub agent: Option<ChildId>,
}

impl RecordedRuns {
    pub fn open() -> Result<Self, Fault> {
        let (store, cwd, own, agent) =
            match Endpoint::from_env().map(|agent| agent.ask(&Request::Locate)).transpose()? {
                Some(Response::Located(at)) => (at.store, at.cwd, Some(at.run), Some(at.agent)),
                _ => {
                    let named =
                        std::env::var("RLM_TRACE_ID").ok().filter(|id| !id.is_empty()).map(RunId::from);
                    (Store::path(&Home::new(&agent_dir())), std::env::current_dir()?, named, None)
                }
            };
        Ok(Self { store: store.exists().then(|| Store::open_at(&store)).transpose()?, cwd, own, agent })
    }

    /// The newest runs of this directory, or of the nearest one above it in its repository that has any.
    pub fn runs(&self, most: u32) -> Result<Vec<Run>, Fault> {
        let Some(store) = &self.store else { return Ok(Vec::new()) };
        let is_root = |dir: &Path| [".git", ".jj"].iter().any(|name| dir.join(name).exists());
        for dir in self.cwd.ancestors().take(self.cwd.ancestors().position(is_root).unwrap_or(0) + 1) {
            let runs = store.runs_in(dir, most)?;
            if !runs.is_empty() {
                return Ok(runs);
            }
        }
        Ok(Vec::new())
    }

    fn exactly(&self, id: &RunId) -> Result<Option<Run>, Fault> {
        Ok(self.store.as_ref().map(|store| store.run(id)).transpose()?.flatten())
    }

    /// The command's own run, else the latest.
    pub fn current(&self) -> Result<Option<Run>, Fault> {
        match &self.own {
            Some(id) if self.agent.is_some() => self.exactly(id),
            Some(id) => self.named(id.as_str()).map(Some),
            None => Ok(self.runs(1)?.pop()),
        }
    }

    /// The run with this id, or the only one here whose id starts so.
    pub fn named(&self, id: &str) -> Result<Run, Fault> {
        if let Some(run) = self.exactly(&id.into())? {
            return Ok(run);
        }
        let mut runs = self.runs(u32::MAX)?;
        runs.retain(|run| run.id.as_str().starts_with(id));
        let cause =
            if runs.is_empty() { "No run has the id" } else { "Several runs have an id that starts with" };
        runs.pop().filter(|_| runs.is_empty()).ok_or_else(|| {
            Fault::new(format!("{cause} {id}"))
                .with_fix("`ypi trace --list` shows the runs of this directory.")
        })
    }
}
