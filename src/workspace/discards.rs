//! Tells what a child did from what its git commands did to the files around it.
//!
//! `git reset --hard`, `stash`, `checkout` and `clean` throw away the parent's uncommitted work, or
//! put another commit's files in place. That is no edit of the child's. So each file that such a command
//! changes is compared with both of its versions, the parent's and the commit's, and the child's change
//! is measured from the one that the file is closer to.
//!
//! The `wrapper` has the files looked at just before and after the command. One that does not pass the
//! wrapper shows in git's log before the next tool call, and then all that has changed is in question.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::error::listed;
use super::git::{Commit, Delta, Git, Oid};
use super::lease::Lease;
use super::program::fields;
use super::records::{self, Lock};
use super::{Result, Workspace, os};

/// The file that `GIT_TRACE2` names in the child's shell.
pub const COMMAND_LOG: &str = "git.log";

const GIT_DISCARDS: [&str; 9] =
    ["reset", "stash", "checkout", "switch", "restore", "clean", "read-tree", "checkout-index", "bisect"];
const JJ_DISCARDS: [&str; 10] =
    ["restore", "abandon", "edit", "undo", "redo", "op", "operation", "prev", "next", "new"];
/// Entries of HEAD's log that add the child's own work to where it stood.
const OWN_STEPS: [&str; 7] = ["commit", "merge", "pull", "cherry-pick", "revert", "rebase", "am"];

/// Whether a command may throw work away or, as `git apply` does, bring it back.
pub fn may_discard(program: &str, args: &[OsString]) -> bool {
    let names = if program == "jj" { &JJ_DISCARDS[..] } else { &GIT_DISCARDS };
    args.iter().any(|word| word == "apply" || names.iter().any(|name| word == name))
}

#[derive(Default, Serialize, Deserialize)]
struct DiscardState {
    /// How much has been dealt with, of the log of commands and of HEAD's log.
    bytes: [usize; 2],
    /// The parent's files, but for those that are measured from the commit's version.
    tree: Option<Oid>,
    /// The child's files when they were last looked at.
    files: Option<Oid>,
    /// Versions that were measured from the parent's when a command replaced them, as `git stash` does.
    replaced: HashSet<String>,
    /// The commit that the child has moved to.
    moved_to: Option<Oid>,
}

/// What the change is measured from, and what the parent should know of that.
pub struct Baseline {
    pub commit: Commit,
    pub notes: Vec<String>,
}

/// Commit hooks such as lint-staged put files aside, and bring them back.
fn has_discard([commands, moves]: [&str; 2]) -> bool {
    let runs = commands.split(" cmd_name ").skip(1).filter_map(|rest| rest.split_once(' '));
    let (in_hooks, others): (Vec<_>, Vec<_>) = runs.partition(|(_, callers)| callers.starts_with("(commit/"));
    others.iter().any(|(name, _)| GIT_DISCARDS.contains(name))
        || (in_hooks.is_empty() && (moves.contains("\treset: ") || moves.contains("\tcheckout: ")))
}

