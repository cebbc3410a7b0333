//! Serves the commands that agents run in their shells, each from its token to its result.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use interprocess::local_socket::traits::tokio::Listener as _;
use serde_json::Value;
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio::sync::{mpsc, watch};

use crate::agents::{Command, Context, MOST_SHARE, Node, ShellCall, Supervisor};
use crate::base::fault::Fault;
use crate::base::record::Status;
use crate::base::settings::{Settings, Sources};
use crate::base::socket::{MAX_FRAME_BYTES, MAX_REQUEST_BYTES, Request, Response, RunLocation, ToolCall};
use crate::base::threads::{blocking, catch_panic};
use crate::base::tool_output::ToolOutput;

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

/// Accepts connections from when a shell first needs the socket until the session ends.
pub async fn serve(supervisor: Arc<Supervisor>) {
    let accept = async {
        let Some(listener) = supervisor.shells.take_listener().await else { return };
        loop {
            match listener.accept().await {
                Ok(stream) => drop(tokio::spawn(Connection(supervisor.clone()).serve(stream))),
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    };
    supervisor.tree.top.scope.stop.run_until_cancelled(accept).await;
}

struct Connection(Arc<Supervisor>);

impl Connection {
    async fn serve(self, stream: impl AsyncRead + AsyncWrite) {
        self.0.shells.count_connection(true);
        let (input, mut output) = tokio::io::split(stream);
        let mut input = BufReader::new(input);
        let response = catch_panic(self.answer(&mut input, &mut output)).await.flatten();
        respond(&mut output, &response.unwrap_or_else(|fault| Response::Done(fault.into()))).await.ok();
        if self.0.config.launch.serve {
            // The command may still have to read files that go when this Pi does.
            tokio::io::copy(&mut input, &mut tokio::io::sink()).await.ok();
        }
        self.0.shells.count_connection(false);
    }

    async fn answer(
        &self,
        input: &mut (impl AsyncBufRead + Unpin),
        output: &mut (impl AsyncWrite + Unpin),
    ) -> Result<Response, Fault> {
        let token = tokio::time::timeout(TOKEN_WAIT, line(&mut *input, 128)).await.ok().and_then(Result::ok);
        let agent = self.0.shells.agent_with(&token.unwrap_or_default());
        let refused = || {
            Fault::new("Refused: YPI_TOKEN names no running agent")
                .with_fix("Leave it as the agent's shell set it.")
        };
        let agent = self.0.tree.node(&agent.ok_or_else(refused)?)?;
        let mut call = match serde_json::from_str(&line(&mut *input, MAX_REQUEST_BYTES).await?)? {
            Request::Cost => return Ok(Response::Cost(self.0.recorder.totals())),
            Request::Locate => return Ok(Response::Located(self.run_location(&agent).await)),
            Request::Call(call) => *call,
        };
        if !["rlm_query", "rlm_map", "rlm_jobs"].contains(&call.tool.as_str()) {
            return Err(Fault::new(format!("Refused: {} is not a shell command", call.tool)));
        }
        if !agent.tool_set.has(&call.tool) && agent.depth < self.0.config.max_depth_of(&agent) {
            return Err(Fault::new(format!("Refused: this agent does not have {}", call.tool)));
        }
        let (settings, invalid) =
            Settings::unbounded().resolve(&Sources { env: call.env.clone(), ..Sources::default() });
        invalid.into_iter().next().map_or(Ok(()), Err)?;
        if let Some(name) = self.0.config.settings().stricter_for_session(&settings) {
            return Err(Fault::new(format!(
                "Refused: {name} holds for a whole session, not for one command"
            ))
            .with_fix("Unset it for this command. It has to be set when Pi starts."));
        }
        let mut reading = agent.scope.clone();
        reading.limit_time(settings.timeout);
        reading.limit_time(self.0.config.settings().timeout);
        let stdin = if call.stdin { reading.within(self.receive(&mut *input)).await?? } else { None };
        self.rebase_paths(&mut call);
        let shell_call = ShellCall {
            settings,
            stdin,
            stop: agent.scope.stop.child_token(),
            started: watch::Sender::new(None),
        };
        let (notify, detached, shell_call) = (call.notify, call.detached, Arc::new(shell_call));
        let result = self.call_tool(&agent, call, shell_call.clone(), input, output);
        if !notify && !detached {
            return Ok(Response::Done(result.await));
        }
        let mut done = ToolOutput::default();
        let message = async {
            done = result.await;
            let cancelled = done.structured["status"] == Status::Cancelled.to_string();
            (notify && !cancelled).then(|| {
                format!("Result of a shell job:\n{}", self.0.config.fit(&done.text, MOST_SHARE, "job.txt"))
            })
        };
        agent.inbox.post_after(&self.0.host, &agent.id, message).await;
        Ok(Response::Done(done))
    }

    async fn run_location(&self, agent: &Node) -> RunLocation {
        self.0.recorder.flush().await;
        let (run, cwd) = (self.0.config.run.clone(), self.0.config.session.cwd.clone());
        let bounded = !agent.is_top() || self.0.config.launch.run.is_some();
        RunLocation { run, agent: agent.id.clone(), cwd, store: self.0.config.store_path(), bounded }
    }

    /// Makes the command's paths start from the agent's directory, as those of a tool call do.
    fn rebase_paths(&self, call: &mut ToolCall) {
        let here =
            self.0.isolation.unmap(&call.cwd.to_string_lossy()).map_or(call.cwd.clone(), PathBuf::from);
        let own = dunce::canonicalize(&self.0.config.session.cwd)
            .unwrap_or_else(|_| self.0.config.session.cwd.clone());
        let here = here.strip_prefix(own).unwrap_or(&here).to_string_lossy();
        for (name, base) in [("context_file", &*here), ("file", &here), ("glob", &globset::escape(&here))] {
            let paths = match call.args.get_mut(name) {
                Some(Value::Array(paths)) => paths.as_mut_slice(),
                other => other.map(std::slice::from_mut).unwrap_or_default(),
            };
            for path in paths {
                if let Value::String(path) = path
                    && !path.starts_with('~')
                    && path != "$CONTEXT"
                {
                    *path = Path::new(base).join(&path).to_string_lossy().into_owned();
                }
            }
        }
    }

    async fn receive(&self, mut input: impl AsyncRead + Unpin) -> Result<Option<Arc<Context>>, Fault> {
        let (frames, received) = mpsc::channel(4);
        let config = self.0.config.clone();
        let save = blocking(move || {
            let saved =
                Context::of_stream(&config.scratch, "context", Frames(received, io::Cursor::default()));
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
    async fn call_tool(
        &self,
        agent: &Node,
        call: ToolCall,
        shell_call: Arc<ShellCall>,
        mut input: impl AsyncRead + Unpin,
        mut output: impl AsyncWrite + Unpin,
    ) -> ToolOutput {
        let number = self.0.shells.add_shell_call(shell_call.clone());
        let command = Command::Tool {
            agent: agent.id.clone(),
            call: None,
            name: call.tool,
            args: call.args,
            shell_call: Some(number),
            dry: false,
        };
        let mut result = std::pin::pin!(self.0.host.ask(command));
        let mut started = shell_call.started.subscribe();
        let result = loop {
            tokio::select! {
                result = &mut result => break result,
                _ = input.read_u8(), if !shell_call.stop.is_cancelled() => shell_call.stop.cancel(),
                _ = tokio::time::timeout(PROGRESS, started.changed()) => {
                    let record = started.borrow().as_ref().map(|node| node.record.lock().clone());
                    if let Some(record) = record {
                        respond(&mut output, &Response::Progress(record.into())).await.ok();
                    }
                }
            }
        };
        self.0.shells.remove_shell_call(number);
        result.unwrap_or_else(ToolOutput::from)
    }
}
