//! Checks an answer against the JSON Schema that its caller asked for.

use serde_json::Value;

use crate::fault::Fault;

/// How often a child may correct an answer that does not fit.
pub const REPAIRS: usize = 2;

const MAX_SCHEMA_BYTES: usize = 256 * 1024;

pub struct Schema {
    source: String,
    validator: jsonschema::Validator,
}

impl Schema {
    pub fn new(schema: &Value) -> Result<Self, Fault> {
        let source = schema.to_string();
        if source.len() > MAX_SCHEMA_BYTES {
            let cause =
                format!("Bad schema: it has {} bytes, and the limit is {MAX_SCHEMA_BYTES}", source.len());
            return Err(Fault::new(cause).with_fix("Give a shorter one: every request carries it."));
        }
        let validator = jsonschema::validator_for(schema).map_err(|error| {
            Fault::new(format!("Bad schema: {error} (at {:?})", error.instance_path().as_str()))
                .with_fix(r#"Give a self-contained JSON Schema, such as {"type":"integer"}."#)
        })?;
        Ok(Self { source, validator })
    }

    /// What the model is told.
    pub fn instruction(&self) -> String {
        format!("Answer with only a JSON value that fits this schema: {}", self.source)
    }

    /// The answer's value, or the message that asks for a repair.
    pub fn check(&self, answer: &str) -> Result<Value, Mismatch> {
        let answer = answer.trim();
        let as_text = Value::from(answer);
        let mismatch = match embedded(answer) {
            Ok(value) if self.validator.is_valid(&value) => return Ok(value),
            Ok(value) => {
                let errors = self.validator.iter_errors(&value).take(5);
                let errors = errors
                    .map(|error| format!("{} (at {:?})", error.masked(), error.instance_path().as_str()));
                errors.collect::<Vec<_>>().join("; ")
            }
            Err(reason) => reason,
        };
        // A schema that asks for a string gets one from an answer without quotes.
        let wants_text =
            self.validator.is_valid(&as_text) && !self.validator.is_valid(&Value::Object(Default::default()));
        if wants_text && !answer.is_empty() && !answer.starts_with(['"', '{', '[', '`']) {
            return Ok(as_text);
        }
        Err(Mismatch(mismatch))
    }

    pub fn repair(&self, mismatch: &Mismatch) -> String {
        format!("{mismatch}. {}", self.instruction())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("The answer does not fit the schema: {0}")]
pub struct Mismatch(String);

impl crate::fault::Explain for Mismatch {}

/// The one JSON value in an answer: all of it, its only code block, or the only object or array
/// within prose. Between several values nothing is guessed.
fn embedded(answer: &str) -> Result<Value, String> {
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
