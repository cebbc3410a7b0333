//! Brings in the ignored files that a child needs to build and test: dependencies, build output and
//! caches, and what `.worktreeinclude` or a variable names. They are copied, never linked, so that
//! nothing a child does to them reaches the user's.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::environment::named_paths;
use super::error::{At, listed};
use super::files::Files;
use super::mirror::Mirror;
use super::python::is_environment;
use super::{Result, Workspace, os, records};

const DEPENDENCIES: [&str; 6] = ["node_modules", "vendor", ".yarn", ".pnp.cjs", ".pnp.loader.mjs", ".bundle"];
const OUTPUT_DIRECTORIES: &str =
    "dist build out lib es esm cjs target generated __generated__ .svelte-kit .nuxt";
/// Of code and metadata that a build writes beside the sources.
const OUTPUT_EXTENSIONS: &str =
    "egg-info py pyi so pyd dylib dll node wasm js mjs cjs ts mts cts tsbuildinfo rs go c h";
/// A directory with one of these builds the sources at the absolute path where it was configured.
const CONFIGURED: [&str; 3] = ["CMakeCache.txt", "build.ninja", "config.status"];
const CACHE_DIRECTORIES: [&str; 4] = [".cache", ".gradle", ".turbo", ".parcel-cache"];

/// Why something ignored is brought in. Where not all fits, the earlier kinds go first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CopyReason {
    PythonEnvironment,
    Named,
    Dependency,
    Output,
    /// Copied only into a workspace that has none of its own.
    Cache,
}

fn is_tagged_cache(dir: &Path) -> bool {
    ["CACHEDIR.TAG", ".rustc_info.json"].iter().any(|tag| dir.join(tag).exists()) && !is_environment(dir)
}

fn is_configured(dir: &Path) -> bool {
    CONFIGURED.iter().any(|name| dir.join(name).exists())
}

/// Whether the directory's tool checks what is in it against the sources, so that it may outlive a child.
pub fn is_build_cache(dir: &Path) -> bool {
    is_tagged_cache(dir)
        || is_configured(dir)
        || CACHE_DIRECTORIES.iter().any(|name| dir.ends_with(name) && dir.is_dir())
}

fn need_of(path: &Path) -> Option<CopyReason> {
    let is_among = |names: &[&str]| names.iter().any(|name| path.ends_with(name));
    let is_output =
        || match path.extension().is_some_and(|it| OUTPUT_EXTENSIONS.split(' ').any(|known| it == known)) {
            false if path.is_dir() && OUTPUT_DIRECTORIES.split(' ').any(|name| path.ends_with(name)) => {
                !is_configured(path)
                    && !records::list(path).unwrap_or_default().iter().any(|it| is_configured(it))
            }
            has_extension => has_extension,
        };
    if is_environment(path) {
        Some(CopyReason::PythonEnvironment)
    } else if is_among(&DEPENDENCIES) || path.parent().is_some_and(|dir| dir.ends_with(".yarn")) {
        Some(CopyReason::Dependency)
    } else if is_tagged_cache(path) {
        // Those of tox and nox hold environments with the user's code installed.
        (!is_among(&[".tox", ".nox"])).then_some(CopyReason::Cache)
    } else {
        is_output().then_some(CopyReason::Output)
    }
}

/// Copies what fits in the setting `maxCopy` and on the disk, and remembers what did not.
pub struct Copier<'a> {
    workspace: &'a Workspace,
    bytes_left: u64,
    before_sources: SystemTime,
    pub too_large: Vec<PathBuf>,
}

