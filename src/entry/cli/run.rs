//! `ypi run`: one bounded run. Its [`RunFlags`] are also the flags of `ypi task run`.

use std::cell::RefCell;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;

use super::output::{note, print};
use crate::base::fault::Fault;
use crate::base::home::{Home, agent_dir};
use crate::base::money::Usd;
use crate::base::settings::values::{self, Parsed};
use crate::headless::run::{
    Activity, Agent, Branches, Choice, Conversation, Deadline, Envelope, Interrupt, Options, ProcessContext,
    Runner, Status, Stop,
};

/// How many passes `--until` gets without `-i`.
const UNTIL_PASSES: u32 = 10;

const EXAMPLES: &str = "\
Examples:
  ypi run --budget 2 --timeout 10m 'Fix the flaky test'
  ypi run --until 'npm test' -i 5 'Make the tests pass'
  git diff | ypi run --envelope 'Review this change'
  ypi run --branch api 'Sketch the API'

Exit codes: 0 success, 1 failure or a limit, 124 timeout, 130 interrupted.";

/// Run one prompt to its end, under a budget and other limits
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The task. Piped input is added after it
    #[arg(allow_hyphen_values = true)]
    prompt: Option<String>,
    #[command(flatten)]
    flags: RunFlags,
    /// Passes: how often the prompt runs, or with --until how often at most [default: 1, or 10]
    #[arg(short = 'i', long = "iterations", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    passes: Option<u32>,
    /// Stop when this command passes, and otherwise feed its output back
    #[arg(long, value_name = "CMD", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    until: Option<String>,
    /// Print one JSON object with the status, the answer and the cost
    #[arg(long)]
    envelope: bool,
    /// Show Pi's TUI, and leave it when done unless Esc was pressed
    #[arg(long, conflicts_with = "envelope")]
    live: bool,
    /// Continue the conversation of this name, or start it
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// Start from a copy of this branch
    #[arg(long, value_name = "NAME")]
    fork_from: Option<String>,
    /// Continue this terminal's last conversation in this directory
    #[arg(short = 'c', long = "continue", conflicts_with_all = ["branch", "fork_from"])]
    resume: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum OnLimit {
    Wait,
    Raise,
}

/// A limit, or `off`.
#[derive(Clone, Copy)]
pub struct OrOff<T>(pub Option<T>);

/// The parser of a flag that takes `off`, or what `parse` takes as a setting.
pub fn or_off<T>(parse: fn(&Value) -> Parsed<T>) -> impl Fn(&str) -> Result<OrOff<T>, String> + Clone {
    move |typed| values::unless_off(&typed.into(), parse).map(OrOff).map_err(|it| format!("expected {it}"))
}

#[derive(clap::Args)]
pub struct RunFlags {
    /// Dollars for everything, children included, or off [default: RLM_BUDGET, else 20]
    #[arg(long, value_name = "USD", value_parser = or_off(values::dollars))]
    budget: Option<OrOff<Usd>>,
    /// Wall clock for an agent, such as 90s or 5m [default: RLM_TIMEOUT]
    #[arg(long, value_name = "TIME", value_parser = or_off(values::duration))]
    timeout: Option<OrOff<Duration>>,
    /// Model turns for an agent, over all its passes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_turns: Option<u32>,
    /// What to do when the provider's quota is used up
    #[arg(long, default_value = "raise")]
    on_limit: OnLimit,
    /// Start a new conversation for each pass
    #[arg(long)]
    fresh: bool,
    /// A Pi model pattern, such as provider/id
    #[arg(long, value_name = "PATTERN")]
    model: Option<String>,
    /// Look for the model only at this provider
    #[arg(long, value_name = "NAME", requires = "model")]
    provider: Option<String>,
    #[arg(long, value_name = "LEVEL", value_parser = ["off", "minimal", "low", "medium", "high", "xhigh", "max"])]
    /// How hard the model thinks
    thinking: Option<String>,
    /// Load another Pi extension
    #[arg(short, long, value_name = "PATH")]
    extension: Vec<PathBuf>,
    /// Trust the project's .pi/ for this run
    #[arg(short, long)]
    approve: bool,
    /// Ignore the project's .pi/ for this run
    #[arg(long, conflicts_with = "approve")]
    no_approve: bool,
}

impl RunFlags {
    pub fn options(&self) -> Options {
        let named =
            [("--model", &self.model), ("--provider", &self.provider), ("--thinking", &self.thinking)];
        let named = named.into_iter().filter_map(|(flag, value)| Some([flag.into(), value.as_ref()?.into()]));
        let whole = |path: &PathBuf| dunce::canonicalize(path).unwrap_or_else(|_| path.clone()).into();
        let extensions = self.extension.iter().map(|path| [OsString::from("-e"), whole(path)]);
        Options {
            budget: self.budget.map(|cap| cap.0),
            timeout: self.timeout.map(|cap| cap.0),
            max_turns: self.max_turns,
            waits: self.on_limit == OnLimit::Wait,
            fresh: self.fresh,
            approve: (self.approve || self.no_approve).then_some(self.approve),
            pi_args: named.chain(extensions).flatten().collect(),
            ..Options::default()
        }
    }
}

