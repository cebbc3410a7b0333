//! Gets a [`Workspace`] ready for commands, and works out the [`Environment`] in which they run.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use super::confinement::confinement_obstacle;
use super::discards::COMMAND_LOG;
use super::environment::{Environment, SESSIONS, named_paths, replace_paths};
use super::error::{At, listed};
use super::git::{Git, config_home, directory_of_jj};
use super::program::in_parallel;
use super::wrapper::WORKSPACE;
use super::{Result, Workspace, os, records};
use crate::base::home::{expand_path, real_path};
use crate::base::processes::Session;

impl Workspace {
    /// Must precede every command in the workspace. Only the first call does any work. The setup command
    /// is ended once `is_stopped`.
    pub fn prepare_shell(&self, is_stopped: &dyn Fn() -> bool) -> Result<()> {
        let _only_one = self.preparing.lock();
        if self.is_prepared() {
            return Ok(());
        }
        // Another process may have prepared a held workspace, whose agent has installed more since.
        let done = self.slot.dir.join("prepared");
        if !fs::read_to_string(&done).is_ok_and(|lease| lease == self.lease_id) {
            self.fill()?;
            records::replace(&self.slot.dir.join("shell"), self.lease_id.as_bytes())?;
            records::create_parent(&self.environment_file())?;
            records::remove(&self.slot.state(SESSIONS))?;
            records::write(&self.environment_file(), &self.create_environment_for_shell()?)?;
            self.run_setup(is_stopped)?;
            records::replace(&done, self.lease_id.as_bytes())?;
        }
        self.prepared.store(true, Ordering::Release);
        Ok(())
    }

    /// Whether anything but file tools may have run here, also in a process that has died.
    pub(super) fn had_shell(&self) -> bool {
        fs::read_to_string(self.slot.dir.join("shell")).is_ok_and(|lease| lease == self.lease_id)
    }

    pub(super) fn is_prepared(&self) -> bool {
        self.prepared.load(Ordering::Acquire)
    }

    /// Holds the [`Environment`] of a prepared workspace.
    pub fn environment_file(&self) -> PathBuf {
        self.slot.state("environment.json")
    }

