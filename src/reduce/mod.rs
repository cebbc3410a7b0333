//! Shortens what a model reads of a command's output, after the command has run as typed.
//!
//! A [`Reducer`] only selects: each line of its result is a line of the output or a count of lines
//! left out, and the whole output is saved. The `command` decides whether to reduce and by which
//! `rules`; `lines` streams the output to `select`, which folds what `similar` has seen before; the
//! `excerpt` fits the rest into a tool result. Any failure leaves the original in place.

mod command;
mod excerpt;
mod lines;
mod listing;
mod pattern;
mod pi_text;
mod rules;
mod select;
mod similar;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::Serialize;

use crate::home::{Home, create_private_file};
use crate::ids::random_hex;
use command::Plan;
use pi_text::{MAX_BYTES, MAX_LINES, PiText};
use select::{Run, Selector};

/// Output below this size is read faster than a second look at the saved file would be.
const SHORT_BYTES: u64 = 1024;
/// From here up, exit codes mean a timeout, a signal or a missing program.
const FIRST_ABNORMAL_EXIT: i32 = 124;

/// One result of Pi's `bash` tool.
#[derive(Debug, Clone, Copy)]
pub struct ShellResult<'a> {
    pub command: &'a str,
    pub exit_code: Option<i32>,
    /// As the model would read it, with Pi's notices.
    pub text: &'a str,
    /// Pi's file with the whole output, when `text` is only its end.
    pub full_output: Option<&'a Path>,
}

/// The sizes, before and after, of the results that were changed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Stats {
    /// What the model would have read, so no more than Pi's limit for each result.
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub last_error: Option<String>,
}

pub struct Reducer {
    home: Home,
    stats: Mutex<Stats>,
}

impl Reducer {
    pub fn new(home: Home) -> Self {
        Self { home, stats: Mutex::default() }
    }

    pub fn stats(&self) -> Stats {
        self.stats.lock().clone()
    }

    /// The text for the model, or `None` to leave the result alone.
    pub fn shell(&self, result: ShellResult) -> Option<String> {
        let reduced = self.attempt(|| self.reduce_shell(result))?;
        Some(self.counted(result.text, reduced))
    }

    /// Groups a long result of Pi's `grep`, `find` or `ls`. Every match stays.
    pub fn listing(&self, tool: &str, text: &str) -> Option<String> {
        if (text.len() as u64) < SHORT_BYTES {
            return None;
        }
        let grouped = self.attempt(|| Ok(listing::group(tool, text)))?;
        is_gain(grouped.len(), text.len() as u64).then(|| self.counted(text, grouped))
    }

    /// Copies a command's output from `input` to `output`, reduced as [`Reducer::shell`] would.
    pub fn filter(
        &self,
        command: &str,
        exit_code: Option<i32>,
        mut input: impl Read,
        mut output: impl Write,
    ) -> io::Result<()> {
        let prepared = self.attempt(|| Plan::of(command).map(|plan| Ok((plan, self.saved()?))).transpose());
        let Some((plan, mut saved)) = prepared else {
            return io::copy(&mut input, &mut output).map(drop);
        };
        let (mut size, mut lines, mut chunk) = (0, 0, vec![0; 1 << 16]);
        let unsaved = loop {
            let length = lines::read_some(&mut input, &mut chunk)?;
            let bytes = &chunk[..length];
            if length == 0 || self.attempt(|| saved.file.write_all(bytes).map(Some)).is_none() {
                break bytes;
            }
            size += length as u64;
            lines += memchr::memchr_iter(b'\n', bytes).count();
        };
        let overflows = size > MAX_BYTES as u64 || lines > MAX_LINES;
        let run = Run { overflows, interrupted: exit_code.is_some_and(|code| code >= FIRST_ABNORMAL_EXIT) };
        if unsaved.is_empty()
            && plan.applies(run)
            && let Some(text) =
                self.attempt(|| reduce(&plan, run, File::open(&saved.path)?, size, "", &saved.path))
        {
            saved.keep();
            return writeln!(output, "{text}");
        }
        io::copy(&mut File::open(&saved.path)?.take(size).chain(unsaved).chain(input), &mut output).map(drop)
    }

