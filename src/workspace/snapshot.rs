//! What a child starts from. A [`Snapshot`] is a commit that no branch points to; [`Shared`] lets
//! siblings that ask at once share one scan.

use std::path::PathBuf;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

use super::git::{Commit, Oid};
use super::program::together;
use super::{Change, Pool, Result, Workspace};
use crate::ids::ChangeId;

/// Files frozen at one moment.
#[derive(Debug, Clone)]
pub struct Snapshot {
    /// What the child's change is measured against.
    pub(super) base: Commit,
    /// An unapplied change on `base` that the child goes on with.
    pub(super) resumes: Option<Box<Change>>,
    /// Where installed dependencies and other ignored files come from.
    pub(super) source: PathBuf,
}

impl Snapshot {
    pub fn commit(&self) -> &Oid {
        &self.base.id
    }
}

/// The latest snapshot of one directory, and when its scan began.
#[derive(Default)]
pub(super) struct Shared(Mutex<Option<(Instant, Snapshot)>>);

impl Shared {
    /// A scan that began after the call cannot miss an edit made before it, so it serves as well.
    pub fn take(&self, scan: impl FnOnce() -> Result<Snapshot>) -> Result<Snapshot> {
        let asked = Instant::now();
        let mut latest = self.0.lock();
        match &*latest {
            Some((began, snapshot)) if *began > asked => Ok(snapshot.clone()),
            _ => Ok(latest.insert((Instant::now(), scan()?)).1.clone()),
        }
    }
}

pub(super) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

impl Pool {
    /// The files as they are now, in a parent's workspace or else in the user's checkout.
    pub fn snapshot(&self, from: Option<&Workspace>) -> Result<Snapshot> {
        match from {
            Some(parent) => parent.snapshots.take(|| {
                let lease = parent.lease()?;
                self.freeze(parent.scan(&lease)?, Some(lease.base), parent.source_for_children())
            }),
            None => self.0.snapshots.take(|| {
                let git = self.git()?;
                let head = || if self.repo().has_git() { git.resolve("HEAD") } else { Ok(None) };
                let (head, tree) = together(head, || self.scan_checkout());
                self.freeze(tree?, head?, self.repo().root().to_owned())
            }),
        }
    }

    /// The files of an unapplied change. The change made from them holds both and replaces it.
    pub fn snapshot_of(&self, id: &ChangeId) -> Result<Snapshot> {
        let change = self.unapplied(id)?;
        let source = self.repo().root().to_owned();
        Ok(Snapshot { base: change.stored.base.clone(), resumes: Some(Box::new(change)), source })
    }

    fn freeze(&self, tree: Oid, head: Option<Commit>, source: PathBuf) -> Result<Snapshot> {
        let base = match head {
            Some(head) if head.tree == tree => head,
            _ => {
                let parent = head.as_ref().map(|head| &head.id);
                self.git()?.commit(&tree, parent, "Uncommitted files of the parent", now())?
            }
        };
        Ok(Snapshot { base, resumes: None, source })
    }
}
