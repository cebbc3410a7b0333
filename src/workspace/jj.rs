//! The jj back end: makes a slot a jj workspace, and mirrors its change as a jj change.
//!
//! A child works on top of its own parentless copy of the snapshot, so nothing that the user
//! amends or rebases reaches it. Idle workspaces all rest on one empty commit.
//!
//! jj reads every file's metadata whenever it looks at a working copy, and that is most of its
//! cost. So commits are built from [`Known`] ones with `--ignore-working-copy`, and jj looks only
//! where the files are new to it. That is sound because jj calls a workspace stale only when its
//! commit's tree differs from the one last seen there, and each sequence ends on that tree.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::error::{At, shown};
use super::git::{ABSENT, Delta, Oid, SUBMODULE};
use super::program::{Call, together};
use super::slot::Slot;
use super::{Error, Pool, Result, os, records, sibling};

const BASE: &str = "rlm: the files that a child started from";
/// Marks a starting point whose description a child has replaced, as `jj squash -m` does.
const BASE_AUTHOR: &str = "pi-recursive";
const CHECK: &str = "rlm: checking the commit below";
const IDLE: &str = "rlm: idle workspaces";

const OPTIONS: [&str; 8] = [
    "--no-pager",
    "--color=never",
    "--config=ui.log-word-wrap=false",
    "--config=signing.behavior=drop",
    "--config=templates.commit_trailers=''",
    "--config=snapshot.auto-update-stale=false",
    "--config=git.colocate=false",
    "--quiet",
];

/// For the product's own workspaces and commits only.
const PRIVATE_OPTIONS: [&str; 5] = [
    "--ignore-immutable",
    "--config=snapshot.max-new-file-size=0",
    "--config=fsmonitor.backend=none",
    "--config=working-copy.eol-conversion=none",
    "--config=working-copy.exec-bit-change=auto",
];

/// Keeps a list of paths within every system's limit for a command line.
const PATHS_PER_CALL: usize = 100;

/// A jj commit, visible or not, made from the files of a git tree.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Known {
    pub tree: Oid,
    pub commit: Oid,
}

/// A workspace's current commit.
#[derive(Clone)]
pub struct Current {
    pub commit: Oid,
    pub change: String,
    /// Its parent, if that is the only one and is a child's starting point.
    base: Option<Oid>,
    description: String,
}

pub struct Jj<'a>(&'a Pool);

impl Pool {
    pub(super) fn jj(&self) -> Jj<'_> {
        Jj(self)
    }
}

