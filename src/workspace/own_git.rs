//! The git repository of a workspace. It starts as a copy of the user's HEAD, branches, tags, index,
//! configuration and hooks, borrows their objects, and shares nothing else.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use super::error::At;
use super::files::{Files, ignore_rule};
use super::git::{Oid, call_in};
use super::lease::Lease;
use super::program::{Process, fields, in_parallel};
use super::slot::Slot;
use super::snapshot::History;
use super::{Kind, Result, Workspace, os, records};

/// The stash is not among them: a child's `git stash pop` would make the user's stash its own edit.
const COPIED_REFS: [&str; 5] = ["refs/heads", "refs/tags", "refs/remotes", "refs/notes", "refs/replace"];

/// Settings that describe the user's git directory, or that would start work behind the child's back.
const NOT_COPIED: [&str; 11] = [
    "core.repositoryformatversion",
    "core.bare",
    "core.worktree",
    "core.fsmonitor",
    "core.splitindex",
    "core.logallrefupdates",
    "index.sparse",
    "lfs.storage",
    "extensions.",
    "include.",
    "includeif.",
];

impl Slot {
    /// Runs git on the workspace's own repository, without hooks.
    pub fn own_git(&self, args: &[&str]) -> Process {
        call_in(self.pool.repo(), &self.root, args).env("GIT_DIR", self.root.join(".git"))
    }

    /// The index that the child's git commands use. In format 1, `.git` is a file that names its directory.
    pub fn own_index(&self) -> Option<PathBuf> {
        let git = self.root.join(".git");
        let named = fs::read_to_string(&git).ok();
        let dir = named.map_or(git, |text| self.root.join(text.trim_start_matches("gitdir: ").trim_end()));
        Some(dir.join("index")).filter(|index| index.exists())
    }
}

impl Workspace {
    /// `parents_index` is a copy of the parent's index, if there is one. The child's git overlooks `links`.
    pub(super) fn create_own_git(
        &self,
        lease: &Lease,
        parents_index: &Path,
        links: &[PathBuf],
    ) -> Result<()> {
        let (git, dir, history) = (self.slot.pool.git()?, self.root().join(".git"), lease.history());
        let parents = lease.extra_files.parents_git.as_ref().filter(|dir| dir.join("HEAD").exists());
        let theirs = parents.unwrap_or(&git.common_dir);
        let read = |file: PathBuf| fs::read(file).unwrap_or_default();
        let stores = [&git.own_objects].into_iter().chain(&git.borrowed_objects);
        let alternates =
            stores.flat_map(|dir| [dir.as_os_str().as_encoded_bytes(), b"\n"].concat()).collect();
        let (config, refs) = in_parallel(|| self.users_config(), || self.users_refs(parents));
        let (packed, symbolic) = refs?;
        records::remove(&dir)?;
        records::remove(&self.root().join(".jj"))?;
        fs::create_dir_all(dir.join("refs/heads")).at(&dir)?;
        for (name, content) in [
            ("objects/info/alternates", alternates),
            ("config", config?.into_bytes()),
            ("packed-refs", packed.clone().into_bytes()),
            ("info/exclude", [read(theirs.join("info/exclude")), b"\n/.jj/\n".into()].concat()),
            ("info/attributes", self.attributes(read(theirs.join("info/attributes")))),
            ("info/sparse-checkout", read(self.slot.dir.join("sparse"))),
            ("shallow", read(theirs.join("shallow"))),
        ] {
            (!content.is_empty()).then(|| records::create(&dir.join(name), content)).transpose()?;
        }
        for (name, target) in symbolic {
            records::create(&dir.join(name), format!("ref: {target}\n"))?;
        }
        records::create(&self.slot.state("users-refs"), packed)?;
        parents.map(|parents| copy_objects(&parents.join("objects"), &dir.join("objects"))).transpose()?;
        self.copy_hooks(&theirs.join("hooks"))?;
        self.point_own_git(&history)?;
        self.stage_as_parent(&history, parents_index, links)
    }

