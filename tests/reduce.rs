//! What the reducer keeps, drops and leaves alone.

use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use pi_recursive::base::home::Home;
use pi_recursive::text::reduce::{Reducer, ShellResult};
use tempfile::TempDir;

const EXITED: &str = "\n\nCommand exited with code 1";

struct Agent {
    dir: TempDir,
    reducer: Reducer,
}

impl Agent {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { reducer: Reducer::new(Home::new(dir.path())), dir }
    }

    fn reads(&self, command: &str, text: &str) -> Option<String> {
        self.reducer.shell(ShellResult { command, exit_code: None, text, full_output: None })
    }

    /// Saves `output` as Pi does, and gives the text that Pi shows in its place.
    fn truncate(&self, output: &str) -> (PathBuf, String) {
        let path = self.dir.path().join("pi-bash-00ff.log");
        fs::write(&path, output).unwrap();
        (path.clone(), format!("the end\n\n[Showing lines 9-9 of 9. Full output: {}]", path.display()))
    }

    fn reads_truncated(&self, command: &str, output: &str) -> String {
        let (path, text) = self.truncate(output);
        let result =
            ShellResult { command, exit_code: Some(1), text: &(text + EXITED), full_output: Some(&path) };
        let reduced = self.reducer.shell(result).unwrap();
        assert!(reduced.len() <= 50 * 1024 && reduced.lines().count() <= 2000);
        assert!(fs::read_to_string(saved_path(&reduced)).unwrap() == output);
        reduced
    }
}

fn saved_path(reduced: &str) -> &str {
    reduced.rsplit_once("[Full output: ").unwrap().1.trim_end().strip_suffix(']').unwrap()
}

fn capture(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/corpus/tuning/{name}.txt")))
        .unwrap()
}

fn published(name: &str) -> String {
    capture(&format!("../published-tuning/{name}"))
}

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|index| line(index) + "\n").collect()
}

fn log(count: usize) -> String {
    lines(count, |index| format!("processed record {index} of the day"))
}

/// The progress of a build, which is noise under any command.
fn progress(count: usize) -> String {
    lines(count, |index| format!("[{index}/{count}] Building C object src/part{index}.o"))
}

/// A different word for each number.
fn word(number: usize) -> String {
    number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'q')).collect()
}

#[test]
fn a_test_file_that_fails_to_import_or_compile_shows_that_error() {
    for (name, command, error) in [
        ("jest-import-error", "npx jest", "Cannot find module './money'"),
        ("vitest-import-error", "npm test", "Cannot find module './money'"),
        ("node-test-import-error", "node --test", "Cannot find module './money'"),
        ("pytest-import-error", "pytest", "cannot import name 'refund'"),
        ("cargo-test-compile-error", "cargo test", "cannot find function `parse_qty`"),
        ("go-test-verbose-fail", "go test -v ./...", "undefined: price"),
        ("maven-compile-error", "mvn test", "cannot find symbol"),
    ] {
        let output = progress(100) + &capture(name);
        assert!(Agent::new().reads(command, &output).unwrap().contains(error), "{name}");
    }
}

#[test]
fn a_known_tool_in_another_format_keeps_every_error() {
    let reduced = Agent::new().reads("tsc --pretty", &capture("tsc-pretty")).unwrap();
    assert_eq!(reduced.matches(" - error TS").count(), 10);
    assert!(!reduced.contains('\x1b'));
    // No rule of Jest's knows TAP.
    let reduced =
        Agent::new().reads("jest --reporters tap", &(progress(200) + &capture("node-test-tap"))).unwrap();
    for error in ["300 !== 299", "+   quantity: '2',", "Cannot read properties of undefined"] {
        assert!(reduced.contains(error), "{error}");
    }
}

#[test]
fn a_failure_in_the_list_of_tests_goes_only_if_the_report_follows() {
    for (name, command, listed, report) in [
        ("jest-verbose-fail", "jest", "✕ loads a record", "●"),
        ("vitest-verbose-fail", "vitest", "→ expected 300 to deeply equal 299", "Failed Tests"),
        ("pytest-verbose-fail", "pytest", "test_cart.py::test_load FAILED", "= FAILURES"),
        ("node-test-fail", "node --test", "  ✖ totals rounds down", "✖ failing tests"),
    ] {
        let output = progress(100) + &capture(name);
        assert!(!Agent::new().reads(command, &output).unwrap().contains(listed), "{name}");
        let crashed = output.split_once(report).unwrap().0;
        assert!(Agent::new().reads(command, crashed).unwrap().contains(listed), "{name}");
    }
}

