//! One command of a `deny` or `ask` pattern, and whether a real command fits it.
//!
//! A [`Pattern`] keeps options apart from operands, because the same command can be typed with its
//! options in any order and place, while the order of operands carries meaning.

use super::arguments::{among, is_option};
use super::git::Git;
use super::wrappers::wraps;
use super::{Command, Word};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    No,
    /// It depends on a value that is known only when the line runs.
    Maybe,
    Yes,
}

#[derive(Debug, Clone)]
pub(super) struct Pattern {
    program: String,
    options: Vec<String>,
    operands: Vec<String>,
}

impl Pattern {
    pub fn new(command: &Command) -> Option<Self> {
        let mut words = command.prefix.iter().chain(&command.words);
        let program = name(words.next()?).to_owned();
        let (options, operands) = words.map(|word| word.text.clone()).partition(|text| is_option(text));
        Some(Self { program, options, operands })
    }

    pub fn fit(&self, command: &Command) -> Fit {
        let words = command.all_words();
        let starts = (0..words.len())
            .filter(|&at| at == command.prefix.len() || (at < command.prefix.len() && wraps(&words[at])));
        starts.map(|at| self.fit_words(&words[at], &words[at + 1..])).max().unwrap_or(Fit::No)
    }

    /// Whether the program and the operands all occur in text that could not be parsed.
    pub fn occurs_in(&self, text: &str) -> bool {
        let mut tokens = text.split(|char: char| char.is_whitespace() || "'\"`;|&()".contains(char));
        tokens.any(|token| wildcard(&self.program, name(&Word::literal(token))))
            && self.options.iter().all(|option| text.contains(option.trim_end_matches('*')))
            && self.operands.iter().all(|operand| operand == "*" || tokens.any(|token| same(operand, token)))
    }

    fn fit_words(&self, program: &Word, args: &[Word]) -> Fit {
        let program_fit = if wildcard(&self.program, name(program)) {
            Fit::Yes
        } else if program.dynamic && name(program).contains(['$', '`', ')']) && !wraps(program) {
            Fit::Maybe
        } else {
            return Fit::No;
        };
        if program_fit == Fit::Maybe && args.is_empty() {
            return Fit::Maybe;
        }
        let end = args.iter().position(|word| word.text == "--").unwrap_or(args.len());
        if !self.options.iter().all(|option| option == "--" || self.has_option(option, &args[..end])) {
            return Fit::No;
        }
        program_fit.min(self.fit_operands(args))
    }

    fn fit_operands(&self, args: &[Word]) -> Fit {
        let follow = |operands: &[String], args: &[Word]| {
            let mut args = args.iter();
            operands.iter().all(|operand| operand == "*" || args.any(|arg| same(operand, &arg.text)))
        };
        let is_subcommand =
            |text: &str| text.starts_with(char::is_alphabetic) && !text.contains(['.', '/', '=']);
        let Some((first, others)) = self.operands.split_first().filter(|(first, _)| is_subcommand(first))
        else {
            return if follow(&self.operands, args) { Fit::Yes } else { Fit::No };
        };
        // The subcommand is the first operand, but a word after an option may be that option's value.
        let last = if self.program == "git" { args.len() - Git::new(args).rest.len() } else { args.len() };
        let (mut best, mut may_be_value) = (Fit::No, false);
        for (at, arg) in args[..last].iter().enumerate() {
            if is_option(&arg.text) || arg.text.starts_with('+') {
                may_be_value = arg.text.starts_with('-') && !arg.text.contains('=');
                continue;
            }
            if follow(others, &args[at + 1..]) {
                if same(first, &arg.text) || wildcard(first, name(arg)) {
                    return Fit::Yes;
                }
                if arg.dynamic && !may_be_value && !arg.text.contains('/') {
                    best = Fit::Maybe;
                }
            }
            if !std::mem::take(&mut may_be_value) && !wraps(arg) {
                break;
            }
        }
        best
    }

    fn has_option(&self, option: &str, args: &[Word]) -> bool {
        let texts = || args.iter().map(|arg| arg.text.as_str()).filter(|text| is_option(text));
        let spelled = |text: &str| wildcard(option, text) || text.split('=').next() == Some(option);
        let given: String = texts().filter_map(|text| self.letters(text)).collect();
        texts().any(spelled)
            || self.letters(option).is_some_and(|it| it.len() <= 4 && it.chars().all(|c| given.contains(c)))
    }

    /// The letters of a cluster of short options, or the letter that a long option is known to have.
    fn letters(&self, option: &str) -> Option<String> {
        let letters = match (self.program.as_str(), option) {
            ("find", _) => return None,
            (program, "--force") if among("git rm cp mv ln", program) => "f",
            ("rm" | "cp", "--recursive") => "r",
            _ => {
                option.get(1..).filter(|letters| letters.chars().all(|char| char.is_ascii_alphanumeric()))?
            }
        };
        Some(if among("rm cp", &self.program) { letters.replace('R', "r") } else { letters.to_owned() })
    }
}

/// A program goes by its base name, an assignment by its whole text.
fn name(word: &Word) -> &str {
    if word.text.contains('=') { &word.text } else { word.base_name() }
}

/// Compares operands, whichever way a path is spelled.
fn same(pattern: &str, text: &str) -> bool {
    let plain = |path: &str| {
        let path = path.strip_prefix("./").filter(|rest| !rest.is_empty()).unwrap_or(path);
        path.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(path).replace("$HOME", "~")
    };
    wildcard(&plain(pattern), &plain(text))
}

/// `*` stands for any text. A closing `:*` may also stand for none, as in other agents' rules.
fn wildcard(pattern: &str, text: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(mut rest) = parts.next().and_then(|first| text.strip_prefix(first)) else {
        return pattern.strip_suffix(":*") == Some(text);
    };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    parts.all(|part| rest.split_once(part).map(|(_, after)| rest = after).is_some()) && rest.ends_with(last)
}
