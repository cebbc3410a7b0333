//! Which tools a child gets. It never has more than its parent.

use crate::host::ToolFacts;
use crate::record::Access;
use crate::settings::Settings;

const RECURSION: [&str; 3] = ["rlm_query", "rlm_map", "rlm_jobs"];
/// Pi leaves these off by default. They can do nothing that `read` or `bash` cannot.
pub(super) const SEARCH: [&str; 3] = ["grep", "find", "ls"];
const WRITERS: [&str; 3] = ["bash", "edit", "write"];
/// These only reach other tools, and run inside the child's own session.
const RELAYS: [&str; 2] = ["codemode", "tool_search"];

#[derive(Debug, Default)]
pub struct Loadout {
    pub access: Access,
    /// Whether it writes in a workspace of its own.
    pub isolated: bool,
    pub declared: Vec<String>,
    pub hidden: Vec<String>,
    /// Why it got less than was asked for.
    pub note: Option<String>,
    /// The top agent's tools are whatever Pi says they are.
    everything: bool,
}

/// What a loadout is chosen from.
pub struct Choice<'a> {
    pub asked: Option<Access>,
    pub tools: &'a [ToolFacts],
    pub settings: &'a Settings,
    pub has_pool: bool,
    /// Whether the child is above the deepest level.
    pub may_recurse: bool,
}

impl Loadout {
    pub fn top() -> Self {
        Self { access: Access::Write, everything: true, ..Self::default() }
    }

    pub fn has(&self, tool: &str) -> bool {
        self.everything || self.declared.iter().chain(&self.hidden).any(|name| name == tool)
    }

    /// The loadout of a child of this agent.
    pub fn for_child(&self, choice: &Choice<'_>) -> Self {
        let Choice { asked, tools, settings, .. } = *choice;
        if asked == Some(Access::None) {
            return Self::default();
        }
        let usable =
            |name: &str| self.has(name) && tools.iter().any(|tool| tool.name == name && tool.callable);
        let confined = |tool: &ToolFacts| tool.owner.is_none() || (tool.name != "bash" && tool.has_path);
        let loose = tools.iter().find(|tool| {
            (tool.name == "read" || WRITERS.contains(&tool.name.as_str())) && tool.callable && !confined(tool)
        });
        let isolated = choice.has_pool && loose.is_none() && (self.everything || self.isolated);
        let obstacle = match loose {
            _ if self.access < Access::Write || !WRITERS.into_iter().any(usable) => {
                Some("its parent cannot write".to_owned())
            }
            _ if isolated || settings.unsafe_write => None,
            Some(tool) if choice.has_pool => {
                let owner = tool.owner.as_deref().unwrap_or_default();
                Some(format!(
                    "the extension {owner} owns `{}`, which cannot be confined to a workspace",
                    tool.name
                ))
            }
            _ if settings.workspaces => {
                Some("this is no git or jj repository, so it could not get a workspace".to_owned())
            }
            _ => Some("RLM_JJ=0 turns workspaces off".to_owned()),
        };
        let access =
            if obstacle.is_none() && asked != Some(Access::Read) { Access::Write } else { Access::Read };
        let surprising =
            asked == Some(Access::Write) || (asked.is_none() && choice.has_pool && loose.is_some());
        let mut loadout = Self {
            access,
            isolated: isolated && access == Access::Write,
            note: obstacle
                .filter(|_| surprising)
                .map(|obstacle| format!("The child was read-only, because {obstacle}.")),
            ..Self::default()
        };
        let reads = usable("read") || usable("bash");
        let listed = |name: &str| {
            let matches = |pattern: &String| {
                globset::Glob::new(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(name))
            };
            asked != Some(Access::Read) && settings.child_tools.iter().any(matches)
        };
        for tool in tools {
            let name = tool.name.as_str();
            let inherited = self.has(name) && tool.callable;
            let searches = SEARCH.contains(&name) && !tool.active;
            let given = match name {
                _ if RELAYS.contains(&name) => self.has(name) && tool.active,
                _ if RECURSION.contains(&name) => {
                    inherited && choice.may_recurse && settings.children_recurse()
                }
                _ if searches => tool.callable && reads && access == Access::Read,
                "read" | "bash" | "grep" | "find" | "ls" | "rlm_read" => inherited,
                "edit" | "write" | "rlm_task" => inherited && access == Access::Write,
                "rlm_serve" => false,
                _ => {
                    inherited
                        && (tool.read_only || listed(name) || (access == Access::Write && !loadout.isolated))
                }
            };
            if given {
                if tool.active || searches { &mut loadout.declared } else { &mut loadout.hidden }
                    .push(tool.name.clone());
            }
        }
        loadout
    }
}
