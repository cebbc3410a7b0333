//! Gives a workspace its own copy of each Python environment that the project uses.
//!
//! A copy starts thin: it holds launchers, and imports the user's packages from where they are. It gets
//! the packages themselves once a command manages them. In every Python that a child starts,
//! `python_hook.py` turns imports of the project itself to the child's files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Deserialize;

use super::dependencies::CopyReason;
use super::environment::{Environment, named_paths, replace_paths, words};
use super::error::At;
use super::{Result, Workspace, os, records};
use crate::base::home::{expand_path, real_path};

const BIN: &str = if cfg!(windows) { "Scripts" } else { "bin" };
/// A file in each copy.
const COPY_MARKER: &str = "workspace-copy";
/// Python reads such files in the order of their names, and what the child installs has to come first.
const PATH_FILE: &str = "zz_workspace.pth";

/// The start of that file in a thin copy.
const THIN: &str = "import site; site.addsitedir(";
/// A command with one of these words has to find the packages in the copy, to list or to remove them.
const PACKAGE_WORDS: [&str; 8] = ["pip", "pip3", "uv", "poetry", "pdm", "pipenv", "hatch", "site-packages"];

/// Where tools keep environments outside the project, with how many directories lie in between.
const HOMES: [(&str, usize); 8] = [
    ("~/.virtualenvs", 0),
    ("~/.venvs", 0),
    ("~/.cache/pypoetry/virtualenvs", 0),
    ("~/Library/Caches/pypoetry/virtualenvs", 0),
    ("~/AppData/Local/pypoetry/Cache/virtualenvs", 0),
    ("~/.local/share/virtualenvs", 0),
    ("~/.local/share/pdm/venvs", 0),
    ("~/.local/share/hatch/env/virtual", 2),
];

const QUESTION: &str = "import json, site, sys, sysconfig; print(json.dumps({'program': sys.executable, \
    'version': '%d.%d.%d' % sys.version_info[:3], 'scripts': sysconfig.get_path('scripts'), \
    'packages': site.getsitepackages() + [site.getusersitepackages()], 'is_virtual': sys.prefix != sys.base_prefix, \
    'prefix': sys.prefix}))";

/// The answer of the `python` on PATH.
#[derive(Deserialize)]
pub struct Interpreter {
    program: PathBuf,
    version: String,
    scripts: PathBuf,
    packages: Vec<PathBuf>,
    is_virtual: bool,
    prefix: PathBuf,
    /// The directory of PATH in which it was found.
    #[serde(skip)]
    found_in: PathBuf,
}

pub fn is_environment(dir: &Path) -> bool {
    dir.join("pyvenv.cfg").is_file()
}

/// Relative to the environment.
fn package_dirs(environment: &Path) -> Vec<PathBuf> {
    let versions = records::list(&environment.join("lib")).unwrap_or_default();
    let dirs =
        versions.iter().filter_map(|dir| Some(Path::new("lib").join(dir.file_name()?))).chain(["Lib".into()]);
    dirs.map(|dir| dir.join("site-packages")).filter(|dir| environment.join(dir).is_dir()).collect()
}

/// As a string in Python's source, in ASCII.
fn literal(path: &Path) -> String {
    let escaped = |letter: char| match letter {
        ' '..='~' if !"\\\"".contains(letter) => letter.to_string(),
        _ => format!("\\U{:08x}", u32::from(letter)),
    };
    format!("\"{}\"", path.to_string_lossy().chars().map(escaped).collect::<String>())
}

impl Workspace {
    /// Whether the project is installed in the environment `dir`.
    pub(super) fn is_projects_environment(&self, dir: &Path) -> bool {
        let checkouts = self.project_paths();
        let files =
            package_dirs(dir).into_iter().flat_map(|it| records::list(&dir.join(it)).unwrap_or_default());
        let mut pointers = files.filter(|file| {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            [".pth", "_finder.py", ".egg-link"].iter().any(|end| name.ends_with(end))
        });
        pointers
            .any(|file| fs::read_to_string(file).is_ok_and(|text| replace_paths(&text, &checkouts) != text))
    }

