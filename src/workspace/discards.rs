//! Tells what a child did from what its git commands did to the files around it.
//!
//! `git reset --hard`, `stash`, `checkout` and `clean` throw away the parent's uncommitted work, or
//! put another commit's files in place. That is no edit of the child's. So git logs each of its runs,
//! and after such a command every file in question is compared with both of its versions: the parent's
//! and the commit's. The child's change is measured from the one that the file is closer to.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::error::listed;
use super::git::{Commit, Git, Oid};
use super::lent::Lease;
use super::program::fields;
use super::records::{self, Stamp};
use super::{Result, Workspace, os};

/// The file that `GIT_TRACE2` names in the child's shell.
pub const COMMAND_LOG: &str = "git.log";

const GIT_DISCARDS: [&str; 9] =
    ["reset", "stash", "checkout", "switch", "restore", "clean", "read-tree", "checkout-index", "bisect"];
const JJ_DISCARDS: [&str; 9] =
    ["restore", "abandon", "edit", "undo", "redo", "op", "operation", "prev", "next"];
/// Entries of HEAD's log that add the child's own work to where it stood.
const OWN_STEPS: [&str; 7] = ["commit", "merge", "pull", "cherry-pick", "revert", "rebase", "am"];

/// The lines that stand in the log before and after a jj command, in git's form.
pub fn jj_log_line(args: &[OsString]) -> (String, String) {
    let leaves_for_another = args.first().is_some_and(|name| name == "new") && args.len() > 1;
    let discards = leaves_for_another || args.iter().any(|word| JJ_DISCARDS.iter().any(|name| word == name));
    (format!(" start jj\n{}", if discards { " cmd_name reset (jj)\n" } else { "" }), " atexit \n".into())
}

#[derive(Default, Serialize, Deserialize)]
struct Examined {
    /// How much has been dealt with, of the log of commands and of HEAD's log.
    bytes: [usize; 2],
    /// The parent's files, but for those that are measured from the commit's version.
    tree: Option<Oid>,
    /// The commit that the child has moved to.
    moved_to: Option<Oid>,
}

/// What the change is measured from, and what the parent should know of that.
pub struct Baseline {
    pub commit: Commit,
    pub notes: Vec<String>,
}

fn has_discard([commands, moves]: [&str; 2]) -> bool {
    let names = commands.split(" cmd_name ").skip(1).filter_map(|rest| rest.split(' ').next());
    names.into_iter().any(|name| GIT_DISCARDS.contains(&name))
        || moves.contains("\treset: ")
        || moves.contains("\tcheckout: ")
}

impl Workspace {
    fn logs(&self) -> [String; 2] {
        let read = |file| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned();
        [self.slot.state(COMMAND_LOG), self.root().join(".git/logs/HEAD")].map(read)
    }

    pub(super) fn has_run_discarding_command(&self) -> bool {
        has_discard(self.logs().each_ref().map(String::as_str))
    }

    /// Forgets all this, once the workspace has a new base.
    pub(super) fn forget_discards(&self) -> Result<()> {
        *self.uncommitted.lock() = None;
        if !self.slot.is_registered() {
            records::remove(&self.root().join(".git/logs/HEAD"))?;
        }
        [COMMAND_LOG, "discards.json"].iter().try_for_each(|name| records::remove(&self.slot.state(name)))
    }

    /// Looks at what has happened since the last call. It must precede each tool call of the child.
    pub fn note_discards(&self) -> Result<()> {
        let mut before = self.uncommitted.lock();
        if !self.had_shell() {
            return Ok(());
        }
        let (git, lease, record) = (self.slot.pool.git()?, self.lease()?, self.slot.state("discards.json"));
        let paths = match &*before {
            Some(before) => before.keys().cloned().collect(),
            None => self.uncommitted_paths(&lease)?,
        };
        let stamps =
            || paths.iter().map(|path| (path.clone(), records::stamp(&self.root().join(path)))).collect();
        // The stamps come first, so that the log has every command whose effect they show.
        let (mut now, logs): (HashMap<_, Stamp>, _) = (stamps(), self.logs());
        let mut examined = records::read::<Examined>(&record)?.unwrap_or_default();
        let new = [0, 1].map(|log| logs[log].get(examined.bytes[log]..).unwrap_or(&logs[log]));
        if has_discard(new) {
            now = stamps();
            let head = lease.history().head;
            let stands_on = self.moved_to(&lease, &logs[1])?;
            let commits = stands_on.as_ref().or(head.as_ref()).map_or(git.empty_tree(), |it| it.tree.clone());
            let mut versions = git.deltas(&lease.base.tree, &commits)?;
            if !versions.is_empty() {
                let (files, earlier) =
                    (self.scan()?.tree, examined.tree.as_ref().unwrap_or(&lease.base.tree));
                let earlier = git
                    .deltas(&lease.base.tree, earlier)?
                    .into_iter()
                    .map(|it| it.path)
                    .collect::<HashSet<_>>();
                let [from_commit, from_parent] =
                    [&commits, &lease.base.tree].map(|tree| distances(git, tree, &files));
                let (from_commit, from_parent) = (from_commit?, from_parent?);
                versions.retain(|delta| {
                    let [commit, parent] =
                        [&from_commit, &from_parent].map(|it| it.get(&delta.path).unwrap_or(&0));
                    match now.get(&delta.path) {
                        Some(stamp)
                            if before.as_ref().is_some_and(|it| it.get(&delta.path) == Some(stamp)) =>
                        {
                            earlier.contains(&delta.path)
                        }
                        // In doubt, applying reports a conflict, and overwrites nothing.
                        Some(_) => commit <= parent,
                        None => commit < parent,
                    }
                });
            }
            examined.tree = Some(git.edit_tree(&lease.base.tree, &versions)?);
            examined.moved_to =
                stands_on.filter(|it| Some(it) != head.as_ref() && !versions.is_empty()).map(|it| it.id);
        }
        // A command that is still running has to be looked at again.
        let is_at_rest = new[0].matches(" start ").count() <= new[0].matches(" atexit ").count();
        if new != ["", ""] {
            examined.bytes = if is_at_rest { logs.each_ref().map(String::len) } else { examined.bytes };
            records::create_parent(&record)?;
            records::write(&record, &examined)?;
        }
        *before = Some(now);
        Ok(())
    }

