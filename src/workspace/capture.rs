//! Turns a workspace into a change. The order of the steps makes a kill between any two harmless:
//! the lease goes only after the change's record is written, and the record names the lease.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;

use super::change::Stored;
use super::error::{At, shown};
use super::git::{ABSENT, Oid, call_in};
use super::install::Ending;
use super::jj::Current;
use super::lent::{Lease, Term};
use super::program::together;
use super::records::{self, Lock};
use super::slot::Slot;
use super::{Change, Error, Kind, Result, Workspace};
use crate::ids::ChangeId;

impl Workspace {
    /// Captures the child's edits and commits as one change, and gives the workspace back. If
    /// this fails the files stay, for another call or for [`Pool::recover`](super::Pool::recover).
    pub fn finish(&self) -> Result<Option<Change>> {
        let mut alive = self.alive.lock();
        self.lease()?;
        let _held = if alive.is_none() { Some(Lock::wait(&self.slot.lock_file())?) } else { None };
        let change = self.capture(&self.lease()?);
        let change = change
            .map_err(|error| Error::Capture { root: self.root().to_owned(), source: Box::new(error) })?;
        *alive = None;
        Ok(change)
    }

    fn capture(&self, lease: &Lease) -> Result<Option<Change>> {
        let pool = &self.slot.pool;
        let is_jj = pool.repo().kind() == Kind::Jj;
        let had_shell = lease.term != Term::Child || self.had_shell();
        let provided = if had_shell {
            [lease.submodules.clone(), self.provided()?].concat()
        } else {
            self.hide_inherited()?
        };
        let look = || lease.mirror.as_ref().and_then(|_| pool.jj().look(&self.slot, &provided).ok());

        // Without a shell there is no nested repository, the one thing that jj's scan would miss.
        let (seen, mut tree) = if had_shell || !is_jj {
            let (seen, tree) = together(look, || self.scan(lease));
            (seen, tree?)
        } else {
            let (seen, indexed) = together(look, || self.slot.files()?.tree());
            let adopted = seen.as_ref().and_then(|seen| self.adopt(lease, &indexed.ok()?, seen).ok());
            (seen, adopted.map_or_else(|| self.scan(lease), Ok)?)
        };
        let is_wanted = lease.term != Term::Disposable;
        if is_wanted {
            *self.notes.lock() = self.left_out(lease)?;
        }
        let mirrored = seen.and_then(|seen| self.mirror(lease, seen, &provided, &mut tree).ok()?);
        let earlier = lease.resumes.as_ref().and_then(|id| pool.unapplied(id).ok().filter(|it| it.id == *id));
        let (change, is_new) = match earlier {
            Some(same) if (&same.stored.base, &same.stored.result.tree) == (&lease.base, &tree) => {
                (Some(same), false)
            }
            _ => {
                let has_edits = tree != lease.base.tree && is_wanted;
                let change = has_edits.then(|| self.store(lease, &tree, mirrored.as_ref(), earlier.as_ref()));
                let change = change.transpose()?;
                earlier.and_then(|earlier| pool.discard(&earlier.id).ok());
                (change, has_edits)
            }
        };
        let released = match mirrored {
            Some(current) => self.slot.release_from_jj(current, tree, is_new, had_shell),
            None if is_jj => self.slot.destroy(true),
            None => self.slot.release(tree, None, had_shell),
        };
        if let Err(error) = released {
            tracing::warn!(%error, slot = self.slot.name, "the workspace is left for the next start");
        }
        Ok(change)
    }

    /// Gives the workspace back and keeps nothing, as when its work has landed.
    pub fn abandon(&self) -> Result<()> {
        records::write(
            &self.slot.lease_file(),
            &Lease { term: Term::Disposable, resumes: None, ..self.lease()? },
        )?;
        self.finish().map(drop)
    }

    /// What was brought in for an earlier child, if this one's file tools may have made it unignored.
    fn hide_inherited(&self) -> Result<Vec<PathBuf>> {
        let written = self.written.lock();
        if !written.iter().any(|path| path.ends_with(".gitignore")) {
            return Ok(Vec::new());
        }
        let mut inherited = self.provided()?;
        inherited.retain(|path| !written.iter().any(|own| own.starts_with(path)));
        self.slot.files()?.ignore(&inherited).map(|_| inherited)
    }

    /// The workspace's files, found from what jj has just recorded instead of by a second scan.
    fn adopt(&self, lease: &Lease, indexed: &Oid, seen: &Current) -> Result<Oid> {
        let files = self.slot.files()?;
        let mut deltas = files.git.deltas(indexed, &seen.commit)?;
        deltas.retain(|delta| !lease.submodules.contains(&delta.path));
        files.note(deltas.into_iter().map(|delta| delta.path))
    }

    /// Makes the workspace's files one jj change. Adds to `tree` the ignored files that jj
    /// tracks there. `None` if jj tracks `provided` files, which belong in no change.
    fn mirror(
        &self,
        lease: &Lease,
        seen: Current,
        provided: &[PathBuf],
        tree: &mut Oid,
    ) -> Result<Option<Current>> {
        let Some(base) = &lease.mirror else { return Ok(None) };
        let pool = &self.slot.pool;
        let deltas = pool.git()?.deltas(&seen.commit, tree)?;
        let added = deltas.iter().filter(|delta| delta.mode == ABSENT).map(|delta| delta.path.clone());
        let own = |path: &PathBuf| !provided.iter().any(|it| path.starts_with(it));
        let (forced, foreign): (Vec<_>, Vec<_>) = added.partition(own);
        if !forced.is_empty() {
            *tree = self.slot.files()?.note(forced)?;
        }
        if !foreign.is_empty() {
            return Ok(None);
        }
        let current = pool.jj().track_missed(&self.slot, seen, deltas, provided)?;
        pool.jj().flatten(&self.slot, current, base, &lease.owner.message()).map(Some)
    }

