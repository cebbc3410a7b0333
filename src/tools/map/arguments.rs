//! A map's arguments, and the checks that need nothing but them.

use serde::Deserialize;
use serde_json::Value;

use crate::base::fault::Fault;
use crate::base::record::Access;
use crate::text::split::Header;
use crate::tools::call::require_prompt;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Map {
    pub prompt: String,
    pub file: Option<String>,
    pub glob: Option<Globs>,
    pub items: Option<Vec<String>>,
    #[serde(rename = "match")]
    pub matching: Option<String>,
    #[serde(default)]
    pub each: bool,
    #[serde(default)]
    pub columns: Vec<String>,
    header: Option<Value>,
    pub lines: Option<usize>,
    pub bytes: Option<usize>,
    #[serde(default)]
    pub overlap: usize,
    pub schema: Option<Value>,
    pub model: Option<String>,
    #[serde(default)]
    pub tools: Access,
    #[serde(default)]
    pub apply: bool,
    pub check: Option<String>,
    pub name: Option<String>,
    pub reduce: Option<String>,
    pub sql: Option<String>,
    pub first: Option<u64>,
    pub sample: Option<usize>,
    #[serde(default)]
    pub dry_run: bool,
    #[serde(default)]
    pub fresh: bool,
    #[serde(default)]
    pub background: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "glob must be a pattern or a list of patterns")]
pub enum Globs {
    One(String),
    Several(Vec<String>),
}

impl Map {
    pub fn check(&self) -> Result<(), Fault> {
        require_prompt(&self.prompt)?;
        let faults = [
            (
                self.apply && self.tools != Access::Write,
                "apply has no changes to apply",
                r#"Pass `tools: "write"` too."#,
            ),
            (
                !self.columns.is_empty() && !self.each,
                "columns chooses among the fields of records",
                "Pass `each` too.",
            ),
            (self.each && self.overlap > 0, "With each, no record is sent twice", "Leave out `overlap`."),
            (
                self.sql.is_some() && self.reduce.is_some(),
                "sql and reduce both combine the answers",
                "Give one of them.",
            ),
            (
                self.first.is_some() && self.sample.is_some(),
                "A sample that stops at its first hits projects nothing",
                "Give `first` or `sample`.",
            ),
            (self.first == Some(0), "`first` must be at least 1", "Leave it out to map everything."),
            (self.sample == Some(0), "`sample` must be at least 1", "Use `dry_run` to spend nothing."),
        ];
        Fault::first_of(faults)
    }

    pub fn patterns(&self) -> &[String] {
        match &self.glob {
            None => &[],
            Some(Globs::One(pattern)) => std::slice::from_ref(pattern),
            Some(Globs::Several(patterns)) => patterns,
        }
    }

    pub fn header(&self) -> Result<Header, Fault> {
        let Some(given) = &self.header else { return Ok(Header::Guess) };
        match given.to_string().trim_matches('"').to_lowercase().as_str() {
            "none" | "0" | "false" => Ok(Header::None),
            line => line.parse().map(Header::Line).map_err(|_| {
                Fault::new(format!("Bad header: {given}"))
                    .with_fix(r#"Give the number of the header's line, or "none"."#)
            }),
        }
    }
}