    fn uncommitted_paths(&self, lease: &Lease) -> Result<Vec<PathBuf>> {
        let git = self.slot.pool.git()?;
        let head = lease.history().head.map_or(git.empty_tree(), |head| head.tree);
        Ok(git.deltas(&head, &lease.base.tree)?.into_iter().map(|delta| delta.path).collect())
    }

    /// The newest commit that is not the child's own, at or below where it last checked out or reset to.
    fn moved_to(&self, lease: &Lease, head_log: &str) -> Result<Option<Commit>> {
        let moved = |line: &str| {
            let ((from, rest), (_, step)) = line.split_once(' ').zip(line.split_once('\t'))?;
            let to = rest.split(' ').next().filter(|to| *to != from)?;
            (!OWN_STEPS.iter().any(|own| step.starts_with(own))).then(|| to.to_owned())
        };
        let Some(last) = head_log.lines().rev().find_map(moved) else { return Ok(None) };
        let (git, history) = (self.slot.pool.git()?, lease.history());
        let refs = fs::read_to_string(self.slot.state("users-refs")).unwrap_or_default();
        let known = refs.lines().filter_map(|line| line.split(' ').next());
        let known = known.chain(history.head.as_ref().map(|head| head.id.as_str()));
        let input = format!("{last}\n{}", known.map(|id| format!("^{id}\n")).collect::<String>());
        let args =
            ["rev-list", "--first-parent", "--parents", "--ignore-missing", "--stdin", "--not", "--remotes"];
        let Ok(own) = self.slot.own_git(&args).input(input).text() else { return Ok(None) };
        let oldest_parent = |line: &str| line.split(' ').nth(1).map(String::from);
        let Some(found) = own.lines().last().map_or(Some(last), oldest_parent) else { return Ok(None) };
        if git.resolve(&found)?.is_none() {
            git.retain(|args| self.slot.own_git(args), &Oid(found.clone()), history.users_head_id())?;
        }
        git.resolve(&found)
    }

    pub(super) fn baseline(&self, lease: &Lease) -> Result<Baseline> {
        let examined = records::read::<Examined>(&self.slot.state("discards.json"))?.unwrap_or_default();
        let Some(tree) = examined.tree.filter(|tree| *tree != lease.base.tree) else {
            return Ok(Baseline { commit: lease.base.clone(), notes: Vec::new() });
        };
        let (git, uncommitted) = (self.slot.pool.git()?, self.uncommitted_paths(lease)?);
        let mut lost =
            git.deltas(&lease.base.tree, &tree)?.into_iter().map(|delta| delta.path).collect::<Vec<_>>();
        lost.retain(|path| uncommitted.contains(path));
        let threw_away = (!lost.is_empty()).then(|| {
            format!(
                "The child's git or jj commands threw away uncommitted work in its own copy of: {}. That loss is no \
                 part of the change, and your files keep that work.",
                listed(&lost)
            )
        });
        let moved = examined.moved_to.map(|id| {
            format!("The child moved to commit {id:.12}. Its change holds only the edits that it made there.")
        });
        let commit =
            git.commit(&tree, Some(&lease.base.id), "The files that the child worked on", lease.since)?;
        Ok(Baseline { commit, notes: threw_away.into_iter().chain(moved).collect() })
    }
}

/// How many lines differ in each file that differs.
fn distances(git: &Git, from: &Oid, to: &Oid) -> Result<HashMap<PathBuf, u64>> {
    let output = git
        .call(&["diff-tree", "-r", "-z", "--numstat", "--no-renames", from.as_str(), to.as_str()])
        .run()?;
    let distance = |line: &[u8]| {
        let mut parts = line.splitn(3, |byte| *byte == b'\t');
        let mut count = || Some(str::from_utf8(parts.next()?).ok()?.parse().unwrap_or(u64::from(u32::MAX)));
        let lines = 1 + count()? + count()?;
        Some((os::path_from(parts.next()?), lines))
    };
    Ok(fields(&output).filter_map(distance).collect())
}
