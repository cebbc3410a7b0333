//! The [`Pool`] of one checkout: where its records lie, and how a workspace is lent.
//!
//! Under `<home>/workspaces/<checkout>/` are `slots/` (the directories), `changes/`, `applied/` and
//! `patches/` (their results), `scan/` (the private index of the user's checkout), and `objects/`
//! (the git objects that stay out of the user's repository).

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::error::At;
use super::git::Git;
use super::records::{self, Lock};
use super::snapshot::LatestSnapshot;
use super::{Repo, Result};
use crate::base::home::Home;
use crate::base::settings::Settings;

pub(super) const DIRECTORY: &str = "workspaces";

#[derive(Debug, Clone)]
pub struct PoolOptions {
    /// How many unused workspaces are kept for the next children.
    pub max_idle: usize,
    /// A shell command run once in each new workspace.
    pub setup: Option<String>,
    /// Whether the kernel keeps commands out of the checkout, where it can.
    pub confine: bool,
    /// The most bytes of ignored files that are copied into one workspace.
    pub max_copy: u64,
    /// The `ypi` program, which commands in a workspace call.
    pub program: PathBuf,
}

impl PoolOptions {
    pub fn of(settings: &Settings, program: PathBuf) -> Self {
        Self {
            max_idle: settings.max_workspaces,
            setup: settings.workspace_setup.clone(),
            confine: settings.confine,
            max_copy: settings.max_copy.unwrap_or(u64::MAX),
            program,
        }
    }
}

/// The default settings, in the `ypi` program.
impl Default for PoolOptions {
    fn default() -> Self {
        Self::of(&Settings::default(), std::env::current_exe().unwrap_or_default())
    }
}

/// The workspaces and changes of one checkout. Clones share everything.
#[derive(Clone)]
pub struct Pool(pub(super) Arc<State>);

pub(super) struct State {
    pub home: Home,
    pub options: PoolOptions,
    pub snapshots: LatestSnapshot,
    repo: Repo,
    dir: PathBuf,
    /// The objects of the pool on whose behalf this one looks at another checkout.
    borrowed_objects: Option<PathBuf>,
    git: OnceLock<Git>,
}

/// A file name that stands for a directory.
pub(super) fn name_for(dir: &Path) -> String {
    blake3::hash(dir.as_os_str().as_encoded_bytes()).to_hex()[..12].to_owned()
}

impl Pool {
    pub fn new(home: Home, repo: Repo, options: PoolOptions) -> Self {
        Self::borrowing(home, repo, options, None)
    }

    fn borrowing(home: Home, repo: Repo, options: PoolOptions, borrowed_objects: Option<PathBuf>) -> Self {
        let dir = crate::base::home::real_path(home.path()).join(DIRECTORY).join(name_for(repo.root()));
        let (snapshots, git) = Default::default();
        Self(Arc::new(State { home, options, snapshots, repo, dir, borrowed_objects, git }))
    }

    /// The pool of another checkout of the same repository. It can read this one's objects.
    pub(super) fn of_checkout(&self, repo: Repo) -> Self {
        if repo.root() == self.repo().root() {
            return self.clone();
        }
        Self::borrowing(self.0.home.clone(), repo, self.0.options.clone(), Some(self.path("objects")))
    }

    pub fn repo(&self) -> &Repo {
        &self.0.repo
    }

    /// A path in the pool's directory, with links resolved.
    pub(super) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.dir.join(name)
    }

    pub(super) fn lock(&self, name: &str) -> Result<Lock> {
        self.git()?;
        Lock::wait(&self.path(format!("{name}.lock")))
    }

    /// The repository's store. The first call also lays out the pool's directory.
    pub(super) fn git(&self) -> Result<&Git> {
        if let Some(git) = self.0.git.get().filter(|_| self.path("repo.json").exists()) {
            return Ok(git);
        }
        let git = Git::open(self.repo(), self.path("objects"), self.0.borrowed_objects.as_deref())?;
        // Writing only once lets clean-up and discard work on a full disk.
        let known = records::read::<Repo>(&self.path("repo.json"))?;
        if known.is_none_or(|known| known.kind() != self.repo().kind()) || !git.own_objects.exists() {
            for part in ["slots", "changes", "applied", "patches", "scan", "objects"] {
                self.0.home.dir(self.path(part)).at(&self.path(part))?;
            }
            // The home may itself lie in a checkout, such as one of dotfiles.
            records::replace(&self.0.home.path().join(DIRECTORY).join(".gitignore"), b"*\n")?;
            records::write(&self.path("repo.json"), self.repo())?;
        }
        Ok(self.0.git.get_or_init(|| git))
    }
}
