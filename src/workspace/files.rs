//! A directory seen through a private git index. [`Files`] turns the directory into a tree and
//! back; the index remembers what each file looked like, so only changed files are read or written.
//!
//! Submodules and other nested repositories that hold files are read as plain directories. That is
//! how a child can read and edit them, and why a repository that it creates is not lost.

use std::fs;
use std::path::{Path, PathBuf};

use super::error::At;
use super::git::{ABSENT, Delta, Git, Oid, call_in};
use super::program::{Call, fields};
use super::{Kind, Result, os, records};

/// How often a scan is tried while files change under it.
const ATTEMPTS: usize = 3;

#[derive(Clone)]
pub struct Files<'a> {
    pub git: &'a Git,
    pub root: PathBuf,
    pub index: PathBuf,
    /// Stands in for the user's global ignore file; see [`Files::ignore`].
    pub ignore_file: PathBuf,
    /// A workspace, where every file must be read, rather than the user's checkout.
    pub lent: bool,
}

/// An entry of the index.
pub struct Entry {
    pub path: PathBuf,
    pub submodule: bool,
    /// Marked `assume-unchanged` or `skip-worktree`.
    pub unwatched: bool,
}

pub struct Scan {
    pub tree: Oid,
    pub found_repository: bool,
}

impl Files<'_> {
    pub fn call(&self, args: &[&str]) -> Call {
        let mut settings = vec![format!("core.excludesFile={}", self.ignore_file.display())];
        // A worktree's index is copied for the child, whose tools may insist on its checksum.
        settings.push(format!("index.skipHash={}", !self.lent || self.git.repo.kind() == Kind::Jj));
        if self.lent && os::HAS_MODES {
            settings.extend(["core.fileMode=true", "core.trustctime=true"].map(String::from));
        }
        let call = self.git.call_with(settings, args).dir(&self.root);
        call.env("GIT_WORK_TREE", &self.root).env("GIT_INDEX_FILE", &self.index)
    }

    /// Ignores what the user ignores everywhere, jj's own directory, and `more`. Says whether
    /// that differs from before.
    pub fn ignore(&self, more: &[PathBuf]) -> Result<bool> {
        let mut rules = fs::read(&self.git.global_ignore).unwrap_or_default();
        rules.extend(b"\n.jj/\n");
        for path in more {
            let special = |letter| "\\*?[ ".contains(letter).then_some('\\').into_iter().chain([letter]);
            let literal = path.to_string_lossy().chars().flat_map(special).collect::<String>();
            rules.extend(format!("/{literal}\n").bytes());
        }
        if fs::read(&self.ignore_file).is_ok_and(|old| old == rules) {
            return Ok(false);
        }
        records::replace(&self.ignore_file, &rules).map(|()| true)
    }

    /// Does `work` on a draft of the index that replaces it on success, so that a killed process
    /// leaves no lock behind and a failed one no half-made index.
    pub fn update<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let beside = self.index.with_file_name("");
        let drafts = tempfile::Builder::new().prefix("draft-").tempdir_in(&beside).at(&beside)?;
        let draft = Self { index: drafts.path().join("index"), ..self.clone() };
        if self.index.exists() && fs::hard_link(&self.index, &draft.index).is_err() {
            records::copy(&self.index, &draft.index)?;
        }
        let outcome = work(&draft)?;
        records::present(fs::rename(&draft.index, &self.index)).at(&self.index)?;
        Ok(outcome)
    }

    /// Stores every file that is tracked or not ignored. The `submodules` stay as they are.
    pub fn scan(&self, submodules: &[PathBuf]) -> Result<Scan> {
        let (mut found_repository, mut failures) = (false, 0);
        loop {
            let mut call = self.call(&["add", "--all", "--ignore-errors"]);
            let output = call.output()?;
            let said = String::from_utf8_lossy(&output.stderr);
            if !said.is_empty() && self.open_repositories(submodules)? {
                found_repository = true;
                continue;
            }
            let unreadable = |line: &str| line.ends_with("Permission denied") && line.contains("open(");
            let tolerable = !self.lent && output.status.code() == Some(1) && said.lines().any(unreadable);
            if output.status.success() || (tolerable && !said.contains("No space left")) {
                return Ok(Scan { tree: self.tree()?, found_repository });
            }
            failures += 1;
            if failures == ATTEMPTS {
                return Err(call.failure(&output));
            }
        }
    }

    pub fn tree(&self) -> Result<Oid> {
        self.call(&["write-tree"]).text().map(Oid)
    }

    /// Stores `paths` although they are ignored.
    pub fn force(&self, paths: &[PathBuf]) -> Result<()> {
        let is_file = |path: &&PathBuf| self.root.join(path).symlink_metadata().is_ok_and(|it| !it.is_dir());
        let call = self.call(&["update-index", "--add", "--replace", "-z", "--stdin"]);
        call.input_paths(paths.iter().filter(is_file)).run().map(drop)
    }

    /// Makes the directory hold `tree` and, apart from ignored files, nothing else.
    pub fn reset(&self, tree: &Oid) -> Result<()> {
        self.update(|draft| draft.call(&["read-tree", "--reset", "-u", tree.as_str()]).run())?;
        self.clean()
    }

    /// As [`Files::reset`], for a directory known to differ from `to` by `deltas`, and if `is_tidy`
    /// to hold no empty directory.
    pub fn switch(&self, deltas: &[Delta], to: &Oid, is_tidy: bool) -> Result<()> {
        let step = |draft: &Self| draft.call(&["read-tree", "-m", "-u", to.as_str()]).run();
        if !deltas.is_empty() && self.update(step).is_err() {
            return self.reset(to);
        }
        if is_tidy && !deltas.iter().any(|delta| delta.path.ends_with(".gitignore")) {
            Ok(())
        } else {
            self.clean()
        }
    }

    fn clean(&self) -> Result<()> {
        self.call(&["clean", "-ffdq"]).run().map(drop)
    }

    /// Stores `paths`, the only files that changed, whether they are ignored or gone.
    pub fn note(&self, paths: impl IntoIterator<Item = PathBuf>) -> Result<Oid> {
        self.update(|draft| {
            let args = ["update-index", "--add", "--remove", "--replace", "-z", "--stdin"];
            draft.call(&args).input_paths(paths).run()?;
            draft.tree()
        })
    }

    pub fn entries(&self) -> Result<Vec<Entry>> {
        let entry = |line: &[u8]| {
            let tab = memchr::memchr(b'\t', line)?;
            let unwatched = line[0] == b'S' || line[0].is_ascii_lowercase();
            Some(Entry { path: os::path_from(&line[tab + 1..]), submodule: &line[2..4] == b"16", unwatched })
        };
        Ok(fields(&self.call(&["ls-files", "-z", "-v", "--stage"]).run()?).filter_map(entry).collect())
    }

    pub fn submodules(&self) -> Result<Vec<PathBuf>> {
        let entries = if self.root.join(".gitmodules").exists() { self.entries()? } else { Vec::new() };
        Ok(entries.into_iter().filter(|entry| entry.submodule).map(|entry| entry.path).collect())
    }

    /// Which of `paths` are ignored and not tracked.
    pub fn ignored(&self, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        self.check_ignore(&[], paths)
    }

    /// Whether `deltas` add or remove a file that an ignore rule matches.
    pub fn any_ignored(&self, deltas: &[Delta]) -> Result<bool> {
        let one_sided = deltas.iter().filter(|delta| delta.old_mode == ABSENT || delta.mode == ABSENT);
        let paths = one_sided.map(|delta| delta.path.clone()).collect::<Vec<_>>();
        Ok(!paths.is_empty() && !self.check_ignore(&["--no-index"], &paths)?.is_empty())
    }

    fn check_ignore(&self, options: &[&str], paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        // git gives up on the whole list at a path that leads through a link.
        let is_direct = |path: &&PathBuf| {
            !path.ancestors().skip(1).any(|dir| dir.file_name().is_some() && self.root.join(dir).is_symlink())
        };
        // The prefix keeps a leading colon from being read as a pathspec's.
        let asked = paths.iter().filter(is_direct).map(|path| Path::new(".").join(path));
        let args = [&["check-ignore", "-z", "--stdin"], options].concat();
        let output = self.call(&args).input_paths(asked).output()?;
        Ok(fields(&output.stdout).map(|path| os::path_from(path).components().skip(1).collect()).collect())
    }

    /// Makes git look into nested repositories, which it does once the index has an entry below
    /// them. The next `add` corrects those entries. Says whether there were any.
    pub fn open_repositories(&self, except: &[PathBuf]) -> Result<bool> {
        let linked = self.entries()?.into_iter().filter(|entry| entry.submodule).map(|entry| entry.path);
        let untracked = self.call(&["ls-files", "-z", "--others", "--exclude-standard"]).paths()?;
        let nested = |path: &PathBuf| {
            let dir = self.root.join(path);
            !except.contains(path) && !dir.is_symlink() && dir.join(".git").exists()
        };
        let repositories = linked.chain(untracked).filter(nested).collect::<Vec<_>>();
        if repositories.is_empty() {
            return Ok(false);
        }
        let empty = self.call(&["hash-object", "-w", "--stdin"]).input("").text()?;
        let mut lines = Vec::new();
        for repository in &repositories {
            let dir = self.root.join(repository);
            // What it tracks counts even where the outer repository's rules would ignore it.
            let mut tracked = call_in(&self.git.repo, &dir, &["ls-files", "-z"]).paths().unwrap_or_default();
            tracked.retain(|path| dir.join(path).is_file());
            tracked.push(".rlm-placeholder".into());
            let prefix = repository.as_os_str().as_encoded_bytes();
            let prefix = prefix.strip_suffix(b"/").unwrap_or(prefix);
            for path in tracked {
                lines.extend(format!("100644 {empty}\t").bytes());
                lines.extend([prefix, b"/", path.as_os_str().as_encoded_bytes(), b"\0"].concat());
            }
        }
        self.call(&["update-index", "--add", "--replace", "-z", "--index-info"]).input(lines).run()?;
        Ok(true)
    }
}
