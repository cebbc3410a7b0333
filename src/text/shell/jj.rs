//! What a jj command does to its repository.
//!
//! [`Jj`] is one call, taken apart. A workspace has a repository of its own, so only a call that
//! reaches beyond that one concerns anybody else.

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

    /// What to do instead, if the call changes something outside the workspace's own repository.
    pub fn shared_change(&self) -> Option<&'static str> {
        match (self.args.operand(0), self.args.operand(1)) {
            _ if self.only_reads() || self.args.has("-h --help") => None,
            ("git", "push") | ("gerrit", _) => {
                Some("Leave pushing to the parent: your edits and changes go back to it as one change.")
            }
            ("config", action) if action != "path" && self.args.has("--user") => {
                Some("Set it for one command: `jj --config NAME=VALUE COMMAND`.")
            }
            _ => None,
        }
    }
}
