//! Whose files an agent sees, and when it gets a workspace.
//!
//! An isolated child has [`AgentFiles`]: a snapshot of its parent's files, taken when a tool first reads,
//! and a workspace, taken when one first writes or runs a command. Any other child sees what its parent sees.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::host::{Command, Host};
use super::outcome::describe_change;
use super::{Config, Node};
use crate::base::fault::Fault;
use crate::base::home::expand_path;
use crate::base::ids::ChangeId;
use crate::base::record::ChangeRef;
use crate::base::threads::blocking;
use crate::workspace::{self, Owner, Pool, Repo, Snapshot, Workspace};

/// The files that an agent sees.
pub enum View {
    Checkout,
    Snapshot(Snapshot),
    Workspace(Arc<Workspace>),
}

impl View {
    /// `None` if that takes a checked-out tree.
    pub fn map_for_read(&self, path: &Path) -> Result<Option<PathBuf>, workspace::Error> {
        match self {
            Self::Checkout => Ok(Some(path.to_owned())),
            Self::Snapshot(snapshot) => snapshot.map_for_read(path),
            Self::Workspace(workspace) => workspace.map_for_read(path).map(Some),
        }
    }
}

#[derive(Default)]
pub struct AgentFiles {
    isolated: bool,
    /// The unapplied change that is in its files from the start, and whether it is its own, as after `resume`.
    carries: Option<(ChangeId, bool)>,
    /// A snapshot that was taken after this holds all that the parent did before it started the child.
    started: Option<Instant>,
    snapshot: tokio::sync::Mutex<Option<Snapshot>>,
    has_snapshot: AtomicBool,
    workspace: OnceLock<Arc<Workspace>>,
    /// Held while the workspace is made or captured.
    busy: tokio::sync::Mutex<()>,
    /// One of `RLM_MAX_WORKSPACES`. A parent gives it up while it waits, or its children might never start.
    slot: Mutex<Option<OwnedSemaphorePermit>>,
    waiting: AtomicUsize,
    used: AtomicBool,
}

/// An agent waits for children for as long as this lives.
pub struct Waiting<'a>(&'a AgentFiles);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Ordering::SeqCst);
    }
}

impl AgentFiles {
    /// A child that starts from another's change has files of its own even if it only reads.
    pub fn new(isolated: bool, carries: Option<(ChangeId, bool)>) -> Self {
        Self {
            isolated: isolated || matches!(carries, Some((_, false))),
            carries,
            started: Some(Instant::now()),
            ..Self::default()
        }
    }

    pub fn is_isolated(&self) -> bool {
        self.isolated
    }

    pub fn wait(&self) -> Waiting<'_> {
        self.waiting.fetch_add(1, Ordering::SeqCst);
        self.slot.lock().take();
        Waiting(self)
    }

    /// Whether a tool has run here.
    pub fn was_used(&self) -> bool {
        self.used.load(Ordering::SeqCst)
    }

    pub fn workspace(&self) -> Option<&Arc<Workspace>> {
        self.workspace.get()
    }

    /// Whether its files are separate from its parent's.
    fn has_own_files(&self) -> bool {
        self.isolated && (self.has_snapshot.load(Ordering::SeqCst) || self.carries.is_some())
    }
}

pub struct Isolation {
    /// `None` where children get no workspaces.
    pub pool: Option<Pool>,
    config: Arc<Config>,
    slots: Arc<Semaphore>,
}

impl Isolation {
    pub(super) fn new(config: Arc<Config>) -> Self {
        let (settings, cwd) = (config.settings(), &config.session.cwd);
        let repo = Repo::discover(cwd).filter(|repo| settings.workspaces && repo.covers(cwd));
        let pool = repo.map(|repo| Pool::new(config.home.clone(), repo, config.pool_options()));
        Self { pool, config, slots: Arc::new(Semaphore::new(settings.max_workspaces)) }
    }

    /// Names a path in a workspace as the gates know it: in the user's checkout.
    pub fn unmap(&self, path: &str) -> Option<String> {
        self.unmap_text(&expand_path(path).to_string_lossy())
    }

    /// As `unmap`, for every path in a command line. `None` if it names no workspace.
    pub fn unmap_text(&self, text: &str) -> Option<String> {
        self.pool.as_ref()?.unmap(text)
    }

