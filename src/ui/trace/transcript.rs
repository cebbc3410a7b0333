//! Reads one of Pi's session files as a list of who said what.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use serde_json::Value;

use crate::text;

pub struct Entry {
    /// `user`, `assistant`, `call bash`, `result bash` and so on.
    pub speaker: String,
    pub text: String,
    /// Milliseconds since 1970, or 0.
    pub at: u64,
}

/// What the first line of a session file says, and how much follows it.
pub struct Summary {
    pub timestamp: String,
    pub cwd: String,
    pub bytes: u64,
    pub messages: u64,
}

pub fn summary(path: &Path) -> io::Result<Summary> {
    let file = File::open(path)?;
    let bytes = file.metadata()?.len();
    let mut lines = BufReader::new(text::decoded(file)).split(b'\n');
    let header: Value =
        serde_json::from_slice(&lines.next().transpose()?.unwrap_or_default()).unwrap_or_default();
    let [timestamp, cwd] = ["timestamp", "cwd"].map(|name| header[name].as_str().unwrap_or("?").to_owned());
    let mut messages = 0;
    for line in lines {
        messages += u64::from(line?.starts_with(br#"{"type":"message""#));
    }
    Ok(Summary { timestamp, cwd, bytes, messages })
}

fn entries_of(line: &Value) -> Vec<Entry> {
    let message = if line["type"] == "custom_message" { line } else { &line["message"] };
    let at = message["timestamp"].as_u64().unwrap_or_default();
    let word = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let speaker = match message["role"].as_str() {
        Some("system") => return Vec::new(),
        Some("toolResult") => format!("result {}", word(&message["toolName"])),
        role => role.unwrap_or("message").to_owned(),
    };
    let mut said = vec![(speaker.clone(), word(&message["content"]))];
    said.extend(message["content"].as_array().into_iter().flatten().map(
        |part| match part["type"].as_str() {
            Some("toolCall") => (format!("call {}", word(&part["name"])), part["arguments"].to_string()),
            _ => (speaker.clone(), word(&part["text"])),
        },
    ));
    said.push(("error".to_owned(), word(&message["errorMessage"])));
    said.into_iter()
        .filter(|(_, text)| !text.is_empty())
        .map(|(speaker, text)| Entry { speaker, text, at })
        .collect()
}

/// A line that is not JSON, as the last one of a running agent may be, leaves an entry that says so.
pub fn read(path: &Path) -> io::Result<Vec<Entry>> {
    let (mut entries, mut whole) = (Vec::new(), false);
    for (line, number) in BufReader::new(text::decoded(File::open(path)?)).split(b'\n').zip(1..) {
        let line = line?;
        match serde_json::from_slice(&line) {
            Ok(line) => {
                whole = true;
                entries.extend(entries_of(&line));
            }
            Err(_) if line.trim_ascii().is_empty() => {}
            Err(_) => entries.push(Entry {
                speaker: "gap".to_owned(),
                text: format!("Line {number} is not JSON."),
                at: 0,
            }),
        }
    }
    Ok(if whole { entries } else { Vec::new() })
}
