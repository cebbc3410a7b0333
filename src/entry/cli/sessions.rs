//! `rlm_sessions`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::output::{inert, note, print};
use super::recorded::Recorded;
use crate::base::fault::Fault;
use crate::base::ids::ChildId;
use crate::base::settings::{Settings, Sources};
use crate::ui::trace::transcript::{self, Entry};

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
        /// Its path, its name in the list, or the id of a child or a task, such as c2
        #[arg(required_unless_present = "last")]
        file: Option<PathBuf>,
        /// The transcript of the latest child
        #[arg(long, conflicts_with = "file")]
        last: bool,
    },
    /// Print the lines that match a regular expression, in upper or lower case
    Grep {
        #[arg(allow_hyphen_values = true)]
        pattern: String,
    },
}

struct Listed {
    path: PathBuf,
    /// `None` for a top agent.
    id: Option<ChildId>,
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
            id: None,
            started: run.started.saturating_sub(1000),
            other_child: false,
            summary,
        }));
        for record in store.children(&run.id)? {
            let own = own_run.as_ref() == Some(&run.id) && recorded.agent.as_ref() == Some(&record.id);
            let (started, summary) =
                (record.started, format!("{}  {}  {}", record.status, record.spend, record.task));
            all.extend(record.transcript.map(|path| Listed {
                path,
                id: Some(record.id),
                started,
                other_child: !own,
                summary,
            }));
        }
    }
    all.retain(|listed| listed.path.exists());
    all.sort_by_key(|listed| listed.started);
    Ok(all)
}

fn read<T>(path: &Path, reader: fn(&Path) -> std::io::Result<T>) -> Result<T, Fault> {
    reader(path).map_err(|error| Fault::new(format!("Cannot read {}: {error}", path.display())))
}

/// `text`, which is all or part of an entry, after the name of its speaker.
fn said(entry: &Entry, text: &str) -> String {
    match entry.speaker.split_once(' ') {
        Some(("call", tool)) => format!("assistant: [{tool}] {text}\n"),
        Some((_, tool)) => format!("[{tool} result]: {text}\n"),
        None => format!("{}: {text}\n", entry.speaker),
    }
}

fn find(file: Option<PathBuf>, only_current: bool) -> Result<PathBuf, Fault> {
    if let Some(path) = file.as_ref().filter(|path| path.is_file()) {
        return Ok(path.clone());
    }
    let wanted = file.as_ref().map(|file| file.to_string_lossy().trim_end_matches(".jsonl").to_owned());
    let found = listed(only_current)?.into_iter().rfind(|listed| match &wanted {
        Some(wanted) => {
            listed.id.as_ref().is_some_and(|id| id.as_str() == wanted)
                || format!("_{}", listed.name()).ends_with(&format!("_{wanted}.jsonl"))
        }
        None => listed.other_child,
    });
    found.map(|listed| listed.path).ok_or_else(|| {
        let which = file.map_or("of a child here".to_owned(), |file| file.display().to_string());
        Fault::new(format!("There is no transcript {which}"))
            .with_fix("`rlm_sessions list` shows those that there are.")
    })
}

fn grep(pattern: &str, only_current: bool) -> Result<(), Fault> {
    let regex = regex::RegexBuilder::new(pattern).case_insensitive(true).build();
    let regex = regex.map_err(|error| Fault::new(format!("Bad pattern: {error}")))?;
    for listed in listed(only_current)? {
        let mut found = String::new();
        for entry in read(&listed.path, transcript::read).inspect_err(|fault| note(fault)).unwrap_or_default()
        {
            for (line, at) in entry.text.lines().filter_map(|line| Some((line, regex.find(line)?))) {
                let from = line.floor_char_boundary(at.start().saturating_sub(AROUND_MATCH));
                let shown = &line[from..line.ceil_char_boundary(at.end() + AROUND_MATCH)];
                let is_result = entry.speaker.starts_with("result ");
                found += &if is_result { format!("toolResult: {shown}\n") } else { said(&entry, shown) };
            }
        }
        if !found.is_empty() {
            print(inert(&format!("--- {} ---\n{found}\n", listed.name())))?;
        }
    }
    Ok(())
}

fn show(path: &Path) -> Result<(), Fault> {
    let entries = read(path, transcript::read)?;
    if entries.is_empty() {
        return Err(Fault::new(format!("{} holds no messages of a Pi session", path.display())));
    }
    let transcript::Summary { timestamp, cwd, .. } = read(path, transcript::summary)?;
    let mut text = format!("=== Session: {timestamp} ===\n    cwd: {cwd}\n\n");
    for entry in &entries {
        let arguments = (entry.speaker == "call bash").then(|| serde_json::from_str(&entry.text).ok());
        let arguments: serde_json::Value = arguments.flatten().unwrap_or_default();
        text += &said(entry, arguments["command"].as_str().unwrap_or(&entry.text).trim_end());
        text.push('\n');
    }
    print(inert(&text))
}

fn list(only_current: bool) -> Result<(), Fault> {
    let (recorded, all) = (Recorded::open()?, listed(only_current)?);
    if all.is_empty() {
        note("No child has left a transcript here.");
    }
    let mut text = match recorded.current()?.filter(|_| only_current) {
        Some(run) => format!("Sessions for trace {}:\n\n", run.id),
        None => format!("All sessions in {}:\n\n", recorded.cwd.display()),
    };
    for listed in all {
        if let Ok(file) = read(&listed.path, transcript::summary).inspect_err(|fault| note(fault)) {
            let (name, transcript::Summary { timestamp, bytes, messages, .. }) = (listed.name(), file);
            text += &format!(
                "  {name:50} {bytes:6} bytes  {messages:3} msgs  {timestamp:.19}  {}\n",
                listed.summary
            );
        }
    }
    print(inert(&text))
}

pub fn run(args: Args) -> Result<ExitCode, Fault> {
    if !Settings::default().resolve(&Sources::with_own_env(Default::default())).0.shared_sessions {
        note("Transcripts are not shown, because RLM_SHARED_SESSIONS=0.");
        return Ok(ExitCode::SUCCESS);
    }
    match args.action.unwrap_or(Action::List) {
        Action::Grep { pattern } => grep(&pattern, args.trace),
        Action::Read { file, .. } => show(&find(file, args.trace)?),
        Action::List => list(args.trace),
    }
    .map(|()| ExitCode::SUCCESS)
}
