//! Runs a user's check, and keeps of its output what a model or a receipt can take.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::process::Stdio;

use super::{Deadline, ProcessContext};
use crate::base::checked::{self, Checked, joined_ends};
use crate::base::home::Home;
use crate::base::os;
use crate::text::reduce::Reducer;

const END_BYTES: u64 = checked::END_BYTES as u64;

/// Output goes to a file, as a pipe would stay open for a server that the check leaves running.
pub fn check(
    command: &str,
    context: &ProcessContext,
    deadline: &Deadline,
    home: &Home,
) -> io::Result<Checked> {
    let (mut whole, mut reduced) = (tempfile::tempfile()?, tempfile::tempfile()?);
    let mut shell = os::shell(command, true);
    shell.stdin(Stdio::null()).stdout(whole.try_clone()?).stderr(whole.try_clone()?);
    os::new_process_group(&mut shell);
    context.environment.as_ref().map(|it| it.enter(&mut shell)).transpose().map_err(io::Error::other)?;
    let (status, stop) = context.watch(context.start(&mut shell)?, || deadline.reached())?;
    let (exit_code, length) = (status.code().filter(|_| stop.is_none()), whole.metadata()?.len());
    whole.rewind()?;
    Reducer::new(home.clone()).filter(command, exit_code, whole.take(length), &mut reduced)?;
    let output = ends(&reduced)? + &stop.map(|stop| format!("\n[{}]", stop.message)).unwrap_or_default();
    Ok(Checked { command: command.into(), exit_code, output })
}

fn ends(mut file: &File) -> io::Result<String> {
    let length = file.metadata()?.len();
    let mut part = |from, most| {
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(from))?;
        file.take(most).read_to_end(&mut bytes).map(|_| String::from_utf8_lossy(&bytes).into_owned())
    };
    if length <= 2 * END_BYTES {
        return part(0, length);
    }
    let (head, tail) = (part(0, END_BYTES)?, part(length - END_BYTES, END_BYTES)?);
    Ok(joined_ends(&head, (length - 2 * END_BYTES) as usize, &tail))
}
