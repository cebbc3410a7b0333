//! What a git command does to its repository.
//!
//! [`Git`] is one call, taken apart. A worktree has its own files, index and `HEAD`; branches, tags,
//! the stash, remotes and configuration belong to every worktree at once.

use std::path::Path;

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

    /// What to do instead, if the call changes what worktrees share. It runs in `directory`.
    pub fn shared_change(&self, directory: &Path) -> Option<&'static str> {
        const STAY: &str = "Stay on your detached HEAD: your edits and commits go back to the parent as one \
            change. To take a file from another revision, run `git restore --source REV -- FILE`.";
        let args = Arguments::scan(self.rest, "--onto -s --strategy -X -x --exec");
        let asks_for_help = matches!(self.rest, [only] if among("-h --help", &only.text));
        if self.only_reads() || asks_for_help {
            return None;
        }
        let creates = args.has("-b -B -c -C --create --force-create --orphan -t --track");
        let detaches = args.has("-d --detach");
        match self.subcommand {
            "stash" => Some(
                "To set edits aside, run `git diff > FILE` and `git apply -R FILE`, or commit them. To see a \
                 file without them, run `git show HEAD:FILE`.",
            ),
            "remote" if args.operand(0) == "show" => None,
            "submodule" if args.operand(0) == "foreach" => None,
            "push" | "pull" | "fetch" | "remote" | "send-pack" => {
                Some("Leave remotes to the parent: your edits and commits go back to it as one change.")
            }
            "checkout" => {
                let target = args.operand(0);
                let files = self.rest.iter().rev().skip(1).any(|word| word.text == "--")
                    || args.has("-p --patch --ours --theirs")
                    || args.operands.len() != 1
                    || target.contains('*')
                    || directory.join(target).is_file()
                    // git prefers a branch to a directory of the same name, and no branch is named so.
                    || target.starts_with('.')
                    || target.ends_with('/');
                (creates || !(files || detaches || is_commit(target))).then_some(STAY)
            }
            "switch" => (creates || !detaches).then_some(STAY),
            "rebase" => {
                let checks_out = args.operands.get(1).is_some_and(|branch| !is_commit(branch));
                (checks_out || args.has("--update-refs")).then_some(STAY)
            }
            "branch" | "tag" | "update-ref" | "symbolic-ref" | "replace" | "notes" | "filter-branch"
            | "filter-repo" | "fast-import" => Some(STAY),
            "config" => Some("Set it for one command: `git -c NAME=VALUE COMMAND`."),
            "worktree" | "gc" | "prune" | "repack" | "pack-refs" | "maintenance" | "reflog" | "submodule"
            | "sparse-checkout" => {
                Some("Work with the files that you have, and say in your answer if this is needed.")
            }
            _ => None,
        }
    }
}

/// Whether a revision cannot be the name of a branch, so that checking it out detaches.
fn is_commit(revision: &str) -> bool {
    let is_hash = revision.len() >= 7 && revision.chars().all(|char| char.is_ascii_hexdigit());
    is_hash || revision == "HEAD" || revision.contains(['~', '^'])
}
