//! A child's conversation, from Pi's session file.

use super::line::{Line, Tone, one_line, prose};
use crate::text::plural;
use crate::ui::transcript::{Message, Part, messages};

/// The lines of a prompt, and of a tool's result, unless the whole is asked for.
const PROMPT_LINES: usize = 20;
const RESULT_LINES: usize = 6;
const MOST_LINES: usize = 20_000;

/// A line that is still being written is skipped.
pub fn transcript(session: &str, whole: bool) -> Vec<Line> {
    let brief = |lines, most| if whole { lines } else { ends(lines, most) };
    let mut lines = Vec::new();
    for Message { role, failed, parts, .. } in messages(session) {
        match role.as_str() {
            "user" => {
                lines.push(Line::default());
                let prompt = brief(prose(Tone::Text, &text_of(&parts)), PROMPT_LINES);
                lines.extend(prompt.into_iter().map(|line| line.after(Tone::Accent, "▌ ")));
            }
            "assistant" => {
                lines.push(Line::default());
                lines.extend(parts.iter().flat_map(|part| answer_lines(part, whole)));
            }
            "toolResult" => {
                let tone = if failed { Tone::Error } else { Tone::Output };
                let result = brief(prose(tone, &text_of(&parts)), RESULT_LINES);
                let leads = std::iter::once("→ ").chain(std::iter::repeat("  "));
                lines.extend(result.into_iter().zip(leads).map(|(line, lead)| line.after(Tone::Dim, lead)));
            }
            _ => {}
        }
    }
    ends(lines, MOST_LINES)
}

fn answer_lines(part: &Part, whole: bool) -> Vec<Line> {
    match part {
        Part::Text(text) => prose(Tone::Text, text),
        Part::Thinking(text) if whole => prose(Tone::Dim, text),
        Part::Error(text) => prose(Tone::Error, text),
        Part::Call(tool, args) => {
            let main = ["command", "prompt", "pattern", "path"].into_iter().find_map(|it| args[it].as_str());
            let line = match main.filter(|_| !whole) {
                Some(main) => Line::cut(Tone::Accent, one_line(main)),
                None => Line { wrap: whole, ..Line::wrapped(Tone::Accent, &args.to_string()) },
            };
            vec![line.after(Tone::Title, format!("{tool} "))]
        }
        _ => Vec::new(),
    }
}

fn text_of(parts: &[Part]) -> String {
    parts.iter().map(|part| part.text().unwrap_or("(an image)")).collect::<Vec<_>>().join("\n")
}

/// The first and last lines: a prompt ends with its task, and an output with its verdict.
fn ends(mut lines: Vec<Line>, most: usize) -> Vec<Line> {
    if lines.len() > most + 1 {
        let gap = Line::cut(Tone::Dim, format!("… {}", plural(lines.len() - most, "more line")));
        lines.splice(most / 2..lines.len() - most / 2, [gap]);
    }
    lines
}
