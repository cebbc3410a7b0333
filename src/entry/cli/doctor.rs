//! `ypi doctor`.

use std::process::ExitCode;

use super::output::print_as;
use crate::base::fault::Fault;
use crate::base::home;
use crate::headless::launcher;
use crate::ui::doctor::{Health, Installation, children, report};

/// Check Pi, Node, the addon, models, settings, git, jj, the store and what children can do, and say how to mend each fault
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ypi doctor\n  ypi doctor --json | jq '.[] | select(.health != \"ok\")'")]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode, Fault> {
    let binary = dunce::canonicalize(std::env::current_exe()?)?;
    let installation =
        Installation { package: launcher::package_dir()?, binary, agent_dir: home::agent_dir() };
    let mut checks = report(&installation);
    checks.push(children(&installation));
    print_as(args.json, &checks, || checks.iter().map(|check| format!("{check}\n")).collect())?;
    Ok(ExitCode::from(u8::from(checks.iter().any(|check| check.health == Health::Fault))))
}
