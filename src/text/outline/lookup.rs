//! Finds a symbol by name and prints its source.
//!
//! A [`Query`] matches the end of a symbol's path, so `method`, `Type.method` and
//! `module::Type::method` all find the same one. [`Found`] gathers every match that fits.

use std::collections::BTreeSet;
use std::path::Path;

use super::directory::Directory;
use super::document::{Document, Symbol};
use super::naming::segments;
use super::{Error, MAX_OUTPUT};
use crate::text::split::cut;

/// For the locations of matches whose source no longer fits.
const MAX_LOCATIONS_BYTES: usize = 3000;
const KEYWORDS: [&str; 11] =
    ["class", "def", "enum", "fn", "func", "function", "impl", "interface", "struct", "trait", "type"];
const MAX_NEAR_NAMES: usize = 8;
/// How much of a directory is parsed only to suggest names.
const MAX_NEAR_BYTES: usize = 4 << 20;

pub(super) fn in_document(document: &Document, symbol: &str) -> Result<String, Error> {
    let (query, mut found) = (Query::new(symbol), Found::default());
    found.search(document, &query);
    found.finish(&document.name, &query, 0)
}

pub(super) fn in_directory(directory: &Directory, symbol: &str) -> Result<String, Error> {
    let (query, mut found, mut unread) = (Query::new(symbol), Found::default(), 0);
    for document in directory.documents(|name, text| query.may_be_in(name, text)) {
        match document {
            Ok(Some(document)) => found.search(&document, &query),
            Ok(None) => {}
            Err(_) => unread += 1,
        }
        if found.is_full() {
            break;
        }
    }
    if found.sources.is_empty() {
        let mut bytes = 0;
        for document in directory.documents(|name, text| !query.may_be_in(name, text)).flatten().flatten() {
            found.search(&document, &query);
            bytes += document.text.len();
            if bytes > MAX_NEAR_BYTES {
                break;
            }
        }
    }
    found.finish(&directory.name, &query, unread)
}

struct Query<'a> {
    typed: &'a str,
    path: Vec<String>,
}

impl<'a> Query<'a> {
    fn new(typed: &'a str) -> Self {
        // `class Name` means `Name`, but other words before a space belong to a heading or a test's title.
        let is_title = typed.split_once(' ').is_some_and(|(first, _)| {
            !KEYWORDS.contains(&first) && !first.ends_with("operator") && !first.contains(['<', '('])
        });
        Self {
            typed,
            path: if is_title { vec![typed.to_owned()] } else { segments(&typed.replace('#', ".")) },
        }
    }

    fn name(&self) -> &str {
        self.path.last().map_or("", String::as_str)
    }

    /// Whether the file has the words of the name and of its nearest qualifier. Most files do not, and
    /// need no parsing.
    fn may_be_in(&self, file: &str, text: &str) -> bool {
        let is_word = |char: char| char.is_alphanumeric() || char == '_';
        let has = |word: &str| {
            text.match_indices(word).any(|(at, _)| {
                !text[..at].ends_with(is_word) && !text[at + word.len()..].starts_with(is_word)
            })
        };
        let has_all = |name: &str| name.split(|char| !is_word(char)).filter(|word| !word.is_empty()).all(has);
        let qualifier = self.path.iter().rev().nth(1);
        has_all(self.name()) && qualifier.is_none_or(|name| file.contains(name) || has_all(name))
    }

    fn matches(&self, symbol: &Symbol, file: &str) -> bool {
        let title = symbol.path.last().map_or("", String::as_str);
        let is_heading = symbol.signature.starts_with('#')
            && symbol.signature.trim_start_matches('#').starts_with(' ')
            && symbol.signature.ends_with(title);
        if title == self.typed
            || (is_heading && title.eq_ignore_ascii_case(self.typed.trim_start_matches(['#', ' '])))
        {
            return true;
        }
        // What comes before the symbol's own path may name its module.
        let (module, own) = self.path.split_at(self.path.len().saturating_sub(symbol.path.len()));
        let names_file =
            |name: &String| Path::new(file).with_extension("").iter().any(|part| part == name.as_str());
        symbol.path.ends_with(own) && module.last().is_none_or(names_file)
    }

