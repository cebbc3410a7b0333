//! Splitting files, globs and lists into pieces.

use std::fs;
use std::path::Path;

use pi_recursive::base::fault::Fault;
use pi_recursive::text::split::{self, Header, Item, Options, Piece, Source};
use proptest::prelude::*;
use serde_json::{Value, json};

fn bytes(max_bytes: usize) -> Options {
    Options { max_bytes, ..Options::default() }
}

fn lines(lines: usize) -> Options {
    Options { lines: Some(lines), ..bytes(1 << 20) }
}

fn matching(pattern: &str) -> Options {
    Options { matching: Some(pattern.to_owned()), ..bytes(1 << 20) }
}

fn try_split(name: &str, content: impl AsRef<[u8]>, options: Options) -> Result<Vec<Piece>, split::Error> {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join(name), content).unwrap();
    let piece = |item| match item {
        Item::Piece(piece) => piece,
        skipped => panic!("{skipped:?}"),
    };
    split::pieces(Source::File(dir.path().join(name)), options)?.map(|item| item.map(piece)).collect()
}

fn split(name: &str, content: impl AsRef<[u8]>, options: Options) -> Vec<Piece> {
    try_split(name, content, options).unwrap()
}

fn texts(name: &str, content: impl AsRef<[u8]>, options: Options) -> Vec<String> {
    split(name, content, options).iter().map(Piece::text).collect()
}

fn ranges(pieces: &[Piece]) -> Vec<(u64, u64)> {
    pieces.iter().map(|piece| (piece.first_line, piece.last_line)).collect()
}

fn joined(pieces: &[Piece]) -> String {
    pieces[0].header.as_deref().into_iter().chain(pieces.iter().map(Piece::fresh)).collect()
}

#[test]
fn files_as_people_save_them_give_the_same_pieces() {
    let utf16: Vec<u8> = "\u{feff}é\nb\nc".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in ["é\nb\nc".as_bytes(), "\u{feff}é\nb\nc".as_bytes(), &utf16] {
        assert_eq!(texts("a.txt", content, lines(2)), ["é\nb\n", "c"]);
    }
    assert_eq!(texts("a.txt", "a\r\nb\r\nc\r\n", bytes(7)), ["a\r\nb\r\n", "c\r\n"]);
    assert_eq!(texts("a.csv", "id\n1\n\n", lines(1)), ["id\n1\n\n"]);
    assert_eq!(texts("a.csv", "id\r1\r2\r", lines(1)), ["id\r1\r", "id\r2\r"]);
}

#[test]
fn a_long_line_is_cut_at_white_space_and_keeps_its_number() {
    let pieces = split("a.log", "a\nbbb ccc ddd\ne\n", bytes(6));
    assert_eq!(pieces.iter().map(Piece::text).collect::<Vec<_>>(), ["a\n", "bbb ", "ccc ", "ddd\ne\n"]);
    assert_eq!(ranges(&pieces), [(1, 1), (2, 2), (2, 2), (2, 3)]);
}

#[test]
fn one_line_of_100_mb_is_read_as_it_is_needed() {
    let dir = tempfile::tempdir().unwrap();
    let (path, line) = (dir.path().join("line"), "a café ".repeat(12_500_000));
    fs::write(&path, &line).unwrap();
    let pieces = split::pieces(Source::File(path), bytes(100_000)).unwrap();
    assert_eq!(
        (pieces.total_bytes(), pieces.bytes_read(), pieces.estimated_count()),
        (100_000_000, 100_000, 1000)
    );
    let mut rest = line.as_str();
    for item in pieces {
        let Item::Piece(piece) = item.unwrap() else { panic!("skipped") };
        assert_eq!((piece.last_line, piece.body.len()), (1, 100_000));
        rest = rest.strip_prefix(&piece.body).unwrap();
    }
    assert!(rest.is_empty());
}

