//! The [`Pool`] of one checkout: where its records lie, and how a workspace is lent.
//!
//! Under `<home>/workspaces/<checkout>/` are `slots/` (the directories), `changes/`, `applied/` and
//! `patches/` (their results), and `scan/` (the private index of the user's checkout).

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::error::At;
use super::git::Git;
use super::lent::{Lease, Term};
use super::records::{self, Lock};
use super::snapshot::{Shared, now};
use super::{Owner, Repo, Result, Snapshot, Workspace};
use crate::home::Home;

pub(super) const DIRECTORY: &str = "workspaces";

#[derive(Debug, Clone)]
pub struct PoolOptions {
    /// How many unused workspaces are kept for the next children.
    pub max_idle: usize,
    /// A shell command run once in each new workspace.
    pub setup: Option<String>,
}

impl Default for PoolOptions {
    fn default() -> Self {
        Self { max_idle: 16, setup: None }
    }
}

/// The workspaces and changes of one checkout. Clones share everything.
#[derive(Clone)]
pub struct Pool(pub(super) Arc<State>);

pub(super) struct State {
    pub home: Home,
    pub options: PoolOptions,
    pub snapshots: Shared,
    repo: Repo,
    name: String,
    git: OnceLock<Git>,
}

/// A file name that stands for a directory.
pub(super) fn name_for(dir: &Path) -> String {
    blake3::hash(dir.as_os_str().as_encoded_bytes()).to_hex()[..12].to_owned()
}

impl Pool {
    pub fn new(home: Home, repo: Repo, options: PoolOptions) -> Self {
        let name = name_for(repo.root());
        Self(Arc::new(State {
            home,
            options,
            snapshots: Shared::default(),
            repo,
            name,
            git: OnceLock::new(),
        }))
    }

    pub fn repo(&self) -> &Repo {
        &self.0.repo
    }

    /// Lends a workspace that holds `snapshot`. If this process dies, [`Pool::recover`] finishes it.
    pub fn checkout(&self, snapshot: &Snapshot, owner: Owner) -> Result<Workspace> {
        self.lend(snapshot, owner, Term::Child)
    }

    pub(super) fn lend(&self, snapshot: &Snapshot, owner: Owner, term: Term) -> Result<Workspace> {
        let message = owner.message();
        let (slot, lock, mirror) = self.prepare_slot(&snapshot.base, &message)?;
        let lease = || {
            if let Some(change) = &snapshot.resumes {
                slot.files()?.reset(&change.stored.result.tree)?;
            }
            let lease = Lease {
                id: crate::ids::random_hex(8),
                submodules: slot.empty_submodules()?,
                base: snapshot.base.clone(),
                resumes: snapshot.resumes.as_ref().map(|change| change.id.clone()),
                source: snapshot.source.clone(),
                since: now(),
                childs_index: slot.childs_index().and_then(|index| records::stamp(&index)),
                owner,
                term,
                mirror,
            };
            records::write(&slot.lease_file(), &lease).map(|()| lease)
        };
        match lease() {
            Ok(lease) => {
                Ok(Workspace::new(slot, (!matches!(lease.term, Term::Held(_))).then_some(lock), &lease))
            }
            Err(error) => slot.give_up(error),
        }
    }

    pub(super) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        let dir = self.0.home.path().join(DIRECTORY).join(&self.0.name).join(name);
        std::path::absolute(&dir).unwrap_or(dir)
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
        let git = Git::open(self.repo())?;
        // Writing only once lets clean-up and discard work on a full disk.
        let known = records::read::<Repo>(&self.path("repo.json"))?;
        if known.is_none_or(|known| known.kind() != self.repo().kind()) {
            for part in ["slots", "changes", "applied", "patches", "scan"] {
                self.0.home.dir(self.path(part)).at(&self.path(part))?;
            }
            // The home may itself lie in a checkout, such as one of dotfiles.
            records::replace(&self.0.home.path().join(DIRECTORY).join(".gitignore"), b"*\n")?;
            records::write(&self.path("repo.json"), self.repo())?;
        }
        Ok(self.0.git.get_or_init(|| git))
    }
}
