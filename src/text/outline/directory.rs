//! The source files beneath a directory.
//!
//! A [`Directory`] parses its files in parallel but hands them out in order, a batch at a time, so
//! a caller whose output is full can stop without paying for the rest.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Error;
use super::document::{Document, load};
use super::language::Format;
use crate::text::split::walk;

const FILES_PER_THREAD: usize = 8;

/// Says whether a file of a directory may be shown, given the path that the caller would type.
pub type Gate = Box<dyn Fn(&str) -> Result<(), String> + Sync>;

pub(super) struct Directory {
    gate: Gate,
    pub name: String,
    pub files: Vec<File>,
    /// Files in unknown languages, and entries that could not be read.
    pub others: usize,
}

pub(super) struct File {
    path: PathBuf,
    /// Beneath the directory, with forward slashes.
    pub relative: String,
}

impl Directory {
    pub fn list(root: &Path, name: &str, gate: Gate) -> Result<Self, Error> {
        root.read_dir().map_err(|source| Error::Read { name: name.to_owned(), source })?;
        let (mut files, mut others) = (Vec::new(), 0);
        for entry in walk(root).build() {
            match entry.map(|entry| (entry.file_type(), entry.into_path())) {
                Ok((_, path)) if path == root => {}
                Ok((Some(kind), _)) if kind.is_dir() => {}
                Ok((Some(kind), path)) if kind.is_file() && Format::of(&path, "").is_some() => {
                    let relative = path.strip_prefix(root).unwrap_or(&path).to_string_lossy();
                    files.push(File { relative: relative.replace(std::path::MAIN_SEPARATOR, "/"), path });
                }
                _ => others += 1,
            }
        }
        if files.is_empty() {
            return Err(Error::NoFiles(name.to_owned()));
        }
        // Files near the top say most about a directory, so they are the last to be left out.
        files.sort_by_key(|file| file.relative.matches('/').count());
        Ok(Self { gate, name: name.to_owned(), files, others })
    }

    /// The path that the caller would type.
    fn name_of(&self, relative: &str) -> String {
        match self.name.as_str() {
            "" | "." | "./" => relative.to_owned(),
            name => format!("{}/{relative}", name.trim_end_matches('/')),
        }
    }

    /// One result for each file, in order: nothing for those that are not `wanted` by name and text.
    pub fn documents(
        &self,
        wanted: impl Fn(&str, &str) -> bool + Sync,
    ) -> impl Iterator<Item = Result<Option<Document>, Error>> {
        let threads = std::thread::available_parallelism().map_or(1, NonZero::get);
        self.files.chunks(threads * FILES_PER_THREAD).flat_map(move |batch| {
            let read = |file: &File| {
                let name = self.name_of(&file.relative);
                let text = load(&file.path, &name)?;
                if !wanted(&name, &text) {
                    return Ok(None);
                }
                let blocked =
                    |reason| Error::Read { name: name.clone(), source: std::io::Error::other(reason) };
                (self.gate)(&name).map_err(blocked)?;
                Document::parse(&file.path, &name, text).map(Some)
            };
            let results: Vec<_> = batch.iter().map(|_| OnceLock::new()).collect();
            let next = AtomicUsize::new(0);
            let work = || {
                let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                for index in indices.take_while(|&index| index < batch.len()) {
                    results[index].get_or_init(|| read(&batch[index]));
                }
            };
            std::thread::scope(|scope| {
                for _ in 1..threads.min(batch.len()) {
                    scope.spawn(work);
                }
                work();
            });
            results.into_iter().filter_map(OnceLock::into_inner)
        })
    }
}
