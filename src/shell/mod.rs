//! Reads shell command lines.
//!
//! [`parse`] turns a line into a [`Line`]: the flat list of every simple [`Command`] that it would
//! run, however deeply nested, because each question about a line is a question about those.

mod line;
mod syntax;
mod word;
mod wrappers;

pub use line::{Command, Line, Output, Redirect, RedirectKind};
pub use syntax::parse;
pub use word::Word;
