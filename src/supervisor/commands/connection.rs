//! One shell command, from its token to its result.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::Ticket;
use crate::fault::Fault;
use crate::host::{Command, ToolOutput};
use crate::record::Status;
use crate::settings::{Settings, Sources};
use crate::socket::{MAX_FRAME_BYTES, MAX_REQUEST_BYTES, Request, Response, ToolCall, Whereabouts};
use crate::supervisor::context::Context;
use crate::supervisor::outcome::MOST_SHARE;
use crate::supervisor::{Node, Supervisor, blocking, unpanicked};

const PROGRESS: Duration = Duration::from_millis(200);
const TOKEN_WAIT: Duration = Duration::from_secs(10);

async fn line(input: impl AsyncBufRead + Unpin, most: u64) -> io::Result<String> {
    let mut line = String::new();
    input.take(most).read_line(&mut line).await?;
    line.strip_suffix('\n')
        .map(str::to_owned)
        .ok_or_else(|| io::Error::other("the request is cut short, or too long"))
}

async fn respond(mut output: impl AsyncWrite + Unpin, response: &Response) -> io::Result<()> {
    output.write_all(format!("{}\n", serde_json::to_string(response)?).as_bytes()).await
}

/// Frames of standard input, for a thread that reads.
struct Frames(mpsc::Receiver<Vec<u8>>, io::Cursor<Vec<u8>>);

impl Read for Frames {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.1.position() == self.1.get_ref().len() as u64 {
            self.1 = io::Cursor::new(self.0.blocking_recv().unwrap_or_default());
        }
        Read::read(&mut self.1, into)
    }
}

impl Supervisor {
    pub(in crate::supervisor) async fn converse(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite) {
        self.commands.connections.send_modify(|(ever, open)| (*ever, *open) = (*ever + 1, *open + 1));
        let (input, mut output) = tokio::io::split(stream);
        let mut input = BufReader::new(input);
        let response = unpanicked(self.answer(&mut input, &mut output)).await.flatten();
        respond(&mut output, &response.unwrap_or_else(|fault| Response::Done(fault.into()))).await.ok();
        if self.launch.serve {
            // The command may still have to read files that go when this Pi does.
            tokio::io::copy(&mut input, &mut tokio::io::sink()).await.ok();
        }
        self.commands.connections.send_modify(|(_, open)| *open -= 1);
    }

    async fn answer(
        self: &Arc<Self>,
        input: &mut (impl AsyncBufRead + Unpin),
        output: &mut (impl AsyncWrite + Unpin),
    ) -> Result<Response, Fault> {
        let token = tokio::time::timeout(TOKEN_WAIT, line(&mut *input, 128)).await.ok().and_then(Result::ok);
        let agent = self.commands.agents.lock().get(&token.unwrap_or_default()).cloned();
        let refused = || {
            Fault::new("Refused: YPI_TOKEN names no running agent")
                .with_fix("Leave it as the agent's shell set it.")
        };
        let agent = self.node(&agent.ok_or_else(refused)?)?;
        let mut call = match serde_json::from_str(&line(&mut *input, MAX_REQUEST_BYTES).await?)? {
            Request::Cost => return Ok(Response::Cost(*self.totals.lock())),
            Request::Locate => return Ok(Response::Located(self.whereabouts(&agent).await)),
            Request::Call(call) => *call,
        };
        if !["rlm_query", "rlm_map", "rlm_jobs"].contains(&call.tool.as_str()) {
            return Err(Fault::new(format!("Refused: {} is not a shell command", call.tool)));
        }
        if !agent.loadout.has(&call.tool) && agent.depth < self.max_depth_of(&agent) {
            return Err(Fault::new(format!("Refused: this agent does not have {}", call.tool)));
        }
        let (settings, invalid) =
            Settings::unbounded().resolve(&Sources { env: call.env.clone(), ..Sources::default() });
        invalid.into_iter().next().map_or(Ok(()), Err)?;
        if let Some(name) = self.settings().stricter_for_session(&settings) {
            return Err(Fault::new(format!(
                "Refused: {name} holds for a whole session, not for one command"
            ))
            .with_fix("Unset it, or ask the user to start Pi with it."));
        }
        let mut reading = agent.scope.clone();
        let allowed = settings.timeout.into_iter().chain(self.settings().timeout);
        reading.deadline =
            allowed.map(|allowed| (Instant::now() + allowed, allowed)).chain(reading.deadline).min();
        let stdin = if call.stdin { reading.within(self.receive(&mut *input)).await?? } else { None };
        self.rebase_paths(&mut call);
        let ticket = Ticket {
            settings,
            stdin,
            stop: agent.scope.stop.child_token(),
            started: watch::Sender::new(None),
        };
        let (notify, detached, ticket) = (call.notify, call.detached, Arc::new(ticket));
        let result = self.carry_out(&agent, call, ticket.clone(), input, output);
        if !notify && !detached {
            return Ok(Response::Done(result.await));
        }
        let mut done = ToolOutput::default();
        let message = async {
            done = result.await;
            let cancelled = done.structured["status"] == Status::Cancelled.to_string();
            (notify && !cancelled)
                .then(|| format!("Result of a shell job:\n{}", self.fit(&done.text, MOST_SHARE, "job.txt")))
        };
        self.post_after(&agent, message).await;
        Ok(Response::Done(done))
    }

