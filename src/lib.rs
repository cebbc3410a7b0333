//! Lets the Pi coding agent call itself, under hard limits.
//!
//! Data flows one way. The two doors, `addon` (Pi) and `cli` (the shell), call the `supervisor`,
//! which uses the `ledger`, the `workspace` pool and the `store`. Nothing lower imports anything
//! higher.

pub mod addon;
pub mod cli;
pub mod doctor;
pub mod fault;
pub mod home;
pub mod host;
pub mod ids;
pub mod launcher;
pub mod ledger;
pub mod model;
pub mod money;
pub mod outline;
pub mod prompt;
pub mod reaper;
pub mod record;
pub mod reduce;
pub mod retention;
pub mod run;
pub mod schema;
pub mod scratch;
pub mod settings;
pub mod shell;
pub mod socket;
pub mod spend;
pub mod split;
pub mod store;
pub mod supervisor;
pub mod tasks;
pub mod text;
pub mod trace;
pub mod view;
pub mod workspace;
