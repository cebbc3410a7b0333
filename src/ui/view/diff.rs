//! A change as the lines of a diff, under the name of each file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::line::{Line, Tone};
use crate::text::{decoded, shorten};

/// The start of a patch file: at most `most` lines of `width` characters. A last line says what was left out.
pub fn patch(file: &Path, most: usize, width: usize) -> Vec<Line> {
    let (room, mut bytes) = (most * 400 + (64 << 10), Vec::new());
    if let Err(error) =
        File::open(file).and_then(|file| decoded(file).take(room as u64).read_to_end(&mut bytes))
    {
        return vec![Line::wrapped(Tone::Error, &format!("Cannot read {}: {error}", file.display()))];
    }
    let text = String::from_utf8_lossy(&bytes);
    let mut all = lines(&text, width);
    let mut shown: Vec<_> = all.by_ref().take(most).collect();
    if all.next().is_some() || bytes.len() == room {
        shown.push(Line::wrapped(Tone::Muted, &format!("… The whole patch is {}", file.display())));
    }
    shown
}

pub fn lines(patch: &str, width: usize) -> impl Iterator<Item = Line> {
    let (mut in_hunk, mut in_binary) = (false, false);
    patch.lines().filter_map(move |line| {
        let (tone, text) = if let Some(names) = line.strip_prefix("diff --git ") {
            (in_hunk, in_binary) = (false, false);
            (Tone::Title, name(names))
        } else if in_binary {
            return None;
        } else if line.starts_with("@@") {
            in_hunk = true;
            (Tone::Dim, line)
        } else if in_hunk {
            match line.bytes().next() {
                Some(b'+') => (Tone::Added, line),
                Some(b'-') => (Tone::Removed, line),
                _ => (Tone::Muted, line),
            }
        } else if line == "GIT binary patch" {
            in_binary = true;
            (Tone::Dim, "binary file")
        } else if ["index ", "--- ", "+++ ", "similarity "].iter().any(|start| line.starts_with(start)) {
            return None;
        } else {
            (Tone::Dim, line.strip_suffix(" mode 100644").unwrap_or(line))
        };
        Some(Line::wrapped(tone, &shorten(text, width)))
    })
}

/// The `x` of `a/x b/x`. The names of a renamed or quoted file stay as they are.
fn name(names: &str) -> &str {
    let halves = names.split_at_checked(names.len() / 2);
    let both = halves.and_then(|(old, new)| old.strip_prefix("a/").zip(new.strip_prefix(" b/")));
    both.filter(|(old, new)| old == new).map_or(names, |(_, new)| new)
}
