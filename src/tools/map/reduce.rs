//! Combines a map's answers, in as many rounds as the window needs.

use std::sync::Arc;

use super::Mapping;
use super::jobs::{Job, KeptAnswers};
use super::results::{Results, Row};
use super::unit::{MapTask, Unit};
use crate::agents::Failure;
use crate::base::fault::Fault;
use crate::base::record::Status;
use crate::text::shorten;

/// Added to the prompt in every round but the last.
const AGAIN: &str = "The answers above cover only part of the input, and yours will be combined with others. \
    Keep all that a further round of this task would need.";

/// Packs answers into groups of at most `max_bytes`, but at least two, so that every round has fewer.
fn groups(
    rows: impl Iterator<Item = Result<Row, Fault>>,
    max_bytes: usize,
) -> impl Iterator<Item = Result<Vec<String>, Fault>> {
    let tagged = rows.filter(|row| !row.as_ref().is_ok_and(|row| row.status != Status::Ok)).map(|row| {
        let row = row?;
        let source = if row.source.is_empty() { String::new() } else { format!(" of={:?}", row.location()) };
        let record = row.record_start(200).map(|record| format!(" for={record}")).unwrap_or_default();
        Ok::<_, Fault>(format!("<answer{source}{record}>\n{}\n</answer>\n", row.best_answer()))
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
                Err(error) => return Some(Err(error)),
            }
        }
        (!group.is_empty()).then_some(Ok(group))
    })
}

impl Mapping {
    /// `gap` says how many pieces have no answer.
    pub(super) async fn reduce(
        self: &Arc<Self>,
        prompt: &str,
        pieces: &Results,
        gap: Option<&str>,
    ) -> Result<String, Failure> {
        let scratch = &self.call.supervisor.config.scratch;
        scratch.open().map_err(Failure::of)?;
        let (mut answers, mut count) = (Results::read(&pieces.path)?, pieces.ok);
        let gap = gap.map(|gap| format!(" {gap} and are missing.")).unwrap_or_default();
        let prompt = format!(
            "Those are answers to the question {:?}.{gap} Your task:\n\n{prompt}",
            shorten(&self.task.prompt, 1000)
        );
        loop {
            let round = self.progress(|progress| progress.round += 1).round;
            let mut inputs = groups(answers, self.max_bytes).peekable();
            let is_last = matches!(inputs.peek(), Some(Ok(group)) if group.len() as u64 == count);
            let prompt = if is_last { prompt.clone() } else { format!("{prompt}\n\n{AGAIN}") };
            let task = Arc::new(MapTask { prompt, model: self.task.model.clone(), ..MapTask::default() });
            let file = tempfile::TempPath::try_from_path(scratch.name("round.jsonl")).map_err(Failure::of)?;
            let mut results = Results::create(file.to_path_buf()).map_err(Failure::of)?;
            let (store, since, asked, mut kept) =
                (self.plan.store.clone(), self.kept_since, task.clone(), None);
            let jobs = inputs.map(move |group| {
                let kept = kept.get_or_insert_with(|| KeptAnswers::open(&store, since));
                Ok(Job::Unit(kept.prepare(&asked, Unit::Answers(group?)).into()))
            });
            self.process(task, jobs, None, &mut results).await?;
            let read = || Results::read(&file);
            if let Some(error) = read()?.flatten().find_map(|row| row.error) {
                return Err(Fault::new(format!("Round {round} of reduce failed. {error}")).into());
            }
            answers = read()?;
            if results.rows == 1 {
                return Ok(answers.next().transpose()?.unwrap_or_default().answer);
            }
            if results.rows >= count && round > 1 {
                let fault = Fault::new("reduce cannot finish: no two answers fit the window together");
                return Err(fault.with_fix("Ask for shorter answers.").into());
            }
            count = results.rows;
        }
    }
}
