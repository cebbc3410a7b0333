//! Hides the C and C++ macros that would derail the parser.
//!
//! The grammars do not expand macros, so `class API Widget` or `int f(void) __THROW;` is an error
//! that can swallow what follows. Such macros become spaces, which keeps every position; signatures
//! are still cut from the real text.

use std::sync::LazyLock;

use regex::bytes::Regex;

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
        format!(r"^[ \t]*(?:(?:static|extern|inline|virtual)[ ])*({name})[ ]+[\w:<>]+[ *&]+[\w*&]"),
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
            let line = &text[text[..range.start].rfind('\n').map_or(0, |at| at + 1)..];
            let is_body = text[range.end..].trim_start().starts_with('{')
                && !line.starts_with("namespace")
                && text[range.clone()].ends_with(')')
                && line.starts_with(&text[range.clone()]);
            if !line.trim_start().starts_with('#') && !is_body {
                plain[range].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
            }
        }
    }
    plain
}
