//! Lets the Pi coding agent call itself, under hard limits.
//!
//! The modules below are layers. One imports only from those in later groups, which `tests/layers.rs`
//! checks. `docs/development/architecture.md` follows a call through them.

pub mod entry;

mod ui;

mod tools;

mod agents;
mod headless;

mod budget;
pub mod workspace;

mod store;

pub mod text;

pub mod base;
