//! The command line: one binary that answers to `ypi` and the `rlm_*` names.
//!
//! Each [`Command`] has a file with its arguments and the code that runs it. A command line that names none of
//! them is Pi's.

mod branches;
mod cleanup;
mod cost;
mod delegate;
mod doctor;
mod jobs;
mod map;
mod map_csv;
mod output;
mod pi;
mod query;
mod read;
mod recorded;
mod reduce;
mod run;
mod sessions;
mod task;
mod trace;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::base::fault::Fault;
use crate::base::os;
use crate::workspace::{ENTER, Environment};

/// The commands that also answer to `rlm_<name>`.
const OWN_NAMES: [&str; 5] = ["query", "map", "cost", "sessions", "cleanup"];

const EXAMPLES: &str = "\
Examples:
  ypi                                  Pi, able to call itself
  ypi -p 'Review each module in src/'  Any other arguments are Pi's; `ypi help pi` lists them
  git diff | ypi query 'Find bugs'     Ask one child
  ypi trace                            See what the last run did and cost

query, map, cost, sessions and cleanup also answer to rlm_query, rlm_map and so on.
Exit codes: 0 success, 1 failure or a limit, 124 timeout, 130 interrupted.";

#[derive(Parser)]
#[command(name = "ypi", bin_name = "ypi", version, about, after_help = EXAMPLES)]
#[command(override_usage = "ypi [PI ARGUMENTS]\n       ypi <COMMAND>")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Query(query::Args),
    Map(Box<map::Args>),
    Run(run::Args),
    Task(task::Args),
    Branches(branches::Args),
    Jobs(jobs::Args),
    Cost(cost::Args),
    Trace(trace::Args),
    Sessions(sessions::Args),
    Read(read::Args),
    Reduce(reduce::Args),
    Cleanup(cleanup::Args),
    Doctor(doctor::Args),
    /// Print a script that completes these commands in your shell
    #[command(after_help = "Examples:\n  source <(ypi completions bash)\n  ypi completions fish | source")]
    Completions {
        shell: clap_complete::Shell,
    },
}

/// The name under which the program was started.
fn own_name() -> Option<String> {
    Some(Path::new(&std::env::args_os().next()?).file_stem()?.to_str()?.to_owned())
}

/// The subcommand that the program's own name stands for.
fn named_command() -> Option<&'static str> {
    let name = own_name()?;
    OWN_NAMES.into_iter().find(|own| Some(*own) == name.strip_prefix("rlm_"))
}

/// The arguments as `ypi` would have been given them.
fn arguments() -> Vec<OsString> {
    named_command().map(OsString::from).into_iter().chain(std::env::args_os().skip(1)).collect()
}

/// A prompt may start with a dash, so the parser takes a mistyped option for one.
fn refuse_unknown_option(prompt: Option<&str>) -> Result<(), Fault> {
    let is_option =
        |name: &&str| name.len() > 1 && name.starts_with('-') && !name.contains(char::is_whitespace);
    match prompt.and_then(|prompt| prompt.split('=').next()).filter(is_option) {
        Some(name) if !std::env::args_os().any(|word| word == "--") => {
            Err(Fault::new(format!("There is no option {name}"))
                .with_fix("See --help, or put -- before the prompt."))
        }
        _ => Ok(()),
    }
}

/// What `reader` makes of a file, or an error that names the file.
fn read_file<T>(path: &Path, reader: fn(&Path) -> std::io::Result<T>) -> Result<T, Fault> {
    reader(path).map_err(|error| Fault::new(format!("Cannot read {}: {error}", path.display())))
}

/// A subcommand as the program `rlm_<name>`.
fn as_own_program(command: &clap::Command) -> clap::Command {
    command.clone().bin_name(format!("rlm_{}", command.get_name()))
}

fn completions(shell: clap_complete::Shell) -> Result<ExitCode, Fault> {
    let (mut script, ypi) = (Vec::new(), Cli::command());
    clap_complete::generate(shell, &mut ypi.clone(), "ypi", &mut script);
    for command in ypi.get_subcommands().filter(|command| OWN_NAMES.contains(&command.get_name())) {
        let name = format!("rlm_{}", command.get_name());
        clap_complete::generate(shell, &mut command.clone(), name, &mut script);
    }
    output::print(script).map(|()| ExitCode::SUCCESS)
}

fn dispatch() -> Result<ExitCode, Fault> {
    let arguments = arguments();
    if let Some(program) = ["git", "jj"].into_iter().find(|name| own_name().as_deref() == Some(name)) {
        return Ok(ExitCode::from(os::exit_code(crate::workspace::run_wrapped(program, arguments)?) as u8));
    }
    if let [option, file, shell, line] = &arguments[..]
        && option == ENTER
    {
        return Ok(os::exec(&mut Environment::command(file.as_ref(), shell, &line.to_string_lossy())?)?);
    }
    let words: Vec<_> = arguments.iter().map(|word| word.to_str().unwrap_or_default()).collect();
    match words[..] {
        ["help", "pi"] => return pi::run(&["--help".into()]),
        ["help" | "--help" | "-h" | "--version" | "-V"] => {}
        ["help", name, ..] | [name, ..] if Command::has_subcommand(name) => {}
        _ => return pi::run(&arguments),
    }
    let mut parser = Cli::command();
    if let Some(name) = named_command() {
        parser = parser.mut_subcommand(name, |command| {
            let usage = as_own_program(&command).render_usage().to_string();
            command.override_usage(usage.trim_start_matches("Usage: ").to_owned())
        });
    }
    let matches = parser.try_get_matches_from([OsString::from("ypi")].into_iter().chain(arguments));
    let cli = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli,
        Err(help) => {
            help.print().ok();
            return Ok(ExitCode::from(u8::from(help.use_stderr())));
        }
    };
    match cli.command {
        Command::Query(args) => delegate::run(&args.flags, &args),
        Command::Map(args) => delegate::run(&args.flags, &*args),
        Command::Run(args) => run::run(args),
        Command::Task(args) => task::run(args),
        Command::Branches(args) => branches::run(args),
        Command::Jobs(args) => jobs::run(args),
        Command::Cost(args) => cost::run(args),
        Command::Trace(args) => trace::run(args),
        Command::Sessions(args) => sessions::run(args),
        Command::Read(args) => read::run(args),
        Command::Reduce(args) => reduce::run(args),
        Command::Cleanup(args) => cleanup::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Completions { shell } => completions(shell),
    }
}

pub fn main() -> ExitCode {
    dispatch().unwrap_or_else(|fault| {
        output::note(fault);
        ExitCode::FAILURE
    })
}
