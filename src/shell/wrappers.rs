//! Programs that run other programs.
//!
//! A wrapper such as `sudo` only changes how its command runs, so [`program_index`] looks past it.
//! A launcher such as `xargs` is a command in its own right, and [`launched`] gives what it starts.

use super::word::is_name_char;
use super::{Command, RedirectKind, Word};

/// The name, the options that take the next word, and the operands before the command. Keywords are
/// here because the grammar takes them for arguments after `time`.
const WRAPPERS: &[(&str, &str, usize)] = &[
    ("! { if then elif else while until do coproc", "", 0),
    ("builtin busybox command nohup setsid", "", 0),
    ("env", "-u --unset -C --chdir -P", 0),
    ("exec", "-a", 0),
    ("ionice", "-c --class -n --classdata", 0),
    ("nice", "-n --adjustment", 0),
    ("stdbuf", "-i -o -e", 0),
    ("sudo doas", "-u --user -g --group -C -D --chdir -h --host -p --prompt -R -r -T -t -U", 0),
    ("time", "-f --format -o --output", 0),
    ("timeout gtimeout", "-k --kill-after -s --signal", 1),
];

pub(super) const SHELLS: &str = "bash sh zsh dash ksh ash";

/// Whether `word` is in a list separated by spaces.
pub(super) fn among(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == word)
}

/// The index of the first word that is neither an option nor the value of one of `valued`.
pub(super) fn first_operand(args: &[Word], valued: &str) -> usize {
    let mut at = 0;
    while let Some(option) = args.get(at).map(|word| word.text.as_str()).filter(|text| text.starts_with('-'))
    {
        if option == "--" {
            return at + 1;
        }
        // In a cluster such as `-Eu`, the first letter that takes a value ends the options.
        let takes_value = |(_, letter): &(usize, char)| among(valued, &format!("-{letter}"));
        let ends_valued = !option.starts_with("--")
            && option.char_indices().find(takes_value).is_some_and(|(index, _)| index + 1 == option.len());
        at += 1 + usize::from(ends_valued || among(valued, option));
    }
    at.min(args.len())
}

/// Where the real program stands, after assignments and wrappers.
pub(super) fn program_index(words: &[Word]) -> usize {
    let (mut at, mut program) = (0, 0);
    while let Some(word) = words.get(at) {
        if is_assignment(&word.text) {
            at += 1;
            continue;
        }
        program = at;
        let (name, args) = (word.base_name(), &words[at + 1..]);
        let Some((_, valued, operands)) = WRAPPERS.iter().find(|(names, ..)| among(names, name)) else {
            break;
        };
        let options = &args[..first_operand(args, valued)];
        let has = |list| options.iter().any(|option| among(list, &option.text));
        if (name == "command" && has("-v -V")) || (name == "env" && has("-S --split-string")) {
            break;
        }
        at += 1 + options.len() + operands;
    }
    program
}

fn is_assignment(text: &str) -> bool {
    let name = text.split_once('=').map(|(name, _)| name.trim_end_matches('+'));
    name.is_some_and(|name| !name.is_empty() && name.chars().all(is_name_char))
}

pub(super) enum Launched {
    Script(String),
    Words(Vec<Word>),
}

pub(super) fn launched(command: &Command) -> Vec<Launched> {
    let args = command.args();
    let script = |words: &[Word]| {
        vec![Launched::Script(words.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" "))]
    };
    match command.program.as_str() {
        "eval" => script(args),
        "env" => script(&args[first_operand(args, "-u --unset -C --chdir")..]),
        "watch" => script(&args[first_operand(args, "-n --interval")..]),
        "trap" => script(args[first_operand(args, "")..].get(..1).unwrap_or_default()),
        "xargs" => {
            let valued = "-a -d -E -I -J -L -n -P -s --arg-file --delimiter --max-args --max-procs";
            vec![Launched::Words(args[first_operand(args, valued)..].to_vec())]
        }
        "find" => args
            .split(|word| among("; +", &word.text))
            .filter_map(|part| {
                let action = part.iter().position(|word| among("-exec -execdir -ok -okdir", &word.text))?;
                Some(Launched::Words(part[action + 1..].to_vec()))
            })
            .collect(),
        shell if among(SHELLS, shell) => {
            let (options, operands) = args.split_at(first_operand(args, "-o -O --rcfile --init-file"));
            if options.iter().any(|word| !word.text.starts_with("--") && word.text.contains('c')) {
                return script(operands.get(..1).unwrap_or_default());
            }
            let input = command.redirects.iter().filter(|redirect| redirect.kind == RedirectKind::Text);
            input.map(|redirect| Launched::Script(redirect.target.text.clone())).collect()
        }
        _ => Vec::new(),
    }
}
