//! `rlm_map`: one prompt over every piece or record of an input of any size.
//!
//! A [`Mapping`] is one such call. Its `jobs` flow from a reading thread, through a bounded number of workers, into a
//! results file in input order, so memory does not grow with the input. A `worker` answers a piece, and `group` the
//! records of one request. `reduce` or `totals` then combines the rows.

mod arguments;
mod dry_run;
mod files;
mod group;
mod jobs;
mod pipeline;
mod prepare;
mod reduce;
mod request;
mod results;
mod source;
mod survey;
mod totals;
mod trial;
mod unit;
mod worker;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use self::arguments::Map;
use self::files::Reading;
use self::group::GroupScore;
use self::jobs::Grouping;
use self::prepare::{Items, Plan, PreparedMap, prepare};
use self::results::{Results, Row};
use self::survey::{Sampler, Survey};
use self::trial::{TRIED, Trial};
use self::unit::MapTask;
use super::Call;
use crate::agents::{Command, Context, Failure, MapResult, Node, Outcome, ToolSet, headline};
use crate::base::fault::Fault;
use crate::base::money::Usd;
use crate::base::record::{Progress, Record, Status, now_ms};
use crate::base::threads::{blocking, catch_panic};
use crate::base::tool_output::ToolOutput;
use crate::text::plural;

/// A map whose input costs more than this begins with a few pieces.
const WORTH_A_TRIAL: f64 = 0.5;

pub struct Mapping {
    call: Arc<Call>,
    node: Arc<Node>,
    plan: Plan,
    task: Arc<MapTask>,
    reduce: Option<String>,
    sql: Option<String>,
    first: Option<u64>,
    /// With `sample`, the surveys of the whole source and of the sample.
    surveys: Option<[Survey; 2]>,
    /// The most text that one call is given.
    max_bytes: usize,
    /// The pieces' tools.
    tool_set: Arc<ToolSet>,
    apply: bool,
    check: Option<String>,
    kept_since: u64,
    grouping: Arc<Grouping>,
    group_score: GroupScore,
    trial: Trial,
    reading: Arc<Mutex<Reading>>,
    /// Whether the source has been read to its end.
    is_read: AtomicBool,
    /// The hits so far, also those whose rows wait for earlier ones.
    hits: AtomicU64,
    /// Why nothing more is asked.
    stopped: OnceLock<Failure>,
    unsearched: Vec<String>,
    /// Keeps the file that is being read.
    _context: Option<Arc<Context>>,
}

pub async fn run(call: &Arc<Call>, map: Map) -> Result<ToolOutput, Fault> {
    call.may_delegate()?;
    let (supervisor, scope) = (&call.supervisor, call.scope_for(map.background && !map.dry_run));
    let tool_set = call.tool_set(Some(map.tools), None);
    map.check.as_ref().map(|command| call.may_check(command, &tool_set)).transpose()?;
    let prepared = call.scope.within(Box::pin(prepare(call, &map, &scope))).await??;
    if map.dry_run {
        return call.scope.within(dry_run::run(prepared, scope)).await?;
    }
    let PreparedMap { plan, mut items, reading, max_bytes, bytes, unsearched, context } = prepared;
    let mut surveys = None;
    if let Some(size) = map.sample {
        let (plan, sampler, sampling) = (plan.clone(), Sampler::new(size, map.fresh), call.scope.clone());
        let (picked, both) =
            call.scope.within(blocking(move || plan.sample(items, sampler, &sampling))).await??;
        (reading.lock().count, surveys) = (picked.len() as u64, Some(both));
        items = Box::new(picked.into_iter().map(Ok));
    }
    let id = supervisor.recorder.next_id('m');
    let results = supervisor.config.output_path(&format!("{id}.jsonl")).and_then(Results::create);
    let results = results.map_err(|error| Fault::new(format!("Cannot create the results file: {error}")))?;
    let record = Record {
        id: id.clone(),
        parent: call.agent.child_id(),
        depth: call.agent.depth + 1,
        task: headline(&map.prompt),
        label: map.name.as_deref().map(headline),
        model: plan.task.model.name(),
        access: tool_set.access,
        background: map.background,
        started: now_ms(),
        progress: Some(Progress { total: reading.lock().count, ..Progress::default() }),
        results_file: Some(results.path.clone()),
        ..Record::default()
    };
    let running = Outcome { record: record.clone(), ..Outcome::default() };
    let node = Node {
        id,
        parent: Some(call.agent.clone()),
        depth: record.depth,
        scope,
        model: plan.task.model.clone(),
        tool_set: Arc::new(ToolSet::default().with_requests(tool_set.requests.clone())),
        record: Mutex::new(record),
        ..Node::default()
    };
    let node = supervisor.tree.enter(node, false)?;
    let is_costly = !plan.has_tools
        && map.sample.is_none()
        && node.model.input_cost(bytes / 4) > Usd::from(WORTH_A_TRIAL);
    let concurrency = supervisor.config.settings().concurrency;
    let mapping = Mapping {
        call: call.clone(),
        node: node.clone(),
        task: plan.task.clone(),
        reduce: map.reduce,
        sql: map.sql,
        first: map.first,
        surveys,
        max_bytes,
        tool_set,
        apply: map.apply,
        check: map.check,
        kept_since: plan.kept_since,
        grouping: plan.grouping(),
        group_score: GroupScore::default(),
        trial: Trial::new(if is_costly || map.first.is_some() { TRIED } else { concurrency }, concurrency),
        reading,
        is_read: false.into(),
        hits: 0.into(),
        stopped: OnceLock::new(),
        unsearched,
        _context: context,
        plan,
    };
    Ok(call.deliver(node, running, Box::pin(Arc::new(mapping).run(items, results))).await)
}

