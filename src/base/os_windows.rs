//! Starts, signals and connects processes on Windows. `os_unix.rs` says what each function is for.

use std::ffi::OsStr;
use std::io;
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};

use tokio::signal::windows::{CtrlC, ctrl_c};

const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
const CREATE_NO_WINDOW: u32 = 0x0800_0000;

pub const SHELL: &str = "bash";

/// Lines run in Git Bash, as an agent's do. The `bash` on PATH is often that of WSL, so it comes last.
pub fn shell(line: &str, _prefers_bash: bool) -> Command {
    let usual = ["ProgramFiles", "ProgramFiles(x86)"].into_iter().filter_map(std::env::var_os);
    let git = which::which("git").unwrap_or_default();
    let homes = usual
        .map(|dir| Path::new(&dir).join("Git"))
        .chain(git.ancestors().skip(2).take(2).map(Path::to_owned));
    let bash = homes.map(|home| home.join(r"bin\bash.exe")).find(|bash| bash.is_file());
    line_in(&bash.map_or(SHELL.into(), PathBuf::into_os_string), line)
}

/// Git Bash cuts a long argument short, but takes a variable whole.
pub fn line_in(shell: &OsStr, line: &str) -> Command {
    let mut command = Command::new(shell);
    command.args(["-c", r#"eval -- "unset YPI_LINE; $YPI_LINE""#]).env("YPI_LINE", line);
    command
}

/// A symbolic link needs a privilege that most users lack, and a junction needs none.
pub fn symlink_dir(target: &Path, link: &Path) -> io::Result<()> {
    let absolute = || super::home::without_dots(&link.parent().unwrap_or(link).join(target));
    std::os::windows::fs::symlink_dir(target, link).or_else(|_| junction::create(absolute(), link))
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
