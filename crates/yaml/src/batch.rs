//! The pieces that a stream is cut into, and how each is read.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

use crate::compact::{self, Compact, Writer, Written};
use crate::document::{Document, Problem};
use crate::outline::{Content, Outline};
use crate::read::read_part;
use crate::split::Part;
use crate::{build, list_end};

/// The largest text that is parsed as one value. As a tree, a text takes twenty times its size in memory.
pub const MAX_PIECE_BYTES: usize = 32 << 20;

/// A document, or an item of a large List.
///
/// An item in YAML comes with its dash, and so reads as a list. That list has several items only if they may share an
/// anchor.
#[derive(Clone, Debug)]
pub struct Piece {
    /// Where the piece lies in the whole decoded text.
    pub span: Range<usize>,
    pub line: usize,
    pub is_json: bool,
    /// The item's index in its List, if the line is not enough to tell it from another item.
    pub index: Option<usize>,
}

/// The List that a batch's pieces are items of.
pub struct List {
    /// The List without its items, as far as it has been read. kubectl prints `kind` after the items.
    pub head: Value,
    /// The List's document. Only the last batch of a List has it.
    pub whole: Option<Piece>,
}

/// A run of documents, or a run of items of one List. Batches can be read on several threads.
pub struct Batch {
    /// The texts of all batches, joined, are the whole decoded text.
    pub text: String,
    pub list: Option<List>,
    pub(crate) offset: usize,
    /// To find the end of a JSON value is nearly all the work of compacting it, so both are done at once.
    pub(crate) pieces: Vec<(Piece, Option<Written>)>,
    pub(crate) compacted: Writer,
    pub(crate) alias_budget: Arc<AtomicUsize>,
}

impl Batch {
    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.pieces.iter().map(|(piece, _)| piece)
    }

    /// Calls `take` for each piece, in order. It also gets the piece's JSON if the piece is one ordinary object.
    /// Otherwise, it must ask for the [`documents`](Self::documents).
    pub fn for_each<E>(&self, mut take: impl FnMut(&Piece, Option<Compact<'_>>) -> Result<(), E>) -> Result<(), E> {
        let mut writer = Writer::default();
        self.pieces.iter().try_for_each(|(piece, written)| {
            if piece.is_json {
                return take(piece, written.as_ref().map(|written| self.compacted.get(written)));
            }
            writer.clear();
            let written = writer.block_object(self.part(piece).text, self.list.is_some());
            take(piece, written.map(|written| writer.get(&written)))
        })
    }

    /// Reads a piece with the full parser. The spans in the result refer to this batch's text.
    pub fn documents(&self, piece: &Piece) -> Result<Vec<Document>, Problem> {
        let part = self.part(piece);
        let granted = self.alias_budget.load(Ordering::Relaxed).min(build::alias_budget(part.text));
        let mut left = granted;
        let documents = read_part(&self.text, &part, &mut left);
        let spend = |budget: usize| Some(budget.saturating_sub(granted - left));
        let _ = self.alias_budget.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend);
        if self.list.is_some() { documents } else { list_end::check_whole(&part, documents) }
    }

    fn part(&self, piece: &Piece) -> Part<'_> {
        let offset = piece.span.start - self.offset;
        Part { text: &self.text[offset..offset + piece.span.len()], offset, line: piece.line }
    }
}

impl Piece {
    /// Reads the piece again, from the whole decoded text, in order to [`edit`](crate::edit) it.
    pub fn read_again(&self, text: &str) -> Result<Vec<Document>, Problem> {
        let Self { span, line, is_json, .. } = self.clone();
        let part = Part { text: &text[span.clone()], offset: span.start, line };
        let quick = if is_json { serde_json::from_str(part.text).ok() } else { compact::block_value(part.text) };
        let Some(value) = quick else { return read_part(text, &part, &mut build::alias_budget(part.text)) };
        let outline = Outline { line, span: span.clone(), content: Content::Opaque };
        Ok(vec![Document { value, span, line, is_json, surprises: Vec::new(), outline }])
    }
}