    fn reduce_shell(&self, result: ShellResult) -> io::Result<Option<String>> {
        let text = PiText::parse(result.text, result.exit_code);
        let full_output = result.full_output.or(text.full_output);
        if full_output.is_none() && (text.truncated || (text.output.len() as u64) < SHORT_BYTES) {
            return Ok(None);
        }
        let abnormal = text.exit_code.is_some_and(|code| code >= FIRST_ABNORMAL_EXIT);
        let run = Run { overflows: full_output.is_some(), interrupted: abnormal || text.stopped };
        let Some(plan) = Plan::of(result.command).filter(|plan| plan.applies(run)) else {
            return Ok(None);
        };
        let mut saved = self.saved()?;
        let reduced = match full_output {
            Some(path) => {
                let size = io::copy(&mut File::open(path)?, &mut saved.file)?;
                reduce(&plan, run, File::open(path)?, size, text.status, &saved.path)?
            }
            None => {
                let bytes = text.output.as_bytes();
                saved.file.write_all(bytes)?;
                reduce(&plan, run, bytes, bytes.len() as u64, text.status, &saved.path)?
            }
        };
        Ok(reduced.inspect(|_| saved.keep()))
    }

    fn saved(&self) -> io::Result<Saved> {
        let path = self.home.dir("outputs")?.join(format!("{}.log", random_hex(6)));
        Ok(Saved { file: create_private_file(&path)?, path, kept: false })
    }

    /// Turns an error or a panic into `None`, and remembers it.
    fn attempt<T>(&self, work: impl FnOnce() -> io::Result<Option<T>>) -> Option<T> {
        let error = match panic::catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(value)) => return value,
            Ok(Err(error)) => format!("could not read or save the full output: {error}"),
            Err(panic) => {
                let message = panic.downcast_ref::<String>().map(String::as_str);
                format!("the reducer panicked: {}", message.or(panic.downcast_ref().copied()).unwrap_or("?"))
            }
        };
        self.stats.lock().last_error = Some(error);
        None
    }

    fn counted(&self, before: &str, after: String) -> String {
        let mut stats = self.stats.lock();
        stats.bytes_in += before.len() as u64;
        stats.bytes_out += after.len() as u64;
        after
    }
}

/// The selected lines, Pi's `status` line and the path; `None` if that is not worth the change.
fn reduce(
    plan: &Plan,
    run: Run,
    output: impl Read,
    size: u64,
    status: &str,
    saved: &Path,
) -> io::Result<Option<String>> {
    if size < SHORT_BYTES {
        return Ok(None);
    }
    let separator = if status.is_empty() { "" } else { "\n" };
    let footer = format!("{separator}{status}{separator}[Full output: {}]", saved.display());
    let mut selector = Selector::new(&plan.rules, run);
    lines::for_each(output, run.overflows, |line, overwritten| selector.push(line, overwritten))?;
    let text = selector.finish(MAX_BYTES.saturating_sub(footer.len())) + &footer;
    // When Pi would show only the end, a selection from the whole is better at any size.
    let better = if run.overflows { (text.len() as u64) < size } else { is_gain(text.len(), size) };
    Ok(better.then_some(text))
}

/// Whether at least a tenth is saved.
fn is_gain(after: usize, before: u64) -> bool {
    after as u64 * 10 <= before * 9
}

/// The file for a full output. It is removed again unless a result names it.
struct Saved {
    file: File,
    path: PathBuf,
    kept: bool,
}

impl Saved {
    fn keep(&mut self) {
        self.kept = true;
    }
}

impl Drop for Saved {
    fn drop(&mut self) {
        if !self.kept {
            let _ = fs::remove_file(&self.path);
        }
    }
}
