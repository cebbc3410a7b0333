//! `rlm_cost`.

use std::process::ExitCode;

use serde_json::json;

use super::output::{note, print, spaced_json};
use super::recorded::RecordedRuns;
use crate::base::fault::Fault;
use crate::base::money::Usd;
use crate::base::socket::{Endpoint, Request, Response};

const EXAMPLES: &str = r#"Examples:
  rlm_cost         $0.042381
  rlm_cost --json  {"cost": 0.042381, "tokens": 12450, "calls": 3}"#;

/// Print what delegated work has cost
///
/// In an agent's shell this is the whole run so far; elsewhere, the latest run in this directory, or
/// the one that RLM_TRACE_ID names.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Print JSON; an unknown cost is null
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode, Fault> {
    let totals = match Endpoint::from_env().map(|agent| agent.ask(&Request::Cost)).transpose()? {
        Some(Response::Cost(totals)) => totals,
        _ => RecordedRuns::open()?.current()?.map(|run| run.totals).unwrap_or_default(),
    };
    let spend = totals.spend;
    if spend.unknown > 0 || spend.notional_usd > Usd::ZERO {
        note(format!("In full: {spend}"));
    }
    let line = match spend.known() {
        cost if args.json => {
            spaced_json(json!({ "cost": cost, "tokens": spend.tokens, "calls": totals.calls }))
        }
        Some(cost) => format!("{cost:.6}"),
        None => "unknown".to_owned(),
    };
    print(line + "\n").map(|()| ExitCode::SUCCESS)
}
