//! What people are shown.
//!
//! `view` turns records into lines of text, `session` gets those records from a running Pi and carries out the
//! user's actions, `trace` shows a recorded run, `transcript` reads Pi's session files, and `doctor` checks an
//! installation.

pub mod doctor;
pub mod session;
pub mod trace;
pub mod transcript;
pub mod view;
