//! What a parsed line holds.
//!
//! A [`Line`] is flat: nesting survives only as each [`Command`]'s [`Output`] and subshells.

use super::Word;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Line {
    /// In the order of running. A command that `bash -c`, `eval`, `xargs` or `find -exec` starts
    /// follows the command that starts it.
    pub commands: Vec<Command>,
    /// Variables set outside any command, by `x=1` or by a `for` loop, once for each value.
    pub variables: Vec<(String, Word)>,
    /// Each `$((…))`, and the `((…))` of each `for` loop, as typed.
    pub arithmetic: Vec<String>,
    /// The first other construct that can run code of its own making: `(( ))`, `[[ ]]`, a function
    /// definition, `${x@P}` and their like.
    pub computed: Option<String>,
    /// Part of the line was not understood, so `commands` may be incomplete.
    pub has_errors: bool,
}

/// One program with its arguments.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Command {
    /// The base name of the first word; empty when there are only redirects.
    pub program: String,
    /// The program as typed, then its arguments.
    pub words: Vec<Word>,
    /// What stood before the program: `VAR=x`, and `sudo`, `env` or `timeout` with their options.
    pub prefix: Vec<Word>,
    /// Its own redirects and those of the groups around it, outermost first.
    pub redirects: Vec<Redirect>,
    pub stdout: Output,
    /// Identifies the subshells around it, outermost first. A `cd` ends with its subshell.
    pub subshells: Vec<usize>,
}

impl Command {
    pub fn args(&self) -> &[Word] {
        self.words.get(1..).unwrap_or_default()
    }

    /// The prefix, then the words.
    pub(super) fn all_words(&self) -> Vec<Word> {
        [&self.prefix[..], &self.words].concat()
    }

    /// The words without their quotes, for messages.
    pub fn text(&self) -> String {
        Word::join(&self.words)
    }
}

/// Where a command's standard output goes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Output {
    #[default]
    Terminal,
    Pipe,
    File,
    Substitution,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Redirect {
    pub kind: RedirectKind,
    /// The number before the operator, as in `2>`.
    pub descriptor: Option<u32>,
    /// A path, a descriptor, or the text of a here-document.
    pub target: Word,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RedirectKind {
    /// `< file`
    Read,
    /// `> file`, `>> file`, `&> file`
    Write,
    /// `2>&1`, `>&-`
    Duplicate,
    /// `<<END`, `<<< text`
    Text,
}

impl Redirect {
    pub(super) fn output(&self) -> Option<Output> {
        match (self.kind, self.descriptor.unwrap_or(1), self.target.text.as_str()) {
            (RedirectKind::Write, 1, "/dev/stdout") => None,
            (RedirectKind::Write, 1, "/dev/stderr" | "/dev/tty") | (RedirectKind::Duplicate, 1, "2") => {
                Some(Output::Terminal)
            }
            (RedirectKind::Write, 1, _) => Some(Output::File),
            _ => None,
        }
    }
}
