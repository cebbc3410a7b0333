//! What holds for any output. `PROPTEST_CASES=100000` turns these into a fuzzer.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use pi_recursive::base::home::Home;
use pi_recursive::text::reduce::Reducer;
use proptest::prelude::*;
use proptest::sample::select;

const COMMANDS: &[&str] = &[
    "./tool",
    "cargo test",
    "pytest",
    "npm test",
    "make",
    "mvn test",
    "git log",
    "pip install x",
    "ruff",
    "mypy",
];

/// The lines of the corpus, which reach every rule, without their colour.
static REAL_LINES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus");
    let files =
        ["tuning", "published-tuning"].into_iter().flat_map(|set| fs::read_dir(corpus.join(set)).unwrap());
    let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "txt"));
    paths.sort();
    let text: String = paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    anstream::adapter::strip_str(&text).to_string().lines().map(str::to_owned).collect()
});

/// Stretches of real output, runs of similar lines and arbitrary text.
fn output_lines() -> impl Strategy<Value = Vec<String>> {
    let stretch = prop_oneof![
        (0..REAL_LINES.len(), 1..200_usize).prop_map(|(start, length)| REAL_LINES[start..]
            .iter()
            .take(length)
            .cloned()
            .collect()),
        (select(&["step", "error", "warning", "  at", "Compiling", ""][..]), 1..900)
            .prop_map(|(word, count)| (0..count).map(|number| format!("{word} {number} of many")).collect()),
        prop::collection::vec("[ -~é✓●]{0,60}", 1..20),
    ];
    prop::collection::vec(stretch, 1..8).prop_map(|stretches: Vec<Vec<String>>| stretches.concat())
}

/// The selected lines, or `None` if the output passed unchanged. Checks the size and the saved file.
fn reduce(command: &str, exit_code: i32, output: &[u8]) -> Option<String> {
    let agent = tempfile::tempdir().unwrap();
    let reducer = Reducer::new(Home::new(agent.path()));
    let mut reduced = Vec::new();
    reducer.filter(command, Some(exit_code), output, &mut reduced).unwrap();
    assert_eq!(reducer.stats().last_error, None);
    if reduced == output {
        return None;
    }
    let reduced = String::from_utf8(reduced).unwrap();
    assert!(reduced.len() <= output.len() && reduced.trim_end().len() <= 50 * 1024);
    assert!(reduced.lines().count() <= 2000);
    let (selected, path) = reduced.strip_suffix("]\n").unwrap().rsplit_once("[Full output: ").unwrap();
    assert!(fs::read(path).unwrap() == output);
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&fs::metadata(path).unwrap()) & 0o777, 0o600);
    Some(selected.to_owned())
}

proptest! {
    #[test]
    fn each_line_is_an_input_line_or_the_count_of_those_left_out(
        lines in output_lines(),
        command in select(COMMANDS),
        exit_code in select(&[0, 1, 137][..]),
        (start, end) in select(&[("", "\n"), ("", "\r\n"), ("\x1b[1;31m", "\x1b[0m\n")][..]),
    ) {
        let output: String = lines.iter().flat_map(|line| [start, line, end]).collect();
        if let Some(selected) = reduce(command, exit_code, output.as_bytes()) {
            let mut next = 0;
            for line in selected.lines() {
                let count = line.strip_prefix("[... ").and_then(|rest| rest.strip_suffix(']')?.parse().ok());
                if count.is_none() {
                    prop_assert_eq!(line, &lines[next]);
                }
                next += count.unwrap_or(1);
            }
            prop_assert_eq!(next, lines.len());
        }
    }

    #[test]
    fn arbitrary_bytes_and_commands_are_safe(
        runs in prop::collection::vec((prop::collection::vec(any::<u8>(), 0..40), 1..200_usize), 0..12),
        separator in select(vec![&b""[..], b"\n", b"\r", b"\x1b[", b"\x1b]\n", b"\xff\xfe"]),
        command in prop_oneof![select(COMMANDS).prop_map(String::from), "(npx |python |git |-[Ccm] |[ -~]){0,9}"],
    ) {
        let output: Vec<_> = runs.iter().flat_map(|(bytes, times)| [separator, bytes].concat().repeat(*times)).collect();
        reduce(&command, 1, &output);
    }

    #[test]
    fn a_grouped_listing_gives_back_every_line(
        tool in select(&["grep", "find", "ls"][..]),
        runs in prop::collection::vec(("[a-c/é_.:1-]{0,30}(/|_|:1: |-2- )", prop::collection::vec("[ -~]{0,9}", 1..30)), 1..20),
    ) {
        let lines: Vec<_> = runs.iter().flat_map(|(start, ends)| ends.iter().map(move |end| format!("{start}{end}"))).collect();
        let reducer = Reducer::new(Home::new(Path::new("unused")));
        if let Some(grouped) = reducer.listing(tool, &lines.join("\n")) {
            let (mut restored, mut heading, mut grouped) = (Vec::new(), "", grouped.lines().skip(1).peekable());
            while let Some(line) = grouped.next() {
                match line.strip_prefix(' ') {
                    Some(rest) => restored.push(format!("{heading}{rest}")),
                    None if grouped.peek().is_some_and(|next| next.starts_with(' ')) => heading = line,
                    None => restored.push(line.to_owned()),
                }
            }
            prop_assert_eq!(restored, lines);
        }
        prop_assert_eq!(reducer.stats().last_error, None);
    }
}
