//! The first message of a child. Its opening is what siblings may share, and the rest is what differs between them.

use std::fmt::Write;

use super::Node;
use super::context::Context;
use crate::base::record::Access;
use crate::budget::{Account, Billing, Limit};
use crate::text::kind::NotText;
use crate::text::schema::Schema;

/// Text from a file, set off from the task.
pub fn quoted(text: &str, attributes: &str) -> String {
    let end = if text.ends_with('\n') { "" } else { "\n" };
    format!("<context{attributes}>\n{text}{end}</context>\n\n")
}

/// The parts of a child's first message.
pub struct FirstMessage<'a> {
    pub prompt: &'a str,
    /// The context, if it goes into the message.
    pub context: Option<&'a str>,
    /// Why the context is not text, if it is not.
    pub not_text: Option<NotText>,
    /// What else it has to know of its task, in full sentences.
    pub notes: &'a [String],
    pub schema: Option<&'a Schema>,
    /// A fork keeps its parent's system prompt and tools, so here it is told what its own would say.
    pub fork_section: Option<&'a str>,
}

fn limits_left(account: &Account, billing: Billing) -> Vec<String> {
    let left = |limit: Limit| account.left(limit, billing).map(|(left, _)| limit.show(left));
    Limit::ALL.into_iter().filter_map(left).collect()
}

impl FirstMessage<'_> {
    pub(super) fn opening(&self, node: &Node) -> String {
        let mut opening = self.context.map(|text| quoted(text, "")).unwrap_or_default();
        if let Some(section) = self.fork_section {
            let tools = match node.tool_set.declared.join(", ") {
                none if none.is_empty() => "You can call none of the tools.".to_owned(),
                names => format!("Of the tools, you can call only: {names}."),
            };
            write!(
                opening,
                "<rlm>From here on you are a child of the agent above, and this replaces the section <recursion>:\n\
                 {section}\n\n{tools}</rlm>\n\n\
                 The conversation above is your parent's, and only background: do not carry on its work. \
                 Your one task follows.\n\n"
            )
            .ok();
        }
        opening
    }

    pub(super) fn rest(&self, node: &Node, account: &Account) -> String {
        let mut message = self.prompt.to_owned();
        if let Some(schema) = self.schema {
            write!(message, "\n\n{}", schema.instruction()).ok();
        }
        if node.tool_set.access == Access::None {
            return message;
        }
        write!(message, "\n\n<rlm>You are {}, at depth {} of {}.", node.id, node.depth, node.scope.max_depth)
            .ok();
        let mut left = limits_left(account, node.model.billing());
        left.extend(
            node.scope.deadline.map(|(at, _)| format!("{} s", (at - tokio::time::Instant::now()).as_secs())),
        );
        if !left.is_empty() {
            write!(message, " Left for the whole tree: {}.", left.join(", ")).ok();
        }
        self.notes.iter().for_each(|note| message.extend([" ", note]));
        if let Some(Context { path, bytes, .. }) = node.context.as_deref() {
            let shown = if self.context.is_some() { ", shown above" } else { "" };
            write!(message, " $CONTEXT is {} ({bytes} bytes{shown}).", path.display()).ok();
            if let Some(why @ (NotText::Document { .. } | NotText::Encoding)) = &self.not_text {
                write!(message, " Note that {why}.").ok();
            }
        }
        message + "</rlm>"
    }
}

/// The text that replaces a prompt that the window cannot hold.
pub fn abridged(prompt: &str, file: &Context) -> String {
    const SHOWN: usize = 4096;
    let (head, tail) =
        (prompt.floor_char_boundary(SHOWN), prompt.ceil_char_boundary(prompt.len().saturating_sub(SHOWN)));
    let (bytes, path) = (file.bytes, file.path.display());
    let gap = format!(
        "[The task has {bytes} bytes, too many for your window. All of it is in $RLM_PROMPT_FILE: {path}]"
    );
    format!("{}\n{gap}\n{}", &prompt[..head], &prompt[tail..])
}
