//! The [`Environment`] of a workspace: how a command's variables change so that they lead to the child's
//! files, and what the kernel keeps from it. It is stored, so that any process can start a command there.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use super::confinement::Confinement;
use super::error::At;
use super::program::REDIRECTS;
use super::{Error, Result, records};
use crate::base::home::real_path;
use crate::base::processes::Session;

/// The option with which the `ypi` program runs a command in the environment that a file holds.
pub const ENTER: &str = "--in-workspace";
/// The file beside that one in which each such command notes its [`Session`].
pub(super) const SESSIONS: &str = "sessions.jsonl";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Environment {
    /// Paths in variables, each with what takes its place.
    pub(super) replaced: Vec<(String, String)>,
    pub(super) variables: BTreeMap<String, String>,
    /// Directories to add to PATH: before the one that is named, or else first.
    pub(super) on_path: Vec<(Option<PathBuf>, PathBuf)>,
    /// The user's Python environments, each with its copy.
    pub(super) python: Vec<(String, PathBuf)>,
    pub(super) python_hook: Option<PathBuf>,
    pub(super) confinement: Confinement,
    pub(super) is_confined: bool,
}

/// Whether a variable may name a file of the project. The others say where the user or Pi is.
pub fn is_mapped(name: &str) -> bool {
    !["HOME", "PWD", "OLDPWD", "INIT_CWD", "_", "CONTEXT"].contains(&name)
        && !["PI_", "YPI_", "RLM_"].iter().any(|prefix| name.starts_with(prefix))
}

/// The absolute paths in a variable's value, as in a list, an option or a URL.
pub fn named_paths(value: &str) -> Vec<PathBuf> {
    let whole = std::env::split_paths(value).collect::<Vec<_>>();
    let words = value
        .split([' ', ':', '=', ',', '?'])
        .filter_map(|word| Some(PathBuf::from(&word[word.find('/')?..])));
    let mut paths = whole.into_iter().chain(words).filter(|path| path.is_absolute()).collect::<Vec<_>>();
    let mut seen = std::collections::HashSet::new();
    paths.retain(|path| seen.insert(path.clone()));
    paths
}

/// What could be the paths in a shell line, which need not be a valid one.
pub fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|char: char| char.is_whitespace() || "'\"`;&|<>()=".contains(char))
}

/// `text` with each of `paths` replaced where it is a whole path or the start of one. The longest wins.
pub fn replace_paths(text: &str, paths: &[(String, String)]) -> String {
    let continues_name = |char: char| char.is_alphanumeric() || "._-".contains(char);
    let (mut replaced, mut rest) = (String::new(), text);
    while let Some(next) = rest.chars().next() {
        let before = &text[..text.len() - rest.len()];
        // As in `-I/usr/include`.
        let follows_option =
            || before.rsplit(' ').next().is_some_and(|word| word.len() == 2 && word.starts_with('-'));
        let starts = paths.iter().filter_map(|(old, new)| Some((rest.strip_prefix(old.as_str())?, new)));
        let found = starts
            .filter(|(after, _)| !after.starts_with(continues_name))
            .min_by_key(|(after, _)| after.len());
        match found.filter(|_| !before.ends_with(continues_name) || follows_option()) {
            Some((after, new)) => {
                replaced.push_str(new);
                rest = after;
            }
            None => {
                replaced.push(next);
                rest = &rest[next.len_utf8()..];
            }
        }
    }
    replaced
}

impl Environment {
    pub fn read(file: &Path) -> Result<Self> {
        records::read(file)?.ok_or(Error::Finished)
    }

    /// The command that runs `line` with `shell` in the environment that `file` holds, and takes this process's place.
    pub fn command(file: &Path, shell: &OsStr, line: &str) -> Result<Command> {
        let environment = Self::read(file)?;
        let noted = serde_json::to_string(&Session::own()).unwrap_or_default() + "\n";
        records::append(&file.with_file_name(SESSIONS), noted.as_bytes()).ok();
        let mut command = crate::base::os::line_in(shell, &environment.redirect_line(line));
        environment.enter(&mut command).map(|()| command)
    }

    pub(super) fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.variables.insert(name.into(), value.as_ref().to_string_lossy().into_owned());
    }

    /// Keeps commands from changing `path`, and from reading it unless it `is_readable`.
    pub(super) fn protect(&mut self, path: &Path, is_readable: bool) {
        self.confinement.closed.push(real_path(path));
        self.confinement.readable.extend(is_readable.then(|| real_path(path)));
    }

    /// A shell line in which the programs of the user's Python environments are those of the copies.
    /// Anywhere else such a path may be text, and stays.
    pub fn redirect_line(&self, line: &str) -> String {
        let (commands, documents) = line.split_at(line.find("<<").unwrap_or(line.len()));
        let home = std::env::home_dir().unwrap_or_default();
        let mut commands = commands.to_owned();
        for (users, copy) in self.python.iter().filter(|_| line.contains("/bin/")) {
            let in_home =
                Path::new(users).strip_prefix(&home).ok().map(|rest| regex::escape(&rest.to_string_lossy()));
            let in_home =
                in_home.map(|rest| format!(r"|(?:~|\$HOME|\$\{{HOME\}})/{rest}")).unwrap_or_default();
            let program = format!(
                r#"((?:^|[;&|(\n])\s*(?:(?:source|\.|exec|time)\s+)?|--python[ =])(["']?)(?:{}{in_home})/bin/"#,
                regex::escape(users)
            );
            let Ok(program) = regex::Regex::new(&program) else { continue };
            let redirected = program.replace_all(&commands, |found: &regex::Captures| {
                let quote = if found[2].is_empty() { "\"" } else { "" };
                format!("{}{}{quote}{}{quote}/bin/", &found[1], &found[2], copy.display())
            });
            commands = redirected.into_owned();
        }
        commands + documents
    }

    /// The value that a variable has here, if `users` is the user's.
    pub fn map_value(&self, users: &str) -> String {
        replace_paths(users, &self.replaced)
    }

    /// Makes `command` run in this environment. Its own variables have to be set by now.
    pub fn enter(&self, command: &mut Command) -> Result<()> {
        let mut variables = crate::base::processes::variables().collect::<BTreeMap<_, _>>();
        for (name, value) in command.get_envs() {
            let name = name.to_string_lossy().into_owned();
            match value {
                Some(value) => variables.insert(name, value.to_string_lossy().into_owned()),
                None => variables.remove(&name),
            };
        }
        for (name, value) in variables.iter_mut().filter(|(name, _)| is_mapped(name)) {
            let new = self.map_value(value);
            if new != *value {
                command.env(name, &new);
                *value = new;
            }
        }
        let list = |name: &str| {
            let found = variables.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
            found
                .filter(|(_, value)| !value.is_empty())
                .map_or(Vec::new(), |(_, value)| std::env::split_paths(value).collect())
        };
        let mut path = list("PATH");
        for (before, dir) in &self.on_path {
            path.insert(path.iter().position(|it| Some(it) == before.as_ref()).unwrap_or(0), dir.clone());
        }
        let python_path =
            self.python_hook.as_ref().map(|hook| [vec![hook.clone()], list("PYTHONPATH")].concat());
        for (name, dirs) in [("PATH", Some(path)), ("PYTHONPATH", python_path)] {
            dirs.and_then(|dirs| std::env::join_paths(dirs).ok()).map(|joined| command.env(name, joined));
        }
        for name in REDIRECTS {
            command.env_remove(name);
        }
        command.envs(&self.variables);
        if self.is_confined { self.confinement.apply_to(command).at(Path::new("Landlock")) } else { Ok(()) }
    }
}
