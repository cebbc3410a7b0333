//! A [`Change`] is what one child did: a commit under `refs/rlm/`, a patch and a record. These stay
//! until it is applied or discarded.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::error::At;
use super::git::{Commit, Oid};
use super::install::LineEnding;
use super::snapshot::History;
use super::{Error, Kind, Pool, Result, records};
use crate::base::ids::{ChangeId, OwnerId, RunId};
use crate::base::record::ChangeRef;

#[derive(Debug, Clone, Serialize)]
pub struct Change {
    /// A jj change id, or the start of a git commit id.
    pub id: ChangeId,
    /// Relative to the top of the checkout. A renamed file is here under both names.
    pub files: Vec<String>,
    pub patch_file: PathBuf,
    pub applied: bool,
    pub run: RunId,
    pub child: OwnerId,
    pub description: String,
    /// When it was captured, in RFC 3339.
    pub created: String,
    /// What the user should know about it, in full sentences.
    pub notes: Vec<String>,
    #[serde(skip)]
    pub(super) stored: Stored,
}

impl From<&Change> for ChangeRef {
    fn from(change: &Change) -> Self {
        Self {
            id: change.id.clone(),
            files: change.files.clone(),
            patch_file: change.patch_file.clone(),
            applied: change.applied,
        }
    }
}

/// The part of a change's record that only the pool reads.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Stored {
    /// These two are in the user's repository, and differ by what the child did.
    pub base: Commit,
    pub result: Commit,
    /// Where a resumed child goes on. In format 1, `base` and `result` hold all of those files.
    #[serde(default)]
    pub workspace: Option<LastWorkspace>,
    /// The user's files before and after an apply that was cut short and could not be completed, or whose undo was.
    #[serde(default)]
    pub interrupted: Option<[Oid; 2]>,
    /// The files before and after it was applied.
    #[serde(default)]
    pub applied: Option<[Oid; 2]>,
    /// Those of its files that only their owner could read before it was applied, which git does not record.
    #[serde(default)]
    pub private: Vec<PathBuf>,
    pub jj_commit: Option<Oid>,
    pub lease: String,
    /// How the child ended the lines of each text file, which git may have converted.
    pub endings: BTreeMap<String, LineEnding>,
    /// The ids it had before its child was resumed.
    pub replaces: Vec<ChangeId>,
}

/// All the files of a child at its start and at its end, in the pool's own store.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct LastWorkspace {
    pub base: Commit,
    pub tree: Oid,
    pub history: History,
    pub large: Vec<String>,
}

impl Stored {
    pub fn workspace_trees(&self) -> [&Oid; 2] {
        self.workspace.as_ref().map_or([&self.base.tree, &self.result.tree], |it| [&it.base.tree, &it.tree])
    }
}

impl Change {
    pub(super) fn touches(&self, path: &Path) -> bool {
        self.files.iter().any(|file| path == Path::new(file))
    }
}

#[derive(Deserialize)]
struct PublicFields {
    id: ChangeId,
    files: Vec<String>,
    run: RunId,
    child: OwnerId,
    description: String,
    created: String,
    notes: Vec<String>,
}

impl Pool {
    /// Every change of this checkout, oldest first.
    pub fn changes(&self) -> Result<Vec<Change>> {
        self.notice_squashed();
        self.recorded()
    }

    /// The change that `name` means: its id, an id it had, its child's id, or the start of its id.
    pub fn change(&self, name: &str) -> Result<Change> {
        if name.bytes().all(|byte| byte.is_ascii_alphanumeric())
            && let Some(change) = self.load(name, false)?.or(self.load(name, true)?)
        {
            return Ok(change);
        }
        let mut found = self.recorded()?;
        found.retain(|change| {
            (!name.is_empty() && change.id.as_str().starts_with(name))
                || change.child.as_str() == name
                || change.stored.replaces.iter().any(|id| id.as_str() == name)
        });
        if found.len() > 1 {
            let ids = found.iter().map(|change| change.id.to_string()).collect();
            return Err(Error::Ambiguous { name: name.into(), ids });
        }
        found.pop().ok_or_else(|| Error::NoChange(name.into()))
    }

    /// The change as a patch for `git apply`. The `patch_file` has the exact bytes.
    pub fn diff(&self, id: &ChangeId) -> Result<String> {
        let patch = self.change(id.as_str())?.patch_file;
        crate::text::read(&patch).at(&patch)
    }

    /// Deletes an unapplied change for good.
    pub fn discard(&self, id: &ChangeId) -> Result<Change> {
        let _only_one = self.lock("apply")?;
        let change = self.unapplied(id)?;
        records::remove(&self.record_of(change.id.as_str(), false))?;
        self.unpublish(&change);
        records::remove(&change.patch_file).map(|()| change)
    }

    pub(super) fn unapplied(&self, id: &ChangeId) -> Result<Change> {
        let change = self.change(id.as_str())?;
        if change.applied {
            Err(Error::Applied { id: change.id, patch_file: change.patch_file })
        } else {
            Ok(change)
        }
    }

    pub(super) fn save(&self, change: &Change) -> Result<()> {
        records::write(&self.record_of(change.id.as_str(), false), &(change, &change.stored))
    }

