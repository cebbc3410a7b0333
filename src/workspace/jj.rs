//! Reads the user's jj repository, and records commits in it.
//!
//! jj makes a commit only from the files of a workspace. So a [`Recording`] is a workspace that lasts a
//! moment and holds just the files that differ. No command here looks at the user's own files.

use std::path::{Path, PathBuf};

use super::error::{At, shown};
use super::git::{ABSENT, Commit, Delta, Oid, SUBMODULE};
use super::pool::name_for;
use super::program::Process;
use super::records::{self, Lock};
use super::slot::{REGISTERED, Slot};
use super::{Error, Pool, Result, os};

/// Describes the parent of a child's change. It has no parent itself, so nothing that the user amends
/// or rebases reaches the change.
const BASE: &str = "rlm: the files that a child started from";
/// Format 1 left commits that go by these.
const BASE_AUTHOR: &str = "pi-recursive";
const CHECK: &str = "rlm: checking the commit below";
const IDLE: &str = "rlm: idle workspaces";

const OPTIONS: [&str; 7] = [
    "--no-pager",
    "--color=never",
    "--config=ui.log-word-wrap=false",
    "--config=templates.commit_trailers=''",
    "--config=snapshot.auto-update-stale=false",
    "--config=git.colocate=false",
    "--quiet",
];

/// For the product's own workspaces and commits only.
const PRIVATE_OPTIONS: [&str; 6] = [
    "--ignore-immutable",
    "--config=signing.behavior=drop",
    "--config=snapshot.max-new-file-size=0",
    "--config=fsmonitor.backend=none",
    "--config=working-copy.eol-conversion=none",
    "--config=working-copy.exec-bit-change=auto",
];

/// Keeps a list of paths within every system's limit for a command line.
const PATHS_PER_CALL: usize = 100;

/// A command of the user's at the same moment can make jj refuse a workspace.
const ATTEMPTS: usize = 3;

/// A new commit. When this is dropped, it is abandoned unless a change or a bookmark holds it.
pub struct Recording {
    pub commit: Oid,
    pub change: String,
    slot: Slot,
    _alive: Lock,
}

impl Drop for Recording {
    fn drop(&mut self) {
        // Recovery removes it otherwise.
        self.slot.destroy().ok();
    }
}

pub struct Jj<'a>(&'a Pool);

impl Pool {
    pub(super) fn jj(&self) -> Jj<'_> {
        Jj(self)
    }
}

