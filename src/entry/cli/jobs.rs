//! `ypi jobs`: the changes that children made in this checkout, also after Pi has exited.

use std::process::ExitCode;

use serde_json::json;

use super::output::{note, print, print_as, printable};
use crate::base::fault::Fault;
use crate::base::home::{Home, agent_dir};
use crate::base::ids::ChangeId;
use crate::text::plural;
use crate::workspace::{self, Change, Pool, PoolOptions, Repo};

const EXAMPLES: &str = "\
Examples:
  ypi jobs                      List the changes that wait to be applied
  ypi jobs diff 3f9a > x.patch  Save one as a patch
  ypi jobs apply 3f9a 77c0      Merge two into your files
  ypi jobs undo 3f9a            Take one back out
  ypi jobs discard 3f9a         Delete one for good

An ID is a change's id, the start of it, or the id of the child that made it.";

/// List, show, apply, undo or discard the changes that children made
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    /// List the applied changes too
    #[arg(long, global = true)]
    all: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List this checkout's changes, oldest first
    List,
    /// Print a change as a patch
    Diff { id: String },
    /// Merge changes into your files, each completely or not at all
    Apply(Ids),
    /// Take applied changes back out of your files, and keep your later edits
    Undo(Ids),
    /// Delete unapplied changes for good
    Discard(Ids),
}

#[derive(clap::Args)]
struct Ids {
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
}

pub fn run(args: Args) -> Result<ExitCode, Fault> {
    let repo = Repo::discover(&std::env::current_dir()?).ok_or_else(|| {
        Fault::new("This is not a git or jj repository").with_fix("Run ypi jobs where the children worked.")
    })?;
    let pool = Pool::new(Home::new(&agent_dir()), repo, PoolOptions::default());
    match pool.recover() {
        Ok(recovered) => {
            for change in recovered {
                note(format!("Recovered {} from a Pi that died.", change.id));
                change.notes.iter().for_each(note);
            }
        }
        Err(error) => note(Fault::from(error)),
    }
    match args.action.unwrap_or(Action::List) {
        Action::List => {
            let mut changes = pool.changes()?;
            changes.retain(|change| args.all || !change.applied);
            if changes.is_empty() && !args.json {
                note("No change waits to be applied.");
            }
            print_as(args.json, &changes, || table(&changes))?;
        }
        Action::Diff { id } if args.json => {
            let Change { id, files, .. } = pool.change(&id)?;
            print(format!("{}\n", json!({ "id": id, "files": files, "patch": pool.diff(&id)? })))?;
        }
        Action::Diff { id } => print(std::fs::read(pool.change(&id)?.patch_file)?)?,
        Action::Apply(ids) => return each(ids, args.json, "Applied", |id| pool.apply(id, None)),
        Action::Undo(ids) => return each(ids, args.json, "Took back", |id| pool.undo(id, None)),
        Action::Discard(ids) => return each(ids, args.json, "Discarded", |id| pool.discard(id)),
    }
    Ok(ExitCode::SUCCESS)
}

/// Acts on every id, going on after a failure. JSON is one object a line.
fn each(
    Ids { ids }: Ids,
    json: bool,
    done: &str,
    act: impl Fn(&ChangeId) -> Result<Change, workspace::Error>,
) -> Result<ExitCode, Fault> {
    let mut code = ExitCode::SUCCESS;
    for id in ids {
        match act(&id.as_str().into()) {
            Ok(it) => print_as(json, &it, || format!("{done} {}: {}\n", it.id, names(&it.files)))?,
            Err(error) => {
                let is_conflict =
                    matches!(error, workspace::Error::Conflict { .. } | workspace::Error::Markers { .. });
                let resolve = format!(
                    "The change is kept. To have a child resolve it: rlm_query --from {id} --apply 'Resolve the conflict'"
                );
                let fault = Fault::from(error);
                note(format!("{id}: {}", if is_conflict { fault.with_fix(resolve) } else { fault }));
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}

fn table(changes: &[Change]) -> String {
    let row = |change: &Change| {
        let state = if change.applied { "applied" } else { "unapplied" };
        let when = change.created.get(..16).unwrap_or_default().replace('T', " ");
        let head = format!("{}  {state:9}  {when} UTC  {}  {}", change.id, change.child, change.description);
        let details = [names(&change.files)].into_iter().chain(change.notes.iter().cloned());
        format!("{}\n{}", head.trim_end(), details.map(|line| format!("    {line}\n")).collect::<String>())
    };
    changes.iter().map(row).collect()
}

fn names(files: &[String]) -> String {
    const SHOWN: usize = 5;
    let first = files.iter().take(SHOWN).map(|name| printable(name)).collect::<Vec<_>>().join(", ");
    if files.len() > SHOWN {
        format!("{first} and {}", plural(files.len() - SHOWN, "other file"))
    } else {
        first
    }
}
