//! Lets the Pi coding agent call itself, under hard limits.
//!
//! Data flows one way. The two doors, `addon` (Pi) and `cli` (the shell), call the `supervisor`,
//! which uses the `ledger`, the `workspace` pool and the `store`. Nothing lower imports anything
//! higher.

pub mod cli;
pub mod fault;
pub mod home;
pub mod ids;
pub mod outline;
pub mod reduce;
pub mod shell;
pub mod split;
pub mod text;
pub mod workspace;
