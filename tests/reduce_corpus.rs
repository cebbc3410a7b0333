//! The reducer on real output of real tools: see `corpus/README.md`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anstream::adapter::strip_str;
use pi_recursive::base::home::Home;
use pi_recursive::text::reduce::Reducer;
use serde::Deserialize;

/// The most that may be left of each set's builds and tests, a little above what is measured.
const LIMITS: &[(&str, f64)] = &[
    ("tuning", 0.16),
    ("tuning-2", 0.22),
    ("held-out", 0.34),
    ("published-tuning", 0.17),
    ("published-tuning-2", 0.17),
    ("published-held-out", 0.13),
    ("published-tuning-flood", 0.01),
    ("data", 0.0),
];

#[derive(Deserialize)]
struct Case {
    name: String,
    command: String,
    exit: i32,
    /// It is no build or test, and its size does not count.
    #[serde(default)]
    data: bool,
    facts: Vec<String>,
}

fn corpus() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus")
}

/// Decoded as Pi decodes it. A huge capture is stored compressed.
fn capture(dir: &Path, name: &str) -> String {
    let bytes = fs::read(dir.join(format!("{name}.txt"))).unwrap_or_else(|_| {
        let gzip = Command::new("gzip").arg("-dc").arg(dir.join(format!("{name}.txt.gz"))).output().unwrap();
        assert!(gzip.status.success(), "{name}: {gzip:?}");
        gzip.stdout
    });
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Fails if a fact is lost from any capture as `saved_as` spells it. Returns the share of bytes left
/// of the builds and tests.
fn share_left(set: &str, saved_as: fn(&str) -> String) -> f64 {
    let dir = corpus().join(set);
    let agent = tempfile::tempdir().unwrap();
    let reducer = Reducer::new(Home::new(agent.path()));
    let (mut before, mut after, mut lost) = (0, 0, Vec::new());
    for line in fs::read_to_string(dir.join("cases.jsonl")).unwrap().lines() {
        let case: Case = serde_json::from_str(line).unwrap();
        let output = saved_as(&capture(&dir, &case.name));
        let mut reduced = Vec::new();
        reducer.filter(&case.command, Some(case.exit), output.as_bytes(), &mut reduced).unwrap();
        // The length of the temporary directory's name differs between machines.
        let reduced =
            String::from_utf8(reduced).unwrap().replace(agent.path().to_str().unwrap(), "~/.pi/agent");
        let words = strip_str(&reduced).to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        let missing = case.facts.iter().filter(|fact| !words.contains(*fact));
        lost.extend(missing.map(|fact| format!("{}: {fact}", case.name)));
        if !case.data {
            before += output.len();
            after += reduced.len();
        }
    }
    assert_eq!(lost, [""; 0]);
    assert_eq!(reducer.stats().last_error, None);
    after as f64 / before.max(1) as f64
}

#[test]
fn no_set_loses_a_fact_and_builds_and_tests_shrink() {
    let entries = fs::read_dir(corpus()).unwrap().map(Result::unwrap);
    for entry in entries.filter(|entry| entry.path().is_dir()) {
        let set = entry.file_name().into_string().unwrap();
        let (_, limit) = LIMITS.iter().find(|(name, _)| *name == set).expect("each set has a limit");
        let share = share_left(&set, str::to_owned);
        assert!(share <= *limit, "{set}: {share}");
    }
}

#[test]
fn windows_line_ends_change_nothing() {
    let share = share_left("tuning", |output| output.replace('\n', "\r\n"));
    assert!(share < 0.16, "{share}");
}