#[test]
fn cargo_and_pytest_list_a_failure_only_if_no_report_stands_for_it() {
    let reads = |command, output: &str| Agent::new().reads(command, &(progress(100) + output)).unwrap();
    let cargo = capture("cargo-test-fail");
    assert!(!reads("cargo test", &cargo).contains("... FAILED"));
    // A later binary's report says nothing of a test in one that crashed.
    assert!(reads("cargo test", &format!("test cart::adds ... FAILED\n{cargo}")).contains("adds ... FAILED"));

    let pytest = reads("pytest", &capture("pytest-fail"));
    assert!(
        !pytest.contains("::test_total_of_rounds_down") && pytest.contains("_ test_total_of_rounds_down _")
    );
    assert_eq!(pytest.matches(".py::test_load - ").count(), 2);
    let summary = "FAILED cart.py::test_adds - worker crashed\n";
    for report in ["", "___ test_adds ___\nE   assert 1 == 2\n"] {
        assert!(reads("pytest", &format!("{report}{summary}")).contains(summary));
    }
}

#[test]
fn a_stack_keeps_its_top_and_the_frames_that_are_new() {
    let stack = |test| {
        let recursion = "    at walk (tree.js:4:9)\n    at visit (tree.js:9:3)\n".repeat(40);
        format!("RangeError: too deep\n{recursion}    at test (tree.test.js:{test}:1)\n")
    };
    let reduced = Agent::new().reads("./check", &(stack(1) + &stack(2) + &log(20))).unwrap();
    assert_eq!(reduced.matches("too deep\n    at walk (tree.js:4:9)\n").count(), 2, "{reduced}");
    assert!(reduced.contains("tree.test.js:1:1") && reduced.contains("tree.test.js:2:1"));
    assert!(reduced.matches("at visit").count() <= 2, "{reduced}");
}

#[test]
fn a_diagnostic_that_a_loop_repeats_is_counted() {
    let failure = |name| format!("--- FAIL: {name}\n{}", "    id_test.go:7: bad version\n".repeat(40));
    let reduced = Agent::new().reads("go test", &(failure("TestOld") + &failure("TestNew"))).unwrap();
    assert_eq!(reduced.matches("\n    id_test.go:7: bad version\n[... 39]\n").count(), 2, "{reduced}");
}

#[test]
fn make_names_a_directory_or_a_command_only_above_what_it_printed() {
    let quiet = lines(40, |at| format!("make[1]: Entering directory '/{0}'\n./pack -o {0}", word(at)));
    let [directory, failure] =
        ["make[1]: Entering directory '/cart'\n", "./pack -x b\n./pack: b: no such file -- skipped\n"];
    let output = format!("{quiet}{directory}cp a b\n{failure}{quiet}");
    let reduced = Agent::new().reads("make check", &output).unwrap();
    assert!(reduced.starts_with(&format!("[... 80]\n{directory}[... 1]\n{failure}[... 80]\n")), "{reduced}");
    let hung = Agent::new().reads("make check", &(output + "\n\nCommand timed out after 5 seconds")).unwrap();
    assert!(hung.contains("./pack -o tz\n"), "{hung}");
}

#[test]
fn a_second_run_leaves_the_report_of_the_first() {
    let reduced = Agent::new().reads("npm test --workspaces", &capture("node-test-fail").repeat(2)).unwrap();
    assert_eq!(reduced.matches("\n✖ totals rounds down").count(), 2, "{reduced}");
}

#[test]
fn the_title_of_passed_tests_goes_with_them_unless_it_warns() {
    let group =
        |title: &str| format!("  {title}\n{}", lines(20, |test| format!("    ✔ adds {}", word(test))));
    let output = group("the cart") + &group("warning: slow disk") + &group("the till") + "\n  60 passing\n";
    let reduced = Agent::new().reads("mocha", &output.repeat(2)).unwrap();
    assert!(!reduced.contains("the cart") && reduced.contains("warning: slow disk"), "{reduced}");
}