fn version(delta: &Delta) -> String {
    format!("{} {}", delta.blob, delta.path.display())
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
        if !self.slot.is_registered() {
            records::remove(&self.root().join(".git/logs/HEAD"))?;
        }
        records::remove_all([COMMAND_LOG, "discards.json"].map(|name| self.slot.state(name)))
    }

    /// Looks at what has happened since the last call. It must precede each tool call of the child.
    pub fn note_discards(&self) -> Result<()> {
        if self.had_shell() { self.examine(None) } else { Ok(()) }
    }

    /// Looks at the files before a command that may discard some, or after it `has_run`.
    pub(super) fn note_files(&self, has_run: bool) -> Result<()> {
        self.examine(Some(has_run))
    }

    fn examine(&self, has_run: Option<bool>) -> Result<()> {
        let record = self.slot.state("discards.json");
        records::create_parent(&record)?;
        let _only_one = Lock::wait(&record.with_extension("lock"))?;
        let (logs, mut examined) = (self.logs(), records::read::<DiscardState>(&record)?.unwrap_or_default());
        let new = [0, 1].map(|log| logs[log].get(examined.bytes[log]..).unwrap_or(&logs[log]));
        if has_run == Some(true) || has_discard(new) {
            self.judge_changed_files(&mut examined, &logs[1])?;
        } else if has_run.is_some() {
            examined.files = Some(self.scan()?.tree);
        } else if new == ["", ""] {
            return Ok(());
        }
        // A command that is still running has to be looked at again.
        if has_run.is_some() || new[0].matches(" start ").count() <= new[0].matches(" atexit ").count() {
            examined.bytes = logs.each_ref().map(String::len);
        }
        records::write(&record, &examined)
    }

    /// Decides from which version each file is measured that has changed since the last look.
    fn judge_changed_files(&self, examined: &mut DiscardState, head_log: &str) -> Result<()> {
        let (git, now, lease) = (self.slot.pool.git()?, self.scan()?.tree, self.lease()?);
        let parents = &lease.base.tree;
        let before = examined.files.replace(now.clone()).unwrap_or_else(|| parents.clone());
        let changed = git.deltas(&before, &now)?;
        if changed.is_empty() {
            return Ok(());
        }
        let (head, moved_to) = (lease.history().head, self.moved_to(&lease, head_log)?);
        let commits = moved_to.as_ref().or(head.as_ref()).map_or(git.empty_tree(), |it| it.tree.clone());
        let earlier = examined.tree.take().unwrap_or_else(|| parents.clone());
        let by_path = |deltas: Vec<Delta>| deltas.into_iter().map(|it| (it.path.clone(), it)).collect();
        let to_parents: HashMap<_, _> = by_path(git.deltas(&earlier, parents)?);
        let to_commits: HashMap<_, _> = by_path(git.deltas(&earlier, &commits)?);
        let (from_parents, from_commits) = (distances(git, parents, &now)?, distances(git, &commits, &now)?);
        let uncommitted = self.uncommitted_paths(&lease)?.into_iter().collect::<HashSet<_>>();
        let versions = changed.iter().filter_map(|delta| {
            let [commit, parent] = [&from_commits, &from_parents].map(|it| it.get(&delta.path).unwrap_or(&0));
            // In doubt, applying reports a conflict, and overwrites nothing.
            let is_commits = commit < parent || (commit == parent && uncommitted.contains(&delta.path));
            let is_back = examined.replaced.contains(&version(delta));
            if is_commits && !is_back { &to_commits } else { &to_parents }.get(&delta.path)
        });
        examined.tree = Some(git.edit_tree(&earlier, versions)?);
        let replaced = git.deltas(&now, &before)?.into_iter().filter(|it| !to_parents.contains_key(&it.path));
        examined.replaced.extend(replaced.map(|delta| version(&delta)));
        examined.moved_to = moved_to.filter(|it| Some(it) != head.as_ref()).map(|it| it.id);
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

    /// Puts back what the child's commands threw away, so that its files are what applying its change would give.
    /// Says whether there was any.
    pub fn restore_discarded(&self) -> Result<bool> {
        self.note_discards()?;
        let (pool, lease) = (&self.slot.pool, self.lease()?);
        let baseline = self.baseline(&lease)?.commit;
        if baseline.tree == lease.base.tree {
            return Ok(false);
        }
        let (git, now) = (pool.git()?, self.scan()?.tree);
        let own = git.commit(&now, Some(&baseline.id), "The child's edits", lease.since)?;
        let merged = git.merge(&baseline, &lease.base.tree, &own)?.tree;
        pool.target_files(Some(self))?.install(&now, &merged, &Default::default())?;
        self.forget_discards().map(|()| true)
    }

    pub(super) fn baseline(&self, lease: &Lease) -> Result<Baseline> {
        let examined = records::read::<DiscardState>(&self.slot.state("discards.json"))?.unwrap_or_default();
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
