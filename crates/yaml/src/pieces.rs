//! Reads a large text one piece at a time, because a whole dump parsed as one value takes twenty times its size in
//! memory.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value, json};

use crate::document::{Document, Problem};
use crate::outline::{Content, Outline};
use crate::read::{check_characters, read_part};
use crate::split::{self, Part};
use crate::{block, build};

/// The largest text that is parsed as one value.
pub const MAX_PIECE_BYTES: usize = 32 << 20;
const MAX_PIECES: usize = 1_000_000;

/// A document, or an item of a `List`. An item in YAML comes with its dash, and so reads as a list of one.
#[derive(Clone, Debug)]
pub struct Piece {
    pub span: Range<usize>,
    pub line: usize,
    pub is_json: bool,
}

/// A text whose pieces can be read on several threads.
pub struct Pieces {
    text: String,
    alias_budget: AtomicUsize,
}

impl Pieces {
    pub fn new(text: String) -> Result<Self, Problem> {
        check_characters(&text)?;
        Ok(Self { alias_budget: build::alias_budget(&text).into(), text })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn documents(&self) -> Result<Vec<Piece>, Problem> {
        let of_part = |part: Part<'_>| {
            let stream = Deserializer::from_str(part.text).into_iter::<&RawValue>().take(MAX_PIECES + 1);
            let values = part.may_be_json().then(|| stream.collect::<Result<Vec<_>, _>>().ok()).flatten();
            let whole = Piece { span: part.offset..part.offset + part.text.len(), line: part.line, is_json: false };
            values.map_or_else(|| vec![whole.clone()], |values| self.of_json(&whole, &values))
        };
        let documents: Vec<_> = split::parts(&self.text).flat_map(of_part).take(MAX_PIECES + 1).collect();
        match documents.get(MAX_PIECES) {
            Some(piece) => {
                Err(Problem { line: piece.line, message: "there are over a million documents: split the input".into() })
            }
            None => Ok(documents),
        }
    }

    /// Splits a document that has a list of `items`. Returns its `apiVersion` and `kind`, and the items.
    ///
    /// The split is correct if each item can then be read alone. That fails if, for example, an item uses another
    /// item's anchor.
    pub fn items(&self, document: &Piece) -> Option<(Value, Vec<Piece>)> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct List<'a> {
            api_version: String,
            kind: String,
            #[serde(borrow)]
            items: Vec<&'a RawValue>,
        }
        if !document.is_json {
            return self.block_items(document);
        }
        let list: List<'_> = serde_json::from_str(&self.text[document.span.clone()]).ok()?;
        if list.items.len() > MAX_PIECES {
            return None;
        }
        Some((json!({"apiVersion": list.api_version, "kind": list.kind}), self.of_json(document, &list.items)))
    }

    fn of_json(&self, within: &Piece, values: &[&RawValue]) -> Vec<Piece> {
        let (mut counted, mut line) = (within.span.start, within.line);
        let locate = |raw: &&RawValue| {
            let start = raw.get().as_ptr().addr() - self.text.as_ptr().addr();
            line += memchr::memchr_iter(b'\n', &self.text.as_bytes()[counted..start]).count();
            counted = start;
            Piece { span: start..start + raw.get().len(), line, is_json: true }
        };
        values.iter().map(locate).collect()
    }

    fn block_items(&self, document: &Piece) -> Option<(Value, Vec<Piece>)> {
        let mut end = document.span.start;
        let mut lines = split::lines(&self.text[document.span.clone()]).zip(document.line..).map(|(text, line)| {
            end += text.len();
            (text, Piece { span: end - text.len()..end, line, is_json: false })
        });
        let (_, key) = lines.find(|(text, _)| text.trim_ascii_end() == "items:")?;
        let (mut items, mut column) = (Vec::<Piece>::new(), None);
        for (text, line) in lines {
            let content = text.trim_start_matches(' ');
            let indentation = text.len() - content.len();
            let is_empty = content.trim_ascii().is_empty() || content.starts_with('#');
            if items.len() > MAX_PIECES {
                return None;
            }
            match items.last_mut() {
                _ if content.starts_with("- ") && indentation == *column.get_or_insert(indentation) => items.push(line),
                Some(item) if is_empty || Some(indentation) > column => item.span.end = line.span.end,
                None if is_empty => {}
                _ => break,
            }
        }
        let (before, after) = (document.span.start..key.span.end, items.last()?.span.end..document.span.end);
        if before.len() + after.len() > MAX_PIECE_BYTES {
            return None;
        }
        // With a placeholder instead of the items, the document must be well formed, and its top-level `items` must be
        // that placeholder.
        let rest = format!("{}{}- []\n{}", &self.text[before], " ".repeat(column?), &self.text[after]);
        let rest = build::document(&Part { text: &rest, offset: 0, line: 1 }, &mut 0, 0).ok()??;
        (rest.value["items"] == json!([[]]) && rest.surprises.is_empty()).then_some((rest.value, items))
    }

    /// Reads one piece. The result has several documents only for a sequence of JSON values that ends in a comment.
    pub fn read(&self, piece: &Piece) -> Result<Vec<Document>, Problem> {
        let Piece { span, line, is_json } = piece.clone();
        if span.len() > MAX_PIECE_BYTES {
            let message = "this document is over 32 MiB, and is not a List of up to a million independent items: \
                           create it with `kubectl get -o yaml` or `-o json`, or split it";
            return Err(Problem { line, message: message.into() });
        }
        let part = Part { text: &self.text[span.clone()], offset: span.start, line };
        let quick = if is_json { serde_json::from_str(part.text).ok() } else { block::read(part.text) };
        // Only the full parser gives each item of a list its line.
        let is_one_object = |value: &Value| value.as_array().map_or(value["items"].is_null(), |items| items.len() == 1);
        if let Some(value) = quick.filter(is_one_object) {
            let opaque = || Outline { line, span: span.clone(), content: Content::Opaque };
            let outline = Outline { content: Content::List { is_flow: is_json, items: vec![opaque()] }, ..opaque() };
            return Ok(vec![Document { value, span, line, is_json, surprises: Vec::new(), outline }]);
        }
        let granted = self.alias_budget.load(Ordering::Relaxed).min(build::alias_budget(part.text));
        let mut left = granted;
        let documents = read_part(&self.text, &part, &mut left);
        let spend = |budget: usize| Some(budget.saturating_sub(granted - left));
        let _ = self.alias_budget.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend);
        documents
    }
}
