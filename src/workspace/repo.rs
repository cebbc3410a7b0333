//! Finds the checkout that a directory lies in. A [`Repo`] is only a root and a [`Kind`], found
//! without starting a process, because every session looks for one.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ignore::gitignore::Gitignore;
use serde::{Deserialize, Serialize};

use super::records;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Git,
    Jj,
}

/// One checkout of a repository: the main one, a linked worktree or a jj workspace.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Repo {
    root: PathBuf,
    kind: Kind,
    #[serde(skip)]
    pub(super) env: Vec<(OsString, OsString)>,
}

/// The checkout whose pool holds the workspace `root`.
fn origin_of(root: &Path) -> Option<Repo> {
    let slots = root.ancestors().nth(3).filter(|dir| dir.ends_with("slots"))?;
    records::read(&slots.with_file_name("repo.json")).ok()?
}

impl Repo {
    /// The nearest checkout at or above `cwd`. A colocated one counts as git where jj is not installed,
    /// and so does a workspace.
    ///
    /// A repository of dotfiles in the user's home does not claim the directories below it, or
    /// every child would get a copy of the whole home.
    pub fn discover(cwd: &Path) -> Option<Self> {
        let cwd = dunce::canonicalize(cwd).ok()?;
        let home =
            std::env::home_dir().and_then(|home| dunce::canonicalize(home).ok()).filter(|home| *home != cwd);
        cwd.ancestors().take_while(|dir| Some(*dir) != home.as_deref()).find_map(|dir| {
            let git = dir.join(".git").is_file() || dir.join(".git/HEAD").exists();
            let jj = dir.join(".jj/repo").exists()
                && (!git || (origin_of(dir).is_none() && which::which("jj").is_ok()));
            let kind = if jj { Kind::Jj } else { git.then_some(Kind::Git)? };
            Some(Self { root: dir.to_owned(), kind, env: Vec::new() })
        })
    }

    /// Sets a variable for every git and jj process that works on this repository.
    pub fn with_env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Whether a copy of the checkout would hold `cwd`, which it does not if that is ignored.
    pub fn covers(&self, cwd: &Path) -> bool {
        let Ok(cwd) = dunce::canonicalize(cwd) else { return false };
        let above = cwd.ancestors().skip(1).take_while(|dir| dir.starts_with(&self.root));
        let verdicts = above.map(|dir| {
            Gitignore::new(dir.join(".gitignore")).0.matched_path_or_any_parents(&cwd, true).map(drop)
        });
        !verdicts.into_iter().find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }

    /// Whether git commands work in it: a git checkout, or a colocated jj one.
    pub(super) fn has_git(&self) -> bool {
        self.root.join(".git").exists()
    }

    /// Another checkout, with git as its only tool.
    pub(super) fn git_checkout(&self, root: PathBuf) -> Self {
        Self { root, kind: Kind::Git, env: self.env.clone() }
    }

    pub(super) fn with_env_of(self, other: &Self) -> Self {
        Self { env: other.env.clone(), ..self }
    }

    /// If this is a workspace, the checkout that it is a copy of.
    pub(super) fn origin(&self) -> Option<Self> {
        origin_of(&self.root).map(|origin| origin.with_env_of(self))
    }

    /// The checkout that the user works in: this one, unless it is a workspace.
    pub fn users_checkout(&self) -> Self {
        self.origin().map_or_else(|| self.clone(), |origin| origin.users_checkout())
    }

    /// The variables that commands for this repository start with.
    pub(super) fn variables(&self) -> BTreeMap<String, String> {
        let text =
            |(name, value): (OsString, OsString)| name.into_string().ok().zip(value.into_string().ok());
        std::env::vars_os().chain(self.env.iter().cloned()).filter_map(text).collect()
    }

    /// The top directory, with symbolic links resolved.
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }
}
