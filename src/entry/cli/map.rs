//! `rlm_map`.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Seek, SeekFrom, Write};
use std::path::Path;

use serde_json::{Value, json};

use super::delegate::{Delegation, Flags, Input, line};
use super::map_csv;
use super::output::note;
use crate::base::fault::Fault;
use crate::base::record::Record;
use crate::base::tool_output::ToolOutput;
use crate::text::split;

const EXAMPLES: &str = r#"Examples:
  rlm_map --file tickets.csv --each --columns text --schema '{"enum":["bug","billing"]}' 'Its kind?' --format csv
  rlm_map --file app.log --match ERROR --each 'Its cause, in two words' \
    --sql 'SELECT value, count(*) AS n FROM results GROUP BY 1 ORDER BY 2 DESC'
  rlm_map --glob 'src/**/*.ts' 'List the unsafe casts' | jq -r .answer
  git log | rlm_map 'List the changes that users see' --reduce 'Write release notes'
  rlm_map --item api --item web --tools write --apply 'Fix the lint errors in this package'

Exit codes: 0 success, 1 a failed piece or a limit, 124 timeout, 130 interrupted."#;

/// Run one prompt on every piece or record of an input, and print a JSON line for each
///
/// The input is --file, --glob or the items; else standard input; else $CONTEXT. Lines are in input
/// order: {"index","source","first_line","last_line","status","answer"}. Pieces have no tools unless
/// --tools gives them some. Answers are kept, so a repeat pays only for what is new.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    pub flags: Flags,
    /// This file; - waits for standard input. Repeat it for more
    #[arg(long, conflicts_with = "source", value_hint = clap::ValueHint::FilePath)]
    file: Vec<String>,
    /// The files that match, without ignored ones. Quote it. Repeat it for more
    #[arg(long, conflicts_with = "source")]
    glob: Vec<String>,
    /// One piece; repeat it for more
    #[arg(long, group = "source", value_name = "TEXT", allow_hyphen_values = true)]
    item: Vec<String>,
    /// The pieces, as a JSON array of strings
    #[arg(long, group = "source", value_name = "JSON")]
    items: Option<String>,
    /// Keep only the lines that match
    #[arg(long = "match", value_name = "REGEX", allow_hyphen_values = true)]
    matching: Option<String>,
    /// One answer for each record: a line, a log entry, a CSV row, a JSON line or element, or an item
    #[arg(long)]
    each: bool,
    /// With --each, send only these fields
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    columns: Vec<String>,
    /// The line that names a table's columns, or none
    #[arg(long, value_name = "LINE|none")]
    header: Option<String>,
    /// Lines in a chunk, or with --each records in a request (25)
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
    /// Print the rows of this SQLite query over the table results (source, first_line, record, value, and a table's columns)
    #[arg(long, value_name = "QUERY")]
    sql: Option<String>,
    /// Stop after this many answers that are not null, false or empty
    #[arg(long, value_name = "N")]
    first: Option<u64>,
    /// Run on this many random records or pieces, and project the whole cost
    #[arg(long, value_name = "N")]
    sample: Option<u64>,
    /// Spend nothing; show the format, the counts, the first request and the range of the cost
    #[arg(long, alias = "dry_run")]
    dry_run: bool,
    /// Do not use kept answers
    #[arg(long)]
    fresh: bool,
    /// csv prints the input's columns and the answer, once all rows are there
    #[arg(long, value_parser = ["jsonl", "csv"], conflicts_with_all = ["json", "reduce"])]
    format: Option<String>,
    /// How much of the results file has been printed.
    #[arg(skip)]
    printed: Cell<u64>,
}

impl Args {
    fn is_csv(&self) -> bool {
        self.format.as_deref() == Some("csv")
    }

    /// The shell turns `--glob *.md` into one file for the option, and the others as words of the prompt.
    fn refuse_expanded_pattern(&self) -> Result<(), Fault> {
        let is_file = |word: &&String| Path::new(word).is_file();
        let stray = self.flags.prompt.iter().chain(&self.flags.words).find(is_file);
        match (self.glob.iter().chain(&self.file).find(is_file), stray) {
            (Some(first), Some(stray)) => Err(Fault::new(format!(
                "{first} would be mapped, and the file {stray} taken for a word of the prompt"
            ))
            .with_fix("Quote the pattern, as in --glob '*.md', and the prompt.")),
            _ => Ok(()),
        }
    }

