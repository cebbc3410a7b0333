//! Combines a map's answers, in as many rounds as the window needs.

use std::io;
use std::sync::Arc;

use super::Mapping;
use super::pipeline::Input;
use super::results::{Results, Row};
use super::unit::{MapTask, Unit};
use crate::agents::Failure;
use crate::base::fault::Fault;

/// Added to the prompt in every round but the last.
const AGAIN: &str = "The answers above cover only part of the input, and yours will be combined with others. \
    Keep all that a further round of this task would need.";

/// Packs answers into groups of at most `max_bytes`, but at least two, so that every round has fewer.
fn groups(
    rows: impl Iterator<Item = io::Result<Row>>,
    max_bytes: usize,
) -> impl Iterator<Item = Result<Input, Fault>> {
    let tagged = rows.map(|row| {
        let row = row?;
        let source = if row.source.is_empty() { String::new() } else { format!(" of={:?}", row.location()) };
        Ok::<_, io::Error>(format!("<answer{source}>\n{}\n</answer>\n", row.best_answer()))
    });
    let mut tagged = tagged.peekable();
    std::iter::from_fn(move || {
        let (mut group, mut bytes) = (Vec::new(), 0);
        while let Some(answer) = tagged
            .next_if(|next| group.len() < 2 || bytes + next.as_ref().map_or(0, String::len) <= max_bytes)
        {
            match answer {
                Ok(answer) => {
                    bytes += answer.len();
                    group.push(answer);
                }
                Err(error) => return Some(Err(error.into())),
            }
        }
        (!group.is_empty()).then_some(Ok(Input::Unit(Unit::Answers(group))))
    })
}

impl Mapping {
    pub(super) async fn reduce(self: &Arc<Self>, prompt: &str, pieces: &Results) -> Result<String, Failure> {
        let scratch = &self.call.supervisor.config.scratch;
        scratch.open().map_err(Failure::of)?;
        let (mut answers, mut count) = (Results::read(&pieces.path).map_err(Failure::of)?, pieces.rows);
        loop {
            let round = self.progress(|progress| progress.round += 1).round;
            let mut inputs = groups(answers, self.max_bytes).peekable();
            let is_last = matches!(inputs.peek(), Some(Ok(Input::Unit(Unit::Answers(group)))) if group.len() as u64 == count);
            let prompt = if is_last { prompt.to_owned() } else { format!("{prompt}\n\n{AGAIN}") };
            let task =
                Arc::new(MapTask { prompt, schema: None, model: self.task.model.clone(), label: None });
            let file = tempfile::TempPath::try_from_path(scratch.name("round.jsonl")).map_err(Failure::of)?;
            let mut results = Results::create(file.to_path_buf()).map_err(Failure::of)?;
            self.process(task, inputs, &mut results).await?;
            results.flush().map_err(Failure::of)?;
            let read = || Results::read(&file).map_err(Failure::of);
            if let Some(error) = read()?.flatten().find_map(|row| row.error) {
                return Err(Fault::new(format!("Round {round} of reduce failed. {error}")).into());
            }
            answers = read()?;
            if results.rows == 1 {
                return Ok(answers.next().transpose().map_err(Failure::of)?.unwrap_or_default().answer);
            }
            if results.rows >= count && round > 1 {
                let fault = Fault::new("reduce cannot finish: no two answers fit the window together");
                return Err(fault.with_fix("Ask for shorter answers.").into());
            }
            count = results.rows;
        }
    }
}
