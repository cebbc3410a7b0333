//! A map's model calls, repeated while their error may pass or a higher output cap may help.

use std::time::Duration;

use tokio::sync::SemaphorePermit;

use super::Mapping;
use crate::agents::{Command, Failure, Reply, Stop, TOOLLESS_PROMPT};
use crate::base::fault::Fault;

/// Waits double from this, up to `LONGEST_WAIT`.
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const RETRIES: u32 = 5;

/// Held by the piece that may be asked again during the trial.
pub type Turn<'a> = Option<SemaphorePermit<'a>>;

impl Mapping {
    pub(super) async fn complete<'a>(
        &'a self,
        messages: &[Vec<String>],
        turn: &mut Turn<'a>,
    ) -> Result<Reply, Failure> {
        let (scope, mut retries, mut outgrown) = (&self.node.scope, 0, None);
        loop {
            scope.ended().map_or(Ok(()), Err)?;
            let (child, model, system) =
                (self.node.id.clone(), self.task.model.clone(), TOOLLESS_PROMPT.to_owned());
            let command = Command::Complete { child, model, system, messages: messages.to_vec(), outgrown };
            let reply: Reply = self.call.supervisor.host.ask(command).await?;
            if reply.outgrown.is_some() {
                self.wait_to_retry(turn).await?;
                outgrown = reply.outgrown;
            } else if reply.stop == Stop::Transient && retries < RETRIES && self.stop_reason().is_none() {
                let wait =
                    (FIRST_WAIT * 2u32.pow(retries)).min(LONGEST_WAIT).mul_f64(0.75 + fastrand::f64() / 2.0);
                scope.within(tokio::time::sleep(wait)).await?;
                retries += 1;
            } else {
                return Ok(reply);
            }
        }
    }

    /// Refuses if the map has stopped meanwhile.
    pub(super) async fn wait_to_retry<'a>(&'a self, turn: &mut Turn<'a>) -> Result<(), Failure> {
        self.node.scope.within(self.trial.wait_to_retry(turn)).await?;
        self.stop_reason().map_or(Ok(()), Err)
    }

    pub(super) fn note_success(&self) {
        self.trial.succeeded();
        // A map that stops at its first hits grows slowly, since all that is in flight then is paid for.
        self.trial.add_workers(if self.first.is_some() { 1 } else { u32::MAX });
    }

    /// The model has answered, but never usably.
    pub(super) fn note_loss(&self, failure: &Failure, is_cut_off: bool) {
        if self.trial.lost(is_cut_off) {
            let cause =
                format!("Stopped early, because none of the first answers was usable. {}", failure.fault);
            let fix = "Change the prompt or the schema, and try it with sample.";
            self.stop_feeding(Fault::new(cause).with_fix(fix).into());
        }
    }
}
