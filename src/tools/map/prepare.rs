//! Declares and checks a map's arguments ([`Map`]), opens its source, and refuses a map that cannot be paid for.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::pipeline::{StoredAnswers, flushed_store_path};
use super::unit::{MapTask, Unit};
use crate::agents::{Context, ToolSet, task_bytes};
use crate::base::fault::Fault;
use crate::base::record::Access;
use crate::base::threads::blocking;
use crate::budget::{Ledger, PerLimit, Refusal, WINDOW_MARGIN};
use crate::text::plural;
use crate::text::schema::Schema;
use crate::text::split::{self, Item, Options, Pieces, Source};
use crate::tools::call::{Call, require_prompt};
use crate::tools::files::{known_path, locate, names_own_context, readable, top_context};
use crate::tools::hooks::{Origin, hooked_file, piped};

const CHUNK_TOKENS: u64 = 32_000;
/// Code and logs are denser than prose. A piece that is denser still is split when it overflows.
const DENSE_BYTES_PER_TOKEN: u64 = 3;
/// An estimate at this rate errs low, so a map that it refuses could not have been paid for.
pub(super) const SPARSE_BYTES_PER_TOKEN: u64 = 5;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Map {
    pub prompt: String,
    file: Option<String>,
    pub glob: Option<String>,
    items: Option<Vec<String>>,
    #[serde(rename = "match")]
    matching: Option<String>,
    lines: Option<usize>,
    bytes: Option<usize>,
    #[serde(default)]
    overlap: usize,
    schema: Option<Value>,
    model: Option<String>,
    #[serde(default)]
    tools: Access,
    #[serde(default)]
    pub apply: bool,
    pub reduce: Option<String>,
    #[serde(default)]
    pub background: bool,
}

pub struct PreparedMap {
    pub task: Arc<MapTask>,
    pub pieces: Pieces,
    pub options: Options,
    pub max_bytes: usize,
    pub tool_set: Arc<ToolSet>,
    pub key: [u8; 32],
    pub context: Option<Arc<Context>>,
}

/// What a map would send.
#[derive(Clone, Copy)]
struct Size {
    count: u64,
    bytes: u64,
}

/// The source, the name that stands for it if it is one file, and that file if it is a context.
type Opened = (Source, Option<String>, Option<Arc<Context>>);

pub(super) async fn prepare(call: &Arc<Call>, map: &Map) -> Result<PreparedMap, Fault> {
    require_prompt(&map.prompt)?;
    if map.apply && map.tools != Access::Write {
        return Err(Fault::new("apply has no changes to apply").with_fix(r#"Pass tools: "write" too."#));
    }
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
        matching: map.matching.clone(),
        lines: map.lines,
        max_bytes: map.bytes.or(by_lines).unwrap_or(max_bytes),
        overlap: map.overlap,
    };
    let (source, label, context) = source(call, map).await?;
    // A map that ends deletes the answers stored under its key, so no other map may have that key.
    let key = format!("{:?}", (&map.prompt, &map.schema, &source, &options, model.name()));
    let key = blake3::hash(key.as_bytes()).into();
    let task = Arc::new(MapTask { prompt: map.prompt.clone(), schema, model, label });
    let cut = options.clone();
    let open = move || split::pieces(source.clone(), cut.clone());
    // The caller does not know the name of a copy.
    let copy = context.as_ref().map(|copy| copy.path.to_string_lossy()).zip(task.label.as_ref());
    let pieces = blocking(open.clone()).await.map_err(|fault| match &copy {
        Some((path, label)) => Fault::new(fault.to_string().replace(&**path, label)),
        None => fault,
    })?;
    let count = pieces.estimated_count();
    let by_size = Size { count, bytes: pieces.total_bytes() + count * task_bytes_each };
    afford(call, map, &task, by_size, task_bytes_each, open).await?;
    Ok(PreparedMap {
        task,
        pieces,
        options,
        max_bytes,
        tool_set: call.tool_set(Some(map.tools)),
        key,
        context,
    })
}

async fn source(call: &Arc<Call>, map: &Map) -> Result<Opened, Fault> {
    let file = map.file.as_ref().filter(|file| !names_own_context(call, file));
    let items =
        map.items.as_ref().filter(|items| !items.is_empty() || (file.is_none() && map.glob.is_none()));
    match (file, &map.glob, items) {
        (Some(file), None, None) => {
            let path = readable(call, file).await?;
            // Opening a pipe may never return, and a source may be read twice.
            if path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir()) {
                return Err(
                    Fault::new(format!("{file} is not a regular file")).with_fix("Save it to one first.")
                );
            }
            file_source(call, path, known_path(call, file), file).await
        }
        (None, Some(glob), None) => {
            let pattern = call.supervisor.isolation.unmap(glob).unwrap_or_else(|| glob.clone());
            let rooted = Path::new(&pattern).is_absolute() || pattern.starts_with('~');
            let pattern =
                if rooted { locate(call, &pattern).await?.to_string_lossy().into_owned() } else { pattern };
            Ok((Source::Glob { root: locate(call, ".").await?, pattern }, None, None))
        }
        (None, None, Some(items)) => Ok((Source::Items(items.clone()), None, None)),
        (None, None, None) => {
            if let Some(context) = piped(call).await?.or(call.agent.context.clone()) {
                let path = context.file(&call.supervisor.config.scratch)?.to_owned();
                return Ok((Source::File(path), Some("$CONTEXT".to_owned()), Some(context)));
            }
            let path = top_context(call).ok_or_else(|| {
                Fault::new("There is nothing to map over: this agent has no $CONTEXT")
                    .with_fix("Give file, glob or items.")
            })?;
            file_source(call, path.clone(), path.to_string_lossy().into_owned(), "$CONTEXT").await
        }
        _ => Err(Fault::new("Give only one of file, glob and items")),
    }
}

