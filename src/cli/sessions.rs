//! `rlm_sessions`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::output::{inert, note, print};
use super::recorded::{Recorded, minute};
use crate::fault::Fault;
use crate::trace::transcript;

const EXAMPLES: &str = "\
Examples:
  rlm_sessions --trace                      The transcripts of this run
  rlm_sessions read --last                  What the latest child said and did
  rlm_sessions read 3f9a0c1b77d2_d1_c2.jsonl
  rlm_sessions grep -t 'timed? ?out'";

/// How much of a long line is shown on each side of a match.
const AROUND_MATCH: usize = 120;

/// List, read or search the transcripts of this directory's agents
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only the current run: the agent's own, or else the latest
    #[arg(long, short, global = true)]
    trace: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the transcripts, oldest first
    List,
    /// Print one transcript
    Read {
        /// Its path, its name in the list, or a child's id such as c2
        #[arg(required_unless_present = "last")]
        file: Option<PathBuf>,
        /// The transcript of the latest child
        #[arg(long, conflicts_with = "file")]
        last: bool,
    },
    /// Print the lines that match a regular expression, in upper or lower case
    Grep { pattern: String },
}

struct Listed {
    path: PathBuf,
    started: u64,
    /// Whether it is a child's, and not that of the agent which asks.
    other_child: bool,
    summary: String,
}

impl Listed {
    fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().display().to_string()
    }
}

fn listed(only_current: bool) -> Result<Vec<Listed>, Fault> {
    let recorded = Recorded::open()?;
    let Some(store) = &recorded.store else { return Ok(Vec::new()) };
    let current = recorded.current()?;
    let own_run = current.as_ref().map(|run| run.id.clone());
    let mut all = Vec::new();
    for run in if only_current { Vec::from_iter(current) } else { recorded.runs(u32::MAX)? } {
        let summary = format!("top agent of {}", run.id);
        all.extend(run.session_file.map(|path| Listed {
            path,
            started: run.started.saturating_sub(1000),
            other_child: false,
            summary,
        }));
        for record in store.children(&run.id)? {
            let own = own_run.as_ref() == Some(&run.id) && recorded.agent.as_ref() == Some(&record.id);
            let (started, summary) =
                (record.started, format!("{}  {}  {}", record.status, record.spend, record.task));
            all.extend(record.transcript.map(|path| Listed { path, started, other_child: !own, summary }));
        }
    }
    all.retain(|listed| listed.path.exists());
    all.sort_by_key(|listed| listed.started);
    Ok(all)
}

fn entries(path: &Path) -> Result<Vec<transcript::Entry>, Fault> {
    transcript::read(path).map_err(|error| Fault::new(format!("Cannot read {}: {error}", path.display())))
}

fn find(file: Option<PathBuf>, only_current: bool) -> Result<PathBuf, Fault> {
    if let Some(path) = file.as_ref().filter(|path| path.is_file()) {
        return Ok(path.clone());
    }
    let wanted = file.as_ref().map(|file| file.to_string_lossy().trim_end_matches(".jsonl").to_owned());
    let found = listed(only_current)?.into_iter().rfind(|listed| match &wanted {
        Some(wanted) => format!("_{}", listed.name()).ends_with(&format!("_{wanted}.jsonl")),
        None => listed.other_child,
    });
    found.map(|listed| listed.path).ok_or_else(|| {
        let which = file.map_or("of a child here".to_owned(), |file| file.display().to_string());
        Fault::new(format!("There is no transcript {which}"))
            .with_fix("`rlm_sessions list` shows those that there are.")
    })
}

fn grep(pattern: &str, only_current: bool) -> Result<ExitCode, Fault> {
    let regex = regex::RegexBuilder::new(pattern).case_insensitive(true).build();
    let regex = regex.map_err(|error| Fault::new(format!("Bad pattern: {error}")))?;
    let mut code = ExitCode::FAILURE;
    for listed in listed(only_current)? {
        let mut found = String::new();
        for entry in entries(&listed.path).inspect_err(|fault| note(fault)).unwrap_or_default() {
            for (line, at) in entry.text.lines().filter_map(|line| Some((line, regex.find(line)?))) {
                let from = line.floor_char_boundary(at.start().saturating_sub(AROUND_MATCH));
                let to = line.ceil_char_boundary(at.end() + AROUND_MATCH);
                found += &format!("{}: {}: {}\n", listed.name(), entry.speaker, &line[from..to]);
                code = ExitCode::SUCCESS;
            }
        }
        print(inert(&found))?;
    }
    Ok(code)
}

pub fn run(args: Args) -> Result<ExitCode, Fault> {
    let text: String = match args.action.unwrap_or(Action::List) {
        Action::Grep { pattern } => return grep(&pattern, args.trace),
        Action::Read { file, .. } => {
            let path = find(file, args.trace)?;
            let entries = entries(&path)?;
            if entries.is_empty() {
                return Err(Fault::new(format!("{} holds no messages of a Pi session", path.display())));
            }
            entries
                .iter()
                .map(|entry| format!("[{}]\n{}\n\n", entry.speaker, entry.text.trim_end()))
                .collect()
        }
        Action::List => {
            let all = listed(args.trace)?;
            if all.is_empty() {
                note("No child has left a transcript here.");
            }
            all.iter()
                .map(|listed| format!("{}  {}  {}\n", listed.name(), minute(listed.started), listed.summary))
                .collect()
        }
    };
    print(inert(&text)).map(|()| ExitCode::SUCCESS)
}
