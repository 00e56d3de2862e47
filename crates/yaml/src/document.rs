//! What reading a text gives: documents, errors and warnings.

use std::fmt;
use std::ops::Range;

use serde_json::Value;

use crate::outline::Outline;

/// The depth limit of serde_json, and so of policy-server.
pub(crate) const MAX_DEPTH: usize = 128;
/// This outline depth reaches the items of a `List`.
pub(crate) const DEFAULT_OUTLINE_DEPTH: usize = 2;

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
    /// For a scalar, the keys that lead to it. `None` for a repeated key, because a repeated key can hide a whole
    /// object.
    pub keys: Option<Vec<String>>,
}
