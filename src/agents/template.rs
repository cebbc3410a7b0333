//! The section that is added to each agent's system prompt.
//!
//! A paragraph of the template may open with `<!-- needs: a b -->`. An agent gets it only if it has
//! each tool or trait named there, so nobody is told of something that it cannot use.

use std::io;
use std::path::Path;

use crate::base::fault::Fault;
use crate::base::home;
use crate::text;

const BUILT_IN: &str = include_str!("../../SYSTEM_PROMPT.md");

pub struct Template(String);

impl Template {
    /// The user's own file if one is set, else the package's, else the built-in copy.
    pub fn load(chosen: Option<&str>, package: &Path) -> Result<Self, Fault> {
        let text = match chosen {
            Some(path) => text::read(&home::expand_path(path)).map_err(|error: io::Error| {
                Fault::new(format!("Bad setting RLM_SYSTEM_PROMPT: cannot read {path}: {error}"))
            })?,
            None => text::read(&package.join("SYSTEM_PROMPT.md")).unwrap_or_else(|_| BUILT_IN.to_owned()),
        };
        let lines: Vec<_> = text.lines().map(str::trim_end).collect();
        Ok(Self(lines.join("\n").replace("{source}", &package.to_string_lossy())))
    }

    pub fn render(&self, has: impl Fn(&str) -> bool) -> String {
        let paragraphs = self.0.split("\n\n").map(str::trim).filter_map(|paragraph| {
            match paragraph.strip_prefix("<!-- needs:").and_then(|rest| rest.split_once("-->")) {
                Some((needs, body)) => needs.split_whitespace().all(&has).then(|| body.trim_start()),
                None => Some(paragraph),
            }
        });
        paragraphs.filter(|paragraph| !paragraph.is_empty()).collect::<Vec<_>>().join("\n\n")
    }
}
