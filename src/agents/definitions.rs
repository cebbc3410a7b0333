//! The user's agent definitions: Markdown files in the format of Pi's subagent example.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;
use serde::Deserialize;
use serde_json::Value;

use super::headline;
use crate::base::fault::Fault;
use crate::text::shorten;

/// The system prompt names this many, each with the start of its description.
const LISTED: usize = 30;
const DESCRIPTION_CHARACTERS: usize = 160;

/// A file as Pi's parser has read it.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct DefinitionFile {
    pub path: PathBuf,
    pub frontmatter: Value,
    pub body: String,
    /// Why it cannot be used.
    pub error: Option<String>,
}

#[derive(Debug)]
pub struct Definition {
    pub name: String,
    description: String,
    /// `None` leaves the tools as they are.
    pub tools: Option<Vec<String>>,
    pub model: Option<String>,
    pub instructions: String,
}

/// A name with its definition, or with why its file cannot be used.
type Parsed = (String, Result<Arc<Definition>, Fault>);

/// A later one hides an earlier one of the same name.
#[derive(Default)]
pub struct Definitions(RwLock<Vec<Parsed>>);

fn tool_names(listed: &Value) -> Result<Option<Vec<String>>, &'static str> {
    let names: Option<Vec<_>> = match listed {
        Value::Null => return Ok(None),
        Value::String(names) => Some(names.split([',', ' ']).collect()),
        Value::Array(names) => names.iter().map(Value::as_str).collect(),
        _ => None,
    };
    let names =
        names.ok_or("`tools` is not a list of names")?.into_iter().map(|name| name.trim().to_lowercase());
    Ok(Some(names.filter(|name| !name.is_empty()).collect()))
}

fn parse(DefinitionFile { path, frontmatter, body, error }: DefinitionFile) -> Parsed {
    let text = |key: &str| {
        frontmatter[key].as_str().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned)
    };
    let name = text("name")
        .unwrap_or_else(|| Path::file_stem(&path).unwrap_or_default().to_string_lossy().into_owned());
    let parsed = || {
        error.map_or(Ok(()), Err)?;
        let description =
            text("description").ok_or("it has no `description` between two lines of `---` at its start")?;
        let (tools, instructions) = (tool_names(&frontmatter["tools"])?, body.trim().replace("\r\n", "\n"));
        let model = text("model").filter(|model| model != "inherit");
        Ok::<_, String>(Arc::new(Definition { name: name.clone(), description, tools, model, instructions }))
    };
    let parsed = parsed()
        .map_err(|why| Fault::new(format!("The agent definition {} cannot be used: {why}", path.display())));
    (name, parsed)
}

impl Definitions {
    pub fn set(&self, files: Vec<DefinitionFile>) {
        *self.0.write() = files.into_iter().map(parse).collect();
    }

    fn usable(&self) -> Vec<Arc<Definition>> {
        let (all, mut names) = (self.0.read(), std::collections::HashSet::new());
        let usable = all.iter().rev().filter_map(|(_, definition)| definition.clone().ok());
        let mut usable: Vec<_> = usable.filter(|definition| names.insert(definition.name.clone())).collect();
        usable.sort_by(|one, other| one.name.cmp(&other.name));
        usable
    }

    pub fn find(&self, name: &str) -> Result<Arc<Definition>, Fault> {
        let usable = self.usable();
        if let Some(found) = usable.iter().find(|definition| definition.name == name) {
            return Ok(found.clone());
        }
        let is_meant = |(own, parsed): &&Parsed| own == name || (usable.is_empty() && parsed.is_err());
        let broken = self.0.read().iter().rfind(is_meant).map(|(_, broken)| broken.clone());
        let fix = match usable.iter().map(|it| it.name.as_str()).collect::<Vec<_>>().join(", ") {
            none if none.is_empty() => {
                "None is defined in ~/.pi/agent/agents/ or .pi/agents/, so leave out agent.".to_owned()
            }
            names => format!("These are defined: {names}."),
        };
        broken.unwrap_or_else(|| Err(Fault::new(format!("There is no agent {name:?}")).with_fix(fix)))
    }

    /// A paragraph of the system prompt, or nothing where there are none.
    pub(super) fn listing(&self) -> String {
        let line = |it: &Arc<Definition>| {
            format!("\n- {}: {}", it.name, shorten(&headline(&it.description), DESCRIPTION_CHARACTERS))
        };
        match self.usable().iter().take(LISTED).map(line).collect::<String>() {
            none if none.is_empty() => none,
            lines => format!("\n\nThe user has defined these for rlm_query's agent:{lines}"),
        }
    }
}
