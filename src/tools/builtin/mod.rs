//! Pi's own file tools and shell, when an agent calls them: whether a command may run, where the call acts,
//! and what the agent reads of its output.

pub mod output;
pub mod placement;
pub mod rules;