    pub(super) fn mark_applied(&self, change: Change) -> Result<Change> {
        let [from, to] = [false, true].map(|applied| self.record_of(change.id.as_str(), applied));
        fs::rename(&from, &to).at(&from)?;
        self.unpublish(&change);
        Ok(Change { applied: true, ..change })
    }

    /// jj has abandoned its commit, so it comes back as a git commit alone.
    pub(super) fn mark_unapplied(&self, mut change: Change) -> Result<Change> {
        let [unapplied, applied] = [false, true].map(|applied| self.record_of(change.id.as_str(), applied));
        let name = format!("refs/rlm/{}", change.id);
        self.git()?.repository_call(&["update-ref", &name, change.stored.result.id.as_str()]).run()?;
        (change.applied, change.stored.jj_commit) = (false, None);
        records::write(&applied, &(&change, &change.stored))?;
        fs::rename(&applied, &unapplied).at(&applied).map(|()| change)
    }

    /// Moves an unapplied change here from the pool of one of this checkout's workspaces.
    pub(super) fn take_over(&self, from: &Self, change: &Change) -> Result<()> {
        let (git, theirs, mut change) = (self.git()?, from.git()?, change.clone());
        let Stored { base, result, workspace, .. } = &mut change.stored;
        let head = History::read(|args| git.call(args))?;
        git.retain(|args| theirs.call(args), &result.id, head.users_head_id())?;
        git.publish(&result.id, head.users_head_id())?;
        git.repository_call(&["update-ref", &format!("refs/rlm/{}", change.id), result.id.as_str()]).run()?;
        *workspace = None;
        let (trees, message) = (
            [base.tree.clone(), result.tree.clone()],
            format!("rlm {}: {}", change.child, change.description),
        );
        let is_new_to_jj = self.repo().kind() == Kind::Jj && change.stored.jj_commit.is_none();
        let (old_id, old_patch) = (change.id.clone(), change.patch_file.clone());
        let recording =
            is_new_to_jj.then(|| self.jj().record_change(&trees[0], &trees[1], &message).ok()).flatten();
        if let Some(recording) = &recording {
            let renamed = format!(
                "create refs/rlm/{} {}\ndelete refs/rlm/{old_id}\n",
                recording.change, change.stored.result.id
            );
            git.repository_call(&["update-ref", "--stdin"]).input(renamed).run()?;
            change.stored.replaces.push(std::mem::replace(&mut change.id, recording.change.as_str().into()));
            change.stored.jj_commit = Some(recording.commit.clone());
        }
        change.patch_file = self.patch_of(&change.id);
        records::copy(&old_patch, &change.patch_file)?;
        self.save(&change)?;
        records::remove(&from.record_of(old_id.as_str(), false))?;
        records::remove(&old_patch)
    }

    pub(super) fn patch_of(&self, id: &ChangeId) -> PathBuf {
        self.path(format!("patches/{id}.patch"))
    }

    pub(super) fn recorded(&self) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for (dir, applied) in [("changes", false), ("applied", true)] {
            for path in records::list(&self.path(dir))? {
                if let Some(id) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".json")) {
                    changes.extend(self.load(id, applied)?);
                }
            }
        }
        changes.sort_by(|one, other| one.created.cmp(&other.created));
        Ok(changes)
    }

    fn record_of(&self, id: &str, applied: bool) -> PathBuf {
        self.path(format!("{}/{id}.json", if applied { "applied" } else { "changes" }))
    }

    fn load(&self, id: &str, applied: bool) -> Result<Option<Change>> {
        let record = records::read::<(PublicFields, Stored)>(&self.record_of(id, applied))?;
        Ok(record.map(|(PublicFields { id, files, run, child, description, created, notes }, stored)| {
            let patch_file = self.patch_of(&id);
            Change { id, files, patch_file, applied, run, child, description, created, notes, stored }
        }))
    }

    /// Takes a change out of the repository. Failing to leaves only clutter.
    fn unpublish(&self, change: &Change) {
        let unpublish = || {
            self.git()?.repository_call(&["update-ref", "-d", &format!("refs/rlm/{}", change.id)]).run()?;
            let Some(commit) = &change.stored.jj_commit else { return Ok(()) };
            let _only_writer = self.jj().lock()?;
            self.jj().abandon(commit)
        };
        if let Err(error) = unpublish() {
            tracing::warn!(%error, change = %change.id, "the change stays in the repository");
        }
    }

    /// Marks as applied the changes that have left `jj log` and whose edits are in the user's files.
    fn notice_squashed(&self) {
        let notice = || -> Result<()> {
            let mut gone = self.recorded()?;
            gone.retain(|change| !change.applied && change.stored.jj_commit.is_some());
            if gone.is_empty() {
                return Ok(());
            }
            let visible = self.jj().changes()?;
            gone.retain(|change| !change.stored.jj_commit.as_ref().is_some_and(|it| visible.contains(it)));
            if gone.is_empty() {
                return Ok(());
            }
            let _only_one = self.lock("apply")?;
            let files = self.checkout_tree(|path| gone.iter().any(|change| change.touches(path)))?;
            for change in gone {
                let merge = self.git()?.merge(&change.stored.base, &files, &change.stored.result)?;
                if merge.clean().is_ok_and(|merged| merged == files) {
                    self.mark_applied(change)?;
                }
            }
            Ok(())
        };
        if let Err(error) = notice() {
            tracing::debug!(%error, "jj cannot say which changes were squashed");
        }
    }
}