    /// The tool takes one file, or patterns. A file's own name is a pattern that matches it.
    fn file_or_patterns(&self) -> Result<(Option<String>, Value), Fault> {
        match (&self.file[..], &self.glob[..]) {
            ([] | [_], []) => Ok((self.file.first().cloned(), Value::Null)),
            ([], [pattern]) => Ok((None, json!(pattern))),
            (files, patterns) => {
                // A pattern would only skip a file that cannot be read.
                for file in files {
                    match split::pieces(
                        split::Source::File(file.into()),
                        split::Options { max_bytes: 1 << 16, ..Default::default() },
                    ) {
                        Ok(_) | Err(split::Error::Empty(_)) => {}
                        Err(error) => return Err(error.into()),
                    }
                }
                Ok((None, json!([files, patterns].concat())))
            }
        }
    }

    fn unprinted(&self, results_file: &Path) -> io::Result<BufReader<File>> {
        let mut file = BufReader::new(File::open(results_file)?);
        file.seek(SeekFrom::Start(self.printed.get())).map(|_| file)
    }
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
        self.refuse_expanded_pattern()?;
        let (file, glob) = self.file_or_patterns()?;
        let sourceless = glob.is_null() && items.is_none();
        let file = file.or_else(|| Input::variable().filter(|_| in_agent && sourceless));
        let input = match &file {
            Some(path) => Input::named(path, "--file")?,
            None if sourceless => Input::implied("--file"),
            None => None,
        };
        let arguments = json!({
            "file": file.filter(|_| input.is_none()),
            "glob": glob,
            "items": items,
            "match": self.matching,
            "lines": self.lines,
            "bytes": self.bytes,
            "overlap": self.overlap,
            "reduce": self.reduce,
            "each": self.each,
            "columns": (!self.columns.is_empty()).then(|| self.columns.iter().map(|name| name.trim()).collect::<Vec<_>>()),
            "header": self.header,
            "sql": self.sql,
            "first": self.first,
            "sample": self.sample,
            "dry_run": self.dry_run,
            "fresh": self.fresh,
        });
        Ok((arguments, input))
    }

    /// Falling back on `$CONTEXT` would spend money on a text that was not meant.
    fn if_empty() -> Result<(), Fault> {
        Err(Fault::new("There is nothing to map over: the input is empty")
            .with_fix("For the agent's context, pass --file \"$CONTEXT\"."))
    }

    fn stream(&self, record: &Record) -> Result<bool, Fault> {
        let prints_rows = self.reduce.is_none() && self.sql.is_none() && !self.is_csv();
        let Some(path) = record.results_file.as_ref().filter(|_| prints_rows) else { return Ok(true) };
        let (mut file, mut row, mut out) =
            (self.unprinted(path)?, Vec::new(), io::BufWriter::new(io::stdout().lock()));
        let mut print = || {
            while file.read_until(b'\n', &mut row)? > 0 && row.ends_with(b"\n") {
                out.write_all(&row)?;
                self.printed.set(self.printed.get() + row.len() as u64);
                row.clear();
            }
            out.flush()
        };
        match print() {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
            printed => printed
                .map(|()| true)
                .map_err(|error| Fault::new(format!("Cannot write the output: {error}"))),
        }
    }

    fn present(&self, result: &ToolOutput) -> Result<Box<dyn Read>, Fault> {
        let answer = result.structured["answer"].as_str().unwrap_or_default();
        if self.dry_run {
            return Ok(line(answer));
        }
        // The answers have their place on standard output, so they are left out here.
        let text = result.text.strip_prefix(answer.trim_end_matches('\n')).map(str::to_owned);
        let text = text.unwrap_or_else(|| {
            result.text.replace(&format!("The answer so far:\n{}", answer.trim_end_matches('\n')), "")
        });
        let paragraphs = text.split("\n\n").filter_map(|paragraph| paragraph.split("\nAnswers:").next());
        let remarks = paragraphs.map(str::trim).filter(|it| !it.is_empty()).collect::<Vec<_>>().join("\n");
        let is_guess = remarks.contains("header");
        let is_notable = remarks.lines().count() > 2 || is_guess || result.structured["reused"] != 0;
        if result.is_error || is_notable || io::stderr().is_terminal() {
            note(remarks);
        }
        let rows = || self.unprinted(result.structured["results_file"].as_str().unwrap_or_default().as_ref());
        if !self.is_csv() {
            return Ok(if self.reduce.is_some() || self.sql.is_some() {
                line(answer)
            } else {
                Box::new(rows()?)
            });
        }
        let mut csv = tempfile::tempfile()?;
        match self.sql {
            Some(_) => map_csv::write(io::Cursor::new(answer), false, &mut csv)?,
            None => map_csv::write(rows()?, true, &mut csv)?,
        }
        csv.rewind()?;
        Ok(Box::new(csv))
    }
}
