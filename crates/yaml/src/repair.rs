//! kubectl's reader accepts a few things that YAML 1.2, and so our parser, does not.
//!
//! When the parser stops at such syntax, the syntax is rewritten in a copy of the text, and the copy is parsed.

use std::borrow::Cow;

use granit_parser::{ErrorKind, ScanError};

/// Each repair reads the document again. This bounds the bytes that are read for that.
const MAX_BYTES_READ_AGAIN: usize = 256 << 20;

pub(crate) struct Source<'a> {
    pub text: Cow<'a, str>,
    /// The offset in `text` of each byte that the original lacks, in order.
    added: Vec<usize>,
    read_again: usize,
}

impl<'a> Source<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text: text.into(), added: Vec::new(), read_again: 0 }
    }

    pub fn offset_in_original(&self, offset: usize) -> usize {
        offset - self.added.partition_point(|&added| added < offset)
    }

    /// Returns whether the text is worth reading again.
    pub fn repair(&mut self, error: &ScanError) -> bool {
        let Some(at) = error.marker().byte_offset() else { return false };
        let rest = self.text.get(at..).unwrap_or_default();
        let (at, length, replacement) = match error.kind() {
            ErrorKind::CommentNotSeparated if rest.starts_with('#') => (at, 0, " "),
            ErrorKind::PlainScalarStartsWithDashFlowIndicator if rest.starts_with('-') => (at, 1, "'-'"),
            ErrorKind::UnknownQuotedScalarEscape => match escaped_apostrophe(rest) {
                Some(offset) => (at + offset, 2, r"\x27"),
                None => return false,
            },
            _ => return false,
        };
        self.read_again += at;
        if self.read_again > MAX_BYTES_READ_AGAIN {
            return false;
        }
        self.text.to_mut().replace_range(at..at + length, replacement);
        self.added.extend(at + length..at + replacement.len());
        true
    }
}

/// The offset of the first `\'` in the quoted scalar that `text` starts with or in.
fn escaped_apostrophe(text: &str) -> Option<usize> {
    let mut bytes = text.bytes().enumerate();
    loop {
        match bytes.next()? {
            (at, b'\\') if bytes.next()?.1 == b'\'' => return Some(at),
            (1.., b'"') => return None,
            _ => {}
        }
    }
}
