//! `attempts`: several children try one task side by side. The first whose check passes wins.

use std::sync::Arc;

use futures::future::join_all;
use parking_lot::Mutex;

use crate::agents::{
    Attempts, Child, ChildSpec, Failure, Node, Outcome, Race, Scope, describe_change, headline,
};
use crate::base::fault::Fault;
use crate::base::record::{CheckState, Record, Status, now_ms};
use crate::base::tool_output::ToolOutput;
use crate::text::{plural, shorten};
use crate::tools::Call;
use crate::tools::jobs::changes::discard_unreviewed;

pub(super) async fn run(
    call: &Arc<Call>,
    spec: ChildSpec,
    count: usize,
    apply: bool,
) -> Result<ToolOutput, Fault> {
    let (supervisor, scope) = (&call.supervisor, call.scope_for(spec.background));
    let record = Record {
        id: supervisor.recorder.next_id('a'),
        parent: call.agent.child_id(),
        depth: spec.depth,
        task: headline(&spec.prompt),
        label: spec.name.clone(),
        model: spec.model.name(),
        access: spec.tool_set.access,
        background: spec.background,
        started: now_ms(),
        ..Record::default()
    };
    let running = Outcome { record: record.clone(), ..Outcome::default() };
    let (id, parent, record) = (record.id.clone(), Some(call.agent.clone()), Mutex::new(record));
    let node = Node {
        id,
        parent,
        depth: spec.depth,
        scope: scope.clone(),
        model: spec.model.clone(),
        record,
        ..Node::default()
    };
    let node = supervisor.tree.enter(node, false)?;
    let stops: Vec<_> = (0..count).map(|_| scope.stop.child_token()).collect();
    let (race, mut children, mut refusal) = (Arc::new(Race::new(stops.clone())), Vec::new(), None);
    for (index, stop) in stops.into_iter().enumerate() {
        let spec = ChildSpec {
            name: Some(format!("attempt {}", index + 1)),
            race: Some((race.clone(), index)),
            ..spec.clone()
        };
        match Child::admit(supervisor, &node, Scope { stop, ..scope.clone() }, spec).await {
            Ok(child) => children.push(child),
            Err(failure) => {
                refusal = Some(failure);
                break;
            }
        }
    }
    let (own, group) = (call.clone(), node.clone());
    let work = async move {
        let ended =
            join_all(children.into_iter().map(|child| tokio::spawn(own.clone().run_child(child, apply))))
                .await;
        let mut outcome = decide(&own, &group, ended.into_iter().flatten().collect()).await;
        if let Some(refusal) = refusal {
            match outcome.attempts.as_ref().map_or(0, |attempts| attempts.all.len()) {
                0 => outcome.failure = Some(refusal),
                started => outcome
                    .notes
                    .push(format!("Only {started} of {count} attempts started. {}", refusal.fault)),
            }
        }
        own.supervisor.tree.leave(&group, outcome)
    };
    Ok(call.deliver(node, running, Box::pin(work)).await)
}

async fn decide(call: &Arc<Call>, group: &Node, ended: Vec<Arc<Outcome>>) -> Outcome {
    let has_passed =
        |record: &Record| record.check.as_ref().is_some_and(|check| check.state == CheckState::Passed);
    // One whose edits could not be captured has nothing to show, so the others' are kept.
    let has_won = |record: &Record| {
        record.status == Status::Ok
            || (record.status == Status::Failed && has_passed(record) && record.change.is_some())
    };
    let (tried, mut all) =
        (plural(ended.len(), "attempt"), ended.iter().map(|it| it.record.clone()).collect::<Vec<_>>());
    let Some(winner) = ended.iter().find(|outcome| has_won(&outcome.record)) else {
        let line = |outcome: &Arc<Outcome>| {
            let Outcome { record, answer, .. } = &**outcome;
            let change = record.change.as_ref().map_or("no change".to_owned(), describe_change);
            let why = shorten(record.error.as_deref().unwrap_or_default(), 600);
            format!("{} {} · {change}\n{why}\nIts answer: {}", record.id, record.status, shorten(answer, 400))
        };
        let status = all
            .iter()
            .map(|record| record.status)
            .find(|status| *status != Status::Failed)
            .unwrap_or(Status::Failed);
        let fault = Fault::new(format!("None of {tried} passed the check")).with_fix(
            "Their changes are kept. To go on with the best one, give a new child its id as `from`.",
        );
        let failure = group.scope.ended().unwrap_or(Failure { status, fault });
        let (notes, attempts) = (ended.iter().map(line).collect(), Some(Attempts { winner: None, all }));
        return Outcome { failure: Some(failure), notes, attempts, ..Outcome::default() };
    };
    let mut outcome = Outcome::clone(winner);
    for loser in all.iter_mut().filter(|record| record.id != winner.record.id) {
        match discard_unreviewed(call, loser).await {
            Ok(()) => loser.change = None,
            Err(fault) => outcome.notes.push(format!("The change of {} is still there. {fault}", loser.id)),
        }
    }
    group.record.lock().piece_changes.extend(winner.record.changes().cloned());
    outcome.notes.push(format!(
        "{} was the first of {tried} to pass. The others were cancelled, and their changes discarded.",
        winner.record.id
    ));
    outcome.attempts = Some(Attempts { winner: Some(winner.record.clone()), all });
    outcome
}
