//! The last steps from the system prompt that Pi builds for a child to the one that is sent.

use std::ops::Range;
use std::path::Path;

use regex::{Captures, Regex};

use super::Supervisor;

/// The sections that describe an agent itself, and so differ between a parent and its child.
const OWN_SECTIONS: [&str; 4] = ["tools", "model", "codemode", "recursion"];

fn section(prompt: &str, name: &str) -> Option<Range<usize>> {
    let (start, close) = (prompt.find(&format!("<{name}>\n"))?, format!("\n</{name}>"));
    Some(start..start + prompt[start..].find(&close)? + close.len())
}

/// The top agent's prompt as an extension rewrote it, with the sections that describe the child.
fn with_own_sections(mut rewritten: String, own: &str) -> String {
    for name in OWN_SECTIONS {
        let text = section(own, name).map_or("", |range| &own[range]);
        match section(&rewritten, name) {
            Some(range) => rewritten.replace_range(range, text),
            None if name != "tools" && name != "model" && !text.is_empty() => {
                rewritten.extend(["\n\n", text])
            }
            None => {}
        }
    }
    rewritten
}

/// Spells every path in `checkout` relative to `cwd`, so that it also holds in a workspace.
fn with_relative_paths(prompt: &str, checkout: &Path, cwd: &Path) -> String {
    let Ok(inner) = cwd.strip_prefix(checkout) else { return prompt.to_owned() };
    let dirs = cwd.ancestors().take(inner.components().count() + 1).enumerate();
    dirs.filter(|(_, dir)| dir.parent().is_some()).fold(prompt.to_owned(), |prompt, (ups, dir)| {
        let dir = regex::escape(&dir.to_string_lossy()).replace(r"\\", r"[/\\]");
        let relative = if ups == 0 { ".".to_owned() } else { vec![".."; ups].join("/") };
        // The last group takes what would make it the start of another name, such as `app.old` or `app-2`.
        let named = Regex::new(&format!(r"(^|[^\w./\\-]){dir}([\w-]|\.\w)?")).expect("the path is escaped");
        let respell = |found: &Captures<'_>| match found.get(2) {
            Some(_) => found[0].to_owned(),
            None => format!("{}{relative}", &found[1]),
        };
        named.replace_all(&prompt, respell).into_owned()
    })
}

impl Supervisor {
    /// `rewritten` is the top agent's prompt, if an extension has replaced the one that Pi built.
    pub fn child_prompt(&self, own: String, rewritten: Option<String>) -> String {
        let prompt = rewritten.map(|rewritten| with_own_sections(rewritten, &own)).unwrap_or(own);
        match &self.pool {
            Some(pool) => with_relative_paths(&prompt, pool.repo().root(), &self.session.cwd),
            None => prompt,
        }
    }
}

#[cfg(all(test, unix))]
#[test]
fn only_paths_in_the_checkout_become_relative() {
    let prompt =
        "/a (b)/src\n\"/a (b)/AGENTS.md\" /a (b)/src/x /a (b)/src2 /a (b).old /x/a (b)/y, in /a (b).";
    assert_eq!(
        with_relative_paths(prompt, "/a (b)".as_ref(), "/a (b)/src".as_ref()),
        ".\n\"../AGENTS.md\" ./x ../src2 /a (b).old /x/a (b)/y, in ..."
    );
}
