//! Runs the tree of children for one Pi session.
//!
//! Every agent, the top one too, is a [`Node`] of the `tree`. What a call may spend, and for how long, is
//! its [`Scope`], which only narrows on the way down. A [`Child`] runs its conversation through the
//! [`Host`], which is Pi. Its requests pass the `meter`, its files are chosen by `isolation`, and messages
//! reach it through its node's `inbox`. The [`Supervisor`] holds the parts that all agents share.

mod check;
mod child;
mod config;
mod context;
mod definitions;
mod first_message;
mod host;
mod inbox;
mod isolation;
mod labels;
mod meter;
mod node;
mod opening;
mod outcome;
mod recorder;
mod shells;
mod stall;
mod supervisor;
mod system_prompt;
mod template;
mod tool_set;
mod tree;

pub use self::check::Race;
pub use self::child::{Child, ChildSpec, Inherited, headline, task_bytes};
pub use self::config::{Config, Session};
pub use self::context::{Context, ContextCopies, INLINE_BYTES};
pub use self::definitions::Definition;
pub use self::first_message::quoted;
pub use self::host::*;
pub use self::inbox::Inbox;
pub use self::isolation::View;
#[cfg(test)]
pub use self::meter::*;
pub use self::node::{Node, Scope};
pub use self::outcome::{Attempts, Failure, MOST_SHARE, MapResult, Outcome, describe_change, share_of};
use self::recorder::Recorder;
pub use self::shells::ShellCall;
pub use self::stall::after_turn;
pub use self::supervisor::Supervisor;
pub use self::system_prompt::{TOOLLESS_PROMPT, child_prompt, top_section};
pub use self::tool_set::{SEARCH, ToolSet, ToolSetInputs, unconfinable};
pub use self::tree::{Finished, Job};
#[cfg(test)]
pub use self::{check::CheckRun, definitions::DefinitionFile, stall::ToolCallEnd};

/// The name of the agent that the user talks to.
pub const TOP: &str = "top";
