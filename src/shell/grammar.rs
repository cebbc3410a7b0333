//! Runs tree-sitter's Bash grammar, and makes up for where it reads a line unlike the shell.

use std::borrow::Cow;
use std::ops::ControlFlow;

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use super::word::typed;

/// The parser reports progress every hundred steps. Error recovery can take very many.
const MAX_PROGRESS_REPORTS: usize = 20_000;

/// The tree, with the text that it refers to.
///
/// The grammar joins a line that starts with a backslash, such as `\rm x`, to the line before. Such
/// lines are indented and parsed again.
pub(super) fn tree(source: &str) -> Option<(Cow<'_, str>, Tree)> {
    let tree = parse(source)?;
    let mut indented = Cow::Borrowed(source);
    for (at, _) in source.rmatch_indices("\n\\") {
        let node = tree.root_node().descendant_for_byte_range(at, at + 1)?;
        if matches!(node.kind(), "word" | "command") && !source[..at].ends_with('\\') {
            indented.to_mut().insert(at + 1, ' ');
        }
    }
    let tree = if indented.len() == source.len() { tree } else { parse(&indented)? };
    Some((indented, tree))
}

fn parse(source: &str) -> Option<Tree> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar matches the library");
    let mut reports = 0;
    let mut progress = |_: &ParseState| {
        reports += 1;
        if reports > MAX_PROGRESS_REPORTS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let options = ParseOptions::new().progress_callback(&mut progress);
    parser.parse_with_options(
        &mut |at, _| source.as_bytes().get(at..).unwrap_or_default(),
        None,
        Some(options),
    )
}

/// Whether the grammar passed over more than blanks between the words of a command.
pub(super) fn skipped_text(words: &[Node], source: &str) -> bool {
    let is_blank = |gap: &str| gap.replace("\\\n", "").chars().all(|char| matches!(char, ' ' | '\t'));
    let gap = |pair: &[Node]| source.get(pair[0].end_byte()..pair[1].start_byte()).unwrap_or_default();
    words.iter().any(|&word| typed(word, source).starts_with('\n'))
        || words.windows(2).map(gap).any(|gap| !gap.contains(['<', '>']) && !is_blank(gap))
}

/// Whether the grammar took code for a comment, for the marker of a here-document or for a blank.
pub(super) fn hides_code(node: Node, source: &str) -> bool {
    let text = typed(node, source);
    match node.kind() {
        "comment" => {
            let before = source[..node.start_byte()].trim_end_matches("\\\n");
            before.ends_with("\\ ") || before.ends_with(|char| !" \t\n;&|()".contains(char))
        }
        "heredoc_start" => {
            let quoted = ['\'', '"'].iter().find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote));
            let marker = quoted.or(text.strip_prefix('\\')).unwrap_or(text);
            marker.contains([';', '&', '|', '<', '>', '\'', '"', '\\'])
        }
        "heredoc_end" => text.contains('`') || text.contains("$(") || !fills_its_line(node, source),
        "simple_expansion" => text.trim_start().contains(char::is_whitespace),
        "variable_assignment"
            if !text.starts_with(|char: char| char.is_ascii_alphabetic() || char == '_') =>
        {
            true
        }
        "herestring_redirect" | "file_redirect" | "variable_assignment" => {
            skipped_text(&node.children(&mut node.walk()).collect::<Vec<_>>(), source)
        }
        _ => false,
    }
}

/// The grammar ends a here-document at any line that begins with its marker, even after blanks.
fn fills_its_line(end: Node, source: &str) -> bool {
    let is_dashed = |all: Node| all.children(&mut all.walk()).any(|child| child.kind() == "<<-");
    let before = &source[..end.start_byte()];
    let before = if end.parent().is_some_and(is_dashed) { before.trim_end_matches('\t') } else { before };
    before.ends_with('\n') && source[end.end_byte()..].chars().next().is_none_or(|next| "\n)`".contains(next))
}

/// The index of the `close` that matches the `open` with which `text` begins.
pub(super) fn closing(text: &str, open: &str, close: char) -> Option<usize> {
    let (mut depth, mut quote) = (1, None);
    let mut chars = text.char_indices().skip(open.len());
    while let Some((at, char)) = chars.next() {
        match char {
            '\\' if quote != Some('\'') => drop(chars.next()),
            _ if quote.is_some() => quote = quote.filter(|&quote| quote != char),
            '\'' | '"' if close != '`' => quote = Some(char),
            _ if char == close && depth == 1 => return Some(at),
            _ if char == close => depth -= 1,
            _ if char != '$' && open.ends_with(char) => depth += 1,
            _ => {}
        }
    }
    None
}
