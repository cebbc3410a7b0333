//! The layers of `src/` import in one direction.

use std::fs;
use std::path::Path;

/// From the top down. Layers in one group do not know each other.
const GROUPS: [&[&str]; 8] = [
    &["entry"],
    &["ui"],
    &["tools"],
    &["agents", "headless"],
    &["budget", "workspace"],
    &["store"],
    &["text"],
    &["base"],
];

fn height(layer: &str) -> Option<usize> {
    GROUPS.iter().rev().position(|group| group.contains(&layer))
}

/// Each line of Rust in a layer, with that layer and its file.
fn lines() -> Vec<(String, String, String)> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = walkdir::WalkDir::new(&source).min_depth(2).into_iter().flatten();
    let mut lines = Vec::new();
    for file in files.filter(|file| file.path().extension().is_some_and(|it| it == "rs")) {
        let name = file.path().strip_prefix(&source).unwrap();
        let layer = name.iter().next().unwrap().to_string_lossy().into_owned();
        let text = fs::read_to_string(file.path()).unwrap();
        lines.extend(text.lines().map(|line| (layer.clone(), name.display().to_string(), line.to_owned())));
    }
    lines
}

#[test]
fn no_import_points_upward_or_sideways() {
    let import = regex::Regex::new(r"\bcrate::(\w*)|((?:super::)+)").unwrap();
    let mut wrong = Vec::new();
    for (layer, file, line) in lines() {
        assert!(height(&layer).is_some(), "{file} is in no layer");
        let depth = Path::new(&file).iter().count() - usize::from(file.ends_with("mod.rs"));
        let is_wrong = |found: regex::Captures| match found.get(1).map(|name| name.as_str()) {
            Some(name) => name != layer && height(name).is_none_or(|other| Some(other) >= height(&layer)),
            // An indented `super` may be that of a module of tests.
            None => found[2].len() / "super::".len() >= depth + usize::from(line.starts_with(' ')),
        };
        if import.captures_iter(&line).any(is_wrong) {
            wrong.push(format!("{file}: {line}"));
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn only_the_store_knows_sqlite_and_only_the_addon_knows_napi() {
    let is_wrong = |(layer, file, line): &(String, String, String)| {
        (line.contains("rusqlite") && layer != "store")
            || (line.contains("napi::") && !file.contains("addon"))
    };
    assert_eq!(lines().into_iter().filter(is_wrong).collect::<Vec<_>>(), []);
}
