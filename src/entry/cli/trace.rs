//! `ypi trace`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::output::{self, note, print, print_as, printable};
use super::recorded::RecordedRuns;
use crate::base::fault::Fault;
use crate::store::Run;
use crate::text::plural;
use crate::ui::trace::{Trace, timestamp};

const EXAMPLES: &str = "\
Examples:
  ypi trace                       The latest run in this directory
  ypi trace --list                The runs of this directory
  ypi trace 3f9a --html run.html  A timeline with prompts and answers";

/// Show the tree of a run with time, tokens and cost
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A run's id, or the start of it [default: the agent's own run, or else the latest here]
    id: Option<String>,
    /// List the runs instead, newest first
    #[arg(long, conflicts_with_all = ["id", "html"])]
    list: bool,
    /// Print JSON
    #[arg(long, conflicts_with = "html")]
    json: bool,
    /// Write a timeline as one HTML file that needs nothing else; - is standard output
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

fn row(Run { id, started, totals, .. }: &Run) -> String {
    let calls = plural(totals.calls as usize, "call");
    format!("{id}  {} UTC  {calls:>9}  {}\n", timestamp(*started)[..16].replace('T', " "), totals.spend)
}

pub fn run(args: Args) -> Result<ExitCode, Fault> {
    let recorded = RecordedRuns::open()?;
    if args.list {
        let runs = recorded.runs(u32::MAX)?;
        return print_as(args.json, &runs, || runs.iter().map(row).collect()).map(|()| ExitCode::SUCCESS);
    }
    let run = args.id.as_deref().map_or_else(|| recorded.current(), |id| recorded.named(id).map(Some))?;
    let Some((run, store)) = run.zip(recorded.store.as_ref()) else {
        return Err(Fault::new("No child has run here yet")
            .with_fix("Go to the directory where Pi ran, or give a run's id."));
    };
    let records = store.children(&run.id)?;
    let trace = Trace::new(&records, &run);
    match args.html {
        Some(path) if path.as_os_str() == "-" => print(trace.html())?,
        Some(path) => {
            let file = crate::base::home::create_private_file(&path)
                .map_err(|error| Fault::new(format!("Cannot write {}: {error}", path.display())))?;
            output::copy(trace.html().as_bytes(), file)?;
            note(format!("Wrote {}", path.display()));
        }
        None if args.json => print(format!("{}\n", trace.json()))?,
        None => print(printable(&trace.tree()))?,
    }
    Ok(ExitCode::SUCCESS)
}
