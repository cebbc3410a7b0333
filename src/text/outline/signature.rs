//! Turns the head of a definition into one line.

use std::ops::Range;

use tree_sitter::Node;

const MAX_CHARS: usize = 300;
/// Of a value, whose name and type matter more than its content.
const MAX_VALUE_CHARS: usize = 120;

/// The text of `node` within `range`, without the nodes that `is_noise` and without member lists.
pub(super) fn signature(
    node: Node,
    range: Range<usize>,
    text: &str,
    is_noise: impl Fn(Node) -> bool,
) -> String {
    let (mut kept, mut at) = (String::new(), range.start);
    let mut cursor = node.walk();
    'walk: while cursor.node().start_byte() < range.end.min(at + 8 * MAX_CHARS) {
        let inner = cursor.node();
        let is_list = matches!(inner.kind(), "field_declaration_list" | "enumerator_list");
        if is_list || is_noise(inner) {
            kept.extend([
                text.get(at..inner.start_byte()).unwrap_or_default(),
                if is_list { "{…}" } else { "" },
            ]);
            at = at.max(inner.end_byte());
        } else if cursor.goto_first_child() {
            continue;
        }
        while !cursor.goto_next_sibling() {
            if !cursor.goto_parent() {
                break 'walk;
            }
        }
    }
    kept.push_str(
        text.get(at..text.floor_char_boundary(range.end.min(at + 8 * MAX_CHARS))).unwrap_or_default(),
    );
    let line = kept.split_whitespace().collect::<Vec<_>>().join(" ");
    let line = line.replace("( ", "(").replace(", )", ")").replace(" )", ")");
    shortened(line.trim_end_matches([':', ';', ',', ' ', '\\']))
}

/// Where the signature of a value ends: with the line on which its name stands.
pub(super) fn value_end(node: Node, text: &str) -> usize {
    let head = ["name", "declarator"].into_iter().find_map(|field| node.child_by_field_name(field));
    let start = text.floor_char_boundary(head.unwrap_or(node).start_byte());
    let end = text.floor_char_boundary(node.end_byte().min(start + MAX_VALUE_CHARS));
    text[start..end].find('\n').map_or(end, |at| start + at)
}

pub(super) fn shortened(line: &str) -> String {
    match line.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.trim().to_owned(),
    }
}
