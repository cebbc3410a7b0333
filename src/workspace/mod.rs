//! Isolated workspaces on jj and git.
//!
//! A [`Pool`] takes a [`Snapshot`] of a [`Repo`], lends a [`Workspace`] that holds those files, and
//! turns what a child did there into a [`Change`], which it can later apply.
//!
//! Both back ends keep files as git trees, read through private index files, because every jj
//! repository has a git store. So one piece of code scans, merges and installs, and no work depends
//! on state that a child or the user can rewrite. A back end adds only what the user and the child
//! see: `worktree` makes a directory a git worktree, and `jj` makes it a jj workspace and mirrors
//! each change as a jj change.
//!
//! Everything blocks, and may be called from many threads and processes at once. Records are files,
//! and liveness is a file lock, so a killed process needs no farewell.

mod apply;
mod capture;
mod change;
mod checkout;
mod error;
mod files;
mod git;
mod install;
mod jj;
mod landing;
mod lent;
#[cfg_attr(unix, path = "os_unix.rs")]
#[cfg_attr(windows, path = "os_windows.rs")]
mod os;
mod paths;
mod pool;
mod program;
mod provide;
mod records;
mod repo;
mod sibling;
mod slot;
mod snapshot;
mod target;
mod turns;
mod upkeep;
mod worktree;

pub use change::Change;
pub use error::Error;
pub use git::Oid;
pub use landing::{Candidate, Edits, Landings};
pub use lent::{Owner, Workspace};
pub use pool::{Pool, PoolOptions};
pub use records::Lock;
pub use repo::{Kind, Repo};
pub use snapshot::Snapshot;
pub use turns::{TURN, run_jj};
pub use upkeep::{Leftover, LeftoverKind, cleanup_all};

type Result<T, E = Error> = std::result::Result<T, E>;
