//! Walks tree-sitter's Bash tree and collects a [`Line`].
//!
//! The [`Nesting`] of a statement is what the groups around it impose. Its [`Tail`] is what was
//! written after it: the grammar hangs the redirect of `a && b > f` on the whole list, while the
//! shell gives it to `b` alone.

use tree_sitter::Node;

use super::grammar::{self, closing};
use super::runners::run_by;
use super::word::{is_name_char, typed};
use super::wrappers::{Launched, launched, program_index};
use super::{Command, Line, Output, Redirect, RedirectKind, Word};

/// Deeper nesting counts as a syntax error, which keeps the stack small.
const MAX_DEPTH: usize = 100;
/// What a script within a script adds to the depth.
const SCRIPT_DEPTH: usize = 10;
/// A runner may have several readings, so nested ones multiply. One after this many commands is a syntax error.
const MAX_COMMANDS: usize = 5000;

pub fn parse(line: &str) -> Line {
    parse_in(line, &Nesting::default())
}

/// As [`parse`], with every command that a runner such as `npx` may start.
pub(super) fn parse_through_runners(line: &str) -> Line {
    parse_in(line, &Nesting { through_runners: true, ..Nesting::default() })
}

fn parse_in(line: &str, nesting: &Nesting) -> Line {
    let mut parsed = Line::default();
    Walk { source: line, line: &mut parsed, subshells: &mut 0 }.script(nesting);
    parsed
}

#[derive(Clone, Default)]
struct Nesting {
    stdout: Output,
    redirects: Vec<Redirect>,
    subshells: Vec<usize>,
    depth: usize,
    through_runners: bool,
}

#[derive(Default)]
struct Tail<'tree> {
    piped: bool,
    redirects: Vec<Redirect>,
    /// Arguments written after a redirect.
    words: Vec<Node<'tree>>,
}

struct Walk<'a> {
    source: &'a str,
    line: &'a mut Line,
    subshells: &'a mut usize,
}

