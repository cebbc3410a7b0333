//! `ypi [Pi arguments]`: Pi with the extension and the shell commands.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use crate::base::fault::Fault;
use crate::base::launch::Launch;
use crate::base::os;
use crate::headless::launcher::Pi;

/// Pi knows these only as its first argument, and they start no agent.
const PI_COMMANDS: [&str; 8] = ["install", "remove", "uninstall", "update", "list", "config", "auth", "mcp"];

pub fn run(arguments: &[OsString]) -> Result<ExitCode, Fault> {
    let pi = Pi::locate()?;
    // `--quiet` is an option of ypi 0.6 that does nothing, and that Pi would refuse.
    let (options, rest) =
        arguments.split_at(arguments.iter().position(|word| word == "--").unwrap_or(arguments.len()));
    let options: Vec<_> = options.iter().filter(|word| *word != "-q" && *word != "--quiet").collect();
    let mut command = match options.first().and_then(|first| first.to_str()) {
        Some(first) if PI_COMMANDS.contains(&first) => {
            let mut command = pi.bare();
            command.args(arguments.iter().skip_while(|word| *word != first));
            command
        }
        _ => {
            let mut command = pi.command(&Launch { launcher: true, ..Launch::default() });
            choose_model(&mut command, &options);
            command.args(options).args(rest);
            command
        }
    };
    os::exec(&mut command).map_err(|error| pi.unstartable(&error))
}

/// `RLM_MODEL` and `RLM_PROVIDER` choose the top agent's model too. Pi's own options beat them, at every depth.
fn choose_model(pi: &mut Command, options: &[&OsString]) {
    for (option, variable) in [("--model", "RLM_MODEL"), ("--provider", "RLM_PROVIDER")] {
        if options.iter().any(|word| *word == option) {
            pi.env_remove(variable);
        } else if let Some(value) = std::env::var(variable).ok().filter(|value| !value.trim().is_empty()) {
            pi.args([option, value.trim()]);
        } else {
            // Pi takes no provider without a model.
            return;
        }
    }
}
