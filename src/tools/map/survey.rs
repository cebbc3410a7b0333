//! What a map would send and cost, worked out without a request: for a refusal, a dry run and a sample's projection.

use super::jobs::{Grouping, Job};
use super::unit::numbered;
use crate::agents::TOOLLESS_PROMPT;
use crate::base::fault::Fault;
use crate::base::money::Usd;
use crate::budget::Model;
use crate::text::split::Item;

/// An estimate at this rate errs low, so a map that it refuses could not have been paid for.
pub const SPARSE_BYTES_PER_TOKEN: u64 = 5;
const USUAL_BYTES_PER_TOKEN: u64 = 4;
/// Code and logs are denser than prose. A piece that is denser still is split when it overflows.
pub const DENSE_BYTES_PER_TOKEN: u64 = 3;
/// The tokens that an answer is taken to have, at least and at most.
pub const RECORD_ANSWER: [u64; 2] = [1, 50];
pub const PIECE_ANSWER: [u64; 2] = [1, 1000];
/// A survey looks for equal records among this many.
const COMPARED: usize = 200_000;

#[derive(Default)]
pub struct Survey {
    /// Pieces or records, and those among them that have no answer yet.
    pub rows: u64,
    pub unanswered: u64,
    pub requests: u64,
    /// All that those requests send, and the part that each repeats, which may be cached.
    pub bytes: u64,
    pub repeated_bytes: u64,
    pub skipped: Vec<String>,
    pub first_request: Option<String>,
}

impl Survey {
    /// With `has_tools`, no answer is kept.
    pub fn of(
        jobs: impl Iterator<Item = Result<Job, Fault>>,
        grouping: &Grouping,
        has_tools: bool,
    ) -> Result<Self, Fault> {
        let mut survey = Self::default();
        for job in jobs {
            let (rows, unanswered, message) = match job? {
                Job::Skipped { source, reason } => {
                    survey.skipped.push(format!("{source} ({reason})"));
                    continue;
                }
                Job::Unit(unit) => (1, usize::from(has_tools || unit.kept.is_none()), unit.message),
                Job::Group(group) => {
                    let (count, records) =
                        (group.questions.len(), numbered(group.questions.iter().map(|it| it.text.as_str())));
                    grouping.asked.forget_oldest(if survey.unanswered as usize > COMPARED {
                        count
                    } else {
                        0
                    });
                    survey.repeated_bytes +=
                        if count > 0 && survey.requests > 0 { grouping.opening.len() as u64 } else { 0 };
                    (group.rows.len(), count, grouping.opening.clone() + &records)
                }
            };
            (survey.rows, survey.unanswered) =
                (survey.rows + rows as u64, survey.unanswered + unanswered as u64);
            if unanswered > 0 {
                (survey.requests, survey.bytes) =
                    (survey.requests + 1, survey.bytes + (message.len() + TOOLLESS_PROMPT.len()) as u64);
                survey.first_request.get_or_insert(message);
            }
        }
        Ok(survey)
    }

    /// The input's cost if a token has this many bytes, and what repeats is read from the cache.
    pub fn input_cost(&self, model: &Model, bytes_per_token: u64) -> Usd {
        let opening = self.repeated_bytes / (self.requests.max(2) - 1);
        let whole = model.input_cost(self.bytes / bytes_per_token);
        if opening / USUAL_BYTES_PER_TOKEN < 1024 {
            return whole;
        }
        let (once, repeated) = (opening / bytes_per_token, self.repeated_bytes / bytes_per_token);
        let writing = model.cache_saving(once).0 - model.cache_read_saving(once).0;
        Usd((whole.0 + writing).saturating_sub(model.cache_read_saving(repeated).0))
    }

    pub fn cost_range(&self, model: &Model, [fewest, most]: [u64; 2]) -> [Usd; 2] {
        [
            self.input_cost(model, SPARSE_BYTES_PER_TOKEN) + model.output_cost(self.unanswered * fewest),
            model.input_cost(self.bytes / DENSE_BYTES_PER_TOKEN) + model.output_cost(self.unanswered * most),
        ]
    }

    /// What this would cost, given that `sample` has cost `paid`. A small sample's requests have fewer records each, so
    /// input and output are scaled apart.
    pub fn projected(&self, model: &Model, sample: &Self, paid: Usd) -> Usd {
        let input = sample.input_cost(model, USUAL_BYTES_PER_TOKEN);
        let by_input = paid.min(input).dollars() / input.dollars().max(f64::MIN_POSITIVE);
        let output = Usd(paid.0.saturating_sub(input.0)).dollars() / sample.unanswered.max(1) as f64;
        Usd::from(
            self.input_cost(model, USUAL_BYTES_PER_TOKEN).dollars() * by_input
                + output * self.unanswered as f64,
        )
    }
}

/// Picks `size` of a source's items, each with the same chance, as they pass.
pub struct Sampler {
    size: usize,
    random: fastrand::Rng,
    seen: usize,
    picked: Vec<(usize, Item)>,
}

impl Sampler {
    /// Without `is_fresh`, the same input gives the same sample, whose answers are kept.
    pub fn new(size: usize, is_fresh: bool) -> Self {
        Self {
            size,
            random: if is_fresh { fastrand::Rng::new() } else { fastrand::Rng::with_seed(0) },
            seen: 0,
            picked: Vec::new(),
        }
    }

    pub fn see(&mut self, item: &Item) {
        if matches!(item, Item::Skipped { .. }) {
            return;
        }
        self.seen += 1;
        if self.picked.len() < self.size {
            self.picked.push((self.seen, item.clone()));
        } else if let Some(replaced) = self.picked.get_mut(self.random.usize(..self.seen)) {
            *replaced = (self.seen, item.clone());
        }
    }

    /// In their order in the source.
    pub fn picked(mut self) -> Vec<Item> {
        self.picked.sort_by_key(|(place, _)| *place);
        self.picked.into_iter().map(|(_, item)| item).collect()
    }
}
