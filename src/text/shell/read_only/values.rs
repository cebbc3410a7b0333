//! Knows which expansions can give only numbers, or only ids of commits.
//!
//! The shell evaluates the text of a variable in arithmetic, and `a[$(rm f)]` is valid there. An
//! unquoted expansion can also become an option. Neither can happen with a value of a known [`Kind`].

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

use super::options::Allowed;
use super::{DATE, is_setting, may_multiply};
use crate::text::regex;
use crate::text::shell::arguments::among;
use crate::text::shell::grammar::closing;
use crate::text::shell::word::is_name_char;
use crate::text::shell::{Command, Line, Output, RedirectKind, Word, parse};

/// Deeper substitutions count as unknown. Each level parses its text again.
const MAX_DEPTH: usize = 4;

static ASSIGNED: LazyLock<Regex> = LazyLock::new(|| regex(r"([a-z][a-z0-9_]*)\s*=[^=]"));
static WHOLE_NUMBERS: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^(?:[-0-9 ]*|\{-?[0-9]+(?:\.\.-?[0-9]+){1,2}\})$"));
static DIGITS_OF_A_DATE: LazyLock<Regex> = LazyLock::new(|| regex(r"^\+(?:%-?[sYymdHMSjNuV])+$"));

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Numbers,
    Commits,
    Unknown,
}

/// The kind of each variable that a line sets.
pub(super) struct Values<'a>(HashMap<&'a str, Kind>);

impl<'a> Values<'a> {
    pub fn of(line: &'a Line) -> Self {
        let counters = line.arithmetic.iter().flat_map(|text| ASSIGNED.captures_iter(text));
        let names = counters.filter_map(|found| Some(found.get(1)?.as_str()));
        let names = names.chain(line.variables.iter().map(|(name, _)| name.as_str()));
        // The shell itself sets `_`.
        let names = names.filter(|name| !is_setting(name) && *name != "_");
        let mut values = Self(names.map(|name| (name, Kind::Numbers)).collect());
        // Assignments may run in any order, so each is looked at again until no kind changes.
        for _ in 0..2 * MAX_DEPTH {
            let mut changed = false;
            for (name, value) in &line.variables {
                let kind = values.kind(value);
                if let Some(known) = values.0.get_mut(name.as_str()).filter(|known| **known < kind) {
                    (*known, changed) = (kind, true);
                }
            }
            if !changed {
                return values;
            }
        }
        Self(HashMap::new())
    }

    pub fn kind(&self, word: &Word) -> Kind {
        self.of_word(word, 0)
    }

    /// Whether the word is numbers or commits, such as `$n`, `$base..HEAD` or `$commit:README.md`.
    pub fn is_revision(&self, word: &Word) -> bool {
        let (expansion, rest) = word.text.split_at(word.leading_expansion);
        let is_suffix = rest.starts_with(['.', '^', '~', ':'])
            && rest.chars().all(|char| is_name_char(char) || ".^~:/-!".contains(char));
        (rest.is_empty() || is_suffix) && self.of_expansion(expansion, 0) < Kind::Unknown
    }

    /// Refuses arithmetic unless it has only numbers, operators and what is known to give numbers.
    pub fn check_arithmetic(&self, text: &str) -> Result<(), String> {
        let refusal = |part: &str| {
            format!(
                "`{part}` in `{text}` is not known to be a whole number (set a lower-case variable in the same \
                 line from digits, arithmetic, `$(wc -l < FILE)` or `$(… | tr -dc 0-9)`, or use awk, bc or expr)"
            )
        };
        let bare = text.strip_prefix('$').unwrap_or(text);
        let inner = bare.strip_prefix("((").and_then(|rest| rest.strip_suffix("))"));
        let (mut rest, mut open, mut after_name) = (inner.ok_or_else(|| refusal(text))?, 0, false);
        while let Some(first) = rest.chars().next() {
            let name_end = |from: usize, also: &str| {
                rest[from..]
                    .find(|char| !is_name_char(char) && !also.contains(char))
                    .map_or(rest.len(), |at| from + at)
            };
            let length = match first {
                // Nested arithmetic is checked as part of this text.
                '$' if rest.starts_with("$((") => 1,
                '$' if rest.starts_with("$(") => closing(rest, "$(", ')').map_or(rest.len(), |at| at + 1),
                '$' if rest.starts_with("${") => closing(rest, "${", '}').map_or(rest.len(), |at| at + 1),
                '$' => name_end(1, ""),
                '0'..='9' => name_end(0, "#"),
                _ => name_end(0, "").max(first.len_utf8()),
            };
            let (token, after) = rest.split_at(length);
            open += i32::from(first == '(') - i32::from(first == ')');
            // A name and an expansion side by side would spell another name.
            let is_known = match first {
                '$' if rest.starts_with("$((") => !after_name,
                '$' => !after_name && self.of_expansion(token, 0) == Kind::Numbers,
                '0'..='9' => true,
                _ if is_name_char(first) => self.0.get(token) == Some(&Kind::Numbers),
                _ => "+-*/%()<>=!&|^~?:,; \t\n".contains(first) && open >= 0,
            };
            if !is_known || (token.ends_with([')', '}']) && after.starts_with(is_name_char)) {
                return Err(refusal(token));
            }
            (rest, after_name) = (after, is_name_char(first) && !first.is_ascii_digit());
        }
        Ok(())
    }

