//! What runs need from Unix.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use tokio::signal::unix::{SignalKind, signal};

pub fn shell(line: &str) -> Command {
    let mut command = Command::new(which::which("bash").unwrap_or_else(|_| "sh".into()));
    command.args(["-c", line]);
    command
}

/// Keeps Ctrl-C from the program, so that the runner can stop it in good order.
pub fn set_apart(command: &mut Command) {
    command.process_group(0);
}

/// Asks a child to end, or ends it. If it was set apart, that goes for its group.
pub fn end(pid: u32, force: bool) {
    let (pid, signal) = (pid as libc::pid_t, if force { libc::SIGKILL } else { libc::SIGTERM });
    // SAFETY: `kill` takes no pointers.
    unsafe {
        if libc::kill(-pid, signal) != 0 {
            libc::kill(pid, signal);
        }
    }
}

/// Starts listening, and returns what waits for the next request to stop.
pub fn interrupts() -> io::Result<impl AsyncFnMut()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move || tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () })
}

pub fn link_dir(dir: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(dir, link)
}
