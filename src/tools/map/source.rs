//! Finds what a map reads: a file or its copy that the user's hooks leave, the files of globs, or items.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::arguments::Map;
use crate::agents::Context;
use crate::base::fault::Fault;
use crate::text::split::Source;
use crate::tools::call::Call;
use crate::tools::files::{known_path, locate, names_own_context, readable, top_context};
use crate::tools::hooks::{Origin, hooked_file, piped};

/// The source, the name that stands for it if it is one file, and that file if it is a context.
type Opened = (Source, Option<String>, Option<Arc<Context>>);

pub(super) async fn source(call: &Arc<Call>, map: &Map) -> Result<Opened, Fault> {
    let file = map.file.as_ref().filter(|file| !names_own_context(call, file));
    let items =
        map.items.as_ref().filter(|items| !items.is_empty() || (file.is_none() && map.patterns().is_empty()));
    match (file, Some(map.patterns()).filter(|globs| !globs.is_empty()), items) {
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
        (None, Some(globs), None) => {
            let mut patterns = Vec::new();
            for glob in globs {
                let pattern = known_path(call, glob);
                let is_rooted = Path::new(&pattern).is_absolute() || pattern.starts_with('~');
                patterns.push(if is_rooted {
                    locate(call, &pattern).await?.to_string_lossy().into_owned()
                } else {
                    pattern
                });
            }
            Ok((Source::Glob { root: locate(call, ".").await?, patterns }, None, None))
        }
        (None, None, Some(items)) => Ok((Source::Items(items.clone()), None, None)),
        (None, None, None) => {
            if let Some(context) = piped(call).await?.or(call.agent.context.clone()) {
                let path = context.file(&call.supervisor.config.scratch)?.to_owned();
                return Ok((Source::File(path), Some("$CONTEXT".to_owned()), Some(context)));
            }
            let path = top_context(call).ok_or_else(|| {
                Fault::new("There is nothing to map over: this agent has no $CONTEXT")
                    .with_fix("Give `file`, `glob` or `items`.")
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