    /// The sessions of the commands that have run here. They are given only once.
    pub fn sessions(&self) -> Vec<Session> {
        let file = self.slot.state(SESSIONS);
        let lines = fs::read_to_string(&file).unwrap_or_default();
        records::remove(&file).ok();
        lines.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Brings in what the shell line names and the workspace lacks so far.
    pub fn prepare_line(&self, line: &str) -> Result<Environment> {
        self.note_discards()?;
        self.copy_large_named_in(line)?;
        let _only_one = self.preparing.lock();
        let known = Environment::read(&self.environment_file())?;
        let mut environment = known.clone();
        self.follow_python_named_in(line, &mut environment)?;
        self.copy_python_packages_for(line, &environment)?;
        if environment != known {
            records::write(&self.environment_file(), &environment)?;
        }
        Ok(environment)
    }

    /// As [`Workspace::prepare_line`], for a line that the user wrote with their checkout in mind.
    pub fn prepare_users_line(&self, line: &str) -> Result<(String, Environment)> {
        let environment = self.prepare_line(line)?;
        // Whatever quotes the checkout's name needs are in the line already; the pool's path must need none.
        let is_plain = |char: char| char.is_alphanumeric() || "/._-+@".contains(char);
        let paths = if self.slot.dir.to_string_lossy().chars().all(is_plain) {
            self.project_paths()
        } else {
            Vec::new()
        };
        Ok((replace_paths(&environment.redirect_line(line), &paths), environment))
    }

    /// The tops of the checkouts that this is a copy of, each with the workspace's own.
    pub(super) fn project_paths(&self) -> Vec<(String, String)> {
        let (repo, text) = (self.slot.pool.repo(), |path: &Path| path.to_string_lossy().into_owned());
        let mut tops =
            vec![text(&self.extra_files.source), text(repo.root()), text(repo.users_checkout().root())];
        tops.dedup();
        tops.into_iter().map(|top| (top, text(self.root()))).collect()
    }

    fn create_environment_for_shell(&self) -> Result<Environment> {
        let (options, mut environment, mut copier) =
            (&self.slot.pool.0.options, self.map_variables(), self.copier());
        let ((interpreter, has_jj), inside) =
            in_parallel(|| (self.find_interpreter(), self.copy_jj_settings()), || self.provide(&mut copier));
        self.follow_python(&inside?, interpreter, &mut environment)?;
        self.follow_cargo(&mut copier, &mut environment)?;
        self.report_too_large(&copier.too_large)?;
        if !self.extra_files.large.is_empty() {
            let names = listed(&self.extra_files.large);
            self.tell_child(&format!("These untracked files are large, so each is copied here only when a command names it: {names}."))?;
        }
        self.link_siblings(&mut environment)?;
        environment
            .on_path
            .push((None, self.create_wrappers(if has_jj? { &["git", "jj"] } else { &["git"] })?));
        environment.set(WORKSPACE, self.root());
        environment.set("GIT_CEILING_DIRECTORIES", self.slot.dir.join("w"));
        environment.set("GIT_TRACE2", self.slot.state(COMMAND_LOG));
        // By default these link the files of their caches, which are also those of the user's installation.
        environment.set("UV_LINK_MODE", "clone");
        environment.set("pnpm_config_package_import_method", "clone-or-copy");
        environment.is_confined = options.confine && confinement_obstacle().is_none();
        if environment.is_confined {
            self.close_users_files(&mut environment)?;
            self.replace_closed_directories(&mut environment)?;
        }
        Ok(environment)
    }

    fn map_variables(&self) -> Environment {
        let (pool, mut replaced) = (&self.slot.pool, self.project_paths());
        let users = pool.repo().users_checkout();
        // In a repository of dotfiles, nearly every variable would point into the checkout.
        if real_path(&expand_path("~")).starts_with(users.root()) {
            return Environment::default();
        }
        // A variable may reach the checkout through a link.
        for path in pool.repo().variables().values().flat_map(|value| named_paths(value)) {
            let Some(inside) = pool.resolve(&path, |_| None).inside() else { continue };
            let alias = path.ancestors().nth(inside.components().count()).filter(|_| path.ends_with(&inside));
            let [old, new] =
                alias.map_or([path.clone(), self.root().join(&inside)], |it| [it.into(), self.root().into()]);
            replaced.push((old.to_string_lossy().into(), new.to_string_lossy().into()));
        }
        let home = real_path(pool.0.home.path());
        let unchanged = [&*home, self.root()].into_iter().filter(|path| path.starts_with(users.root()));
        replaced.extend(unchanged.map(|path| (path.to_string_lossy().into(), path.to_string_lossy().into())));
        replaced.sort();
        replaced.dedup();
        Environment { replaced, ..Environment::default() }
    }

    fn close_users_files(&self, environment: &mut Environment) -> Result<()> {
        let (pool, users) = (&self.slot.pool, self.slot.pool.repo().users_checkout());
        let outer = (users.root() != pool.repo().root())
            .then(|| Git::open(&users, PathBuf::new(), None))
            .transpose()?;
        let (git, user_home) = (outer.as_ref().map_or_else(|| pool.git(), Ok)?, real_path(&expand_path("~")));
        environment.protect(users.root(), user_home.starts_with(users.root()));
        let jj = directory_of_jj(users.root()).ok().filter(|dir| dir.exists());
        [&git.dir, &git.common_dir].into_iter().chain(&jj).for_each(|dir| environment.protect(dir, true));
        let settings = [user_home.join(".gitconfig"), config_home().join("git/config")];
        settings.iter().filter(|file| file.exists()).for_each(|file| environment.protect(file, true));
        let readable = [".git", ".jj", ".pi/npm", ".pi/git"].map(|name| users.root().join(name));
        let readable = readable.iter().chain([&pool.0.options.program]);
        environment.confinement.readable.extend(readable.map(|path| real_path(path)));
        // pi-recursive's own directory may lie in the checkout.
        let home = real_path(pool.0.home.path());
        if home.starts_with(users.root()) {
            environment.confinement.open.push(home);
        }
        Ok(())
    }

    /// Tools expect to create files in these places, which may lie above something closed.
    fn replace_closed_directories(&self, environment: &mut Environment) -> Result<()> {
        let variables = self.slot.pool.repo().variables();
        for (name, usual) in
            [("TMPDIR", "/tmp"), ("XDG_CACHE_HOME", "~/.cache"), ("npm_config_cache", "~/.npm")]
        {
            let users =
                variables.get(name).filter(|it| !it.is_empty()).map_or(expand_path(usual), PathBuf::from);
            let nearest = users.ancestors().find(|dir| dir.exists()).unwrap_or(&users);
            if environment.confinement.can_create_in(nearest) {
                continue;
            }
            let own = self.slot.state(name);
            records::remove(&own)?;
            fs::create_dir(&own).at(&own)?;
            // The caches that exist are still shared.
            for cache in if name == "TMPDIR" { Vec::new() } else { records::list(&users)? } {
                os::symlink(&cache, &own.join(cache.file_name().unwrap_or_default()), &cache).at(&own)?;
            }
            environment.set(name, own);
        }
        Ok(())
    }
}
