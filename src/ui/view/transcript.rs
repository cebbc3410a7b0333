//! A child's conversation, from Pi's session file.

use serde_json::Value;

use super::line::{Line, Tone, one_line, prose};
use crate::text::plural;

/// The lines of a prompt, and of a tool's result, unless the whole is asked for.
const PROMPT_LINES: usize = 20;
const RESULT_LINES: usize = 6;
const MOST_LINES: usize = 20_000;

/// A line that is still being written is skipped.
pub fn transcript(session: &str, whole: bool) -> Vec<Line> {
    let brief = |lines, most| if whole { lines } else { ends(lines, most) };
    let mut lines = Vec::new();
    for entry in session.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
        let message = &entry["message"];
        match message["role"].as_str() {
            Some("user") => {
                lines.push(Line::default());
                let prompt = brief(prose(Tone::Text, &text_of(message)), PROMPT_LINES);
                lines.extend(prompt.into_iter().map(|line| line.after(Tone::Accent, "▌ ")));
            }
            Some("assistant") => {
                lines.push(Line::default());
                for part in message["content"].as_array().into_iter().flatten() {
                    lines.extend(said(part, whole));
                }
                lines.extend(prose(Tone::Error, message["errorMessage"].as_str().unwrap_or_default()));
            }
            Some("toolResult") => {
                let tone = if message["isError"] == true { Tone::Error } else { Tone::Output };
                let result = brief(prose(tone, &text_of(message)), RESULT_LINES);
                let leads = std::iter::once("→ ").chain(std::iter::repeat("  "));
                lines.extend(result.into_iter().zip(leads).map(|(line, lead)| line.after(Tone::Dim, lead)));
            }
            _ => {}
        }
    }
    ends(lines, MOST_LINES)
}

fn said(part: &Value, whole: bool) -> Vec<Line> {
    let text = |name: &str| part[name].as_str().unwrap_or_default();
    match text("type") {
        "text" => prose(Tone::Text, text("text")),
        "thinking" if whole => prose(Tone::Dim, text("thinking")),
        "toolCall" => {
            let args = &part["arguments"];
            let main =
                ["command", "prompt", "pattern", "path"].into_iter().find_map(|name| args[name].as_str());
            let line = match main.filter(|_| !whole) {
                Some(main) => Line::cut(Tone::Accent, one_line(main)),
                None => Line { wrap: whole, ..Line::wrapped(Tone::Accent, &args.to_string()) },
            };
            vec![line.after(Tone::Title, format!("{} ", text("name")))]
        }
        _ => Vec::new(),
    }
}

fn text_of(message: &Value) -> String {
    match &message["content"] {
        Value::Array(parts) => parts
            .iter()
            .map(|part| part["text"].as_str().unwrap_or("(an image)"))
            .collect::<Vec<_>>()
            .join("\n"),
        text => text.as_str().unwrap_or_default().to_owned(),
    }
}

/// The first and last lines: a prompt ends with its task, and an output with its verdict.
fn ends(mut lines: Vec<Line>, most: usize) -> Vec<Line> {
    if lines.len() > most + 1 {
        let gap = Line::cut(Tone::Dim, format!("… {}", plural(lines.len() - most, "more line")));
        lines.splice(most / 2..lines.len() - most / 2, [gap]);
    }
    lines
}