    /// Asks the `python` on PATH about itself, in a Python project that has no environment activated.
    pub(super) fn find_interpreter(&self) -> Option<Interpreter> {
        let (repo, files) = (self.slot.pool.repo(), self.slot.files().ok()?);
        let variables = repo.variables();
        let find = |name| which::which_in(name, variables.get("PATH"), repo.root()).ok();
        let program = find("python").or_else(|| find("python3"))?;
        let found_in = program.parent().filter(|bin| !bin.parent().is_some_and(is_environment))?.to_owned();
        let manifests = ["--", "*pyproject.toml", "*setup.py", "*setup.cfg", "*requirements*.txt"];
        files.list(&manifests).ok()?.first()?;
        let mut ask = Command::new(&program);
        ask.args(["-E", "-c", &format!("import sys; del sys.path[0]; {QUESTION}")]).current_dir(repo.root());
        let answer = ask.envs(&variables).stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
        Some(Interpreter { found_in, ..serde_json::from_slice(&answer.stdout).ok()? })
    }

    /// `inside` are the environments in the parent's files.
    pub(super) fn follow_python(
        &self,
        inside: &[PathBuf],
        interpreter: Option<Interpreter>,
        environment: &mut Environment,
    ) -> Result<()> {
        for path in inside {
            let users = self.slot.pool.repo().users_checkout().root().join(path);
            environment.protect(&users, true);
            self.copy_environment(&self.extra_files.source.join(path), &self.root().join(path), environment)?;
        }
        let variables = self.slot.pool.repo().variables();
        let named = |name| variables.get(name).into_iter().flat_map(|value| named_paths(value));
        let on_path = named("PATH").filter_map(|bin| bin.parent().map(Path::to_owned));
        // Other environments on PATH are those of tools, unless one supplies `python` itself.
        let first_python =
            named("PATH").find(|bin| bin.join("python").exists() || bin.join("python.exe").exists());
        let on_path =
            on_path.filter(|dir| first_python == Some(dir.join(BIN)) || self.is_projects_environment(dir));
        let active =
            named("VIRTUAL_ENV").chain(named("UV_PROJECT_ENVIRONMENT")).chain(on_path).collect::<Vec<_>>();
        for dir in active.iter().filter(|dir| is_environment(dir)) {
            self.copy_outside_environment(dir, environment)?;
        }
        if let Some(interpreter) = interpreter {
            let homes = HOMES.map(|(home, depth)| (expand_path(home), depth));
            let kept = homes.into_iter().chain(named("WORKON_HOME").map(|it| (it, 0)));
            let kept = kept.flat_map(|(home, depth)| {
                walkdir::WalkDir::new(home).min_depth(depth + 1).max_depth(depth + 1)
            });
            let mut kept = kept.flatten().map(walkdir::DirEntry::into_path);
            // Such tools find their environment by the project's path, unless one is active.
            let projects = kept
                .find(|dir| inside.is_empty() && is_environment(dir) && self.is_projects_environment(dir));
            let copy = match projects.or(interpreter.is_virtual.then(|| interpreter.prefix.clone())) {
                Some(dir) => {
                    let copy = self.copy_outside_environment(&dir, environment)?;
                    environment.set("VIRTUAL_ENV", &copy);
                    copy
                }
                None => self.copy_interpreter(&interpreter, environment)?,
            };
            environment.on_path.push((Some(interpreter.found_in), copy.join(BIN)));
        }
        Ok(())
    }

    /// Copies the project's environments that a shell line names and that nothing else has shown.
    pub(super) fn follow_python_named_in(&self, line: &str, environment: &mut Environment) -> Result<()> {
        let checkout = self.slot.pool.repo().users_checkout();
        for (prefix, _) in words(line).filter_map(|word| word.split_once(&format!("/{BIN}/"))) {
            let dir = real_path(
                &checkout.root().join(expand_path(&prefix.replace("$HOME", "~").replace("${HOME}", "~"))),
            );
            if !dir.starts_with(&self.slot.dir) && is_environment(&dir) && self.is_projects_environment(&dir)
            {
                self.copy_outside_environment(&dir, environment)?;
            }
        }
        Ok(())
    }

