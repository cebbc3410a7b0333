//! Exports a task list, and imports one completely or not at all.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::list::refuse_cycles;
use super::task::now;
use super::{Error, Result, Status, Task, TaskList};
use crate::store::TaskRows;

impl TaskList {
    /// Every task with its receipts.
    pub fn export(&self) -> Result<Vec<Task>> {
        let whole = |rows: &TaskRows, task: Task| Ok(Task { receipts: rows.receipts(&task.id)?, ..task });
        self.read(|rows| rows.all()?.into_iter().map(|task| whole(rows, task)).collect())
    }

    /// Takes JSON lines or a JSON array, and returns how many tasks were new or replaced.
    pub fn import(&self, text: &str, replace: bool) -> Result<usize> {
        let tasks = parse(text)?;
        self.write(|rows| {
            let (mut lines, mut changed) = (HashMap::new(), 0);
            for (line, task) in &tasks {
                if let Some(first) = lines.insert(&task.id, *line) {
                    return Err(at(*line, Error::Invalid(format!("{} is also on line {first}", task.id))));
                }
                changed += usize::from(self.take(rows, task.clone(), replace).map_err(|it| at(*line, it))?);
            }
            for (line, task) in &tasks {
                let mut others = task.blocked_by.iter().filter(|id| !lines.contains_key(id));
                others.try_for_each(|id| Task::load(rows, id).map(drop)).map_err(|error| at(*line, error))?;
            }
            refuse_cycles(rows).map(|()| changed).map_err(|error| match &error {
                Error::Cycle(ids) => {
                    at(*ids.iter().filter_map(|id| lines.get(id)).max().unwrap_or(&1), error)
                }
                _ => error,
            })
        })
    }

    fn take(&self, rows: &TaskRows, mut task: Task, replace: bool) -> Result<bool> {
        task.validate()?;
        let (known, receipts) = (rows.find::<Task>(&task.id)?, std::mem::take(&mut task.receipts));
        // A line of a plan says nothing of how far its task has come.
        if let Some(known) =
            known.clone().filter(|_| !replace && task.created.is_empty() && task.status == Status::Todo)
        {
            (task.status, task.response, task.commit) =
                (known.status, task.response.or(known.response), task.commit.or(known.commit));
        }
        if task.created.is_empty() {
            task.created = known.as_ref().map_or_else(now, |known| known.created.clone());
        }
        if task.updated.is_empty() {
            task.updated = known.as_ref().map_or(&task.created, |known| &known.updated).clone();
        }
        let mut kept = Vec::new();
        if let Some(known) = known {
            kept = rows.receipts(&task.id)?;
            if known == task && receipts.iter().all(|receipt| kept.contains(receipt)) {
                return Ok(false);
            }
            if !replace {
                return Err(Error::Differs(task.id));
            }
            self.lock(&task.id)?;
        }
        task.save(rows)?;
        let mut new = receipts.iter().filter(|receipt| !kept.contains(receipt));
        Ok(new.try_for_each(|receipt| rows.add_receipt(&task.id, receipt)).map(|()| true)?)
    }
}

fn at(line: usize, error: Error) -> Error {
    Error::Line(line, Box::new(error))
}

/// serde counts lines from the start of what it was given, so its own position is left out.
fn unreadable(line: usize, error: &serde_json::Error) -> Error {
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
    at(line, Error::Invalid(format!("This is not JSON: {cause}")))
}

/// Each task with the line on which it starts.
fn parse(text: &str) -> Result<Vec<(usize, Task)>> {
    let breaks: Vec<_> = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
    let line_of = |part: &str| {
        let offset = part.as_ptr() as usize - text.as_ptr() as usize;
        breaks.partition_point(|&at| at < offset) + 1
    };
    let mut values: Vec<&RawValue> = Vec::new();
    if text.trim_start().starts_with('[') {
        values = serde_json::from_str(text).map_err(|error| unreadable(error.line(), &error))?;
    } else {
        let mut stream = serde_json::Deserializer::from_str(text).into_iter();
        while let Some(value) = stream.next() {
            let rest = text[stream.byte_offset()..].trim_start();
            values.push(value.map_err(|error| unreadable(line_of(rest), &error))?);
        }
    }
    let task = |value: &RawValue| {
        let line = line_of(value.get());
        task_of(value).map(|task| (line, task)).map_err(|cause| at(line, Error::Invalid(cause)))
    };
    values.into_iter().map(task).collect()
}

/// A null stands for a field that is left out. An error names its field.
fn task_of(value: &RawValue) -> Result<Task, String> {
    let mut fields: Map<String, Value> =
        serde_json::from_str(value.get()).map_err(|_| "expected a JSON object with an id and a body")?;
    fields.retain(|_, value| !value.is_null());
    let mut task = Task::deserialize(&fields).map_err(|error| {
        let is_bad = |field: &(String, Value)| Task::deserialize(&Map::from_iter([field.clone()])).is_err();
        let name = fields.clone().into_iter().find(is_bad).map(|(name, _)| format!(" (in {name})"));
        format!("{error}{}", name.unwrap_or_default())
    })?;
    for id in std::iter::once(&mut task.id).chain(&mut task.blocked_by) {
        *id = id.as_str().trim().into();
    }
    task.check.take_if(|check| check.trim().is_empty());
    task.paths.retain(|path| !path.trim().is_empty());
    Ok(task)
}
