//! The supervisor's life beside a Pi session: its start, each user prompt, and its end.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::loadout::{Choice, unconfinable};
use super::{Node, Supervisor, blocking};
use crate::doctor::{self, Check, Health};
use crate::fault::Fault;
use crate::home::{self, Home};
use crate::host::{Host, ToolFacts};
use crate::launcher::Launch;
use crate::ledger::{Ledger, Limit, PerLimit};
use crate::model::Billing;
use crate::money::Usd;
use crate::prompt::Template;
use crate::record::{Access, Totals, now_ms};
use crate::reduce::Reducer;
use crate::scratch::Scratch;
use crate::settings::{Invalid, Reduce, Settings, Sources};
use crate::shell::Rules;
use crate::store::{Journal, Outlets, Pot, Run, Store};
use crate::workspace::{Pool, PoolOptions, Repo};

/// How long Pi's exit waits for children to stop and for their edits to be captured. What is left
/// after that is recovered at the next start.
const SHUTDOWN: Duration = Duration::from_secs(30);

/// The Pi session that a supervisor serves.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Session {
    pub id: String,
    pub cwd: PathBuf,
    pub agent_dir: PathBuf,
    pub session_dir: PathBuf,
    /// `None` under `--no-session`.
    pub session_file: Option<PathBuf>,
    /// Whether the session has run before, so that its limits may be partly used.
    pub continued: bool,
    pub has_ui: bool,
    /// This package's directory, and its `ypi` program.
    pub package: PathBuf,
    pub binary: PathBuf,
    pub settings: Sources,
}

/// What the adapter has to set up for the top agent.
#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Needs {
    /// Whether it may delegate at all.
    pub recursion: bool,
    /// Whether its own tools need wrapping before any child exists.
    pub shell: bool,
    /// Whether there are command rules to apply.
    pub rules: bool,
    /// Whether its requests pass the meter.
    pub metered: bool,
    /// Whether it works in a workspace, so that its tools are confined like a child's.
    pub confined: bool,
    /// Whether it only serves one shell command, with no model.
    pub serve: bool,
    /// The declaration of `rlm_task` as JSON, in a repository that has tasks.
    pub task_tool: Option<&'static str>,
}

/// The state of the run, for the footer.
#[derive(Debug)]
pub struct Summary {
    pub running: usize,
    pub totals: Totals,
    /// What is left of the budget, and the whole of it.
    pub budget: Option<(Usd, Usd)>,
}

