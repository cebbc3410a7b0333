//! Labels for siblings that have no `name`: where prompts begin alike, a label starts near where they differ.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Node, headline};

/// Prompts that share no more than this differ within any row.
const SHOWN_BYTES: usize = 24;
const COMPARED_BYTES: usize = 16 << 10;
/// Each new child is compared with this many of its latest siblings.
const COMPARED_SIBLINGS: usize = 64;

struct Sibling {
    node: Weak<Node>,
    text: String,
    /// The longest start that it shares with another.
    shared: usize,
}

/// The running children of one agent.
#[derive(Default)]
pub struct Labels(Mutex<Vec<Sibling>>);

impl Sibling {
    fn differs_at(&mut self, at: usize) {
        if at <= self.shared.max(SHOWN_BYTES) {
            return;
        }
        self.shared = at;
        let before = &self.text[..self.text.floor_char_boundary(at)];
        // The word before the differing one says what that is.
        let word = before.rmatch_indices(char::is_whitespace).nth(1).map_or(0, |(space, _)| space);
        let start = self.text.ceil_char_boundary(word.max(at.saturating_sub(2 * SHOWN_BYTES)));
        if let Some(node) = self.node.upgrade().filter(|_| start > 0) {
            node.record.lock().label = Some(format!("…{}", headline(&self.text[start..])));
        }
    }
}

impl Labels {
    pub(super) fn add(&self, node: &Arc<Node>, text: &str) {
        let text = text[..text.floor_char_boundary(COMPARED_BYTES)].to_owned();
        let (mut siblings, mut new) =
            (self.0.lock(), Sibling { node: Arc::downgrade(node), text, shared: 0 });
        siblings.retain(|it| it.node.upgrade().is_some_and(|node| node.done.borrow().is_none()));
        for sibling in siblings.iter_mut().rev().take(COMPARED_SIBLINGS) {
            if sibling.text != new.text {
                let at = sibling
                    .text
                    .bytes()
                    .zip(new.text.bytes())
                    .take_while(|(one, other)| one == other)
                    .count();
                sibling.differs_at(at);
                new.differs_at(at);
            }
        }
        siblings.push(new);
    }
}
