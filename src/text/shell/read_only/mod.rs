//! The shell of a child that may only read.
//!
//! This is an allow-list. [`INERT`] programs are harmless with any arguments. The others have
//! options that write or run something, so each of their words must be known before the line runs,
//! or known to give only numbers or commits.

mod awk;
mod options;
mod values;

use std::sync::LazyLock;

use regex::Regex;

use super::arguments::{Arguments, among, is_option};
use super::git::Git;
use super::jj::Jj;
use super::{Command, RedirectKind, Refusal, Word, parse};
use crate::text::regex;
use options::{Allowed, could_be_option};
use values::{Kind, Values};

const INERT: &str = ": basename bc cat cd cmp column comm cut df diff dirname du echo egrep expand expr false fgrep \
    fmt fold grep head hexdump join jq ls md5sum nl numfmt od paste pwd readlink realpath rev seq sha1sum \
    sha256sum shasum sleep stat strings tac tail tr true uname wc which whoami";
const HELPERS: &str = "rlm_query rlm_map rlm_cost";
/// `-j` and `-v` are BSD's. The options with an optional value are listed in each of their forms.
const DATE: Allowed = Allowed {
    flags: "-j -u --utc -R --rfc-email -I -Idate -Ihours -Iminutes -Iseconds -Ins --iso-8601 --iso-8601=date \
        --iso-8601=hours --iso-8601=minutes --iso-8601=seconds --iso-8601=ns",
    valued: "-d --date -f --file -r --reference -v --rfc-3339",
};
const XARGS: Allowed = Allowed {
    flags: "-0 --null -r --no-run-if-empty -t -x",
    valued: "-a -d --delimiter -I -L -n --max-args -P --max-procs -s",
};
/// Stands for the words that `xargs` reads.
const INPUT: &str = "$(input of xargs)";

/// Scripts of `sed` that only print: addresses with `p`, `d`, `q` or `=`, and plain substitutions.
static PRINTING_SED: LazyLock<Regex> = LazyLock::new(|| {
    let class = r"\[:[a-z]+:\]";
    let bracket = format!(r"\[\^?(?:{class}|[^\]\[/^\n])(?:{class}|[^\]\[/\n])*\]");
    let pattern = format!(r"/(?:\\.|{bracket}|[^/\\\[\n])*/");
    let address = format!(r"(?:[0-9]+(?:~[0-9]+)?|\+[0-9]+|\$|{pattern}I?)");
    let command =
        format!(r" *(?:{address}(?:,{address})?)? *!?(?:[pdq=]|s{pattern}(?:\\.|[^/\\\n])*/[gpiI0-9]*) *");
    regex(&format!("^{command}(?:;{command})*;?$"))
});

/// The assignments that may stand before a command.
static ZONE_OR_LOCALE: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^(?:TZ=[A-Za-z0-9_/+-]+|(?:LANG|LC_[A-Z]+)=(?:C|POSIX|[A-Za-z_]+\.UTF-8))$"));

/// Refuses a line unless all that it can do is read. `helpers` admits the recursion commands.
pub fn check_read_only(line: &str, helpers: bool) -> Result<(), Refusal> {
    let line = parse(line);
    if line.has_errors {
        return Err(Refusal::Unparsed);
    }
    let refuse = |reason| Refusal::ReadOnly { reason, helpers };
    let values = Values::of(&line);
    line.commands.iter().try_for_each(|command| check(command, &values, helpers)).map_err(refuse)?;
    if let Some((name, _)) = line.variables.iter().find(|(name, _)| is_setting(name)) {
        return Err(refuse(format!("it sets only lower-case variables, not `{name}`")));
    }
    if let Some(construct) = &line.computed {
        let instead = if construct.starts_with(['[', '(']) { " (use `[ … ]` and `$((…))`)" } else { "" };
        return Err(refuse(format!("`{construct}` cannot be checked before it runs{instead}")));
    }
    line.arithmetic.iter().try_for_each(|text| values.check_arithmetic(text)).map_err(refuse)
}

/// Programs and the shell take their settings from variables with capitals, and zsh from `path`.
fn is_setting(name: &str) -> bool {
    name == "path" || name.contains(|char: char| char.is_ascii_uppercase())
}

