//! A trace as one page: a timeline whose rows open to their prompts and answers.
//!
//! The page has no script and may load nothing. Every text of the run passes through [`escaped`].

use std::fmt::Write;

use super::{Branch, Trace, duration, transcript};

const STYLE: &str = include_str!("timeline.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
/// The page's room for prompts and answers, and the least and the most that one of them gets.
const TEXT_BYTES: usize = 32 << 20;
const ONE_TEXT_BYTES: (usize, usize) = (1 << 10, 64 << 10);

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn section(title: &str, text: &str, room: usize) -> String {
    if text.is_empty() {
        return String::new();
    }
    // A first message has its context at the start and its task at the end.
    let shown = if text.len() <= room {
        text.to_owned()
    } else {
        let (head, tail) =
            (text.floor_char_boundary(room / 2), text.ceil_char_boundary(text.len() - room / 2));
        format!("{}\n[{} more bytes are in the transcript]\n{}", &text[..head], tail - head, &text[tail..])
    };
    format!("<h2>{title}</h2><pre>{}</pre>", escaped(&shown))
}

/// What a row opens to.
fn details(branch: &Branch, room: usize) -> String {
    let record = &branch.record;
    let mut said =
        record.transcript.as_deref().and_then(|path| transcript::read(path).ok()).unwrap_or_default();
    // A forked or resumed child's transcript starts with an earlier conversation.
    said.retain(|entry| entry.at >= record.started);
    let prompt = said.iter().find(|entry| entry.speaker == "user").map_or(&record.task, |entry| &entry.text);
    let prompt = prompt.rsplit_once("\n\n<rlm>").map_or(prompt.as_str(), |(task, _limits)| task);
    let answer = said.iter().rfind(|entry| entry.speaker == "assistant").map_or("", |entry| &entry.text);
    let mut facts = vec![record.model.clone(), format!("tools: {:?}", record.access).to_lowercase()];
    facts.extend(
        branch
            .own_cost()
            .filter(|_| !branch.children.is_empty())
            .map(|own| format!("{own} without its children")),
    );
    facts.extend(branch.remarks());
    facts.extend(record.transcript.iter().map(|path| path.display().to_string()));
    let sections =
        [("Error", record.error.as_deref().unwrap_or_default()), ("Prompt", prompt), ("Answer", answer)];
    format!(
        "<p>{}</p>{}",
        escaped(&facts.join(" · ")),
        sections.map(|(title, text)| section(title, text, room)).concat()
    )
}

impl Trace {
    pub fn html(&self) -> String {
        let (rows, (from, to)) = (self.rows(), self.span);
        let room = (TEXT_BYTES / 2 / rows.len().max(1)).clamp(ONE_TEXT_BYTES.0, ONE_TEXT_BYTES.1);
        let percent = |ms: u64| 100.0 * ms as f64 / (to - from).max(1) as f64;
        let (id, cwd) = (escaped(self.run.id.as_str()), escaped(&self.run.cwd.to_string_lossy()));
        let ticks = [0, 1, 2, 3, 4]
            .map(|quarter| format!("<span>{}</span>", duration((to - from) * quarter / 4)))
            .concat();
        let mut page = format!(
            r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{POLICY}"><title>Run {id}</title><style>{STYLE}</style></head>
<body><h1>Run {id}</h1><p>{summary}<br>{cwd}</p>
<p>Open a row for its prompt and answer. Tokens and cost include all beneath it.</p>
<div class="row head"><span>Child</span><span>Status</span><span class="n">Time</span><span class="n">Tokens</span>
<span class="n">Cost</span><span class="ticks">{ticks}</span></div>
"#,
            summary = escaped(&self.summary()),
        );
        for (joints, branch) in rows {
            let record = &branch.record;
            writeln!(
                page,
                r#"<details><summary class="row {status}"><span class="task"><tt>{joints}</tt><b>{id}</b> {task}</span>
<span class="status">{status}</span><span class="n">{time}</span><span class="n">{tokens}</span><span class="n">{cost}</span>
<span class="lane"><i style="left:{left:.2}%;width:{width:.2}%"></i></span></summary><div class="text">{details}</div></details>"#,
                status = record.status,
                id = escaped(record.id.as_str()),
                task = escaped(&record.task),
                time = duration(branch.elapsed_ms()),
                tokens = record.spend.tokens,
                cost = escaped(&branch.cost()),
                left = percent(record.started - from),
                width = percent(branch.elapsed_ms()),
                details = details(branch, room),
            )
            .ok();
        }
        page + "</body></html>\n"
    }
}