    /// How unlike the name is, unless it is too unlike to suggest.
    fn distance(&self, name: &str) -> Option<usize> {
        let plain = |name: &str| name.to_lowercase().replace('_', "");
        let (wanted, name) = (plain(self.name()), plain(name));
        let (gap, most) = (wanted.len().abs_diff(name.len()), (wanted.len() / 3).max(2));
        if name.contains(&wanted) || (name.len() * 2 > wanted.len() && wanted.contains(&name)) {
            return Some(gap);
        }
        let edits =
            (gap <= most).then(|| strsim::generic_levenshtein(&Vec::from(&*wanted), &Vec::from(&*name)));
        edits.filter(|&edits| edits <= most && edits < name.len())
    }
}

#[derive(Default)]
struct Found {
    sources: String,
    locations: String,
    near: BTreeSet<(usize, String)>,
}

impl Found {
    fn search(&mut self, document: &Document, query: &Query) {
        let mut shown_to = 0;
        for symbol in &document.symbols {
            if query.matches(symbol, &document.name) {
                // A constructor has the name of its class, and is already shown with it.
                if symbol.bytes.end > shown_to && !self.is_full() {
                    shown_to = symbol.bytes.end;
                    self.add(document, symbol);
                }
            } else if self.sources.is_empty()
                && let Some(distance) = symbol.path.last().and_then(|name| query.distance(name))
            {
                self.near.insert((distance, symbol.path[symbol.path.len().saturating_sub(2)..].join(".")));
            }
        }
    }

    fn add(&mut self, document: &Document, symbol: &Symbol) {
        let text = &document.text;
        let indented = text[..symbol.lead].trim_end_matches([' ', '\t']);
        let start =
            if indented.is_empty() || indented.ends_with('\n') { indented.len() } else { symbol.lead };
        let end = symbol.bytes.end + usize::from(text[symbol.bytes.end..].starts_with(';'));
        let source = text[start..end].trim_end();
        let location = format!("{}:{}", document.name, document.line_range(start..end));
        if !self.sources.is_empty() && self.sources.len() + location.len() + source.len() > MAX_OUTPUT {
            self.locations += &format!("  {location} {}\n", symbol.signature);
            return;
        }
        let shown = cut(source, MAX_OUTPUT).first().copied().unwrap_or_default();
        let gap = if self.sources.is_empty() { "" } else { "\n" };
        self.sources += &format!("{gap}{location}\n{}\n", shown.trim_end());
        if shown.len() < source.len() {
            let rest = document.line_range(start + shown.len()..end);
            self.sources +=
                &format!("[Lines {rest} left out for length; read them, or ask for one member]\n");
        }
    }

    fn is_full(&self) -> bool {
        self.locations.len() > MAX_LOCATIONS_BYTES
    }

    fn finish(self, name: &str, query: &Query, unread: usize) -> Result<String, Error> {
        let is_full = self.is_full();
        let Self { mut sources, locations, near } = self;
        if sources.is_empty() {
            let near = near.into_iter().take(MAX_NEAR_NAMES).map(|(_, name)| name).collect();
            return Err(Error::NoSymbol {
                name: name.to_owned(),
                symbol: query.typed.to_owned(),
                near,
                unread,
            });
        }
        if !locations.is_empty() {
            sources += &format!("\n[More matches, left out for length]\n{locations}");
        }
        if is_full {
            sources += "[The search stopped here; qualify the name or narrow the path]\n";
        }
        if unread > 0 {
            sources += &format!("[{unread} of the files could not be searched]\n");
        }
        Ok(sources)
    }
}