#[test]
fn overlap_repeats_lines_and_halving_does_not_double_it() {
    let pieces = split("a.log", "1\n2\n3\n4\n5\n6\n", Options { overlap: 1, ..lines(3) });
    assert_eq!(ranges(&pieces), [(1, 3), (3, 6)]);
    let (first, second) = pieces[1].halve().unwrap();
    assert_eq!((&*first.body, &*second.body), ("3\n4\n", "5\n6\n"));
    assert_eq!(ranges(&[first, second]), [(3, 4), (5, 6)]);
}

#[test]
fn tables_repeat_their_header_and_keep_records_whole() {
    for name in ["a.csv", "A.TSV", "context"] {
        for delimiter in [",", ";", "\t"] {
            let table = |text: &str| text.replace('|', delimiter);
            let pieces = split(name, table("n|says\n1|\"a,\n\"\"b\"\"\"\n2|c\n"), bytes(12));
            let texts: Vec<_> = pieces.iter().map(Piece::text).collect();
            assert_eq!(texts, [table("n|says\n1|\"a,\n\"\"b\"\"\"\n"), table("n|says\n2|c\n")], "{name}");
            assert_eq!(ranges(&pieces), [(2, 3), (4, 4)]);
            assert_eq!(pieces[0].halve(), None);
        }
    }
}

#[test]
fn only_column_names_are_repeated() {
    for (name, content, header) in [
        ("a.csv", "city,land\nOslo,Norway\n", Some("city,land\n")),
        ("a.csv", "land,2019,2020\nNorway,5,6\n", Some("land,2019,2020\n")),
        ("a.csv", "Sales,,\n\nitem,n,eur\nnail,1,2\nnut,3,4\n", Some("Sales,,\n\nitem,n,eur\n")),
        ("a.csv", "sep=;\nitem;eur\nnail;1,5\nnut;2,5\n", Some("sep=;\nitem;eur\n")),
        ("a.csv", "Item,,Stock\nid,name,n\n1,nut,3\n", Some("Item,,Stock\nid,name,n\n")),
        ("a.csv", "1,nail\n2,nut\n", None),
        ("a.csv", "id,name\n", None),
        ("context", "question,answer\nWhy?,Because\nHow?,So\n", Some("question,answer\n")),
        ("context", "Well, yes\nOh, no\nSo, then\n", None),
        ("context", "INFO,1\nWARN,2\nINFO,3\n", None),
        ("context", "10:00:01,123 start\n10:00:02,456 stop\n", None),
        ("context", "{\"id\":1,\"a\":2}\n{\"id\":2,\"a\":3}\n", None),
        ("a.py", "id,name\n1,2\n3,4\n", None),
    ] {
        assert_eq!(split(name, content, lines(1))[0].header.as_deref(), header, "{content}");
    }
}

#[test]
fn a_stray_quote_does_not_swallow_the_file() {
    for (stray, rows) in [("5\" nail", 9), ("\"open", 9), ("\"open", 100_000)] {
        for last in ["2,\"quoted\"\n", "2,plain\n"] {
            let content = format!("id,name\n1,{stray}\n{}{last}", "3,nut\n".repeat(rows));
            let pieces = split("a.csv", &content, Options { lines: Some(5), ..bytes(1000) });
            assert_eq!(ranges(&pieces[..2]), [(2, 6), (7, 11)]);
            assert_eq!(joined(&pieces), content);
        }
    }
}

#[test]
fn match_keeps_numbered_lines_and_whole_records() {
    assert_eq!(
        texts("a.log", "ok\r\nfailed\r\nfailed not\r\nfailed", matching("failed$")),
        ["2:failed\r\n4:failed"]
    );
    assert_eq!(texts("a.txt", "a\n\nb\n", matching("^$")), ["2:\n"]);
    let table = "id,text\n1,\"a\nneedle\"\n2,b\n3,needle\n";
    assert_eq!(texts("a.csv", table, matching("needle")), ["1:id,text\n2:1,\"a\nneedle\"\n5:3,needle\n"]);
    let long = format!("a\n{}needle\n", "x".repeat(1_000_000));
    let pieces = split("a.log", long, Options { max_bytes: 400_000, ..matching("^x+needle$") });
    assert_eq!(ranges(&pieces), [(2, 2); 3]);
    assert!(pieces.iter().all(|piece| piece.body.starts_with("2:x")));
}