#[test]
fn a_title_in_tap_stays_only_for_a_failure_and_other_comments_stay() {
    let comments = "# cannot reach the cache\n# retrying\n";
    let output = format!("{comments}{}", published("minimist-logic"));
    for command in ["npm test", "./check"] {
        let reduced = Agent::new().reads(command, &output).unwrap();
        // Both begin with passed assertions, and only the first has a failed one.
        assert!(reduced.contains("# already a number\n") && !reduced.contains("# boolean groups"));
        assert!(reduced.starts_with(comments), "{reduced}");
    }
    let late = lines(99, |at| format!("ok {at} throws an error")) + "not ok 99 adds\n";
    let reduced = Agent::new().reads("tape", &format!("# the cart\n{late}")).unwrap();
    assert!(reduced.starts_with("# the cart\n[... 99]\nnot ok 99 adds\n"), "{reduced}");
}

#[test]
fn a_diagnostic_in_tap_is_not_taken_for_the_title_of_the_next_test() {
    let passed = lines(60, |at| format!("ok {at} - adds an item"));
    for said in
        ["not ok 60 - rounds\n#   at t/cart.t line 9.\n#   got: '300'\n", "# cannot reach the cache\n"]
    {
        for command in ["prove -v", "npm test", "make check"] {
            let reduced = Agent::new().reads(command, &format!("{passed}{said}{passed}")).unwrap();
            assert!(reduced.contains(said), "{command}: {reduced}");
        }
    }
}

#[test]
fn failures_with_one_cause_share_their_source_but_not_their_message_or_place() {
    let reduced = Agent::new().reads("pytest", &published("toolz-name")).unwrap();
    assert_eq!(reduced.matches("return next(seq)").count(), 1);
    assert_eq!(reduced.matches("object is not an iterator\n\ntoolz/itertoolz.py:369").count(), 6);
}

#[test]
fn a_known_tool_keeps_hundreds_of_like_findings_from_an_output_that_overflows() {
    let finding = |at| format!("E711 Comparison to `None`\n --> cart.py:{at}:5\n{}", "  |\n".repeat(9));
    let reduced = Agent::new().reads_truncated("ruff check", &lines(300, finding));
    assert_eq!(reduced.matches("`None`\n --> cart.py:").count(), 300);
}

#[test]
fn the_diffs_of_early_failures_do_not_crowd_out_the_names_of_later_ones() {
    let diff = lines(40, |at| format!("    - {}: null", word(at)));
    let failure =
        |at| format!("  ● parses {}\n\n    expect(received).toEqual(expected) // deep\n\n{diff}", word(at));
    let reduced = Agent::new().reads_truncated("jest", &lines(200, failure));
    assert_eq!(reduced.matches("● parses").count(), 200);
    assert!(reduced.contains("// deep\n") && reduced.matches(&diff).count() > 10, "{reduced}");
}

#[test]
fn a_long_output_that_cannot_be_read_to_its_end_leaves_no_file() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("unplugged"))
        }
    }
    let agent = Agent::new();
    let failed = agent.reducer.filter("./import", None, log(9000).as_bytes().chain(Broken), io::sink());
    assert_eq!(failed.unwrap_err().to_string(), "unplugged");
    assert_eq!(fs::read_dir(agent.dir.path().join("recursive/outputs")).unwrap().count(), 0);
}

#[test]
fn tools_are_known_behind_wrappers() {
    let agent = Agent::new();
    // Each noise line is one that only the tool's own rules drop.
    for (name, noise, commands) in [
        ("pytest-fail", "rootdir", &["python3.12 -u -m pytest", "cd api && uv run --with x pytest 2>&1"][..]),
        ("pytest-fail", "rootdir", &["CI=1 timeout 60 .venv/bin/pytest | tee log", "bash -c 'pytest -x'"]),
        (
            "pytest-fail",
            "rootdir",
            &["cat > a.py <<'END'\npass\nEND\npytest $(cat list); echo done", "make test"],
        ),
        ("jest-fail", "  9 | }", &["npm test", "npx -y jest@29", "pnpm --filter web exec jest", "yarn jest"]),
        ("cargo-test-pass", "running 132", &["cargo +nightly test", "(cd core; sudo -u ci cargo test)"]),
        ("pip-install", "Collecting", &["rm -rf build; python -m pip -q install x"]),
    ] {
        let output = capture(name);
        assert!(agent.reads("./check", &output).unwrap_or(output.clone()).contains(noise));
        for command in commands {
            assert!(!agent.reads(command, &output).expect(command).contains(noise), "{command}");
        }
    }
}

