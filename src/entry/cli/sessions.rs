//! `rlm_sessions`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::output::{note, print, printable};
use super::read_file;
use super::recorded::RecordedRuns;
use crate::base::fault::Fault;
use crate::base::ids::ChildId;
use crate::base::record::Record;
use crate::base::settings::{Settings, Sources};
use crate::ui::transcript::{self, Message, Part};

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

struct SessionFile {
    path: PathBuf,
    /// `None` for a top agent.
    id: Option<ChildId>,
    started: u64,
    /// Whether it is a child's, and not that of the agent which asks.
    other_child: bool,
    summary: String,
}

impl SessionFile {
    fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().display().to_string()
    }
}

fn listed(recorded: &RecordedRuns, only_current: bool) -> Result<Vec<SessionFile>, Fault> {
    let Some(store) = &recorded.store else { return Ok(Vec::new()) };
    let current = recorded.current()?;
    let own_run = current.as_ref().map(|run| run.id.clone());
    let mut all = Vec::new();
    for run in if only_current { Vec::from_iter(current) } else { recorded.runs(u32::MAX)? } {
        let (started, summary) = (run.started.saturating_sub(1000), format!("top agent of {}", run.id));
        all.extend(run.session_file.map(|path| SessionFile {
            path,
            id: None,
            started,
            other_child: false,
            summary,
        }));
        for Record { id, started, status, spend, task, transcript, .. } in store.children(&run.id)? {
            let other_child = own_run.as_ref() != Some(&run.id) || recorded.agent.as_ref() != Some(&id);
            let summary = format!("{status}  {spend}  {task}");
            all.extend(transcript.map(|path| SessionFile {
                path,
                id: Some(id),
                started,
                other_child,
                summary,
            }));
        }
    }
    all.retain(|listed| listed.path.exists());
    all.sort_by_key(|listed| listed.started);
    Ok(all)
}

/// Each text of a transcript, after a label that says whose it is. With `readable`, a result is labelled with
/// its tool, and a call of the shell is shown as its command instead of as JSON.
fn texts(path: &Path, readable: bool) -> Result<Vec<(String, String)>, Fault> {
    let mut texts = Vec::new();
    for Message { role, tool, parts, .. } in transcript::messages(&read_file(path, crate::text::read)?) {
        texts.extend(parts.into_iter().filter(|_| role != "system").filter_map(|part| match part {
            Part::Text(text) if readable && role == "toolResult" => Some((format!("[{tool} result]:"), text)),
            Part::Text(text) => Some((format!("{role}:"), text)),
            Part::Error(text) => Some(("error:".to_owned(), text)),
            Part::Call(tool, arguments) => {
                let command = arguments["command"].as_str().filter(|_| readable && tool == "bash");
                Some((format!("assistant: [{tool}]"), command.map_or(arguments.to_string(), str::to_owned)))
            }
            Part::Thinking(_) | Part::Image => None,
        }));
    }
    texts.retain(|(_, text)| !text.is_empty());
    Ok(texts)
}

fn find(file: Option<PathBuf>, only_current: bool) -> Result<PathBuf, Fault> {
    if let Some(path) = file.as_ref().filter(|path| path.is_file()) {
        return Ok(path.clone());
    }
    let wanted = file.as_ref().map(|file| file.to_string_lossy().trim_end_matches(".jsonl").to_owned());
    let found = listed(&RecordedRuns::open()?, only_current)?.into_iter().rfind(|listed| match &wanted {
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
    for listed in listed(&RecordedRuns::open()?, only_current)? {
        let mut found = String::new();
        for (label, text) in texts(&listed.path, false).inspect_err(|fault| note(fault)).unwrap_or_default() {
            for (line, at) in text.lines().filter_map(|line| Some((line, regex.find(line)?))) {
                let from = line.floor_char_boundary(at.start().saturating_sub(AROUND_MATCH));
                found +=
                    &format!("{label} {}\n", &line[from..line.ceil_char_boundary(at.end() + AROUND_MATCH)]);
            }
        }
        if !found.is_empty() {
            print(printable(&format!("--- {} ---\n{found}\n", listed.name())))?;
        }
    }
    Ok(())
}

fn show(path: &Path) -> Result<(), Fault> {
    let texts = texts(path, true)?;
    if texts.is_empty() {
        return Err(Fault::new(format!("{} holds no messages of a Pi session", path.display())));
    }
    let transcript::Summary { timestamp, cwd, .. } = read_file(path, transcript::summary)?;
    let body: String = texts.iter().map(|(label, text)| format!("{label} {}\n\n", text.trim_end())).collect();
    print(printable(&format!("=== Session: {timestamp} ===\n    cwd: {cwd}\n\n{body}")))
}

fn list(only_current: bool) -> Result<(), Fault> {
    let recorded = RecordedRuns::open()?;
    let all = listed(&recorded, only_current)?;
    if all.is_empty() {
        note("No child has left a transcript here.");
    }
    let mut text = match recorded.current()?.filter(|_| only_current) {
        Some(run) => format!("Sessions for trace {}:\n\n", run.id),
        None => format!("All sessions in {}:\n\n", recorded.cwd.display()),
    };
    for listed in all {
        if let Ok(file) = read_file(&listed.path, transcript::summary).inspect_err(|fault| note(fault)) {
            let (name, transcript::Summary { timestamp, bytes, messages, .. }) = (listed.name(), file);
            text += &format!(
                "  {name:50} {bytes:6} bytes  {messages:3} msgs  {timestamp:.19}  {}\n",
                listed.summary
            );
        }
    }
    print(printable(&text))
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