    /// jj stores bytes as they are, so git must not convert them in a workspace of a jj repository.
    fn attributes(&self, users: Vec<u8>) -> Vec<u8> {
        let is_jj = self.slot.pool.repo().kind() == Kind::Jj && !self.slot.pool.repo().has_git();
        if is_jj { b"* -text -filter -ident\n".into() } else { users }
    }

    /// Moves HEAD, and forgets where the child has been.
    pub(super) fn point_own_git(&self, history: &History) -> Result<()> {
        let dir = self.root().join(".git");
        let id = history.head.as_ref().map(|head| format!("{}\n", head.id));
        records::remove(&dir.join("logs/HEAD"))?;
        match (&history.branch, id) {
            (None, Some(id)) => records::create(&dir.join("HEAD"), id),
            (branch, id) => {
                let branch = branch.as_deref().unwrap_or("refs/heads/main");
                id.map(|id| records::create(&dir.join(branch), id)).transpose()?;
                records::create(&dir.join("HEAD"), format!("ref: {branch}\n"))
            }
        }
    }

    /// Makes the child's index hold `tree`. It keeps what the slot's index knows of each file.
    pub(super) fn stage(&self, tree: &Oid, links: &[PathBuf]) -> Result<()> {
        let (files, index) = (self.slot.files()?, self.root().join(".git/index"));
        records::copy(&files.index, &index)?;
        self.slot.own_git(&["read-tree", "--reset", tree.as_str()]).run()?;
        if links.is_empty() {
            return Ok(());
        }
        let tracked = self.slot.own_git(&["ls-files", "-z"]).paths()?;
        let overlook = self.slot.own_git(&["update-index", "--skip-worktree", "-z", "--stdin"]);
        overlook.input_paths(links.iter().filter(|link| tracked.contains(link))).run().map(drop)
    }

    /// An index with conflicts has no tree; the child's is then HEAD's.
    fn stage_as_parent(&self, history: &History, parents_index: &Path, links: &[PathBuf]) -> Result<()> {
        let files = self.slot.files()?;
        let parents = Files { index: self.slot.state("staged"), sparse: false, ..files.clone() };
        let staged = records::copy(parents_index, &parents.index)
            .and_then(|()| parents.call(&["write-tree", "--missing-ok"]).text().map(Oid));
        let Ok(staged) = staged else {
            return self
                .stage(&history.head.as_ref().map_or(files.git.empty_tree(), |it| it.tree.clone()), links);
        };
        self.stage(&staged, links)?;
        let args = ["diff-index", "--cached", "-z", "--name-only", "--diff-filter=A", staged.as_str(), "--"];
        let mut intended = parents.call(&args).paths()?;
        intended.retain(|path| self.root().join(path).symlink_metadata().is_ok());
        if !intended.is_empty() {
            let args = ["add", "-Nf", "--sparse", "--pathspec-from-file=-", "--pathspec-file-nul"];
            self.slot.own_git(&args).env("GIT_LITERAL_PATHSPECS", "1").input_paths(intended).output()?;
        }
        Ok(())
    }

    /// Keeps the copies of ignored files out of the child's `git status`.
    pub(super) fn exclude_from_own_git(&self, paths: &[PathBuf]) -> Result<()> {
        let rules = paths.iter().map(|path| ignore_rule(path)).collect::<String>();
        let file = self.root().join(".git/info/exclude");
        if file.exists() { records::append(&file, rules.as_bytes()) } else { Ok(()) }
    }