impl Copier<'_> {
    pub fn copy(&mut self, from: &Path, to: &Path, need: CopyReason) -> Result<()> {
        if need == CopyReason::Cache && to.is_dir() && !to.is_symlink() {
            return Ok(());
        }
        // A link to a directory elsewhere would be shared with the user.
        let real = dunce::canonicalize(from).unwrap_or(from.to_owned());
        let leaves = from.is_symlink() && !real.starts_with(&self.workspace.extra_files.source);
        let latest = (need >= CopyReason::Output).then_some(self.before_sources);
        let source = if leaves { &real } else { from };
        let (workspace, most) = (self.workspace, self.bytes_left);
        let plan = || Mirror::plan(workspace, [source, to], latest, most);
        let mut planned = plan()?;
        // macOS clones a whole directory far sooner than its files one by one. The second plan mends the clone.
        if cfg!(target_os = "macos") && planned.is_some() && latest.is_none() && !source.is_symlink() {
            records::create_parent(to)?;
            if reflink_copy::reflink(source, to).is_ok() {
                planned = plan()?;
            }
        }
        match planned.filter(|it| it.bytes_to_copy <= os::free_bytes(&self.workspace.slot.dir) / 2) {
            Some(mirror) => {
                self.bytes_left -= mirror.bytes;
                records::create_parent(to)?;
                mirror.run()
            }
            None => {
                self.too_large
                    .push(from.strip_prefix(&self.workspace.extra_files.source).unwrap_or(from).into());
                records::remove(to)
            }
        }
    }
}

impl Workspace {
    /// What was brought in or has outlived an earlier child, relative to the root. It is never part of a change.
    pub(super) fn provided(&self) -> Result<Vec<PathBuf>> {
        Ok(records::read(&self.slot.dir.join("provided.json"))?.unwrap_or_default())
    }

    pub(super) fn set_provided(&self, paths: &[PathBuf]) -> Result<()> {
        let paths = paths.iter().filter_map(|path| path.to_str()).collect::<Vec<_>>();
        records::write(&self.slot.dir.join("provided.json"), &paths)
    }

