//! A [`Pass`] is one Pi process.
//!
//! The prompt reaches it through a file, and its [`Event`]s come back through another, both by way of
//! extensions/run.ts. So the prompt may be any text, and the terminal stays free for Pi's TUI.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{INSIDE, ProcessContext, Reason, Runner, Stop, TurnLimits};
use crate::base::home::Home;
use crate::base::ids::{RunId, random_hex};
use crate::base::launch::Launch;
use crate::base::os;
use crate::base::record::Totals;
use crate::base::settings::{Settings, Sources};
use crate::store::{SharedBudget, Store};

/// What Pi made of its directory.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Project {
    /// Whether it has settings or extensions that need trust.
    pub guarded: bool,
    pub trusted: bool,
    /// The key `recursive` of Pi's settings.
    pub settings: Value,
}

impl Project {
    /// A directory with no configuration, where only the user's own settings hold.
    pub fn unconfigured(home: &Home) -> Self {
        let text = crate::text::read(&home.path().with_file_name("settings.json")).unwrap_or_default();
        let all: Value = serde_json::from_str(&text).unwrap_or_default();
        Self { settings: all["recursive"].clone(), ..Self::default() }
    }

    /// Pi reports bad values itself.
    pub fn settings(&self) -> Settings {
        Settings::for_launcher().resolve(&Sources::with_own_env(self.settings.clone())).0
    }
}

#[derive(Debug, Clone, Deserialize)]
pub(super) struct Start {
    pub session: String,
    pub file: Option<PathBuf>,
    pub provider: Option<String>,
    pub model: Option<String>,
    pub version: String,
    #[serde(flatten)]
    pub project: Project,
}

/// One message of the top agent.
#[derive(Debug, Deserialize)]
pub(super) struct Reply {
    pub text: String,
    pub stop: String,
    pub error: Option<String>,
    pub provider: Option<String>,
    pub model: Option<String>,
    /// Whether it is a turn, not an error.
    pub counts: bool,
    pub tokens: u64,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Event {
    Start(Start),
    Tool {
        name: String,
        subject: String,
    },
    Reply(Reply),
    OutOfTurns,
    /// The product did not load, so the prompt was not sent.
    Unmetered,
    Settled {
        aborted: bool,
    },
}

pub(super) struct Pass<'a> {
    runner: &'a Runner,
    run: RunId,
    dir: PathBuf,
    events: BufReader<File>,
    /// The start of a line that is still being written.
    line: Vec<u8>,
}

impl<'a> Pass<'a> {
    /// Without a prompt, Pi only starts and leaves.
    pub fn start(
        runner: &'a Runner,
        context: &ProcessContext,
        prompt: Option<&str>,
        turns: Option<u32>,
        session: &[&OsStr],
    ) -> Result<(Self, Child), Stop> {
        let (run, options) = (RunId::from(random_hex(6)), &runner.options);
        let dir = std::path::absolute(runner.scratch.name("pass"))?;
        fs::create_dir(&dir)?;
        fs::write(dir.join("prompt"), prompt.unwrap_or_default())?;
        File::create(dir.join("events"))?;
        let placeholder = format!("prompt-{run}");
        let pass = json!({
            "placeholder": placeholder,
            "prompt": prompt.map(|_| dir.join("prompt").to_string_lossy().into_owned()),
            "checkOutput": crate::base::checked::BEFORE_OUTPUT,
            "events": dir.join("events").to_string_lossy(),
            "turnLimits": TurnLimits::new(turns, &runner.quota.file),
            "runner": std::process::id(),
        });
        let launch = Launch {
            launcher: true,
            run: Some(run.clone()),
            shared_budget: Some(runner.shared_budget.clone()),
            pauses: dir.parent().map(Into::into),
            checkout: options.checkout.clone(),
            ..Launch::default()
        };
        let mut command = runner.pi.command(&launch);
        command.arg("-e").arg(runner.pi.package.join("extensions/run.ts"));
        command.args(&options.pi_args).args(session);
        command.args(options.approve.map(|trusted| if trusted { "--approve" } else { "--no-approve" }));
        command.env("YPI_PASS", pass.to_string()).env(INSIDE, "1");
        command.envs(
            options.budget.map(|it| ("RLM_BUDGET", it.map_or("off".into(), |it| it.dollars().to_string()))),
        );
        // The runner keeps the time. A setting of less would only cut the children short.
        command.envs(options.timeout.map(|_| ("RLM_TIMEOUT", "off")));
        if !options.live {
            let errors = File::create(dir.join("stderr"))?;
            command.arg("-p").stdin(Stdio::null()).stdout(Stdio::null()).stderr(errors);
            os::new_process_group(&mut command);
        }
        let events = BufReader::new(File::open(dir.join("events"))?);
        let unstarted = |error| Stop::from(runner.pi.unstartable(&error));
        let child = context.start(command.args(["--", &placeholder])).map_err(unstarted)?;
        Ok((Self { runner, run, dir, events, line: Vec::new() }, child))
    }

    /// The next event, if one has come.
    pub fn event(&mut self) -> Option<Event> {
        while self.events.read_until(b'\n', &mut self.line).is_ok() && self.line.ends_with(b"\n") {
            match serde_json::from_slice(&std::mem::take(&mut self.line)) {
                Ok(event) => return Some(event),
                Err(error) => tracing::warn!(%error, "Pi sent an unknown event"),
            }
        }
        None
    }

    /// What Pi wrote to its standard error.
    pub fn stderr(&self) -> String {
        let stderr = crate::text::read(&self.dir.join("stderr")).unwrap_or_default();
        let stderr = anstream::adapter::strip_str(&stderr).to_string();
        stderr[stderr.ceil_char_boundary(stderr.len().saturating_sub(4000))..].trim().to_owned()
    }

    /// What the whole tree has used so far, if anything is recorded.
    pub fn totals(&self) -> Option<Totals> {
        let mut store = self.runner.store.lock();
        if store.is_none() {
            *store = Store::open(&self.runner.home).ok();
            // This connection is the last to close, and a checkpoint then would keep the user waiting for the disk.
            store.as_ref()?.skip_checkpoint_on_close();
        }
        Some(store.as_ref()?.run(&self.run).ok()??.totals)
    }

    /// Counts this Pi's open requests as spent, so that no other Pi waits for them. Says whether there were any.
    pub fn charge_holds(&self) -> bool {
        let Runner { home, shared_budget, .. } = self.runner;
        let budget = SharedBudget::new(home, shared_budget.clone(), self.run.clone());
        // A store that another process holds must not keep the run from ending.
        let (charged, outcome) = std::sync::mpsc::channel();
        std::thread::spawn(move || charged.send(budget.charge_holds().unwrap_or(true)));
        outcome.recv_timeout(std::time::Duration::from_secs(1)).unwrap_or(true)
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.dir).ok();
    }
}

impl Runner {
    /// Starts Pi in `dir` for its settings and its trust decision, which its extensions can change.
    pub fn probe(&self, dir: &Path) -> Result<Project, Stop> {
        let (context, deadline) = (ProcessContext::at(dir.into()), self.deadline());
        let (mut pass, child) = Pass::start(self, &context, None, None, &["--no-session".as_ref()])?;
        match (context.watch(child, || deadline.reached())?.1, pass.event()) {
            (Some(stop), _) => Err(stop),
            (None, Some(Event::Start(start))) => Ok(start.project),
            _ => Err(Stop::new(Reason::Setup, format!("Pi did not start: {}", pass.stderr()))),
        }
    }
}
