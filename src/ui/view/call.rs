//! A tool call in the conversation: its heading, its tree as a [`CallView`], and its answer.

use serde::Serialize;
use serde_json::Value;

use super::diff;
use super::forest::{Forest, tally};
use super::line::{Line, Span, Tone, one_line, prose};
use super::row::{Row, ViewContext, table};
use crate::base::ids::ChildId;
use crate::base::record::{Record, Status};
use crate::text::plural;

const TREE_ROWS: usize = 10;
const BRIEF_ROWS: usize = 3;
const PANEL_ROWS: usize = 5;
const DIFF_LINES: usize = 30;
/// By then a call that has a place in the conversation has drawn itself there.
const UNCLAIMED_MS: u64 = 1000;

/// The `details` of a result. They stay in the session file, so they are bounded and need nothing else.
#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct CallView {
    pub id: ChildId,
    pub tree: Vec<Line>,
    /// These two stand for it in a tree that it shares with the other calls of its turn.
    pub status: Status,
    pub brief: Vec<Line>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diff: Vec<Line>,
}

impl CallView {
    pub fn running(forest: &Forest<'_>, root: &Record, context: ViewContext) -> Self {
        Self {
            id: root.id.clone(),
            tree: forest.folded(&[root], TREE_ROWS, false, context),
            status: root.status,
            brief: forest.folded(&[root], BRIEF_ROWS, true, context),
            diff: Vec::new(),
        }
    }

    /// Without `keeps_transcripts`, the tasks of further descendants are only counted.
    pub fn ended(forest: &Forest<'_>, root: &Record, keeps_transcripts: bool, context: ViewContext) -> Self {
        let id = root.id.clone();
        if root.background {
            let line = Line::cut(Tone::Muted, format!("{id} started in the background"));
            let brief = vec![
                Line::cut(Tone::Muted, format!("{id} {} · in the background", root.title()))
                    .after(Tone::Accent, "→ "),
            ];
            return Self {
                id,
                tree: vec![line.after(Tone::Accent, "→ ")],
                status: Status::Ok,
                brief,
                diff: Vec::new(),
            };
        }
        let mut diff = Vec::new();
        if let Some(change) = &root.change {
            let (tone, state) = match change.applied {
                true => (Tone::Success, "applied"),
                false => (Tone::Warning, "left for review in /rlm"),
            };
            let files = plural(change.files.len(), "file");
            diff.push(Line::cut(tone, format!("Change {} to {files}, {state}", change.id)));
            diff.extend(diff::patch(&change.patch_file, DIFF_LINES, 200));
        }
        Self {
            id,
            tree: forest.folded(&[root], if keeps_transcripts { TREE_ROWS } else { 1 }, false, context),
            status: root.status,
            brief: table(&[Row::alone(root)], false, context),
            diff,
        }
    }
}

/// A call's progress for a program. It has no clock, so it changes only when the work does.
pub fn progress_text(forest: &Forest<'_>, root: &Record) -> String {
    let beneath: Vec<_> = forest.rows(&[root], &|_| true).iter().skip(1).map(|row| row.record).collect();
    let mut parts = vec![format!("{} {}", root.id, root.status)];
    parts.extend(root.progress.map(|map| format!("{}/{} pieces, {} failed", map.ok, map.total, map.failed)));
    parts.extend((!beneath.is_empty()).then(|| format!("children: {}", tally(&beneath))));
    parts.extend((root.spend.requests > 0).then(|| root.spend.to_string()));
    parts.join(" · ")
}

/// Running work that no call in the conversation has `drawn`: background children, and those of
/// scripts and shell commands.
pub fn unattended(forest: &Forest<'_>, drawn: &[ChildId], context: ViewContext) -> Vec<Line> {
    let mut roots = forest.children(None).to_vec();
    roots.retain(|root| {
        let unclaimed = !drawn.contains(&root.id) && context.now > root.started + UNCLAIMED_MS;
        root.status == Status::Running && (root.background || unclaimed)
    });
    forest.folded(&roots, PANEL_ROWS, true, context)
}

/// The arguments may be half streamed, or wrong.
pub fn heading(tool: &str, args: &Value, expanded: bool) -> Vec<Line> {
    let text = |name: &str| args[name].as_str().filter(|text| !text.is_empty());
    let subject = match tool {
        "rlm_jobs" => ["action", "id", "message"].into_iter().filter_map(text).collect::<Vec<_>>().join(" "),
        _ => text("prompt").unwrap_or_default().to_owned(),
    };
    let mut facts: Vec<_> =
        ["file", "glob", "context_file"].into_iter().filter_map(text).map(one_line).collect();
    facts.extend(args["items"].as_u64().map(|count| plural(count as usize, "item")));
    facts.extend(text("resume").map(|id| format!("resumes {id}")));
    facts.extend(
        ["name", "agent", "from", "check"]
            .into_iter()
            .filter_map(|name| Some(format!("{name}: {}", one_line(text(name)?)))),
    );
    facts.extend(text("tools").map(|tools| format!("tools: {tools}")));
    facts.extend(["fork", "apply"].into_iter().filter(|flag| args[flag] == true).map(str::to_owned));
    let mut line = Line::default().after(Tone::Title, tool);
    line.body.extend((!expanded).then(|| Span::new(Tone::Text, format!(" {}", one_line(&subject)))));
    line.body
        .extend((!facts.is_empty()).then(|| Span::new(Tone::Muted, format!(" · {}", facts.join(" · ")))));
    let mut lines = vec![line];
    if expanded {
        lines.extend(prose(Tone::Text, &subject));
        lines.extend(
            text("reduce").into_iter().flat_map(|text| prose(Tone::Muted, &format!("reduce: {text}"))),
        );
    }
    lines
}

/// The text that the model got. Beneath a tree, what the tree has said is left out.
pub fn answer(text: &str, beneath_tree: bool) -> Vec<Line> {
    if text.starts_with("diff --git ") {
        return diff::lines(text, usize::MAX).collect();
    }
    let is_receipt = |line: &str| {
        let id = line.strip_prefix('[').and_then(|line| line.strip_prefix(['a', 'c', 'm']));
        id.is_some_and(|id| id.starts_with(|first: char| first.is_ascii_digit()))
            && line.ends_with(']')
            && line.contains(" · ")
    };
    let text = match text.rsplit_once("\n\n") {
        Some((rest, last)) if beneath_tree && is_receipt(last) => rest,
        None if beneath_tree => "",
        _ => text,
    };
    let line = |line| Line::wrapped(if is_receipt(line) { Tone::Dim } else { Tone::Output }, line);
    text.trim_matches('\n').lines().map(line).collect()
}

/// A message from the background. Results that arrived together are apart, each under its heading.
pub fn results(message: &str) -> Vec<Vec<Line>> {
    let heading =
        |(at, _): &(usize, _)| message[at + 2..].lines().next().is_some_and(|line| line.ends_with("):"));
    let mut starts = vec![0];
    starts.extend(message.match_indices("\n\nResult of ").filter(heading).map(|(at, _)| at + 2));
    starts.push(message.len());
    let result = |span: &[usize]| {
        let text = &message[span[0]..span[1]];
        let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
        let heading = Line::wrapped(Tone::Text, first).after(Tone::Title, "rlm ");
        std::iter::once(heading).chain(answer(rest, false)).collect()
    };
    starts.windows(2).map(result).collect()
}