    pub(super) fn copier(&self) -> Copier<'_> {
        let first_filled = records::stamp(&self.slot.dir.join("filled")).map_or(SystemTime::now(), |it| it.1);
        let started =
            self.lease().map_or(first_filled, |it| SystemTime::UNIX_EPOCH + Duration::from_secs(it.since));
        let before_sources = first_filled.min(started) - Duration::from_secs(2);
        Copier {
            workspace: self,
            bytes_left: self.slot.pool.0.options.max_copy,
            before_sources,
            too_large: Vec::new(),
        }
    }

    /// Returns the Python environments among what is wanted, which are not copied.
    pub(super) fn provide(&self, copier: &mut Copier) -> Result<Vec<PathBuf>> {
        let (source, written) = (&self.extra_files.source, self.written.lock().clone());
        let mut wanted = self.wanted()?;
        wanted.retain(|path, _| !written.contains(path));
        let outputs = self.valid_setup_outputs()?;
        let (mut provided, outdated): (Vec<_>, Vec<_>) = self.provided()?.into_iter().partition(|path| {
            wanted.contains_key(path) || outputs.contains(path) || is_build_cache(&self.root().join(path))
        });
        outdated.iter().try_for_each(|path| self.remove_unless_written(path))?;
        let submodules = self.lease()?.submodules;
        provided.extend(wanted.keys().cloned());
        provided.sort();
        provided.dedup();
        self.set_provided(&provided)?;
        self.exclude_from_own_git(&provided)?;
        wanted.retain(|path, need| *need < CopyReason::Output || !outputs.contains(path));
        let mut wanted = wanted
            .into_iter()
            .chain(submodules.into_iter().map(|it| (it, CopyReason::Named)))
            .collect::<Vec<_>>();
        // A directory above may be a link in the child's files.
        wanted.retain(|(path, _)| {
            crate::base::home::real_path(&self.root().join(path).with_file_name("")).starts_with(self.root())
        });
        wanted.sort_by_key(|(_, need)| *need);
        let (environments, copied): (Vec<_>, Vec<_>) =
            wanted.into_iter().partition(|(_, need)| *need == CopyReason::PythonEnvironment);
        copied
            .iter()
            .try_for_each(|(path, need)| copier.copy(&source.join(path), &self.root().join(path), *need))?;
        Ok(environments.into_iter().map(|(path, _)| path).collect())
    }

    fn remove_unless_written(&self, path: &Path) -> Result<()> {
        let (own, written) = (self.root().join(path), self.written.lock().clone());
        if !written.iter().any(|it| it.starts_with(path)) {
            return records::remove(&own);
        }
        let names = records::list(&own)?.into_iter().filter_map(|it| Some(path.join(it.file_name()?)));
        names.into_iter().try_for_each(|path| self.remove_unless_written(&path))
    }

    fn wanted(&self) -> Result<BTreeMap<PathBuf, CopyReason>> {
        let pool = &self.slot.pool;
        let ignore_file = self.slot.state("ignore");
        let source = Files { root: self.extra_files.source.clone(), ignore_file, ..self.slot.files()? };
        source.ignore([])?;
        let mut ignored = source.list(&["--others", "--ignored", "--exclude-standard", "--directory"])?;
        let untracked = source.list(&["--others", "--exclude-standard", "--directory"])?;
        ignored.extend(untracked.into_iter().filter(|path| is_environment(&source.root.join(path))));
        let mut wanted = ignored
            .iter()
            .filter_map(|it| Some((it.clone(), need_of(&source.root.join(it))?)))
            .collect::<BTreeMap<_, _>>();
        self.drop_output_of_other_sources(&mut wanted)?;
        let ignored = ignored.iter().map(PathBuf::as_path).collect::<HashSet<_>>();
        let hooks = pool.git()?.config(&["--path", "core.hooksPath"]).answer()?;
        let hooks = hooks.map(|dir| pool.repo().root().join(dir).to_string_lossy().into_owned());
        let variables =
            pool.repo().variables().into_iter().filter(|(name, _)| super::environment::is_mapped(name));
        let named = variables.map(|(_, value)| value).chain(hooks).flat_map(|value| named_paths(&value));
        let named = named.filter_map(|path| pool.resolve(&path, |_| None).inside());
        for path in named.chain(self.included(&source)?) {
            let theirs = source.root.join(&path);
            if path.ancestors().any(|above| ignored.contains(above)) && theirs.symlink_metadata().is_ok() {
                wanted.entry(path).or_insert_with(|| need_of(&theirs).unwrap_or(CopyReason::Named));
            }
        }
        let home = crate::base::home::real_path(pool.0.home.path());
        let mut outermost: Option<PathBuf> = None;
        wanted.retain(|path, _| {
            let theirs = source.root.join(path);
            let is_own =
                !source.root.starts_with(&home) && (theirs.starts_with(&home) || home.starts_with(&theirs));
            let is_covered = outermost.as_ref().is_some_and(|above| path.starts_with(above));
            let is_wanted = !is_own && !is_covered && !path.starts_with(".jj") && path.to_str().is_some();
            is_wanted.then(|| outermost = Some(path.clone())).is_some()
        });
        Ok(wanted)
    }

    /// A directory such as `dist` holds what the user built from the files beside it. Where those are not the
    /// target's, a check could pass on code that the target lacks.
    fn drop_output_of_other_sources(&self, wanted: &mut BTreeMap<PathBuf, CopyReason>) -> Result<()> {
        let (pool, around) = (&self.slot.pool, &self.extra_files);
        let is_built =
            |path: &PathBuf, need: &CopyReason| *need == CopyReason::Output && path.extension().is_none();
        if let Some(tip) = self.lease()?.history().users_head.filter(|_| around.is_target)
            && wanted.iter().any(|(path, need)| is_built(path, need))
        {
            let differing = pool.git()?.deltas(&tip.tree, &pool.scan_checkout()?.tree)?;
            let has_other = |dir: &Path| differing.iter().any(|delta| delta.path.starts_with(dir));
            wanted.retain(|path, need| !is_built(path, need) || !path.parent().is_some_and(has_other));
        }
        Ok(())
    }

    /// The untracked files that `.worktreeinclude` names.
    fn included(&self, source: &Files) -> Result<Vec<PathBuf>> {
        let list = source.root.join(".worktreeinclude");
        let Some(patterns) = records::present(crate::text::read(&list)).at(&list)? else {
            return Ok(Vec::new());
        };
        // A final backslash quotes the space that trimming took.
        let lines = patterns.split(['\r', '\n']).map(str::trim);
        let lines = lines.flat_map(|line| [line, if line.ends_with('\\') { " \n" } else { "\n" }]);
        let copy = self.slot.state("include");
        records::create(&copy, lines.collect::<String>())?;
        source.list(&["--others", "--ignored", "--exclude-from", &copy.to_string_lossy()])
    }

    /// Tells the child and its parent.
    pub(super) fn report_too_large(&self, paths: &[PathBuf]) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let note = format!(
            "Too large to copy into the workspace: {}. RLM_MAX_COPY and the free disk space set the limit.",
            listed(paths)
        );
        self.notes.lock().push(note.clone());
        self.tell_child(&note)
    }
}