/// The file at `path`, which the gates know as `known`, or the copy of it that the user's hooks leave.
async fn file_source(call: &Arc<Call>, path: PathBuf, known: String, label: &str) -> Result<Opened, Fault> {
    let copy = if path.is_file() { hooked_file(call, &path, Origin::File(known)).await? } else { None };
    // The file may grow after the hooks have seen it, so even an unchanged copy is what is read.
    let path = match &copy {
        Some(copy) => copy.file(&call.supervisor.config.scratch)?.to_owned(),
        None => path,
    };
    Ok((Source::File(path), Some(label.to_owned()), copy))
}

/// File sizes settle most cases at once. If they are too much, but `match`, a glob's binary files or
/// the answers of an unfinished map may spare some of it, the source is read through to count what is left.
async fn afford(
    call: &Arc<Call>,
    map: &Map,
    task: &Arc<MapTask>,
    by_size: Size,
    task_bytes_each: u64,
    open: impl FnOnce() -> Result<Pieces, split::Error> + Send + 'static,
) -> Result<(), Fault> {
    let model = &task.model;
    let has_tools = map.tools != Access::None;
    let fits = |Size { count, bytes }| {
        let (tokens, agents) = (bytes / SPARSE_BYTES_PER_TOKEN, if has_tools { count } else { 0 });
        let demand = PerLimit { budget: model.input_cost(tokens).0, tokens, calls: agents, agents };
        Ledger::afford(&call.account, demand, model.billing())
    };
    if fits(by_size).is_ok() {
        return Ok(());
    }
    let is_rough = map.matching.is_some() || map.glob.is_some() || has_tools;
    let (store, task, stop) =
        (flushed_store_path(&call.supervisor).await, task.clone(), call.scope.stop.clone());
    let Size { count, bytes } = blocking(move || {
        let (stored, mut count, mut bytes) = (StoredAnswers::open(&store), 0, 0);
        if !is_rough && stored.is_empty() {
            return Ok(by_size);
        }
        for item in open()?.take_while(|_| !stop.is_cancelled()) {
            let Item::Piece(piece) = item? else { continue };
            let sent = piece.text().len() as u64 + task_bytes_each;
            if has_tools || stored.prepare(&task, Unit::Piece(piece)).stored.is_none() {
                (count, bytes) = (count + 1, bytes + sent);
            }
        }
        Ok::<_, split::Error>(Size { count, bytes })
    })
    .await?;
    let check = || std::future::ready(fits(Size { count, bytes }));
    match call.supervisor.meter.with_consent(&call.account, check).await {
        Err(Refusal::Exceeded(exceeded)) => {
            let (size, name) = (
                format!("{}, {:.1} MB", plural(count as usize, "piece"), bytes as f64 / 1e6),
                exceeded.raised(),
            );
            Err(Fault::new(format!(
                "{exceeded}, a low estimate of the map's input alone ({size}). Nothing was spent"
            ))
            .with_fix(format!(
                "Narrow it with match, choose a cheaper model, or ask the user to raise {name}."
            )))
        }
        other => Ok(other?),
    }
}
