//! The object store of a repository, through git's plumbing. [`Git`] makes, compares and merges
//! trees; it never touches a working file, and the user's hooks, signing and diff settings have no
//! say in it.
//!
//! New objects go to a store of the pool's own, which borrows the repository's. Only what is copied
//! out of it on purpose enters the user's repository.

use std::fmt;
use std::io::Seek;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::error::{At, shown};
use super::program::{Process, fields, in_parallel};
use super::{Error, Kind, Repo, Result, os, records};
use crate::base::home::expand_path;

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
pub const TREE: u32 = 0o40000;
pub const LINK: u32 = 0o120000;
pub const SUBMODULE: u32 = 0o160000;

/// One path that differs between two trees.
#[derive(Debug, Clone)]
pub struct Delta {
    pub path: PathBuf,
    pub old_mode: u32,
    pub mode: u32,
    pub blob: Oid,
}

impl Delta {
    /// The input with which `update-index -z --index-info` gives each path its new mode and blob.
    pub fn index_info<'a>(deltas: impl IntoIterator<Item = &'a Self>) -> Vec<u8> {
        let line = |delta: &Self| {
            let path = delta.path.as_os_str().as_encoded_bytes();
            [format!("{:o} {}\t", delta.mode, delta.blob).as_bytes(), path, b"\0"].concat()
        };
        deltas.into_iter().flat_map(line).collect()
    }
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

/// The conflict markers that [`Git::merge`] writes.
const MARKERS: &str = "^(<{7}|>{7}) [0-9a-f]{40}";

const UNPACK: [&str; 2] = ["unpack-objects", "-q"];

pub struct Git {
    pub repo: Repo,
    /// The git directory of this checkout.
    pub dir: PathBuf,
    /// The one that linked worktrees share.
    pub common_dir: PathBuf,
    pub global_ignore: PathBuf,
    pub is_sha256: bool,
    /// Where new objects are written.
    pub own_objects: PathBuf,
    /// Where objects are also looked for: the repository's store first.
    pub borrowed_objects: Vec<PathBuf>,
}

impl Git {
    pub fn open(repo: &Repo, own_objects: PathBuf, also_borrowed: Option<&Path>) -> Result<Self> {
        let ask = |args: &[&str]| {
            let call = call_in(repo, repo.root(), args);
            Ok(if repo.kind() == Kind::Jj { call.env("GIT_DIR", store_of_jj(repo.root())?) } else { call })
        };
        let layout =
            ["rev-parse", "--path-format=absolute", "--show-object-format", "--git-dir", "--git-common-dir"];
        let ((version, configured), layout) = in_parallel(
            || {
                let configured = ask(&["config", "--path", "core.excludesFile"]).and_then(Process::answer);
                (call_in(repo, repo.root(), &["version"]).text(), configured)
            },
            || ask(&layout).and_then(Process::text),
        );
        let version = version?;
        let numbers = version.split([' ', '.']).filter_map(|part| part.parse().ok()).collect::<Vec<u32>>();
        if numbers < vec![2, 38] {
            return Err(Error::OldGit(version));
        }
        let layout = layout?;
        let mut lines = layout.lines();
        let is_sha256 = lines.next() == Some("sha256");
        let [dir, common_dir] = [(); 2].map(|()| PathBuf::from(lines.next().unwrap_or_default()));
        let global_ignore = configured?.map_or(config_home().join("git/ignore"), |it| repo.root().join(it));
        let borrowed_objects =
            [common_dir.join("objects")].into_iter().chain(also_borrowed.map(Path::to_owned)).collect();
        let repo = repo.clone();
        Ok(Self { repo, dir, common_dir, global_ignore, is_sha256, own_objects, borrowed_objects })
    }

    pub fn empty_tree(&self) -> Oid {
        let sha256 = "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321";
        Oid(if self.is_sha256 { sha256 } else { "4b825dc642cb6eb9a060e54bf8d69288fbee4904" }.into())
    }

    pub fn call(&self, args: &[&str]) -> Process {
        self.call_with(Vec::new(), args)
    }

