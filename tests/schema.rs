//! Schemas and answers at and past their limits. Each test also runs under a cap on memory and time.

use pi_recursive::text::schema::Schema;
use serde_json::{Map, Value, json};

fn refusal(schema: &Value) -> String {
    let refusal = Schema::new(schema).err().expect("the schema is refused").to_string();
    assert!(refusal.len() < 2000, "{} bytes", refusal.len());
    refusal
}

fn mismatch(schema: &Value, answer: &str) -> String {
    let mismatch = Schema::new(schema).unwrap().check(answer).expect_err("the answer is refused").to_string();
    assert!(mismatch.len() < 6000, "{} bytes", mismatch.len());
    mismatch
}

fn fits(schema: &Value, answer: &str) -> bool {
    Schema::new(schema).unwrap().check(answer).is_ok()
}

fn nested(open: &str, leaf: &str, close: &str, depth: usize) -> String {
    format!("{}{leaf}{}", open.repeat(depth), close.repeat(depth))
}

/// A schema whose definitions each refer to the next, and whose last one is `last`.
fn chain(length: usize, link: impl Fn(Value) -> Value, last: Value) -> Value {
    let to = |index: usize| json!({ "$ref": format!("#/$defs/{index}") });
    let links = (0..length).map(|index| (index.to_string(), link(to(index + 1))));
    json!({ "$ref": "#/$defs/0", "$defs": links.chain([(length.to_string(), last)]).collect::<Map<_, _>>() })
}

#[test]
fn a_recursive_schema_gives_a_quick_verdict_on_a_deep_answer() {
    for keyword in ["oneOf", "anyOf"] {
        let operator = |name| {
            let args = json!({ "type": "array", "items": { "$ref": "#" } });
            json!({ "type": "object", "properties": { "args": args, "op": { "const": name } } })
        };
        let schema = json!({ keyword: [{ "type": "number" }, operator("+"), operator("-"), operator("*"), operator("/")] });
        for depth in [12, 50] {
            let answer = |leaf| nested(r#"{"op":"/","args":[1,"#, leaf, "]}", depth);
            assert!(fits(&schema, &answer("2")));
            assert!(mismatch(&schema, &answer(r#""two""#)).contains("none of the alternatives"));
        }
    }
}

#[test]
fn references_that_double_at_each_link_end() {
    for keyword in ["allOf", "anyOf", "oneOf"] {
        for closed in [json!(true), json!(false)] {
            let link = |next| json!({ keyword: [next, next], "unevaluatedProperties": closed });
            let schema = chain(60, link, json!({ "required": ["n"] }));
            assert!(mismatch(&schema, r#"{"m":1}"#).contains("does not fit"));
        }
    }
    let doubling = chain(60, |next| json!({ "allOf": [next, next] }), json!({ "type": "integer" }));
    assert!(fits(&doubling, "1") && mismatch(&doubling, "[]").contains("integer"));
}

#[test]
fn a_long_chain_of_references_does_not_overflow_the_stack() {
    let schema = chain(5000, |next| next, json!({ "type": "array", "items": { "$ref": "#" } }));
    assert!(mismatch(&schema, &nested("[", "", "]", 100)).contains("too much work"));
    assert!(fits(&json!({ "$ref": "#" }), "1"));
}

#[test]
fn size_and_depth_have_limits() {
    assert!(refusal(&json!({ "description": "x".repeat(1 << 20) })).contains("the limit is 262144"));
    let schema = |depth| serde_json::from_str(&nested(r#"{"items":"#, "true", "}", depth)).unwrap();
    assert!(refusal(&schema(101)).contains("more than 100 deep"));
    assert!(fits(&schema(100), &nested("[", "", "]", 100)));
    assert!(mismatch(&json!({}), &nested("[", "", "]", 101)).contains("more than 100 deep"));
    assert!(mismatch(&json!({}), &nested("[", "", "]", 500_000)).contains("recursion limit"));
    assert!(
        mismatch(&json!({}), &nested("\"", &"x".repeat(3 << 20), "\"", 1)).contains("the limit is 2097152")
    );
}

#[test]
fn a_large_answer_is_checked_and_its_errors_are_short() {
    let schema = json!({ "additionalProperties": { "items": { "type": "integer" }, "uniqueItems": true } });
    let numbers: Vec<_> = (0..50_000).collect();
    assert!(fits(&schema, &json!({ "a": numbers }).to_string()));
    let wrong = json!({ "k".repeat(1 << 20): vec!["x"; 50_000] });
    assert!(mismatch(&schema, &wrong.to_string()).contains("kkk…kkk"));
    assert_eq!(mismatch(&schema, r#"{"a":["x","y"]}"#).matches("integer").count(), 2);
    assert!(refusal(&json!({ "type": "x".repeat(100_000) })).starts_with("Bad schema"));
}

#[test]
fn patterns_are_bounded() {
    assert!(fits(&json!({ "pattern": r"^(?=.*\d)\p{L}{1,20}\d$" }), r#""été1""#));
    let large = |index| json!({ "pattern": format!(r"{index}\p{{L}}{{100}}") });
    assert!(refusal(&json!({ "anyOf": (0..5000).map(large).collect::<Vec<_>>() })).starts_with("Bad schema"));
    let backtracking = json!({ "items": { "not": { "pattern": r"^(a|a)*\1b" } }, "minItems": 1 });
    let strings: Vec<_> = (0..5000).map(|index| format!("{}!{index}", "a".repeat(40))).collect();
    assert!(mismatch(&backtracking, &json!(strings).to_string()).contains("does not fit"));
}

/// Runs the other tests again, in a process that is killed past 512 MB of data or 60 s of CPU time.
#[cfg(target_os = "linux")]
#[test]
fn all_of_it_holds_under_a_cap() {
    let capped = r#"ulimit -d 524288 && ulimit -t 60 && exec "$0" --skip under_a_cap --test-threads 1"#;
    let mut shell = std::process::Command::new("bash");
    let output = shell.args(["-c", capped]).arg(std::env::current_exe().unwrap()).output().unwrap();
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stdout).contains("6 passed"),
        "{output:?}"
    );
}
