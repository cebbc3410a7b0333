//! Opens a map's source, checks all that can be checked for free, and refuses a map that cannot be paid for.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::arguments::Map;
use super::files::{Files, Gates, Reading};
use super::jobs::{Asked, Grouping, Job, Jobs, KeptAnswers};
use super::source::source;
use super::survey::{DENSE_BYTES_PER_TOKEN, SPARSE_BYTES_PER_TOKEN, Sampler, Survey};
use super::totals;
use super::unit::{MapTask, Unit};
use crate::agents::{Context, Scope, task_bytes};
use crate::base::fault::Fault;
use crate::base::record::{Access, now_ms};
use crate::base::threads::blocking;
use crate::budget::{Ledger, PerLimit, Refusal, WINDOW_MARGIN};
use crate::text::plural;
use crate::text::schema::Schema;
use crate::text::split::{self, Item, Options, Pieces, Source};
use crate::tools::call::Call;
use crate::tools::hooks::has_hooks;

const CHUNK_TOKENS: u64 = 32_000;
const GROUP_RECORDS: usize = 25;
/// So many records are read ahead, to learn their fields and their number.
const PEEKED_RECORDS: usize = 1000;

pub type Items = Box<dyn Iterator<Item = Result<Item, Fault>> + Send>;

/// All that turns a source's items into jobs.
#[derive(Clone)]
pub struct Plan {
    pub task: Arc<MapTask>,
    pub options: Options,
    pub has_tools: bool,
    pub store: PathBuf,
    /// Kept answers count if they are from this time or later.
    pub kept_since: u64,
}

pub struct PreparedMap {
    pub plan: Plan,
    pub items: Items,
    pub reading: Arc<Mutex<Reading>>,
    /// The most text that one call is given.
    pub max_bytes: usize,
    /// About how much is sent in all.
    pub bytes: u64,
    pub unsearched: Vec<String>,
    pub context: Option<Arc<Context>>,
}

impl Plan {
    pub fn noun(&self) -> &'static str {
        if self.options.each { "record" } else { "piece" }
    }

    pub fn grouping(&self) -> Arc<Grouping> {
        let size = if self.options.each && !self.has_tools {
            self.options.lines.unwrap_or(GROUP_RECORDS)
        } else {
            1
        };
        let (max_bytes, opening) = (self.options.max_bytes, self.task.group_opening());
        Arc::new(Grouping { size: size.into(), max_bytes, opening, asked: Asked::default() })
    }

    /// The store is opened at the first job, by the thread that reads.
    pub fn jobs<I>(
        &self,
        items: I,
        grouping: &Arc<Grouping>,
    ) -> impl Iterator<Item = Result<Job, Fault>> + use<I>
    where
        I: Iterator<Item = Result<Item, Fault>>,
    {
        let (Self { task, store, kept_since, .. }, grouping) =
            (self.clone(), (!self.has_tools).then(|| grouping.clone()));
        std::iter::once_with(move || Jobs {
            items,
            task,
            kept: KeptAnswers::open(&store, kept_since),
            grouping,
            next: None,
        })
        .flatten()
    }

    /// It blocks, and ends early if `scope` does.
    pub fn survey(
        &self,
        items: impl Iterator<Item = Result<Item, Fault>>,
        scope: &Scope,
    ) -> Result<Survey, Fault> {
        let grouping = self.grouping();
        Survey::of(
            self.jobs(items.take_while(|_| scope.ended().is_none()), &grouping),
            &grouping,
            self.has_tools,
        )
    }

    /// A sample of `items`, with the surveys of all and of it. It blocks.
    pub fn sample(
        &self,
        items: Items,
        mut sampler: Sampler,
        scope: &Scope,
    ) -> Result<(Vec<Item>, [Survey; 2]), Fault> {
        let whole =
            self.survey(items.inspect(|item| item.iter().for_each(|item| sampler.see(item))), scope)?;
        let picked = sampler.picked();
        let part = self.survey(picked.iter().cloned().map(Ok), scope)?;
        Ok((picked, [whole, part]))
    }
}

