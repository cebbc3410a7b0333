//! Finds a program that a check needs and that does not exist, before an agent is paid to pass it.
//!
//! The check's own shell is asked in the task's workspace, so builtins and the project's environment
//! count. Where the answer could be different once the task is done, the program is taken to exist.

use std::path::{Path, PathBuf};

use super::attempt::{Attempt, NotLanded};
use super::{Result, Scheduler, Task};
use crate::base::fault::Fault;
use crate::base::home::without_dots;
use crate::headless::run::{ProcessContext, check};
use crate::text::shell::{self, Command, Word};

/// After one of these programs, the rest of a line may find other programs, or not need them.
const CHANGES_LOOKUP: &[&str] = &[
    ".", "source", "export", "eval", "alias", "command", "which", "type", "hash", "sudo", "doas", "bash",
    "sh", "zsh",
];
/// Arguments of a command that may install the programs of later ones.
const INSTALLS: [&str; 4] = ["install", "ci", "sync", "venv"];
/// Where a project's installed programs lie. No task adds to them, because they are not committed.
const INSTALLED: [&str; 3] = [".venv/bin", "venv/bin", "node_modules/.bin"];

impl Attempt<'_> {
    /// Fails if the task could never pass one of its checks in `context`.
    pub(super) fn find_programs(&self, context: &ProcessContext) -> Result<(), NotLanded> {
        let (Scheduler { manager, runner, options }, task) = (self.scheduler, &self.claim.task);
        let deadline = runner.deadline();
        for line in options.checks.of(task)? {
            for program in needed(&line) {
                let probe = format!("command -v -- '{}'", program.replace('\'', r"'\''"));
                let code = check(&probe, context, &deadline, &manager.list.home)?.exit_code;
                if code.is_some_and(|code| code != 0) && !could_create(task, &program, context)? {
                    let why = missing(&line, &program, manager.repo.root());
                    return Err(NotLanded::Uncheckable {
                        why,
                        shared: options.checks.commands.contains(&line),
                    });
                }
            }
        }
        Ok(())
    }
}

fn missing(line: &str, program: &str, checkout: &Path) -> Fault {
    let mut installed = INSTALLED.iter().map(|dir| format!("{dir}/{program}"));
    let fix = match installed.find(|path| checkout.join(path).is_file()) {
        Some(path) => format!("Name it as {path}."),
        None => "Install it, or correct the check.".to_owned(),
    };
    Fault::new(format!("The check `{line}` needs the program {program}, which does not exist")).with_fix(fix)
}

/// The programs that have to exist before `line` starts: names, or paths from its directory.
fn needed(line: &str) -> Vec<String> {
    let parsed = shell::parse(line);
    let is_conditional =
        line.contains("||") || line.split_whitespace().any(|word| ["if", "case"].contains(&word));
    if cfg!(windows)
        || parsed.has_errors
        || parsed.computed.is_some()
        || is_conditional
        || line.contains("PATH=")
    {
        return Vec::new();
    }
    let is_literal = |word: &&Word| !word.dynamic && !word.glob && !word.text.starts_with('~');
    // The directory is forgotten after any command but `cd`, since that command may build the next.
    let (mut programs, mut dir) = (Vec::new(), Some(PathBuf::new()));
    for command in &parsed.commands {
        let Some(Word { text, .. }) = command.words.first().filter(is_literal) else { break };
        if text == "cd" {
            dir = dir.zip(command.args().last().filter(is_literal)).map(|(dir, to)| dir.join(&to.text));
            continue;
        }
        if command.prefix.iter().any(|word| CHANGES_LOOKUP.contains(&word.text.as_str())) {
            break;
        }
        match (text.contains('/'), dir.take()) {
            (false, _) => programs.push(text.clone()),
            (true, dir) => programs.extend(dir.map(|dir| dir.join(text).to_string_lossy().into_owned())),
        }
        if changes_lookup(command) {
            break;
        }
    }
    programs
}

fn changes_lookup(command: &Command) -> bool {
    let installs = |word: &Word| INSTALLS.contains(&word.text.as_str());
    CHANGES_LOOKUP.contains(&command.program.as_str()) || command.args().iter().any(installs)
}

/// Whether the task speaks of installing the program, or may add it to the repository.
fn could_create(task: &Task, program: &str, context: &ProcessContext) -> Result<bool> {
    let name = program.rsplit('/').next().unwrap_or(program);
    if task.body.contains(name) && task.body.to_lowercase().contains("install") {
        return Ok(true);
    }
    let paths: Vec<PathBuf> = if program.contains('/') {
        vec![program.into()]
    } else {
        let users = std::env::var("PATH").unwrap_or_default();
        let path = context.environment.as_ref().map_or(users.clone(), |own| own.map_value(&users));
        std::env::split_paths(&path).map(|dir| dir.join(program)).collect()
    };
    let mut files: Vec<_> = paths.iter().filter_map(|path| within(&context.cwd, path)).collect();
    files.retain(|file| !INSTALLED.iter().any(|dir| file.parent().is_some_and(|it| it.ends_with(dir))));
    let files: Vec<_> = files.iter().map(|file| file.to_string_lossy().into_owned()).collect();
    Ok(task.outside(&files)?.len() < files.len())
}

/// `path` from `root` and without dots, unless it lies elsewhere.
fn within(root: &Path, path: &Path) -> Option<PathBuf> {
    without_dots(&root.join(path)).strip_prefix(root).ok().map(Path::to_owned)
}

#[cfg(all(test, unix))]
mod tests {
    #[test]
    fn only_programs_that_must_exist_beforehand_are_needed() {
        for (line, programs) in [
            ("CI=1 timeout 60 pytest -q | tee log", "pytest tee"),
            ("cd web && ./run.sh && eslint .", "web/./run.sh eslint"),
            ("make && ./built", "make"),
            ("test -d src && ruff check", "test ruff"),
            (". .venv/bin/activate && pytest", "."),
            ("pip install ruff && ruff check", "pip"),
            ("PATH=tools:$PATH lint", ""),
            ("ruff check || true", ""),
            ("if command -v ruff; then ruff check; fi", ""),
            ("$RUNNER test", ""),
            ("f() { true; }; f", ""),
        ] {
            assert_eq!(super::needed(line).join(" "), programs, "{line}");
        }
    }
}
