//! A directory seen through a private git index. [`Files`] turns the directory into a tree and
//! back; the index remembers what each file looked like, so only changed files are read or written.

use std::fs;
use std::path::{Path, PathBuf};

use super::error::At;
use super::git::{Git, Oid};
use super::program::{Process, fields};
use super::{Result, os, records};

#[derive(Clone)]
pub struct Files<'a> {
    pub git: &'a Git,
    pub root: PathBuf,
    pub index: PathBuf,
    /// Stands in for the user's global ignore file; see [`Files::ignore`].
    pub ignore_file: PathBuf,
    /// A workspace, where every file must be read, rather than the user's checkout.
    pub lent: bool,
    /// Files outside the user's sparse checkout are absent here too.
    pub sparse: bool,
}

/// An entry of the index.
pub struct Entry {
    pub path: PathBuf,
    pub mode: u32,
    /// Marked `assume-unchanged` or `skip-worktree`.
    pub unwatched: bool,
}

/// `path` as a line of an ignore file that matches nothing else.
pub fn ignore_rule(path: &Path) -> String {
    let special = |letter| "\\*?[ ".contains(letter).then_some('\\').into_iter().chain([letter]);
    format!("/{}\n", path.to_string_lossy().chars().flat_map(special).collect::<String>())
}

impl Files<'_> {
    pub fn call(&self, args: &[&str]) -> Process {
        let mut settings = vec![format!("core.excludesFile={}", self.ignore_file.display())];
        // A workspace's index is copied for the child, whose tools may insist on its checksum.
        settings.push(format!("index.skipHash={}", !self.lent));
        settings.push(format!("core.sparseCheckout={}", self.sparse));
        if !self.lent {
            // Git LFS keeps a copy of each file that it is shown.
            settings.push(format!("lfs.storage={}", self.git.own_objects.join("lfs").display()));
        } else if os::HAS_MODES {
            settings.extend(["core.fileMode=true", "core.trustctime=true"].map(String::from));
        }
        let call = self.git.call_with(settings, args).dir(&self.root);
        call.env("GIT_WORK_TREE", &self.root).env("GIT_INDEX_FILE", &self.index)
    }

    /// Ignores what the user ignores everywhere, jj's own directory, and `more`.
    pub fn ignore<'p>(&self, more: impl IntoIterator<Item = &'p PathBuf>) -> Result<()> {
        let mut rules = fs::read(&self.git.global_ignore).unwrap_or_default();
        rules.extend(b"\n.jj/\n");
        rules.extend(more.into_iter().flat_map(|path| ignore_rule(path).into_bytes()));
        if fs::read(&self.ignore_file).is_ok_and(|old| old == rules) {
            return Ok(());
        }
        records::replace(&self.ignore_file, &rules)
    }

    /// Does `work` on a draft of the index that replaces it on success, so that a killed process
    /// leaves no lock behind and a failed one no half-made index.
    pub fn update<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let drafts = records::drafts_in(&self.index.with_file_name(""))?;
        let draft = Self { index: drafts.path().join("index"), ..self.clone() };
        if self.index.exists() && fs::hard_link(&self.index, &draft.index).is_err() {
            records::copy(&self.index, &draft.index)?;
        }
        let outcome = work(&draft)?;
        records::present(fs::rename(&draft.index, &self.index)).at(&self.index)?;
        Ok(outcome)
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

    /// Writes the files of `tree` that differ from those here, and removes the tracked ones that it
    /// lacks. Git LFS leaves pointers, so that nothing is downloaded.
    pub fn check_out(&self, tree: &Oid) -> Result<()> {
        let call = self.call(&["read-tree", "--reset", "-u", tree.as_str()]);
        call.env("GIT_LFS_SKIP_SMUDGE", "1").run().map(drop)
    }

    /// Makes the index hold `tree`, and leaves the files alone.
    pub fn read_tree(&self, tree: &Oid) -> Result<()> {
        self.call(&["read-tree", "--reset", tree.as_str()]).run().map(drop)
    }

    pub fn remove_entries<P: AsRef<Path>>(&self, paths: impl IntoIterator<Item = P>) -> Result<()> {
        self.call(&["update-index", "--force-remove", "-z", "--stdin"]).input_paths(paths).run().map(drop)
    }

    /// The paths that `ls-files` lists with `options`, directories without their final slash.
    pub fn list(&self, options: &[&str]) -> Result<Vec<PathBuf>> {
        let paths = self.call(&[&["ls-files", "-z"], options].concat()).paths()?;
        Ok(paths.iter().map(|path| path.components().as_path().to_owned()).collect())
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
            let mode = u32::from_str_radix(str::from_utf8(&line[2..8]).ok()?, 8).ok()?;
            Some(Entry { path: os::path_from(&line[tab + 1..]), mode, unwatched })
        };
        Ok(fields(&self.call(&["ls-files", "-z", "-v", "--stage"]).run()?).filter_map(entry).collect())
    }

    /// Which of `paths` are ignored and not tracked.
    pub fn ignored(&self, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        // git gives up on the whole list at a path that leads through a link.
        let is_direct = |path: &&PathBuf| {
            !path.ancestors().skip(1).any(|dir| dir.file_name().is_some() && self.root.join(dir).is_symlink())
        };
        // The prefix keeps a leading colon from being read as a pathspec's.
        let asked = paths.iter().filter(is_direct).map(|path| Path::new(".").join(path));
        let output = self.call(&["check-ignore", "-z", "--stdin"]).input_paths(asked).output()?;
        Ok(fields(&output.stdout).map(|path| os::path_from(path).components().skip(1).collect()).collect())
    }
}