impl Jj<'_> {
    /// A command as the user would run it in `dir`.
    pub fn call(&self, dir: &Path, args: &[&str]) -> Call {
        Call::new(self.0.repo(), "jj", dir, &OPTIONS.map(String::from), args)
    }

    /// A command that reads and writes no working file.
    fn blind(&self, dir: &Path, args: &[&str]) -> Call {
        self.call(dir, args).arg("--ignore-working-copy").arg("--ignore-immutable")
    }

    /// Where to change the repository from. In a colocated checkout jj would also reset git's index,
    /// to the last commit that it knows of. From a link to `.jj`, it does not see the git checkout.
    fn aside(&self) -> Result<PathBuf> {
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

    /// A command that first records all of the slot's files, except the `provided` ones.
    fn seeing(&self, slot: &Slot, provided: &[PathBuf], args: &[&str]) -> Call {
        let except = provided.iter().take(PATHS_PER_CALL).map(|path| format!(" ~ {}", fileset(path)));
        let tracked = serde_json::Value::from(format!("all(){}", except.collect::<String>()));
        // jj drops every `--config` before the subcommand if there is one after it.
        let mut options = OPTIONS.iter().chain(&PRIVATE_OPTIONS).map(|it| it.to_string()).collect::<Vec<_>>();
        options.push(format!("--config=snapshot.auto-track={tracked}"));
        Call::new(self.0.repo(), "jj", &slot.root, &options, args)
    }

    /// The commits of `revset`, as the user's workspace resolves it.
    pub fn commits(&self, revset: &str) -> Result<Vec<Oid>> {
        let args = ["log", "--no-graph", "-r", revset, "-T", r#"self.commit_id() ++ "\n""#];
        Ok(self.blind(self.0.repo().root(), &args).text()?.lines().map(|id| Oid(id.into())).collect())
    }

    pub fn commit_of(&self, revset: &str) -> Result<Oid> {
        self.commits(revset)?.pop().ok_or_else(|| Error::NoTarget(revset.into()))
    }

    /// The children's changes that `jj log` shows.
    pub fn changes(&self) -> Result<Vec<Oid>> {
        self.commits(&format!("{}+", marked(BASE)))
    }

    pub fn add_workspace(&self, slot: &Slot) -> Result<()> {
        let _only_writer = self.0.turn()?;
        let args = ["workspace", "add", "--name", &slot.name, "--sparse-patterns=full", "-r", "root()"];
        // Without the flag jj would record the user's files. With it, jj makes the empty workspace
        // that is wanted here and then reports that it cannot fill it.
        let added = self.blind(&self.aside()?, &args).arg(&slot.root).run();
        if slot.root.join(".jj/working_copy/checkout").exists() { Ok(()) } else { added.map(drop) }
    }

    pub fn forget_workspace(&self, slot: &Slot, retire: bool) -> Result<()> {
        let _only_writer = self.0.turn()?;
        let commit = self.commit_of(&format!("{}@", quoted(&slot.name)))?;
        self.blind(&self.aside()?, &["workspace", "forget", &slot.name]).run()?;
        if retire { self.abandon(&commit) } else { Ok(()) }
    }

    /// Starts a change on the tree `base`, while `write_files` puts it in the slot and says
    /// whether ignored files came or went. Returns a commit of those files.
    pub fn begin(
        &self,
        slot: &Slot,
        base: &Oid,
        message: &str,
        seen: Option<Known>,
        write_files: impl FnOnce() -> Result<bool>,
    ) -> Result<Known> {
        let latest_file = self.0.path("scan/jj.json");
        let from_known = || {
            let _only_writer = self.0.turn()?;
            let latest = records::read::<Known>(&latest_file).ok().flatten();
            let known = [seen.clone(), latest].into_iter().flatten().find(|it| it.tree == *base);
            match (known, &seen) {
                (Some(known), Some(seen)) => {
                    self.stack(slot, &known.commit, &seen.commit, message).map(|()| Some(known))
                }
                _ => self.start(slot, "root()", BASE, seen.as_ref().map(|seen| &seen.commit)).map(|()| None),
            }
        };
        let (known, written) = together(from_known, write_files);
        let tracks_wrongly = written?;
        if let Some(known) = known.inspect_err(|_| drop(records::remove(&latest_file)))? {
            // Until it looks, jj tracks the ignored files that the last child's change had.
            if tracks_wrongly {
                self.record(slot, base)?;
            }
            return Ok(known);
        }
        let known = Known { commit: self.record(slot, base)?.commit, tree: base.clone() };
        let _only_writer = self.0.turn()?;
        self.start(slot, "@", message, None)?;
        records::write(&latest_file, &known).map(|()| known)
    }

    /// Has jj record the slot's files, which are the tree `files`.
    pub fn record(&self, slot: &Slot, files: &Oid) -> Result<Current> {
        let current = self.look(slot, &[])?;
        let missed = self.0.git()?.deltas(&current.commit, files)?;
        self.track_missed(slot, current, missed, &[])
    }

    /// Has jj record the files that it does not ignore.
    pub fn look(&self, slot: &Slot, provided: &[PathBuf]) -> Result<Current> {
        let _only_writer = self.0.turn()?;
        let look = || self.current(|args| self.seeing(slot, provided, args));
        look().or_else(|error| {
            let latest =
                || self.blind(&slot.root, &["op", "log", "--no-graph", "-n1", "-T", "self.id()"]).text();
            if sibling::rejoin(&slot.root, &error, latest)? { look() } else { Err(error) }
        })
    }

    /// Has jj record ignored files too. `missed` leads from `current` to the files that it should hold.
    pub fn track_missed(
        &self,
        slot: &Slot,
        current: Current,
        mut missed: Vec<Delta>,
        provided: &[PathBuf],
    ) -> Result<Current> {
        missed.retain(|delta| delta.old_mode == ABSENT && delta.mode != SUBMODULE);
        if missed.is_empty() {
            return Ok(current);
        }
        let _only_writer = self.0.turn()?;
        for some in missed.chunks(PATHS_PER_CALL) {
            let track = self.seeing(slot, provided, &["file", "track", "--include-ignored"]);
            some.iter().map(|delta| fileset(&delta.path)).fold(track, Call::arg).run()?;
        }
        self.current(|args| self.seeing(slot, provided, args))
    }

    /// Makes the slot's recorded files one described change on a copy of `base`, whatever commits
    /// the child made on the way.
    pub fn flatten(&self, slot: &Slot, current: Current, base: &Known, message: &str) -> Result<Current> {
        if let Some(parent) = &current.base
            && current.description == message.trim_end()
            && self.0.git()?.deltas(parent, &base.commit)?.is_empty()
        {
            return Ok(current);
        }
        let _only_writer = self.0.turn()?;
        self.stack(slot, &base.commit, &current.commit, message)?;
        self.abandon(&current.commit)?;
        self.current(|args| self.blind(&slot.root, args))
    }

    /// Makes a commit of `tree` on `parent`, which the slot holds, and leaves the slot above it.
    pub fn commit(&self, slot: &Slot, parent: &Oid, tree: &Oid, message: &str) -> Result<Oid> {
        for submodule in slot.files()?.submodules()? {
            // jj checks one out only where there is no directory, and never looks there again.
            records::remove(&slot.root.join(submodule))?;
            slot.spoil()?;
        }
        let copy = self.look(slot, &[])?.commit;
        let only_writer = self.0.turn()?;
        self.seeing(slot, &[], &["new", parent.as_str(), &format!("--message={message}")]).run()?;
        self.abandon(&copy)?;
        drop(only_writer);
        slot.files()?.reset(tree)?;
        let commit = self.record(slot, tree)?.commit;
        self.0.turn().and_then(|_only_writer| self.start(slot, "@", CHECK, None))?;
        let files = shown(self.0.git()?.deltas(&commit, tree)?.iter().map(|delta| &delta.path));
        if files.is_empty() { Ok(commit) } else { Err(Error::Unrecordable { files }) }
    }

    /// Moves the slot off its change.
    pub fn park(&self, slot: &Slot) -> Result<()> {
        let shared = format!("latest({} & empty())", marked(IDLE));
        let joined = self.blind(&slot.root, &["edit", &shared]).run();
        joined.map(drop).or_else(|_| self.start(slot, "root()", IDLE, None))
    }

    /// Abandons `commit` and the product's commits below it, except what the user has built on,
    /// is editing or has bookmarked.
    pub fn abandon(&self, commit: &Oid) -> Result<()> {
        let checked = format!("({commit} & description(substring:{}))-", quoted(CHECK));
        let bases = format!("{} | (root()+ & author_name(exact:{}))", marked(BASE), quoted(BASE_AUTHOR));
        let revset = format!("((({bases} | {checked}):: & ::{commit}) | ({} & empty()))", marked(IDLE));
        let used = format!("(visible_heads() ~ {revset}) | working_copies() | bookmarks() | tags()");
        let unused = format!("({revset} & ::visible_heads()) ~ ::({used})");
        self.blind(&self.aside()?, &["abandon", &unused]).run().map(drop)
    }

    /// Puts the slot on a new change with the files of `top`, over a new copy of `base`.
    fn stack(&self, slot: &Slot, base: &Oid, top: &Oid, message: &str) -> Result<()> {
        self.start(slot, "root()", BASE, Some(base))?;
        self.start(slot, "@", message, Some(top).filter(|top| *top != base))
    }

    fn start(&self, slot: &Slot, parent: &str, message: &str, files: Option<&Oid>) -> Result<()> {
        let new = self.blind(&slot.root, &["new", parent, &format!("--message={message}")]);
        if message == BASE { new.env("JJ_USER", BASE_AUTHOR) } else { new }.run()?;
        let restore = |from: &Oid| self.blind(&slot.root, &["restore", "--from", from.as_str()]).run();
        files.map(restore).transpose().map(drop)
    }

    fn current(&self, call: impl FnOnce(&[&str]) -> Call) -> Result<Current> {
        let template = format!(
            r#"self.commit_id() ++ "\n" ++ self.change_id().short(12) ++ "\n"
            ++ self.parents().map(|p| if(p.description().starts_with("{BASE}"), p.commit_id(), "-")).join(" ")
            ++ "\n" ++ self.description()"#
        );
        let text = call(&["log", "--no-graph", "-r", "@", "-T", &template]).text()?;
        let mut lines = text.splitn(4, '\n').map(String::from);
        let mut next = || lines.next().unwrap_or_default();
        let (commit, change, parents) = (Oid(next()), next(), next());
        let base = (!parents.contains([' ', '-'])).then_some(Oid(parents));
        Ok(Current { commit, change, base, description: next() })
    }
}

fn marked(description: &str) -> String {
    format!("(root()+ & description(substring:{}))", quoted(description))
}

fn fileset(path: &Path) -> String {
    format!("root:{}", quoted(&path.to_string_lossy()))
}

/// `text` as a string of jj's revset and fileset languages.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}