    /// Where a recursion tool finds the file or directory that `agent` calls `path`.
    pub async fn path_for_read(&self, agent: &Node, path: &str) -> Result<PathBuf, Fault> {
        let path = self.config.session.cwd.join(expand_path(path));
        if self.config.is_own_file(&path) {
            return agent.write_files(&self.config.scratch).map(|()| path);
        }
        let (view, named) = (self.view_so_far(agent).await?, path.clone());
        if matches!(view, View::Checkout) {
            return Ok(path);
        }
        let found = blocking(move || view.map_for_read(&named)).await?;
        if let Some(file) = found.filter(|found| found.is_file()) {
            return Ok(file);
        }
        // A map reads a directory or a pattern over a long time, so it needs a tree that stays as it is.
        let Some(workspace) = self.workspace_seen_by(agent).await? else { return Ok(path) };
        blocking(move || workspace.fill().and_then(|()| workspace.map_for_read(&path))).await
    }

    /// Runs blocking work on the pool.
    pub async fn with_pool<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Pool) -> Result<T, workspace::Error> + Send + 'static,
    ) -> Result<T, Fault> {
        let none = || Fault::new("There are no changes here: children have no workspaces");
        let pool = self.pool.clone().ok_or_else(none)?;
        blocking(move || work(&pool)).await
    }

    /// The workspace in which this agent writes and runs commands, or `None` for the user's checkout.
    pub async fn files_of(&self, agent: &Node) -> Result<Option<Arc<Workspace>>, Fault> {
        agent.files.used.store(true, Ordering::SeqCst);
        if agent.files.isolated {
            self.take_slot(agent).await?;
            return self.workspace_of(agent).await.map(Some);
        }
        self.workspace_seen_by(agent).await
    }

    /// What a tool of this agent reads. For an isolated child, that is fixed from now on.
    pub async fn view_of(&self, agent: &Node) -> Result<View, Fault> {
        agent.files.used.store(true, Ordering::SeqCst);
        if agent.files.isolated && agent.files.workspace().is_none() {
            self.snapshot_of(agent).await.inspect_err(|fault| agent.fail(fault.clone()))?;
        }
        self.view_so_far(agent).await
    }

    /// As `view_of`, but a child that has used no tool yet sees its parent's files as they are.
    pub(super) async fn view_so_far(&self, agent: &Node) -> Result<View, Fault> {
        Ok(match agent.lineage().find(|node| node.files.has_own_files()) {
            Some(owner) if owner.files.workspace().is_none() => {
                View::Snapshot(self.snapshot_of(owner).await?)
            }
            _ => self.workspace_seen_by(agent).await?.map_or(View::Checkout, View::Workspace),
        })
    }

    pub(super) async fn workspace_seen_by(&self, agent: &Node) -> Result<Option<Arc<Workspace>>, Fault> {
        match agent.lineage().find(|node| node.files.has_own_files()) {
            Some(owner) => self.workspace_of(owner).await.map(Some),
            None => self.workers_workspace(agent.lineage().last().unwrap_or(agent)).await,
        }
    }

    /// The workspace that this whole Pi runs in, if it is a worker of `ypi task run`.
    async fn workers_workspace(&self, top: &Node) -> Result<Option<Arc<Workspace>>, Fault> {
        if self.config.launch.checkout.is_some() && top.files.workspace().is_none() {
            let (home, cwd) = (self.config.home.clone(), self.config.session.cwd.clone());
            let options = self.config.pool_options();
            let workspace = blocking(move || Workspace::containing(home, &cwd, options)).await?;
            top.files.workspace.get_or_init(|| Arc::new(workspace));
        }
        Ok(top.files.workspace().cloned())
    }

    async fn take_slot(&self, node: &Node) -> Result<(), Fault> {
        let files = &node.files;
        let needed = |slot: &Option<_>| slot.is_none() && files.waiting.load(Ordering::SeqCst) == 0;
        let _one_call_at_a_time = node.scope.within(files.busy.lock()).await?;
        if needed(&files.slot.lock()) {
            let permit = node.scope.within(self.slots.clone().acquire_owned()).await?.ok();
            let mut slot = files.slot.lock();
            if needed(&slot) {
                *slot = permit;
            }
        }
        Ok(())
    }

    /// A child without its workspace must not go on, so a failure here ends it.
    async fn workspace_of(&self, node: &Node) -> Result<Arc<Workspace>, Fault> {
        if let Some(workspace) = node.files.workspace() {
            return Ok(workspace.clone());
        }
        let _busy = node.files.busy.lock().await;
        if let Some(workspace) = node.files.workspace() {
            return Ok(workspace.clone());
        }
        node.scope.ended().map_or(Ok(()), Err)?;
        let description =
            if self.config.keeps_transcripts { node.record.lock().task.clone() } else { String::new() };
        let owner = Owner { run: self.config.run.clone(), child: node.id.as_str().into(), description };
        let made = async {
            let snapshot = self.snapshot_of(node).await?;
            self.with_pool(move |pool| pool.open(&snapshot, owner)).await
        };
        let workspace = made.await.inspect_err(|fault| node.fail(fault.clone()))?;
        Ok(node.files.workspace.get_or_init(|| Arc::new(workspace)).clone())
    }

    fn snapshot_of<'a>(&'a self, node: &'a Node) -> BoxFuture<'a, Result<Snapshot, Fault>> {
        let not_before = node.files.started.unwrap_or_else(Instant::now);
        let current = async move {
            match node.lineage().skip(1).find(|ancestor| ancestor.files.isolated) {
                // A resumed parent's snapshot would make this child's change replace the parent's.
                Some(parent) if parent.files.workspace().is_some() || parent.files.carries.is_some() => {
                    let workspace = self.workspace_of(parent).await?;
                    self.with_pool(move |pool| pool.snapshot_since(Some(&workspace), not_before)).await
                }
                Some(parent) => self.snapshot_of(parent).await,
                None => self.with_pool(move |pool| pool.snapshot_since(None, not_before)).await,
            }
        };
        let take = async move {
            let current = current.await?;
            let Some((id, is_own)) = node.files.carries.clone() else { return Ok(current) };
            let merged = move |pool: &Pool| match pool.change(id.as_str()) {
                Ok(change) if !change.applied => pool.snapshot_with(&current, &id, is_own),
                _ => Ok(current),
            };
            self.with_pool(merged).await
        };
        let take_once = async move {
            let mut kept = node.files.snapshot.lock().await;
            let snapshot = match kept.clone() {
                Some(snapshot) => snapshot,
                None => kept.insert(take.await?).clone(),
            };
            node.files.has_snapshot.store(true, Ordering::SeqCst);
            Ok(snapshot)
        };
        take_once.boxed()
    }

    /// The files in which the change that a child starts with conflicts with its parent's.
    pub(super) async fn conflicts_of(&self, node: &Node) -> Result<Vec<String>, Fault> {
        let carries = node.files.isolated && node.files.carries.is_some();
        Ok(if carries { self.snapshot_of(node).await?.conflicts().to_vec() } else { Vec::new() })
    }

    /// The change that a child started with, if that is still there under its own id and unapplied.
    pub async fn unapplied_start(&self, node: &Node) -> Option<ChangeId> {
        let (id, _) = node.files.carries.clone()?;
        let name = id.clone();
        let change = self.with_pool(move |pool| pool.change(name.as_str())).await.ok()?;
        (change.id == id && !change.applied).then_some(id)
    }

    /// Fixes the files of a background child now, because its parent goes on editing.
    pub(super) async fn snapshot_now(&self, node: &Node) {
        if node.files.isolated
            && let Err(fault) = self.snapshot_of(node).await
        {
            node.fail(fault);
        }
    }

    /// Turns a stopped child's edits into its change. Returns what could not go into it.
    pub(super) async fn capture(&self, node: &Node) -> Result<Vec<String>, Fault> {
        let _busy = node.files.busy.lock().await;
        let _slot = node.files.slot.lock().take();
        let snapshot = node.files.snapshot.lock().await.take();
        let Some(workspace) = node.files.workspace().cloned() else {
            // The last child to drop a snapshot removes its files, which its result need not wait for.
            drop(snapshot.map(|snapshot| tokio::task::spawn_blocking(move || drop(snapshot))));
            return Ok(Vec::new());
        };
        let finish = move || {
            drop(snapshot);
            workspace.finish().map(|change| (change, workspace.notes()))
        };
        let (change, notes) = blocking(finish).await?;
        node.record.lock().change = change.as_ref().map(ChangeRef::from);
        Ok(notes)
    }

    /// Turns the edits that killed processes left into changes, and tells the user.
    pub(super) async fn recover_changes(&self, host: &(dyn Host + 'static)) {
        if self.pool.is_none() {
            return;
        }
        let text = match self.with_pool(Pool::recover).await {
            Ok(changes) if changes.is_empty() => return,
            Ok(changes) => {
                let line = |change: &workspace::Change| {
                    let notes = change.notes.iter().map(|note| format!("    {note}\n")).collect::<String>();
                    format!("  {}\n{notes}", describe_change(&change.into()))
                };
                let lines: String = changes.iter().map(line).collect();
                let hint = "Review them with /rlm or `ypi jobs list`.";
                format!("Recovered the edits of children that were interrupted:\n{lines}{hint}")
            }
            Err(fault) => format!("Edits of an interrupted child are kept, but not yet recovered. {fault}"),
        };
        // Waiting for the answer keeps a short-lived Pi from leaving before it has said this.
        host.ask::<()>(Command::Notify { text }).await.ok();
    }
}
