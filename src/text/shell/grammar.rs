//! Runs tree-sitter's Bash grammar, and makes up for where it reads a line unlike the shell.

use std::borrow::Cow;

use tree_sitter::{Node, Parser, Tree};

use super::word::typed;

/// The parser reports progress every hundred steps. Error recovery can take very many.
const MAX_PROGRESS_REPORTS: usize = 20_000;

/// The tree, with the text that it refers to.
///
/// The grammar reads `[ a > b ]` as a comparison, while to the shell `[` is a program and `>` a redirect.
/// So each such `[` is escaped. The grammar also joins a line that starts with a backslash, such as `\rm x`, to the line before. Such
/// lines are indented and parsed again.
pub(super) fn tree(source: &str) -> Option<(Cow<'_, str>, Tree)> {
    let escaped = insert((source.into(), parse(source)?), "[", '\\', |node, before| {
        node.kind() == "["
            && before.chars().next_back().is_none_or(|char| " \t\n;&|(`".contains(char))
            && node.parent().is_some_and(|parent| parent.kind() == "test_command" || parent.is_error())
    })?;
    insert(escaped, "\n\\", ' ', |node, before| {
        matches!(node.kind(), "word" | "command") && !before.ends_with('\\')
    })
}

/// Puts `added` before the last byte of each `needle` that `is_misread`, given its node and the text before it.
fn insert<'a>(
    (mut source, tree): (Cow<'a, str>, Tree),
    needle: &str,
    added: char,
    is_misread: impl Fn(Node, &str) -> bool,
) -> Option<(Cow<'a, str>, Tree)> {
    let (length, offsets) =
        (source.len(), source.rmatch_indices(needle).map(|(at, _)| at).collect::<Vec<_>>());
    for at in offsets {
        if is_misread(tree.root_node().descendant_for_byte_range(at, at + 1)?, &source[..at]) {
            source.to_mut().insert(at + needle.len() - 1, added);
        }
    }
    let tree = if source.len() == length { tree } else { parse(&source)? };
    Some((source, tree))
}

fn parse(source: &str) -> Option<Tree> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar matches the library");
    let mut reports = 0;
    crate::text::syntax_tree::parse(&mut parser, source.as_bytes(), || {
        reports += 1;
        reports > MAX_PROGRESS_REPORTS
    })
}

/// What the shell evaluates as arithmetic in this node. The grammar takes some `$((…))` for a subshell.
pub(super) fn arithmetic<'a>(node: Node, source: &'a str) -> Option<&'a str> {
    let text = typed(node, source).trim_start();
    match node.kind() {
        "arithmetic_expansion" => Some(text),
        "command_substitution" if text.starts_with("$((") => Some(text),
        "c_style_for_statement" => {
            let header = text.strip_prefix("for").unwrap_or(text).trim_start();
            Some(closing(header, "(", ')').map_or(header, |end| &header[..=end]))
        }
        _ => None,
    }
}

/// The `{name}` of a redirect such as `{name}>file`. The shell sets that variable, and the grammar takes
/// it for an argument.
pub(super) fn descriptor_variable<'a>(node: Node, source: &'a str) -> Option<&'a str> {
    let before = source.get(..node.start_byte()).filter(|_| node.kind().ends_with("_redirect"))?;
    let word = before.rsplit([' ', '\t', '\n', ';', '&', '|', '(']).next()?;
    (word.starts_with('{') && word.ends_with('}')).then_some(word)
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