impl Mapping {
    async fn run(self: Arc<Self>, items: Items, mut results: Results) -> Arc<Outcome> {
        let (supervisor, node) = (&self.call.supervisor, &self.node);
        let mut outcome =
            Outcome { notes: self.tool_set.note.iter().cloned().collect(), ..Outcome::default() };
        let work = catch_panic(self.work(items, &mut results, &mut outcome.answer));
        let aborter = async {
            node.scope.end().await;
            supervisor.host.tell(Command::Abort { child: node.id.clone() });
            std::future::pending().await
        };
        let ended = tokio::select! { ended = work => ended, never = aborter => never };
        outcome.failure = ended.unwrap_or_else(|fault| Err(fault.into())).err();
        node.scope.stop.cancel();
        supervisor.host.tell(Command::Close { child: node.id.clone() });
        supervisor.tree.join_children(node).await;
        let mut beneath = supervisor.tree.changes_beneath(node);
        beneath.retain(|(_, change)| !node.record.lock().piece_changes.contains(&change.id));
        outcome.add_changes_beneath(beneath);
        let progress = self.progress(|progress| progress.failed = progress.total - progress.ok);
        let (spend, reading) = (node.record.lock().spend, self.reading.lock());
        let projected = self.surveys.as_ref().filter(|[_, part]| part.unanswered > 0).zip(spend.known());
        let projected = projected.map(|([whole, part], paid)| whole.projected(&self.task.model, part, paid));
        outcome.notes.extend(reading.notes(&self.unsearched));
        outcome.notes.extend(self.about_the_rest(progress, projected, outcome.failure.as_ref()));
        let has_answer = !outcome.answer.is_empty() || self.sql.is_some();
        let format = reading.is_worth_telling().then(|| reading.formats());
        let about_changes = match self.call.shell_call {
            Some(_) => "`ypi jobs` lists them".to_owned(),
            None => format!("rlm_jobs diff or apply {}", node.id),
        };
        let preview = results.preview(&about_changes, progress, self.plan.noun(), format, !has_answer);
        outcome.map = Some(MapResult { preview, has_rows: self.sql.is_some(), projected });
        drop(reading);
        supervisor.tree.leave(node, outcome)
    }

    /// Says what the rows leave out, and what it would cost.
    fn about_the_rest(
        &self,
        progress: Progress,
        projected: Option<Usd>,
        failure: Option<&Failure>,
    ) -> Option<String> {
        let (noun, paid) = (self.plan.noun(), progress.ok.saturating_sub(progress.reused));
        if let Some([whole, _]) = &self.surveys {
            let cost = projected
                .map(|usd| format!(" The whole map would cost about {usd}, and reuses these answers."));
            return Some(format!(
                "This covers only a sample: {} of {}.{}",
                progress.total,
                plural(whole.rows as usize, noun),
                cost.unwrap_or_default()
            ));
        }
        let Some(failure) = failure else {
            let first = self.first.filter(|first| self.hits.load(Ordering::Relaxed) >= *first)?;
            return Some(format!(
                "Stopped at the first {}, so this covers only the start of the input.",
                plural(first as usize, "hit")
            ));
        };
        let spent = self.node.record.lock().spend.usd.dollars();
        let rest = (failure.status == Status::Budget && paid > 0 && spent > 0.0).then(|| {
            format!(", about {} at this rate", Usd::from(spent * progress.failed as f64 / paid as f64))
        });
        (!self.plan.has_tools && progress.failed > 0).then(|| {
            format!(
                "Repeating this call pays only for the {noun}s that are missing{}.",
                rest.unwrap_or_default()
            )
        })
    }

