//! Names for conversations: a [`Branch`] that the user named, and the last one of each terminal.
//!
//! Names count within one directory, as Pi resumes a session where it began. A run holds a lock on
//! the names that it continues, so that two never write to one session.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::{Conversation, Status, try_lock};
use crate::base::fault::Fault;
use crate::base::home::Home;
use crate::base::processes::ProcessInfo;
use crate::store::{LazyStore, Store};
use crate::workspace::Lock;

/// Starts the name of a terminal. No branch's name can.
const TERMINAL: &str = "\t";
static TERMINAL_NAME: LazyLock<String> = LazyLock::new(terminal);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Branch {
    pub name: String,
    /// `running`, `missing`, `interrupted`, or the status of its last run.
    pub state: String,
    pub session_id: String,
    pub session_file: PathBuf,
    pub forked_from: Option<String>,
    pub updated: String,
}

/// The conversation that the user asked for.
#[derive(Debug, Clone, Default)]
pub struct Choice {
    pub branch: Option<String>,
    pub fork_from: Option<String>,
    pub resume: bool,
}

pub struct Branches {
    home: Home,
    cwd: String,
    /// What this run will be recorded as. Its name is empty if it has none.
    own: (String, Option<String>),
    locks: Vec<Lock>,
    /// Opened at its first use, which for most runs is while Pi works.
    store: LazyStore,
}

/// The shell that leads this terminal's session, or else the parent. Its start tells it from a later
/// process with the same id.
fn terminal() -> String {
    let own = ProcessInfo::of(std::process::id());
    let leader = own.and_then(|own| own.session_leader.filter(|_| cfg!(unix)).or(own.parent));
    let started = leader.and_then(ProcessInfo::of).map_or(0, |leader| leader.started);
    format!("{TERMINAL}{}-{started}", leader.unwrap_or(0))
}

impl Branches {
    pub fn new(home: Home, cwd: &Path) -> Self {
        let (cwd, store) = (cwd.to_string_lossy().into_owned(), LazyStore::new(Store::path(&home)));
        Self { home, cwd, own: Default::default(), locks: Vec::new(), store }
    }

    pub fn list(&self) -> Result<Vec<Branch>, Fault> {
        let mut branches: Vec<Branch> = self.store.get()?.conversations(&self.cwd, TERMINAL)?;
        for branch in &mut branches {
            if branch.state == "interrupted" && self.try_lock(&branch.name)?.is_none() {
                branch.state = "running".into();
            } else if !branch.session_file.exists() {
                branch.state = "missing".into();
            }
        }
        Ok(branches)
    }

    /// Where the run starts. A name that is new starts a conversation; one that is gone is an error.
    pub fn enter(&mut self, choice: Choice) -> Result<Conversation, Fault> {
        let Choice { mut branch, fork_from, resume } = choice;
        if let Some(name) = branch.as_ref().filter(|it| it.trim().is_empty() || it.contains(char::is_control))
        {
            return Err(Fault::new(format!("{name:?} cannot name a branch")));
        }
        if resume {
            let terminal = TERMINAL_NAME.clone();
            self.hold(&terminal, "This terminal's conversation")?;
            let none = Fault::new("This terminal has no conversation in this directory");
            let last =
                self.find(&terminal)?.ok_or(none.with_fix("Leave out --continue, or use --branch."))?;
            if last.name.is_empty() {
                return existing(last, "this terminal").map(Conversation::Continue);
            }
            branch = Some(last.name);
        }
        branch.iter().try_for_each(|name| self.hold(name, &format!("The branch {name}")))?;
        let known = branch.as_ref().map(|name| self.find(name)).transpose()?.flatten();
        let origin = fork_from.clone().or(known.as_ref().and_then(|known| known.forked_from.clone()));
        self.own = (branch.unwrap_or_default(), origin);
        match (known, fork_from) {
            (Some(known), Some(_)) => Err(Fault::new(format!("The branch {} exists", known.name))
                .with_fix("Fork to a new name, or leave out --fork-from to continue it.")),
            (Some(known), None) => existing(known, &self.own.0).map(Conversation::Continue),
            (None, Some(source)) => {
                let none = Fault::new(format!("There is no branch {source} in this directory"));
                let found = self.find(&source)?.ok_or(none.with_fix("`ypi branches` lists them."))?;
                existing(found, &source).map(Conversation::Fork)
            }
            (None, None) => Ok(Conversation::New),
        }
    }

    /// Points the run's names at its session. Until it has a status, it counts as interrupted.
    pub fn record(&self, session_id: &str, session_file: &Path, status: Option<Status>) -> Result<(), Fault> {
        let ((name, forked_from), store) = (self.own.clone(), self.store.get()?);
        let branch = Branch {
            state: status.map_or("interrupted", Status::as_str).into(),
            session_id: session_id.into(),
            session_file: session_file.into(),
            updated: humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string(),
            name: name.clone(),
            forked_from,
        };
        for name in [name, TERMINAL_NAME.clone()].iter().filter(|name| !name.is_empty()) {
            store.put_conversation(&self.cwd, name, &branch)?;
        }
        Ok(())
    }

    fn find(&self, name: &str) -> Result<Option<Branch>, Fault> {
        Ok(self.store.get()?.conversation(&self.cwd, name)?)
    }

    fn try_lock(&self, name: &str) -> std::io::Result<Option<Lock>> {
        try_lock(&self.home.dir("branches")?, &format!("{}\n{name}", self.cwd))
    }

    fn hold(&mut self, name: &str, shown: &str) -> Result<(), Fault> {
        let busy =
            || Fault::new(format!("{shown} is in use by another run")).with_fix("Wait for it, or fork it.");
        self.locks.push(self.try_lock(name)?.ok_or_else(busy)?);
        Ok(())
    }
}

/// Pi would start a new conversation in place of a file that is gone.
fn existing(branch: Branch, whose: &str) -> Result<PathBuf, Fault> {
    let file = branch.session_file;
    if file.metadata().is_ok_and(|file| file.len() > 0) {
        return Ok(file);
    }
    Err(Fault::new(format!("The conversation of {whose} is missing: {}", file.display()))
        .with_fix("Restore the file, or start a new conversation under another name."))
}
