//! Hides the C and C++ macros that would derail the parser.
//!
//! The grammars do not expand macros, so `class API Widget` or `int f(void) __THROW;` is an error
//! that can swallow what follows. Such macros become spaces, which keeps every position; signatures
//! are still cut from the real text.

use std::sync::LazyLock;

use regex::bytes::Regex;

const MAX_LINE: usize = 200;

/// The one group of each pattern is hidden.
static NOISE: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let name = r"(?:_*[A-Z][A-Z0-9]*_[A-Z0-9_]+|__[A-Za-z_0-9]+)\b";
    let arguments = r"(?:[ ]?\((?:[^(){};\n]|\([^(){};\n]*\))*\))?";
    [
        // Between `class` and the name, or after a namespace's name.
        r"\b(?:class|struct)[ ]+([A-Z_][A-Z0-9_]+(?:\([^()\n]*\))?)[ ]+\w+(?:[ ]+final)?\s*[:{]".to_owned(),
        format!(r"\bnamespace[ ]+\w+[ ]+({name}{arguments})"),
        // Alone on a line.
        r"^[ \t]*((?:_*[A-Z][A-Z0-9]*_[A-Z0-9_]+)(?:\([\w\x22., ]*\))?)[ \t]*$".to_owned(),
        // After the parameters.
        format!(r"\)(?:[ ]const)?((?:\s+{name}{arguments})+)\s*[;{{]"),
        // Before a declaration that has a type of its own.
        format!(
            r"^[ \t]*(?:(?:static|extern|inline|virtual)[ ])*({name}|[A-Z]{{5,}})[ ]+[\w:<>]+[ *&]+[\w*&]"
        ),
        // Between the type and the name, or around the type.
        r"^[\w ]*[a-z]\w*[ *]+([A-Z_]{5,})\s+\w*[a-z]\w*[ ]*(?:OF[ ]*)?\(".to_owned(),
        r"^(?:extern[ ])?[A-Z]\w+(\([\w *]+\))[ *]+\w+[ ]*\(".to_owned(),
        // Around the parameters, as in headers that also serve compilers without prototypes.
        r"\w[ ]+(OF|__P)[ ]*\(\(".to_owned(),
    ]
    .iter()
    .map(|pattern| Regex::new(&format!("(?m-u){pattern}")).expect("the pattern is valid"))
    .collect()
});

pub(super) fn hidden(text: &str) -> Vec<u8> {
    let mut plain = text.as_bytes().to_vec();
    for pattern in NOISE.iter() {
        let found: Vec<_> = pattern.captures_iter(&plain).filter_map(|it| Some(it.get(1)?.range())).collect();
        for range in found {
            let before = &text.as_bytes()[range.start.saturating_sub(MAX_LINE)..range.start];
            let before = before.rsplit(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii();
            // `TEST_F(Suite, Name)` above a block stands for the head of a function.
            let heads_block = before.is_empty()
                && text[range.clone()].ends_with(')')
                && text[range.end..].trim_start().starts_with('{');
            if !before.starts_with(b"#") && !heads_block {
                plain[range].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
            }
        }
    }
    plain
}
