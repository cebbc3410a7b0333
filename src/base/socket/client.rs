//! The command's side of the socket. Dropping both halves of a connection cancels the work.

use std::io::{self, BufRead, ErrorKind, Write};
use std::time::Duration;

use interprocess::local_socket::tokio::Stream;
use interprocess::local_socket::traits::Stream as _;
use interprocess::local_socket::traits::tokio::Stream as _;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines, ReadHalf, WriteHalf};

use super::{ADDRESS, Endpoint, MAX_FRAME_BYTES, Request, Response, TOKEN};
use crate::base::fault::Explain;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Cannot reach the agent's Pi at {0}")]
    Unreachable(String, #[source] io::Error),
    #[error("{0}")]
    Refused(String),
    #[error("Pi ended before it answered")]
    Ended,
    #[error("Pi's answer is not understood")]
    Garbled(#[from] serde_json::Error),
}

impl Explain for Error {
    fn fix(&self) -> Option<String> {
        match self {
            Self::Unreachable(..) => Some(format!("If that Pi has ended, unset {ADDRESS}.")),
            Self::Garbled(_) => Some("Use the commands of the version that Pi has loaded.".to_owned()),
            Self::Refused(_) | Self::Ended => None,
        }
    }
}

impl Endpoint {
    /// The agent whose shell this process runs in.
    pub fn from_env() -> Option<Self> {
        let address = std::env::var(ADDRESS).ok().filter(|address| !address.is_empty())?;
        Some(Self { address, token: std::env::var(TOKEN).unwrap_or_default() })
    }

    fn opening(&self, request: &Request) -> Result<String, Error> {
        Ok(format!("{}\n{}\n", self.token, serde_json::to_string(request)?))
    }

    fn unreachable(&self, error: io::Error) -> Error {
        Error::Unreachable(self.address.clone(), error)
    }

    /// Asks something that the supervisor answers at once, and blocks until it has.
    pub fn ask(&self, request: &Request) -> Result<Response, Error> {
        let stream = super::name(&self.address).and_then(interprocess::local_socket::Stream::connect);
        let mut stream = stream.map_err(|error| self.unreachable(error))?;
        stream.write_all(self.opening(request)?.as_bytes()).ok();
        match response(io::BufReader::new(stream).lines().next().transpose())? {
            Response::Done(refusal) => Err(Error::Refused(refusal.text)),
            response => Ok(response),
        }
    }

    pub async fn send(&self, request: &Request) -> Result<(Sender, Receiver), Error> {
        let stream = self.connect().await.map_err(|error| self.unreachable(error))?;
        let (responses, sender) = tokio::io::split(stream);
        let mut sender = Sender(sender);
        sender.write(self.opening(request)?.as_bytes()).await;
        Ok((sender, Receiver(BufReader::new(responses).lines())))
    }

    async fn connect(&self) -> io::Result<Stream> {
        loop {
            match Stream::connect(super::name(&self.address)?).await {
                // Many commands at once can fill the queue of connections.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                connected => return connected,
            }
        }
    }
}

fn response(line: io::Result<Option<String>>) -> Result<Response, Error> {
    Ok(serde_json::from_str(&line.ok().flatten().ok_or(Error::Ended)?)?)
}

pub struct Sender(WriteHalf<Stream>);

impl Sender {
    /// A failure is ignored, because a supervisor that stops reading sends its reason as a response.
    async fn write(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).await.ok();
    }

    /// Sends some standard input, for a call with `stdin` set.
    pub async fn input(&mut self, bytes: &[u8]) {
        for frame in bytes.chunks(MAX_FRAME_BYTES) {
            self.write(&(frame.len() as u32).to_be_bytes()).await;
            self.write(frame).await;
        }
    }

    pub async fn end_input(&mut self) {
        self.write(&0_u32.to_be_bytes()).await;
    }

    /// Cancels work that has started. Its result still arrives.
    pub async fn cancel(&mut self) {
        self.write(b"\n").await;
    }
}

pub struct Receiver(Lines<BufReader<ReadHalf<Stream>>>);

impl Receiver {
    /// Loses nothing if it is dropped before it is ready.
    pub async fn next(&mut self) -> Result<Response, Error> {
        response(self.0.next_line().await)
    }
}