#[test]
fn data_is_left_alone() {
    let agent = Agent::new();
    assert!(agent.reads("./import", &progress(200)).is_some());
    for command in [
        "cat build.log",
        "cargo test 2>&1 | tail -200",
        "grep -rn record . | sort",
        "awk '{print $1}' log",
        "cat <<END\nrecord\nEND",
        "cargo test; sed -n 1,200p log",
        "git -C shop diff",
        "git log -p",
        "git -C shop --no-pager log",
        "npm test -- --json",
        "find . -name '*.log' | xargs cat",
        "python -c 'print(open(\"log\").read())'",
        "python3 - <<END\nprint(1)\nEND",
        "for day in $(seq 200); do echo $day; done",
    ] {
        assert_eq!(agent.reads(command, &progress(200)), None, "{command}");
    }
    assert_eq!(agent.reads("cargo test", &progress(20)), None);
    assert_eq!(fs::read_dir(agent.dir.path().join("recursive/outputs")).unwrap().count(), 1);
}

#[test]
fn a_program_keeps_its_tables_documents_and_patches() {
    for data in [
        lines(200, |row| format!("{row},paid,{}", row * 7)),
        lines(200, |row| format!("{row}|paid|{}", row * 7)),
        lines(200, |row| format!("  {row} | {}", word(row))),
        lines(200, |row| format!("{row}   {}   0.5", row * 7)),
        lines(200, |row| format!("{{\"id\": {row}}}")),
        format!("[\n{}]\n", lines(200, |row| format!("  {{ \"id\": {row} }},"))),
        format!("@@ -1,0 +1,200 @@\n{}", lines(200, |row| format!("+let limit = {row};"))),
    ] {
        for command in ["./report", "npm run report", "make report", "cargo run"] {
            assert_eq!(Agent::new().reads(command, &data), None, "{command}: {data}");
        }
    }
}

#[test]
fn lines_that_look_alike_or_like_noise_stay_behind_any_runner() {
    let rows: [fn(usize) -> String; 14] = [
        |at| format!("request {at} took {} ms", at * 7),
        |at| format!("warning: disk {at} is {at}% full"),
        |at| format!("[{at}/200] loss {}...", at * 7),
        |at| format!("[{at}%] of the fleet"),
        |at| format!("Checking libcart v{at}: outdated"),
        |at| format!("Installing would need {at} MB"),
        |at| format!("✓ table {at} has {at} rows"),
        |at| format!("PASS host{at}.example {at} ms"),
        |at| format!("ok {at} /health"),
        |at| format!("rm -f draft{at}.txt"),
        |at| format!("./photos/{at}.jpg -> {at}.png"),
        |at| format!("    def method_{at}(self): pass"),
        |at| format!("at 10:0{} the door opened", at % 2),
        |at| "+".repeat(5 + at % 40),
    ];
    for data in rows.map(|row| lines(200, row)) {
        for command in [
            "python report.py",
            "node report.js",
            "make",
            "make report",
            "npm run report",
            "cargo run",
            "go run .",
            "npm test && ./report",
            "pip install x; python report.py",
        ] {
            assert_eq!(Agent::new().reads(command, &data), None, "{command}: {data}");
        }
    }
}

#[test]
fn a_tool_behind_a_runner_gets_its_rules_once_it_shows_itself() {
    for (name, command, noise) in [
        ("pytest-fail", "make ci", "rootdir"),
        ("pytest-fail", "./prepare && pytest", "rootdir"),
        ("vitest-verbose-fail", "npm run ci", "✓"),
        ("go-test-verbose-pass", "make ci", "=== RUN"),
    ] {
        let source = lines(30, |at| format!("    def method_{at}(self): pass"));
        let output = format!("{source}{}", capture(name));
        let reduced = Agent::new().reads(command, &output).expect(command);
        assert!(output.contains(noise) && !reduced.contains(noise), "{command}: {reduced}");
        assert!(reduced.starts_with(&source), "{command}: {reduced}");
    }
}

#[test]
fn a_run_of_equal_lines_keeps_its_ends() {
    let output = format!("start\n{}connected\n", "waiting for the database\n".repeat(100));
    let reduced = Agent::new().reads("./wait", &output).unwrap();
    let ends = "start\nwaiting for the database\n[... 98]\nwaiting for the database\nconnected\n";
    assert!(reduced.starts_with(ends), "{reduced}");
}

