//! A trace as one page: a timeline whose rows open to their prompts and answers.
//!
//! The page has no script and may load nothing. Every text of the run passes through [`escaped`].

use std::fmt::Write;

use super::{Trace, cost, duration, remarks};
use crate::base::record::Record;
use crate::text;
use crate::ui::transcript::{Part, messages};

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
    let (head, tail) = text::ends(text, room / 2);
    let shown = match text.len() <= room {
        true => text.to_owned(),
        false => format!(
            "{head}\n[{} more bytes are in the transcript]\n{tail}",
            text.len() - head.len() - tail.len()
        ),
    };
    format!("<h2>{title}</h2><pre>{}</pre>", escaped(&shown))
}

impl<'a> Trace<'a> {
    /// What a row opens to.
    fn details(&self, record: &'a Record, room: usize) -> String {
        let session = record.transcript.as_deref().and_then(|path| text::read(path).ok());
        let messages = messages(&session.unwrap_or_default());
        let texts = |role: &'static str| {
            // A forked or resumed child's transcript starts with an earlier conversation.
            let own = messages.iter().filter(move |it| it.role == role && it.at >= record.started);
            own.flat_map(|message| &message.parts).filter_map(Part::text).filter(|text| !text.is_empty())
        };
        let prompt = texts("user").next().unwrap_or(&record.task);
        let prompt = prompt.rsplit_once("\n\n<rlm>").map_or(prompt, |(task, _limits)| task);
        let answer = texts("assistant").next_back().unwrap_or_default();
        let mut facts = vec![record.model.clone(), format!("tools: {:?}", record.access).to_lowercase()];
        let own_cost = self.own_cost(record).filter(|_| !self.forest.children(Some(&record.id)).is_empty());
        facts.extend(own_cost.map(|own| format!("{own} without its children")));
        facts.extend(remarks(record));
        facts.extend(record.transcript.iter().map(|path| path.display().to_string()));
        let error = record.error.as_deref().unwrap_or_default();
        let sections = [("Error", error), ("Prompt", prompt), ("Answer", answer)];
        let sections = sections.map(|(title, text)| section(title, text, room)).concat();
        format!("<p>{}</p>{sections}", escaped(&facts.join(" · ")))
    }

    pub fn html(&self) -> String {
        let (rows, (from, to)) = (self.rows(&self.roots, ""), self.span);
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
        for (joints, record) in rows {
            writeln!(
                page,
                r#"<details><summary class="row {status}"><span class="task"><tt>{joints}</tt><b>{id}</b> {task}</span>
<span class="status">{status}</span><span class="n">{time}</span><span class="n">{tokens}</span><span class="n">{cost}</span>
<span class="lane"><i style="left:{left:.2}%;width:{width:.2}%"></i></span></summary><div class="text">{details}</div></details>"#,
                status = record.status,
                id = escaped(record.id.as_str()),
                task = escaped(&record.task),
                time = duration(self.elapsed_ms(record)),
                tokens = record.spend.tokens,
                cost = escaped(&cost(record)),
                left = percent(record.started - from),
                width = percent(self.elapsed_ms(record)),
                details = self.details(record, room),
            )
            .ok();
        }
        page + "</body></html>\n"
    }
}
