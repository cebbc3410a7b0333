//! What holds for a whole Pi session: its settings, and where its files go.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;
use serde::Deserialize;

use super::Node;
use super::definitions::Definitions;
use super::template::Template;
use crate::base::fault::Fault;
use crate::base::home::{self, Home};
use crate::base::ids::{ChildId, RunId, random_hex};
use crate::base::launch::Launch;
use crate::base::scratch::Scratch;
use crate::base::settings::{Invalid, Settings, Sources};
use crate::store::Store;
use crate::text::shell::Rules;
use crate::workspace::PoolOptions;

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

pub struct Config {
    pub session: Session,
    pub launch: Launch,
    pub run: RunId,
    pub home: Home,
    pub scratch: Scratch,
    /// Whether prompts, answers and transcripts outlast the run.
    pub keeps_transcripts: bool,
    pub rules: Result<Rules, Fault>,
    pub definitions: Definitions,
    pub(super) template: Option<Template>,
    /// While this is set, nothing is delegated.
    pub(super) settings_error: Option<Fault>,
    settings: RwLock<Arc<Settings>>,
}

impl Config {
    pub(super) fn new(session: Session) -> Self {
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
        let settings_error = invalid.into_iter().next().map(Fault::from).or(rules.as_ref().err().cloned());
        let settings_error = settings_error.or(template.as_ref().err().cloned());
        if let Some(file) = settings.log_file.as_deref() {
            log_to(home::expand_path(file));
        }
        let home = Home::new(&session.agent_dir);
        let run =
            launch.run.clone().unwrap_or_else(|| blake3::hash(session.id.as_bytes()).to_hex()[..12].into());
        let keeps_transcripts = (session.session_file.is_some() || launch.serve) && settings.shared_sessions;
        let (scratch, template, settings) =
            (Scratch::new(&home), template.ok(), RwLock::new(Arc::new(settings)));
        Self {
            session,
            launch,
            run,
            home,
            scratch,
            keeps_transcripts,
            rules,
            definitions: Definitions::default(),
            template,
            settings_error,
            settings,
        }
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.read().clone()
    }

    pub(super) fn set(&self, name: &str, value: &str) -> Result<(), Invalid> {
        Arc::make_mut(&mut self.settings.write()).set(name, value)
    }

    pub(super) fn pool_options(&self) -> PoolOptions {
        PoolOptions::of(&self.settings(), self.session.binary.clone())
    }

    pub fn max_depth_of(&self, agent: &Node) -> u32 {
        if agent.is_top() { self.settings().max_depth } else { agent.scope.max_depth }
    }

    /// The store that holds this run's prompts and answers.
    pub fn store_path(&self) -> PathBuf {
        if self.keeps_transcripts {
            return Store::path(&self.home);
        }
        self.scratch.open().unwrap_or(self.scratch.path()).join("store.sqlite")
    }

    /// A transcript that is not to be kept lies in the scratch directory and goes with it.
    pub fn transcript(&self, id: &ChildId, depth: u32) -> Option<PathBuf> {
        let dir =
            if self.keeps_transcripts { &self.session.session_dir } else { self.scratch.open().ok()? }
                .join("rlm");
        home::create_private_dir(&dir).ok()?;
        Some(dir.join(format!("{}_d{depth}_{id}.jsonl", self.run)))
    }

    /// A new path for a text that a result points to.
    pub fn output_path(&self, name: &str) -> std::io::Result<PathBuf> {
        let dir =
            if self.keeps_transcripts { self.home.dir("outputs")? } else { self.scratch.open()?.to_owned() };
        Ok(dir.join(format!("{}-{}-{name}", self.run, random_hex(3))))
    }

    /// A context or a saved output. The checkout may contain the product's directory, or lie inside it.
    pub fn is_own_file(&self, path: &Path) -> bool {
        path.starts_with(self.scratch.path()) || path.starts_with(self.home.path().join("outputs"))
    }

    /// `text`, or its start with the path of the whole. If that cannot be saved, nothing is cut.
    pub fn fit(&self, text: &str, room: usize, name: &str) -> String {
        if text.len() <= room {
            return text.to_owned();
        }
        match self.output_path(name).and_then(|path| std::fs::write(&path, text).map(|()| path)) {
            Ok(path) => {
                let head = &text[..text.floor_char_boundary(room)];
                format!(
                    "{head}\n[Cut at {} of {} bytes. Full text: {}]",
                    head.len(),
                    text.len(),
                    path.display()
                )
            }
            Err(_) => text.to_owned(),
        }
    }
}

/// Sends the product's diagnostics to a file. The first session of a process chooses it.
fn log_to(path: PathBuf) {
    if let Ok(file) = std::fs::OpenOptions::new().create(true).append(true).open(path) {
        let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
        subscriber.with_writer(std::sync::Mutex::new(file)).try_init().ok();
    }
}
