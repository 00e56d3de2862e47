//! YAML and JSON as kubectl reads them, with the place of each value, and edits that keep a document's text.
//!
//! [`decode`] a file's bytes, and read its [`documents`]. Then [`edit`] one, or write a value anew with [`to_yaml`].

mod build;
mod edit;
mod outline;
mod repair;
mod scalar;
mod split;
mod write;

use std::fmt;
use std::ops::Range;

pub use edit::edit;
pub use outline::Outline;
use serde_json::Value;
pub use write::to_yaml;

/// As deep as serde_json reads, and so as deep as policy-server does.
const MAX_DEPTH: usize = 128;
/// Deep enough for the items of a `List`.
const SHALLOW: usize = 2;

/// A problem at a line, counted from 1.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub line: usize,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.message)
    }
}

impl std::error::Error for Problem {}

/// A document that has content.
#[derive(Debug)]
pub struct Document {
    pub value: Value,
    /// Where the content lies in the text, without the separator and comments before it.
    pub span: Range<usize>,
    pub line: usize,
    pub is_json: bool,
    pub surprises: Vec<Surprise>,
    /// The top two levels; see `full_outline` for more.
    pub outline: Outline,
}

/// Text that kubectl reads as something other than what it looks like.
#[derive(Clone, Debug, PartialEq)]
pub struct Surprise {
    pub problem: Problem,
    /// For a scalar, the keys that lead to it. A repeated key has none, since it can hide a whole object.
    pub keys: Option<Vec<String>>,
}

impl Document {
    /// Reads the document again, from the `text` that it came from.
    pub fn full_outline(&self, text: &str) -> Outline {
        if self.is_json {
            return Outline::of_json(text, self.span.clone(), self.line, MAX_DEPTH);
        }
        let part = split::Part { text: &text[self.span.clone()], offset: self.span.start, line: self.line };
        let read = build::document(&part, &mut build::alias_budget(text), MAX_DEPTH, &mut |_| {});
        read.ok().flatten().expect("the document was read from this text before").outline
    }
}

/// The text of a file in UTF-8 or UTF-16, without its byte-order mark.
pub fn decode(bytes: Vec<u8>) -> Result<String, Problem> {
    // A byte-order mark overrides this. Without one, YAML tells UTF-16 by the zero in its first character.
    let encoding = match bytes.as_slice() {
        [1..=0x7f, 0, ..] => encoding_rs::UTF_16LE,
        [0, 1..=0x7f, ..] => encoding_rs::UTF_16BE,
        _ => encoding_rs::UTF_8,
    };
    let (text, _, is_malformed) = encoding.decode(&bytes);
    if is_malformed {
        let read = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let message = "this is not UTF-8 or UTF-16 text: save the file as UTF-8".into();
        return Err(Problem { line: 1 + read.matches('\n').count(), message });
    }
    Ok(text.into_owned())
}

/// The documents of a text, in order. Empty ones are left out.
pub fn documents(text: &str) -> Result<Vec<Document>, Problem> {
    documents_with_progress(text, &mut |_| {})
}

/// `progress` hears now and then how many bytes have been read.
pub fn documents_with_progress(text: &str, progress: &mut dyn FnMut(usize)) -> Result<Vec<Document>, Problem> {
    if let Some(at) = text.bytes().position(|byte| byte < b' ' && !b"\t\n\r".contains(&byte)) {
        let message =
            format!("control character {:#04x} is not allowed: remove it, or escape it in quotes", text.as_bytes()[at]);
        return Err(Problem { line: 1 + text[..at].matches('\n').count(), message });
    }
    let mut documents = Vec::new();
    let mut alias_budget = build::alias_budget(text);
    for part in split::parts(text) {
        match part.json_documents(text) {
            Some(found) => documents.extend(found?),
            None => documents.extend(build::document(&part, &mut alias_budget, SHALLOW, progress)?),
        }
        progress(part.offset + part.text.len());
    }
    documents.retain(|document| !document.value.is_null());
    Ok(documents)
}

/// The first document of a text; `null` if there is none.
pub fn from_str(text: &str) -> Result<Value, Problem> {
    Ok(documents(text)?.into_iter().next().map_or(Value::Null, |document| document.value))
}
