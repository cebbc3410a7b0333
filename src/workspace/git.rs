//! The object store of a repository, through git's plumbing. [`Git`] makes, compares and merges
//! trees; it never touches a working file, and the user's hooks, signing and diff settings have no
//! say in it.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::error::{At, shown};
use super::program::{Call, fields};
use super::{Error, Kind, Repo, Result, os};
use crate::home::expand_tilde;

/// The full name of a git commit, tree or blob. jj's commit ids are the same names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Oid(pub(super) String);

impl Oid {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<String> for Oid {
    fn from(name: String) -> Self {
        Self(name)
    }
}

impl fmt::Display for Oid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.0)
    }
}

/// A commit and its tree.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    pub id: Oid,
    pub tree: Oid,
}

pub const ABSENT: u32 = 0;
pub const EXECUTABLE: u32 = 0o100755;
pub const SUBMODULE: u32 = 0o160000;

/// One path that differs between two trees.
#[derive(Debug, Clone)]
pub struct Delta {
    pub path: PathBuf,
    pub old_mode: u32,
    pub mode: u32,
    pub blob: Oid,
}

/// A merged tree. Files named in `conflicts` hold conflict markers.
pub struct Merge {
    pub tree: Oid,
    pub conflicts: Vec<String>,
}

impl Merge {
    pub fn clean(self) -> Result<Oid> {
        if self.conflicts.is_empty() { Ok(self.tree) } else { Err(Error::Conflict { files: self.conflicts }) }
    }
}

const SETTINGS: [&str; 15] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.ignoreStat=false",
    "core.untrackedCache=false",
    "core.splitIndex=false",
    "core.sparseCheckout=false",
    "core.safecrlf=false",
    "core.quotePath=false",
    "core.longpaths=true",
    "index.sparse=false",
    "submodule.recurse=false",
    "merge.directoryRenames=false",
    "diff.suppressBlankEmpty=false",
    "i18n.commitEncoding=UTF-8",
    "gc.auto=0",
];

pub struct Git {
    pub repo: Repo,
    /// The git directory of this checkout.
    pub dir: PathBuf,
    /// The one that linked worktrees share.
    pub common_dir: PathBuf,
    pub global_ignore: PathBuf,
}

impl Git {
    pub fn open(repo: &Repo) -> Result<Self> {
        let ask = |args: &[&str]| {
            let call = call_in(repo, repo.root(), args);
            Ok(if repo.kind() == Kind::Jj { call.env("GIT_DIR", store_of_jj(repo.root())?) } else { call })
        };
        let version = call_in(repo, repo.root(), &["version"]).text()?;
        let numbers = version.split([' ', '.']).filter_map(|part| part.parse().ok()).collect::<Vec<u32>>();
        if numbers < vec![2, 38] {
            return Err(Error::OldGit(version));
        }
        let dirs = ask(&["rev-parse", "--path-format=absolute", "--git-dir", "--git-common-dir"])?.text()?;
        let (dir, common_dir) = dirs.split_once('\n').unwrap_or((&dirs, &dirs));
        let configured = ask(&["config", "--path", "core.excludesFile"])?.answer()?;
        let config_home = std::env::var_os("XDG_CONFIG_HOME").filter(|dir| !dir.is_empty());
        let usual = config_home.map_or(expand_tilde("~/.config"), PathBuf::from).join("git/ignore");
        let global_ignore = configured.map_or(usual, |path| repo.root().join(path));
        Ok(Self { repo: repo.clone(), dir: dir.into(), common_dir: common_dir.into(), global_ignore })
    }

    pub fn call(&self, args: &[&str]) -> Call {
        self.call_with(Vec::new(), args)
    }

    pub fn call_with(&self, mut settings: Vec<String>, args: &[&str]) -> Call {
        let root = self.repo.root();
        let is_jj = self.repo.kind() == Kind::Jj;
        // jj stores bytes as they are, so git must not convert or filter them either.
        settings.extend(is_jj.then(|| "core.autocrlf=false".into()));
        settings.extend(is_jj.then(|| "core.attributesFile=/dev/null".into()));
        let call = Call::new(&self.repo, "git", root, &options(settings), args);
        let call = call.env("GIT_DIR", &self.dir).env("GIT_WORK_TREE", root);
        if is_jj { call.env("GIT_ATTR_SOURCE", "4b825dc642cb6eb9a060e54bf8d69288fbee4904") } else { call }
    }

