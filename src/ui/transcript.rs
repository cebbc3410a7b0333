//! Reads Pi's session files as lists of [`Message`]s.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use serde_json::Value;

use crate::text;

#[derive(Default)]
pub struct Message {
    /// Pi's role; `message` for an extension's message; `gap` for a line that is not JSON.
    pub role: String,
    /// For a tool's result, the tool and whether it failed.
    pub tool: String,
    pub failed: bool,
    /// Milliseconds since 1970, or 0.
    pub at: u64,
    pub parts: Vec<Part>,
}

pub enum Part {
    Text(String),
    Thinking(String),
    Image,
    /// A tool's name and arguments.
    Call(String, Value),
    /// Why a request failed.
    Error(String),
}

impl Part {
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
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

fn message(line: &Value) -> Message {
    let message = if line["type"] == "custom_message" { line } else { &line["message"] };
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let part = |part: &Value| match (part["type"].as_str(), part["text"].as_str()) {
        (Some("toolCall"), _) => Part::Call(text(&part["name"]), part["arguments"].clone()),
        (Some("thinking"), _) => Part::Thinking(text(&part["thinking"])),
        (_, text) => text.map_or(Part::Image, |text| Part::Text(text.into())),
    };
    let mut parts = Vec::from_iter(message["content"].as_str().map(|text| Part::Text(text.into())));
    parts.extend(message["content"].as_array().into_iter().flatten().map(part));
    parts.extend(message["errorMessage"].as_str().map(|error| Part::Error(error.into())));
    let (role, at) = (message["role"].as_str().unwrap_or("message").into(), message["timestamp"].as_u64());
    Message {
        role,
        tool: text(&message["toolName"]),
        failed: message["isError"] == true,
        at: at.unwrap_or(0),
        parts,
    }
}

/// The last line of a running agent's file may not be JSON yet. If no line is, there are no messages.
pub fn messages(session: &str) -> Vec<Message> {
    let lines = session.lines().zip(1..).filter(|(line, _)| !line.trim_ascii().is_empty());
    let parse = |(line, number)| match serde_json::from_str(line) {
        Ok(line) => message(&line),
        Err(_) => {
            let parts = vec![Part::Text(format!("Line {number} is not JSON."))];
            Message { role: "gap".into(), parts, ..Message::default() }
        }
    };
    let messages: Vec<_> = lines.map(parse).collect();
    if messages.iter().all(|message| message.role == "gap") { Vec::new() } else { messages }
}
