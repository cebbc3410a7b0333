//! The private copy of a command's full output.
//!
//! A [`Saved`] file lasts only if a result names it. A [`GrowingFile`] reads one while it is still being
//! written, so that a long output is saved and reduced at the same time.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::mpsc::Receiver;

use crate::base::home::{Home, create_private_file};
use crate::base::ids::random_hex;

/// The file for a full output. It is removed again unless a result names it.
pub struct Saved {
    pub file: File,
    pub path: PathBuf,
    kept: bool,
}

impl Saved {
    pub fn new(home: &Home) -> io::Result<Self> {
        let path = home.dir("outputs")?.join(format!("{}.log", random_hex(6)));
        Ok(Self { file: create_private_file(&path)?, path, kept: false })
    }

    pub fn keep(&mut self) {
        self.kept = true;
    }
}

impl Drop for Saved {
    fn drop(&mut self) {
        if !self.kept {
            let _ = fs::remove_file(&self.path);
        }
    }
}

pub struct GrowingFile {
    pub file: File,
    /// Has a message when the file has grown, and closes when it is complete.
    pub grown: Receiver<()>,
}

impl Read for GrowingFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.file.read(buffer)? {
                0 if self.grown.recv().is_ok() => {}
                0 => return self.file.read(buffer),
                length => return Ok(length),
            }
        }
    }
}