    pub fn call_with(&self, settings: Vec<String>, args: &[&str]) -> Process {
        let quoted = |dir: &PathBuf| {
            format!("\"{}\"", dir.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\""))
        };
        let separator = if cfg!(windows) { ";" } else { ":" };
        let borrowed = self.borrowed_objects.iter().map(quoted).collect::<Vec<_>>().join(separator);
        let call = self.repository_call_with(settings, args).env("GIT_OBJECT_DIRECTORY", &self.own_objects);
        call.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", borrowed)
    }

    /// A call that sees only the repository's own objects, and writes there.
    pub fn repository_call(&self, args: &[&str]) -> Process {
        self.repository_call_with(Vec::new(), args)
    }

    fn repository_call_with(&self, mut settings: Vec<String>, args: &[&str]) -> Process {
        let root = self.repo.root();
        let is_jj = self.repo.kind() == Kind::Jj;
        // jj stores bytes as they are, so git must not convert or filter them either.
        settings.extend(is_jj.then(|| "core.autocrlf=false".into()));
        settings.extend(is_jj.then(|| "core.attributesFile=/dev/null".into()));
        let call = Process::new(&self.repo, "git", root, &options(settings), args);
        let call = call.env("GIT_DIR", &self.dir).env("GIT_WORK_TREE", root);
        if is_jj { call.env("GIT_ATTR_SOURCE", self.empty_tree().as_str()) } else { call }
    }

    /// Copies into the user's repository what `commit` adds to `known`, a commit that it has.
    pub fn publish(&self, commit: &Oid, known: Option<&Oid>) -> Result<()> {
        self.copy_objects(|args| self.call(args), commit, known, self.repository_call(&UNPACK))
    }

    /// Copies into the pool's own store what `commit` adds to `known`, so that no garbage collection
    /// of the repository that `from` calls can remove it.
    pub fn retain(&self, from: impl Fn(&[&str]) -> Process, commit: &Oid, known: Option<&Oid>) -> Result<()> {
        let to = self.repository_call(&UNPACK).env("GIT_OBJECT_DIRECTORY", &self.own_objects);
        self.copy_objects(from, commit, known, to)
    }

    fn copy_objects(
        &self,
        from: impl Fn(&[&str]) -> Process,
        commit: &Oid,
        known: Option<&Oid>,
        to: Process,
    ) -> Result<()> {
        if known == Some(commit) {
            return Ok(());
        }
        let dir = &self.own_objects;
        let mut pack = tempfile::tempfile_in(dir).at(dir)?;
        let range = format!("{commit}\n{}", known.map(|known| format!("^{known}\n")).unwrap_or_default());
        let unpacked = ["--window=0", "--compression=0", "--no-use-bitmap-index", "--missing=allow-promisor"];
        let args = [&["pack-objects", "-q", "--revs", "--stdout"], &unpacked[..]].concat();
        from(&args).input(range).stdout(pack.try_clone().at(dir)?).run()?;
        pack.rewind().at(dir)?;
        to.stdin(pack).run().map(drop)
    }

    /// The tree `from`, with the new side of each of `deltas`.
    pub fn edit_tree<'a>(&self, from: &Oid, deltas: impl IntoIterator<Item = &'a Delta>) -> Result<Oid> {
        let lines = Delta::index_info(deltas);
        if lines.is_empty() {
            return Ok(from.clone());
        }
        let drafts = records::drafts_in(&self.own_objects)?;
        let call = |args: &[&str]| self.call(args).env("GIT_INDEX_FILE", drafts.path().join("index"));
        call(&["read-tree", from.as_str()]).run()?;
        call(&["update-index", "--add", "--replace", "-z", "--index-info"]).input(lines).run()?;
        call(&["write-tree", "--missing-ok"]).text().map(Oid)
    }

    pub fn resolve(&self, revision: &str) -> Result<Option<Commit>> {
        let name = |name: String| self.call(&["rev-parse", "-q", "--verify", &name]).answer();
        let Some(id) = name(format!("{revision}^{{commit}}"))? else { return Ok(None) };
        Ok(name(format!("{id}^{{tree}}"))?.map(|tree| Commit { id: Oid(id), tree: Oid(tree) }))
    }

    /// The call that commits `tree` in the user's name.
    pub fn committing(&self, tree: &Oid, parent: Option<&Oid>, message: &str, is_signed: bool) -> Process {
        let mut args = vec!["commit-tree", if is_signed { "-S" } else { "--no-gpg-sign" }, tree.as_str()];
        args.extend(parent.iter().flat_map(|parent| ["-p", parent.as_str()]));
        self.call(&args).input(format!("{}\n", message.replace('\0', "").trim_end()))
    }

    /// `git config`, with the settings as the user has them.
    pub fn config(&self, args: &[&str]) -> Process {
        let call = Process::new(&self.repo, "git", self.repo.root(), &[], &[&["config"], args].concat());
        call.env("GIT_DIR", &self.dir)
    }

    pub fn is_enabled(&self, setting: &str) -> Result<bool> {
        Ok(self.config(&["--bool", setting]).answer()?.as_deref() == Some("true"))
    }

    /// Commits in the product's name. The same arguments give the same commit.
    pub fn commit(&self, tree: &Oid, parent: Option<&Oid>, message: &str, seconds: u64) -> Result<Commit> {
        let mut call = self.committing(tree, parent, message, false);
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
        let delta = |pair: &[&[u8]; 2]| {
            let header = String::from_utf8_lossy(&pair[0][1..]);
            let [old_mode, mode, _, blob, _] = header.split(' ').collect::<Vec<_>>()[..] else { return None };
            let octal = |mode| u32::from_str_radix(mode, 8).ok();
            let path = os::path_from(pair[1]);
            Some(Delta { path, old_mode: octal(old_mode)?, mode: octal(mode)?, blob: Oid(blob.into()) })
        };
        Ok(fields.as_chunks().0.iter().filter_map(delta).collect())
    }

    /// The files in which the tree `to` has conflict markers that the tree `from` lacks.
    pub fn files_with_new_markers(&self, from: &Oid, to: &Oid) -> Result<Vec<String>> {
        let changed = self
            .call(&["diff-tree", "-r", "-z", "--name-only", &format!("-G{MARKERS}"), &from.0, &to.0])
            .paths()?;
        let mut files = Vec::new();
        for path in shown(changed) {
            let search = self.call(&["grep", "-q", "-E", MARKERS, &to.0, "--", &format!(":(literal){path}")]);
            files.extend(search.answer()?.map(|_| path));
        }
        Ok(files)
    }

    /// Merges what the commit `theirs` did to its parent `base` into the tree `ours`.
    pub fn merge(&self, base: &Commit, ours: &Oid, theirs: &Commit) -> Result<Merge> {
        if base.tree == *ours {
            return Ok(Merge { tree: theirs.tree.clone(), conflicts: Vec::new() });
        }
        let ours = self.commit(ours, Some(&base.id), "Current files", 0)?;
        let mut call = self.call(&[
            "merge-tree",
            "--write-tree",
            "-z",
            "--name-only",
            "--no-messages",
            &ours.id.0,
            &theirs.id.0,
        ]);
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
pub fn call_in(repo: &Repo, dir: &Path, args: &[&str]) -> Process {
    Process::new(repo, "git", dir, &options(Vec::new()), args)
}

pub fn config_home() -> PathBuf {
    let named = std::env::var_os("XDG_CONFIG_HOME").filter(|dir| !dir.is_empty());
    named.map_or(expand_path("~/.config"), PathBuf::from)
}

fn options(more: Vec<String>) -> Vec<String> {
    SETTINGS.map(String::from).into_iter().chain(more).flat_map(|setting| ["-c".into(), setting]).collect()
}

/// The path that the file `pointer` holds, relative to its own directory.
fn follow(pointer: PathBuf) -> Result<PathBuf> {
    let target = std::fs::read(&pointer).at(&pointer)?;
    Ok(pointer.with_file_name("").join(os::path_from(&target)))
}

/// The directory that all workspaces of a jj repository share.
pub fn directory_of_jj(root: &Path) -> Result<PathBuf> {
    let repo = root.join(".jj/repo");
    if repo.is_file() { follow(repo) } else { Ok(repo) }
}

fn store_of_jj(root: &Path) -> Result<PathBuf> {
    follow(directory_of_jj(root)?.join("store/git_target"))
}