    /// The jj change for a workspace that jj no longer accepts, made again in another slot.
    fn mirror_elsewhere(&self, lease: &Lease, tree: &Oid) -> Result<Current> {
        let pool = &self.slot.pool;
        let (slot, _lock, _) = pool.prepare_slot(&lease.base, &lease.owner.message())?;
        let recorded = slot.files()?.reset(tree).and_then(|()| pool.jj().record(&slot, tree));
        let current = recorded.or_else(|error| slot.give_up(error))?;
        slot.release_from_jj(current.clone(), tree.clone(), true, false).map(|()| current)
    }

    fn store(
        &self,
        lease: &Lease,
        tree: &Oid,
        jj: Option<&Current>,
        earlier: Option<&Change>,
    ) -> Result<Change> {
        let pool = &self.slot.pool;
        let git = pool.git()?;
        let message = format!("{}\nLease: {}", lease.owner.message(), lease.id);
        let result = git.commit(tree, Some(&lease.base.id), &message, lease.since)?;
        let mut notes = self.notes();
        let jj = match jj {
            None if pool.repo().kind() == Kind::Jj => self
                .mirror_elsewhere(lease, tree)
                .map_err(|error| notes.push(format!("This is a git commit and no jj change. {error}")))
                .ok(),
            _ => jj.cloned(),
        };
        let id = ChangeId::from(jj.as_ref().map_or(&result.id.as_str()[..12], |jj| &jj.change));
        let paths = git.deltas(&lease.base.tree, tree)?.into_iter().map(|it| it.path).collect::<Vec<_>>();
        let ending = |path: &PathBuf| {
            Some((path.to_string_lossy().into_owned(), Ending::of_file(&self.root().join(path))?))
        };
        let endings = paths.iter().filter_map(ending).collect::<BTreeMap<_, _>>();
        let patch_file = pool.patch_of(&id);
        let diff = ["diff-tree", "-p", "--binary", "--find-renames", lease.base.tree.as_str(), tree.as_str()];
        git.call(&diff).stdout(File::create(&patch_file).at(&patch_file)?).run()?;
        git.call(&["update-ref", &format!("refs/rlm/{id}"), result.id.as_str()]).run()?;
        let replaces =
            earlier.iter().flat_map(|it| it.stored.replaces.iter().chain([&it.id])).cloned().collect();
        let change = Change {
            files: shown(paths),
            applied: false,
            run: lease.owner.run.clone(),
            child: lease.owner.child.clone(),
            description: lease.owner.summary(),
            created: humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string(),
            stored: Stored {
                base: lease.base.clone(),
                jj_commit: jj.map(|jj| jj.commit),
                lease: lease.id.clone(),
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

    /// Tells of edits that no change can hold, and keeps copies of them.
    fn left_out(&self, lease: &Lease) -> Result<Vec<String>> {
        let pool = &self.slot.pool;
        let written = self.written.lock().iter().cloned().collect::<Vec<_>>();
        let ignored = if written.is_empty() { written } else { self.slot.files()?.ignored(&written)? };
        let mut in_submodules = Vec::new();
        for submodule in &lease.submodules {
            let dir = self.root().join(submodule);
            if dir.join(".git").exists() {
                self.slot.spoil()?;
                let args = ["ls-files", "-z", "--modified", "--others", "--exclude-standard"];
                let edited = call_in(pool.repo(), &dir, &args).paths()?;
                in_submodules.extend(edited.iter().map(|path| submodule.join(path)));
                continue;
            }
            for entry in walkdir::WalkDir::new(&dir).into_iter().flatten() {
                let Ok(path) = entry.path().strip_prefix(self.root()) else { continue };
                if records::stamp(entry.path()) != records::stamp(&lease.source.join(path)) {
                    in_submodules.push(path.to_owned());
                }
            }
        }
        let kept = pool.path("kept").join(&lease.id);
        let mut notes = Vec::new();
        for (mut paths, why) in [(ignored, "ignored"), (in_submodules, "in a submodule")] {
            paths.retain(|path| fs::symlink_metadata(self.root().join(path)).is_ok_and(|it| it.is_file()));
            for path in &paths {
                records::create_parent(&kept.join(path))?;
                records::copy(&self.root().join(path), &kept.join(path))?;
            }
            if !paths.is_empty() {
                let names = shown(paths.iter().take(10)).join(", ");
                notes.push(format!("Left out as {why}: {names}. Copies are in {}.", kept.display()));
            }
        }
        Ok(notes)
    }
}

impl Slot {
    /// Moves off the jj change `current`, whose files are `tree`, and returns to the pool.
    fn release_from_jj(&self, current: Current, tree: Oid, keep: bool, had_shell: bool) -> Result<()> {
        let parked = self.pool.turn().and_then(|_only_writer| {
            self.pool.jj().park(self)?;
            if keep { Ok(()) } else { self.pool.jj().abandon(&current.commit) }
        });
        match parked {
            Ok(()) => self.release(tree, Some(current.commit), had_shell),
            Err(_) => self.destroy(!keep),
        }
    }
}
