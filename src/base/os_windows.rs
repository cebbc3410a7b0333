//! Starts, signals and connects processes on Windows. `os_unix.rs` says what each function is for.

use std::io;
pub use std::os::windows::fs::symlink_dir;
use std::os::windows::process::CommandExt;
use std::process::{Command, ExitCode, ExitStatus};

use tokio::signal::windows::{CtrlC, ctrl_c};

const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
const CREATE_NO_WINDOW: u32 = 0x0800_0000;

pub const SHELL: &str = "cmd";

pub fn shell(line: &str, _prefers_bash: bool) -> Command {
    let mut command = Command::new(SHELL);
    command.args(["/d", "/s", "/c"]).raw_arg(format!("\"{line}\""));
    command
}

pub fn exec(command: &mut Command) -> io::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _left_to_pi = runtime.block_on(async { Interrupts::listen() })?;
    Ok(u8::try_from(exit_code(command.status()?)).map_or(ExitCode::FAILURE, ExitCode::from))
}

pub fn detach(command: &mut Command) {
    command.creation_flags(CREATE_NEW_PROCESS_GROUP | CREATE_NO_WINDOW);
}

pub fn new_process_group(command: &mut Command) {
    command.creation_flags(CREATE_NEW_PROCESS_GROUP);
}

/// Kills a child and all that it started, because a console program cannot be asked to end.
pub fn terminate(pid: u32, _force: bool) {
    Command::new("taskkill").args(["/T", "/F", "/PID", &pid.to_string()]).output().ok();
}

pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or(1)
}

pub struct Interrupts(CtrlC);

impl Interrupts {
    pub fn listen() -> io::Result<Self> {
        ctrl_c().map(Self)
    }

    pub async fn next(&mut self) {
        self.0.recv().await;
    }
}

pub fn stdin_is_device() -> bool {
    io::IsTerminal::is_terminal(&io::stdin())
}

pub fn stdin_is_redirected() -> bool {
    false
}

pub fn stdin_is_callers() -> bool {
    false
}
