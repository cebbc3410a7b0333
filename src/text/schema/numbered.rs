//! Reads a model's answers to a numbered list of records. An answer is taken only if it surely belongs to its record.

use std::fmt;

use serde::Deserialize;
use serde::de::{MapAccess, Visitor};
use serde_json::Value;

use super::{MAX_ANSWER_BYTES, Mismatch, Schema, check_depth, check_size, embedded};

/// An object's members, with those that have the same name kept apart.
struct Members(Vec<(String, Value)>);

impl<'de> Deserialize<'de> for Members {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object from the records' numbers to their answers")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(member) = members.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// For each of `count` records, its value or why it has none.
pub fn numbered_answers(reply: &str, count: usize, schema: Option<&Schema>) -> Vec<Result<Value, Mismatch>> {
    let given = match by_number(reply, count) {
        Ok(given) => given,
        Err(reason) => return (0..count).map(|_| Err(Mismatch(reason.clone()))).collect(),
    };
    let one = |mut values: Vec<Value>| match (values.pop(), values.is_empty()) {
        (Some(value), true) => check_depth(&value).map(|()| value).map_err(Mismatch),
        (Some(_), false) => Err(Mismatch("the record has more than one answer".to_owned())),
        (None, _) => Err(Mismatch("the record has no answer".to_owned())),
    };
    let answers: Vec<_> = given.into_iter().map(one).collect();
    match schema {
        // One check for all is much quicker than one for each, and is nearly always enough.
        Some(schema) if !schema.accepts_all(answers.iter().flatten().cloned().collect()) => {
            answers.into_iter().map(|answer| schema.check_value(answer?)).collect()
        }
        _ => answers,
    }
}

fn by_number(reply: &str, count: usize) -> Result<Vec<Vec<Value>>, String> {
    check_size(reply.len(), MAX_ANSWER_BYTES)?;
    let mut given = vec![Vec::new(); count];
    for (name, value) in embedded::<Members>(reply.trim())?.0 {
        let number = name.trim_matches(['[', ']', ' ']).parse::<usize>().ok();
        let values = number.and_then(|number| given.get_mut(number.checked_sub(1)?));
        values
            .ok_or_else(|| format!("{:?} is no record's number", crate::text::shorten(&name, 40)))?
            .push(value);
    }
    // A model that skips a record and goes on counting gives each later answer the wrong number, and none the last.
    match given.last() {
        Some(last) if last.is_empty() => Err(format!("the record {count} has no answer")),
        _ => Ok(given),
    }
}