/// A second Ctrl-C leaves at once. Each Pi notices that and stops by itself.
pub fn interrupts() -> io::Result<Interrupt> {
    Interrupt::listen(|| std::process::exit(Status::Cancelled.exit_code().into()))
}

/// One line of progress: the time, a prefix and what is going on.
pub fn spinner(bar: ProgressBar) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner:.cyan} {elapsed:>3} {prefix} {wide_msg:.dim}");
    let bar = bar.with_style(style.expect("the template is valid"));
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(120));
    }
    bar
}

pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub fn run(args: Args) -> Result<ExitCode, Fault> {
    let began = Instant::now();
    let envelope = bounded(&args).unwrap_or_else(|stop| Envelope::bare(Some(&stop), began.elapsed()));
    if args.envelope {
        print(format!("{}\n", serde_json::to_string(&envelope)?))?;
    } else if !envelope.answer.is_empty() && !args.live {
        print(format!("{}\n", envelope.answer))?;
    }
    if let Some(error) = &envelope.error {
        note(error);
    }
    if io::stderr().is_terminal() && envelope.session_id.is_some() {
        let time = indicatif::HumanDuration(began.elapsed());
        note(format!("[{} · {} · {time:#}]", envelope.status.as_str(), envelope.cost));
    }
    Ok(envelope.status.exit_code().into())
}

fn bounded(args: &Args) -> Result<Envelope, Stop> {
    let (home, cwd, interrupt) = (Home::new(&agent_dir()), std::env::current_dir()?, interrupts()?);
    super::refuse_unknown_option(args.prompt.as_deref())?;
    if args.live && !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        return Err(Fault::new("--live needs a terminal for input and output").into());
    }
    let options = Options { live: args.live, ..args.flags.options() };

    let runner = Runner::new(home.clone(), options, interrupt)?;
    let deadline = runner.deadline();
    let prompt = prompt(args.prompt.as_deref(), &deadline)?;
    let mut branches = Branches::new(home, &cwd);
    let choice =
        Choice { branch: args.branch.clone(), fork_from: args.fork_from.clone(), resume: args.resume };
    let conversation = branches.enter(choice)?;
    if let Some(name) = args.branch.as_ref().filter(|_| conversation == Conversation::New) {
        note(format!("Starting the new branch {name}."));
    }

    let bar = spinner(if args.live { ProgressBar::hidden() } else { ProgressBar::new_spinner() });
    let notices = RefCell::new(Vec::new());
    let notify = |text: String| match args.live {
        true => notices.borrow_mut().push(text),
        false => bar.suspend(|| note(text)),
    };
    let record = |id: &str, file: &Path, status| {
        if let Err(fault) = branches.record(id, file, status) {
            notify(format!("This conversation cannot be continued by name. {fault}"));
        }
    };
    let watch = |progress| match progress {
        Activity::Doing(what) => bar.set_message(one_line(&what)),
        Activity::Spent(spend) => bar.set_prefix(spend.to_string()),
        Activity::Notice(text) => notify(text),
        Activity::Session(id, file) => record(&id, &file, None),
    };
    let mut agent = Agent::new(&runner, ProcessContext::at(cwd), conversation, &watch);
    agent.deadline = deadline;
    let passes = args.passes.unwrap_or(if args.until.is_some() { UNTIL_PASSES } else { 1 });
    let stop = agent.repeat(&prompt, passes, args.until.as_deref()).err();
    bar.finish_and_clear();
    let envelope = agent.envelope(stop.as_ref());
    if let Some((id, file)) = envelope.session_id.as_ref().zip(agent.session_file()) {
        record(id, &file, Some(envelope.status));
    }
    notices.take().iter().for_each(note);
    Ok(envelope)
}

/// The limits hold while a pipe is being read, too.
fn prompt(typed: Option<&str>, deadline: &Deadline) -> Result<String, Stop> {
    let (read, input) = channel();
    std::thread::spawn(move || {
        read.send(if io::stdin().is_terminal() {
            Ok(String::new())
        } else {
            crate::text::read_from(io::stdin())
        })
    });
    let piped = loop {
        match input.recv_timeout(Duration::from_millis(50)) {
            Ok(piped) => break piped?,
            Err(_) => deadline.reached().map_or(Ok(()), Err)?,
        }
    };
    let parts = [typed.filter(|typed| *typed != "-").unwrap_or_default(), &piped];
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.trim().is_empty()).collect();
    if parts.is_empty() {
        let fault = Fault::new("There is no prompt").with_fix("Give one as an argument, or pipe it in.");
        return Err(fault.into());
    }
    Ok(parts.join("\n\n"))
}
