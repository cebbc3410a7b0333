//! `PI_TRACE_FILE`: one line at the start and at the end of each child.

use std::collections::HashSet;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::base::fault::{Fault, INTERRUPTED, TIMED_OUT};
use crate::base::ids::{ChildId, RunId};
use crate::base::record::{Event, Record, Status};

pub struct TraceFile {
    path: PathBuf,
    run: RunId,
    keeps_transcripts: bool,
    /// Children whose start is in the file, and whose end is not.
    running: HashSet<ChildId>,
}

impl TraceFile {
    pub fn new(path: PathBuf, run: RunId, keeps_transcripts: bool) -> Self {
        Self { path, run, keeps_transcripts, running: HashSet::new() }
    }

    pub fn append(&mut self, events: &[Event]) -> Result<(), Fault> {
        let mut lines = String::new();
        for event in events {
            let Event::Changed(record) = event else { continue };
            // A finished child's record changes again when its change is applied.
            let is_news = match record.ended {
                None => self.running.insert(record.id.clone()),
                Some(_) => self.running.remove(&record.id),
            };
            if is_news {
                lines += &self.line(record);
            }
        }
        let path = &self.path;
        let file = std::fs::OpenOptions::new().create(true).append(true).open(path);
        file.and_then(|mut file| file.write_all(lines.as_bytes()))
            .map_err(|error| Fault::new(format!("Cannot write PI_TRACE_FILE {}: {error}", path.display())))
    }

    /// The fields of ypi 0.6, in its order. There, as here, a bare `depth` is the caller's.
    fn line(&self, record: &Record) -> String {
        let at = SystemTime::UNIX_EPOCH + Duration::from_millis(record.ended.unwrap_or(record.started));
        let at = humantime::format_rfc3339_millis(at).to_string();
        let (depth, status) = (record.depth, record.status);
        let (caller, names) =
            (depth.saturating_sub(1), format!("call={} trace={}", record.number(), self.run));
        if record.ended.is_none() {
            let (clock, pid, model) = (&at[11..23], std::process::id(), &record.model);
            let prompt = if self.keeps_transcripts { &record.task } else { "" };
            return format!(
                "[{clock}] depth={caller}→{depth} PID={pid} {names} model={model} prompt: {prompt:.120}\n"
            );
        }
        let exit = match status {
            Status::Ok => 0,
            Status::Timeout => TIMED_OUT,
            Status::Cancelled => INTERRUPTED,
            Status::Running | Status::Failed | Status::Budget => 1,
        };
        format!(
            "[{at}] depth={caller} COMPLETED exit={exit} elapsed={}s {names} status={status} \
             cost={{\"cost\": {}, \"tokens\": {}}}\n",
            (record.elapsed_ms() + 500) / 1000,
            serde_json::json!(record.spend.known()),
            record.spend.tokens,
        )
    }
}
