//! Tasks and their results as text.

use std::collections::HashMap;

use crate::base::ids::TaskId;
use crate::entry::cli::run::one_line;
use crate::headless::run::{Checked, Cost};
use crate::headless::tasks::{AttemptEnd, Preflight, Receipt, Report, Status, Task};
use crate::text::{last_lines, plural};

/// How many ids a cell lists.
const SHOWN: usize = 4;
/// How much of the end of a failed check's output the table of results has.
const OUTPUT_LINES: usize = 5;
const NOT_STARTED_SHOWN: usize = 20;

pub fn short(commit: &Option<String>) -> String {
    commit.iter().flat_map(|commit| commit.chars().take(12)).collect()
}

fn ids(ids: &[&TaskId]) -> String {
    let first = ids.iter().take(SHOWN).map(|id| id.as_str()).collect::<Vec<_>>().join(",");
    if ids.len() > SHOWN { format!("{first} +{}", ids.len() - SHOWN) } else { first }
}

/// Aligned lines, the header first. On a terminal they are cut to its width.
fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = std::iter::once(header.map(String::from)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let columns = console::Term::stdout().size_checked().map(|(_, columns)| usize::from(columns));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        let whole = cells.collect::<String>();
        let whole = whole.trim_end();
        format!("{}\n", columns.map_or(whole.into(), |most| console::truncate_str(whole, most, "…")))
    };
    if rows.len() > 1 { rows.iter().map(line).collect() } else { Vec::new() }
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("    {}\n", one_line(line))).collect()
}

/// `tasks`, each with the unfinished tasks that it waits for and those that wait for it.
pub fn graph(tasks: &[&Task], all: &[Task]) -> String {
    let statuses: HashMap<_, _> = all.iter().map(|task| (&task.id, task.status)).collect();
    let (mut waits, mut blocks) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    for task in all.iter().filter(|task| !matches!(task.status, Status::Done | Status::Archived)) {
        for blocker in task.blocked_by.iter().filter(|id| statuses.get(id) != Some(&Status::Done)) {
            waits.entry(&task.id).or_default().push(blocker);
            blocks.entry(blocker).or_default().push(&task.id);
        }
    }
    let row = |task: &&Task| {
        let [waits, blocks] =
            [&waits, &blocks].map(|it| it.get(&task.id).map(|it| ids(it)).unwrap_or_default());
        [task.id.to_string(), task.status.to_string(), waits, blocks, task.title()]
    };
    table(["ID", "STATUS", "WAITS FOR", "BLOCKS", "TASK"], tasks.iter().map(row)).concat()
}

fn fields(fields: &[(&str, String)]) -> String {
    let set = fields.iter().filter(|(_, value)| !value.is_empty());
    set.map(|(name, value)| format!("  {name:11}{}\n", one_line(value))).collect()
}

pub fn task(task: &Task) -> String {
    let facts = fields(&[
        ("blocked by", task.blocked_by.iter().map(TaskId::as_str).collect::<Vec<_>>().join(", ")),
        ("check", task.check.clone().unwrap_or_default()),
        ("paths", task.paths.join(", ")),
        ("priority", task.priority.to_string()),
        ("commit", task.commit.clone().unwrap_or_default()),
    ]);
    let response =
        task.response.as_ref().map(|text| format!("\nResponse\n{}", indented(text))).unwrap_or_default();
    let receipts: String = task.receipts.iter().enumerate().map(|(at, it)| receipt(at + 1, it)).collect();
    format!("{}  {}\n{facts}\n{}{response}{receipts}", task.id, task.status, indented(&task.body))
}

fn receipt(number: usize, receipt: &Receipt) -> String {
    let facts = fields(&[
        ("error", receipt.error.clone().unwrap_or_default()),
        ("base", short(&receipt.base)),
        ("commit", short(&receipt.commit)),
        ("files", receipt.files.join(", ")),
        ("kept as", receipt.change.iter().map(|id| format!("{id} (ypi jobs diff {id})")).collect()),
        ("cost", receipt.envelope.as_ref().map(|it| it.cost.to_string()).unwrap_or_default()),
        ("transcript", receipt.transcript.as_ref().map(|it| it.display().to_string()).unwrap_or_default()),
    ]);
    let check = |it: &Checked| format!("  {}\n{}", one_line(&it.verdict()), indented(&it.output));
    let checks: String = receipt.checks.iter().map(check).collect();
    format!("\nAttempt {number}: {}, {}\n{facts}{checks}", receipt.outcome, receipt.ended)
}