    /// Maps all items, and puts what `sql` or `reduce` makes of the rows into `answer`, even if some are missing.
    async fn work(
        self: &Arc<Self>,
        items: Items,
        results: &mut Results,
        answer: &mut String,
    ) -> Result<(), Failure> {
        let mapped = self.map(items, results).await;
        let Progress { total, ok, .. } = self.progress(|_| ());
        let gap = (ok < total)
            .then(|| format!("{} of {} failed", total - ok, plural(total as usize, self.plan.noun())));
        if total == 0 {
            mapped?;
            return Err(Fault::new("The source is empty: every file was skipped").into());
        }
        let mut consequence = "";
        if let Some(sql) = self.sql.clone().filter(|_| ok > 0 && self.node.scope.ended().is_none()) {
            let (config, path, stop) =
                (self.call.supervisor.config.clone(), results.path.clone(), self.node.scope.stop.clone());
            *answer =
                blocking(move || totals::query(&config.scratch, &sql, || Results::read(&path), stop)).await?;
            consequence = ", so the rows of sql are incomplete: there `value` is NULL";
        } else if let Some(prompt) = &self.reduce {
            consequence = ", so reduce did not run";
            if mapped.is_ok() && ok * 2 >= total {
                *answer = self.reduce(prompt, results, gap.as_deref()).await?;
                consequence = ", so the answer leaves them out";
            }
        }
        let gap = gap.map(|gap| format!("{gap}{consequence}."));
        match (mapped, gap) {
            (Err(Failure { status, fault }), Some(gap)) if !answer.is_empty() => {
                Err(Failure { status, fault: Fault::new(fault.to_string()).with_fix(gap) })
            }
            (Ok(()), Some(gap)) => Err(Fault::new(gap).into()),
            (mapped, _) => mapped,
        }
    }

    async fn map(self: &Arc<Self>, items: Items, results: &mut Results) -> Result<(), Failure> {
        let (meter, size) = (&self.call.supervisor.meter, self.grouping.size.load(Ordering::Relaxed) as u64);
        let requests = if self.plan.has_tools { 0 } else { self.reading.lock().count.div_ceil(size) };
        let _expected = meter.ledger.expect(requests);
        if self.plan.options.each && requests > 1 {
            let mut prefix = meter.prefixes.join(&self.task.model, &[&self.grouping.opening]);
            (prefix.message_bytes, prefix.is_repeated) = (self.grouping.opening.len() as u64, true);
            self.node.prefixes.lock().push(prefix);
        }
        let ended =
            self.process(self.task.clone(), self.plan.jobs(items, &self.grouping), self.first, results).await;
        self.node.prefixes.lock().clear();
        // A map that stopped before the end of its source has only an estimate of the rest.
        let is_exact =
            ended.is_ok() || (self.is_read.load(Ordering::Relaxed) && self.node.scope.ended().is_none());
        self.progress(|progress| {
            (progress.ok, progress.reused) = (results.ok, progress.reused.min(results.ok));
            progress.total = if is_exact { results.rows } else { progress.total.max(results.rows) };
        });
        ended
    }

    fn count(&self, row: &Row, is_reused: bool) {
        let (is_ok, estimate) = (row.status == Status::Ok, self.reading.lock().count);
        self.progress(|progress| {
            *(if is_ok { &mut progress.ok } else { &mut progress.failed }) += 1;
            progress.reused += u64::from(is_reused && is_ok);
            progress.total = estimate.max(progress.ok + progress.failed);
        });
    }

    fn progress(&self, change: impl FnOnce(&mut Progress)) -> Progress {
        let mut record = self.node.record.lock();
        let progress = record.progress.get_or_insert_default();
        change(progress);
        *progress
    }
}
