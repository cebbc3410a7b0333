//! Reads a map's source. Each file of a glob passes the user's gates and hooks when the map reaches it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::agents::{Context, Scope};
use crate::base::fault::Fault;
use crate::text::plural;
use crate::text::split::{self, Item, Options, Pieces, Source};
use crate::tools::Call;
use crate::tools::files::readable;
use crate::tools::hooks::{Origin, hooked_copy};

const SHOWN_FORMATS: usize = 5;
const SHOWN_DIRECTORIES: usize = 8;

/// What has been found out about the source so far.
#[derive(Default)]
pub struct Reading {
    /// An estimate of its pieces or records, which is exact at its end.
    pub count: u64,
    pub formats: BTreeSet<String>,
    /// Bytes that were not UTF-8.
    pub replaced: u64,
    /// For each doubt about records: the first such record, and how many there are.
    pub doubts: BTreeMap<&'static str, (String, usize)>,
}

pub struct Gates {
    pub call: Arc<Call>,
    pub scope: Scope,
    pub options: Options,
    pub has_hooks: bool,
}

/// What the gates and hooks decided for one file.
enum Verdict {
    Allowed,
    Refused,
    /// The pieces of the copy that the hooks left.
    Hooked {
        pieces: Box<Pieces>,
        _copy: Context,
    },
}

pub struct Files {
    pieces: Pieces,
    /// `None` for a source that has passed them as a whole.
    gates: Option<Gates>,
    current: Option<(String, Verdict)>,
    reading: Arc<Mutex<Reading>>,
}

impl Reading {
    pub fn formats(&self) -> String {
        self.formats.iter().map(String::as_str).collect::<Vec<_>>().join("; ")
    }

    /// Whether the source was taken for anything but what it plainly is.
    pub fn is_worth_telling(&self) -> bool {
        self.formats.iter().any(|format| format != "lines" && format != "items")
    }

    /// What the caller has to know of text that was not sent as it is stored.
    pub fn notes(&self, unsearched: &[String]) -> impl Iterator<Item = String> + use<> {
        let replaced = (self.replaced > 0).then(|| {
            format!("Not UTF-8, and replaced by \u{fffd}: {}.", plural(self.replaced as usize, "byte"))
        });
        let names =
            unsearched.iter().take(SHOWN_DIRECTORIES).map(String::as_str).collect::<Vec<_>>().join(", ");
        let more = if unsearched.len() > SHOWN_DIRECTORIES { ", …" } else { "" };
        let ignored =
            (!names.is_empty()).then(|| format!("Ignored directories were not searched: {names}{more}."));
        let doubt = |(why, (first, count)): (&&str, &(String, usize))| {
            let others =
                if *count > 1 { format!(", like {}", plural(count - 1, "other")) } else { String::new() };
            format!("The record at {first} {why}{others}. Check it before you rely on a total.")
        };
        replaced.into_iter().chain(ignored).chain(self.doubts.iter().map(doubt).collect::<Vec<_>>())
    }
}

impl Gates {
    fn judge(&self, source: &str) -> Result<Verdict, Fault> {
        let Self { call, scope, options, has_hooks } = self;
        let path = tokio::runtime::Handle::current().block_on(scope.within(readable(call, source)))??;
        if !has_hooks {
            return Ok(Verdict::Allowed);
        }
        let copy = hooked_copy(call, scope, &path, &Origin::File(source.to_owned()))?;
        let file = Source::File(copy.file(&call.supervisor.config.scratch)?.to_owned());
        let pieces = split::pieces(file, options.clone()).map_err(|error| match error {
            split::Error::Read { .. } => Fault::from(error),
            _ => Fault::new("the user's extensions hide all of it that was asked for"),
        })?;
        Ok(Verdict::Hooked { pieces: pieces.into(), _copy: copy })
    }
}

impl Files {
    pub fn new(pieces: Pieces, gates: Option<Gates>, reading: Arc<Mutex<Reading>>) -> Self {
        Self { pieces, gates, current: None, reading }
    }

    fn read(&mut self) -> Option<Result<Item, Fault>> {
        let item = self.pieces.next();
        let mut reading = self.reading.lock();
        (reading.count, reading.replaced) = (self.pieces.estimated_count(), self.pieces.replaced);
        if reading.formats.len() < SHOWN_FORMATS && !reading.formats.contains(&self.pieces.format) {
            reading.formats.insert(self.pieces.format.clone());
        }
        if let Some(Ok(Item::Record(record))) = &item
            && let Some(why) = record.doubt
        {
            reading
                .doubts
                .entry(why)
                .or_insert_with(|| (format!("{}:{}", record.source, record.first_line), 0))
                .1 += 1;
        }
        Some(item?.map_err(Fault::from))
    }
}

impl Iterator for Files {
    type Item = Result<Item, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.gates.as_ref().is_none_or(|gates| gates.scope.ended().is_none()) {
            if let Some((source, Verdict::Hooked { pieces, .. })) = &mut self.current
                && let Some(mut item) = pieces.next()
            {
                item.iter_mut().for_each(|item| item.source_mut().clone_from(source));
                return Some(item.map_err(Fault::from));
            }
            let (mut item, gates) = match (self.read()?, &self.gates) {
                (Ok(item @ (Item::Piece(_) | Item::Record(_))), Some(gates)) => (item, gates),
                (other, _) => return Some(other),
            };
            let source = item.source_mut();
            if self.current.as_ref().is_none_or(|(current, _)| current != source) {
                match gates.judge(source) {
                    Ok(verdict) => self.current = Some((source.clone(), verdict)),
                    Err(_) if gates.scope.ended().is_some() => break,
                    Err(fault) => {
                        self.current = Some((source.clone(), Verdict::Refused));
                        return Some(Ok(Item::Skipped { source: source.clone(), reason: fault.to_string() }));
                    }
                }
            }
            if matches!(self.current, Some((_, Verdict::Allowed))) {
                return Some(Ok(item));
            }
        }
        None
    }
}
