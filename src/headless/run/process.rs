//! Runs a program in a [`Place`] until it ends or a [`Limit`] is reached. Its [`Mark`] finds whatever
//! it left behind, also from another process.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use super::{Reason, Stop, os};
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
        let (interrupt, (listening, started)) = (Self::default(), channel());
        let (flag, runtime) =
            (interrupt.0.clone(), tokio::runtime::Builder::new_current_thread().enable_io().build()?);
        std::thread::spawn(move || {
            runtime.block_on(async {
                let mut next = match os::interrupts() {
                    Ok(next) => next,
                    Err(error) => return drop(listening.send(error)),
                };
                drop(listening);
                next().await;
                flag.store(true, Ordering::SeqCst);
                next().await;
                again();
            });
        });
        started.recv().map_or(Ok(interrupt), Err)
    }

    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

#[derive(Debug, Clone)]
pub struct Limit {
    interrupt: Interrupt,
    pub(super) started: Instant,
    pub(super) timeout: Option<Duration>,
}

impl Limit {
    pub fn new(interrupt: &Interrupt, timeout: Option<Duration>) -> Self {
        Self { interrupt: interrupt.clone(), started: Instant::now(), timeout }
    }

    /// The same time again, from now.
    pub fn anew(&self) -> Self {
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

/// A variable in the environment of some processes and of all that they start.
#[derive(Debug, Clone)]
pub struct Mark(String);

impl Mark {
    pub const VALUE: &str = "1";

    pub fn new(name: &str) -> Self {
        Self(format!("YPI_MARK_{name}"))
    }

    pub fn variable(&self) -> &str {
        &self.0
    }

    pub fn kill(&self) {
        crate::base::processes::kill_marked(&self.0, Self::VALUE);
    }

    /// Waits a while for the marked processes to end.
    pub fn wait(&self) {
        let (mark, started) = (OsString::from(format!("{}={}", self.0, Self::VALUE)), Instant::now());
        let environment = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
        let any_lives = |mut system: System| {
            system.refresh_processes_specifics(ProcessesToUpdate::All, true, environment);
            system.processes().values().any(|process| process.environ().contains(&mark))
        };
        while started.elapsed() < GRACE * 2 && System::new().is_ok_and(any_lives) {
            std::thread::sleep(TICK);
        }
    }
}

/// Where a program runs.
#[derive(Debug, Clone)]
pub struct Place {
    pub cwd: PathBuf,
    /// That of the workspace in which `cwd` lies. Checks run in it; a Pi enters it for each of its commands.
    pub environment: Option<Environment>,
    pub mark: Mark,
}

impl Place {
    pub fn at(cwd: PathBuf) -> Self {
        Self { cwd, environment: None, mark: Mark::new(&crate::base::ids::random_hex(8)) }
    }

    pub(super) fn start(&self, command: &mut Command) -> io::Result<Child> {
        for name in REDIRECTS.iter().filter(|_| self.environment.is_some()) {
            command.env_remove(name);
        }
        command.current_dir(&self.cwd).env(self.mark.variable(), Mark::VALUE).spawn()
    }

    /// Waits for `child`, and ends it once `tick` returns a reason to. One that makes the file
    /// `farewell` and then closes its standard output has ended well, though it may linger.
    pub(super) fn watch(
        &self,
        mut child: Child,
        farewell: Option<PathBuf>,
        mut tick: impl FnMut() -> Option<Stop>,
    ) -> io::Result<(ExitStatus, Option<Stop>)> {
        let (pid, (ending, ended)) = (child.id(), channel());
        if let Some((mut output, farewell)) = child.stdout.take().zip(farewell) {
            let ending = ending.clone();
            std::thread::spawn(move || {
                if io::copy(&mut output, &mut io::sink()).is_ok() && farewell.exists() {
                    ending.send(Ok(ExitStatus::default())).ok();
                }
            });
        }
        std::thread::spawn(move || ending.send(child.wait()));
        let mut stopped: Option<(Stop, Instant)> = None;
        let status = loop {
            if let Ok(status) = ended.recv_timeout(TICK) {
                break status?;
            }
            match (&stopped, tick()) {
                (None, Some(stop)) => {
                    os::end(pid, false);
                    stopped = Some((stop, Instant::now()));
                }
                (Some((_, since)), _) if since.elapsed() > GRACE => os::end(pid, true),
                _ => {}
            }
        };
        if stopped.is_some() || status.code().is_none() {
            self.mark.kill();
        }
        Ok((status, stopped.map(|(stop, _)| stop)))
    }
}
