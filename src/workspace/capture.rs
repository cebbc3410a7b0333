//! Turns a workspace into a change. The order of the steps makes a kill between any two harmless:
//! the lease goes only after the change's record is written, and the record names the lease.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;

use super::change::{LastWorkspace, Stored};
use super::error::{At, listed, shown};
use super::git::{Commit, LINK, Oid, call_in};
use super::install::LineEnding;
use super::lease::{Lease, LeaseKind};
use super::records::{self, Lock};
use super::scan::Scan;
use super::{Change, Error, Kind, Result, Workspace, os};
use crate::base::ids::ChangeId;

impl Workspace {
    /// Captures the child's edits and commits as one change, and gives the workspace back. If
    /// this fails the files stay, for another call or for [`Pool::recover`](super::Pool::recover).
    pub fn finish(&self) -> Result<Option<Change>> {
        let mut alive = self.alive.lock();
        let is_wanted = self.lease()?.term != LeaseKind::Disposable;
        let _held = if alive.is_none() { Some(Lock::wait(&self.slot.lock_file())?) } else { None };
        self.lease()?;
        let change = is_wanted.then(|| self.capture()).transpose();
        let change = change
            .map_err(|error| Error::Capture { root: self.root().to_owned(), source: Box::new(error) })?;
        if let Err(error) = self.slot.release() {
            tracing::warn!(%error, slot = self.slot.name, "the workspace is left for the next start");
        }
        (*alive, *self.snapshot.lock()) = (None, None);
        Ok(change.flatten())
    }

    /// Gives the workspace back and keeps nothing, as when its work has landed.
    pub fn abandon(&self) -> Result<()> {
        self.save(&Lease { term: LeaseKind::Disposable, resumes: None, ..self.lease()? })?;
        self.finish().map(drop)
    }

    /// The scan of what the child has made, and the commit that this is measured from.
    pub(super) fn result(&self) -> Result<(Scan, super::discards::Baseline)> {
        self.note_discards()?;
        let mut scan = self.scan()?;
        let baseline = self.baseline(&self.lease()?)?;
        scan.tree = self.point_links_at_checkout(&baseline.commit.tree, scan.tree)?;
        Ok((scan, baseline))
    }

    /// A link that the child made to its own workspace would dangle in the user's files.
    fn point_links_at_checkout(&self, base: &Oid, tree: Oid) -> Result<Oid> {
        if !self.had_shell() {
            return Ok(tree);
        }
        let (pool, mut links) = (&self.slot.pool, Vec::new());
        for mut delta in pool.git()?.deltas(base, &tree)?.into_iter().filter(|delta| delta.mode == LINK) {
            let target = fs::read_link(self.root().join(&delta.path)).unwrap_or_default();
            let Ok(inside) = target.strip_prefix(self.root()) else { continue };
            let users = pool.repo().users_checkout().root().join(inside);
            let store = pool.git()?.call(&["hash-object", "-w", "--stdin"]);
            delta.blob =
                Oid(store.input(users.components().as_path().as_os_str().as_encoded_bytes()).text()?);
            links.push(delta);
        }
        pool.git()?.edit_tree(&tree, &links)
    }

    fn capture(&self) -> Result<Option<Change>> {
        let (pool, (scan, baseline)) = (&self.slot.pool, self.result()?);
        let (lease, base, tree) = (self.lease()?, baseline.commit, &scan.tree);
        let notes = [baseline.notes, self.keep_left_out(&lease, &scan)?].concat();
        self.notes.lock().extend(notes);
        if lease.starts_from.as_ref() == Some(tree) {
            return Ok(None);
        }
        let earlier = lease.resumes.as_ref().and_then(|id| pool.unapplied(id).ok().filter(|it| it.id == *id));
        if let Some(same) = earlier.as_ref().filter(|it| it.stored.workspace_trees() == [&base.tree, tree]) {
            return Ok(Some(same.clone()));
        }
        let change =
            (*tree != base.tree).then(|| self.store(&lease, base, tree, earlier.as_ref())).transpose()?;
        earlier.and_then(|earlier| pool.discard(&earlier.id).ok());
        Ok(change)
    }

    /// Two commits on the user's HEAD: the touched files as the child found them, and as it left them.
    /// The parent's other uncommitted files are in neither.
    fn commits_to_publish(&self, lease: &Lease, base: &Oid, tree: &Oid) -> Result<[Commit; 2]> {
        let (git, head) = (self.slot.pool.git()?, lease.history().users_head);
        let head_tree = head.as_ref().map_or(git.empty_tree(), |head| head.tree.clone());
        let (found, left) = match head_tree == *base {
            true => (base.clone(), tree.clone()),
            false => {
                let found = git.edit_tree(&head_tree, &git.deltas(tree, base)?)?;
                let left = git.edit_tree(&found, &git.deltas(base, tree)?)?;
                (found, left)
            }
        };
        let parent = match head {
            Some(head) if head.tree == found => head,
            head => git.commit(
                &found,
                head.as_ref().map(|it| &it.id),
                "Uncommitted files of the parent",
                lease.since,
            )?,
        };
        let message = format!("{}\nLease: {}", lease.owner.message(), lease.id);
        Ok([git.commit(&left, Some(&parent.id), &message, lease.since)?, parent])
    }

