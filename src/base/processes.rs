//! Ends the processes that a child's shell left behind.
//!
//! They are found by a variable in their environment, which outlasts `nohup`, `setsid` and the
//! death of their parents.

use std::collections::HashSet;
use std::ffi::OsString;
use std::time::{Duration, Instant};

use sysinfo::{Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, Signal, System, UpdateKind};

/// How long processes have between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
const LOOK_AGAIN: Duration = Duration::from_millis(10);
const KILL_ROUNDS: usize = 10;

/// Ends every process whose environment has `name=value`, and those that they start meanwhile. They
/// get SIGTERM first, where the platform has it.
pub fn kill_marked(name: &str, value: &str) {
    let (mark, started) = (OsString::from(format!("{name}={value}")), Instant::now());
    let (mut asked, mut kills) = (HashSet::new(), 0);
    let environment = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
    while kills < KILL_ROUNDS {
        let Ok(mut system) = System::new() else { return };
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, environment);
        let is_marked = |it: &&Process| it.status() != ProcessStatus::Zombie && it.environ().contains(&mark);
        let mut marked: Vec<_> = system.processes().values().filter(is_marked).collect();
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

/// This process's environment, without the variables that are not text.
pub fn variables() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
}
