//! Ends the processes that a child's shell left behind.
//!
//! They are found by a variable in their environment, which outlasts `nohup`, `setsid` and the
//! death of their parents.

use std::ffi::OsString;

use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

/// Kills every process whose environment has `name=value`, and those that they start meanwhile.
pub fn kill_marked(name: &str, value: &str) {
    let mark = OsString::from(format!("{name}={value}"));
    let environment = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
    for _ in 0..10 {
        let Ok(mut system) = System::new() else { return };
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, environment);
        let alive = system.processes().values().filter(|process| process.status() != ProcessStatus::Zombie);
        if alive.filter(|process| process.environ().contains(&mark)).filter(|process| process.kill()).count()
            == 0
        {
            return;
        }
    }
}
