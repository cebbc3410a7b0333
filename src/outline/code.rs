//! Finds the symbols of a source file.
//!
//! The [`Walk`] keeps its own stack of [`Frame`]s instead of recursing, so no nesting in the input
//! can overflow the thread's stack.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use super::document::Symbol;
use super::language::{Language, Role};
use super::macros;
use super::naming::{Definition, definition};
use super::signature::{shortened, signature, value_end};

const TIME_LIMIT: Duration = Duration::from_secs(5);
const MAX_SYMBOL_DEPTH: usize = 32;
const MAX_NODE_DEPTH: usize = 5000;
const MAX_MACRO_DEPTH: usize = 3;
const TOO_DEEP: &str = "it is nested too deeply";

/// The symbols and whether there were syntax errors, or why there is no outline.
pub(super) fn symbols(language: Language, text: &str) -> Result<(Vec<Symbol>, bool), &'static str> {
    let grammar = (language.grammar)();
    let mut parser = Parser::new();
    parser.set_language(&grammar).expect("the grammar matches the library");
    let (roles, deadline) = (language.roles(&grammar), Instant::now() + TIME_LIMIT);
    let mut walk = Walk { text, parser, roles, deadline, symbols: Vec::new() };
    let plain = language.has_preprocessor.then(|| macros::hidden(text));
    let tree = walk.parse(plain.as_deref().unwrap_or(text.as_bytes()))?;
    walk.collect(&tree, Scope::default())?;
    Ok((walk.symbols, tree.root_node().has_error()))
}

#[derive(Clone, Copy, Default)]
struct Scope {
    /// The index of the enclosing symbol.
    parent: Option<usize>,
    level: usize,
    is_local: bool,
    /// Parameters and the like end here, and hold no symbols.
    body_start: usize,
    macro_depth: usize,
}

/// A node whose children are being visited.
struct Frame<'tree> {
    node: Node<'tree>,
    /// Where the comments and attributes before it start.
    lead: usize,
    scope: Scope,
    /// Where the comments and attributes just visited start, and where the last of them ends.
    pending: Option<(usize, usize)>,
}

struct Walk<'a> {
    text: &'a str,
    parser: Parser,
    roles: Vec<Role>,
    deadline: Instant,
    symbols: Vec<Symbol>,
}

