//! The shell of a child that has its own workspace.
//!
//! A [`Confinement`] says where the child is. The check follows the line's `cd`s, so that it knows
//! what each relative path means.

use std::path::{Component, Path, PathBuf};

use super::arguments::Arguments;
use super::git::Git;
use super::jj::Jj;
use super::word::is_name_char;
use super::{Command, RedirectKind, Refusal, parse};
use crate::base::home::{real_path, without_dots};

/// What may stand before and after a path inside a longer word, besides white space.
const DELIMITERS: &str = "'\"`=:,;()[]{}<>|&@";
const MAX_PATH_CHARS: usize = 1024;

#[derive(Debug, Clone, Copy)]
pub struct Confinement<'a> {
    /// The root of the user's checkout.
    pub checkout: &'a Path,
    /// The root of the child's copy.
    pub workspace: &'a Path,
    /// Where the line starts to run.
    pub cwd: &'a Path,
}

/// Refuses a line that names the user's checkout or changes a remote or the user's own settings.
pub fn check_isolated(text: &str, confinement: &Confinement) -> Result<(), Refusal> {
    let line = parse(text);
    let start = Some(real(confinement.cwd));
    let mut shell = Shell {
        checkout: real(confinement.checkout),
        workspace: real(confinement.workspace),
        home: std::env::home_dir().unwrap_or_default(),
        cwd: start.clone(),
    };
    line.variables.iter().try_for_each(|(_, value)| shell.check_text(&value.text))?;
    // Each `cd` so far: the subshell in which it holds, and where it led, if that is known.
    let mut moves: Vec<(&[usize], Option<PathBuf>)> = vec![(&[], start)];
    for command in &line.commands {
        moves.retain(|(subshells, _)| command.subshells.starts_with(subshells));
        let back = |steps| moves.iter().rev().nth(steps).and_then(|(_, directory)| directory.clone());
        shell.cwd = back(0);
        shell.check_paths(command)?;
        check_repository(command)?;
        let directory = match (command.program.as_str(), Arguments::scan(command.args(), "").operand(0)) {
            ("popd", _) | ("cd", "-") => back(1),
            ("cd", "") => shell.check_text("~").map(|()| shell.resolve("~"))?,
            ("cd" | "pushd", target) => shell.resolve(target).filter(|_| !target.contains(['$', '`'])),
            _ => continue,
        };
        moves.push((&command.subshells, directory));
    }
    // The grammar rejects some valid lines, so such a line is refused only if it could do harm.
    if line.has_errors {
        shell.check_text(&format!(" {text}"))?;
        let has_word =
            |names: &[&str]| text.split(|char| !is_name_char(char)).any(|word| names.contains(&word));
        if has_word(&["git", "jj"]) && has_word(&["push", "config"]) {
            return Err(Refusal::Unparsed);
        }
    }
    Ok(())
}

struct Shell {
    checkout: PathBuf,
    workspace: PathBuf,
    home: PathBuf,
    /// Unknown after `cd "$somewhere"`.
    cwd: Option<PathBuf>,
}

impl Shell {
    fn check_paths(&self, command: &Command) -> Result<(), Refusal> {
        // A here-document is code to an interpreter, but mere content to these.
        let copies = matches!(command.program.as_str(), "cat" | "tee");
        let redirects = command.redirects.iter().filter(|it| !(copies && it.kind == RedirectKind::Text));
        let mut words = command.prefix.iter().chain(&command.words).chain(redirects.map(|it| &it.target));
        words.try_for_each(|word| self.check_text(&word.text))
    }

