//! Checks an answer against the JSON Schema that its caller asked for.

mod bounded;
mod numbered;

use std::sync::Arc;

use jsonschema::{PatternOptions, ValidationError};
use serde_json::Value;

use crate::base::fault::Fault;
use bounded::{Counted, CountedJson};
pub use numbered::numbered_answers;

/// How often a child may correct an answer that does not fit.
pub const REPAIRS: usize = 2;

const MAX_SCHEMA_BYTES: usize = 256 << 10;
const MAX_ANSWER_BYTES: usize = 2 << 20;
/// Of a schema and of an answer. With the result around it, a value stays within the 128 levels that
/// JSON is read to.
const MAX_DEPTH: usize = 100;
/// What the compiled regular expressions of one schema share, in equal parts.
const PATTERN_BYTES: usize = 64 << 20;
/// Leaves one pattern about the 10 MB that the regex library allows by default.
const FEWEST_PARTS: usize = 6;
/// What the validator's errors may take. Each holds a path, which can be as long as the answer.
const ERROR_BYTES: usize = 128 << 20;
const MAX_ERRORS: usize = 2000;
const SHOWN_ERRORS: usize = 5;
/// Of one error's message, and of its path.
const SHOWN_BYTES: usize = 500;

pub struct Schema {
    source: String,
    validator: Arc<jsonschema::Validator<CountedJson>>,
}

pub enum Review {
    Valid(Value),
    /// With this message.
    AskAgain(String),
}