    /// The refs as a `packed-refs` file, and the symbolic ones with their targets.
    fn users_refs(&self, parents_git: Option<&PathBuf>) -> Result<(String, Vec<(String, String)>)> {
        let (pool, format) = (&self.slot.pool, "--format=%(objectname) %(refname) %(symref)");
        let mut list = pool.git()?.repository_call(&[&["for-each-ref", format], &COPIED_REFS[..]].concat());
        if let Some(dir) = parents_git {
            list = list.env("GIT_DIR", dir);
        }
        let mut listed = list.text()?;
        if parents_git.is_none() && !pool.repo().has_git() {
            // Without a colocated checkout, jj keeps its bookmarks to itself.
            let exported = listed.lines().filter(|line| !line.contains(" refs/heads/"));
            let all = exported.map(String::from).chain(pool.jj().bookmarks_as_refs()?);
            listed = all.collect::<Vec<_>>().join("\n");
        }
        let (mut packed, mut symbolic) = (String::new(), Vec::new());
        for line in listed.lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                [id, name] => writeln!(packed, "{id} {name}").unwrap_or_default(),
                [_, name, target] if target.starts_with("refs/") => {
                    symbolic.push((name.into(), target.into()))
                }
                _ => {}
            }
        }
        Ok((packed, symbolic))
    }

    /// The repository's settings as one file. An `includeIf` would not hold for the workspace's path, so
    /// where there is one, the global settings are written out too.
    fn users_config(&self) -> Result<String> {
        let git = self.slot.pool.git()?;
        let listed = git.config(&["--list", "--show-scope", "-z"]).run()?;
        let listed = fields(&listed).map(String::from_utf8_lossy).collect::<Vec<_>>();
        let is_conditional = listed.iter().any(|entry| entry.starts_with("includeif."));
        let quoted = |text: &str| {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
        };
        let mut config = String::new();
        for pair in listed.as_chunks::<2>().0 {
            let (key, value) = pair[1].split_once('\n').unwrap_or((&pair[1], "true"));
            let is_copied =
                matches!(&*pair[0], "local" | "worktree") || (is_conditional && pair[0] == "global");
            let Some((section, name)) = key.rsplit_once('.') else { continue };
            if !is_copied || NOT_COPIED.iter().any(|prefix| key.starts_with(prefix)) {
                continue;
            }
            let section =
                section.split_once('.').map_or(section.into(), |(a, b)| format!("{a} {}", quoted(b)));
            let value = match Path::new(value).strip_prefix(&git.common_dir) {
                Ok(inside) => self.root().join(".git").join(inside).to_string_lossy().into_owned(),
                Err(_) => super::environment::replace_paths(value, &self.project_paths()),
            };
            writeln!(config, "[{section}]\n\t{name} = {}", quoted(&value)).unwrap_or_default();
        }
        let format = if git.is_sha256 { "1\n[extensions]\n\tobjectFormat = sha256" } else { "0" };
        let own = "[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n[core]\n\tfsmonitor = false\n\tlogAllRefUpdates = true";
        Ok(format!("{config}{own}\n\trepositoryformatversion = {format}\n"))
    }

    fn copy_hooks(&self, from: &Path) -> Result<()> {
        let to = self.root().join(".git/hooks");
        fs::create_dir(&to).at(&to)?;
        for entry in walkdir::WalkDir::new(from).min_depth(1).into_iter().flatten() {
            let Ok(name) = entry.path().strip_prefix(from) else { continue };
            let (hook, copy) = (entry.path(), to.join(name));
            if entry.file_type().is_dir() {
                fs::create_dir(&copy).at(&copy)?;
            } else if let Ok(real) = dunce::canonicalize(hook) {
                // A hook that is a link to a script of the project runs the child's copy of that script.
                match real.strip_prefix(self.slot.pool.repo().root()).map(|inside| self.root().join(inside)) {
                    Ok(own) if entry.path_is_symlink() && own.exists() && !own.starts_with(&to) => {
                        os::symlink(&own, &copy, &real).at(&copy)?;
                    }
                    _ if real.is_file() && hook.extension().is_none_or(|it| it != "sample") => {
                        records::copy(&real, &copy)?
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

/// Copies the objects that a parent has made. They cannot be borrowed, as the parent may end first.
fn copy_objects(from: &Path, to: &Path) -> Result<()> {
    let files = walkdir::WalkDir::new(from).into_iter().filter_entry(|entry| entry.file_name() != "info");
    for file in files.flatten().filter(|entry| entry.file_type().is_file()) {
        let copy = to.join(file.path().strip_prefix(from).unwrap_or(file.path()));
        records::create_parent(&copy)?;
        let linked = fs::hard_link(file.path(), &copy).or_else(|_| fs::copy(file.path(), &copy).map(drop));
        records::present(linked).at(&copy)?;
    }
    Ok(())
}
