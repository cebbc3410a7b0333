//! Runs git and jj. A [`Process`] is one run of either, and can neither prompt nor be pointed at another
//! repository by the environment.

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use super::error::At;
use super::{Error, Repo, Result, os};

/// Variables that redirect git, as set for a hook or an alias that starts Pi.
pub const REDIRECTS: [&str; 8] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_PREFIX",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
];

/// Variables that change how git reads a path or prints a patch.
const FORMAT_VARIABLES: [&str; 5] = [
    "GIT_DIFF_OPTS",
    "GIT_LITERAL_PATHSPECS",
    "GIT_GLOB_PATHSPECS",
    "GIT_NOGLOB_PATHSPECS",
    "GIT_ICASE_PATHSPECS",
];

pub struct Process {
    command: Command,
    program: &'static str,
    verb: String,
    input: Option<Vec<u8>>,
}

impl Process {
    /// `program`, with its own `options`, running the subcommand `args` in `dir`.
    pub fn new(repo: &Repo, program: &'static str, dir: &Path, options: &[String], args: &[&str]) -> Self {
        let mut command = Command::new(program);
        command.current_dir(dir).args(options).args(args).envs(repo.env.iter().cloned());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.env("LC_ALL", "C").env("GIT_TERMINAL_PROMPT", "0");
        for name in REDIRECTS.iter().chain(&FORMAT_VARIABLES) {
            command.env_remove(name);
        }
        // Ctrl-C must not kill a program while it holds a lock in the user's repository.
        crate::base::os::new_process_group(&mut command);
        Self { command, program, verb: args[0].to_owned(), input: None }
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.command.arg(arg);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn dir(mut self, dir: &Path) -> Self {
        self.command.current_dir(dir);
        self
    }

    pub fn input(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.command.stdin(Stdio::piped());
        self.input = Some(bytes.into());
        self
    }

    /// Feeds `paths`, each ended by a NUL.
    pub fn input_paths<P: AsRef<Path>>(self, paths: impl IntoIterator<Item = P>) -> Self {
        let ended = |path: P| [path.as_ref().as_os_str().as_encoded_bytes(), b"\0"].concat();
        self.input(paths.into_iter().flat_map(ended).collect::<Vec<_>>())
    }

    pub fn stdin(mut self, file: std::fs::File) -> Self {
        self.command.stdin(file);
        self
    }

    /// Drops the output, so that nothing waits for a daemon that the process starts.
    pub fn silent(mut self) -> Self {
        self.command.stdout(Stdio::null()).stderr(Stdio::null());
        self
    }

    /// Starts a process that answers on its standard output what is asked on its standard input.
    pub fn start(mut self) -> Result<Child> {
        let started = self.command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn();
        started.map_err(|source| Error::Start { program: self.program, source })
    }

    pub fn stdout(mut self, file: std::fs::File) -> Self {
        self.command.stdout(file);
        self
    }

    /// What the process wrote, however it ended.
    pub fn output(&mut self) -> Result<Output> {
        let failed = |source| Error::Start { program: self.program, source };
        if let Some(dir) = self.command.get_current_dir() {
            dir.metadata().at(dir)?;
        }
        let mut child = self.command.spawn().map_err(failed)?;
        std::thread::scope(|scope| {
            if let Some((mut pipe, input)) = child.stdin.take().zip(self.input.as_ref()) {
                // A process that stops reading says why in its exit status.
                scope.spawn(move || pipe.write_all(input).ok());
            }
            child.wait_with_output().map_err(failed)
        })
    }

    pub fn failure(&self, output: &Output) -> Error {
        let said = String::from_utf8_lossy(&output.stderr);
        let mut message = said.trim().lines().take(8).collect::<Vec<_>>().join("\n");
        if message.is_empty() {
            message = output.status.to_string();
        }
        Error::Failed { command: format!("{} {}", self.program, self.verb), message }
    }

    pub fn run(mut self) -> Result<Vec<u8>> {
        let output = self.output()?;
        if output.status.success() { Ok(output.stdout) } else { Err(self.failure(&output)) }
    }

    pub fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run()?).trim_end().to_owned())
    }

    /// The answer of a command that says "no" with exit status 1.
    pub fn answer(mut self) -> Result<Option<String>> {
        let output = self.output()?;
        match output.status.code() {
            Some(0) => Ok(Some(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())),
            Some(1) => Ok(None),
            _ => Err(self.failure(&output)),
        }
    }

    pub fn paths(self) -> Result<Vec<PathBuf>> {
        Ok(fields(&self.run()?).map(os::path_from).collect())
    }
}

/// The NUL-ended fields of `-z` output.
pub fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|field| !field.is_empty())
}

/// Runs two jobs that mostly wait for processes side by side.
pub fn in_parallel<A: Send, B>(one: impl FnOnce() -> A + Send, other: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let (one, other) = (scope.spawn(one), other());
        (one.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), other)
    })
}
