//! What the `ypi` program tells a Pi that it starts.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::ids::RunId;

pub const PI_PACKAGE: &str = "@earendil-works/pi-coding-agent";

/// How the `ypi` program started this Pi. It is passed in the variable `YPI_LAUNCH`, as JSON.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    /// Use the launcher's defaults: shell commands, and reduced output for the top agent.
    pub launcher: bool,
    /// A bounded run with this id: the top agent is metered too.
    pub run: Option<RunId>,
    /// The name under which other processes share this one's limits.
    pub shared_budget: Option<String>,
    /// The directory in which those processes tell each other until when a provider refuses requests.
    pub pauses: Option<PathBuf>,
    /// The top agent works in a workspace of this checkout, so its shell is confined like a child's.
    pub checkout: Option<PathBuf>,
    /// No model drives the top agent; it only serves one shell command.
    pub serve: bool,
}

impl Launch {
    pub const VARIABLE: &str = "YPI_LAUNCH";
}
