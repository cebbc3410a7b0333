//! Programs such as `npx` and `uv run`, which find or prepare another program and then run it.
//!
//! Each has many options of its own, and new ones with every release. So they are not listed: a word
//! after an option may be that option's value or the program, and [`run_by`] gives both readings.

use super::arguments::{Arguments, among, is_option};
use super::git::Git;
use super::wrappers::Launched;
use super::{Command, Word};

/// A program, then the operands that come before the command. `*` is any operand.
const RUNNERS: &str = "npx pnpx bunx corepack npm/exec npm/x pnpm pnpm/exec pnpm/dlx yarn yarn/exec yarn/dlx \
    yarn/run bun/x uvx uv/run uv/tool/run poetry/run pipenv/run pdm/run hatch/run pipx/run pixi/run conda/run \
    mamba/run micromamba/run bundle/exec composer/exec rustup/run/* asdf/exec mise/exec mise/x mise/exec/* mise/x/* \
    direnv/exec/* dotenv dotenv/run dotenvx/run cross-env caffeinate chronic flock/* parallel strace taskset/* \
    unbuffer xvfb-run git/bisect/run git/submodule/foreach";

/// The commands that `command` may run.
pub(super) fn run_by(command: &Command) -> Vec<Launched> {
    let (program, args) = (command.program.as_str(), command.args());
    if program == "git" && Git::new(args).subcommand == "rebase" {
        let options = Arguments::scan(args, "-x --exec");
        return options.values("-x --exec").map(|line| Launched::Script(line.to_owned())).collect();
    }
    if among("python py", program.trim_end_matches(|char: char| char.is_ascii_digit() || char == '.')) {
        let script = from_first_operand(args).last().map_or(args.len(), |rest| args.len() - rest.len());
        let option = args[..script].iter().position(|word| word.text == "-m");
        return option.and_then(|at| started(&args[at + 1..])).into_iter().collect();
    }
    let mut commands = Vec::new();
    for mut names in RUNNERS.split_ascii_whitespace().map(|runner| runner.split('/')) {
        if names.next() != Some(program) {
            continue;
        }
        let rest = names.try_fold(args, |args, name| {
            let mut readings = from_first_operand(args).into_iter().rev();
            readings.find(|rest| name == "*" || rest[0].text == name).map(|rest| &rest[1..])
        });
        commands.extend(rest.into_iter().flat_map(from_first_operand).filter_map(started));
    }
    commands
}

/// The arguments from each word that may be the first operand. A variable after an option is taken for its value.
fn from_first_operand(args: &[Word]) -> Vec<&[Word]> {
    let (mut readings, mut may_be_value) = (Vec::new(), false);
    for (at, word) in args.iter().enumerate() {
        if is_option(&word.text) {
            may_be_value = word.text != "--" && !word.text.contains('=');
            continue;
        }
        if !(may_be_value && word.dynamic) {
            readings.push(&args[at..]);
        }
        if !std::mem::take(&mut may_be_value) {
            break;
        }
    }
    readings
}

/// `vercel@latest` is the program `vercel`, and a word that holds spaces is a line for a shell.
fn started(words: &[Word]) -> Option<Launched> {
    let first = &words.first()?.text;
    if first.contains(' ') && !first.split(' ').next().is_some_and(|word| word.contains(['=', '<', '>'])) {
        return Some(Launched::Script(first.clone()));
    }
    let mut words = words.to_vec();
    if let Some(version) =
        first.rfind('@').filter(|&at| at > 0 && !first[at..].contains('/') && !words[0].dynamic)
    {
        words[0].text.truncate(version);
    }
    Some(Launched::Words(words))
}
