//! Single files of a [`Snapshot`], for a child that has no tree checked out.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout};

use super::error::At;
use super::git::{EXECUTABLE, Git, LINK, Oid, SUBMODULE, TREE};
use super::paths::ResolvedPath;
use super::{Kind, Result, Snapshot, os, records};

/// A file, link, directory or submodule of a tree.
#[derive(Clone)]
pub struct TreeEntry {
    pub mode: u32,
    id: Oid,
}

impl TreeEntry {
    pub fn is_file(&self) -> bool {
        ![TREE, SUBMODULE].contains(&self.mode)
    }
}

/// Reads objects through one `git cat-file` process, and remembers the directories that it has seen.
pub struct TreeReader {
    process: Child,
    questions: ChildStdin,
    answers: BufReader<ChildStdout>,
    directories: HashMap<String, HashMap<Vec<u8>, TreeEntry>>,
}

impl Drop for TreeReader {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

impl TreeReader {
    fn start(git: &Git) -> Result<Self> {
        let mut process = git.call(&["cat-file", "--batch"]).env("GIT_NO_LAZY_FETCH", "1").start()?;
        let answers = BufReader::new(process.stdout.take().expect("the output of a call is a pipe"));
        let questions = process.stdin.take().expect("the input of a started call is a pipe");
        Ok(Self { process, questions, answers, directories: HashMap::new() })
    }

    /// `None` for an object that a partial clone has not fetched.
    fn content(&mut self, id: &Oid) -> io::Result<Option<Vec<u8>>> {
        self.questions.write_all(format!("{id}\n").as_bytes())?;
        let mut header = String::new();
        if self.answers.read_line(&mut header)? == 0 {
            return Err(io::Error::other("git cat-file has ended"));
        }
        let size = header.split_whitespace().nth(2).and_then(|size| size.parse::<usize>().ok());
        let Some(size) = size else { return Ok(None) };
        let mut content = vec![0; size + 1];
        self.answers.read_exact(&mut content)?;
        content.pop();
        Ok(Some(content))
    }

    fn entry(&mut self, tree: &Oid, path: &Path) -> io::Result<Option<TreeEntry>> {
        let mut here = TreeEntry { mode: TREE, id: tree.clone() };
        for name in path {
            if here.mode != TREE {
                return Ok(Some(here).filter(|here| here.mode == SUBMODULE));
            }
            if !self.directories.contains_key(&here.id.0) {
                let content = self.content(&here.id)?.unwrap_or_default();
                self.directories.insert(here.id.0.clone(), parse_tree(&content, tree.0.len() / 2));
            }
            let Some(next) = self.directories[&here.id.0].get(name.as_encoded_bytes()) else {
                return Ok(None);
            };
            here = next.clone();
        }
        Ok(Some(here))
    }
}

/// Each entry of a tree object is an octal mode, a space, a name, a NUL and an id.
fn parse_tree(mut content: &[u8], id_bytes: usize) -> HashMap<Vec<u8>, TreeEntry> {
    let next = || {
        let (space, nul) = (memchr::memchr(b' ', content)?, memchr::memchr(0, content)?);
        let mode = u32::from_str_radix(str::from_utf8(&content[..space]).ok()?, 8).ok()?;
        let (id, rest) = content[nul + 1..].split_at_checked(id_bytes)?;
        let name = content[space + 1..nul].to_vec();
        content = rest;
        let digits = id.iter().flat_map(|byte| [byte >> 4, byte & 15]);
        let id = Oid(digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect());
        Some((name, TreeEntry { mode, id }))
    };
    std::iter::from_fn(next).collect()
}

impl Snapshot {
    fn with_reader<T>(&self, read: impl FnOnce(&mut TreeReader) -> io::Result<T>) -> Result<T> {
        let (git, mut kept) = (self.pool().git()?, self.0.reader.lock());
        let mut reader = kept.take().map_or_else(|| TreeReader::start(git), Ok)?;
        let found = read(&mut reader).at(&git.dir)?;
        *kept = Some(reader);
        Ok(found)
    }