pub fn preflight(preflight: &Preflight) -> String {
    let Preflight { id, target, files, checks, needs, .. } = preflight;
    let verdict = if needs.is_empty() { "can be finished" } else { "cannot be finished yet" };
    let lines = needs.iter().cloned().chain(checks.iter().map(|check| format!("Finishing runs: {check}")));
    let lines: String = lines.map(|line| indented(&line)).collect();
    format!("{id} {verdict}: {} for {target}\n{lines}", plural(files.len(), "changed file"))
}

pub fn total(reports: &[Report]) -> Cost {
    reports.iter().filter_map(|report| Some(report.receipt.envelope.as_ref()?.cost)).sum()
}

/// A line for each of the first `waiting` tasks, with the unfinished tasks that block it.
fn not_started(waiting: &[&Task], all: &[Task]) -> String {
    let statuses: HashMap<_, _> = all.iter().map(|task| (&task.id, task.status)).collect();
    let line = |task: &&Task| {
        let blockers = task.blocked_by.iter().filter_map(|id| Some((id, statuses.get(id)?)));
        let blockers = blockers.filter(|(_, status)| **status != Status::Done);
        let blockers: Vec<_> = blockers.map(|(id, status)| format!("{id} ({status})")).collect();
        let why = match blockers.len() {
            0 => "the run ended first".to_owned(),
            1..=SHOWN => format!("it waits for {}", blockers.join(", ")),
            count => format!("it waits for {} and {} more", blockers[..SHOWN].join(", "), count - SHOWN),
        };
        format!("{} was not started, as {why}: {}\n", task.id, task.title())
    };
    let rest = (waiting.len() > NOT_STARTED_SHOWN)
        .then(|| "`ypi task list --status todo` shows the others.\n".to_owned());
    waiting.iter().take(NOT_STARTED_SHOWN).map(line).chain(rest).collect()
}

/// The table that ends a run. Of `all` tasks, the `waiting` ones were not tried.
pub fn results(reports: &[Report], waiting: &[&Task], all: &[Task]) -> String {
    let row = |Report { id, title, duration_ms, receipt, .. }: &Report| {
        let is_empty = receipt.commit.is_some() && receipt.files.is_empty();
        let commit = if is_empty { "no change".into() } else { short(&receipt.commit) };
        let cost = receipt.envelope.as_ref().map(|envelope| envelope.cost.to_string()).unwrap_or_default();
        let time = humantime::format_duration(std::time::Duration::from_secs(duration_ms.div_ceil(1000)));
        [id.to_string(), receipt.outcome.to_string(), commit, cost, time.to_string(), title.clone()]
    };
    let mut lines = table(["ID", "RESULT", "COMMIT", "COST", "TIME", "TASK"], reports.iter().map(row));
    for (line, Report { receipt, .. }) in lines.iter_mut().skip(1).zip(reports) {
        let kept = receipt.change.iter().map(|id| format!("Its work is kept: ypi jobs diff {id}"));
        let failed =
            receipt.checks.last().filter(|check| !check.passed() && receipt.outcome != AttemptEnd::Landed);
        let ending = failed.map(|check| last_lines(check.output.trim_end(), OUTPUT_LINES));
        line.extend(receipt.error.iter().cloned().chain(ending).chain(kept).map(|note| indented(&note)));
    }
    let count = |outcome| reports.iter().filter(|report| report.receipt.outcome == outcome).count();
    let rest = [
        (count(AttemptEnd::Failed), "failed"),
        (count(AttemptEnd::Returned), "returned to todo"),
        (waiting.len(), "not started"),
    ];
    let rest: String =
        rest.iter().filter(|it| it.0 > 0).map(|(count, what)| format!(", {count} {what}")).collect();
    lines.push(not_started(waiting, all));
    format!("{}{} landed{rest}. Cost: {}\n", lines.concat(), count(AttemptEnd::Landed), total(reports))
}
