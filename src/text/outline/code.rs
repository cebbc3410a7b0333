//! Finds the symbols of a source file.
//!
//! The [`Walk`] keeps its own stack of [`Frame`]s instead of recursing, so no nesting in the input
//! can overflow the thread's stack.

use std::time::{Duration, Instant};

use tree_sitter::{Node, Parser, Tree};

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
    let hidden = language.has_preprocessor.then(|| macros::hidden(text));
    let plain = hidden.as_deref().unwrap_or(text.as_bytes());
    let mut walk = Walk { text, plain, parser, roles, deadline, symbols: Vec::new() };
    let tree = walk.parse()?;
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
    /// It belongs to the one definition inside. Of a group such as `const a = 1, b = 2`, it belongs to none.
    wraps: bool,
    /// Where the comments and attributes just visited start, and where the last of them ends.
    pending: Option<(usize, usize)>,
}

struct Walk<'a> {
    text: &'a str,
    /// The text as the parser sees it.
    plain: &'a [u8],
    parser: Parser,
    roles: Vec<Role>,
    deadline: Instant,
    symbols: Vec<Symbol>,
}

impl Walk<'_> {
    fn parse(&mut self) -> Result<Tree, &'static str> {
        let tree =
            crate::text::syntax_tree::parse(&mut self.parser, self.plain, || Instant::now() > self.deadline);
        tree.ok_or("it takes too long to parse")
    }

    fn role(&self, node: Node) -> Role {
        self.roles.get(usize::from(node.kind_id())).copied().unwrap_or(Role::Other)
    }

    fn collect(&mut self, tree: &Tree, scope: Scope) -> Result<(), &'static str> {
        let mut cursor = tree.walk();
        let mut frames = vec![Frame { node: cursor.node(), lead: 0, scope, wraps: false, pending: None }];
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
        let values = |child: &Node| matches!(self.role(*child), Role::Value | Role::Type);
        let wraps =
            role == Role::Wrapper && node.named_children(&mut node.walk()).filter(values).nth(1).is_none();
        Ok(Some(Frame { node, lead, scope, wraps, pending }))
    }

    /// Whether no blank line lies between the two positions.
    fn adjoins(&self, end: usize, start: usize) -> bool {
        let between = self.text.as_bytes().get(end.saturating_sub(1)..start).unwrap_or_default();
        let mut lines = between.split(|&byte| byte == b'\n');
        lines.next_back();
        lines.skip(1).all(|line| !line.trim_ascii().is_empty())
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
        let outermost = frames.iter().rev().take_while(|frame| frame.wraps).last();
        let (outer, lead) = outermost.map_or((node, lead), |frame| (frame.node, frame.lead));
        let start = self.visible_start(outer.start_byte());
        let end = match found.body {
            Some(body) => body.start_byte(),
            None if found.role == Role::Value => value_end(node, self.text),
            None => node.end_byte(),
        };
        let mut signature = signature(outer, start..end, self.text, |it| self.role(it) == Role::Lead);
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
        let bytes = boundary(start)..boundary(outer.end_byte());
        self.symbols.push(Symbol {
            path,
            signature,
            depth,
            level: scope.level,
            bytes,
            lead: boundary(lead.min(start)),
        });
        Ok(())
    }

    /// Takes in the hidden macros that open a definition's line.
    fn visible_start(&self, start: usize) -> usize {
        let blanks = self.plain[..start].iter().rev().take_while(|byte| b" \t".contains(byte)).count();
        let starts_line = self.plain[..start - blanks].last().is_none_or(|&byte| byte == b'\n');
        if starts_line {
            start - self.text.as_bytes()[start - blanks..start].trim_ascii_start().len()
        } else {
            start
        }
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
        let tree = self.parse()?;
        self.collect(&tree, Scope { macro_depth: scope.macro_depth + 1, ..scope })
    }
}
