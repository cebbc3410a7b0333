//! What a git command does to its repository.
//!
//! [`Git`] is one call, taken apart. A workspace has a repository of its own, so only a call that
//! reaches beyond that one concerns anybody else.

use super::Word;
use super::arguments::{Arguments, among};

const HISTORY: &str = "annotate blame cat-file check-attr check-ignore cherry count-objects describe diff \
    diff-files diff-index diff-tree for-each-ref grep log ls-files ls-tree merge-base name-rev range-diff \
    rev-list rev-parse shortlog show show-branch show-ref status version whatchanged";

/// The options of `git branch` and `git tag` that make their operands filters.
const FILTERS: &str = "-l --list --contains --no-contains --merged --no-merged --points-at";
const LISTING: &str = "-a --all -r --remotes -v --verbose -i --ignore-case -n --show-current --sort --format \
    --color --no-color --column --no-column --abbrev --no-abbrev --omit-empty";

pub(super) struct Git<'a> {
    pub global: Arguments<'a>,
    pub subcommand: &'a str,
    /// The words after the subcommand.
    pub rest: &'a [Word],
}

impl<'a> Git<'a> {
    pub fn new(args: &'a [Word]) -> Self {
        let (global, rest) = Arguments::leading(args, "-C -c --git-dir --work-tree --namespace --config-env");
        let subcommand = rest.first().map_or("", |word| &word.text);
        Self { global, subcommand, rest: rest.get(1..).unwrap_or_default() }
    }

    /// Whether the subcommand reads whatever its operands are.
    pub fn is_history(&self) -> bool {
        among(HISTORY, self.subcommand)
    }

    pub fn only_reads(&self) -> bool {
        let args = Arguments::scan(self.rest, "--sort --format --file --type --default");
        let action = args.operand(0);
        let only = |allowed: &[&str]| {
            let known = |name: &str| allowed.iter().any(|list| among(list, name));
            args.options.iter().all(|(name, _)| known(name) || name[1..].parse::<u8>().is_ok())
        };
        match self.subcommand {
            "" => true,
            "branch" | "tag" => only(&[FILTERS, LISTING]) && (args.operands.is_empty() || args.has(FILTERS)),
            "config" => {
                let queries = "-l --list --get --get-all --get-regexp --get-urlmatch";
                let forms = "--global --local --system --file --show-origin --show-scope --name-only --type \
                    --bool --int --default --all -z";
                let one_key = args.operands.len() == 1 && action.contains('.');
                only(&[queries, forms]) && (args.has(queries) || among("get list", action) || one_key)
            }
            "stash" => self.rest.first().is_some_and(|action| among("list show", &action.text)),
            "worktree" => action == "list",
            "remote" => action.is_empty() || action == "get-url",
            "reflog" => !among("expire delete drop write", action),
            "notes" => only(&[]) && (action.is_empty() || among("list show", action)),
            "submodule" => action.is_empty() || among("status summary", action),
            "symbolic-ref" => only(&["--short -q --quiet"]) && args.operands.len() == 1,
            _ => self.is_history(),
        }
    }

    /// What to do instead, if the call changes something outside the workspace's own repository.
    pub fn shared_change(&self) -> Option<&'static str> {
        let args = Arguments::scan(self.rest, "");
        match self.subcommand {
            _ if self.only_reads() || matches!(self.rest, [only] if among("-h --help", &only.text)) => None,
            "push" | "send-pack" => {
                Some("Leave pushing to the parent: your edits and commits go back to it as one change.")
            }
            "config" if args.has("--global --system") => {
                Some("Set it for this repository, without that option.")
            }
            _ => None,
        }
    }
}