impl Supervisor {
    /// Never fails: bad settings make each delegation fail instead, so that Pi itself starts.
    pub fn start(session: Session, host: Box<dyn Host>) -> Arc<Self> {
        let launch =
            session.settings.env.get(Launch::VARIABLE).and_then(|launch| serde_json::from_str(launch).ok());
        let launch: Launch = launch.unwrap_or_default();
        let defaults = if launch.launcher { Settings::for_launcher() } else { Settings::default() };
        let (settings, invalid) = defaults.resolve(&session.settings);
        let rules = match invalid.iter().find(|invalid| invalid.concerns_rules()) {
            Some(invalid) => Err(invalid.clone().into()),
            None => Rules::new(&settings.deny, &settings.ask).map_err(Fault::from),
        };
        let template = Template::load(settings.system_prompt.as_deref(), &session.package);
        let broken = invalid.into_iter().next().map(Fault::from).or(rules.as_ref().err().cloned());
        let broken = broken.or(template.as_ref().err().cloned());
        if let Some(file) = settings.log_file.as_deref() {
            log_to(home::expand_tilde(file));
        }
        let home = Home::new(&session.agent_dir);
        let run =
            launch.run.clone().unwrap_or_else(|| blake3::hash(session.id.as_bytes()).to_hex()[..12].into());
        let pot = launch.pot.clone().map(|name| Pot::new(home.clone(), name, run.clone()));
        let options = PoolOptions::of(&settings, session.binary.clone());
        let repo =
            Repo::discover(&session.cwd).filter(|repo| settings.workspaces && repo.covers(&session.cwd));
        let scratch = Scratch::new(&home);
        let keeps_words = (session.session_file.is_some() || launch.serve) && settings.shared_sessions;
        let reducer = Reducer::new(if keeps_words { home.clone() } else { Home::new(scratch.path()) });
        let supervisor = Arc::new(Self {
            host,
            run,
            scratch,
            keeps_words,
            copies: Default::default(),
            broken,
            rules,
            template: template.ok(),
            ledger: Ledger::new(&settings, pot),
            meter: Default::default(),
            top: Node::top(),
            tree: Mutex::default(),
            totals: Mutex::default(),
            calls: Mutex::new(HashMap::new()),
            journal: OnceLock::new(),
            pool: repo.map(|repo| Pool::new(home.clone(), repo, options)),
            workspace_slots: Arc::new(Semaphore::new(settings.max_workspaces)),
            commands: Default::default(),
            task_calls: Default::default(),
            reducer,
            upkeep: Mutex::new(None),
            settings: RwLock::new(Arc::new(settings)),
            session,
            launch,
            home,
        });
        if let Some(fault) = &supervisor.broken {
            supervisor.notify(fault);
        }
        supervisor.carry_over();
        if supervisor.launch.run.is_some() {
            // Its first request needs the store, which can open while Pi gets ready.
            let ledger = supervisor.ledger.clone();
            tokio::task::spawn_blocking(move || ledger.prepare());
            supervisor.journal();
        }
        *supervisor.upkeep.lock() = Some(tokio::spawn(supervisor.clone().tidy()));
        supervisor
    }

    fn carry_over(&self) {
        if !self.session.continued || !Store::path(&self.home).exists() {
            return;
        }
        match Store::open(&self.home).and_then(|store| store.run(&self.run)) {
            Ok(Some(Run { totals, .. })) => {
                let spend = totals.spend;
                let used =
                    [(spend.usd + spend.estimated_usd).0, spend.counted_tokens, totals.calls, totals.agents];
                self.ledger.carry_over(PerLimit(used));
                *self.totals.lock() = totals;
            }
            Ok(None) => {}
            Err(error) => {
                self.notify(format!("What this session spent before is not counted. {}", Fault::from(error)))
            }
        }
    }

    /// Clears away what killed processes left, and tells the user of edits found there.
    async fn tidy(self: Arc<Self>) {
        let home = self.home.clone();
        blocking(move || Ok::<_, Fault>(crate::scratch::sweep(&home, true))).await.ok();
        self.recover_changes().await;
    }

    pub(super) fn start_journal(self: &Arc<Self>) -> Journal {
        let (session, started) = (&self.session, now_ms());
        let run = Run {
            id: self.run.clone(),
            cwd: session.cwd.clone(),
            session_file: session.session_file.clone(),
            started,
            updated: started,
            totals: Totals::default(),
        };
        let supervisor = Arc::downgrade(self);
        let report = move |fault| {
            if let Some(supervisor) = supervisor.upgrade() {
                supervisor.notify(format!("This run is not being recorded; its limits still hold. {fault}"));
            }
        };
        let outlets = Outlets {
            temporary: (!self.keeps_words).then(|| self.store_path()),
            trace_file: self.settings().trace_file.as_deref().map(home::expand_tilde),
            report: Box::new(report),
            home: self.home.clone(),
        };
        Journal::start(run, outlets)
    }

    /// The store that holds this run's prompts and answers.
    pub(super) fn store_path(&self) -> PathBuf {
        if self.keeps_words {
            return Store::path(&self.home);
        }
        self.scratch.open().unwrap_or(self.scratch.path()).join("store.sqlite")
    }

