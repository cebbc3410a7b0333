//! `rlm_read`: the outline of a file or directory, or the source of one symbol.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::Call;
use super::files::{known_path, may_read, readable};
use super::hooks::{Origin, apply_hooks_to_part};
use crate::base::fault::Fault;
use crate::base::threads::blocking;
use crate::base::tool_output::ToolOutput;
use crate::text::outline;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Read {
    path: String,
    symbol: Option<String>,
}

pub async fn run(call: &Arc<Call>, Read { path, symbol }: Read) -> Result<ToolOutput, Fault> {
    let real = readable(call, &path).await?;
    let runtime = tokio::runtime::Handle::current();
    let (gated, origin) = (call.clone(), Origin::File(known_path(call, &path)));
    let gate = Box::new(move |file: &str| {
        let verdict = runtime.block_on(gated.scope.within(may_read(&gated, file)));
        verdict.map_err(Fault::from).flatten().map_err(|fault| fault.to_string())
    });
    let text = blocking(move || outline::read_gated(&real, &path, symbol.as_deref(), gate)).await?;
    let text = apply_hooks_to_part(call, &origin, 1, &text).await?;
    Ok(ToolOutput::new(&text, json!({ "text": text })))
}
