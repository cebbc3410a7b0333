//! The arguments that `rlm_query` and `rlm_map` share.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::base::fault::Fault;
use crate::text;

#[derive(clap::Args)]
pub struct Flags {
    /// The task
    #[arg(allow_hyphen_values = true, required_unless_present = "prompt_file")]
    pub prompt: Option<String>,
    /// More words of the task, as xargs adds them
    #[arg(value_name = "WORD")]
    pub words: Vec<String>,
    /// Read the task from a file
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    prompt_file: Option<PathBuf>,
    /// write: edit a private copy of the project; read: only look; none: one model call
    #[arg(long, value_parser = ["write", "read", "none"])]
    pub tools: Option<String>,
    /// provider/id or a Pi model pattern, with an optional :thinking level
    #[arg(long)]
    model: Option<String>,
    /// A JSON Schema that the answer must fit, or a file that holds one
    #[arg(long, value_name = "JSON|FILE")]
    schema: Option<String>,
    /// Merge the changes into your files on success
    #[arg(long)]
    apply: bool,
    /// A command that must pass in a child's files, or nothing is applied
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// A label for the tree, the trace and dialogs
    #[arg(long)]
    name: Option<String>,
    /// Spend at most this many dollars, like RLM_BUDGET
    #[arg(long, value_name = "USD")]
    budget: Option<String>,
    /// Stop after this long (90, 5m), like RLM_TIMEOUT
    #[arg(long, value_name = "TIME")]
    timeout: Option<String>,
    /// Print the tool's whole result as one JSON object
    #[arg(long)]
    pub json: bool,
    /// Print {"job_id","output","sentinel","pid"} and go on; the sentinel file gets the exit code
    #[arg(long = "async")]
    detach: bool,
    /// Also deliver the result to the calling agent as a message, whichever PID is given
    #[arg(long, value_name = "PID")]
    notify: Option<u32>,
    /// Both --async and --notify
    #[arg(long)]
    background: bool,
}

fn read(path: &Path, flag: &str) -> Result<String, Fault> {
    text::read(path).map_err(|error| Fault::new(format!("Cannot read {flag} {}: {error}", path.display())))
}

impl Flags {
    pub fn detaches(&self) -> bool {
        self.detach || self.background
    }

    pub fn notifies(&self) -> bool {
        self.notify.is_some() || self.background
    }

    /// The tool's arguments: these, and those of `own` that are given.
    pub fn arguments(&self, mut own: Value) -> Result<Value, Fault> {
        own["prompt"] = match &self.prompt_file {
            Some(path) => read(path, "--prompt-file")?,
            None => self.prompt.iter().chain(&self.words).map(String::as_str).collect::<Vec<_>>().join(" "),
        }
        .into();
        own["tools"] = json!(self.tools);
        own["model"] = json!(self.model);
        own["check"] = json!(self.check);
        own["name"] = json!(self.name);
        own["apply"] = self.apply.into();
        if let Some(given) = &self.schema {
            let is_json = given.trim_start().starts_with('{');
            let schema = if is_json { given.clone() } else { read(Path::new(given), "--schema")? };
            own["schema"] = serde_json::from_str(&schema)
                .map_err(|error| Fault::new(format!("The schema is not JSON: {error}")))?;
        }
        if let Some(fields) = own.as_object_mut() {
            fields.retain(|_, value| !value.is_null() && *value != false);
        }
        Ok(own)
    }

    /// The `RLM_*` variables, as the flags change them.
    pub fn settings(&self) -> HashMap<String, String> {
        let flags = [("RLM_BUDGET", &self.budget), ("RLM_TIMEOUT", &self.timeout)];
        let flags = flags.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value.clone()?)));
        let variables = crate::base::processes::variables().filter(|(name, _)| name.starts_with("RLM_"));
        variables.chain(flags).collect()
    }
}
