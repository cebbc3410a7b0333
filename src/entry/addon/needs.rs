//! What the adapter has to set up for the top agent.

use serde::Serialize;

use crate::agents::Config;
use crate::base::settings::Reduce;
use crate::text::shell::Rules;
use crate::tools::task;

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Needs {
    /// Whether it may delegate at all.
    pub recursion: bool,
    /// Whether its own tools need wrapping before any child exists.
    pub shell: bool,
    /// Whether there are command rules to apply.
    pub rules: bool,
    /// Whether its requests pass the meter.
    pub metered: bool,
    /// Whether it works in a workspace, so that its tools are confined like a child's.
    pub confined: bool,
    /// Whether it only serves one shell command, with no model.
    pub serve: bool,
    /// The declaration of `rlm_task` as JSON, in a repository that has tasks.
    pub task_tool: Option<&'static str>,
}

impl Needs {
    pub fn of(config: &Config) -> Self {
        let (settings, metered) = (config.settings(), config.launch.run.is_some());
        Self {
            recursion: settings.max_depth > 0,
            shell: settings.shell_helper || settings.reduce == Reduce::All || metered,
            rules: !config.rules.as_ref().is_ok_and(Rules::is_empty),
            metered,
            confined: config.launch.checkout.is_some(),
            serve: config.launch.serve,
            task_tool: task::declaration(config),
        }
    }
}
