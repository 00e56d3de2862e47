//! Reads YAML and JSON as kubectl does, keeping lines for messages, and writes YAML that reads back the same.

mod build;
mod encoding;
mod scalar;
mod split;
mod write;

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

use serde_json::Value;

pub use encoding::decode;
pub use write::to_yaml;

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
    /// Places that kubectl reads as something other than what they look like.
    pub traps: Vec<Problem>,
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
        match part.json_documents() {
            Some(found) => documents.extend(found?),
            None => documents.extend(build::document(&part, &mut alias_budget, None, progress)?),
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

/// The line of each path in a document, such as `pods.rules[1].name`.
pub struct Lines {
    by_path: HashMap<String, usize>,
    first: usize,
}

impl Lines {
    /// `document` must come from `text`.
    pub fn of(document: &Document, text: &str) -> Self {
        let part = split::Part { text: &text[document.span.clone()], offset: document.span.start, line: document.line };
        let mut by_path = HashMap::new();
        // It was read before. JSON that is not also YAML keeps the lines found up to there.
        let _ = build::document(&part, &mut build::alias_budget(text), Some(&mut by_path), &mut |_| {});
        Self { by_path, first: document.line }
    }

    /// The line of the path or of its nearest ancestor. An index is passed over where one item stands for a list.
    pub fn nearest(&self, path: &str) -> usize {
        let (mut known, mut line) = (String::new(), self.first);
        let mut rest = path;
        while let Some(first) = rest.chars().next() {
            let from = first.len_utf8();
            let (step, later) = rest.split_at(rest[from..].find(['.', '[']).map_or(rest.len(), |at| at + from));
            rest = later;
            match self.by_path.get(&format!("{known}{step}")) {
                Some(found) => line = *found,
                None if first == '[' => continue,
                None => {}
            }
            known.push_str(step);
        }
        line
    }
}
