//! Cuts an input of any size into pieces that fit a model's window.
//!
//! [`pieces`] turns a [`Source`] into [`Pieces`], an iterator that reads only as far as it is asked
//! to. Text flows from `records`, whose `layout` says where a line or another record ends, through
//! `packer`, which fills each [`Piece`] or gives each [`Record`]. A piece remembers its records, so it can be halved by the same rules.

mod error;
mod glob;
mod layout;
mod omissions;
mod packer;
mod piece;
mod records;
mod table;

use std::collections::{HashSet, VecDeque};
use std::path::PathBuf;

use regex::{Regex, RegexBuilder};

pub use error::Error;
pub(crate) use glob::walk;
use packer::Packer;
pub use piece::{Piece, cut};
use records::Records;

#[derive(Debug, Clone)]
pub enum Source {
    File(PathBuf),
    Glob { root: PathBuf, patterns: Vec<String> },
    Items(Vec<String>),
}

/// Which line of a table names its columns.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Header {
    #[default]
    Guess,
    None,
    Line(usize),
}

/// Each of these counts a table's row, a log's entry or an array's element as one line.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Gives records instead of pieces.
    pub each: bool,
    pub header: Header,
    /// Keeps only the lines that match this regular expression, each with its number.
    pub matching: Option<String>,
    /// The most lines in a piece, besides its header and overlap.
    pub lines: Option<usize>,
    /// The most bytes in a piece's text. Only a single character or table record exceeds it.
    pub max_bytes: usize,
    /// Lines repeated from the end of the piece before, as far as they fit in half a piece.
    pub overlap: usize,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Item {
    Piece(Piece),
    Record(Record),
    Skipped { source: String, reason: String },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    pub source: String,
    pub first_line: u64,
    pub last_line: u64,
    /// An object for a table's row, the value for JSON, and otherwise the text.
    pub data: serde_json::Value,
    /// Why it may make a total wrong, such as `has more fields than the header`.
    pub doubt: Option<&'static str>,
}

impl Item {
    pub fn source_mut(&mut self) -> &mut String {
        match self {
            Self::Piece(Piece { source, .. })
            | Self::Record(Record { source, .. })
            | Self::Skipped { source, .. } => source,
        }
    }
}

/// One file or list item that is yet to be read.
struct Input {
    name: String,
    size: u64,
    content: Content,
}

enum Content {
    File(PathBuf),
    Text(String),
    Unusable(String),
}

pub struct Pieces {
    /// What the latest input was read as, such as `CSV, header on line 2`.
    pub format: String,
    /// How many bytes that are not UTF-8 have been replaced in the inputs that were read to their end.
    pub replaced: u64,
    /// The directories that a glob has not searched, because they are ignored.
    pub unsearched: Vec<String>,
    options: Options,
    matcher: Option<Regex>,
    waiting: VecDeque<Input>,
    /// The fewest pieces that those can give.
    waiting_pieces: u64,
    /// The input being read, and its size.
    current: Option<(Packer, u64)>,
    /// Read ahead, to tell whether there is any piece at all.
    ready: VecDeque<Item>,
    total_bytes: u64,
    finished_bytes: u64,
    count: u64,
    /// How many pieces ended because they were full, and how many bytes of input they covered.
    full: (u64, u64),
}

/// Opens the source and reads its first piece. A source without one is an error.
pub fn pieces(source: Source, options: Options) -> Result<Pieces, Error> {
    if options.lines == Some(0) || options.max_bytes == 0 {
        return Err(Error::Zero(if options.max_bytes == 0 { "bytes" } else { "lines" }));
    }
    let matcher =
        options.matching.as_ref().map(|it| RegexBuilder::new(it).multi_line(true).crlf(true).build());
    let matcher = matcher.transpose().map_err(Error::Match)?;
    let mut unsearched = Vec::new();
    let (name, inputs) = inputs(source, &mut unsearched)?;
    let mut pieces = Pieces {
        format: String::new(),
        replaced: 0,
        unsearched,
        total_bytes: inputs.iter().map(|input| input.size).sum(),
        waiting_pieces: inputs.iter().map(|input| input.size.div_ceil(options.max_bytes as u64)).sum(),
        waiting: inputs.into(),
        options,
        matcher,
        current: None,
        ready: VecDeque::new(),
        finished_bytes: 0,
        count: 0,
        full: (0, 0),
    };
    while let Some(item) = pieces.read()? {
        pieces.ready.push_back(item);
        if pieces.count > 0 {
            return Ok(pieces);
        }
    }
    Err(match (pieces.ready.pop_front(), pieces.options.matching) {
        (_, Some(pattern)) if pieces.finished_bytes > 0 => Error::NoLines { name, pattern },
        (Some(Item::Skipped { source, reason }), _) => {
            Error::NoText { name: source, reason, others: pieces.ready.len() }
        }
        _ => Error::Empty(name),
    })
}

