//! The shell door: one binary that answers to `ypi` and the `rlm_*` names.

mod jobs;
mod read;
mod reduce;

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
    Read(read::Args),
    Reduce(reduce::Args),
}

pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Jobs(args) => jobs::run(args),
        Command::Read(args) => read::run(args),
        Command::Reduce(args) => reduce::run(args),
    };
    outcome.unwrap_or_else(|fault| {
        eprintln!("{fault}");
        ExitCode::FAILURE
    })
}
