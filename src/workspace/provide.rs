//! Brings in the ignored files that a child needs to run the tests: every `node_modules`, and what
//! `.worktreeinclude` names. They are copied, never linked, so that nothing a child does to them
//! reaches the user's; a kept workspace copies only what differs.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering;

use super::error::At;
use super::files::Files;
use super::lent::Lease;
use super::program::together;
use super::{Error, Kind, Result, Workspace, os, records};

/// Build caches that tools keep in `node_modules`. Each workspace has its own.
const CACHES: [&str; 4] = [".cache", ".vite", ".vite-temp", ".vitest"];

impl Workspace {
    /// Must precede every shell command, or other program, in the workspace. Only the first call does any work.
    pub fn prepare_shell(&self) -> Result<()> {
        let _only_one = self.preparing.lock();
        if self.is_prepared() {
            return Ok(());
        }
        // Another process may have prepared a held workspace, whose agent has installed more since.
        let done = self.slot.dir.join("prepared");
        if !fs::read_to_string(&done).is_ok_and(|lease| lease == self.lease_id) {
            let lease = self.lease()?;
            records::replace(&self.slot.dir.join("shell"), self.lease_id.as_bytes())?;
            let repo = self.slot.pool.repo();
            let imitate_git = || {
                self.slot.imitate_git(&lease.base)?;
                let childs_index = records::stamp(&self.root().join(".git/index"));
                records::write(&self.slot.lease_file(), &Lease { childs_index, ..lease })
            };
            let is_colocated = repo.kind() == Kind::Jj && repo.has_git();
            let (imitated, provided) = together(|| is_colocated.then(imitate_git), || self.provide());
            imitated.transpose().and(provided)?;
            self.run_setup()?;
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

    pub(super) fn source_for_children(&self) -> PathBuf {
        if self.is_prepared() { self.root().to_owned() } else { self.source.clone() }
    }

    /// What was last brought in, relative to the root.
    pub(super) fn provided(&self) -> Result<Vec<PathBuf>> {
        Ok(records::read(&self.slot.dir.join("provided.json"))?.unwrap_or_default())
    }

    fn provide(&self) -> Result<()> {
        let files = self.slot.files()?;
        let mut wanted = self.wanted(&Files { root: self.source.clone(), ..files.clone() })?;
        let written = self.written.lock().clone();
        wanted.retain(|path| !written.contains(path));
        let mut outdated = self.provided()?;
        let still_wanted = wanted.iter().collect::<HashSet<_>>();
        outdated.retain(|path| !still_wanted.contains(path) && !written.contains(path));
        if !outdated.is_empty() {
            files.ignored(&outdated)?.iter().try_for_each(|path| records::remove(&self.root().join(path)))?;
        }
        // They stay out of the change even if the child rewrites `.gitignore`.
        files.ignore(&wanted)?;
        records::write(&self.slot.dir.join("provided.json"), &wanted)?;
        for path in wanted.iter().chain(&self.submodules) {
            let inside = self.root().join(path);
            if self.map(&inside.with_file_name("")).starts_with(self.root()) {
                records::create_parent(&inside)?;
                self.mirror_path(path)?;
            }
        }
        Ok(())
    }

    fn wanted(&self, source: &Files) -> Result<Vec<PathBuf>> {
        let untracked =
            |more: &[&str]| source.call(&[&["ls-files", "-z", "--others", "--ignored"], more].concat());
        let ignored = untracked(&["--exclude-standard", "--directory"]).paths()?;
        let mut wanted =
            ignored.iter().filter(|path| path.ends_with("node_modules")).cloned().collect::<Vec<_>>();
        let list = source.root.join(".worktreeinclude");
        if let Some(patterns) = records::present(crate::text::read(&list)).at(&list)? {
            let copy = self.slot.dir.join("include");
            // A final backslash quotes the space that trimming took.
            let lines = patterns.split(['\r', '\n']).map(str::trim);
            let lines = lines.flat_map(|line| [line, if line.ends_with('\\') { " \n" } else { "\n" }]);
            records::replace(&copy, lines.collect::<String>().as_bytes())?;
            let named = untracked(&["--exclude-from"]).arg(&copy).paths()?;
            let ignored = ignored.iter().map(PathBuf::as_path).collect::<HashSet<_>>();
            let home = self.slot.pool.0.home.path();
            wanted.extend(named.into_iter().filter(|path| {
                path.ancestors().any(|above| ignored.contains(above))
                    && !path.iter().any(|name| name == "node_modules" || name == ".jj")
                    && (self.source.starts_with(home) || !self.source.join(path).starts_with(home))
            }));
        }
        let tidy = |path: &PathBuf| Some(path.to_str()?.trim_end_matches('/').into());
        Ok(wanted.iter().filter_map(tidy).collect())
    }

    /// Makes `path` in the workspace equal to `path` in the source.
    fn mirror_path(&self, path: &Path) -> Result<()> {
        let (from, to) = (self.source.join(path), self.root().join(path));
        let Some(theirs) = records::present(from.symlink_metadata()).at(&from)? else { return Ok(()) };
        let ours = to.symlink_metadata().ok();
        if theirs.is_dir() {
            let is_shared =
                |entry: &PathBuf| !CACHES.iter().chain(&[".git"]).any(|name| entry.ends_with(name));
            let names = |dir| -> Result<HashSet<_>> {
                let entries = records::list(dir)?.into_iter().filter(is_shared);
                Ok(entries.filter_map(|entry| Some(entry.file_name()?.to_owned())).collect())
            };
            let wanted = names(&from)?;
            if ours.is_some_and(|ours| ours.is_dir()) {
                names(&to)?.difference(&wanted).try_for_each(|name| records::remove(&to.join(name)))?;
            } else {
                records::remove(&to)?;
                fs::create_dir(&to).at(&to)?;
            }
            wanted.iter().try_for_each(|name| self.mirror_path(&path.join(name)))
        } else if theirs.is_symlink() {
            let target = self.retarget(path, fs::read_link(&from).at(&from)?);
            if fs::read_link(&to).is_ok_and(|old| old == target) {
                return Ok(());
            }
            records::remove(&to)?;
            os::symlink(&target, &to, &from).at(&to)
        } else if !theirs.is_file()
            || ours.is_some_and(|ours| {
                (ours.len(), ours.modified().ok()) == (theirs.len(), theirs.modified().ok())
            })
        {
            Ok(())
        } else {
            records::copy(&from, &to)?;
            // pnpm's launchers name the checkout in NODE_PATH.
            let launcher =
                path.parent().filter(|dir| dir.ends_with(".bin")).and_then(|_| fs::read_to_string(&to).ok());
            let [old, new] =
                [&self.source, self.root()].map(|root| root.join("").to_string_lossy().into_owned());
            launcher
                .filter(|text| text.contains(&old))
                .map_or(Ok(()), |text| fs::write(&to, text.replace(&old, &new)).at(&to))
        }
    }

    /// Where the copy of the link at `path` points: into the workspace if the link stays in the
    /// source, and to the same place if it leaves.
    fn retarget(&self, path: &Path, target: PathBuf) -> PathBuf {
        let climbs = target.components().take_while(|step| *step == Component::ParentDir).count();
        if target.is_relative() && climbs < path.components().count() {
            return target;
        }
        self.map(&self.slot.pool.repo().root().join(path).with_file_name("").join(target))
    }

    fn run_setup(&self) -> Result<()> {
        let Some(command) = &self.slot.pool.0.options.setup else { return Ok(()) };
        let (done, log) = (self.slot.dir.join("setup"), self.slot.dir.join("setup.log"));
        if fs::read_to_string(&done).is_ok_and(|ran| ran == *command) {
            return Ok(());
        }
        // A file rather than a pipe, which a daemon that the command starts would keep open.
        let output = File::create(&log).at(&log)?;
        let mut shell = Command::new(os::SHELL[0]);
        shell.args([os::SHELL[1], command]).current_dir(self.root()).stdin(Stdio::null());
        shell.stdout(output.try_clone().at(&log)?).stderr(output);
        for (name, value) in self.env() {
            match value {
                Some(value) => shell.env(name, value),
                None => shell.env_remove(name),
            };
        }
        let status = shell.status().map_err(|source| Error::Start { program: os::SHELL[0], source })?;
        if status.success() {
            return records::replace(&done, command.as_bytes());
        }
        let said = crate::text::read(&log).at(&log)?;
        let lines = said.lines().collect::<Vec<_>>();
        let output = format!("{status}\n{}", lines[lines.len().saturating_sub(20)..].join("\n"));
        Err(Error::Setup { command: command.clone(), output })
    }
}