    /// Checks the word as a path, as an option with a path, and as text with absolute paths in it.
    fn check_text(&self, text: &str) -> Result<(), Refusal> {
        let value = match text.split_once('=') {
            Some((name, value)) if !name.contains(['/', ' ']) => value,
            _ if text.starts_with('-') => text.get(2..).unwrap_or_default(),
            _ => text,
        };
        self.check_readings(&[value, value.split(':').next().unwrap_or_default()])?;
        let is_delimiter = |char: char| DELIMITERS.contains(char) || char == '\n';
        for (at, _) in value.match_indices(['/', '~', '$']) {
            let (before, rest) = value.split_at(at);
            // A lone `~` in code or prose is seldom a path.
            let starts = before.ends_with(is_delimiter)
                || before.ends_with([' ', '\t'])
                || before.ends_with("file://");
            if starts && (rest.starts_with('/') || rest.starts_with("~/") || rest.starts_with("$HOME")) {
                let rest = &rest[..rest.floor_char_boundary(MAX_PATH_CHARS)];
                let quoted = rest.split(is_delimiter).next().unwrap_or_default();
                let bare = quoted.split_whitespace().next().unwrap_or_default();
                self.check_readings(&[
                    bare,
                    quoted,
                    rest.split(['\'', '"', '\n']).next().unwrap_or_default(),
                ])?;
            }
        }
        Ok(())
    }

    /// `readings` are the places where one path may end.
    fn check_readings(&self, readings: &[&str]) -> Result<(), Refusal> {
        let mut refusal = Ok(());
        for (text, path) in readings.iter().filter_map(|text| Some((text, self.resolve(text)?))) {
            if path.starts_with(self.own()) && !self.checkout.starts_with(self.own()) {
                return Ok(());
            }
            if let (Ok(inside), Ok(())) = (path.strip_prefix(&self.checkout), &refusal) {
                let instead =
                    relative(&self.workspace.join(inside), self.cwd.as_ref().unwrap_or(&self.workspace));
                refusal = Err(Refusal::Checkout { path: (*text).to_owned(), instead });
            }
        }
        refusal
    }

    /// What is the child's to name even beneath the checkout: its workspace and, when the checkout
    /// is the home directory, the data directory around that, with its context and full outputs.
    fn own(&self) -> &Path {
        let beneath = |data: &&Path| data.starts_with(&self.checkout) && *data != self.checkout;
        self.data_directory().filter(beneath).unwrap_or(&self.workspace)
    }

    fn data_directory(&self) -> Option<&Path> {
        self.workspace.ancestors().skip(1).find(|it| it.ends_with("recursive"))
    }

    fn resolve(&self, text: &str) -> Option<PathBuf> {
        let after = |name: &str| {
            let rest = text.strip_prefix(name).filter(|rest| !rest.starts_with(is_name_char))?;
            (rest.is_empty() || rest.starts_with('/')).then(|| rest.trim_start_matches('/'))
        };
        let path = if let Some(rest) = after("~").or_else(|| after("$HOME")) {
            self.home.join(rest)
        } else if Path::new(text).has_root() {
            crate::base::home::expand_path(text)
        } else {
            self.cwd.as_ref()?.join(after("$PWD").or_else(|| after("$(pwd)")).unwrap_or(text))
        };
        let path = without_dots(&path);
        let is_plain = path.starts_with(&self.workspace) || text.len() > MAX_PATH_CHARS;
        Some(if is_plain { path } else { real(&path) })
    }
}

fn check_repository(command: &Command) -> Result<(), Refusal> {
    let instead = match command.program.as_str() {
        "git" => Git::new(command.args()).shared_change(),
        "jj" => Jj::new(command.args()).shared_change(),
        _ => None,
    };
    instead.map_or(Ok(()), |instead| Err(Refusal::Shared { command: command.text(), instead }))
}

/// The path with links resolved, as far as it exists.
fn real(path: &Path) -> PathBuf {
    without_dots(&real_path(path))
}

fn relative(path: &Path, from: &Path) -> String {
    let shared = path.components().zip(from.components()).take_while(|(a, b)| a == b).count();
    let up = from.components().skip(shared).map(|_| Component::ParentDir);
    let relative: PathBuf = up.chain(path.components().skip(shared)).collect();
    if relative.as_os_str().is_empty() { ".".to_owned() } else { relative.display().to_string() }
}