    fn store(&self, lease: &Lease, base: Commit, tree: &Oid, earlier: Option<&Change>) -> Result<Change> {
        let (pool, history) = (&self.slot.pool, lease.history());
        let git = pool.git()?;
        let [result, parent] = self.commits_to_publish(lease, &base.tree, tree)?;
        git.publish(&result.id, history.users_head_id())?;
        let mut notes = self.notes();
        let jj = (pool.repo().kind() == Kind::Jj)
            .then(|| pool.jj().record_change(&base.tree, tree, &lease.owner.message()));
        let jj = jj.and_then(|it| {
            it.map_err(|error| notes.push(format!("This is a git commit and no jj change. {error}"))).ok()
        });
        let id = ChangeId::from(jj.as_ref().map_or(&result.id.as_str()[..12], |jj| &jj.change));
        let paths = git.deltas(&base.tree, tree)?.into_iter().map(|it| it.path).collect::<Vec<_>>();
        let ending = |path: &PathBuf| {
            Some((path.to_string_lossy().into_owned(), LineEnding::of_file(&self.root().join(path))?))
        };
        let endings = paths.iter().filter_map(ending).collect::<BTreeMap<_, _>>();
        let patch_file = pool.patch_of(&id);
        let diff = ["diff-tree", "-p", "--binary", "--find-renames", base.tree.as_str(), tree.as_str()];
        git.call(&diff).stdout(File::create(&patch_file).at(&patch_file)?).run()?;
        git.repository_call(&["update-ref", &format!("refs/rlm/{id}"), result.id.as_str()]).run()?;
        let replaces =
            earlier.iter().flat_map(|it| it.stored.replaces.iter().chain([&it.id])).cloned().collect();
        let large = lease.extra_files.large.clone();
        let change = Change {
            files: shown(paths),
            applied: false,
            run: lease.owner.run.clone(),
            child: lease.owner.child.clone(),
            description: lease.owner.summary(),
            created: humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string(),
            stored: Stored {
                base: parent,
                jj_commit: jj.as_ref().map(|jj| jj.commit.clone()),
                lease: lease.id.clone(),
                workspace: Some(LastWorkspace { base, tree: tree.clone(), history, large }),
                interrupted: None,
                applied: None,
                private: Vec::new(),
                result,
                endings,
                replaces,
            },
            id,
            patch_file,
            notes,
        };
        pool.save(&change).map(|()| change)
    }

    /// Tells of edits that no change can hold, and keeps those files.
    fn keep_left_out(&self, lease: &Lease, scan: &Scan) -> Result<Vec<String>> {
        let pool = &self.slot.pool;
        let written = self.written.lock().iter().cloned().collect::<Vec<_>>();
        let ignored = if written.is_empty() { written } else { self.files(lease)?.ignored(&written)? };
        let mut in_submodules = Vec::new();
        for submodule in &lease.submodules {
            let dir = self.root().join(submodule);
            if dir.join(".git").exists() {
                self.slot.forbid_reuse()?;
                let args = ["ls-files", "-z", "--modified", "--others", "--exclude-standard"];
                let edited = call_in(pool.repo(), &dir, &args).paths()?;
                in_submodules.extend(edited.iter().map(|path| submodule.join(path)));
                continue;
            }
            for entry in walkdir::WalkDir::new(&dir).into_iter().flatten() {
                let Ok(path) = entry.path().strip_prefix(self.root()) else { continue };
                if records::stamp(entry.path()) != records::stamp(&lease.extra_files.source.join(path)) {
                    in_submodules.push(path.to_owned());
                }
            }
        }
        let kept = pool.path("kept").join(&lease.id);
        let mut notes = Vec::new();
        let large = self.large_copies()?;
        for (mut paths, why) in [(ignored, "ignored"), (in_submodules, "in a submodule")] {
            paths.retain(|path| {
                fs::symlink_metadata(self.root().join(path)).is_ok_and(|it| it.is_file())
                    && !large.contains_key(path)
            });
            for path in &paths {
                records::create_parent(&kept.join(path))?;
                records::copy(&self.root().join(path), &kept.join(path))?;
            }
            if !paths.is_empty() {
                notes.push(format!(
                    "Left out as {why}: {}. Copies are in {}.",
                    listed(&paths),
                    kept.display()
                ));
            }
        }
        for path in &scan.unreadable {
            self.slot.forbid_reuse()?;
            let (own, copy) = (self.root().join(path), kept.join(path));
            own.is_dir().then(|| os::allow_removal(&own)).transpose().at(&own)?;
            records::create_parent(&copy)?;
            records::remove(&copy)?;
            // A second name keeps the file as it is, and lets a capture that fails later be repeated.
            fs::hard_link(&own, &copy).or_else(|_| fs::rename(&own, &copy)).at(&own)?;
        }
        if !scan.unreadable.is_empty() {
            let names = listed(&scan.unreadable);
            notes.push(format!(
                "Left out because git cannot store them: {names}. They are in {}.",
                kept.display()
            ));
        }
        if !scan.environments.is_empty() {
            notes.push(format!("Left out as Python environments: {}.", listed(&scan.environments)));
        }
        Ok(notes)
    }
}
