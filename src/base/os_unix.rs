//! Starts, signals and connects processes on Unix. `os_windows.rs` has the same items.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsFd;
pub use std::os::unix::fs::symlink as symlink_dir;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus};

use tokio::signal::unix::{Signal, SignalKind, signal};

pub const SHELL: &str = "sh";

/// The command that runs `line` in [`SHELL`], or in Bash if that is preferred and installed.
pub fn shell(line: &str, prefers_bash: bool) -> Command {
    let bash = prefers_bash.then(|| which::which("bash").ok()).flatten();
    line_in(&bash.map_or(SHELL.into(), PathBuf::into_os_string), line)
}

/// The command that runs `line` in `shell`.
pub fn line_in(shell: &OsStr, line: &str) -> Command {
    let mut command = Command::new(shell);
    command.args(["-c", line]);
    command
}

/// Replaces this process with `command`.
pub fn exec(command: &mut Command) -> io::Result<ExitCode> {
    Err(command.exec())
}

/// Keeps the terminal's signals, and those for this process's group, from `command`.
pub fn detach(command: &mut Command) {
    // SAFETY: setsid is async-signal-safe, and nothing is allocated.
    unsafe { command.pre_exec(|| if libc::setsid() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }) };
}

/// Keeps Ctrl-C from `command`, which otherwise stays attached to the terminal.
pub fn new_process_group(command: &mut Command) {
    command.process_group(0);
}

/// Asks a child to end, or with `force` kills it. If it leads a process group, the whole group is signalled.
pub fn terminate(pid: u32, force: bool) {
    let (pid, signal) = (pid as libc::pid_t, if force { libc::SIGKILL } else { libc::SIGTERM });
    // SAFETY: `kill` takes no pointers.
    unsafe {
        if libc::kill(-pid, signal) != 0 {
            libc::kill(pid, signal);
        }
    }
}

/// The code that a shell would report.
pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default())
}

/// Once this exists, the requests to stop no longer end the process.
pub struct Interrupts(Signal, Signal);

impl Interrupts {
    pub fn listen() -> io::Result<Self> {
        Ok(Self(signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?))
    }

    pub async fn next(&mut self) {
        tokio::select! { _ = self.0.recv() => {}, _ = self.1.recv() => {} }
    }
}

fn stdin() -> Option<Metadata> {
    File::from(io::stdin().as_fd().try_clone_to_owned().ok()?).metadata().ok()
}

/// Whether standard input is a terminal or `/dev/null`.
pub fn stdin_is_device() -> bool {
    stdin().is_some_and(|it| it.file_type().is_char_device())
}

/// Whether standard input is a file or the pipe of a shell's `|`, as opposed to a device or a socket.
pub fn stdin_is_redirected() -> bool {
    // The Korn shell's pipes are sockets that it has made read-only.
    stdin().is_some_and(|it| {
        it.is_file() || it.file_type().is_fifo() || (it.file_type().is_socket() && it.mode() & 0o777 == 0o400)
    })
}

/// Whether standard input leads back to a program that waits for this one, and not to the command
/// before it in a pipeline. Where the system does not tell, a pipe counts as a pipeline's.
pub fn stdin_is_callers() -> bool {
    let Some(own) = stdin().filter(|_| stdin_is_redirected()) else { return true };
    let writes_to_it = |descriptor: fs::DirEntry| {
        descriptor.metadata().is_ok_and(|link| link.mode() & 0o200 != 0)
            && fs::metadata(descriptor.path()).is_ok_and(|it| (it.dev(), it.ino()) == (own.dev(), own.ino()))
    };
    let descriptors = |pid: u32| fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    own.file_type().is_fifo()
        && super::processes::ancestors().iter().any(|ancestor| descriptors(ancestor.pid).any(writes_to_it))
}
