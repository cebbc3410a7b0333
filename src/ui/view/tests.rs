use serde_json::json;

use super::*;
use crate::base::record::{Progress, Record, Status};
use crate::base::settings::Reduce;
use crate::base::spend::Spend;
use crate::text::reduce::Stats;

const CONTEXT: ViewContext = ViewContext { now: 10_000, concurrency: 8 };

fn child(number: u32, parent: Option<&Record>, status: Status) -> Record {
    Record {
        id: format!("c{number}").into(),
        parent: parent.map(|parent| parent.id.clone()),
        depth: parent.map_or(1, |parent| parent.depth + 1),
        task: format!("task {number}"),
        model: "provider/model".to_owned(),
        status,
        ..Record::default()
    }
}

fn paid(usd: f64) -> Spend {
    Spend { usd: usd.into(), requests: 1, ..Spend::default() }
}

/// The lines as text, with single spaces.
fn words(lines: &[Line]) -> Vec<String> {
    lines.iter().map(|line| line.to_string().split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

fn tree(records: &[Record]) -> Vec<String> {
    words(&CallView::running(&Forest::new(records), &records[0], CONTEXT).tree)
}

/// A root with 500 children, of which the last has a child that failed.
fn crowd() -> Vec<Record> {
    let mut records = vec![child(1, None, Status::Running)];
    for number in 2..=501 {
        records.push(child(
            number,
            Some(&records[0]),
            if number > 480 { Status::Running } else { Status::Ok },
        ));
    }
    records.push(child(502, records.last(), Status::Failed));
    records
}

#[test]
fn a_crowd_is_folded_to_what_needs_attention() {
    let lines = tree(&crowd());
    assert_eq!(lines.len(), 11);
    assert_eq!(lines[1], "├ ● c481 task 481 10s");
    assert_eq!(
        lines[8..],
        ["└ ● c501 task 501 10s", "└ ✗ c502 task 502 · failed 10s", "… 492 more: 13 running, 479 ok · /rlm"]
    );
}

#[test]
fn a_map_is_estimated_from_the_pieces_that_it_paid_for() {
    let outlook = |ok, reused, spend| {
        let progress = Some(Progress { total: 100, ok, reused, ..Progress::default() });
        tree(&[Record { progress, spend, ..child(1, None, Status::Running) }]).remove(1)
    };
    assert_eq!(outlook(25, 0, paid(1.0)), "about 30s and $3.00 left");
    assert_eq!(outlook(60, 50, paid(1.0)), "about 40s and $4.00 left");
    assert_eq!(outlook(25, 0, Spend { unknown: 1, ..paid(0.0) }), "about 30s left, cost unknown");
    assert_eq!(outlook(1, 0, paid(1.0)), "estimating…");
    assert_eq!(outlook(50, 50, Spend::default()), "estimating…");
}

#[test]
fn what_is_unknown_or_notional_is_marked() {
    let shown = |spend, left: f64| {
        let summary = RunSummary { spend, budget: Some((left.into(), 5.0.into())), ..RunSummary::default() };
        let row = tree(&[Record { spend, ..child(1, None, Status::Ok) }]).remove(0);
        format!("{} | {}", row.rsplit(' ').next().unwrap(), summary.footer(None))
    };
    assert_eq!(shown(paid(1.0), 4.0), "$1.00 | rlm $1.00 of $5.00");
    assert_eq!(shown(paid(1.0), 5.0), "$1.00 | rlm $1.00 · $5.00 left");
    assert_eq!(shown(paid(0.0), 5.0), "$0.00 | rlm $0.00 of $5.00");
    assert_eq!(shown(Spend { unknown: 1, ..paid(0.0) }, 5.0), "$? | rlm cost unknown · $5.00 left");
    assert_eq!(
        shown(Spend { notional_usd: 1.0.into(), ..paid(1.0) }, 4.0),
        "~$1.00 | rlm $1.00 notional of $5.00"
    );
    assert_eq!(
        shown(Spend { unknown: 1, estimated_usd: 0.5.into(), ..paid(1.0) }, 3.5),
        "$1.00+? | rlm $1.00 (up to $0.50 unreported) · $3.50 left"
    );
}

#[test]
fn the_browser_keeps_its_cursor_in_a_small_page() {
    let mut browser = Browser::default();
    let mut press = |step| {
        let page = browser.page(crowd(), Some(step), 5, CONTEXT);
        assert!(page.rows.len() <= 5);
        words(&page.rows).remove(page.cursor)
    };
    assert_eq!(press(Move::By(1000)), "└ ✗ c502 task 502 · failed 10s");
    assert_eq!(press(Move::Fold), "└ ● c501 task 501 10s");
    assert_eq!(press(Move::Fold), "└ ● c501 [+1] task 501 10s");
    assert_eq!(press(Move::Filter), "● c501 task 501 model 10s");
    assert_eq!(press(Move::By(-2)), "● c499 task 499 model 10s");
    assert_eq!(press(Move::Filter), "✗ c502 task 502 · failed model 10s");
    assert_eq!(press(Move::Filter), "None.");
}

#[test]
fn a_diff_keeps_lines_that_look_like_its_headers() {
    let patch = "diff --git a/q b/x.sql b/q b/x.sql\nindex 1..2 100644\n--- a/x\n+++ b/x\n@@ -1 +1 @@\n--- old\n+++ \x1b[2Jnew\n\
        diff --git a/p.png b/p.png\nnew file mode 100644\nGIT binary patch\nliteral 3\nKcmZQzU\n";
    assert_eq!(
        words(&answer(patch, false)),
        ["q b/x.sql", "@@ -1 +1 @@", "--- old", "+++ ␛[2Jnew", "p.png", "new file", "binary file"]
    );
}

#[test]
fn results_that_arrive_together_are_apart() {
    let apart = results("Result of c1 (a):\nyes\n\nResult of that is unclear\n\nResult of c2 (b):\nno");
    assert_eq!(words(&apart[0]), ["rlm Result of c1 (a):", "yes", "", "Result of that is unclear"]);
    assert_eq!(words(&apart[1]), ["rlm Result of c2 (b):", "no"]);
}

#[test]
fn a_transcript_shortens_results_and_skips_a_half_written_line() {
    let output: String = (1..=20).map(|number| format!("{number}\n")).collect();
    let result = json!({ "message": { "role": "toolResult", "content": [{ "text": output }] } });
    let session = format!("{result}\n{{\"message\":{{\"role\":\"assi");
    assert_eq!(words(&transcript(&session, false)), ["→ 1", "2", "3", "… 14 more lines", "18", "19", "20"]);
    assert_eq!(transcript(&session, true).len(), 20);
}

#[test]
fn the_reducer_s_last_error_is_shown() {
    let stats = Stats { bytes_in: 5000, bytes_out: 1000, last_error: Some("disk full".to_owned()) };
    assert_eq!(
        words(&reduction(Reduce::All, &stats)),
        ["Output reduction: all · 4.00 kB saved of 5.00 kB", "Last reducer error: disk full"]
    );
}

proptest::proptest! {
    #[test]
    fn no_text_can_act_on_a_terminal(text in "[\\x00-\\x{a0}\\x{202e}漢]*") {
        let record = Record { task: text.clone(), model: text.clone(), activity: Some(text.clone()), ..child(1, None, Status::Running) };
        let page = Browser::default().page(vec![record], None, 5, CONTEXT);
        let said = json!({ "message": { "role": "assistant", "content": [{ "type": "text", "text": text }] } });
        let views = [
            page.rows,
            page.subject.unwrap().about,
            answer(&text, false),
            heading("rlm_map", &json!({ "prompt": text, "file": text }), true),
            transcript(&said.to_string(), true),
        ];
        let shown: String = views.iter().flatten().map(Line::to_string).collect();
        assert!(!shown.contains(char::is_control) && !shown.contains('\u{202e}'), "{shown:?}");
    }
}