fn check(command: &Command, values: &Values, helpers: bool) -> Result<(), String> {
    for redirect in &command.redirects {
        let target = &redirect.target.text;
        let harmless = match redirect.kind {
            RedirectKind::Write => among("/dev/null /dev/stdout /dev/stderr", target),
            RedirectKind::Read => !target.starts_with("/dev/tcp/") && !target.starts_with("/dev/udp/"),
            RedirectKind::Duplicate | RedirectKind::Text => true,
        };
        if !harmless {
            return Err(format!("the redirect would write to `{target}`"));
        }
    }
    let only_times = |word: &Word| {
        among("time timeout", &word.text) || word.text.trim_end_matches(['s', 'm']).parse::<f64>().is_ok()
    };
    if let Some(word) =
        command.prefix.iter().find(|word| !only_times(word) && !ZONE_OR_LOCALE.is_match(&word.text))
    {
        return Err(format!("`{}` may not stand before a command", word.text));
    }
    check_program(&command.words, values, helpers)
}

fn check_program(words: &[Word], values: &Values, helpers: bool) -> Result<(), String> {
    let [typed, args @ ..] = words else { return Ok(()) };
    // Any other path may lead to anything that bears a harmless name.
    let program =
        ["/usr/bin/", "/bin/"].iter().find_map(|bin| typed.text.strip_prefix(bin)).unwrap_or(&typed.text);
    if among(INERT, program) || (helpers && among(HELPERS, program)) {
        return Ok(());
    }
    let (reads, forbidden) = match program {
        "git" => git(args),
        "jj" => (
            Jj::new(args).only_reads()
                && !args.iter().take(args.len().saturating_sub(1)).any(|word| word.splits),
            "--config --config-file --config-toml --tool",
        ),
        "rg" => (true, "--pre --hostname-bin --search-zip -z"),
        "sort" => (true, "--output -o --compress-program --temporary-directory -T"),
        "find" => {
            let actions = "-delete -exec -execdir -ok -okdir -fls -fprint -fprint0 -fprintf";
            (!args.iter().any(|word| among(actions, &word.text)), "")
        }
        "uniq" => {
            let (_, files) = Arguments::leading(args, "-f -s -w");
            (files.len() <= 1 && !args.iter().any(may_multiply), "")
        }
        "sed" => (sed_prints(args), ""),
        "printf" => return printf(args),
        "test" | "[" => return test(args, values),
        "date" => return date(args),
        "awk" | "gawk" | "mawk" | "nawk" => return awk::check(args),
        "xargs" => return check_program(&started_by_xargs(args)?, values, helpers),
        _ => return Err(format!("`{program}` is not among its programs")),
    };
    if !reads {
        return Err(format!("`{}` is not known to only read", Word::join(words)));
    }
    if let Some(word) = args.iter().find(|word| is_one_of(forbidden, &word.text)) {
        return Err(format!("`{program} {}` can write a file or run a program", word.text));
    }
    // The expression of `find` goes on after `--`.
    let end = if program == "find" { args.len() } else { options_end(program, args) };
    let is_revision = |word| program == "git" && values.is_revision(word);
    args[..end]
        .iter()
        .find(|word| may_be_option(word) && !is_revision(word))
        .map_or(Ok(()), |word| Err(could_be_option(word)))
}

/// The command that `xargs` runs, with unknown words where its input goes.
fn started_by_xargs(args: &[Word]) -> Result<Vec<Word>, String> {
    let options = XARGS.leading(args)?;
    let mut words: Vec<Word> = options.operands.iter().copied().cloned().collect();
    for (_, marker) in options.given.iter().filter(|(name, _)| name == "-I") {
        // Another marker could occur in the value of a variable.
        if !among("{} % @ _", marker) {
            return Err("`xargs -I` takes `{}` as its marker".into());
        }
        for word in words.iter_mut().filter(|word| word.text.contains(marker)) {
            *word =
                Word { text: word.text.replace(marker, INPUT), dynamic: true, leading_expansion: 0, ..*word };
        }
    }
    // GNU's xargs gives up `-I` for a later `-n` or `-L`.
    if !words.is_empty() && (!options.has("-I") || options.has("-L -n --max-args")) {
        words.push(Word { dynamic: true, splits: true, ..Word::literal(INPUT) });
    }
    Ok(words)
}

/// `-v 'a[$(rm f)]'` runs a command. So a word that is or may be `-v` must have plain text after it.
fn test(args: &[Word], values: &Values) -> Result<(), String> {
    let is_unknown = |word: &Word| word.dynamic && !is_own_file(word) && values.kind(word) == Kind::Unknown;
    if let Some(word) = args.iter().find(|word| word.glob || (word.splits && is_unknown(word))) {
        return Err(format!("`{}` could turn into several words of the test (put it in quotes)", word.text));
    }
    let may_evaluate = |pair: &&[Word]| {
        (is_unknown(&pair[0]) || among("-v -R", &pair[0].text))
            && (pair[1].dynamic || pair[1].text.contains('['))
    };
    args.windows(2).find(may_evaluate).map_or(Ok(()), |pair| {
        Err(format!("`{} {}` could make the test run a command", pair[0].text, pair[1].text))
    })
}