#[test]
fn a_source_without_pieces_says_why() {
    let message = |error| Fault::from(error).to_string();
    for (content, options, expected) in [
        ("", lines(1), "a.txt is empty"),
        ("\u{feff}", lines(1), "a.txt is empty"),
        ("a\0b", matching("a"), "a.txt was skipped (it is a binary file)"),
        ("a", matching("b"), "has no line that matches `b`"),
        ("a", matching("("), "`match` is not a valid"),
        ("a", lines(0), "`lines` must be at least 1"),
    ] {
        let message = message(try_split("a.txt", content, options).unwrap_err());
        assert!(message.contains(expected), "{message}");
    }
    let dir = tempfile::tempdir().unwrap();
    for (source, expected) in [
        (Source::Items(Vec::new()), "the list of items is empty"),
        (Source::File(dir.path().join("missing")), "Cannot read"),
        (Source::File(dir.path().to_owned()), "is a directory"),
        (
            Source::Glob { root: dir.path().to_owned(), patterns: vec!["*.rs".to_owned()] },
            "no file matches `*.rs`",
        ),
    ] {
        let message = message(split::pieces(source, lines(1)).err().unwrap());
        assert!(message.contains(expected), "{message}");
    }
}

fn sources(source: Source) -> String {
    let mut pieces = split::pieces(source, bytes(8)).unwrap();
    let name = |item: Result<_, _>| match item.unwrap() {
        Item::Piece(piece) => piece.source,
        Item::Record(record) => record.source,
        Item::Skipped { source, .. } => format!("({source})"),
    };
    let names: Vec<_> = pieces.by_ref().map(name).collect();
    assert_eq!(pieces.bytes_read(), pieces.total_bytes());
    assert_eq!(pieces.estimated_count(), names.iter().filter(|name| !name.starts_with('(')).count() as u64);
    names.join(" ")
}

#[test]
fn globs_are_sorted_and_obey_ignore_rules() {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path();
    for (path, content) in [
        (".gitignore", "out/\n"),
        (".env", "x"),
        ("b.rs", "one\ntwo\nthree\n"),
        ("a.rs", "x"),
        ("logo.png", "\0"),
        ("out/c.rs", "x"),
        ("src/[id]/d.rs", "x"),
        ("src/out/e.rs", "x"),
        ("src/.ci/f.rs", "x"),
        ("src/.git/g.rs", "x"),
    ] {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), content).unwrap();
    }
    let glob = |root: &Path, pattern: &str| {
        sources(Source::Glob { root: root.to_owned(), patterns: vec![pattern.to_owned()] })
    };
    assert_eq!(glob(root, "*"), "a.rs b.rs b.rs (logo.png)");
    assert_eq!(glob(root, "./*.{rs,md}"), "a.rs b.rs b.rs");
    assert_eq!(glob(root, "**/[c-g].rs"), "src/[id]/d.rs");
    assert_eq!(glob(root, "src/[id]/*.rs"), "src/[id]/d.rs");
    assert_eq!(glob(root, "src/.*/*.rs"), "src/.ci/f.rs");
    assert_eq!(glob(root, "out"), "out/c.rs");
    assert_eq!(glob(root, &format!("{}/a*", root.display())), "a.rs");
    assert_eq!(glob(&root.join("src"), "../a*"), "../a.rs");
}

