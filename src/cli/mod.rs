//! The shell door: one binary that answers to `ypi` and the `rlm_*` names.

mod branches;
mod jobs;
mod read;
mod reduce;
mod run;
mod task;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "ypi", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Jobs(jobs::Args),
    Branches(branches::Args),
    Task(task::Args),
    Run(run::Args),
    Read(read::Args),
    Reduce(reduce::Args),
}

pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Jobs(args) => jobs::run(args),
        Command::Branches(args) => branches::run(args),
        Command::Task(args) => task::run(args),
        Command::Run(args) => run::run(args),
        Command::Read(args) => read::run(args),
        Command::Reduce(args) => reduce::run(args),
    };
    outcome.unwrap_or_else(|fault| {
        eprintln!("{fault}");
        ExitCode::FAILURE
    })
}