#[test]
fn an_output_that_fits_without_its_noise_keeps_all_else() {
    let data = log(500) + &"a long line ".repeat(1000) + "\n";
    let passed = lines(3000, |at| format!("test cart::case_{at} ... ok"));
    assert!(Agent::new().reads_truncated("cargo test", &format!("{passed}{data}{passed}")).contains(&data));
}

#[test]
fn a_project_under_usr_is_no_system_header() {
    let said = "/usr/src/app/cart.h:3:6: note: candidate: 'void add(int)'\n    3 | void add(int);\n";
    assert!(Agent::new().reads("make", &(progress(100) + said + &log(9))).unwrap().contains(said));
}

#[test]
fn crlf_is_not_progress_but_a_lone_return_is() {
    let names = lines(100, |index| format!("checked the {} module\r", word(index)));
    assert_eq!(Agent::new().reads("./check", &names), None);
    // Files whose lines end with a carriage return alone.
    assert_eq!(Agent::new().reads("./check", &names.replace('\n', "")), None);
    let rows = lines(200, |row| format!("{row},paid,{}", row * 7)).replace('\n', "\r");
    assert_eq!(Agent::new().reads("./check", &format!("The file holds:\n{rows}\n")), None);
    let reduced = Agent::new().reads("./check", &(names.replace('\n', "") + "done\r\n")).unwrap();
    assert!(reduced.starts_with("[... 99]\nchecked the zz module\ndone\n[Full output: "), "{reduced}");
}

#[test]
fn the_only_failure_in_the_middle_of_50_000_lines_stays() {
    let failure = "error: the ledger is out of balance\n  in account 7\n";
    let reduced = Agent::new().reads_truncated("./import", &(log(25_000) + failure + &log(25_000)));
    assert!(
        reduced.contains(&format!("record 24999 of the day\n{failure}")) && reduced.len() < 1000,
        "{reduced}"
    );
    assert!(reduced.contains("\n\nCommand exited with code 1\n[Full output: "));

    let varied = lines(25_000, |index| format!("processed {}", word(index)));
    let errors = lines(25_000, |index| format!("error: retrying request {index}"));
    for noise in [varied, errors] {
        assert!(
            Agent::new().reads_truncated("./import", &format!("{noise}{failure}{noise}")).contains(failure)
        );
    }
}

#[test]
fn an_odd_line_stays_without_any_word_for_an_error() {
    let requests =
        |status| lines(if status == 200 { 5000 } else { 1 }, |at| format!("GET /item/{at} {status}"));
    let output = [requests(200), requests(503), requests(200), "磁盘已满\n".into(), requests(200)].concat();
    let reduced = Agent::new().reads_truncated("./load", &output);
    assert!(
        reduced.contains("GET /item/0 503\n") && reduced.contains("磁盘已满\n") && reduced.len() < 1000,
        "{reduced}"
    );
}

#[test]
fn the_detail_of_an_error_is_not_folded() {
    let failure =
        "AssertionError: lists differ\n".to_owned() + &lines(60, |id| format!("-  order {id} is open"));
    assert!(Agent::new().reads_truncated("./check", &(log(2000) + &failure + &log(2000))).contains(&failure));
}

#[test]
fn a_line_too_long_for_any_result_keeps_both_ends() {
    let reduced = Agent::new().reads_truncated("./bundle", &format!("start{}end", "é".repeat(500_000)));
    assert!(
        reduced.starts_with("starté") && reduced.contains("[... 996008 bytes]") && reduced.contains("éend\n")
    );
}

#[test]
fn long_lines_at_the_end_do_not_crowd_out_an_error() {
    let bundles = lines(20, |index| format!("{} {}", word(index), "x".repeat(20_000)));
    assert!(
        Agent::new().reads_truncated("./bundle", &format!("error: no entry\n{bundles}")).contains("no entry")
    );
}

#[test]
fn a_timeout_shows_where_the_command_hung() {
    let agent = Agent::new();
    let output = lines(3000, |test| format!("=== RUN   Test{test}\n--- PASS: Test{test} (0.00s)"))
        + "=== RUN   TestLock\n";
    let (_, text) = agent.truncate(&output);
    let reduced = agent.reads("go test -v", &(text + "\n\nCommand timed out after 5 seconds")).unwrap();
    assert!(reduced.contains("=== RUN   TestLock\n\nCommand timed out after 5 seconds\n"), "{reduced}");
}