impl Walk<'_> {
    fn script(&mut self, nesting: &Nesting) {
        let Some((source, tree)) = grammar::tree(self.source) else {
            self.line.has_errors = true;
            return;
        };
        self.line.has_errors |= tree.root_node().has_error();
        let mut walk = Walk { source: &source, line: self.line, subshells: self.subshells };
        walk.visit(tree.root_node(), nesting, Tail::default());
    }

    fn nested(&mut self, source: &str, nesting: &Nesting) {
        let nesting = Nesting { depth: nesting.depth + SCRIPT_DEPTH, ..nesting.clone() };
        Walk { source, line: self.line, subshells: self.subshells }.script(&nesting);
    }

    fn subshell(&mut self, mut nesting: Nesting) -> Nesting {
        *self.subshells += 1;
        nesting.subshells.push(*self.subshells);
        nesting
    }

    fn substitution(&mut self, nesting: &Nesting) -> Nesting {
        self.subshell(Nesting { stdout: Output::Substitution, redirects: Vec::new(), ..nesting.clone() })
    }

    fn enter(&mut self, nesting: &Nesting, tail: &Tail) -> Nesting {
        let mut nesting = nesting.clone();
        if tail.piped {
            nesting = self.subshell(Nesting { stdout: Output::Pipe, ..nesting });
        }
        nesting.stdout = tail.redirects.iter().rev().find_map(Redirect::output).unwrap_or(nesting.stdout);
        nesting.redirects.extend_from_slice(&tail.redirects);
        nesting
    }

    fn visit<'tree>(&mut self, node: Node<'tree>, nesting: &Nesting, tail: Tail<'tree>) {
        if nesting.depth > MAX_DEPTH {
            self.line.has_errors = true;
            return;
        }
        let nesting = &Nesting { depth: nesting.depth + 1, ..nesting.clone() };
        self.note(node);
        match node.kind() {
            "list" | "pipeline" | "negated_command" => self.sequence(node, nesting, tail),
            "command" | "declaration_command" | "unset_command" | "redirected_statement" => {
                self.statement(node, nesting, tail);
            }
            "file_redirect" => {
                let mut tail = Tail::default();
                self.redirect(node, nesting, &mut tail);
                self.emit(Vec::new(), nesting, &tail);
            }
            "command_substitution" if typed(node, self.source).starts_with('`') => {
                self.backticks(typed(node, self.source), nesting);
            }
            "word" | "regex" | "extglob_pattern" | "string_content" => {
                self.unparsed(typed(node, self.source), nesting);
            }
            kind => {
                let mut inner = self.enter(nesting, &tail);
                match kind {
                    "command_substitution" | "process_substitution" => inner = self.substitution(&inner),
                    "subshell" => inner = self.subshell(inner),
                    _ => {}
                }
                let before = self.line.commands.len();
                for child in node.named_children(&mut node.walk()) {
                    self.visit(child, &inner, Tail::default());
                }
                let added = &self.line.commands[before..];
                if !tail.redirects.iter().all(|own| added.iter().any(|any| any.redirects.contains(own))) {
                    self.emit(Vec::new(), nesting, &tail);
                }
            }
        }
    }

    /// Records what a node does besides running commands.
    fn note(&mut self, node: Node) {
        let text = typed(node, self.source);
        self.line.has_errors |= grammar::hides_code(node, self.source);
        let computed = match node.kind() {
            "function_definition" | "subscript" | "test_command" | "array" => true,
            "compound_statement" => text.starts_with("(("),
            "expansion" => !text.chars().all(|char| is_name_char(char) || "${}#%*./".contains(char)),
            _ => false,
        };
        let construct = if computed { Some(text) } else { grammar::descriptor_variable(node, self.source) };
        self.line.computed = self.line.computed.take().or(construct.map(str::to_owned));
        self.line.arithmetic.extend(grammar::arithmetic(node, self.source).map(str::to_owned));
        let variable = match node.kind() {
            "variable_assignment"
                if node.parent().is_some_and(|parent| parent.kind() == "c_style_for_statement") =>
            {
                None
            }
            "variable_assignment" => node.child_by_field_name("name"),
            "for_statement" => node.child_by_field_name("variable"),
            _ => None,
        };
        if let Some(name) = variable.map(|name| typed(name, self.source)) {
            let nodes: Vec<_> = node.children_by_field_name("value", &mut node.walk()).collect();
            let mut values = Word::list(&nodes, self.source);
            values.resize(values.len().max(1), Word::default());
            self.line.variables.extend(values.into_iter().map(|value| (name.to_owned(), value)));
        }
    }

    fn sequence<'tree>(&mut self, node: Node<'tree>, nesting: &Nesting, tail: Tail<'tree>) {
        // A long `a && b && …` nests to the left; unrolling it keeps the depth low.
        let mut parts = Vec::new();
        let mut rest = Some(node);
        while let Some(next) = rest.take() {
            let mut children: Vec<_> = next.named_children(&mut next.walk()).collect();
            children.extract_if(.., |child| child.kind() == "comment").for_each(|comment| self.note(comment));
            if children.first().is_some_and(|first| first.kind() == node.kind()) {
                rest = Some(children.remove(0));
            }
            parts.extend(children.into_iter().rev());
        }
        let Some((&last, others)) = parts.split_first() else { return };
        for &part in others.iter().rev() {
            self.visit(part, nesting, Tail { piped: node.kind() == "pipeline", ..Tail::default() });
        }
        self.visit(last, nesting, tail);
    }

    fn statement<'tree>(&mut self, node: Node<'tree>, nesting: &Nesting, outer: Tail<'tree>) {
        let (mut tail, mut body, mut following) = (Tail::default(), None, Vec::new());
        for child in node.children(&mut node.walk()) {
            match child.kind() {
                "comment" => self.note(child),
                kind if kind.ends_with("_redirect") => {
                    following.extend(self.redirect(child, nesting, &mut tail))
                }
                kind if kind == "subshell" || node.kind() == "redirected_statement" => body = Some(child),
                _ => {
                    self.substitutions(child, nesting);
                    tail.words.push(child);
                }
            }
        }
        tail.piped |= outer.piped;
        tail.redirects.extend(outer.redirects);
        tail.words.extend(outer.words);
        match body {
            Some(body) => self.visit(body, nesting, tail),
            None => {
                self.line.has_errors |= grammar::skipped_text(&tail.words, self.source);
                self.emit(Word::list(&tail.words, self.source), nesting, &tail);
            }
        }
        for statement in following {
            self.visit(statement, nesting, Tail::default());
        }
    }

    /// Collects the commands inside a word.
    fn substitutions(&mut self, word: Node, nesting: &Nesting) {
        let value = word.child_by_field_name("value").filter(|_| word.kind() == "variable_assignment");
        self.visit(value.unwrap_or(word), nesting, Tail::default());
    }

    /// Adds a redirect to `tail`. Returns the statements that follow a here-document's marker on
    /// its line, which the grammar puts inside the redirect.
    fn redirect<'tree>(
        &mut self,
        node: Node<'tree>,
        nesting: &Nesting,
        tail: &mut Tail<'tree>,
    ) -> Vec<Node<'tree>> {
        let (mut operator, mut descriptor, mut target, mut quoted) = ("", None, None, false);
        let (mut words, mut following) = (Vec::new(), Vec::new());
        self.note(node);
        for child in node.children(&mut node.walk()) {
            let text = typed(child, self.source);
            self.line.has_errors |= grammar::hides_code(child, self.source);
            match child.kind() {
                "file_descriptor" => descriptor = text.parse().ok(),
                _ if operator.is_empty() => operator = text,
                "heredoc_start" => quoted = text.contains(['\'', '"', '\\']),
                "heredoc_body" => {
                    if !quoted {
                        self.unparsed(text, nesting);
                    }
                    target =
                        Some(Word { dynamic: !quoted && text.contains(['$', '`']), ..Word::literal(text) });
                }
                "heredoc_end" | "comment" | "&&" | "||" | "\n" => {}
                "file_redirect" | "herestring_redirect" => drop(self.redirect(child, nesting, tail)),
                kind if kind == "pipeline" || node.child_by_field_name("right") == Some(child) => {
                    tail.piped |= text.starts_with('|');
                    following.push(child);
                }
                _ => {
                    self.substitutions(child, nesting);
                    words.push(child);
                }
            }
        }
        if !matches!(operator, "<<" | "<<-" | ">&-" | "<&-") && !words.is_empty() {
            target = Some(Word::of(words.remove(0), self.source));
        }
        let target = target.unwrap_or_default();
        let names_descriptor = target.text.chars().all(|char| char.is_ascii_digit() || char == '-');
        let kind = match operator {
            "<" => RedirectKind::Read,
            "<<" | "<<-" | "<<<" => RedirectKind::Text,
            ">&" | "<&" | ">&-" | "<&-" if names_descriptor => RedirectKind::Duplicate,
            _ => RedirectKind::Write,
        };
        tail.redirects.push(Redirect { kind, descriptor, target });
        tail.words.extend(words);
        following
    }

    /// Finds substitutions in text where the grammar misses some: here-documents and patterns.
    fn unparsed(&mut self, text: &str, nesting: &Nesting) {
        let mut rest = text;
        while let Some(at) = rest.find(['\\', '`', '$']) {
            rest = &rest[at..];
            let mut length =
                rest.chars().take(if rest.starts_with('\\') { 2 } else { 1 }).map(char::len_utf8).sum();
            if let Some((open, close)) = [("`", '`'), ("$(", ')'), ("${", '}'), ("$[", ']')]
                .into_iter()
                .find(|(open, _)| rest.starts_with(open))
            {
                let Some(end) = closing(rest, open, close) else {
                    self.line.has_errors = true;
                    return;
                };
                length = end + 1;
                if open == "`" {
                    self.backticks(&rest[..length], nesting);
                } else {
                    // As the subject of a `case`, the expansion is parsed without being a command.
                    self.nested(&format!("case {} in *) ;; esac", &rest[..length]), nesting);
                }
            }
            rest = &rest[length..];
        }
    }

    /// The shell removes one level of escapes before it reads what is between backticks. The grammar
    /// does not, and takes two neighbouring pairs for one.
    fn backticks(&mut self, text: &str, nesting: &Nesting) {
        let end = closing(text, "`", '`').unwrap_or(text.len());
        let inner = self.substitution(nesting);
        self.nested(&text[1..end].replace("\\`", "`").replace("\\$", "$").replace("\\\\", "\\"), &inner);
        self.unparsed(text.get(end + 1..).unwrap_or_default(), &inner);
    }

    fn emit(&mut self, mut prefix: Vec<Word>, nesting: &Nesting, tail: &Tail) {
        let nesting = self.enter(nesting, tail);
        let words = prefix.split_off(program_index(&prefix));
        let program = words.first().map(Word::base_name).unwrap_or_default().to_owned();
        let Nesting { stdout, redirects, subshells, depth, through_runners } = nesting.clone();
        let command = Command { program, words, prefix, redirects, stdout, subshells };
        let mut started = launched(&command);
        if through_runners {
            let run = run_by(&command);
            if !run.is_empty() && self.line.commands.len() > MAX_COMMANDS {
                self.line.has_errors = true;
            } else {
                started.extend(run);
            }
        }
        let mut inner = if command.program == "eval" { nesting } else { self.subshell(nesting) };
        inner.redirects.retain(|redirect| redirect.kind != RedirectKind::Text);
        inner.depth += 1;
        self.line.commands.push(command);
        for started in started {
            match started {
                _ if depth > MAX_DEPTH => self.line.has_errors = true,
                Launched::Script(script) => self.nested(&script, &inner),
                Launched::Words(words) if words.is_empty() => {}
                Launched::Words(words) => self.emit(words, &inner, &Tail::default()),
            }
        }
    }
}
