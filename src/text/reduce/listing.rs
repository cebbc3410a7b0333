//! Groups the results of Pi's `grep`, `find` and `ls`, saying once what neighbouring lines share.
//!
//! Nothing is left out or reordered: a heading followed by each indented line under it gives the
//! original line back.

/// The grouped text, or `None` for another tool or a result that could not be read back.
pub fn group(tool: &str, text: &str) -> Option<String> {
    let notice = text.rfind("\n\n[").filter(|_| text.ends_with(']')).unwrap_or(text.len());
    let (body, notice) = text.split_at(notice);
    let lines: Vec<_> = body.split('\n').collect();
    if lines.iter().any(|line| line.starts_with(' ')) {
        return None;
    }
    let (legend, split): (_, Vec<_>) = match tool {
        "grep" => ("[Grouped by file]", by_file(&lines)),
        "find" => ("[Grouped by directory]", lines.iter().map(|line| cut_after_last(line, &['/'])).collect()),
        "ls" => (
            "[Grouped by prefix: each indented name continues the line above it that is not indented]",
            lines.iter().map(|line| cut_after_last(line, &['-', '_'])).collect(),
        ),
        _ => return None,
    };
    let mut grouped = legend.to_owned();
    for run in split.chunk_by(|above, below| above.0 == below.0) {
        let heading = run[0].0;
        if heading.len() * (run.len() - 1) > run.len() + 1 {
            grouped.extend(["\n", heading]);
            grouped.extend(run.iter().flat_map(|(_, rest)| ["\n ", rest]));
        } else {
            grouped.extend(run.iter().flat_map(|(heading, rest)| ["\n", heading, rest]));
        }
    }
    Some(grouped + notice)
}

fn cut_after_last<'a>(name: &'a str, separators: &[char]) -> (&'a str, &'a str) {
    name.split_at(name.trim_end_matches('/').rfind(separators).map_or(0, |at| at + 1))
}

/// Cuts `path:12: match` and `path-13- context` after the path.
fn by_file<'a>(lines: &[&'a str]) -> Vec<(&'a str, &'a str)> {
    let ends_path = |line: &str, at: usize| {
        let (mark, rest) = line[at..].split_at(1);
        let after = rest.trim_start_matches(|char: char| char.is_ascii_digit());
        after.len() < rest.len() && after.strip_prefix(mark).is_some_and(|text| text.starts_with(' '))
    };
    let cut = |line: &&'a str| {
        let mut marks = line.match_indices([':', '-']).map(|(at, _)| at);
        line.split_at(marks.find(|&at| ends_path(line, at)).unwrap_or(0))
    };
    lines.iter().map(cut).collect()
}
