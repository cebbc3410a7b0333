//! Gets one answer for each record of a group. Records without a usable answer are asked about again, in smaller groups.

use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use serde_json::Value;

use super::Mapping;
use super::jobs::{Grouping, Question};
use super::request::Turn;
use super::results::is_hit;
use super::unit::numbered;
use crate::agents::{Failure, Stop};
use crate::base::record::{Event, Status};
use crate::text::schema::{REPAIRS, numbered_answers};

/// The groups of the current size that the model has kept to, and those that it has not.
#[derive(Default)]
pub struct GroupScore(Mutex<(u32, u32)>);

impl GroupScore {
    /// Halves the size once a third of its groups, and at least three, have gone wrong.
    fn add(&self, grouping: &Grouping, asked: usize, unanswered: usize) {
        let ((good, bad), size) = (&mut *self.0.lock(), grouping.size.load(Ordering::Relaxed));
        if asked <= size && asked * 2 > size {
            *(if unanswered * 5 > asked { &mut *bad } else { &mut *good }) += 1;
        }
        if *bad >= 3 && *bad * 2 > *good {
            grouping.size.store(size.div_ceil(2), Ordering::Relaxed);
            (*good, *bad) = (0, 0);
        }
    }
}

impl Mapping {
    pub(super) async fn answer_group(&self, grouping: &Grouping, questions: Vec<Question>) {
        let (mut waiting, mut turn) = (vec![questions], None);
        while let Some(questions) = waiting.pop() {
            let mut unanswered = questions;
            let asked = unanswered.len();
            if let Err(failure) = self.ask(grouping, &mut unanswered, &mut turn).await {
                if failure.status == Status::Budget {
                    self.stop_feeding(failure.clone());
                }
                unanswered.drain(..).for_each(|question| drop(question.answer.set(Err(failure.clone()))));
            }
            let size = asked.div_ceil(2).min(grouping.size.load(Ordering::Relaxed)).max(1);
            while !unanswered.is_empty() {
                waiting.push(unanswered.split_off(unanswered.len().saturating_sub(size)));
            }
        }
    }

    /// Leaves in `questions` those that a smaller group may get answered. An error holds for all that are left.
    async fn ask<'a>(
        &'a self,
        grouping: &Grouping,
        questions: &mut Vec<Question>,
        turn: &mut Turn<'a>,
    ) -> Result<(), Failure> {
        let count = questions.len();
        if count == 0 {
            return Ok(());
        }
        self.stop_reason().map_or(Ok(()), Err)?;
        self.call.supervisor.meter.count_child(&self.call.account, &self.node.scope, false).await?;
        let records = numbered(questions.iter().map(|question| question.text.as_str()));
        let (bytes, mut messages) = (records.len(), vec![vec![grouping.opening.clone(), records]]);
        loop {
            let reply = self.complete(&messages, turn).await?;
            if let Some(failure) = Failure::of_reply(&reply) {
                // A content filter or the window may object to one record of many.
                let is_of_content = matches!(reply.stop, Stop::Overflow | Stop::Length | Stop::Error)
                    || (reply.stop == Stop::Refused && self.fits_in_halves(bytes, count));
                if reply.stop == Stop::Length || (reply.stop == Stop::Error && count == 1) {
                    self.note_loss(&failure, reply.stop == Stop::Length);
                }
                return match is_of_content && count > 1 {
                    true => self.wait_to_retry(turn).await,
                    false => Err(self.node.scope.ended().unwrap_or(failure)),
                };
            }
            let mut mismatch = None;
            let answers = numbered_answers(&reply.text, count, self.task.schema.as_deref());
            for (question, answer) in std::mem::take(questions).into_iter().zip(answers) {
                match answer {
                    Ok(value) => self.accept(&question, value),
                    Err(why) => {
                        mismatch = Some(why);
                        questions.push(question);
                    }
                }
            }
            self.group_score.add(grouping, count, questions.len());
            if questions.len() < count {
                self.note_success();
            }
            let Some(mismatch) = mismatch else { return Ok(()) };
            if messages.len() > 2 * REPAIRS {
                let failure = Failure::of(mismatch);
                self.note_loss(&failure, false);
                return Err(failure);
            }
            self.wait_to_retry(turn).await?;
            if count > 1 {
                return Ok(());
            }
            // The record is named again, so that the last message alone says what is asked.
            let again = format!("{mismatch}. Reply with only {{\"1\":ANSWER}}.\n\n{}", messages[0].concat());
            let said = if reply.text.trim().is_empty() { "(nothing)".to_owned() } else { reply.text };
            messages.extend([vec![said], vec![again]]);
        }
    }

    fn accept(&self, question: &Question, value: Value) {
        self.hits.fetch_add(is_hit(&value).into(), Ordering::Relaxed);
        self.call.supervisor.recorder.emit(Event::Answered { key: question.key, answer: value.to_string() });
        question.answer.set(Ok(value)).ok();
    }
}
