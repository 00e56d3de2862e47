//! The text of the files, for `render`, which prints that text again.

use anyhow::{Context, Result, ensure};
use kube_yaml::{Batch, Document, Piece};

use crate::input::files::located;

const MAX_BYTES: usize = 1 << 30;

#[derive(Default)]
pub struct Dump {
    pub files: Vec<DumpFile>,
    /// One for each object, in the order of the objects.
    pub places: Vec<Place>,
}

pub struct DumpFile {
    pub name: String,
    pub text: String,
    pub documents: Vec<Piece>,
    /// How much text the earlier files leave for this one.
    room: usize,
}

#[derive(Clone)]
pub struct Place {
    pub file: usize,
    pub piece: Piece,
    /// The index of the document within the piece.
    pub document: usize,
    /// A JSON Pointer into that document.
    pub pointer: String,
}

impl DumpFile {
    /// An empty file that will follow the files of `dump`.
    pub(super) fn after(dump: &Dump, name: String) -> Self {
        let room = dump.files.last().map_or(MAX_BYTES, |last| last.room - last.text.len());
        Self { name, text: String::new(), documents: Vec::new(), room }
    }

    pub(super) fn append(&mut self, batch: &Batch) -> Result<()> {
        ensure!(
            self.text.len() + batch.text.len() <= self.room,
            "`render` keeps its input in memory, and the input is over 1 GiB: render fewer files at a time. To see the \
             changes in a dump of any size, use `diff`"
        );
        self.text += &batch.text;
        match &batch.list {
            Some(list) => self.documents.extend(list.whole.clone()),
            None => self.documents.extend(batch.pieces().cloned()),
        }
        Ok(())
    }

    /// Parses the document at `place` again.
    pub fn document(&self, place: &Place) -> Result<Document> {
        let documents = place.piece.read_again(&self.text).map_err(|problem| located(&self.name, &problem))?;
        documents.into_iter().nth(place.document).context("internal error: a document is missing from its file")
    }
}