impl Walk<'_> {
    fn parse(&mut self, bytes: &[u8]) -> Result<Tree, &'static str> {
        let deadline = self.deadline;
        let mut progress = |_: &ParseState| {
            if Instant::now() > deadline { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let options = Some(ParseOptions::new().progress_callback(&mut progress));
        let tree =
            self.parser.parse_with_options(&mut |at, _| bytes.get(at..).unwrap_or_default(), None, options);
        tree.ok_or("it takes too long to parse")
    }

    fn role(&self, node: Node) -> Role {
        self.roles.get(usize::from(node.kind_id())).copied().unwrap_or(Role::Other)
    }

    fn collect(&mut self, tree: &Tree, scope: Scope) -> Result<(), &'static str> {
        let mut cursor = tree.walk();
        let mut frames = vec![Frame { node: cursor.node(), lead: 0, scope, pending: None }];
        if !cursor.goto_first_child() {
            return Ok(());
        }
        loop {
            if let Some(frame) = self.visit(cursor.node(), &mut frames)?
                && cursor.goto_first_child()
            {
                frames.push(frame);
                continue;
            }
            while !cursor.goto_next_sibling() {
                frames.pop();
                if frames.is_empty() || !cursor.goto_parent() {
                    return Ok(());
                }
            }
        }
    }

    /// Returns a frame if the node's children are to be visited.
    fn visit<'tree>(
        &mut self,
        node: Node<'tree>,
        frames: &mut [Frame<'tree>],
    ) -> Result<Option<Frame<'tree>>, &'static str> {
        let (role, start, too_deep) = (self.role(node), node.start_byte(), frames.len() > MAX_NODE_DEPTH);
        let Some(parent) = frames.last_mut().filter(|_| !too_deep) else { return Err(TOO_DEEP) };
        let lead =
            parent.pending.take().filter(|&(_, end)| self.adjoins(end, start)).map_or(start, |it| it.0);
        if role == Role::Lead {
            parent.pending = self.leads(node, lead).then_some((lead, node.end_byte()));
            return Ok(None);
        }
        let mut scope = parent.scope;
        if node.child_count() == 0 || node.end_byte() <= scope.body_start {
            return Ok(None);
        }
        // Python's grammar leaves the comment on a block's first statement before the block.
        let pending = (lead < start).then_some((lead, start));
        if role == Role::Macro {
            self.expand(node, scope)?;
            return Ok(None);
        }
        let found = definition(node, role, Some(parent.node), self.text);
        match found.filter(|found| !(found.role == Role::Value && scope.is_local)) {
            Some(found) => {
                let (role, body) = (found.role, found.body);
                self.add(node, lead, found, frames)?;
                if role == Role::Leaf {
                    return Ok(None);
                }
                scope.parent = Some(self.symbols.len() - 1);
                scope.level += usize::from(role != Role::Namespace);
                scope.is_local = matches!(role, Role::Function | Role::Value);
                scope.body_start = body.map_or(0, |body| body.start_byte());
            }
            None => scope.is_local |= role == Role::Closure,
        }
        Ok(Some(Frame { node, lead, scope, pending }))
    }

    /// Whether no blank line lies between the two positions.
    fn adjoins(&self, end: usize, start: usize) -> bool {
        let between = self.text.as_bytes().get(end.saturating_sub(1)..start).unwrap_or_default();
        memchr::memchr_iter(b'\n', between).nth(1).is_none()
    }

    /// A comment after code on its line, or on the module as a whole, is not about what follows.
    fn leads(&self, node: Node, lead: usize) -> bool {
        let (before, rest) = self.text.split_at(self.text.floor_char_boundary(node.start_byte()));
        let starts_line =
            before.trim_end_matches([' ', '\t']).bytes().next_back().is_none_or(|it| it == b'\n');
        (starts_line || lead < node.start_byte()) && !rest.starts_with("//!") && !rest.starts_with("#!")
    }

    fn add(
        &mut self,
        node: Node,
        lead: usize,
        found: Definition,
        frames: &[Frame],
    ) -> Result<(), &'static str> {
        let scope = frames.last().map(|frame| frame.scope).unwrap_or_default();
        // A wrapper around a group, such as `const a = 1, b = 2`, belongs to none of them.
        let wraps = |frame: &&Frame| {
            let code = |child: &Node| self.role(*child) != Role::Lead && child.kind() == node.kind();
            self.role(frame.node) == Role::Wrapper
                && frame.node.named_children(&mut frame.node.walk()).filter(code).nth(1).is_none()
        };
        let outermost = frames.iter().rev().take_while(wraps).last();
        let (outer, lead) = outermost.map_or((node, lead), |frame| (frame.node, frame.lead));
        let end = match found.body {
            Some(body) => body.start_byte(),
            None if found.role == Role::Value => value_end(node, self.text),
            None => node.end_byte(),
        };
        let mut signature =
            signature(outer, outer.start_byte()..end, self.text, |it| self.role(it) == Role::Lead);
        if found.body.is_none()
            && self.text.get(end..node.end_byte()).is_some_and(|rest| rest.trim().len() > 1)
        {
            signature.push('…');
        }
        let parent = scope.parent.map(|parent| &self.symbols[parent]);
        let depth = parent.map_or(0, |parent| parent.depth + 1);
        if depth > MAX_SYMBOL_DEPTH {
            return Err(TOO_DEEP);
        }
        let mut path = parent.map(|parent| parent.path.clone()).unwrap_or_default();
        path.extend(found.path.iter().rev().take(MAX_SYMBOL_DEPTH).rev().map(|name| shortened(name)));
        let boundary = |at| self.text.floor_char_boundary(at);
        let bytes = boundary(outer.start_byte())..boundary(outer.end_byte());
        self.symbols.push(Symbol { path, signature, depth, level: scope.level, bytes, lead: boundary(lead) });
        Ok(())
    }

    /// Parses the inside of `name! { … }` as items.
    fn expand(&mut self, call: Node, scope: Scope) -> Result<(), &'static str> {
        let Some(tokens) = call.named_children(&mut call.walk()).last() else { return Ok(()) };
        let Some(brace) = tokens.child(0).filter(|it| it.kind() == "{") else { return Ok(()) };
        let mut range = tokens.range();
        (range.start_byte, range.start_point) = (brace.end_byte(), brace.end_position());
        range.end_byte -= 1;
        if scope.is_local
            || scope.macro_depth >= MAX_MACRO_DEPTH
            || self.parser.set_included_ranges(&[range]).is_err()
        {
            return Ok(());
        }
        let tree = self.parse(self.text.as_bytes())?;
        self.collect(&tree, Scope { macro_depth: scope.macro_depth + 1, ..scope })
    }
}
