//! The shell of a child that may only read.
//!
//! This is an allow-list. [`INERT`] programs are harmless with any arguments. The others have
//! options that write or run something, so each of their words must be known before the line runs.

use std::sync::LazyLock;

use regex::Regex;

use super::arguments::{Arguments, among, is_option};
use super::git::Git;
use super::jj::Jj;
use super::{Command, RedirectKind, Refusal, Word, parse};

const INERT: &str = ": basename cat cd cmp column comm cut df diff dirname du echo egrep expand expr false fgrep \
    fmt fold grep head hexdump join jq ls md5sum nl od paste pwd readlink realpath rev seq sha1sum sha256sum \
    shasum sleep stat strings tac tail tr true uname wc which whoami";
const HELPERS: &str = "rlm_query rlm_map rlm_cost";

/// Scripts of `sed` that only print: addresses with `p`, `d`, `q` or `=`, and plain substitutions.
static PRINTING_SED: LazyLock<Regex> = LazyLock::new(|| {
    let class = r"\[:[a-z]+:\]";
    let bracket = format!(r"\[\^?(?:{class}|[^\]\[/^\n])(?:{class}|[^\]\[/\n])*\]");
    let pattern = format!(r"/(?:\\.|{bracket}|[^/\\\[\n])*/");
    let address = format!(r"(?:[0-9]+(?:~[0-9]+)?|\+[0-9]+|\$|{pattern}I?)");
    let command =
        format!(r" *(?:{address}(?:,{address})?)? *!?(?:[pdq=]|s{pattern}(?:\\.|[^/\\\n])*/[gpiI0-9]*) *");
    Regex::new(&format!("^{command}(?:;{command})*;?$")).expect("the pattern is valid")
});

/// Refuses a line unless all that it can do is read. `helpers` admits the recursion commands.
pub fn check_read_only(line: &str, helpers: bool) -> Result<(), Refusal> {
    let line = parse(line);
    if line.has_errors {
        return Err(Refusal::Unparsed);
    }
    let refuse = |reason| Refusal::ReadOnly { reason, helpers };
    line.commands.iter().try_for_each(|command| check(command, helpers)).map_err(refuse)?;
    // Programs and the shell take their settings from variables with capitals, and zsh from `path`.
    let is_setting = |name: &str| name == "path" || name.contains(|char: char| char.is_ascii_uppercase());
    match (line.variables.iter().find(|(name, _)| is_setting(name)), line.computed) {
        (Some((name, _)), _) => Err(refuse(format!("it sets only lower-case variables, not `{name}`"))),
        (_, Some(construct)) => Err(refuse(format!("`{construct}` cannot be checked before it runs"))),
        _ => Ok(()),
    }
}

fn check(command: &Command, helpers: bool) -> Result<(), String> {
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
    if let Some(word) = command.prefix.iter().find(|word| !only_times(word)) {
        return Err(format!("`{}` may not stand before a command", word.text));
    }
    let Some(typed) = command.words.first() else { return Ok(()) };
    // Any other path may lead to anything that bears a harmless name.
    let program =
        ["/usr/bin/", "/bin/"].iter().find_map(|bin| typed.text.strip_prefix(bin)).unwrap_or(&typed.text);
    if among(INERT, program) || (helpers && among(HELPERS, program)) {
        return Ok(());
    }
    let args = command.args();
    let (reads, forbidden) = match program {
        "git" => git(args),
        "jj" => (Jj::new(args).only_reads(), "--config --config-file --config-toml --tool"),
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
        _ => return Err(format!("`{program}` is not among its programs")),
    };
    if !reads {
        return Err(format!("`{}` is not known to only read", command.text()));
    }
    if let Some(word) = args.iter().find(|word| is_one_of(forbidden, &word.text)) {
        return Err(format!("`{program} {}` can write a file or run a program", word.text));
    }
    // The expression of `find` goes on after `--`.
    let end = if program == "find" { args.len() } else { options_end(args) };
    match args[..end].iter().find(|word| may_be_option(word)) {
        Some(word) => {
            Err(format!("`{}` could turn into an option (spell it out, or put `./` before it)", word.text))
        }
        None => Ok(()),
    }
}

fn git(args: &[Word]) -> (bool, &'static str) {
    let git = Git::new(args);
    let harmless = "-C -P --no-pager --no-optional-locks --literal-pathspecs --version";
    let before = &args[..args.len() - git.rest.len()];
    let reads = git.only_reads()
        && git.global.options.iter().all(|(name, _)| among(harmless, name))
        && !before.iter().any(may_multiply)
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
fn options_end(args: &[Word]) -> usize {
    let takes_no_value = |word: &Word| {
        !is_option(&word.text)
            || word.text[1..].parse::<u32>().is_ok()
            || (word.text.starts_with("--") && word.text.contains('='))
            || among("--oneline --stat --follow --name-only --name-status --cached --staged -p", &word.text)
    };
    let ends = |&at: &usize| args[at].text == "--" && args[..at].last().is_none_or(takes_no_value);
    (0..args.len()).find(ends).unwrap_or(args.len())
}

fn is_own_file(word: &Word) -> bool {
    among("$CONTEXT $RLM_PROMPT_FILE", &word.text)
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
