//! A headless Pi that carries out one shell command, where no agent's Pi is there to do it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use tokio::sync::oneshot;

use super::{Launch, Pi};
use crate::base::fault::Fault;
use crate::base::socket::{Endpoint, SERVING};

/// It ends by itself once the command's connection closes.
pub struct ServingPi {
    process: Child,
    endpoint: oneshot::Receiver<Endpoint>,
}

impl ServingPi {
    /// `adjust` may change the command just before it starts.
    pub fn start(adjust: impl FnOnce(&mut Command)) -> Result<Self, Fault> {
        let pi = Pi::locate()?;
        let mut command = pi.command(&Launch { serve: true, launcher: true, ..Launch::default() });
        command
            .args(["--no-session", "-p", "Serve one shell command."])
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        adjust(&mut command);
        let mut process = command.spawn().map_err(|error| pi.unstartable(&error))?;
        let output = BufReader::new(process.stdout.take().expect("it is piped"));
        let (found, endpoint) = oneshot::channel();
        std::thread::spawn(move || {
            let mut lines = output.split(b'\n').map_while(Result::ok);
            let endpoint = |line: Vec<u8>| {
                serde_json::from_str(String::from_utf8_lossy(&line).split_once(SERVING)?.1).ok()
            };
            lines.find_map(endpoint).map(|endpoint| found.send(endpoint));
            lines.for_each(drop);
        });
        Ok(Self { process, endpoint })
    }

    pub async fn endpoint(&mut self) -> Result<Endpoint, Fault> {
        (&mut self.endpoint).await.map_err(|_| {
            Fault::new("Pi ended before it could run the command")
                .with_fix("`ypi doctor` checks the installation.")
        })
    }

    /// Waits until Pi has kept children's edits, recorded the run and exited.
    pub async fn end(mut self) {
        tokio::task::spawn_blocking(move || self.process.wait()).await.ok();
    }

    /// For a Pi that the command never reached, and that so has nothing to keep.
    pub fn kill(mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}
