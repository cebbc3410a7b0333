//! `ypi reduce`: the reducer of shell output, as a filter.

use std::io::{self, ErrorKind, IsTerminal};
use std::process::ExitCode;

use crate::base::fault::Fault;
use crate::base::home::{Home, agent_dir};
use crate::text::reduce::Reducer;

const EXAMPLES: &str = "\
Examples:
  cargo test 2>&1 | ypi reduce --command 'cargo test'
  ypi reduce --command 'npm test' --exit 124 < timed-out.log";

/// Shorten a command's output as it is shortened for an agent
///
/// Reads the output from stdin. Prints it without its known noise, with a count for each run of lines
/// left out and the path of a full copy. Short output, and that of commands such as cat or grep, passes
/// unchanged.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The shell line that made the output; it chooses the rules and is not run
    #[arg(long, value_name = "CMD")]
    command: String,
    /// Its exit code; from 124 up (a timeout or a signal) the last lines are always shown
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    exit: Option<i32>,
}

pub fn run(args: Args) -> Result<ExitCode, Fault> {
    if io::stdin().is_terminal() {
        return Err(Fault::new("There is no output to reduce on stdin")
            .with_fix("Pipe it in: cargo test 2>&1 | ypi reduce --command 'cargo test'"));
    }
    let reducer = Reducer::new(Home::new(&agent_dir()));
    let copied = reducer.filter(&args.command, args.exit, io::stdin().lock(), io::stdout().lock());
    if let Some(error) = reducer.stats().last_error {
        eprintln!("The output is not reduced: {error}");
    }
    match copied {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}
