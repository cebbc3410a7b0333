//! Finds the failures that cargo and pytest name twice: in a list, and above their report.
//!
//! The list's line goes only if exactly one report with that name is shown, and holds its message.
//! So it stays after a crash, with `--tb=no`, for tests of one name in two files, and for a method in
//! pytest, whose report does not spell the name that runs it.

use std::collections::HashMap;

/// The positions of the lines that say nothing which a report among `lines` does not.
pub fn redundant(lines: &[&str]) -> Vec<usize> {
    let mut failures = HashMap::<_, (Vec<_>, Vec<_>)>::new();
    for (at, line) in lines.iter().enumerate() {
        if let Some((name, message)) = listed(line) {
            failures.entry(name).or_default().0.push((at, message));
        } else if let Some(name) = reported(line) {
            failures.entry(name).or_default().1.push(at);
        }
    }
    let redundant = failures.values().filter_map(|(list, reports)| {
        let (&[(at, message)], &[title]) = (list.as_slice(), reports.as_slice()) else { return None };
        let continues = lines.get(at + 1).is_some_and(|next| next.starts_with("  "));
        let mut report =
            lines[title + 1..].iter().take_while(|line| reported(line).is_none() && listed(line).is_none());
        (!continues && report.any(|line| line.contains(message))).then_some(at)
    });
    redundant.collect()
}

/// A test's name, and as much of its message as the line has.
fn listed(line: &str) -> Option<(&str, &str)> {
    if let Some(rest) = line.strip_prefix("test ") {
        return Some((rest.strip_suffix(" ... FAILED")?, ""));
    }
    let (_, rest) = line.strip_prefix("FAILED ")?.split_once(".py::")?;
    let (name, message) = rest.split_once(" - ").unwrap_or((rest, ""));
    Some((name, message.trim_end_matches("...")))
}

fn reported(line: &str) -> Option<&str> {
    let cargo = || line.strip_prefix("---- ")?.strip_suffix(" stdout ----");
    let pytest = || line.strip_prefix('_')?.trim_matches('_').strip_prefix(' ')?.strip_suffix(' ');
    cargo().or_else(pytest)
}