    /// Gives each thin copy its packages, if `line` manages packages. One that is too large stays thin.
    pub(super) fn copy_python_packages_for(&self, line: &str, environment: &Environment) -> Result<()> {
        let mut words = line.split(|char: char| !char.is_alphanumeric() && char != '-');
        if !words.any(|word| PACKAGE_WORDS.contains(&word)) {
            return Ok(());
        }
        let thin =
            |dir: &Path| fs::read_to_string(dir.join(PATH_FILE)).ok().filter(|it| it.starts_with(THIN));
        for (users, copy) in environment.python.iter().filter(|(_, copy)| !has_own_packages(copy)) {
            for (from, to) in
                package_dirs(copy).iter().map(|dir| (Path::new(users).join(dir), copy.join(dir)))
            {
                let Some(text) = thin(&to).filter(|_| thin(&from).is_none()) else { continue };
                let mut copier = self.copier();
                copier.copy(&from, &to, CopyReason::Dependency)?;
                let hook = text.rfind("exec(open(").filter(|_| copier.too_large.is_empty());
                records::create(
                    &to.join(PATH_FILE),
                    hook.map_or(text.clone(), |at| format!("import site; {}", &text[at..])),
                )?;
                self.report_too_large(&copier.too_large)?;
            }
        }
        Ok(())
    }

    /// Returns the copy. That of an environment beside the checkout lies beside the workspace.
    fn copy_outside_environment(&self, dir: &Path, environment: &mut Environment) -> Result<PathBuf> {
        let (real, users) = (real_path(dir), self.slot.pool.repo().users_checkout());
        let copy = match self.slot.pool.resolve(dir, |_| None).inside() {
            Some(path) => self.root().join(path),
            None if real.parent() == users.root().parent() => {
                self.root().with_file_name(real.file_name().unwrap_or_default())
            }
            None => self.slot.state("python").join(super::pool::name_for(&real)),
        };
        if !environment.python.iter().any(|(_, known)| *known == copy) {
            self.copy_environment(dir, &copy, environment)?;
        }
        Ok(copy)
    }

    fn copy_environment(&self, from: &Path, to: &Path, environment: &mut Environment) -> Result<()> {
        let [old, real, new] = [from, &real_path(from), to].map(|path| path.to_string_lossy().into_owned());
        let paths = [(old, new.clone()), (real, new)];
        let config = from.join("pyvenv.cfg");
        let packages =
            package_dirs(from).into_iter().map(|dir| (dir.clone(), Some(from.join(dir)))).collect::<Vec<_>>();
        self.create_environment(to, &fs::read(&config).at(&config)?, &packages, environment)?;
        for program in records::list(&from.join(BIN))?.iter().filter(|it| !it.is_dir()) {
            copy_launcher(program, to, &paths)?;
        }
        environment.protect(from, true);
        environment.python.extend(paths.iter().map(|(old, _)| (old.clone(), to.to_owned())));
        environment.replaced.extend(paths);
        Ok(())
    }

    /// For a Python whose packages are in no virtual environment: the system's, pyenv's or conda's.
    fn copy_interpreter(&self, python: &Interpreter, environment: &mut Environment) -> Result<PathBuf> {
        let (to, version) = (self.slot.state("python").join("default"), &python.version);
        let home = python.program.with_file_name("");
        let config = format!(
            "home = {}\ninclude-system-site-packages = true\nversion = {version}\n",
            home.components().as_path().display()
        );
        let minor = format!("python{}", version.rsplit_once('.').unwrap_or_default().0);
        let packages =
            if cfg!(windows) { "Lib".into() } else { Path::new("lib").join(&minor) }.join("site-packages");
        self.create_environment(&to, config.as_bytes(), &[(packages, None)], environment)?;
        for script in records::list(&python.scripts)?.iter().filter(|it| python_script(it).is_some()) {
            copy_launcher(script, &to, &[])?;
        }
        for name in ["python", "python3", &minor] {
            let link = to.join(BIN).join(name);
            records::remove(&link)?;
            os::link_python(&python.program, &link).at(&link)?;
        }
        python.packages.iter().filter(|dir| dir.is_dir()).for_each(|dir| environment.protect(dir, true));
        Ok(to)
    }

