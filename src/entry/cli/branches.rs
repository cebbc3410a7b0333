//! `ypi branches`: the named conversations of this directory.

use std::process::ExitCode;

use super::output::{note, print_as};
use crate::base::fault::Fault;
use crate::base::home::{Home, agent_dir};
use crate::headless::run::{Branch, Branches};

/// List the conversations that `ypi run --branch` has named in this directory
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode, Fault> {
    let branches = Branches::new(Home::new(&agent_dir()), &std::env::current_dir()?).list()?;
    if branches.is_empty() && !args.json {
        note("No branch here. `ypi run --branch NAME PROMPT` starts one.");
    }
    let width = branches.iter().map(|branch| branch.name.chars().count()).max().unwrap_or_default();
    let row = |Branch { name, state, updated, session_id, forked_from, .. }: &Branch| {
        let origin = forked_from.as_ref().map(|name| format!("  forked from {name}")).unwrap_or_default();
        format!("{name:width$}  {state:11}  {updated}  {session_id}{origin}\n")
    };
    print_as(args.json, &branches, || branches.iter().map(row).collect())?;
    Ok(ExitCode::SUCCESS)
}
