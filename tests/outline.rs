//! Outlines and symbols. The fixtures end in `.txt` so that formatters leave them alone.

use std::fs;
use std::path::Path;
use std::process::Command;

use pi_recursive::base::fault::Fault;
use pi_recursive::text::outline;
use tempfile::TempDir;

fn fixtures() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures"))
}

/// Every fixture under its real name, as `save` writes it.
fn shapes_saved(save: impl Fn(&str) -> Vec<u8>) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(fixtures().join("outline")).unwrap() {
        let path = entry.unwrap().path();
        let text = fs::read_to_string(&path).unwrap().replace('\r', "");
        fs::write(dir.path().join(path.file_stem().unwrap()), save(&text)).unwrap();
    }
    dir
}

fn shapes() -> TempDir {
    shapes_saved(|text| text.into())
}

/// The result or the error, as a user reads it.
fn read(dir: &TempDir, name: &str, symbol: Option<&str>) -> String {
    outline::read(&dir.path().join(name), name, symbol).unwrap_or_else(|error| Fault::from(error).to_string())
}

fn write(dir: &TempDir, name: &str, content: &str) {
    let path = dir.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

#[test]
fn outlines_every_language_however_the_files_are_saved() {
    let expected = fs::read_to_string(fixtures().join("outline.txt")).unwrap().replace('\r', "");
    for dir in [
        shapes(),
        shapes_saved(|text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into()),
        shapes_saved(|text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        shapes_saved(|text| text.replace('\n', "\r").into()),
        shapes_saved(|text| text.trim_end().into()),
    ] {
        assert_eq!(read(&dir, ".", None), expected);
    }
}

#[test]
fn a_symbol_comes_with_its_comments_and_decorators() {
    let dir = shapes();
    for (name, symbol, first, last) in [
        ("shapes.rs", "Square::area", 13, 21),
        ("shapes.rs", "shapes::Round::area", 26, 26),
        ("shapes.tsx", "Square.area", 11, 16),
        ("shapes.js", "Square#area", 6, 9),
        ("shapes.js", "have an area", 12, 12),
        ("shapes.py", "area()", 5, 9),
        ("shapes.go", "Square.area", 16, 19),
        ("Shapes.java", "Square", 1, 14),
        ("Shapes.cs", "Geometry.Flat.Square.area", 8, 10),
        ("Shapes.cs", "operator +", 12, 12),
        ("shapes.c", "area", 9, 14),
        ("shapes.c", "draw", 7, 7),
        ("shapes.h", "geometry::Square::area", 11, 15),
        ("shapes.h", "Square::operator<", 7, 7),
        ("shapes.md", "## square", 6, 14),
    ] {
        let text = fs::read_to_string(dir.path().join(name)).unwrap();
        let source: String = text.split_inclusive('\n').take(last).skip(first - 1).collect();
        let lines = if first == last { first.to_string() } else { format!("{first}-{last}") };
        assert_eq!(read(&dir, name, Some(symbol)), format!("{name}:{lines}\n{source}"));
    }
}

#[test]
fn an_ambiguous_name_gives_every_match_and_a_wrong_one_near_names() {
    let dir = shapes();
    assert_eq!(
        read(&dir, ".", Some("area"))
            .lines()
            .filter(|line| line.to_lowercase().starts_with("shapes."))
            .count(),
        11
    );
    assert_eq!(
        read(&dir, "shapes.rs", Some("Sqare")),
        "No symbol `Sqare` in `shapes.rs`. Near names: Square."
    );
    assert!(read(&dir, ".", Some("Circle.area")).contains("Square.area"));
    assert!(read(&dir, ".", Some("corners_")).contains("Near names: Corners, corners"));
}

#[test]
fn a_directory_obeys_ignore_rules_and_says_what_it_left_out() {
    let dir = tempfile::tempdir().unwrap();
    write(&dir, "app/.gitignore", "built/\n");
    write(&dir, "app/built/a.py", "def built(): pass\n");
    write(&dir, "app/logo.svg", "");
    for file in 0..100 {
        write(&dir, &format!("app/lib/{file}.py"), &"def a_function_with_a_long_name(): pass\n".repeat(30));
    }
    let listing = read(&dir, "app", None);
    let shown = listing.matches("app/lib/").count();
    assert!(listing.len() < 50_000 && !listing.contains("built"));
    assert!(listing.contains(&format!("[{} files left out for length: lib/", 100 - shown)), "{listing}");
    assert!(listing.contains("[1 other file left out"));
    let matches = read(&dir, "app", Some("a_function_with_a_long_name"));
    assert!(matches.len() < 50_000 && matches.contains("The search stopped here"));
}

#[test]
fn long_results_are_cut_with_a_note() {
    let dir = tempfile::tempdir().unwrap();
    write(&dir, "a.py", &format!("class A:\n{}", "    def method(self): pass\n".repeat(4000)));
    for symbol in [None, Some("A")] {
        let text = read(&dir, "a.py", symbol);
        assert!(text.len() < 50_000 && text.contains("def method") && text.contains("left out for length"));
    }
}

#[test]
fn what_cannot_be_outlined_says_why() {
    let dir = tempfile::tempdir().unwrap();
    for (name, content, expected) in [
        ("a.rb", "def a; end".to_owned(), "its language is unknown"),
        ("video.ts", "G\0\0\0".to_owned(), "it is a binary file"),
        ("huge.c", " ".repeat(5 << 20), "larger than 4 MB"),
        ("arrays.js", "[".repeat(20_000) + &"]".repeat(20_000), "nested too deeply"),
        ("modules.rs", "mod a {".repeat(100) + &"}".repeat(100), "nested too deeply"),
        ("broken.rs", "fn a() {}\nfn (".to_owned(), "symbols may be missing)\n  1 fn a()"),
        ("empty.go", String::new(), "(0 lines; no symbols)"),
    ] {
        write(&dir, name, &content);
        let text = read(&dir, name, None);
        assert!(text.contains(expected), "{text}");
    }
    assert!(read(&dir, "missing.rs", None).starts_with("Cannot read missing.rs"));
}

#[test]
fn the_command_prints_results_and_fails_on_errors() {
    let dir = shapes();
    let run = |symbol| {
        let args = ["read", "shapes.c", "--symbol", symbol];
        Command::new(env!("CARGO_BIN_EXE_ypi")).args(args).current_dir(&dir).output().unwrap()
    };
    assert_eq!(run("SIDES").stdout, b"shapes.c:1\n#define SIDES 4\n");
    let missing = run("nothing");
    assert_eq!((missing.status.code(), missing.stdout.len()), (Some(1), 0));
    assert!(missing.stderr.starts_with(b"No symbol `nothing`"));
}