#[test]
fn items_are_pieces_of_their_own() {
    let items = ["a", "", "too long for one"].map(String::from).to_vec();
    assert_eq!(sources(Source::Items(items)), "item 1 (item 2) item 3 item 3");
}

fn records(name: &str, content: impl AsRef<[u8]>, header: Header) -> Result<Value, String> {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join(name), content).unwrap();
    let options = Options { each: true, header, ..bytes(1000) };
    let record = |item| match item {
        Ok(Item::Record(record)) => json!([record.first_line, record.data]),
        other => panic!("{other:?}"),
    };
    Ok(split::pieces(Source::File(dir.path().join(name)), options)
        .map_err(|it| it.to_string())?
        .map(record)
        .collect())
}

#[test]
fn each_format_has_its_own_records() {
    let trace = "2026-03-01 10:00:00,123 ERROR failed\njava.Error: x\n\tat a.B\nCaused by: y";
    let log = format!("{trace}\r\n2026-03-01 10:00:01,456 INFO ok\n");
    for (name, content, expected) in [
        ("a.txt", "one\r\n\r\ntwo", json!([[1, "one"], [3, "two"]])),
        ("a.log", &log, json!([[1, trace], [5, "2026-03-01 10:00:01,456 INFO ok"]])),
        ("context", &log, json!([[1, trace], [5, "2026-03-01 10:00:01,456 INFO ok"]])),
        ("a.log", "[1] start\n  more\n[2] end\n", json!([[1, "[1] start\n  more"], [3, "[2] end"]])),
        ("a.json", r#"[{"a":"],\""}, [1,2] ,"x"]"#, json!([[1, { "a": "],\"" }], [1, [1, 2]], [1, "x"]])),
        ("context", "[\n  {\n    \"a\": 1\n  },\n  2,\n]\n", json!([[2, { "a": 1 }], [5, 2]])),
        ("a.jsonl", "[1]\n[2]\n{broken\n", json!([[1, [1]], [2, [2]], [3, "{broken"]])),
        (
            "a.csv",
            "Export\nid,text\n1,\"a\r\n\"\"b\"\"\"\n,\n2\n3,c\n",
            json!([
                [3, { "id": "1", "text": "a\n\"b\"" }], [6, { "id": "2", "text": "" }], [7, { "id": "3", "text": "c" }]
            ]),
        ),
        (
            "a.csv",
            "Export, May\nid,via,text\n1,web,a\n",
            json!([[3, { "id": "1", "via": "web", "text": "a" }]]),
        ),
        (
            "a.csv",
            "1,email\n2,email\n",
            json!([[1, { "column_1": "1", "column_2": "email" }], [2, { "column_1": "2", "column_2": "email" }]]),
        ),
        ("a.json", "[\n{\"a\": NaN},\n{\"a\": 1}\n]", json!([[2, "{\"a\": NaN}"], [3, { "a": 1 }]])),
        ("a.csv", "id;id;\n1;2;\n", json!([[2, { "id": "1", "id_2": "2" }]])),
        (
            "a.csv",
            "1,nail\n2,nut\n",
            json!([[1, { "column_1": "1", "column_2": "nail" }], [2, { "column_1": "2", "column_2": "nut" }]]),
        ),
    ] {
        assert_eq!(records(name, content, Header::Guess).unwrap(), expected, "{content}");
    }
    assert_eq!(
        records("a.md", "x\n1,2\n3,4\n", Header::Line(2)).unwrap(),
        json!([[3, { "1": "3", "2": "4" }]])
    );
    assert_eq!(records("a.csv", "id\n1\n", Header::None).unwrap().as_array().unwrap().len(), 2);
    assert!(records("a.csv", "id\n1\n", Header::Line(9)).unwrap_err().contains("no such line"));
    assert!(records("a.json", "{\n\"a\": [1]\n}", Header::Guess).unwrap_err().contains("one JSON object"));
}

#[test]
fn chunks_and_match_keep_entries_and_elements_whole() {
    let log = "10:00:00 ERROR a\n\tat b\nCaused by: c\n10:00:01 INFO d\n";
    assert_eq!(texts("a.log", log, matching("ERROR")), ["1:10:00:00 ERROR a\n\tat b\nCaused by: c\n"]);
    assert_eq!(ranges(&split("a.log", log, bytes(45))), [(1, 3), (4, 4)]);
    let array = format!("[{}{{\"n\":\"needle\"}}]", r#"{"n":"hay, straw"},"#.repeat(50_000));
    assert_eq!(texts("a.json", &array, matching("needle")), [r#"1:{"n":"needle"}]"#]);
    assert!(
        split("a.json", &array, bytes(1000))
            .iter()
            .all(|piece| piece.body.ends_with([',', ']']) && piece.body.starts_with(['{', '[']))
    );
}

#[test]
fn what_is_not_text_is_refused_by_kind() {
    for (name, content, expected) in [
        ("a.csv", &b"city,note\nK\xf6ln,ok\n"[..], "not UTF-8"),
        ("a.txt", b"\x93\x8c\x8b\x9e \x83J\x81[\x83h\x82\xaa\n", "not UTF-8"),
        ("a.pdf", b"%PDF-1.4\n1 0 obj\n", "pdftotext"),
        ("a.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x02\0", "an image"),
    ] {
        assert!(records(name, content, Header::Guess).unwrap_err().contains(expected), "{name}");
    }
    let stray = [b"BM ok\n\xff bad\n", &[0; 4096][..], b"end\n"].concat();
    assert_eq!(records("a.txt", stray, Header::Guess).unwrap().as_array().unwrap().len(), 3);
}

fn halved(piece: Piece) -> Vec<Piece> {
    piece.halve().map_or_else(|| vec![piece], |(first, second)| [halved(first), halved(second)].concat())
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_pieces_put_together_are_the_input(
        text in "\n(id,name\n)?([a1é😀 ,;\t\"\n]|\r\n){0,200}",
        name in "a\\.csv|a\\.log|context",
        max_bytes in 1..60usize,
        lines in prop::option::of(1..5usize),
        overlap in 0..4usize,
    ) {
        let pieces = split(&name, &text, Options { lines, overlap, ..bytes(max_bytes) });
        prop_assert!(name != "a.log" || pieces.iter().all(|piece| piece.text().len() <= max_bytes.max(4)));
        prop_assert_eq!(split::cut(&text, max_bytes).concat(), text.as_str());
        for pieces in [pieces.clone(), pieces.into_iter().flat_map(halved).collect()] {
            prop_assert_eq!(&joined(&pieces), &text);
            let line_at = |at: usize| text.as_bytes()[..at].iter().filter(|&&byte| byte == b'\n').count() as u64 + 1;
            let mut end = pieces[0].header.as_ref().map_or(0, String::len);
            for piece in &pieces {
                end += piece.fresh().len();
                prop_assert!(text[..end].ends_with(&piece.body));
                prop_assert_eq!((piece.first_line, piece.last_line), (line_at(end - piece.body.len()), line_at(end - 1)));
            }
        }
    }

    #[test]
    fn any_bytes_are_covered(
        start in prop::collection::vec(prop_oneof![1..=255u8, prop::sample::select(&b"\",\r\n"[..])], 1..300),
        repeats in prop_oneof![9 => Just(1usize), 1 => 100..300usize],
        name in "a\\.csv|context",
        max_bytes in 1..50usize,
    ) {
        let content = [b"x", &start.repeat(repeats)[..]].concat();
        // Text that is plainly UTF-8 may have stray bytes.
        let content = ["é".repeat(content.len()).as_bytes(), &content].concat();
        let pieces = split(&name, &content, bytes(max_bytes * repeats));
        prop_assert!(joined(&pieces) == String::from_utf8_lossy(&content));
    }
}