    fn of_word(&self, word: &Word, depth: usize) -> Kind {
        match word.dynamic {
            true if word.leading_expansion == word.text.len() => self.of_expansion(&word.text, depth),
            false if WHOLE_NUMBERS.is_match(&word.text) => Kind::Numbers,
            _ => Kind::Unknown,
        }
    }

    fn of_expansion(&self, text: &str, depth: usize) -> Kind {
        let within = |open: &str, close: &str| text.strip_prefix(open)?.strip_suffix(close);
        // Each piece of arithmetic in the line is checked on its own.
        if text.starts_with("$((") || within("${#", "}").is_some_and(|name| name.chars().all(is_name_char)) {
            return Kind::Numbers;
        }
        match within("$(", ")") {
            Some(script) if depth < MAX_DEPTH => self.of_script(script, depth + 1),
            _ => {
                let name = within("${", "}").or(text.strip_prefix('$'));
                name.and_then(|name| self.0.get(name).copied()).unwrap_or(Kind::Unknown)
            }
        }
    }

    fn of_script(&self, script: &str, depth: usize) -> Kind {
        let line = parse(script);
        // An error message that reached the output could hold any text.
        let keeps_errors_out = line.commands.iter().flat_map(|command| &command.redirects).all(|redirect| {
            matches!(redirect.kind, RedirectKind::Read | RedirectKind::Text)
                || redirect.target.text == "/dev/null"
        });
        let shown =
            line.commands.iter().filter(|command| matches!(command.stdout, Output::Terminal | Output::File));
        let kind = shown.map(|command| self.of_output(command, depth).unwrap_or(Kind::Unknown)).max();
        // What `>(…)` prints is part of the output too.
        kind.filter(|_| keeps_errors_out && !line.has_errors && !script.contains(">("))
            .unwrap_or(Kind::Unknown)
    }

    fn of_output(&self, command: &Command, depth: usize) -> Option<Kind> {
        let args = command.args();
        let read = |flags, valued| Allowed { flags, valued }.anywhere(args).ok();
        let is_number = |word: &Word| self.of_word(word, depth) == Kind::Numbers;
        let gives_numbers = match command.program.as_str() {
            "wc" => read("-c -l -m -w -L", "")?.operands.is_empty(),
            "grep" => {
                let options = read("-c -i -v -w -x -E -F", "")?;
                options.has("-c") && options.operands.len() <= 2 && !args.iter().any(may_multiply)
            }
            "tr" => {
                matches!(
                    &command.text()[..],
                    "tr -dc 0-9" | "tr -cd 0-9" | "tr -dc [:digit:]" | "tr -cd [:digit:]"
                ) && args.len() == 2
                    && !args.iter().any(|word| word.glob)
            }
            "date" => {
                matches!(DATE.anywhere(args).ok()?.operands[..], [format] if DIGITS_OF_A_DATE.is_match(&format.text))
            }
            "seq" | "echo" => args.iter().all(is_number),
            "expr" => {
                args.iter().all(|word| is_number(word) || (!word.glob && among("+ * / % ( )", &word.text)))
                    && args.len() > 1
            }
            "git" => return of_git(args),
            _ => false,
        };
        gives_numbers.then_some(Kind::Numbers)
    }
}

fn of_git(args: &[Word]) -> Option<Kind> {
    let (subcommand, args) = args.split_first()?;
    let flags = "-1 --all --count --first-parent --format=%H --format=%h --merges --no-merges --reverse --short --verify";
    let options = Allowed { flags, valued: "-n --max-count --max-parents" }.anywhere(args).ok()?;
    // `rev-parse` repeats a word that it does not know.
    let is_name =
        |word: &Word| !word.dynamic && !word.glob && !word.text.contains([' ', '\t', '\n', '*', '?', '[']);
    match subcommand.text.as_str() {
        "rev-list" if options.has("--format=%H --format=%h") => None,
        "rev-list" if options.has("--count") => Some(Kind::Numbers),
        "rev-list" | "merge-base" => Some(Kind::Commits),
        "log" => options.has("--format=%H --format=%h").then_some(Kind::Commits),
        "rev-parse" => {
            let is_plain = options.given.iter().all(|(name, _)| among("--short --verify", name));
            (is_plain && !options.ended && args.iter().all(is_name)).then_some(Kind::Commits)
        }
        _ => None,
    }
}
