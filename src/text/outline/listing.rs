//! Prints outlines within the limit on output.
//!
//! What does not fit loses its innermost symbols first and its end only after that, and a closing
//! note says which.

use std::collections::BTreeMap;

use super::directory::Directory;
use super::document::Document;
use super::{Error, MAX_OUTPUT};
use crate::text::plural;

const MAX_LEFT_OUT_BYTES: usize = 3000;

pub(super) fn of_document(document: &Document) -> String {
    let deepest = document.symbols.iter().map(|symbol| symbol.level).max().unwrap_or(0);
    let fitting =
        (1..=deepest).rev().find(|&level| outline(document, level).len() <= MAX_OUTPUT).unwrap_or(0);
    // A lone class says little without its members, even if not all of them fit.
    let level =
        fitting + usize::from(fitting < deepest && outline(document, fitting).len() < MAX_OUTPUT / 20);
    let mut text = bounded(outline(document, level), MAX_OUTPUT);
    let hidden = document.symbols.iter().filter(|symbol| symbol.level > level).count();
    if hidden > 0 {
        let hidden = plural(hidden, "nested symbol");
        text += &format!("[{hidden} left out; ask for one by name, or for what encloses it]\n");
    }
    text
}

pub(super) fn of_directory(directory: &Directory) -> String {
    let (mut full, mut brief, mut shown) = (String::new(), String::new(), 0);
    for document in directory.documents(|_, _| true) {
        let print = |level| match &document {
            Ok(document) => document.as_ref().map(|it| outline(it, level)).unwrap_or_default(),
            Err(Error::Read { name, source }) => format!("Cannot read {name}: {source}\n"),
            Err(error) => format!("{error}\n"),
        };
        // One large file must not crowd out the others.
        let next = bounded(print(0), (MAX_OUTPUT / directory.files.len()).max(MAX_OUTPUT / 20) - 100);
        if brief.len() + next.len() > MAX_OUTPUT {
            break;
        }
        brief += &next;
        shown += 1;
        if full.len() <= MAX_OUTPUT {
            full += &print(usize::MAX);
        }
    }
    let mut text = if full.len() <= MAX_OUTPUT {
        full
    } else {
        brief + "[Nested symbols left out; outline one file to see them]\n"
    };
    if shown < directory.files.len() {
        text += &left_out(directory, shown);
    }
    if directory.others > 0 {
        let others = plural(directory.others, "other file");
        text += &format!("[{others} left out: unknown language, link or unreadable]\n");
    }
    text
}

fn left_out(directory: &Directory, shown: usize) -> String {
    let mut groups = BTreeMap::new();
    for file in &directory.files[shown..] {
        let top = file.relative.split_inclusive('/').next().unwrap_or_default();
        *groups.entry((!top.ends_with('/'), top)).or_insert(0) += 1;
    }
    let mut names = String::new();
    for ((is_file, top), count) in groups {
        if names.len() > MAX_LEFT_OUT_BYTES {
            names += " …";
            break;
        }
        names += &if is_file { format!(" {top}") } else { format!(" {top} ({count})") };
    }
    format!("[{} left out for length:{names}]\n", plural(directory.files.len() - shown, "file"))
}

fn outline(document: &Document, max_level: usize) -> String {
    let remark = match (document.has_errors, document.symbols.is_empty()) {
        (true, _) => "; some syntax was not understood, so symbols may be missing",
        (false, true) => "; no symbols",
        (false, false) => "",
    };
    let mut text = format!("{} ({}{remark})\n", document.name, plural(document.line_count(), "line"));
    for symbol in document.symbols.iter().filter(|symbol| symbol.level <= max_level) {
        let (indent, lines) = ("  ".repeat(symbol.depth + 1), document.line_range(symbol.bytes.clone()));
        text += &format!("{indent}{lines} {}\n", symbol.signature);
    }
    text
}

fn bounded(mut outline: String, max_bytes: usize) -> String {
    if outline.len() > max_bytes {
        let end = memchr::memrchr(b'\n', &outline.as_bytes()[..max_bytes]).map_or(0, |at| at + 1);
        let rest = outline.split_off(end).lines().count();
        outline += &format!("  [{} left out for length]\n", plural(rest, "later symbol"));
    }
    outline
}