    pub fn resolve(&self, revision: &str) -> Result<Option<Commit>> {
        let name = |name: String| self.call(&["rev-parse", "-q", "--verify", &name]).answer();
        let Some(id) = name(format!("{revision}^{{commit}}"))? else { return Ok(None) };
        Ok(name(format!("{id}^{{tree}}"))?.map(|tree| Commit { id: Oid(id), tree: Oid(tree) }))
    }

    /// The call that commits `tree` in the user's name.
    pub fn committing(&self, tree: &Oid, parent: Option<&Oid>, message: &str) -> Call {
        let mut args = vec!["commit-tree", "--no-gpg-sign", tree.as_str()];
        args.extend(parent.iter().flat_map(|parent| ["-p", parent.as_str()]));
        self.call(&args).input(format!("{}\n", message.replace('\0', "").trim_end()))
    }

    /// Commits in the product's name. The same arguments give the same commit.
    pub fn commit(&self, tree: &Oid, parent: Option<&Oid>, message: &str, seconds: u64) -> Result<Commit> {
        let mut call = self.committing(tree, parent, message);
        for role in ["AUTHOR", "COMMITTER"] {
            call = call
                .env(&format!("GIT_{role}_NAME"), "pi-recursive")
                .env(&format!("GIT_{role}_EMAIL"), "pi-recursive@localhost")
                .env(&format!("GIT_{role}_DATE"), format!("@{seconds} +0000"));
        }
        Ok(Commit { id: Oid(call.text()?), tree: tree.clone() })
    }

    pub fn deltas(&self, from: &Oid, to: &Oid) -> Result<Vec<Delta>> {
        if from == to {
            return Ok(Vec::new());
        }
        let args = ["diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", &from.0, &to.0];
        let output = self.call(&args).run()?;
        let fields = fields(&output).collect::<Vec<_>>();
        let delta = |pair: &[&[u8]]| {
            let header = String::from_utf8_lossy(&pair[0][1..]);
            let [old_mode, mode, _, blob, _] = header.split(' ').collect::<Vec<_>>()[..] else { return None };
            let octal = |mode| u32::from_str_radix(mode, 8).ok();
            let path = os::path_from(pair[1]);
            Some(Delta { path, old_mode: octal(old_mode)?, mode: octal(mode)?, blob: Oid(blob.into()) })
        };
        Ok(fields.chunks_exact(2).filter_map(delta).collect())
    }

    /// Merges what the commit `theirs` did to its parent `base` into the tree `ours`.
    pub fn merge(&self, base: &Commit, ours: &Oid, theirs: &Commit) -> Result<Merge> {
        if base.tree == *ours {
            return Ok(Merge { tree: theirs.tree.clone(), conflicts: Vec::new() });
        }
        let ours = self.commit(ours, Some(&base.id), "Current files", 0)?;
        let mut call = self
            .call(&["merge-tree", "--write-tree", "-z", "--name-only", "--no-messages"])
            .arg(ours.id.as_str())
            .arg(theirs.id.as_str());
        let output = call.output()?;
        let mut names = shown(fields(&output.stdout).map(os::path_from)).into_iter();
        match (names.next(), output.status.code()) {
            (Some(tree), Some(0)) => Ok(Merge { tree: Oid(tree), conflicts: Vec::new() }),
            (Some(tree), Some(1)) if names.len() > 0 => {
                // Where a file meets a directory, git moves the file aside under such a name.
                let aside = [format!("~{}", ours.id), format!("~{}", theirs.id)];
                let conflicts =
                    names.map(|name| name.replace(&aside[0], "").replace(&aside[1], "")).collect();
                Ok(Merge { tree: Oid(tree), conflicts })
            }
            _ => Err(call.failure(&output)),
        }
    }
}

/// Runs git on whichever repository it finds at `dir`.
pub fn call_in(repo: &Repo, dir: &Path, args: &[&str]) -> Call {
    Call::new(repo, "git", dir, &options(Vec::new()), args)
}

fn options(more: Vec<String>) -> Vec<String> {
    SETTINGS.map(String::from).into_iter().chain(more).flat_map(|setting| ["-c".into(), setting]).collect()
}

fn store_of_jj(root: &Path) -> Result<PathBuf> {
    let follow = |pointer: PathBuf| {
        let target = std::fs::read(&pointer).at(&pointer)?;
        Ok(pointer.with_file_name("").join(os::path_from(&target)))
    };
    let repo = root.join(".jj/repo");
    let repo = if repo.is_file() { follow(repo)? } else { repo };
    follow(repo.join("store/git_target"))
}
