use serde_json::json;

use super::*;

fn resolve(env: &[(&str, &str)], merged: Value, global: Value) -> (Settings, Vec<Invalid>) {
    let env = env.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    Settings::default().resolve(&Sources { env, merged, global, unparsed: None })
}

fn with(name: &str, value: &str) -> Result<Settings, Invalid> {
    let mut settings = Settings::default();
    settings.set(name, value).map(|()| settings)
}

#[test]
fn takes_what_people_type() {
    for typed in ["0.5", "$0.50", " .5 ", "0.50$", "0.5 USD", "US$0.50", "0.5\r"] {
        assert_eq!(with("budget", typed).unwrap().budget, Some(Some(Usd::from(0.5))), "{typed}");
    }
    for typed in ["90", "90s", "1m 30s", "1.5m"] {
        assert_eq!(with("timeout", typed).unwrap().timeout, Some(Duration::from_secs(90)), "{typed}");
    }
    for typed in ["1500000", "1,500,000", "1_500_000", "1.5M", "1500k", "1.5e6"] {
        assert_eq!(with("maxTokens", typed).unwrap().max_tokens, Some(Some(1_500_000)), "{typed}");
    }
    assert_eq!(with("RLM_BUDGET", "OFF").unwrap().budget, Some(None));
    assert_eq!(with("RLM_MAX_CALLS", "0").unwrap().max_calls, Some(Some(0)));
}

#[test]
fn a_bad_value_is_never_no_limit() {
    for typed in ["abc", "-1", "NaN", "inf", "0,50", "0,500", "1,5", "€5", "$"] {
        let message = with("RLM_BUDGET", typed).unwrap_err().to_string();
        assert!(message.contains("RLM_BUDGET") && message.contains(typed), "{message}");
    }
    for (key, typed) in [("maxDepth", "off"), ("maxDepth", "1.5"), ("concurrency", "0"), ("jj", "maybe")] {
        assert!(with(key, typed).is_err(), "{key}={typed}");
    }
    let (_, invalid) = resolve(&[], json!({ "budjet": 1 }), Value::Null);
    assert_eq!(invalid, [Invalid::Unknown("budjet".into())]);
}

#[test]
fn the_environment_beats_the_file_unless_it_is_empty() {
    let env = [("RLM_MAX_DEPTH", "1"), ("RLM_BUDGET", " ")];
    let (settings, invalid) = resolve(&env, json!({ "maxDepth": "deep", "budget": 2 }), Value::Null);
    assert_eq!((settings.max_depth, settings.budget), (1, Some(Some(Usd::from(2.0)))));
    assert_eq!(invalid, []);
}

#[test]
fn a_project_adds_to_the_users_rules() {
    let (settings, _) =
        resolve(&[], json!({ "deny": ["rm"], "ask": [] }), json!({ "deny": "git push", "ask": ["curl"] }));
    assert_eq!(settings.deny, ["rm", "git push"]);
    assert_eq!(settings.ask, ["curl"]);
}

#[test]
fn the_manual_lists_every_setting() {
    let manual = include_str!("../../../docs/reference/settings.md");
    for declared in DECLARED {
        let variable = declared.variable.map(|name| format!("`{name}` ")).unwrap_or_default();
        assert!(manual.contains(&format!("| {variable}| `{}` |", declared.key)), "{}", declared.key);
    }
}
