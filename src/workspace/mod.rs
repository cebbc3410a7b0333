//! Isolated workspaces on jj and git.
//!
//! A [`Pool`] takes a [`Snapshot`] of a [`Repo`], lends a [`Workspace`] that holds those files, and
//! turns what a child did there into a [`Change`], which it can later apply.
//!
//! Files are kept as git trees, read through private index files, because every jj repository has a git
//! store too. So one piece of code scans, merges and installs, and no work depends on state that a
//! child or the user can rewrite. The user's repository learns only of changes and landed commits.
//!
//! Files are copied late. A child reads from the snapshot (`snapshot_files`). Its first write takes a
//! workspace that holds just the written files (`file_tools`). Its first command checks out the rest
//! (`fill`), with a repository of its own (`own_git`), the project's dependencies (`dependencies`, `python`,
//! `cargo`) and an [`Environment`] that leads to all of these (`shell`, `confinement`). When it ends,
//! `capture` makes its change, less what its git threw away (`discards`). `apply` merges a change into
//! files, `undo` takes it out again, and `landing` and `target` bring work onto a branch.
//!
//! Everything blocks, and may be called from many threads and processes at once. Records are files,
//! and liveness is a file lock, so a killed process has nothing to clean up.

mod apply;
mod capture;
mod cargo;
mod change;
mod checkout;
mod cleanup;
mod confinement;
mod dependencies;
mod discards;
mod environment;
mod error;
mod explain;
mod file_tools;
mod files;
mod fill;
mod git;
mod install;
mod jj;
mod landing;
mod lease;
mod left_out;
mod mirror;
#[cfg_attr(unix, path = "os_unix.rs")]
#[cfg_attr(windows, path = "os_windows.rs")]
mod os;
mod own_git;
mod own_jj;
mod paths;
mod pool;
mod program;
mod python;
mod records;
mod repo;
mod scan;
mod setup;
mod shell;
mod siblings;
mod slot;
mod snapshot;
mod snapshot_files;
mod target;
mod undo;
mod wrapper;

pub use change::Change;
pub use cleanup::{Leftover, LeftoverKind, cleanup_all};
pub use confinement::confinement_obstacle;
pub use environment::{ENTER, Environment};
pub use error::Error;
pub use git::Oid;
pub use landing::{Candidate, Edits, LandingLock};
pub use lease::{Owner, Workspace};
pub use pool::{Pool, PoolOptions};
pub use program::REDIRECTS;
pub use records::Lock;
pub use repo::{Kind, Repo};
pub use snapshot::Snapshot;
pub use wrapper::run_wrapped;

type Result<T, E = Error> = std::result::Result<T, E>;