    pub fn needs(&self) -> Needs {
        let (settings, metered) = (self.settings(), self.launch.run.is_some());
        Needs {
            recursion: settings.max_depth > 0,
            shell: settings.shell_helper || settings.reduce == Reduce::All || metered,
            rules: !self.rules.as_ref().is_ok_and(Rules::is_empty),
            metered,
            confined: self.launch.checkout.is_some(),
            serve: self.launch.serve,
            task_tool: self.task_tool(),
        }
    }

    /// A path beside the workspaces. A shell that can create it can also work in one of them.
    pub fn trial_file(&self) -> Result<PathBuf, Fault> {
        self.scratch.open()?;
        Ok(self.scratch.name("trial"))
    }

    /// What a child of the top agent can do with these tools, for `doctor`.
    pub fn check_children(&self, tools: &[ToolFacts]) -> Check {
        let (settings, has_pool) = (&*self.settings(), self.pool.is_some());
        let choice = Choice { asked: None, tools, settings, has_pool, may_recurse: true };
        let loadout = self.top.loadout.for_child(&choice);
        let obstacle = unconfinable(tools).filter(|_| has_pool && loadout.access == Access::Read);
        let access = match (&obstacle, loadout.access) {
            (Some(obstacle), _) => format!("are read-only, because {obstacle}."),
            _ if loadout.isolated => "write in workspaces of their own.".to_owned(),
            (_, Access::Write) => "write in their parent's directory.".to_owned(),
            _ if has_pool => "are read-only, as the top agent is.".to_owned(),
            _ => "are read-only here, where they get no workspaces.".to_owned(),
        };
        let (health, detail) = match (self.distrusted(), loadout.about_withheld()) {
            (Some(fault), _) => (Health::Fault, fault.to_string()),
            (None, Some(withheld)) => (Health::Warning, format!("{access} {withheld}")),
            (None, None) => (if obstacle.is_some() { Health::Warning } else { Health::Ok }, access),
        };
        Check { name: doctor::CHILDREN, health, detail }
    }

    /// A user prompt begins, which renews the default limits.
    pub fn renew(&self) {
        self.ledger.renew(&self.settings());
    }

    /// Changes one setting for the rest of the session.
    pub fn set(&self, name: &str, value: &str) -> Result<(), Invalid> {
        let mut settings = Settings::clone(&self.settings());
        settings.set(name, value)?;
        self.ledger.follow(&settings);
        *self.settings.write() = Arc::new(settings);
        Ok(())
    }

    pub fn summary(&self) -> Summary {
        let budget = self.ledger.account().left(Limit::Budget, Billing::Metered);
        let running = self.tree.lock().live().count();
        Summary {
            running,
            totals: *self.totals.lock(),
            budget: budget.map(|(left, cap)| (Usd(left), Usd(cap))),
        }
    }

    /// Stops every child, for Esc.
    pub fn cancel_all(&self) {
        self.top.inbox.hush();
        self.tree.lock().live().for_each(|node| node.scope.stop.cancel());
    }

    /// Stops every child, waits for their edits to be kept, and lets go of all files.
    pub async fn shutdown(self: &Arc<Self>) {
        self.top.scope.stop.cancel();
        let nodes: Vec<_> = self.tree.lock().live().cloned().collect();
        let upkeep = self.upkeep.lock().take();
        let stopped = async {
            futures::future::join_all(nodes.iter().map(|node| node.outcome())).await;
            futures::future::OptionFuture::from(upkeep).await;
        };
        tokio::time::timeout(SHUTDOWN, stopped).await.ok();
        if let Some(journal) = self.journal.get() {
            journal.close().await;
        }
        self.scratch.remove();
        *self.tree.lock() = Default::default();
    }
}

/// Sends the product's diagnostics to a file. The first session of a process chooses it.
fn log_to(path: PathBuf) {
    if let Ok(file) = std::fs::OpenOptions::new().create(true).append(true).open(path) {
        let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
        subscriber.with_writer(std::sync::Mutex::new(file)).try_init().ok();
    }
}
