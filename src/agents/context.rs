//! The files behind `$CONTEXT` and `$RLM_PROMPT_FILE`.
//!
//! A [`Context`] is a private, read-only copy, so a child cannot alter the user's file through it.
//! Short ones stay in memory until a tool could look at them.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::base::fault::Fault;
use crate::base::home;
use crate::base::scratch::Scratch;
use crate::text;
use crate::text::kind::{self, NotText};

/// Up to this size, a context is also placed in the child's first message.
pub const INLINE_BYTES: u64 = 16 * 1024;

const PROBED: usize = 128 << 10;
/// More than any window takes. A packed file may hold far more.
const MOST_READ: u64 = 128 << 20;

pub struct Context {
    pub path: PathBuf,
    pub bytes: u64,
    /// Whether the user's hooks made it differ from its source.
    pub rewritten: bool,
    text: Option<String>,
    written: OnceLock<Result<(), Fault>>,
}

impl Context {
    pub fn of_text(scratch: &Scratch, name: &str, text: String) -> Self {
        Self {
            path: scratch.name(name),
            bytes: text.len() as u64,
            rewritten: false,
            text: Some(text),
            written: OnceLock::new(),
        }
    }

    /// Copies `source`, of any length, to its end.
    pub fn of_stream(scratch: &Scratch, name: &str, source: impl Read) -> io::Result<Self> {
        let mut source = text::decoded(source);
        let mut head = Vec::new();
        source.by_ref().take(INLINE_BYTES + 1).read_to_end(&mut head)?;
        if let Some(text) = str::from_utf8(&head)
            .ok()
            .filter(|text| text.len() as u64 <= INLINE_BYTES && !text.contains('\0'))
        {
            return Ok(Self::of_text(scratch, name, text.to_owned()));
        }
        let mut context =
            Self { path: scratch.name(name), bytes: 0, rewritten: false, text: None, written: Ok(()).into() };
        context.bytes = write(scratch, &context.path, head.as_slice().chain(source))?;
        Ok(context)
    }

    /// The text, if it is short enough for a first message.
    pub fn inline(&self) -> Option<&str> {
        self.text.as_deref().filter(|_| self.bytes <= INLINE_BYTES)
    }

    pub fn read(&self) -> io::Result<String> {
        self.text
            .clone()
            .map_or_else(|| text::read_from(text::unpacked(File::open(&self.path)?)?.take(MOST_READ)), Ok)
    }

    /// Why it cannot be put into a message as text, if it cannot. It blocks.
    pub fn not_text(&self) -> Option<NotText> {
        let mut start = Vec::new();
        match &self.text {
            Some(text) => start.extend(text.bytes().take(PROBED)),
            None => drop(
                text::unpacked(File::open(&self.path).ok()?)
                    .ok()?
                    .take(PROBED as u64)
                    .read_to_end(&mut start),
            ),
        }
        kind::check(&start, ["csv", "tsv"].contains(&text::extension(&self.path).as_str())).err()
    }

    /// Makes sure that the file exists.
    pub fn file(&self, scratch: &Scratch) -> Result<&Path, Fault> {
        let written = self.written.get_or_init(|| {
            let written = write(scratch, &self.path, self.text.as_deref().unwrap_or_default().as_bytes());
            written
                .map(drop)
                .map_err(|error| Fault::new(format!("Cannot write {}: {error}", self.path.display())))
        });
        written.clone().map(|()| self.path.as_path())
    }
}

fn write(scratch: &Scratch, path: &Path, source: impl Read) -> io::Result<u64> {
    scratch.open()?;
    let mut file = home::create_private_file(path)?;
    let bytes = io::copy(&mut io::BufReader::with_capacity(256 * 1024, source), &mut file)?;
    let mut permissions = file.metadata()?.permissions();
    permissions.set_readonly(true);
    file.set_permissions(permissions).map(|()| bytes)
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.written.get().is_some() {
            fs::remove_file(&self.path).ok();
        }
    }
}

/// Lets siblings share one copy of a large file.
#[derive(Default)]
pub struct ContextCopies(Mutex<HashMap<(PathBuf, u64, SystemTime), Weak<Context>>>);

impl ContextCopies {
    pub fn of(&self, scratch: &Scratch, path: &Path) -> io::Result<Arc<Context>> {
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let name = Path::new("context").with_extension(path.extension().unwrap_or_default());
        let copy = || Context::of_stream(scratch, &name.to_string_lossy(), File::open(path)?).map(Arc::new);
        if metadata.len() <= INLINE_BYTES * 16 {
            return copy();
        }
        let key = (path.to_owned(), metadata.len(), metadata.modified()?);
        let mut copies = self.0.lock();
        copies.retain(|_, copy| copy.strong_count() > 0);
        match copies.get(&key).and_then(Weak::upgrade) {
            Some(shared) => Ok(shared),
            None => copy().inspect(|copy| drop(copies.insert(key, Arc::downgrade(copy)))),
        }
    }
}
