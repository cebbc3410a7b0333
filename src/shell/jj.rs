//! What a jj command does to its repository.
//!
//! [`Jj`] is one call, taken apart. Workspaces share everything but their working-copy change. A
//! child's changes descend from a private copy of the parent's files, so `@` and its ancestors are
//! the child's own, and any other name may be someone else's.

use super::Word;
use super::arguments::{Arguments, among};

const OTHER_VALUED: &str = "-R --repository --at-op --at-operation --color --config --config-file -m --message \
    -T --template --tool --author";
const REVISION_VALUED: &str = "-r --revision --revisions -f --from -t --to --into -c --changes-in -s --source \
    -b --branch -d --destination -o --onto -A --insert-after --after -B --insert-before --before";

pub(super) struct Jj<'a> {
    pub args: Arguments<'a>,
}

impl<'a> Jj<'a> {
    pub fn new(args: &'a [Word]) -> Self {
        Self { args: Arguments::scan(args, &format!("{OTHER_VALUED} {REVISION_VALUED}")) }
    }

    pub fn only_reads(&self) -> bool {
        let action = self.args.operand(1);
        match self.args.operand(0) {
            "log" | "show" | "diff" | "interdiff" | "status" | "st" | "evolog" | "obslog" | "root"
            | "version" | "help" => true,
            "" => self.args.has("--version -V --help -h"),
            "file" => among("show list annotate search", action),
            "op" | "operation" => among("log show diff", action),
            "bookmark" | "b" | "tag" | "sparse" => among("list l", action),
            "workspace" => among("list root", action),
            "config" => among("get g list l", action),
            "git" => action == "root" || (action == "remote" && self.args.operand(2) == "list"),
            _ => false,
        }
    }

    /// What to do instead, if the call changes what workspaces share.
    pub fn shared_change(&self) -> Option<&'static str> {
        let args = &self.args;
        if self.only_reads() || args.has("-h --help") {
            return None;
        }
        let revisions = match args.operand(0) {
            "undo" | "redo" | "op" | "operation" => {
                return Some(
                    "The operation log holds everyone's work. To take back your own edits, run `jj restore FILE`.",
                );
            }
            "workspace" if args.operand(1) == "update-stale" => return None,
            "bookmark" | "b" | "tag" | "git" | "gerrit" | "workspace" | "util" | "bisect" | "arrange" => {
                return Some("Leave this to the parent: your edits and changes go back to it as one change.");
            }
            "config" => return Some("Set it for one command: `jj --config NAME=VALUE COMMAND`."),
            "new" | "edit" | "describe" | "desc" | "abandon" | "duplicate" | "metaedit" | "parallelize" => {
                &args.operands[1..]
            }
            _ => &[],
        };
        // These only read their source.
        let read = if among("restore diffedit", args.operand(0)) { "-f --from" } else { "" };
        let named =
            args.options.iter().filter(|(name, _)| among(REVISION_VALUED, name) && !among(read, name));
        let own = named.filter_map(|(_, value)| *value).chain(revisions.iter().copied()).all(is_own);
        (!own || args.has("--ignore-immutable --at-op --at-operation")).then_some(
            "Edit and rewrite only your own changes, and name them `@`, `@-` and so on. To take a file from \
             another change, run `jj restore --from REV FILE`.",
        )
    }
}

fn is_own(revision: &str) -> bool {
    revision.trim_start_matches('=').trim_end_matches('-') == "@"
}
