//! Keeps the TypeScript declarations of the values that cross the addon equal to their Rust types.

use ts_rs::{Config, TS};

use crate::agents;
use crate::base::{ids, money, settings, tool_output};
use crate::budget;
use crate::tools::builtin::{output, placement, rules};
use crate::ui::view;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/extensions/host/protocol.d.ts");

macro_rules! declarations {
    ($($type:ty),* $(,)?) => {{
        let config = Config::new().with_large_int("number");
        [$(format!("{}export {}\n", <$type>::docs().unwrap_or_default(), <$type>::decl(&config))),*].join("\n")
    }};
}

#[test]
fn the_declarations_are_current() {
    let types = declarations![
        ids::ChildId,
        ids::EntryId,
        money::Usd,
        settings::Sources,
        budget::Rates,
        budget::PriceSources,
        budget::Model,
        budget::Request,
        budget::Cost,
        budget::Usage,
        agents::Command,
        agents::Setup,
        agents::Stop,
        agents::Reply,
        agents::Caller,
        agents::CheckRun,
        agents::DefinitionFile,
        agents::ToolCallEnd,
        crate::base::record::Status,
        view::TurnCall,
        agents::ToolFacts,
        tool_output::ToolOutput,
        agents::Session,
        super::Needs,
        agents::CacheMarks,
        agents::Permit,
        agents::Settlement,
        agents::Sequel,
        budget::Response,
        agents::ModelUsage,
        placement::ToolUse,
        rules::CommandCall,
        placement::Placement,
        output::ShellOutput,
        view::Tone,
        view::Span,
        view::Line,
        view::CallView,
        view::UserSpend,
        view::Setting,
        view::Move,
        view::Action,
        view::Subject,
        view::Page,
    ];
    let head = "// Generated from the Rust types by `npm run declare`.\n\nexport type JsonValue = unknown;\n";
    let current = format!("{head}\n{types}").replace(" \n", "\n");
    if std::env::var_os("DECLARE").is_some() {
        std::fs::write(FILE, &current).unwrap();
    }
    assert!(
        std::fs::read_to_string(FILE).unwrap() == current,
        "protocol.d.ts is stale: run `npm run declare`"
    );
}
