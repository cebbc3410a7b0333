//! Shell words with their quoting removed.
//!
//! A [`Word`] holds what the program would receive, as far as that is known before the line runs,
//! and says how the rest may vary.

use tree_sitter::Node;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Word {
    /// Without quotes and escapes. Expansions stay as typed, except that `${NAME}` is `$NAME`
    /// where that means the same.
    pub text: String,
    /// It holds a variable or a substitution, so its value is not known.
    pub dynamic: bool,
    /// One of those is unquoted or is `"$@"`, so it may become any number of words.
    pub splits: bool,
    /// It holds an unquoted wildcard or brace list.
    pub glob: bool,
    /// The length of the variable or substitution with which `text` begins, or 0.
    pub leading_expansion: usize,
}

impl Word {
    pub(super) fn literal(text: &str) -> Self {
        Self { text: text.to_owned(), ..Self::default() }
    }

    pub(super) fn base_name(&self) -> &str {
        let name = self.text.rsplit('/').next().unwrap_or_default();
        name.strip_suffix(".exe").unwrap_or(name)
    }

    pub(super) fn join(words: &[Self]) -> String {
        words.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ")
    }

    /// Joins nodes into words. The grammar cuts a word in two at a line continuation.
    pub(super) fn list(nodes: &[Node], source: &str) -> Vec<Self> {
        let mut words: Vec<Self> = Vec::new();
        let mut end = None;
        for &node in nodes {
            let gap = end.and_then(|end| source.get(end..node.start_byte()));
            if !gap.is_some_and(|gap| gap.split("\\\n").all(str::is_empty)) {
                words.push(Self::default());
            }
            if let Some(word) = words.last_mut() {
                word.push(node, source);
            }
            end = Some(node.end_byte());
        }
        words
    }

    pub(super) fn of(node: Node, source: &str) -> Self {
        let mut word = Self::default();
        word.push(node, source);
        word
    }

    fn push(&mut self, node: Node, source: &str) {
        let typed = typed(node, source);
        match node.kind() {
            "command_name" | "concatenation" | "variable_assignment" | "translated_string" => {
                let translated = usize::from(node.kind() == "translated_string");
                node.children(&mut node.walk()).skip(translated).for_each(|part| self.push(part, source));
            }
            "raw_string" => self.text.push_str(inside(typed, 1)),
            "ansi_c_string" => self.push_ansi_c(inside(typed, 2)),
            "string" => {
                let mut at = node.start_byte() + 1;
                for part in node.named_children(&mut node.walk()) {
                    if part.kind() != "string_content" {
                        self.push_quoted(source.get(at..part.start_byte()).unwrap_or_default());
                        self.push_expansion(part, source);
                        self.splits |= matches!(self::typed(part, source).trim_start(), "$@" | "${@}");
                        at = part.end_byte();
                    }
                }
                self.push_quoted(source.get(at..node.end_byte().saturating_sub(1)).unwrap_or_default());
            }
            "simple_expansion" | "expansion" | "command_substitution" | "arithmetic_expansion" | "array" => {
                self.push_expansion(node, source);
                self.splits = true;
            }
            "process_substitution" => self.push_expansion(node, source),
            _ => self.push_bare(typed),
        }
    }

    fn push_expansion(&mut self, node: Node, source: &str) {
        let typed = typed(node, source);
        let leads = self.text.is_empty();
        let goes_on = source.get(node.end_byte()..).is_some_and(|rest| rest.starts_with(is_name_char));
        match typed.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')) {
            Some(name) if name.chars().all(is_name_char) && !goes_on => self.text.extend(["$", name]),
            _ => self.text.push_str(typed),
        }
        if leads {
            self.leading_expansion = self.text.len();
        }
        self.dynamic = true;
    }

    fn push_bare(&mut self, typed: &str) {
        let mut chars = typed.chars();
        while let Some(char) = chars.next() {
            if char == '\\' {
                self.text.extend(chars.next().filter(|&next| next != '\n'));
                continue;
            }
            let braces = self.text.rsplit_once('{').filter(|_| char == '}');
            self.glob |= matches!(char, '*' | '?')
                || (char == ']' && self.text.contains('['))
                || braces.is_some_and(|(_, list)| list.contains(',') || list.contains(".."));
            self.text.push(char);
        }
    }

    fn push_quoted(&mut self, typed: &str) {
        let mut chars = typed.chars().peekable();
        while let Some(char) = chars.next() {
            match chars.next_if(|next| char == '\\' && "$`\"\\\n".contains(*next)) {
                Some('\n') => {}
                escaped => self.text.push(escaped.unwrap_or(char)),
            }
        }
    }

    /// Numeric escapes are not decoded: they leave the value unknown.
    fn push_ansi_c(&mut self, typed: &str) {
        let mut chars = typed.chars();
        while let Some(char) = chars.next() {
            match (char == '\\').then(|| chars.next()).flatten() {
                None => self.text.push(char),
                Some('n') => self.text.push('\n'),
                Some('r') => self.text.push('\r'),
                Some('t') => self.text.push('\t'),
                Some(quoted @ ('\\' | '\'' | '"')) => self.text.push(quoted),
                Some(other) => {
                    self.text.extend(['\\', other]);
                    self.dynamic = true;
                }
            }
        }
    }
}

pub(super) fn typed<'a>(node: Node, source: &'a str) -> &'a str {
    source.get(node.byte_range()).unwrap_or_default()
}

pub(super) fn is_name_char(char: char) -> bool {
    char.is_ascii_alphanumeric() || char == '_'
}

fn inside(quoted: &str, opener: usize) -> &str {
    quoted.get(opener..quoted.len().saturating_sub(1)).unwrap_or_default()
}
