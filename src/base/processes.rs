//! Looks at other processes: the ancestors of this one, and those that a child's shell left running.
//!
//! The latter are found by a variable in their environment, which outlasts `nohup`, `setsid` and the
//! death of their parents. macOS hides the environment of its own programs, such as `/bin/sleep`, so those are found
//! by their [`Session`], or by a parent or a session leader that has the variable.

use std::collections::HashSet;
use std::ffi::OsString;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use sysinfo::{
    Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, Signal, System, UpdateKind,
};

/// How long processes have between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
const LOOK_AGAIN: Duration = Duration::from_millis(10);
const KILL_ROUNDS: usize = 10;
/// On Windows the numbers of parents can form a circle.
const MOST_ANCESTORS: usize = 100;

/// The current state of these processes, with their environments.
fn scan(which: ProcessesToUpdate) -> Option<System> {
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
    let mut system = System::new().ok()?;
    system.refresh_processes_specifics(which, true, wanted);
    Some(system)
}

/// The processes that one command started. A shell that Pi starts leads a session, and a process group, of its own.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Session {
    leader: u32,
    /// When the leader was known to run, in seconds since 1970. Its number may be used again later.
    at: u64,
}

impl Session {
    /// The session that this process leads. If it leads none, no process belongs to it.
    pub fn own() -> Self {
        Self { leader: std::process::id(), at: super::record::now_ms() / 1000 }
    }

    fn holds(&self, process: &Process, system: &System) -> bool {
        let leader = Pid::from_u32(self.leader);
        process.session_id() == Some(leader)
            && system.process(leader).is_none_or(|leader| leader.start_time() <= self.at + 1)
    }
}

/// The live processes whose environment has `name=value`, and those with none to be seen that belong to them.
fn marked<'a>(system: &'a System, name: &str, value: &str, sessions: &[Session]) -> Vec<&'a Process> {
    let mark = OsString::from(format!("{name}={value}"));
    let has_mark = |it: &Process| it.environ().contains(&mark);
    let belongs = |it: &Process| {
        let above = std::iter::successors(Some(it), |it| system.process(it.parent()?)).take(MOST_ANCESTORS);
        above.chain(it.session_id().and_then(|leader| system.process(leader))).any(has_mark)
            || sessions.iter().any(|session| session.holds(it, system))
    };
    let is_marked = |it: &&Process| {
        it.status() != ProcessStatus::Zombie && (has_mark(it) || (it.environ().is_empty() && belongs(it)))
    };
    system.processes().values().filter(is_marked).collect()
}

/// Ends every process whose environment has `name=value`, and those that they start meanwhile. They
/// get SIGTERM first, where the platform has it.
pub fn kill_marked(name: &str, value: &str, sessions: &[Session]) {
    let (mut asked, mut kills, started) = (HashSet::new(), 0, Instant::now());
    while kills < KILL_ROUNDS {
        let Some(system) = scan(ProcessesToUpdate::All) else { return };
        let mut marked = marked(&system, name, value, sessions);
        if started.elapsed() >= GRACE {
            marked.retain(|process| process.kill());
            kills += 1;
        } else if !marked.iter().any(|process| asked.contains(&process.pid())) {
            // What a process starts while it shuts down is left alone until that process has ended.
            marked.retain(|process| process.kill_with(Signal::Term).unwrap_or_else(|| process.kill()));
            asked.extend(marked.iter().map(|process| process.pid()));
        }
        if marked.is_empty() {
            return;
        }
        std::thread::sleep(LOOK_AGAIN);
    }
}

/// A variable in the environment of some processes and of all that they start.
#[derive(Debug, Clone)]
pub struct ProcessMark(String);

impl ProcessMark {
    pub const VALUE: &str = "1";

    pub fn new(name: &str) -> Self {
        Self(format!("YPI_MARK_{name}"))
    }

    pub fn variable(&self) -> &str {
        &self.0
    }

    pub fn kill(&self) {
        kill_marked(&self.0, Self::VALUE, &[]);
    }

    /// Waits up to ten seconds for the marked processes to end.
    pub fn wait(&self) {
        let until = Instant::now() + Duration::from_secs(10);
        let any_lives = |system| !marked(&system, &self.0, Self::VALUE, &[]).is_empty();
        while Instant::now() < until && scan(ProcessesToUpdate::All).is_some_and(any_lives) {
            std::thread::sleep(5 * LOOK_AGAIN);
        }
    }
}

pub struct ProcessInfo {
    pub pid: u32,
    pub parent: Option<u32>,
    pub session_leader: Option<u32>,
    /// Seconds since 1970.
    pub started: u64,
    /// The environment that it started with, as `NAME=value`.
    environment: Vec<String>,
}

impl ProcessInfo {
    pub fn of(pid: u32) -> Option<Self> {
        let system = scan(ProcessesToUpdate::Some(&[Pid::from_u32(pid)]))?;
        let process = system.process(Pid::from_u32(pid))?;
        let [parent, session_leader] = [process.parent(), process.session_id()].map(|it| it.map(Pid::as_u32));
        let environment = process.environ().iter().map(|it| it.to_string_lossy().into_owned()).collect();
        Some(Self { pid, parent, session_leader, started: process.start_time(), environment })
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment.iter().find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
    }
}

/// This process's parent, then its parent, and so on.
pub fn ancestors() -> Vec<ProcessInfo> {
    let mut seen = HashSet::from([std::process::id()]);
    let parent = |child: &ProcessInfo| ProcessInfo::of(child.parent.filter(|pid| seen.insert(*pid))?);
    std::iter::successors(ProcessInfo::of(std::process::id()), parent).skip(1).collect()
}

/// This process's environment, without the variables that are not text.
pub fn variables() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
}
