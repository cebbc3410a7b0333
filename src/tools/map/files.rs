//! Lets each file of a glob pass the user's gates and hooks when the map reaches it.

use std::sync::Arc;

use super::Mapping;
use crate::agents::Context;
use crate::base::fault::Fault;
use crate::text::split::{self, Item, Piece, Pieces, Source};
use crate::tools::files::readable;
use crate::tools::hooks::{Origin, hooked_copy};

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

pub struct Files<I> {
    mapping: Arc<Mapping>,
    items: I,
    has_hooks: bool,
    current: Option<(String, Verdict)>,
}

impl<I> Files<I> {
    pub fn new(mapping: Arc<Mapping>, items: I, has_hooks: bool) -> Self {
        Self { mapping, items, has_hooks, current: None }
    }

    fn judge(&self, source: &str) -> Result<Verdict, Fault> {
        let Mapping { call, node, options, .. } = &*self.mapping;
        let path =
            tokio::runtime::Handle::current().block_on(node.scope.within(readable(call, source)))??;
        if !self.has_hooks {
            return Ok(Verdict::Allowed);
        }
        let copy = hooked_copy(call, &node.scope, &path, &Origin::File(source.to_owned()))?;
        let file = Source::File(copy.file(&call.supervisor.config.scratch)?.to_owned());
        let pieces = split::pieces(file, options.clone()).map_err(|error| match error {
            split::Error::Read { .. } => Fault::from(error),
            _ => Fault::new("the user's extensions hide all of it that was asked for"),
        })?;
        Ok(Verdict::Hooked { pieces: pieces.into(), _copy: copy })
    }
}

impl<I: Iterator<Item = Result<Item, split::Error>>> Iterator for Files<I> {
    type Item = I::Item;

    fn next(&mut self) -> Option<Self::Item> {
        while self.mapping.node.scope.ended().is_none() {
            if let Some((source, Verdict::Hooked { pieces, .. })) = &mut self.current
                && let Some(mut item) = pieces.next()
            {
                if let Ok(Item::Piece(Piece { source: name, .. })) = &mut item {
                    name.clone_from(source);
                }
                return Some(item);
            }
            let piece = match self.items.next()? {
                Ok(Item::Piece(piece)) if self.mapping.gate_sources => piece,
                other => return Some(other),
            };
            if self.current.as_ref().is_none_or(|(source, _)| *source != piece.source) {
                match self.judge(&piece.source) {
                    Ok(verdict) => self.current = Some((piece.source.clone(), verdict)),
                    Err(_) if self.mapping.node.scope.ended().is_some() => break,
                    Err(fault) => {
                        self.current = Some((piece.source.clone(), Verdict::Refused));
                        return Some(Ok(Item::Skipped { source: piece.source, reason: fault.to_string() }));
                    }
                }
            }
            if matches!(self.current, Some((_, Verdict::Allowed))) {
                return Some(Ok(Item::Piece(piece)));
            }
        }
        None
    }
}