    /// For a path beneath a submodule, that submodule.
    pub(super) fn entry(&self, path: &Path) -> Result<Option<TreeEntry>> {
        self.with_reader(|reader| reader.entry(self.tree(), path))
    }

    /// Where the link at `path` points. An ignored link is looked at where the parent has it.
    pub(super) fn link(&self, path: &Path) -> Option<PathBuf> {
        match self.entry(path).ok()? {
            Some(TreeEntry { mode: LINK, id }) => {
                Some(os::path_from(&self.with_reader(|reader| reader.content(&id)).ok()??))
            }
            Some(TreeEntry { mode: SUBMODULE, .. }) | None => {
                fs::read_link(self.0.extra_files.source.join(path)).ok()
            }
            Some(_) => None,
        }
    }

    /// Makes `to` the snapshot's file at `path`, as a checkout would have it, or removes it if there is none.
    pub(super) fn write_file(&self, path: &Path, to: &Path) -> Result<()> {
        records::remove(to)?;
        let Some(TreeEntry { mode, id }) = self.entry(path)?.filter(TreeEntry::is_file) else {
            return Ok(());
        };
        let Some(blob) = self.with_reader(|reader| reader.content(&id))? else { return Ok(()) };
        records::create_parent(to)?;
        let (files, users) = (self.pool().checkout_files()?, self.pool().repo().root().join(path));
        if mode == LINK {
            return os::symlink(&os::path_from(&blob), to, &users).at(to);
        }
        let is_as_stored = || {
            users.metadata().is_ok_and(|it| it.len() == blob.len() as u64)
                && users.is_file()
                && fs::read(&users).is_ok_and(|it| it == blob)
        };
        if self.pool().repo().kind() == Kind::Jj || is_as_stored() {
            fs::write(to, &blob).at(to)?;
        } else if !files.copy_if_stored_as(path, &id, to)? {
            let convert = files.call(&["cat-file", "--filters", "--path"]).arg(path).arg(id.as_str());
            convert.env("GIT_LFS_SKIP_SMUDGE", "1").stdout(File::create(to).at(to)?).run()?;
        }
        os::inherit_permissions(to, &to.metadata().at(to)?, Some(mode == EXECUTABLE)).at(to)
    }

    /// The place where a tool finds what the child calls `path`. `None` if that takes a checked-out tree.
    pub fn map_for_read(&self, path: &Path) -> Result<Option<PathBuf>> {
        match self.pool().resolve(path, |inside| self.link(inside)) {
            ResolvedPath::Inside(inside) => self.readable(&inside),
            ResolvedPath::Outside(path) => Ok(Some(path)),
        }
    }

    pub(super) fn readable(&self, path: &Path) -> Result<Option<PathBuf>> {
        let (pool, copy) = (self.pool(), self.0.directory.slot.root.join(path));
        match self.entry(path)? {
            _ if path.starts_with(".git") => Ok(None),
            Some(TreeEntry { mode: TREE, .. }) => {
                // A directory that is still as it was is searched in place.
                let deltas = pool.git()?.deltas(self.tree(), &pool.scan_checkout()?.tree)?;
                let is_unchanged = deltas.iter().all(|delta| !delta.path.starts_with(path));
                Ok(is_unchanged.then(|| pool.repo().root().join(path)))
            }
            Some(TreeEntry { mode: SUBMODULE, .. }) => Ok(Some(self.0.extra_files.source.join(path))),
            Some(_) if copy.exists() => Ok(Some(copy)),
            Some(_) => {
                // A sibling may be reading the same file.
                let draft = self.0.directory.slot.dir.join(crate::base::ids::random_hex(8));
                self.write_file(path, &draft)?;
                records::create_parent(&copy)?;
                records::present(fs::rename(&draft, &copy)).at(&copy)?;
                Ok(Some(copy))
            }
            None => Ok(Some(pool.left_out_file(&self.0.extra_files, path)?.unwrap_or(copy))),
        }
    }

    /// A directory that stands for `cwd` while no tree is checked out.
    pub fn dir_for(&self, cwd: &Path) -> Result<PathBuf> {
        self.pool().resolve(cwd, |inside| self.link(inside)).create_in(&self.0.directory.slot.root)
    }
}