/// An operand that is no format sets the clock, except after BSD's `-j`, which GNU's date rejects.
fn date(args: &[Word]) -> Result<(), String> {
    let options = DATE.anywhere(args)?;
    let only_shows = args.first().is_some_and(|word| word.text == "-j");
    match options
        .operands
        .iter()
        .find(|word| may_multiply(word) || !(only_shows || word.text.starts_with('+')))
    {
        Some(word) => Err(format!("`date {}` could set the clock", word.text)),
        None => Ok(()),
    }
}

fn git(args: &[Word]) -> (bool, &'static str) {
    let git = Git::new(args);
    let harmless = "-C -P --no-pager --no-optional-locks --literal-pathspecs --version";
    let before = &args[..args.len() - git.rest.len()];
    let reads = git.only_reads()
        && git.global.options.iter().all(|(name, _)| among(harmless, name))
        && !before.iter().any(|word| word.splits || word.glob)
        && (git.is_history() || !git.rest.iter().any(|word| word.dynamic || word.glob));
    match git.subcommand {
        "grep" => (reads, "--open-files-in-pager -O --textconv --help"),
        _ => (reads, "--output --ext-diff --textconv --filters --show-signature --help"),
    }
}

fn sed_prints(args: &[Word]) -> bool {
    let scanned = Arguments::scan(args, "-e --expression");
    let mut scripts: Vec<_> = scanned.values("-e --expression").collect();
    // Where options end at the first operand, that operand is the script whatever follows it.
    if !Arguments::leading(args, "-e --expression").0.has("-e --expression") {
        scripts.push(scanned.operand(0));
    }
    let varies =
        |script: &str| args.iter().any(|word| (word.dynamic || word.glob) && word.text.ends_with(script));
    scanned.options.iter().all(|(name, _)| among("-n --quiet -E -r -e --expression --", name))
        && scripts.iter().all(|script| PRINTING_SED.is_match(script) && !varies(script))
}

/// `-v` and `%n` set variables.
fn printf(args: &[Word]) -> Result<(), String> {
    let assigns = |spec: &str| {
        spec.trim_start_matches(|c: char| !c.is_alphabetic() || "hjlLtz".contains(c)).starts_with('n')
    };
    let is_plain = |format: &Word| {
        let mut specs = format.text.split('%').skip(1).filter_map(|spec| spec.split('\\').next());
        !(format.dynamic || format.glob || format.text.starts_with("-v") || specs.any(assigns))
    };
    if args.iter().find(|word| word.text != "--").is_none_or(is_plain) {
        Ok(())
    } else {
        Err("`printf` needs a plain format that sets no variable".to_owned())
    }
}

/// Whether the word gives one of the options: in full, shortened, or in a cluster.
fn is_one_of(options: &str, word: &str) -> bool {
    let name = word.split('=').next().unwrap_or_default();
    if name.starts_with("--") {
        !among("-- --text --filter", name) && options.split(' ').any(|option| option.starts_with(name))
    } else {
        is_option(word) && word.chars().skip(1).any(|letter| among(options, &format!("-{letter}")))
    }
}

/// The index of a `--` that cannot be the value of the option before it, or else the length.
fn options_end(program: &str, args: &[Word]) -> usize {
    let flags = match program {
        "sort" => "bfghnrsuV",
        "rg" => "cFHilnNovw",
        _ => "",
    };
    let takes_no_value = |word: &Word| {
        let is_count_or_flags =
            |rest: &str| rest.parse::<u32>().is_ok() || rest.chars().all(|it| flags.contains(it));
        !(is_option(&word.text) || word.splits)
            || word.text.strip_prefix('-').is_some_and(is_count_or_flags)
            || (word.text.starts_with("--") && word.text.contains('='))
            || among("--oneline --stat --follow --name-only --name-status --cached --staged -p", &word.text)
    };
    let ends = |&at: &usize| args[at].text == "--" && args[..at].last().is_none_or(takes_no_value);
    (0..args.len()).find(ends).unwrap_or(args.len())
}

fn is_own_file(word: &Word) -> bool {
    among("$CONTEXT $RLM_PROMPT_FILE", &word.text) && word.leading_expansion == word.text.len()
}

fn may_multiply(word: &Word) -> bool {
    (word.splits || word.glob) && !is_own_file(word)
}

fn may_be_option(word: &Word) -> bool {
    let fixed = word.text.split(['$', '`', '*', '?', '[', '{', '\\']).next().unwrap_or_default();
    let start_is_open =
        fixed.is_empty() || (fixed.starts_with('-') && !(fixed.starts_with("--") && fixed.contains('=')));
    !is_own_file(word) && (word.splits || ((word.dynamic || word.glob) && start_is_open))
}
