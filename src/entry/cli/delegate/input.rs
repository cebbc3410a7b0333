//! The context that a command streams to the supervisor.
//!
//! A pipeline's input is awaited for as long as it takes. But a program that starts this one often
//! leaves it a pipe that it will neither write to nor close, so that kind gets only a short while.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::base::fault::Fault;
use crate::base::os;
use crate::base::socket::client::Sender;
use crate::entry::cli::output::note;

const CALLERS_WAIT: Duration = Duration::from_secs(3);
/// After this, a wait looks like a hang unless it is explained.
const QUIET_WAIT: Duration = Duration::from_secs(30);
const CHUNK_BYTES: usize = 256 * 1024;

pub struct Input {
    chunks: mpsc::Receiver<io::Result<Vec<u8>>>,
    /// Whether the user named it, so that it is certain to be meant.
    named: bool,
    /// The option that names it.
    flag: &'static str,
    given_up: bool,
}

impl Input {
    /// Standard input, unless it is a terminal. `RLM_STDIN` says that it is meant.
    pub fn implied(flag: &'static str) -> Option<Self> {
        let meant = std::env::var_os("RLM_STDIN").is_some_and(|value| !value.is_empty());
        (!io::stdin().is_terminal()).then(|| Self::of(io::stdin(), meant, flag))
    }

    /// The file that this command's `CONTEXT` names, if nothing is piped. An agent's Pi cannot see the variable.
    pub fn variable() -> Option<String> {
        std::env::var("CONTEXT").ok().filter(|path| os::stdin_is_device() && Path::new(path).is_file())
    }

    /// The stream that `path` names, if only this process can open it: `-`, `/dev/stdin`, `<(…)`.
    pub fn named(path: &str, flag: &'static str) -> Result<Option<Self>, Fault> {
        if path == "-" || path == "/dev/stdin" {
            return Ok(Some(Self::of(io::stdin(), true, flag)));
        }
        if !["/dev/fd", "/proc/self/fd"].iter().any(|dir| Path::new(path).starts_with(dir)) {
            return Ok(None);
        }
        let file = File::open(path).map_err(|error| Fault::new(format!("Cannot read {path}: {error}")))?;
        Ok(Some(Self::of(file, true, flag)))
    }

    fn of(mut source: impl Read + Send + 'static, named: bool, flag: &'static str) -> Self {
        let (read, chunks) = mpsc::channel(4);
        std::thread::spawn(move || {
            let mut buffer = vec![0; CHUNK_BYTES];
            loop {
                let chunk = match source.read(&mut buffer) {
                    Ok(0) => return,
                    // Node leaves a pipe that it has looked at non-blocking, for all who share it.
                    Err(error)
                        if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) =>
                    {
                        std::thread::sleep(Duration::from_millis(2));
                        continue;
                    }
                    bytes => bytes.map(|bytes| buffer[..bytes].to_vec()),
                };
                if read.blocking_send(chunk).is_err() {
                    return;
                }
            }
        });
        Self { chunks, named, flag, given_up: false }
    }

    async fn next(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        let chunk = self.chunks.recv().await.transpose();
        chunk.map_err(|error| Fault::new(format!("Cannot read the input: {error}")))
    }

    async fn first(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        if let Ok(first) = timeout(CALLERS_WAIT, self.next()).await {
            return first;
        }
        if !self.named && os::stdin_is_callers() {
            note(format!(
                "Going on without standard input, which is open but silent. `{} -` waits for it.",
                self.flag
            ));
            self.given_up = true;
            return Ok(None);
        }
        if let Ok(first) = timeout(QUIET_WAIT, self.next()).await {
            return first;
        }
        note("Still waiting for standard input. If none is to come, add `</dev/null`.");
        self.next().await
    }

    /// Sends all of it. Where it was meant but is empty, `if_empty` says whether the call goes on.
    pub async fn send(&mut self, to: &mut Sender, if_empty: fn() -> Result<(), Fault>) -> Result<(), Fault> {
        let mut chunk = self.first().await?;
        if chunk.is_none() && !self.given_up && (self.named || os::stdin_is_redirected()) {
            if_empty()?;
        }
        while let Some(bytes) = chunk {
            to.input(&bytes).await;
            chunk = self.next().await?;
        }
        to.end_input().await;
        Ok(())
    }

    /// Resolves if input comes after the call has started without it.
    pub async fn late(&mut self) -> Fault {
        if !self.given_up || !matches!(self.next().await, Ok(Some(_))) {
            return std::future::pending().await;
        }
        Fault::new("Standard input arrived after the work had started without it, so the work was cancelled")
            .with_fix(format!("Pass `{} -` to wait for it.", self.flag))
    }
}
