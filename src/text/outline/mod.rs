//! Outlines of source files, and the source of one symbol.
//!
//! A `Document` is a file's text with its flat list of `Symbol`s, found by tree-sitter in `code` or
//! from headings in `markdown`. `listing` prints documents and `lookup` searches them, both within
//! one limit on the output. Grammars are static tables, so nothing is loaded until a file is parsed.

mod code;
mod directory;
mod document;
mod error;
mod language;
mod listing;
mod lookup;
mod macros;
mod markdown;
mod naming;
mod signature;

use std::path::Path;

use directory::{Directory, Gate};
use document::Document;
pub use error::Error;

/// What a result may hold, besides the closing notes on what was left out.
const MAX_OUTPUT: usize = 45_000;

/// The outline of a file or directory, or the source of `symbol` in it. The result and the errors
/// call the path `shown_as`.
pub fn read(path: &Path, shown_as: &str, symbol: Option<&str>) -> Result<String, Error> {
    read_gated(path, shown_as, symbol, Box::new(|_| Ok(())))
}

/// As [`read`], leaving out the files of a directory that `gate` refuses.
pub(crate) fn read_gated(
    path: &Path,
    shown_as: &str,
    symbol: Option<&str>,
    gate: Gate,
) -> Result<String, Error> {
    let symbol = symbol.map(str::trim).filter(|symbol| !symbol.is_empty());
    if path.is_dir() {
        let directory = Directory::list(path, shown_as, gate)?;
        return match symbol {
            Some(symbol) => lookup::in_directory(&directory, symbol),
            None => Ok(listing::of_directory(&directory)),
        };
    }
    let document = Document::parse(path, shown_as, document::load(path, shown_as)?)?;
    match symbol {
        Some(symbol) => lookup::in_document(&document, symbol),
        None => Ok(listing::of_document(&document)),
    }
}
