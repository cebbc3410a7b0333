//! Which tools a child gets. It never has more than its parent.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::host::ToolFacts;
use crate::base::record::Access;
use crate::base::settings::Settings;

const RECURSION: [&str; 3] = ["rlm_query", "rlm_map", "rlm_jobs"];
/// Pi leaves these off by default. They can do nothing that `bash` cannot.
pub const SEARCH: [&str; 3] = ["grep", "find", "ls"];
const WRITERS: [&str; 3] = ["bash", "edit", "write"];
/// These only reach other tools, and run inside the child's own session.
const RELAYS: [&str; 2] = ["codemode", "tool_search"];

#[derive(Debug, Default)]
pub struct ToolSet {
    pub access: Access,
    /// Whether it writes in a workspace of its own.
    pub isolated: bool,
    pub declared: Vec<String>,
    pub hidden: Vec<String>,
    /// Why it got less than was asked for.
    pub note: Option<String>,
    /// The parent's tools that the setting `childTools` would add.
    pub withheld: Vec<String>,
    pub requests: RequestLimits,
    /// The top agent's tools are whatever Pi says they are.
    everything: bool,
}

/// The bounds that shell commands have put on the requests and commands of all that they started.
#[derive(Debug, Clone, Default)]
pub struct RequestLimits {
    pub max_output: Option<usize>,
    pub command_timeout: Option<Duration>,
    /// One for each command that lowered the concurrency, outermost first.
    pub slots: Vec<Arc<Semaphore>>,
}

impl RequestLimits {
    /// These, with what `lower` allows less of than `own`.
    pub fn lowered(&self, own: &Settings, lower: &Settings) -> Self {
        let output = (lower.max_output < own.max_output).then_some(lower.max_output);
        let slots =
            (lower.concurrency < own.concurrency).then(|| Arc::new(Semaphore::new(lower.concurrency)));
        Self {
            max_output: self.max_output.into_iter().chain(output).min(),
            command_timeout: self
                .command_timeout
                .into_iter()
                .chain(lower.command_timeout.filter(|_| lower.command_timeout != own.command_timeout))
                .min(),
            slots: self.slots.iter().cloned().chain(slots).collect(),
        }
    }
}

/// Why no child can be kept in a workspace, if another extension's tool is the reason.
pub fn unconfinable(tools: &[ToolFacts]) -> Option<String> {
    let places = |name: &str| name == "read" || WRITERS.contains(&name);
    tools.iter().filter(|tool| places(&tool.name) && tool.callable && !tool.placeable).find_map(|tool| {
        let (owner, name) = (tool.owner.as_ref()?, &tool.name);
        Some(format!("the extension {owner} owns `{name}`, which cannot be confined to a workspace"))
    })
}

/// What a tool set is chosen from.
pub struct ToolSetInputs<'a> {
    pub asked: Option<Access>,
    /// The tools that its definition names. It gets no others.
    pub only: Option<&'a [String]>,
    pub tools: &'a [ToolFacts],
    pub settings: &'a Settings,
    pub has_pool: bool,
    /// Whether the child is above the deepest level.
    pub may_recurse: bool,
}

impl ToolSet {
    pub fn top() -> Self {
        Self { access: Access::Write, everything: true, ..Self::default() }
    }

    pub fn with_requests(self, requests: RequestLimits) -> Self {
        Self { requests, ..self }
    }

    /// Names the tools that were withheld, and the setting that gives them.
    pub fn about_withheld(&self) -> Option<String> {
        let names = self.withheld.iter().take(12).map(String::as_str).collect::<Vec<_>>().join(", ");
        let more = if self.withheld.len() > 12 { ", …" } else { "" };
        (!names.is_empty()).then(|| {
            format!(
                "Other extensions' tools act on the user's directory, so these are withheld from children: \
                 {names}{more}. The setting `childTools` gives them."
            )
        })
    }

    pub fn has(&self, tool: &str) -> bool {
        self.everything || self.declared.iter().chain(&self.hidden).any(|name| name == tool)
    }