#[test]
fn a_notice_that_the_command_printed_opens_no_file() {
    let agent = Agent::new();
    let notes = agent.dir.path().join("notes.txt");
    fs::write(&notes, log(3000)).unwrap();
    let text = format!(
        "{}\n[Showing lines 1-2 of 9. Full output: {}]\n\nCommand aborted",
        progress(99),
        notes.display()
    );
    assert_eq!(agent.reads("./import", &text), None);
}

#[test]
fn a_failing_reducer_passes_the_original_through_and_says_why() {
    let agent = Agent::new();
    fs::write(agent.dir.path().join("recursive"), "not a directory").unwrap();
    assert_eq!(agent.reads("./import", &progress(200)), None);
    let mut copied = Vec::new();
    agent.reducer.filter("./import", None, progress(200).as_bytes(), &mut copied).unwrap();
    assert_eq!(copied, progress(200).as_bytes());
    assert!(agent.reducer.stats().last_error.unwrap().contains("save the full output"));
}

#[test]
fn stats_count_what_the_model_was_spared() {
    let agent = Agent::new();
    let reduced = agent.reads("./import", &progress(200)).unwrap();
    agent.reads("cat log", &progress(200));
    let stats = agent.reducer.stats();
    assert_eq!((stats.bytes_in, stats.bytes_out), (progress(200).len() as u64, reduced.len() as u64));
}

#[test]
fn listings_are_grouped_and_keep_their_notice() {
    let reducer = Agent::new().reducer;
    let matches =
        lines(60, |at| format!("src/2024-01-02-orders.rs:{at}: total\nsrc/2024-01-02-orders.rs-{at}- }}"));
    let grouped = reducer.listing("grep", &(matches + "\n[60 matches limit reached]")).unwrap();
    assert!(
        grouped.starts_with("[Grouped by file]\nsrc/2024-01-02-orders.rs\n :0: total\n -0- }\n :1: total\n")
    );
    assert!(grouped.ends_with(" -59- }\n\n[60 matches limit reached]"));
    let paths = lines(99, |at| format!("src/orders/{at}.rs"));
    assert!(reducer.listing("find", &paths).unwrap().contains("\nsrc/orders/\n 0.rs\n 1.rs\n"));
    assert_eq!(reducer.listing("read", &paths), None);
    assert_eq!(reducer.listing("ls", &lines(400, word)), None);
}

#[test]
fn the_command_filters_stdin() {
    let agent = tempfile::tempdir().unwrap();
    let run = |command: &str, input: &[u8]| {
        let mut ypi = Command::new(env!("CARGO_BIN_EXE_ypi"));
        ypi.args(["reduce", "--command", command, "--exit", "101"]).env("PI_CODING_AGENT_DIR", agent.path());
        let mut child = ypi.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success());
        output.stdout
    };
    let output = capture("cargo-test-fail");
    let reduced = String::from_utf8(run("cargo test", output.as_bytes())).unwrap();
    assert!(reduced.contains("right: 299") && reduced.len() < output.len() / 5);
    assert_eq!(fs::read_to_string(saved_path(&reduced)).unwrap(), output);
    assert_eq!(run("cat log", output.as_bytes()), output.as_bytes());
    assert_eq!(run("cargo test", b"\xff\r\n\x1b[1m"), b"\xff\r\n\x1b[1m");
    assert_eq!(run("cargo test", b""), b"");
}

#[test]
fn the_long_bars_of_a_chart_stay() {
    for mark in ["=", "-"] {
        let chart = lines(30, |index| format!("bucket {index}\n{}", mark.repeat(index * 3 + 1)));
        let reduced = Agent::new().reads("python report.py", &(progress(100) + &chart)).unwrap();
        assert!(reduced.contains(&chart), "{reduced}");
    }
}

#[test]
fn a_test_that_tap_reports_as_skipped_or_unfinished_stays() {
    for (command, dash) in [("node --test", "- "), ("npx tape test.js", ""), ("bats test", "")] {
        let passed = lines(100, |index| format!("ok {index} {dash}adds {}", word(index)));
        let others = format!("ok 100 {dash}saves # SKIP needs a database\nok 101 {dash}loads # TODO later\n");
        let output = format!("TAP version 13\n# sums\n{passed}{others}{passed}");
        let reduced = Agent::new().reads(command, &output).unwrap();
        assert!(reduced.contains(&others), "{command}: {reduced}");
    }
}
