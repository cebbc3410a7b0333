//! What people are shown: `view` words records as lines, `session` gets the records of a running Pi for
//! them and carries out the user's actions, `trace` shows a recorded run, and `doctor` checks an installation.

pub mod doctor;
pub mod session;
pub mod trace;
pub mod view;
