//! Starts and supervises Pi processes that run without a user: `launcher` finds and starts one, `run` enforces its
//! limits, and `tasks` gives each task such a run and lands its work.

pub mod launcher;
pub mod run;
pub mod tasks;
