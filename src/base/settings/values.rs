//! Reads a setting's value in the forms that people type. An error says what was expected.

use std::time::Duration;

use serde_json::Value;

use crate::base::money::Usd;

pub type Parsed<T> = Result<T, &'static str>;

/// The value as it would be typed in a shell.
pub fn typed(value: &Value) -> String {
    match value {
        Value::String(text) => text.trim().to_owned(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

fn is_off(value: &Value) -> bool {
    matches!(typed(value).to_lowercase().as_str(), "off" | "none" | "unlimited" | "false")
}

/// A limit, or `off`.
pub fn unless_off<T>(value: &Value, parse: fn(&Value) -> Parsed<T>) -> Parsed<Option<T>> {
    if is_off(value) { Ok(None) } else { parse(value).map(Some) }
}

/// A number that is not negative. Commas count only between groups of three digits, so `0,50` is
/// refused rather than read as fifty.
fn number(text: &str) -> Option<f64> {
    let text = text.trim().replace('_', "");
    let whole = text.split('.').next()?;
    let grouped = !whole.starts_with(['0', ',']) && whole.split(',').skip(1).all(|group| group.len() == 3);
    let plain = if grouped { text.replacen(whole, &whole.replace(',', ""), 1) } else { text };
    plain.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

pub fn dollars(value: &Value) -> Parsed<Usd> {
    let text = typed(value).to_lowercase();
    let amount = number(text.trim_start_matches("us").trim_end_matches("usd").trim_matches('$'));
    amount.map(Usd::from).ok_or("dollars, such as 5 or $0.50, or off")
}

pub fn count(value: &Value) -> Parsed<u64> {
    let text = typed(value).to_lowercase();
    let (digits, scale) = match (text.strip_suffix('k'), text.strip_suffix('m')) {
        (Some(digits), _) => (digits, 1e3),
        (_, Some(digits)) => (digits, 1e6),
        _ => (text.as_str(), 1.0),
    };
    let count =
        number(digits).map(|number| number * scale).filter(|count| (count - count.round()).abs() < 1e-6);
    count.map(|count| count.round() as u64).ok_or("a whole number, such as 8 or 50k")
}

pub fn bytes(value: &Value) -> Parsed<u64> {
    let text = typed(value).to_lowercase();
    let amount = text.trim_end_matches('b').trim_end_matches('i');
    let power = amount.chars().last().and_then(|unit| "kmgt".find(unit)).map_or(0, |place| place + 1);
    let size =
        number(&amount[..amount.len() - power.min(1)]).map(|number| number * 1024f64.powi(power as i32));
    size.map(|size| size as u64).ok_or("a size, such as 500MB or 10GB, or off")
}

pub fn positive(value: &Value) -> Parsed<usize> {
    let count = count(value).ok().filter(|count| (1..=100_000_000).contains(count));
    count.map(|count| count as usize).ok_or("a whole number from 1 to 100 million")
}

/// Deeper trees only multiply cost, and each level is a level of the call stack.
pub fn depth(value: &Value) -> Parsed<u32> {
    let depth = count(value).ok().filter(|depth| *depth <= 32);
    depth.map(|depth| depth as u32).ok_or("a whole number from 0 to 32")
}

pub fn duration(value: &Value) -> Parsed<Duration> {
    let text = typed(value);
    let time = match number(&text) {
        Some(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        None => humantime::parse_duration(&text).ok(),
    };
    let year = Duration::from_secs(365 * 24 * 3600);
    time.filter(|time| *time <= year).ok_or("a time of at most a year, such as 90, 90s or 5m, or off")
}

pub fn switch(value: &Value) -> Parsed<bool> {
    match typed(value).to_lowercase().as_str() {
        "1" | "true" | "on" | "yes" => Ok(true),
        "0" | "false" | "off" | "no" => Ok(false),
        _ => Err("1 or 0 (also true, false, on, off)"),
    }
}

pub fn text(value: &Value) -> Parsed<Option<String>> {
    value.as_str().map(|text| Some(text.trim().to_owned())).ok_or("text")
}

pub fn list(value: &Value) -> Parsed<Vec<String>> {
    match value {
        Value::String(only) => Ok(vec![only.clone()]),
        other => serde_json::from_value(other.clone()).map_err(|_| "a list of strings"),
    }
}