impl Schema {
    pub fn new(schema: &Value) -> Result<Self, Fault> {
        let too_much =
            |cause: String| Fault::new(format!("Bad schema: {cause}")).with_fix("Give a simpler one.");
        let source = schema.to_string();
        check_size(source.len(), MAX_SCHEMA_BYTES).and_then(|()| check_depth(schema)).map_err(too_much)?;
        let patterns = PatternOptions::fancy_regex()
            .size_limit(PATTERN_BYTES / count_patterns(schema).max(FEWEST_PARTS));
        let schema = schema.clone();
        let compile = move || jsonschema::options_for().with_pattern_options(patterns).build(&schema);
        let validator = bounded::run(0, compile)
            .ok_or_else(|| too_much(format!("it takes over {} s to compile", bounded::MAX_TIME.as_secs())))?
            .map_err(|error| {
                let fix = if error.instance_path().as_str().contains("/pattern") {
                    "Give a valid pattern that is not too large: use maxLength in place of a long repetition."
                } else {
                    r#"Give a self-contained JSON Schema, such as {"type":"integer"}."#
                };
                Fault::new(format!("Bad schema: {}", located(&error, &error))).with_fix(fix)
            })?;
        Ok(Self { source, validator: validator.into() })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// What the model is told.
    pub fn instruction(&self) -> String {
        format!("Answer with only a JSON value that fits this schema: {}", self.source)
    }

    /// The answer's value, or the message that asks for a repair.
    pub fn check(&self, answer: &str) -> Result<Value, Mismatch> {
        let answer = answer.trim();
        check_size(answer.len(), MAX_ANSWER_BYTES).map_err(Mismatch)?;
        let value = embedded::<Value>(answer).and_then(|value| check_depth(&value).map(|()| Arc::new(value)));
        if let Ok(value) = &value
            && self.accepts(value.clone())?
        {
            return Ok(Value::clone(value));
        }
        // A schema that asks for a string gets one from an answer without quotes.
        if !answer.is_empty()
            && !answer.starts_with(['"', '{', '[', '`'])
            && self.accepts(Value::from(answer).into())?
            && !self.accepts(Value::Object(Default::default()).into())?
        {
            return Ok(answer.into());
        }
        Err(Mismatch(value.map_or_else(|reason| reason, |value| self.explain(&value, answer.len()))))
    }

    fn check_value(&self, value: Value) -> Result<Value, Mismatch> {
        let shared = Arc::new(value.clone());
        match self.accepts(shared.clone())? {
            true => Ok(value),
            false => Err(Mismatch(self.explain(&shared, value.to_string().len()))),
        }
    }

    fn accepts_all(&self, values: Vec<Value>) -> bool {
        let validator = self.validator.clone();
        bounded::run(MAX_ERRORS, move || values.iter().all(|value| validator.is_valid(Counted(value))))
            == Some(true)
    }

    fn accepts(&self, value: Arc<Value>) -> Result<bool, Mismatch> {
        let validator = self.validator.clone();
        bounded::run(MAX_ERRORS, move || validator.is_valid(Counted(&value))).ok_or_else(|| {
            Mismatch("checking it takes too much work, so it must be smaller or less nested".into())
        })
    }

    /// The first few errors. If the validator cannot list all within its limits, the first alone.
    fn explain(&self, value: &Arc<Value>, bytes: usize) -> String {
        let listed = |all: bool| {
            let (validator, value) = (self.validator.clone(), value.clone());
            bounded::run(MAX_ERRORS.min(ERROR_BYTES / bytes.max(1)), move || {
                let errors: Vec<_> = if all {
                    validator.iter_errors(Counted(&value)).take(SHOWN_ERRORS).collect()
                } else {
                    validator.validate(Counted(&value)).err().into_iter().collect()
                };
                errors.iter().map(|error| located(error.masked(), error)).collect::<Vec<_>>().join("; ")
            })
        };
        listed(true).or_else(|| listed(false)).unwrap_or_else(|| {
            "some part of it fits none of the alternatives that the schema allows there".into()
        })
    }

    /// Checks a model's answer. One that misses the schema is asked for again, unless `repairs` has reached its limit.
    pub fn review(&self, answer: &str, repairs: &mut usize) -> Result<Review, Mismatch> {
        match self.check(answer) {
            Err(mismatch) if *repairs < REPAIRS => {
                *repairs += 1;
                Ok(Review::AskAgain(format!("{mismatch}. {}", self.instruction())))
            }
            checked => checked.map(Review::Valid),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("The answer does not fit the schema: {0}")]
pub struct Mismatch(String);

impl crate::base::fault::Explain for Mismatch {}

fn check_size(bytes: usize, limit: usize) -> Result<(), String> {
    if bytes > limit { Err(format!("it has {bytes} bytes, and the limit is {limit}")) } else { Ok(()) }
}

fn check_depth(value: &Value) -> Result<(), String> {
    fn exceeds(value: &Value, levels: usize) -> bool {
        (value.is_array() || value.is_object())
            && (levels == 0 || children(value).any(|child| exceeds(child, levels - 1)))
    }
    if exceeds(value, MAX_DEPTH) { Err(format!("it is nested more than {MAX_DEPTH} deep")) } else { Ok(()) }
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    let members = value.as_object().into_iter().flat_map(|members| members.values());
    value.as_array().into_iter().flatten().chain(members)
}

/// The regular expressions in a schema. Each look-around in one is compiled on its own.
fn count_patterns(schema: &Value) -> usize {
    let names = schema["patternProperties"].as_object().into_iter().flat_map(|members| members.keys());
    let own = names.map(String::as_str).chain(schema["pattern"].as_str());
    let parts = |pattern: &str| 1 + pattern.matches("(?").count() - pattern.matches("(?:").count();
    own.map(parts).chain(children(schema).map(count_patterns)).sum()
}

/// A message with the place of its error. Either may quote text of any length.
fn located(message: impl ToString, error: &ValidationError) -> String {
    let short = |text: &str| {
        let (head, tail) = super::ends(text, SHOWN_BYTES / 2);
        if text.len() <= SHOWN_BYTES { text.to_owned() } else { format!("{head}…{tail}") }
    };
    format!("{} (at {:?})", short(&message.to_string()), short(error.instance_path().as_str()))
}

/// The one JSON value in an answer: all of it, its only code block, or the only object or array
/// within prose. Between several values nothing is guessed.
fn embedded<T: serde::de::DeserializeOwned>(answer: &str) -> Result<T, String> {
    let whole = serde_json::from_str(answer).map_err(|error| format!("it is not one JSON value ({error})"));
    let inner = match answer.split("```").collect::<Vec<_>>()[..] {
        [_, block, _] => block.trim_start_matches("json"),
        _ => match (answer.find(['{', '[']), answer.rfind(['}', ']'])) {
            (Some(start), Some(end)) if start < end => &answer[start..=end],
            _ => return whole,
        },
    };
    whole.or_else(|reason| serde_json::from_str(inner).map_err(|_| reason))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn finds_the_value_where_models_put_it() {
        let schema = Schema::new(&json!({ "type": "object", "required": ["n"] })).unwrap();
        for answer in [r#"{"n":1}"#, "```json\n{\"n\":1}\n```", r#"Here it is: {"n":1}. Done."#] {
            assert_eq!(schema.check(answer).unwrap(), json!({ "n": 1 }), "{answer}");
        }
        for answer in [r#"{"n":1} or {"n":2}"#, r#"{"m":1}"#, "one", r#"{"n":1"#] {
            assert!(schema.check(answer).is_err(), "{answer}");
        }
    }

    #[test]
    fn a_bare_word_is_a_string() {
        let schema = Schema::new(&json!({ "enum": ["yes", "no"] })).unwrap();
        assert_eq!(schema.check("yes\n").unwrap(), "yes");
        assert!(schema.check("maybe").is_err());
    }

    #[test]
    fn refuses_a_schema_that_is_wrong_or_remote() {
        for schema in [json!({ "type": "word" }), json!({ "$ref": "http://127.0.0.1:1/schema.json" })] {
            assert!(Schema::new(&schema).err().unwrap().to_string().starts_with("Bad schema"));
        }
    }
}
