//! Runs a program in a [`ProcessContext`] until it ends or a [`Deadline`] is reached. Its
//! [`ProcessMark`] finds whatever it left behind, also from another process.

use std::io;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use super::{Reason, Stop};
use crate::base::os;
use crate::base::processes::ProcessMark;
use crate::workspace::{Environment, REDIRECTS};

pub(super) const TICK: Duration = Duration::from_millis(50);
/// How long a program has to end by itself. Pi keeps its children's edits in that time.
const GRACE: Duration = Duration::from_secs(5);

/// Whether the user has asked to stop.
#[derive(Debug, Clone, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// Takes over Ctrl-C and SIGTERM, and calls `again` when either comes a second time.
    pub fn listen(again: fn()) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let mut interrupts = runtime.block_on(async { os::Interrupts::listen() })?;
        let flag = Arc::new(AtomicBool::new(false));
        let interrupt = Self(flag.clone());
        std::thread::spawn(move || {
            runtime.block_on(interrupts.next());
            flag.store(true, Ordering::SeqCst);
            runtime.block_on(interrupts.next());
            again();
        });
        Ok(interrupt)
    }

    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

/// When work must stop: after a timeout, or when the user interrupts it.
#[derive(Debug, Clone)]
pub struct Deadline {
    interrupt: Interrupt,
    pub(super) started: Instant,
    pub(super) timeout: Option<Duration>,
}

impl Deadline {
    pub fn new(interrupt: &Interrupt, timeout: Option<Duration>) -> Self {
        Self { interrupt: interrupt.clone(), started: Instant::now(), timeout }
    }

    /// The same time again, from now.
    pub fn restarted(&self) -> Self {
        Self::new(&self.interrupt, self.timeout)
    }

    pub fn reached(&self) -> Option<Stop> {
        if self.interrupt.is_set() {
            return Some(Stop::new(Reason::Cancelled, "Interrupted"));
        }
        let allowed = humantime::format_duration(self.timeout.filter(|&it| self.started.elapsed() >= it)?);
        Some(Stop::new(
            Reason::Timeout,
            format!("Timeout exceeded: {allowed} have passed. Raise --timeout to allow more."),
        ))
    }
}

/// Where a program runs.
#[derive(Debug, Clone)]
pub struct ProcessContext {
    pub cwd: PathBuf,
    /// That of the workspace in which `cwd` lies. Checks run in it; a Pi enters it for each of its commands.
    pub environment: Option<Environment>,
    pub mark: ProcessMark,
}

impl ProcessContext {
    pub fn at(cwd: PathBuf) -> Self {
        Self { cwd, environment: None, mark: ProcessMark::new(&crate::base::ids::random_hex(8)) }
    }

    pub(super) fn start(&self, command: &mut Command) -> io::Result<Child> {
        for name in REDIRECTS.iter().filter(|_| self.environment.is_some()) {
            command.env_remove(name);
        }
        command.current_dir(&self.cwd).env(self.mark.variable(), ProcessMark::VALUE).spawn()
    }

    /// Waits for `child`, and ends it once `tick` returns a reason to.
    pub(super) fn watch(
        &self,
        mut child: Child,
        mut tick: impl FnMut() -> Option<Stop>,
    ) -> io::Result<(ExitStatus, Option<Stop>)> {
        let (pid, (ending, ended)) = (child.id(), channel());
        std::thread::spawn(move || ending.send(child.wait()));
        let mut stopped: Option<(Stop, Instant)> = None;
        let status = loop {
            if let Ok(status) = ended.recv_timeout(TICK) {
                break status?;
            }
            match (&stopped, tick()) {
                (None, Some(stop)) => {
                    os::terminate(pid, false);
                    stopped = Some((stop, Instant::now()));
                }
                (Some((_, since)), _) if since.elapsed() > GRACE => os::terminate(pid, true),
                _ => {}
            }
        };
        if stopped.is_some() || status.code().is_none() {
            self.mark.kill();
        }
        Ok((status, stopped.map(|(stop, _)| stop)))
    }
}
