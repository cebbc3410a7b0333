//! Decides from a command line whether its output may be reduced, and by which rules.
//!
//! A [`RuleChoice`] exists only if nothing that reaches the model was asked for as data. The table in
//! `rules/commands.toml` says which commands print data and which tools the others run.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::pattern::{Patterns, TrimmedLine};
use super::rules::{Candidate, Rules};
use super::select::RunFacts;
use crate::text::shell::{self, Command, Output};

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    toml::from_str(include_str!("rules/commands.toml")).expect("the built-in table is valid")
});

/// Its fields are explained in `rules/commands.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    launchers: Names,
    with_subcommands: Names,
    valued_options: Names,
    data: Names,
    data_options: Names,
    data_forms: Patterns,
    incidental: Names,
    interpreters: Names,
    tool: Vec<Tool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Tool {
    commands: Names,
    forms: Patterns,
    rules: Names,
    may_run: Names,
}

/// Separated by white space. `git/diff` stands for a program with its subcommand.
#[derive(Default, Deserialize)]
struct Names(String);

impl Names {
    fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split_ascii_whitespace()
    }

    fn has(&self, word: &str) -> bool {
        self.iter().any(|name| name == word)
    }

    /// How many of `words` the first name that fits them covers.
    fn leading(&self, words: &[&str]) -> Option<usize> {
        let program = *words.first()?;
        self.iter().find_map(|name| match name.strip_prefix(program)? {
            "" => Some(1),
            rest => (rest.strip_prefix('/')? == *words.get(1)?).then_some(2),
        })
    }
}

pub struct RuleChoice {
    pub rules: Vec<Candidate>,
    /// The model wrote the very code that prints, so it wants all that a result can hold.
    printed: bool,
}

impl RuleChoice {
    pub fn of(line: &str) -> Option<Self> {
        let table = &*TABLE;
        let (mut names, mut runs_program, mut runs_inline, mut runs_unknown) =
            (BTreeMap::new(), false, false, false);
        for command in &shell::parse(line).commands {
            let words = table.invocation(command);
            let shown = command.stdout == Output::Terminal;
            if shown && table.prints_data(&words) {
                return None;
            }
            if table.is_inline(&words) {
                runs_inline |= shown;
            } else if command.stdout != Output::Substitution && !table.is_incidental(&words) {
                runs_program = true;
                let tool = table
                    .tool
                    .iter()
                    .find(|tool| tool.commands.leading(&words).is_some() || fits(&tool.forms, &words));
                runs_unknown |=
                    command.stdout != Output::File && tool.is_none_or(|tool| tool.rules.0.is_empty());
                if let Some(tool) = tool {
                    tool.may_run.iter().for_each(|name| _ = names.entry(name).or_insert(false));
                    names.extend(tool.rules.iter().map(|name| (name, true)));
                }
            }
        }
        let is_mixed = runs_unknown || runs_inline;
        let candidate =
            |(name, named): (_, bool)| Candidate { rules: Rules::named(name), confirmed: named && !is_mixed };
        Some(Self {
            rules: names.into_iter().map(candidate).collect(),
            printed: runs_inline || !runs_program,
        })
    }

    pub fn applies(&self, run: RunFacts) -> bool {
        run.overflows || !self.printed
    }
}

impl Table {
    /// The tool's name, its subcommand if any, then the other arguments, with launchers taken off.
    fn invocation<'a>(&self, command: &'a Command) -> Vec<&'a str> {
        let mut words: Vec<_> = command.words.iter().map(|word| word.text.as_str()).collect();
        while let Some(program) = words.first_mut() {
            *program = tool_name(program);
            if matches!(*program, "python" | "py") {
                let options = &words[1..][..self.count_options(&words[1..])];
                if let Some(at) = options.iter().position(|option| *option == "-m") {
                    words.drain(..at + 2);
                    continue;
                }
            } else if self.with_subcommands.has(program) {
                // `git -C dir log` becomes `git log -C dir`.
                let options = self.count_options(&words[1..]);
                if options + 1 < words.len() {
                    words[1..options + 2].rotate_right(1);
                }
            }
            match self.launchers.leading(&words) {
                Some(length) if length + self.count_options(&words[length..]) < words.len() => {
                    words.drain(..length + self.count_options(&words[length..]));
                }
                _ => break,
            }
        }
        words
    }

    fn count_options(&self, args: &[&str]) -> usize {
        let mut at = 0;
        while let Some(option) = args.get(at).filter(|word| word.starts_with(['-', '+'])) {
            at += 1 + usize::from(self.valued_options.has(option));
        }
        at.min(args.len())
    }

    fn prints_data(&self, words: &[&str]) -> bool {
        self.data.leading(words).is_some()
            || words.iter().any(|word| word.starts_with('-') && self.data_options.has(word))
            || fits(&self.data_forms, words)
    }

    /// An interpreter whose code is on the command line or its input.
    fn is_inline(&self, words: &[&str]) -> bool {
        let [program, args @ ..] = words else { return false };
        let options = &args[..self.count_options(args)];
        self.interpreters.has(program)
            && (args.is_empty()
                || options.iter().any(|word| matches!(*word, "-" | "-c" | "-e" | "-p" | "--eval")))
    }

    fn is_incidental(&self, words: &[&str]) -> bool {
        words.is_empty()
            || self.incidental.leading(words).is_some()
            || self.data.leading(words).is_some()
            || matches!(words, ["bash" | "sh" | "zsh", "-c" | "-lc", ..])
    }
}

fn fits(forms: &Patterns, words: &[&str]) -> bool {
    !forms.is_empty() && TrimmedLine::new(&words.join(" ")).is_some_and(|line| forms.fit(&line))
}

/// `./node_modules/.bin/jest`, `jest@29` and `jest.js` are `jest`; `python3.12` is `python`.
fn tool_name(program: &str) -> &str {
    let name = program.rsplit(['/', '\\']).next().unwrap_or(program);
    let name = name.split('@').next().unwrap_or(name);
    let name = [".js", ".cmd", ".exe"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
    let unversioned = name.trim_end_matches(|char: char| char.is_ascii_digit() || matches!(char, '-' | '.'));
    if unversioned.is_empty() { name } else { unversioned }
}

#[cfg(test)]
#[test]
fn the_table_names_only_built_in_rules() {
    let names: Vec<_> =
        TABLE.tool.iter().flat_map(|tool| tool.rules.iter().chain(tool.may_run.iter())).collect();
    assert!(names.iter().all(|name| std::panic::catch_unwind(|| Rules::named(name)).is_ok()));
}
