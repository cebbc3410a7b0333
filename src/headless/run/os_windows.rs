//! What runs need from Windows.

use std::io;
use std::os::windows::process::CommandExt;
use std::path::Path;
use std::process::Command;

const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;

pub fn shell(line: &str) -> Command {
    let mut command = Command::new("cmd");
    command.args(["/d", "/s", "/c"]).raw_arg(format!("\"{line}\""));
    command
}

/// Keeps Ctrl-C from the program, so that the runner can stop it in good order.
pub fn set_apart(command: &mut Command) {
    command.creation_flags(CREATE_NEW_PROCESS_GROUP);
}

/// Ends a child and all that it started. A console program cannot be asked.
pub fn end(pid: u32, _force: bool) {
    Command::new("taskkill").args(["/T", "/F", "/PID", &pid.to_string()]).output().ok();
}

/// Starts listening, and returns what waits for the next request to stop.
pub fn interrupts() -> io::Result<impl AsyncFnMut()> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move || interrupt.recv().await.unwrap_or_default())
}

pub fn link_dir(dir: &Path, link: &Path) -> io::Result<()> {
    std::os::windows::fs::symlink_dir(dir, link)
}
