//! `rlm_cleanup`.

use std::process::ExitCode;
use std::time::Duration;

use super::output::print;
use crate::base::fault::Fault;
use crate::base::home::{Home, agent_dir};
use crate::base::scratch;
use crate::store::retention;
use crate::text::plural;
use crate::workspace::{LeftoverKind, cleanup_all};

const WORKSPACE_AGE: Duration = Duration::from_secs(120 * 60);

const EXAMPLES: &str = "\
Examples:
  rlm_cleanup                  See what would go
  rlm_cleanup --force --age 0  Remove all that is not in use";

/// Remove idle workspaces, applied patches, saved outputs and what killed processes left
///
/// Running children and unapplied changes are never touched; `ypi jobs discard` removes a change.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Remove them, instead of only listing them
    #[arg(long, short)]
    force: bool,
    /// Only what has been unused for this many minutes [default: 120; a week for saved outputs]
    #[arg(long, value_name = "MIN")]
    age: Option<u32>,
}

pub fn run(Args { force, age }: Args) -> Result<ExitCode, Fault> {
    let home = Home::new(&agent_dir());
    let age = age.map(|minutes| Duration::from_secs(u64::from(minutes) * 60));
    let mut found = Vec::new();
    for leftover in cleanup_all(&home, age.unwrap_or(WORKSPACE_AGE), force)? {
        let kind = match leftover.kind {
            LeftoverKind::IdleWorkspace => "idle workspace",
            LeftoverKind::AppliedChange => "applied patch",
        };
        found.push((kind, leftover.path));
    }
    found.extend(scratch::sweep(&home, force).into_iter().map(|dir| ("dead Pi's files", dir)));
    for path in retention::stale_outputs(&home, age.unwrap_or(retention::OUTPUT_AGE)) {
        if force && let Err(error) = std::fs::remove_file(&path) {
            return Err(Fault::new(format!("Cannot remove {}: {error}", path.display())));
        }
        found.push(("saved output", path));
    }
    let list: String = found.iter().map(|(kind, path)| format!("{kind:15}  {}\n", path.display())).collect();
    let summary = match plural(found.len(), "item") {
        _ if found.is_empty() => "Nothing to remove.".to_owned(),
        count if force => format!("Removed {count}."),
        count => format!("Dry run: --force would remove {count}."),
    };
    print(format!("{list}{summary}\n")).map(|()| ExitCode::SUCCESS)
}
