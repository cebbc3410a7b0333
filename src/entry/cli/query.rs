//! `rlm_query`.

use std::io::{self, IsTerminal, Read};

use serde_json::{Value, json};

use super::delegate::{Delegation, Flags, Input, line};
use super::output::note;
use crate::base::fault::Fault;
use crate::base::tool_output::ToolOutput;

const EXAMPLES: &str = r#"Examples:
  sed -n 50,80p app.py | rlm_query 'Fix this bug'
  rlm_query --tools none --schema '{"type":"boolean"}' 'Is this spam?' < mail.txt
  rlm_query --patch 'Add tests for the parser' > tests.patch
  rlm_query --check 'npm test' --attempts 3 --apply 'Fix the failing test'
  rlm_query --from 3f9a --tools read 'Review this change'
  ls src/*.py | xargs -n 1 -P 32 rlm_query --tools read 'List the bugs in'
  rlm_query --async 'Profile the build'

Exit codes: 0 success, 1 failure or a limit, 124 timeout, 130 interrupted."#;

/// Give a task to a child agent, and print its answer
///
/// Piped or redirected input is the child's context. The id of a change that it made goes to
/// standard error; `ypi jobs` shows and applies it.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    pub flags: Flags,
    /// The context, instead of standard input
    #[arg(long, value_name = "TEXT", conflicts_with = "context_file", allow_hyphen_values = true)]
    context: Option<String>,
    /// A file with the context; - waits for standard input
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    context_file: Option<String>,
    /// Start from the calling agent's conversation
    #[arg(long)]
    fork: bool,
    /// Continue a finished child of the calling agent
    #[arg(long, value_name = "ID", conflicts_with = "fork")]
    resume: Option<String>,
    /// With --check, run this many children side by side; the first to pass wins
    #[arg(long, value_name = "N")]
    attempts: Option<u64>,
    /// Start with this change in the child's files, to review it or to resolve its conflict
    #[arg(long, value_name = "ID")]
    from: Option<String>,
    /// A definition in ~/.pi/agent/agents/ or .pi/agents/
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Print the child's patch instead of its answer
    #[arg(long, conflicts_with = "json")]
    patch: bool,
}

impl Delegation for Args {
    const TOOL: &str = "rlm_query";

    fn prepare(&self, in_agent: bool) -> Result<(Value, Option<Input>), Fault> {
        if self.patch && self.flags.tools.as_ref().is_some_and(|tools| tools != "write") {
            return Err(Fault::new("--patch needs a child that can write").with_fix("Leave out --tools."));
        }
        if self.resume.is_some() && !in_agent {
            return Err(Fault::new("--resume works only in the shell of the agent that started the child")
                .with_fix("To go on from its change, use --from. For a conversation that lasts, use `ypi run --branch NAME`."));
        }
        if self.fork && !in_agent {
            note("There is no conversation to fork outside an agent's shell, so the child starts afresh.");
        }
        let inherits = in_agent && self.context.is_none() && self.resume.is_none() && self.from.is_none();
        let file = self.context_file.clone().or_else(|| Input::variable().filter(|_| inherits));
        let input = match (&self.context, &file) {
            (Some(_), _) => None,
            (None, Some(path)) => Input::named(path, "--context-file")?,
            (None, None) => Input::implied("--context-file"),
        };
        let (file, fork) = (file.filter(|_| input.is_none()), self.fork && in_agent);
        Ok((
            json!({
                "context": self.context, "context_file": file, "fork": fork, "resume": self.resume,
                "attempts": self.attempts, "from": self.from, "agent": self.agent,
            }),
            input,
        ))
    }

    fn if_empty() -> Result<(), Fault> {
        if std::env::var_os("CONTEXT").is_some_and(|path| std::path::Path::new(&path).is_file()) {
            note("The input is empty, so the child inherits $CONTEXT.");
        }
        Ok(())
    }

    fn present(&self, result: &ToolOutput) -> Result<Box<dyn Read>, Fault> {
        if result.is_error {
            note(&result.text);
            return Ok(line(""));
        }
        let answer = result.structured["answer"].as_str().unwrap_or_default();
        // The tool's text is the answer, any notes, and one line with the id, cost and change.
        let remarks = result.text.strip_prefix(answer).unwrap_or(&result.text).trim();
        let patch = result.structured["change"]["patch_file"].as_str();
        if patch.is_some() || remarks.contains('\n') || io::stderr().is_terminal() {
            note(remarks);
        }
        Ok(match (self.patch, patch, result.structured.get("value")) {
            (true, Some(patch), _) => Box::new(std::fs::File::open(patch)?),
            (true, None, _) => {
                note(format!("The child changed nothing. Its answer: {answer}"));
                line("")
            }
            (false, _, Some(value)) => line(value),
            (false, _, None) => line(answer),
        })
    }
}