    /// Each of `packages` is a directory of the copy, and the user's that it imports from.
    fn create_environment(
        &self,
        dir: &Path,
        config: &[u8],
        packages: &[(PathBuf, Option<PathBuf>)],
        environment: &mut Environment,
    ) -> Result<()> {
        let hook = self.slot.state("python-hook").join("sitecustomize.py");
        let checkouts =
            self.project_paths().iter().map(|(path, _)| literal(path.as_ref())).collect::<Vec<_>>();
        let constants = format!(
            "CHECKOUTS = [{}]\nWORKSPACE = {}\nCOPY_MARKER = \"{COPY_MARKER}\"\n",
            checkouts.join(", "),
            literal(self.root())
        );
        records::create(&hook, constants + include_str!("python_hook.py"))?;
        environment.python_hook = Some(self.slot.state("python-hook"));
        records::remove(dir)?;
        records::create(&dir.join("pyvenv.cfg"), config)?;
        records::create(&dir.join(COPY_MARKER), "")?;
        fs::create_dir(dir.join(BIN)).at(dir)?;
        for (own, users) in packages {
            let users =
                users.as_ref().map_or(String::new(), |it| format!("site.addsitedir({}); ", literal(it)));
            let line = format!(
                "import site; {users}exec(open({}).read(), {{\"__name__\": \"hook\"}})\n",
                literal(&hook)
            );
            records::create(&dir.join(own).join(PATH_FILE), line)?;
        }
        Ok(())
    }
}

/// Whether something was installed in a copy, which then has more than it was made with.
pub fn has_own_packages(copy: &Path) -> bool {
    package_dirs(copy).iter().any(|dir| records::list(&copy.join(dir)).is_ok_and(|files| files.len() > 1))
}

/// The text after the first line of a script that names a Python there.
fn python_script(file: &Path) -> Option<String> {
    let mut start = [0; 3];
    file.metadata().ok().filter(|it| it.is_file() && it.len() < 1 << 20)?;
    std::io::Read::read_exact(&mut fs::File::open(file).ok()?, &mut start)
        .ok()
        .filter(|()| &start == b"#!/")?;
    let text = fs::read_to_string(file).ok()?;
    let (first, rest) = text.split_once('\n')?;
    first.rsplit('/').next()?.starts_with("python").then(|| rest.to_owned())
}

/// Puts a program of the user's environment into the copy `environment`, so that it runs that one's Python.
fn copy_launcher(from: &Path, environment: &Path, paths: &[(String, String)]) -> Result<()> {
    let to = environment.join(BIN).join(from.file_name().unwrap_or_default());
    let text = match python_script(from) {
        // A first line cannot hold a long path, or one with a space.
        Some(rest) => {
            let python = environment.join(BIN).join("python").to_string_lossy().replace('\'', "'\"'\"'");
            Some(format!("#!/bin/sh\n'''exec' '{python}' \"$0\" \"$@\"\n' '''\n{rest}"))
        }
        None if from.is_symlink() => {
            let target = replace_paths(&fs::read_link(from).at(from)?.to_string_lossy(), paths);
            let is_local = Path::new(&target).is_absolute() || !target.contains('/');
            return os::symlink(&if is_local { target.into() } else { real_path(from) }, &to, from).at(&to);
        }
        None if from.metadata().at(from)?.len() > 1 << 20
            && !to.file_name().unwrap_or_default().to_string_lossy().starts_with("python") =>
        {
            return os::symlink(from, &to, from).or_else(|_| fs::copy(from, &to).map(drop)).at(&to);
        }
        None => fs::read_to_string(from).ok().map(|text| replace_paths(&text, paths)),
    };
    match text {
        Some(text) => {
            fs::write(&to, text).at(&to)?;
            os::inherit_permissions(&to, &from.metadata().at(from)?, None).at(&to)
        }
        None => records::copy(from, &to),
    }
}
