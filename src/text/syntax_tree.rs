//! Runs a tree-sitter parser that can be given up.

use std::ops::ControlFlow;

use tree_sitter::{ParseOptions, ParseState, Parser, Tree};

/// `None` once `must_stop`, which the parser calls every hundred steps, returns true.
pub fn parse(parser: &mut Parser, source: &[u8], mut must_stop: impl FnMut() -> bool) -> Option<Tree> {
    let mut progress =
        |_: &ParseState| if must_stop() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    let options = ParseOptions::new().progress_callback(&mut progress);
    parser.parse_with_options(&mut |at, _| source.get(at..).unwrap_or_default(), None, Some(options))
}
