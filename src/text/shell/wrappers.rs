//! Programs that run other programs.
//!
//! A wrapper such as `sudo` only changes how its command runs, so [`program_index`] looks past it.
//! A launcher such as `xargs` is a command in its own right, and [`launched`] gives what it starts.

use super::arguments::{Arguments, among};
use super::word::is_name_char;
use super::{Command, RedirectKind, Word, parse};

/// The name, the options that take the next word, and the operands before the command. Keywords are
/// here because the grammar takes them for arguments after `time`.
const WRAPPERS: &[(&str, &str, usize)] = &[
    ("! { if then elif else while until do coproc", "", 0),
    ("builtin busybox command nohup setsid", "", 0),
    ("env", "-u --unset -C --chdir -P", 0),
    ("exec", "-a", 0),
    ("ionice", "-c --class -n --classdata", 0),
    ("nice", "-n --adjustment", 0),
    ("rtk", "", 0),
    ("stdbuf", "-i -o -e", 0),
    ("sudo doas", "-u --user -g --group -C -D --chdir -h --host -p --prompt -R -r -T -t -U", 0),
    ("time", "-f --format -o --output", 0),
    ("timeout gtimeout", "-k --kill-after -s --signal", 1),
];

/// The subcommands of the output filter `rtk` that take a command line. The others name a program.
const RTK_LAUNCHERS: &str = "err proxy run summary test";

/// Whether `hooked` is `typed` with nothing but words put before its commands, as a hook does that
/// sends each through a filter or a tracer. `rtk` also renames what it filters: `cat` becomes `rtk read`.
pub fn only_wraps(typed: &str, hooked: &str) -> bool {
    let (typed, hooked) = (parse(typed), parse(hooked));
    let wraps = |(typed, hooked): (&Command, &Command)| {
        let is_filtered = hooked.prefix.iter().any(|word| word.base_name() == "rtk");
        typed.redirects == hooked.redirects
            && (is_filtered || hooked.all_words().ends_with(&typed.all_words()))
    };
    !hooked.has_errors
        && (typed.commands.len(), &typed.variables) == (hooked.commands.len(), &hooked.variables)
        && typed.commands.iter().zip(&hooked.commands).all(wraps)
}

/// Whether the word before a program is a wrapper or an assignment, rather than an option of one.
pub(super) fn wraps(word: &Word) -> bool {
    is_assignment(&word.text) || WRAPPERS.iter().any(|(names, ..)| among(names, word.base_name()))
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
        let (options, rest) = Arguments::leading(args, valued);
        let launches = name == "rtk" && rest.first().is_some_and(|word| among(RTK_LAUNCHERS, &word.text));
        if launches
            || (name == "command" && options.has("-v -V"))
            || (name == "env" && options.has("-S --split-string"))
        {
            break;
        }
        at = words.len() - rest.len() + operands;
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
    let operands = |valued| Arguments::leading(args, valued).1;
    match command.program.as_str() {
        "eval" => script(args),
        "env" => script(operands("-u --unset -C --chdir")),
        "rtk" => script(Arguments::leading(operands("").get(1..).unwrap_or_default(), "").1),
        "watch" => script(operands("-n --interval")),
        "trap" => script(operands("").get(..1).unwrap_or_default()),
        "xargs" => {
            let valued = "-a -d -E -I -J -L -n -P -s --arg-file --delimiter --max-args --max-procs";
            vec![Launched::Words(operands(valued).to_vec())]
        }
        "find" => args
            .split(|word| among("; +", &word.text))
            .filter_map(|part| {
                let action = part.iter().position(|word| among("-exec -execdir -ok -okdir", &word.text))?;
                Some(Launched::Words(part[action + 1..].to_vec()))
            })
            .collect(),
        shell if among("bash sh zsh dash ksh ash", shell) => {
            let (options, operands) = Arguments::leading(args, "-o -O --rcfile --init-file");
            if options.has("-c") {
                return script(operands.get(..1).unwrap_or_default());
            }
            let input = command.redirects.iter().filter(|redirect| redirect.kind == RedirectKind::Text);
            input.map(|redirect| Launched::Script(redirect.target.text.clone())).collect()
        }
        _ => Vec::new(),
    }
}
