//! Reads shell command lines, and decides whether they may run.
//!
//! [`parse`] turns a line into a [`Line`]: the flat list of every simple [`Command`] that it would
//! run, however deeply nested, because each question about a line is a question about those. Three
//! checks build on it: the user's [`Rules`], [`check_isolated`] for a child with a workspace, and
//! [`check_read_only`] for a child without one. They prevent accidents; they are not a sandbox.

mod arguments;
mod git;
mod grammar;
mod isolated;
mod jj;
mod line;
mod pattern;
mod read_only;
mod refusal;
mod rules;
mod runners;
mod syntax;
mod word;
mod wrappers;

pub use isolated::{Confinement, check_isolated};
pub use line::{Command, Line, Output, Redirect, RedirectKind};
pub use read_only::check_read_only;
pub use refusal::Refusal;
pub use rules::{Error, Rules, Verdict};
pub use syntax::parse;
pub use word::Word;
pub use wrappers::only_wraps;
