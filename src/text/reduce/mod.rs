//! Shortens what a model reads of a command's output, after the command has run as typed.
//!
//! A [`Reducer`] only selects: each line of its result is a line of the output or a count of lines
//! left out, and the whole output is saved. It leaves out only what is known to be noise, unless the
//! rest is still more than a result can hold. The `command` decides whether to reduce and by which
//! `rules`; `lines` streams the output to `select`, which asks the `matcher`. Of too long an output it
//! also folds what `similar` has seen before, and the `excerpt` fits the rest into a tool result. Any
//! failure leaves the original in place.

mod command;
mod excerpt;
mod lines;
mod listed;
mod listing;
mod matcher;
mod pattern;
mod pi_text;
mod rules;
mod saved;
mod select;
mod similar;

use std::fs::File;
use std::io::{self, Read, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::mpsc;
use std::thread;

use parking_lot::Mutex;
use serde::Serialize;

use crate::base::home::Home;
use crate::base::threads::panic_text;
use command::RuleChoice;
use pi_text::{MAX_BYTES, MAX_LINES, PiText};
use saved::{GrowingFile, Saved};
use select::{RunFacts, Selector};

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
        let prepared = self.attempt(|| {
            RuleChoice::of(command).map(|choice| Ok((choice, Saved::new(&self.home)?))).transpose()
        });
        let Some((choice, mut saved)) = prepared else {
            return io::copy(&mut input, &mut output).map(drop);
        };
        let interrupted = exit_code.is_some_and(|code| code >= FIRST_ABNORMAL_EXIT);
        let (mut size, mut lines, mut chunk) = (0, 0, vec![0; 1 << 16]);
        let (path, file) = (&saved.path, &mut saved.file);
        let select = |overflows, grown| {
            let run = RunFacts { overflows, interrupted };
            self.attempt(|| {
                let output = GrowingFile { file: File::open(path)?, grown };
                if choice.applies(run) { select(&choice, run, output, "", path) } else { Ok(None) }
            })
        };
        let (unsaved, text, overflows) = thread::scope(|scope| {
            let (notify, grown) = mpsc::sync_channel(1);
            // Selection starts as soon as the output is known to overflow, or else at its end.
            let (mut waiting, mut started) = (Some(grown), None);
            let unsaved = loop {
                let length = lines::read_some(&mut input, &mut chunk)?;
                let bytes = &chunk[..length];
                if length == 0 || self.attempt(|| file.write_all(bytes).map(Some)).is_none() {
                    break length;
                }
                size += length as u64;
                if let Some(grown) = waiting.take_if(|_| {
                    lines += memchr::memchr_iter(b'\n', bytes).count();
                    size > MAX_BYTES as u64 || lines > MAX_LINES
                }) {
                    let thread = thread::Builder::new();
                    started = self.attempt(|| thread.spawn_scoped(scope, || select(true, grown)).map(Some));
                }
                let _ = notify.try_send(());
            };
            drop(notify);
            io::Result::Ok(match waiting {
                Some(grown) => (unsaved, select(false, grown), false),
                None => (unsaved, started.and_then(|thread| thread.join().ok()?), true),
            })
        })?;
        let unsaved = &chunk[..unsaved];
        if let Some(text) = text.filter(|text| unsaved.is_empty() && is_better(text, size, overflows)) {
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
        let run = RunFacts { overflows: full_output.is_some(), interrupted: abnormal || text.stopped };
        let Some(choice) = RuleChoice::of(result.command).filter(|choice| choice.applies(run)) else {
            return Ok(None);
        };
        let mut saved = Saved::new(&self.home)?;
        let (size, reduced) = match full_output {
            Some(path) => thread::scope(|scope| {
                let copy = thread::Builder::new()
                    .spawn_scoped(scope, || io::copy(&mut File::open(path)?, &mut saved.file))?;
                let reduced = select(&choice, run, File::open(path)?, text.status, &saved.path)?;
                io::Result::Ok((copy.join().unwrap_or_else(|panic| panic::resume_unwind(panic))?, reduced))
            })?,
            None => {
                let bytes = text.output.as_bytes();
                saved.file.write_all(bytes)?;
                (bytes.len() as u64, select(&choice, run, bytes, text.status, &saved.path)?)
            }
        };
        Ok(reduced.filter(|text| is_better(text, size, run.overflows)).inspect(|_| saved.keep()))
    }

    /// Turns an error or a panic into `None`, and remembers it.
    fn attempt<T>(&self, work: impl FnOnce() -> io::Result<Option<T>>) -> Option<T> {
        let error = match panic::catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(value)) => return value,
            Ok(Err(error)) => format!("could not read or save the full output: {error}"),
            Err(panic) => format!("the reducer panicked: {}", panic_text(&*panic).unwrap_or("?")),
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

/// The selected lines, Pi's `status` line and the path.
fn select(
    choice: &RuleChoice,
    run: RunFacts,
    output: impl Read,
    status: &str,
    saved: &Path,
) -> io::Result<Option<String>> {
    let separator = if status.is_empty() { "" } else { "\n" };
    let footer = format!("{separator}{status}{separator}[Full output: {}]", saved.display());
    let room = MAX_BYTES.saturating_sub(footer.len());
    // An output that overflows may still fit once its noise is gone, and then nothing else is folded.
    let mut whole = Some(Selector::new(&choice.rules, RunFacts { overflows: false, ..run }));
    let mut folded = run.overflows.then(|| Selector::new(&choice.rules, run));
    let has_feed = lines::for_each(output, run.overflows, |line, overwritten| {
        if let Some(whole) = &mut whole {
            whole.push(line, overwritten);
        }
        if let Some(folded) = &mut folded {
            folded.push(&lines::shortened(line), overwritten);
            whole.take_if(|whole| whole.is_overfull());
        }
    })?;
    // Carriage returns alone may be the line ends of a file, and no progress display.
    if !has_feed && !run.overflows {
        return Ok(None);
    }
    let fits =
        |text: &String| text.len() <= room && text.lines().count() + footer.lines().count() <= MAX_LINES;
    let whole = whole.map(|whole| whole.finish(room)).filter(|text| !run.overflows || fits(text));
    Ok(whole.or_else(|| folded.map(|folded| folded.finish(room))).map(|text| text + &footer))
}

/// Whether `text` is worth showing in place of an output of `size` bytes.
fn is_better(text: &str, size: u64, overflows: bool) -> bool {
    // When Pi would show only the end, a selection from the whole is better at any size.
    size >= SHORT_BYTES && if overflows { (text.len() as u64) < size } else { is_gain(text.len(), size) }
}

/// Whether at least a tenth is saved.
fn is_gain(after: usize, before: u64) -> bool {
    after as u64 * 10 <= before * 9
}
