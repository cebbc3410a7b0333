//! A child's `check`. It runs as a call of that child's own shell, so the user's gates, rules and hooks hold for it.

use std::sync::atomic::{AtomicBool, Ordering};

use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::host::{Command, Handle};
use super::{Failure, Node, Supervisor};
use crate::base::checked::{Checked, END_BYTES, joined_ends};
use crate::base::fault::Fault;
use crate::base::record::CheckState;
use crate::base::threads::blocking;
use crate::text::ends;

/// How often a failure goes back to the child.
pub(super) const FEEDBACKS: usize = 2;
const RESTORED: &str = "[rlm: The files that your git or jj commands had replaced were put back first, because your parent keeps them.]";

/// What came of `Command::Check`.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct CheckRun {
    /// False if a gate or a rule has refused it.
    pub ran: bool,
    /// As the shell gave it, whatever a hook has made of the result.
    pub exit_code: Option<i32>,
    pub text: String,
}

/// Children that attempt the same task. The first whose check passes stops the others.
pub struct Race {
    stops: Vec<CancellationToken>,
    is_won: AtomicBool,
}

impl Race {
    pub fn new(stops: Vec<CancellationToken>) -> Self {
        Self { stops, is_won: false.into() }
    }

    /// False if another one has won already.
    pub(super) fn win(&self, own: usize) -> bool {
        let is_first = !self.is_won.swap(true, Ordering::SeqCst);
        let others = self.stops.iter().enumerate().filter(|(index, _)| is_first && *index != own);
        others.for_each(|(_, stop)| stop.cancel());
        is_first
    }

    pub(super) fn size(&self) -> usize {
        self.stops.len()
    }
}

pub(super) async fn run(
    supervisor: &Supervisor,
    node: &Node,
    call: Handle,
    command: &str,
) -> Result<Checked, Failure> {
    let show = |state| node.record.lock().check.iter_mut().for_each(|check| check.state = state);
    show(CheckState::Running);
    let workspace = node.files.workspace().cloned();
    let is_restored = blocking(move || workspace.map_or(Ok(false), |it| it.restore_discarded())).await?;
    let asked =
        supervisor.host.ask(Command::Check { child: node.id.clone(), call, command: command.to_owned() });
    let run = node.scope.within(asked).await;
    show(CheckState::Pending);
    let CheckRun { ran, exit_code, text } = run??;
    if !ran {
        return Err(Fault::new(format!("The check `{command}` could not run: {text}")).into());
    }
    let (start, end) = ends(&text, END_BYTES);
    let output = match text.len().checked_sub(2 * END_BYTES) {
        Some(left_out @ 1..) => joined_ends(start, left_out, end),
        _ => text,
    };
    let output = if is_restored { format!("{RESTORED}\n{output}") } else { output };
    show(if exit_code == Some(0) { CheckState::Passed } else { CheckState::Failed });
    Ok(Checked { command: command.to_owned(), exit_code, output })
}
