//! The command's side of the socket.

use std::io::{self, BufRead, BufReader, Read, Write};

use interprocess::local_socket::Stream;
use interprocess::local_socket::traits::Stream as _;

use super::{ADDRESS, Endpoint, MAX_FRAME_BYTES, Request, Response, TOKEN};

impl Endpoint {
    /// The agent whose shell this process runs in.
    pub fn from_env() -> Option<Self> {
        let address = std::env::var(ADDRESS).ok().filter(|address| !address.is_empty())?;
        Some(Self { address, token: std::env::var(TOKEN).unwrap_or_default() })
    }

    pub fn send(&self, request: &Request) -> io::Result<Connection> {
        let mut stream = Stream::connect(super::name(&self.address)?)?;
        let sent =
            stream.write_all(format!("{}\n{}\n", self.token, serde_json::to_string(request)?).as_bytes());
        unless_refused(sent).map(|()| Connection(BufReader::new(stream)))
    }
}

/// A supervisor that stops listening has left its reason to be read.
fn unless_refused(sent: io::Result<()>) -> io::Result<()> {
    sent.or_else(|error| match error.kind() {
        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Ok(()),
        _ => Err(error),
    })
}

/// Dropping it cancels the work.
pub struct Connection(BufReader<Stream>);

impl Connection {
    /// Sends all of `input`, for a call with `stdin` set.
    pub fn send_stdin(&mut self, mut input: impl Read) -> io::Result<()> {
        let mut frame = vec![0; 4 + MAX_FRAME_BYTES];
        loop {
            let bytes = input.read(&mut frame[4..])?;
            frame[..4].copy_from_slice(&(bytes as u32).to_be_bytes());
            let sent = self.0.get_mut().write_all(&frame[..4 + bytes]);
            if bytes == 0 || sent.is_err() {
                return unless_refused(sent);
            }
        }
    }

    pub fn receive(&mut self) -> io::Result<Response> {
        let mut line = String::new();
        if self.0.read_line(&mut line)? == 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "Pi ended before it answered"));
        }
        Ok(serde_json::from_str(&line)?)
    }
}
