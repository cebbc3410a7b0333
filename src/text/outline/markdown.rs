//! The headings of a Markdown file, each with its section.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::document::Symbol;
use super::signature::shortened;

pub(super) fn headings(text: &str) -> Vec<Symbol> {
    let mut symbols: Vec<Symbol> = Vec::new();
    // The rank and index of each section that has not ended.
    let mut open: Vec<(usize, usize)> = Vec::new();
    let mut title: Option<String> = None;
    for (event, range) in Parser::new_ext(text, Options::ENABLE_YAML_STYLE_METADATA_BLOCKS).into_offset_iter()
    {
        match (event, &mut title) {
            (Event::Start(Tag::Heading { .. }), _) => title = Some(String::new()),
            (Event::Text(part) | Event::Code(part), Some(title)) => title.push_str(&part),
            (Event::SoftBreak | Event::HardBreak, Some(title)) => title.push(' '),
            (Event::End(TagEnd::Heading(rank)), title) => {
                let (rank, title) = (rank as usize, shortened(&title.take().unwrap_or_default()));
                while let Some((_, ended)) = open.pop_if(|(open, _)| *open >= rank) {
                    symbols[ended].bytes.end = range.start;
                }
                let mut path =
                    open.last().map(|&(_, parent)| symbols[parent].path.clone()).unwrap_or_default();
                let (signature, depth) = (format!("{} {title}", "#".repeat(rank)), open.len());
                path.push(title);
                open.push((rank, symbols.len()));
                let bytes = range.start..text.len();
                symbols.push(Symbol { path, signature, depth, level: depth, lead: bytes.start, bytes });
            }
            _ => {}
        }
    }
    symbols
}