impl Jj<'_> {
    /// Keeps the product's other jj commands out of the repository until it is dropped. jj merges
    /// operations that overlap, and that merge can revive rewritten commits as divergent ones.
    pub fn lock(&self) -> Result<Lock> {
        let repository = name_for(&self.0.git()?.common_dir);
        Lock::wait(&self.0.path("").with_file_name(format!("{repository}.lock")))
    }

    /// A command as the user would run it in `dir`.
    pub fn call(&self, dir: &Path, args: &[&str]) -> Process {
        Process::new(self.0.repo(), "jj", dir, &OPTIONS.map(String::from), args)
    }

    /// A command that reads and writes no working file.
    fn without_files(&self, dir: &Path, args: &[&str]) -> Process {
        self.private(dir, args).arg("--ignore-working-copy")
    }

    fn private(&self, dir: &Path, args: &[&str]) -> Process {
        // jj drops every `--config` before the subcommand if there is one after it.
        let options = OPTIONS.iter().chain(&PRIVATE_OPTIONS).map(|it| it.to_string()).collect::<Vec<_>>();
        Process::new(self.0.repo(), "jj", dir, &options, args)
    }

    /// Where to change the repository from. In a colocated checkout jj would also reset git's index,
    /// to the last commit that it knows of. From a link to `.jj`, it does not see the git checkout.
    fn dir_without_git(&self) -> Result<PathBuf> {
        let repo = self.0.repo();
        if !repo.has_git() {
            return Ok(repo.root().to_owned());
        }
        let (own, link) = (repo.root().join(".jj"), self.0.path("aside/.jj"));
        if !link.is_symlink() {
            records::create_parent(&link)?;
            os::symlink(&own, &link, &own).at(&link)?;
        }
        Ok(self.0.path("aside"))
    }

    fn log(&self, revset: &str, template: &str) -> Result<String> {
        self.without_files(self.0.repo().root(), &["log", "--no-graph", "-r", revset, "-T", template]).text()
    }

    /// The commits of `revset`, as the user's workspace resolves it.
    pub fn commits(&self, revset: &str) -> Result<Vec<Oid>> {
        Ok(self.log(revset, r#"self.commit_id() ++ "\n""#)?.lines().map(|id| Oid(id.into())).collect())
    }

    pub fn commit_of(&self, revset: &str) -> Result<Oid> {
        self.commits(revset)?.pop().ok_or_else(|| Error::NoTarget(revset.into()))
    }

    /// The first parent of the user's working-copy commit, which git would call HEAD.
    pub fn parent(&self) -> Result<Option<Commit>> {
        let parents = self.log("@", r#"self.parents().map(|parent| parent.commit_id()).join(" ")"#)?;
        self.0.git()?.resolve(parents.split(' ').next().unwrap_or_default())
    }

    /// The local bookmarks, each as a commit id and the name of a git branch.
    pub fn bookmarks_as_refs(&self) -> Result<Vec<String>> {
        let template = r#"self.local_bookmarks().map(|it| self.commit_id() ++ " refs/heads/" ++ stringify(it.name()) ++ "\n").join("")"#;
        let listed = self.log("bookmarks() ~ root()", template)?.replace('"', "");
        let mut seen = std::collections::HashSet::new();
        Ok(listed.lines().filter(|line| seen.insert(line.split(' ').nth(1))).map(String::from).collect())
    }

    /// The children's changes that `jj log` shows.
    pub fn changes(&self) -> Result<Vec<Oid>> {
        self.commits(&format!("{}+", marked(BASE)))
    }

    /// Records a change that does what leads from the tree `base` to the tree `result`.
    pub fn record_change(&self, base: &Oid, result: &Oid, message: &str) -> Result<Recording> {
        let git = self.0.git()?;
        let (old, new) = (git.deltas(result, base)?, git.deltas(base, result)?);
        self.record(message, |slot| {
            self.write(slot, &old)?;
            self.private(&slot.root, &["commit", "--message", BASE]).run()?;
            self.write(slot, &new)
        })
    }

    /// Records the tree `files` on `parent`, signed if the user's own commits are.
    pub fn record_commit(&self, parent: &Commit, files: &Oid, message: &str) -> Result<Recording> {
        let deltas = self.0.git()?.deltas(&parent.tree, files)?;
        let mut recording = self.record(message, |slot| {
            // jj's patterns are prefixes, and a long list does not fit a command line.
            if deltas.len() <= PATHS_PER_CALL {
                let paths = deltas.iter().map(|delta| format!("--add={}", delta.path.display()));
                paths.fold(self.private(&slot.root, &["sparse", "set", "--clear"]), Process::arg).run()?;
            }
            self.private(&slot.root, &["new", parent.id.as_str()]).run()?;
            self.write(slot, &deltas)
        })?;
        let missed = shown(self.0.git()?.deltas(&recording.commit, files)?.iter().map(|delta| &delta.path));
        if !missed.is_empty() {
            return Err(Error::Unrecordable { files: missed });
        }
        let (root, _only_writer) = (recording.slot.root.clone(), self.lock()?);
        let behavior =
            self.call(self.0.repo().root(), &["config", "get", "--ignore-working-copy", "signing.behavior"]);
        if matches!(&*behavior.text()?, "own" | "force") {
            self.call(&root, &["sign", "--ignore-working-copy", "-r", "@"]).run()?;
            recording.commit = self.commit_of(&format!("{}@", quoted(&recording.slot.name)))?;
        }
        Ok(recording)
    }

    /// Has `fill` put the files of a commit into an empty workspace.
    fn record(&self, message: &str, fill: impl Fn(&Slot) -> Result<()>) -> Result<Recording> {
        let attempt = || {
            let (slot, _alive) = self.0.new_slot(REGISTERED)?;
            let mut recording = Recording { commit: Oid(String::new()), change: String::new(), slot, _alive };
            let (slot, _only_writer) = (&recording.slot, self.lock()?);
            let args = ["workspace", "add", "--name", &slot.name, "--sparse-patterns=full", "-r", "root()"];
            // Without the flag jj would record the user's files. With it, jj makes the empty workspace
            // that is wanted here and then reports that it cannot fill it.
            let added = self.without_files(&self.dir_without_git()?, &args).arg(&slot.root).run();
            if !slot.root.join(".jj/working_copy/checkout").exists() {
                added?;
            }
            fill(slot)?;
            self.private(&slot.root, &["describe", "--stdin"]).input(message.replace('\0', "")).run()?;
            let ids = r#"self.commit_id() ++ " " ++ self.change_id().short(12)"#;
            let ids = self.log(&format!("{}@", quoted(&slot.name)), ids)?;
            let (commit, change) = ids.split_once(' ').unwrap_or_default();
            (recording.commit, recording.change) = (Oid(commit.into()), change.into());
            Ok(recording)
        };
        (1..ATTEMPTS).fold(attempt(), |outcome, _| outcome.or_else(|_| attempt()))
    }

    /// Writes the new side of `deltas`, and has jj track it.
    fn write(&self, slot: &Slot, deltas: &[Delta]) -> Result<()> {
        let deltas = deltas.iter().filter(|delta| delta.mode != SUBMODULE && delta.old_mode != SUBMODULE);
        let (removed, written): (Vec<&Delta>, Vec<_>) = deltas.partition(|delta| delta.mode == ABSENT);
        removed.iter().try_for_each(|delta| records::remove(&slot.root.join(&delta.path)))?;
        if written.is_empty() {
            return Ok(());
        }
        let files = slot.files()?;
        records::remove(&files.index)?;
        let lines = Delta::index_info(written);
        files.call(&["update-index", "--add", "--replace", "-z", "--index-info"]).input(lines).run()?;
        files.call(&["checkout-index", "--all", "--force"]).run()?;
        self.private(&slot.root, &["file", "track", "--include-ignored", "all()"]).run().map(drop)
    }

    pub fn forget_workspace(&self, slot: &Slot) -> Result<()> {
        let _only_writer = self.lock()?;
        let commit = self.commit_of(&format!("{}@", quoted(&slot.name)))?;
        self.without_files(&self.dir_without_git()?, &["workspace", "forget", &slot.name]).run()?;
        let is_change =
            self.0.recorded()?.iter().any(|it| !it.applied && it.stored.jj_commit.as_ref() == Some(&commit));
        if is_change { Ok(()) } else { self.abandon(&commit) }
    }

    /// Abandons `commit` and the product's commits below it, except what the user has built on,
    /// is editing or has bookmarked. The caller holds the lock.
    pub fn abandon(&self, commit: &Oid) -> Result<()> {
        let checked = format!("({commit} & description(substring:{}))-", quoted(CHECK));
        let bases = format!("{} | (root()+ & author_name(exact:{}))", marked(BASE), quoted(BASE_AUTHOR));
        let revset =
            format!("({commit} | (({bases} | {checked}):: & ::{commit}) | ({} & empty()))", marked(IDLE));
        let used = format!("(visible_heads() ~ {revset}) | working_copies() | bookmarks() | tags()");
        let unused = format!("({revset} & ::visible_heads()) ~ ::({used})");
        self.without_files(&self.dir_without_git()?, &["abandon", &unused]).run().map(drop)
    }
}

fn marked(description: &str) -> String {
    format!("(root()+ & description(substring:{}))", quoted(description))
}

/// `text` as a string of jj's revset language.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}
