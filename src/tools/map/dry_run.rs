//! `dry_run`: says what a map would read, send and cost.

use serde_json::json;

use super::prepare::PreparedMap;
use super::survey::{PIECE_ANSWER, RECORD_ANSWER};
use crate::agents::Scope;
use crate::base::fault::Fault;
use crate::base::threads::blocking;
use crate::base::tool_output::ToolOutput;
use crate::budget::Billing;
use crate::text::{ends, plural};

/// Of the first request's start, and of its end.
const SHOWN_BYTES: usize = 3000;
const SHOWN_SKIPS: usize = 20;

pub(super) async fn run(prepared: PreparedMap, scope: Scope) -> Result<ToolOutput, Fault> {
    let PreparedMap { plan, items, reading, unsearched, context: _context, .. } = prepared;
    let (counting, model) = (plan.clone(), &plan.task.model);
    let survey = blocking(move || counting.survey(items, &scope)).await?;
    let tokens = if plan.options.each && !plan.has_tools { RECORD_ANSWER } else { PIECE_ANSWER };
    let ([low, high], is_priced) = (survey.cost_range(model, tokens), model.billing() != Billing::Unpriced);
    let reading = reading.lock();
    let mut lines = vec![
        format!("Dry run: nothing was spent. Read as {}.", reading.formats()),
        format!(
            "{}, of which {} need an answer, in {} to {}.",
            plural(survey.rows as usize, plan.noun()),
            survey.unanswered,
            plural(survey.requests as usize, if plan.has_tools { "agent" } else { "request" }),
            model.name()
        ),
        match (is_priced, plan.has_tools) {
            (false, _) => format!("The model has no price. The input has about {} tokens.", survey.bytes / 4),
            (true, true) => format!(
                "Cost: over {low}. What children with tools cost depends on their work; sample projects it."
            ),
            (true, false) => format!(
                "Cost: {low} to {high}, for answers of {} to {} tokens{}. sample measures it.",
                tokens[0],
                tokens[1],
                if model.thinking == "off" { "" } else { ", and more for thinking" }
            ),
        },
    ];
    lines.extend(reading.notes(&unsearched));
    if !survey.skipped.is_empty() {
        let shown = &survey.skipped[..survey.skipped.len().min(SHOWN_SKIPS)];
        lines.push(format!("Skipped, {} in all:\n{}", survey.skipped.len(), shown.join("\n")));
    }
    lines.extend(survey.first_request.iter().map(|request| match ends(request, SHOWN_BYTES) {
        (start, end) if request.len() > 2 * SHOWN_BYTES => format!("The first request:\n{start}\n[…]\n{end}"),
        _ => format!("The first request:\n{request}"),
    }));
    let text = lines.join("\n");
    let structured = json!({
        "id": "", "status": "ok", "total": survey.rows, "ok": 0, "failed": 0, "skipped": survey.skipped.len(),
        "reused": survey.rows - survey.unanswered, "requests": survey.requests, "results_file": "", "answer": text,
        "cost_usd": 0, "cost_range_usd": is_priced.then_some([low, high]),
    });
    Ok(ToolOutput::new(text, structured))
}
