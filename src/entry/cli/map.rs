//! `rlm_map`.

use std::io::{self, IsTerminal, Read};

use serde_json::{Value, json};

use super::delegate::{Delegation, Flags, Input, line};
use super::output::note;
use crate::base::fault::Fault;
use crate::base::tool_output::ToolOutput;

const EXAMPLES: &str = r#"Examples:
  rlm_map --file app.log --match ERROR 'Name the cause of each error' | jq -r .answer
  rlm_map --glob 'src/**/*.ts' --schema '{"type":"integer"}' 'How many TODOs?' | jq -s 'map(.value) | add'
  git log | rlm_map 'List the changes that users see' --reduce 'Write release notes'
  rlm_map --item api --item web --tools write --apply 'Fix the lint errors in this package'

Exit codes: 0 success, 1 a failed piece or a limit, 124 timeout, 130 interrupted."#;

/// Run one prompt on every piece of an input, and print a JSON line for each
///
/// The input is --file, --glob or the items; else standard input; else $CONTEXT. Lines are in input
/// order: {"index","source","first_line","last_line","status","answer"}. Pieces have no tools unless
/// --tools gives them some. Repeating an unfinished map pays only for the missing pieces.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    pub flags: Flags,
    /// Chunks of this file; - waits for standard input
    #[arg(long, group = "source", value_hint = clap::ValueHint::FilePath)]
    file: Option<String>,
    /// The files that match, without ignored ones. Quote it
    #[arg(long, group = "source")]
    glob: Option<String>,
    /// One piece; repeat it for more
    #[arg(long, group = "source", value_name = "TEXT", allow_hyphen_values = true)]
    item: Vec<String>,
    /// The pieces, as a JSON array of strings
    #[arg(long, group = "source", value_name = "JSON")]
    items: Option<String>,
    /// Keep only the lines that match
    #[arg(long = "match", value_name = "REGEX", allow_hyphen_values = true)]
    matching: Option<String>,
    /// Lines in a chunk
    #[arg(long, value_name = "N")]
    lines: Option<u64>,
    /// The most bytes in a chunk
    #[arg(long, value_name = "N")]
    bytes: Option<u64>,
    /// Lines that a chunk repeats from the one before
    #[arg(long, value_name = "N")]
    overlap: Option<u64>,
    /// Combine the answers with this prompt, and print only the outcome
    #[arg(long, value_name = "PROMPT")]
    reduce: Option<String>,
}

impl Delegation for Args {
    const TOOL: &str = "rlm_map";

    fn prepare(&self, in_agent: bool) -> Result<(Value, Option<Input>), Fault> {
        let items = match &self.items {
            Some(items) => Some(serde_json::from_str::<Vec<String>>(items).map_err(|error| {
                Fault::new(format!("--items is not a JSON array of strings: {error}"))
                    .with_fix("Or repeat --item.")
            })?),
            None => Some(self.item.clone()).filter(|items| !items.is_empty()),
        };
        let sourceless = self.glob.is_none() && items.is_none();
        let file = self.file.clone().or_else(|| Input::variable().filter(|_| in_agent && sourceless));
        let input = match &file {
            Some(path) => Input::named(path, "--file")?,
            None if sourceless => Input::implied("--file"),
            None => None,
        };
        let arguments = json!({
            "file": file.filter(|_| input.is_none()),
            "glob": self.glob,
            "items": items,
            "match": self.matching,
            "lines": self.lines,
            "bytes": self.bytes,
            "overlap": self.overlap,
            "reduce": self.reduce,
        });
        Ok((arguments, input))
    }

    /// Falling back on `$CONTEXT` would spend money on a text that was not meant.
    fn if_empty() -> Result<(), Fault> {
        Err(Fault::new("There is nothing to map over: the input is empty")
            .with_fix("For the agent's context, pass --file \"$CONTEXT\"."))
    }

    fn present(&self, result: &ToolOutput) -> Result<Box<dyn Read>, Fault> {
        let answer = result.structured["answer"].as_str().unwrap_or_default();
        // The answers have their place on standard output, so their preview is left out.
        let paragraphs = result.text.strip_prefix(answer).unwrap_or(&result.text).trim().split("\n\n");
        let remarks: Vec<_> =
            paragraphs.filter_map(|paragraph| paragraph.split("\nAnswers:\n").next()).collect();
        let remarks = remarks.join("\n");
        if result.is_error || remarks.lines().count() > 2 || io::stderr().is_terminal() {
            note(remarks);
        }
        if self.reduce.is_some() {
            return Ok(line(answer));
        }
        Ok(Box::new(std::fs::File::open(result.structured["results_file"].as_str().unwrap_or_default())?))
    }
}