    /// The tools of a child of this agent.
    pub fn for_child(&self, inputs: &ToolSetInputs<'_>) -> Self {
        let ToolSetInputs { asked, only, tools, settings, .. } = *inputs;
        let is_named =
            |name: &str| only.is_none_or(|names| names.iter().any(|named| named.eq_ignore_ascii_case(name)));
        let asked = match only {
            Some([]) => Some(Access::None),
            Some(_) if !WRITERS.into_iter().any(is_named) => {
                Some(asked.unwrap_or(Access::Read).min(Access::Read))
            }
            _ => asked,
        };
        if asked == Some(Access::None) {
            return Self::default();
        }
        let usable =
            |name: &str| self.has(name) && tools.iter().any(|tool| tool.name == name && tool.callable);
        let tool_obstacle = unconfinable(tools);
        let isolated = inputs.has_pool && tool_obstacle.is_none() && (self.everything || self.isolated);
        let obstacle = match &tool_obstacle {
            _ if self.access < Access::Write || !WRITERS.into_iter().any(usable) => {
                Some("its parent cannot write".to_owned())
            }
            _ if isolated || settings.unsafe_write => None,
            Some(reason) if inputs.has_pool => Some(reason.clone()),
            _ if settings.workspaces => {
                Some("this is no git or jj repository, so it could not get a workspace".to_owned())
            }
            _ => Some("RLM_JJ=0 turns workspaces off".to_owned()),
        };
        let access =
            if obstacle.is_none() && asked != Some(Access::Read) { Access::Write } else { Access::Read };
        let surprising =
            asked == Some(Access::Write) || (asked.is_none() && inputs.has_pool && tool_obstacle.is_some());
        let mut tool_set = Self {
            access,
            isolated: isolated && access == Access::Write,
            note: obstacle
                .filter(|_| surprising)
                .map(|obstacle| format!("The child was read-only, because {obstacle}.")),
            ..Self::default()
        };
        let listed = |name: &str| {
            let matches = |pattern: &String| {
                globset::Glob::new(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(name))
            };
            asked != Some(Access::Read) && settings.child_tools.iter().any(matches)
        };
        for tool in tools.iter().filter(|tool| is_named(&tool.name)) {
            let name = tool.name.as_str();
            let inherited = self.has(name) && tool.callable;
            let searches = SEARCH.contains(&name) && !tool.active;
            let given = match name {
                _ if RELAYS.contains(&name) => self.has(name) && tool.active,
                _ if RECURSION.contains(&name) => {
                    inherited && inputs.may_recurse && settings.children_recurse()
                }
                _ if searches => {
                    tool.callable && usable("bash") && (access == Access::Read || only.is_some())
                }
                "read" | "bash" | "grep" | "find" | "ls" | "rlm_read" => inherited,
                "edit" | "write" | "rlm_task" => inherited && access == Access::Write,
                "rlm_serve" => false,
                _ => {
                    let fits =
                        tool.read_only || listed(name) || (access == Access::Write && !tool_set.isolated);
                    if inherited && !fits {
                        tool_set.withheld.push(tool.name.clone());
                    }
                    inherited && fits
                }
            };
            if given {
                if tool.active || searches { &mut tool_set.declared } else { &mut tool_set.hidden }
                    .push(tool.name.clone());
            }
        }
        let lacking: Vec<_> =
            only.into_iter().flatten().filter(|name| !tool_set.has(name)).map(String::as_str).collect();
        if !lacking.is_empty() && tool_set.note.is_none() {
            tool_set.note = Some(format!(
                "Its definition names tools that it could not be given: {}.",
                lacking.join(", ")
            ));
        }
        let may_edit =
            only.is_none() && asked != Some(Access::Read) && self.access == Access::Write && inputs.has_pool;
        let edits = |name: &String| name == "edit" || name == "write" || listed(name);
        if may_edit && tool_obstacle.is_none() && !tool_set.declared.iter().any(edits) {
            let lack = tool_set
                .about_withheld()
                .map(|why| format!("The child had no `edit` or `write` tool. {why}"));
            tool_set.note = lack.or(tool_set.note);
        }
        tool_set
    }
}