pub(super) async fn prepare(call: &Arc<Call>, map: &Map, scope: &Scope) -> Result<PreparedMap, Fault> {
    map.check()?;
    let schema = map.schema.as_ref().map(Schema::new).transpose()?.map(Arc::new);
    let model = call.model(map.model.clone(), None).await?;
    let tokens = (model.window() / 2).min(model.input_room()).min(CHUNK_TOKENS);
    if tokens == 0 {
        let cause = format!(
            "The window of {} is too small: Pi keeps {WINDOW_MARGIN} of its {} tokens free",
            model.name(),
            model.window()
        );
        return Err(Fault::new(cause).with_fix("Choose another model, or give this one a larger window."));
    }
    let task_bytes_each = task_bytes(&model, map.tools, &map.prompt, schema.as_deref())? as u64;
    map.reduce.as_ref().map(|reduce| task_bytes(&model, Access::None, reduce, None)).transpose()?;
    let max_bytes = (tokens * DENSE_BYTES_PER_TOKEN) as usize;
    // Chunks by `lines` may be larger than the default, but not than any window could take.
    let by_lines = map.lines.map(|_| (model.window() * DENSE_BYTES_PER_TOKEN) as usize);
    let options = Options {
        each: map.each,
        header: map.header()?,
        matching: map.matching.clone(),
        lines: map.lines,
        max_bytes: map.bytes.or(by_lines).unwrap_or(max_bytes),
        overlap: map.overlap,
    };
    let (source, label, context) = source(call, map).await?;
    let (config, is_glob) = (&call.supervisor.config, matches!(source, Source::Glob { .. }));
    let task = MapTask {
        prompt: map.prompt.clone(),
        schema,
        model,
        plain_label: label.as_ref().map(|label| plain_name(label, &config.session.cwd)),
        label,
        columns: map.columns.clone(),
        has_items: matches!(source, Source::Items(_)),
    };
    // All that this session has been answered so far can be reused.
    call.supervisor.recorder.flush().await;
    let (store, kept_since) = (config.store_path(), if map.fresh { now_ms() + 1 } else { 0 });
    let plan = Plan {
        task: task.into(),
        options: options.clone(),
        has_tools: map.tools != Access::None,
        store,
        kept_since,
    };

    let cut = options.clone();
    let open = move || split::pieces(source.clone(), cut.clone());
    // The caller does not know the name of a copy.
    let copy = context.as_ref().map(|copy| copy.path.to_string_lossy()).zip(plan.task.label.as_ref());
    let mut pieces = blocking(open.clone()).await.map_err(|fault| match &copy {
        Some((path, label)) => Fault::new(fault.to_string().replace(&**path, label)),
        None => fault,
    })?;
    let (source_bytes, unsearched) = (pieces.total_bytes(), std::mem::take(&mut pieces.unsearched));
    let reading = Arc::new(Mutex::new(Reading { count: pieces.estimated_count(), ..Reading::default() }));
    let gates = match is_glob {
        true => Some(Gates {
            call: call.clone(),
            scope: scope.clone(),
            options,
            has_hooks: has_hooks(call).await?,
        }),
        false => None,
    };
    let (files, peeking, sql) = (Files::new(pieces, gates, reading.clone()), plan.clone(), map.sql.clone());
    let (scratch, stop) = (call.supervisor.config.clone(), call.scope.stop.clone());
    let items = blocking(move || {
        let (peeked, items) = peek(files, &peeking)?;
        let rows = || Ok(peeked.iter().map(|unit| Ok(peeking.task.row(unit))));
        sql.map(|sql| totals::check(&scratch.scratch, &sql, rows, stop)).transpose()?;
        Ok::<_, Fault>(items)
    })
    .await?;

    let requests =
        reading.lock().count.div_ceil(plan.grouping().size.load(std::sync::atomic::Ordering::Relaxed) as u64);
    let by_size = Survey { requests, bytes: source_bytes + requests * task_bytes_each, ..Survey::default() };
    let bytes = by_size.bytes;
    if !map.dry_run && map.first.is_none() && map.sample.is_none() {
        afford(call, &plan, by_size, open).await?;
    }
    Ok(PreparedMap { plan, items, reading, max_bytes, bytes, unsearched, context })
}

/// `name` without `./`, and from `cwd` if it lies in there.
fn plain_name(name: &str, cwd: &Path) -> String {
    let path = Path::new(name);
    let parts = path
        .strip_prefix(cwd)
        .unwrap_or(path)
        .components()
        .filter(|part| *part != std::path::Component::CurDir);
    parts.collect::<PathBuf>().to_string_lossy().into_owned()
}

/// The first records, which must have the columns that were asked for, and all items.
fn peek(mut files: Files, plan: &Plan) -> Result<(Vec<Unit>, Items), Fault> {
    let first: Vec<_> =
        files.by_ref().take(if plan.options.each { PEEKED_RECORDS } else { 0 }).collect::<Result<_, _>>()?;
    let records =
        || first.iter().filter_map(|item| if let Item::Record(record) = item { Some(record) } else { None });
    let has = |name: &&String| records().any(|record| record.data.get(name).is_some());
    if let (Some(missing), Some(record)) =
        (plan.task.columns.iter().find(|name| !has(name)), records().next())
    {
        let fix = match &record.data {
            Value::Object(fields) => format!(
                "The columns are: {}.",
                fields.keys().map(String::as_str).collect::<Vec<_>>().join(", ")
            ),
            _ => "These records have no fields. If they are a table's rows, give `header`.".to_owned(),
        };
        return Err(Fault::new(format!("There is no column {missing:?}")).with_fix(fix));
    }
    Ok((records().cloned().map(Unit::Record).collect(), Box::new(first.into_iter().map(Ok).chain(files))))
}

/// File sizes settle most cases at once. If they are too much, the source is read through to count what is left after
/// `match`, `columns`, binary files, equal records and kept answers.
async fn afford(
    call: &Arc<Call>,
    plan: &Plan,
    by_size: Survey,
    open: impl FnOnce() -> Result<Pieces, split::Error> + Send + 'static,
) -> Result<(), Fault> {
    let model = &plan.task.model;
    let fits = |survey: &Survey| {
        let (tokens, agents) =
            (survey.bytes / SPARSE_BYTES_PER_TOKEN, if plan.has_tools { survey.requests } else { 0 });
        let budget = survey.input_cost(model, SPARSE_BYTES_PER_TOKEN).0;
        Ledger::afford(&call.account, PerLimit { budget, tokens, calls: agents, agents }, model.billing())
    };
    if fits(&by_size).is_ok() {
        return Ok(());
    }
    let (counting, scope) = (plan.clone(), call.scope.clone());
    let survey = blocking(move || counting.survey(open()?.map(|item| Ok(item?)), &scope)).await?;
    match call.supervisor.meter.with_consent(&call.account, || std::future::ready(fits(&survey))).await {
        Err(Refusal::Exceeded(exceeded)) => {
            let size = format!(
                "{}, {:.1} MB",
                plural(survey.unanswered as usize, plan.noun()),
                survey.bytes as f64 / 1e6
            );
            Err(Fault::new(format!("{exceeded}, a low estimate of the map's input alone ({size}). Nothing was spent"))
                .with_fix(format!(
                    "Narrow it with `match`, or choose a cheaper model. Raising {} would let it start, and `sample` projects the whole cost.",
                    exceeded.raised()
                )))
        }
        other => Ok(other?),
    }
}
