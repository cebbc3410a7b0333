//! `ypi [Pi arguments]`: Pi with the extension and the shell commands.

use std::ffi::OsString;
use std::process::ExitCode;

use super::os;
use crate::fault::Fault;
use crate::launcher::Pi;
use crate::supervisor::Launch;

/// Pi knows these only as its first argument, and they start no agent.
const PI_COMMANDS: [&str; 8] = ["install", "remove", "uninstall", "update", "list", "config", "auth", "mcp"];

pub fn run(arguments: &[OsString]) -> Result<ExitCode, Fault> {
    let pi = Pi::locate()?;
    let mut command = match arguments.first().and_then(|first| first.to_str()) {
        Some(first) if PI_COMMANDS.contains(&first) => pi.bare(),
        _ => pi.command(&Launch { launcher: true, ..Launch::default() }),
    };
    os::hand_over(command.args(arguments)).map_err(|error| pi.unstartable(&error))
}
