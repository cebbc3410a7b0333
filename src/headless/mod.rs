//! Starts and supervises Pis that nobody watches: `launcher` finds and starts one, `run` holds it to its
//! limits, and `tasks` gives each task such a run and lands its work.

pub mod launcher;
pub mod run;
pub mod tasks;
