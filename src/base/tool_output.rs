//! The result of a tool, as it goes to a model, a script or a shell command.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fault::Fault;

/// A tool's result: text for the model, and the same for a script.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ToolOutput {
    pub text: String,
    #[serde(default)]
    pub structured: Value,
    pub is_error: bool,
}

impl ToolOutput {
    pub fn new(text: impl Into<String>, structured: Value) -> Self {
        Self { text: text.into(), structured, is_error: false }
    }
}

impl From<Fault> for ToolOutput {
    fn from(fault: Fault) -> Self {
        Self { text: fault.to_string(), structured: Value::Null, is_error: true }
    }
}