/// What messages call the source, and its parts.
fn inputs(source: Source, unsearched: &mut Vec<String>) -> Result<(String, Vec<Input>), Error> {
    Ok(match source {
        Source::File(path) => {
            let name = path.display().to_string();
            let metadata = path.metadata().map_err(|source| Error::Read { name: name.clone(), source })?;
            if metadata.is_dir() {
                return Err(Error::Directory(name));
            }
            (name.clone(), vec![Input { name, size: metadata.len(), content: Content::File(path) }])
        }
        Source::Glob { root, patterns } => {
            let mut inputs = Vec::new();
            for pattern in &patterns {
                let (files, directories) = glob::files(&root, pattern)?;
                inputs.extend(files);
                unsearched.extend(directories);
            }
            // A file counts once, and one that a pattern names is taken although another one passes it over.
            let is_taken = |input: &Input| matches!(input.content, Content::File(_));
            let taken: HashSet<_> =
                inputs.iter().filter(|it| is_taken(it)).map(|it| it.name.clone()).collect();
            let mut seen = HashSet::new();
            inputs.retain(|it| (is_taken(it) || !taken.contains(&it.name)) && seen.insert(it.name.clone()));
            (format!("every file of `{}`", patterns.join("`, `")), inputs)
        }
        Source::Items(items) => {
            let input = |(text, number): (String, usize)| Input {
                name: format!("item {number}"),
                size: text.len() as u64,
                content: if text.is_empty() {
                    Content::Unusable("it is empty".to_owned())
                } else {
                    Content::Text(text)
                },
            };
            ("the list of items".to_owned(), items.into_iter().zip(1..).map(input).collect())
        }
    })
}

impl Pieces {
    /// The size of the source as it is stored, less the files that were found to be skipped.
    pub fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    /// How much of [`Self::total_bytes`] the pieces read so far cover.
    pub fn bytes_read(&self) -> u64 {
        self.finished_bytes + self.current.as_ref().map_or(0, |(packer, size)| packer.bytes_read().min(*size))
    }

    /// How many pieces there will be if the rest is like what was read. Exact at the end.
    pub fn estimated_count(&self) -> u64 {
        let (full_count, full_bytes) = self.full;
        let is_by_rate = self.matcher.is_some() || self.options.each;
        let per_piece = match is_by_rate {
            true => self.bytes_read() / self.count.max(1),
            false => full_bytes.checked_div(full_count).unwrap_or(self.options.max_bytes as u64),
        };
        let pieces_of = |bytes: u64| bytes.div_ceil(per_piece.max(1));
        let rest = self.total_bytes - self.bytes_read();
        if is_by_rate {
            return self.count + pieces_of(rest);
        }
        let waiting =
            self.total_bytes - self.finished_bytes - self.current.as_ref().map_or(0, |(_, size)| *size);
        self.count + pieces_of(rest - waiting) + pieces_of(waiting).max(self.waiting_pieces)
    }

    fn read(&mut self) -> Result<Option<Item>, Error> {
        loop {
            if let Some((packer, size)) = &mut self.current {
                let before = packer.bytes_read();
                let next = match self.options.each {
                    true => packer
                        .next_record(&self.options, self.matcher.as_ref())
                        .map(|it| it.map(Item::Record)),
                    false => packer.next(&self.options, self.matcher.as_ref()).map(|it| it.map(Item::Piece)),
                };
                if let Ok(Some(item)) = next {
                    self.count += 1;
                    if !packer.is_done() {
                        self.full =
                            (self.full.0 + 1, self.full.1 + packer.bytes_read().saturating_sub(before));
                    }
                    return Ok(Some(item));
                }
                self.finished_bytes += *size;
                self.replaced += packer.records.replaced;
                self.current = None;
                next?;
            }
            let Some(Input { name, size, content }) = self.waiting.pop_front() else { return Ok(None) };
            self.waiting_pieces -= size.div_ceil(self.options.max_bytes as u64);
            let records = match content {
                Content::Text(text) if self.options.each => {
                    (self.finished_bytes, self.format) = (self.finished_bytes + size, "items".to_owned());
                    if self.matcher.as_ref().is_some_and(|matcher| !matcher.is_match(&text)) {
                        continue;
                    }
                    self.count += 1;
                    let last_line = text.lines().count() as u64;
                    return Ok(Some(Item::Record(Record {
                        source: name,
                        first_line: 1,
                        last_line,
                        data: text.into(),
                        doubt: None,
                    })));
                }
                Content::Text(text) => Ok(Records::of_text(text)),
                Content::File(path) => {
                    Records::open(&path, self.options.header).map_err(|error| error.to_string())
                }
                Content::Unusable(reason) => Err(reason),
            };
            match records {
                Ok(records) => {
                    self.format = records.layout.to_string();
                    self.current = Some((Packer::new(name, records, self.matcher.is_some()), size))
                }
                Err(reason) => {
                    self.total_bytes -= size;
                    return Ok(Some(Item::Skipped { source: name, reason }));
                }
            }
        }
    }
}

impl Iterator for Pieces {
    type Item = Result<Item, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.ready.pop_front().map(Ok).or_else(|| self.read().transpose())
    }
}