    async fn whereabouts(&self, agent: &Node) -> Whereabouts {
        self.flush_journal().await;
        let (run, cwd) = (self.run.clone(), self.session.cwd.clone());
        let bounded = !agent.is_top() || self.launch.run.is_some();
        Whereabouts { run, agent: agent.id.clone(), cwd, store: self.store_path(), bounded }
    }

    /// Makes the command's paths start from the agent's directory, as those of a tool call do.
    fn rebase_paths(&self, call: &mut ToolCall) {
        let here = self.unmap(&call.cwd.to_string_lossy()).map_or(call.cwd.clone(), PathBuf::from);
        let own = dunce::canonicalize(&self.session.cwd).unwrap_or_else(|_| self.session.cwd.clone());
        let here = here.strip_prefix(own).unwrap_or(&here).to_string_lossy();
        for (name, base) in [("context_file", &*here), ("file", &here), ("glob", &globset::escape(&here))] {
            if let Some(Value::String(path)) = call.args.get_mut(name)
                && !path.starts_with('~')
                && path != "$CONTEXT"
            {
                *path = Path::new(base).join(&path).to_string_lossy().into_owned();
            }
        }
    }

    async fn receive(
        self: &Arc<Self>,
        mut input: impl AsyncRead + Unpin,
    ) -> Result<Option<Arc<Context>>, Fault> {
        let (frames, received) = mpsc::channel(4);
        let supervisor = self.clone();
        let save = blocking(move || {
            let saved =
                Context::of_stream(&supervisor.scratch, "context", Frames(received, io::Cursor::default()));
            saved.map_err(|error| Fault::new(format!("Cannot save the standard input: {error}")))
        });
        let read = async move {
            loop {
                let bytes = input.read_u32().await? as usize;
                if bytes > MAX_FRAME_BYTES {
                    return Err(io::Error::other("a frame of standard input is too long"));
                }
                let mut frame = vec![0; bytes];
                input.read_exact(&mut frame).await?;
                if bytes == 0 || frames.send(frame).await.is_err() {
                    return Ok(());
                }
            }
        };
        let (saved, read) = tokio::join!(save, read);
        read?;
        Ok(Some(Arc::new(saved?)).filter(|context| context.bytes > 0))
    }

    /// Makes the tool call, reports its progress, and cancels it if the command goes away.
    async fn carry_out(
        &self,
        agent: &Node,
        call: ToolCall,
        ticket: Arc<Ticket>,
        mut input: impl AsyncRead + Unpin,
        mut output: impl AsyncWrite + Unpin,
    ) -> ToolOutput {
        let number = self.commands.issue(ticket.clone());
        let command = Command::Tool {
            agent: agent.id.clone(),
            call: None,
            name: call.tool,
            args: call.args,
            ticket: Some(number),
            dry: false,
        };
        let mut result = std::pin::pin!(self.ask(command));
        let mut started = ticket.started.subscribe();
        let result = loop {
            tokio::select! {
                result = &mut result => break result,
                _ = input.read_u8(), if !ticket.stop.is_cancelled() => ticket.stop.cancel(),
                _ = tokio::time::timeout(PROGRESS, started.changed()) => {
                    let record = started.borrow().as_ref().map(|node| node.record.lock().clone());
                    if let Some(record) = record {
                        respond(&mut output, &Response::Progress(record.into())).await.ok();
                    }
                }
            }
        };
        self.commands.tickets.lock().remove(&number);
        result.unwrap_or_else(ToolOutput::from)
    }
}
