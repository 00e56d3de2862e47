//! The one pass over a document. It checks the whole grammar, because unread bytes are copied into the response.

use bumpalo::Bump;
use bumpalo::collections::Vec;

use super::strings;

#[derive(Debug, PartialEq)]
pub struct SyntaxError {
    pub offset: usize,
}

/// An object or a list. Containers are numbered in the order in which they open.
#[derive(Clone, Copy)]
pub(super) struct Container {
    /// The offset just past the closing bracket.
    pub end: usize,
    /// The first container that opens after this one has closed.
    pub next: usize,
}

/// Stands for the top level's closing bracket. It has none, and no byte equals this.
const TOP_LEVEL: usize = 256;
const END_OF_OBJECT: usize = b'}' as usize;
const USUAL_BYTES_PER_CONTAINER: usize = 24;

pub(super) fn index<'a>(bytes: &[u8], arena: &'a Bump) -> Result<&'a [Container], SyntaxError> {
    let mut containers = Vec::with_capacity_in(bytes.len() / USUAL_BYTES_PER_CONTAINER, arena);
    // While a container is open, its entry holds its parent's `closer` and `open`, so no separate stack is needed.
    let (mut closer, mut open) = (TOP_LEVEL, 0);
    let mut at = 0;
    loop {
        let malformed = SyntaxError { offset: at };
        let Some(&first) = bytes.get(at) else { return Err(malformed) };
        if first == b'"' {
            at = strings::end(bytes, at + 1).ok_or(malformed)?.0;
        } else if is_empty_object(bytes, at) {
            at += 2;
        } else if first == b'{' || first == b'[' {
            containers.push(Container { end: closer, next: open });
            // In ASCII, each closing bracket is two places after its opening one.
            (closer, open) = (usize::from(first) + 2, containers.len() - 1);
            at = skip_whitespace(bytes, at + 1);
            if bytes.get(at).map(|&byte| usize::from(byte)) != Some(closer) {
                if first == b'{' {
                    at = key_end(bytes, at).ok_or(malformed)?;
                }
                continue;
            }
        } else if is_whitespace(first) {
            at += 1;
            continue;
        } else {
            at = literal_end(bytes, at).ok_or(malformed)?;
        }

        loop {
            let malformed = SyntaxError { offset: at };
            let Some(&byte) = bytes.get(at) else {
                return if closer == TOP_LEVEL { Ok(containers.into_bump_slice()) } else { Err(malformed) };
            };
            at += 1;
            if byte == b',' && closer == END_OF_OBJECT {
                at = key_end(bytes, at).ok_or(malformed)?;
                break;
            } else if usize::from(byte) == closer {
                let closed = Container { end: at, next: containers.len() };
                let parent = std::mem::replace(containers.get_mut(open).ok_or(malformed)?, closed);
                (closer, open) = (parent.end, parent.next);
            } else if byte == b',' && closer != TOP_LEVEL {
                break;
            } else if !is_whitespace(byte) {
                return Err(malformed);
            }
        }
    }
}

/// `managedFields` is full of these, and they need no entry in the index.
#[inline(always)]
pub(super) fn is_empty_object(bytes: &[u8], at: usize) -> bool {
    bytes.get(at) == Some(&b'{') && bytes.get(at + 1) == Some(&b'}')
}

#[inline(always)]
fn is_whitespace(byte: u8) -> bool {
    byte <= b' ' && matches!(byte, b' ' | b'\n' | b'\r' | b'\t')
}

#[inline(always)]
fn skip_whitespace(bytes: &[u8], mut at: usize) -> usize {
    while bytes.get(at).is_some_and(|&byte| is_whitespace(byte)) {
        at += 1;
    }
    at
}

/// Passes `"key":`.
#[inline(always)]
fn key_end(bytes: &[u8], at: usize) -> Option<usize> {
    if let Some(length) = strings::short_key_length(bytes, at) {
        return Some(at + length + r#""":"#.len());
    }
    let (end, _) = strings::end(bytes, past(b'"', bytes, at)?)?;
    past(b':', bytes, end)
}

#[inline(always)]
fn past(expected: u8, bytes: &[u8], at: usize) -> Option<usize> {
    if *bytes.get(at)? == expected { Some(at + 1) } else { past_whitespace_and(expected, bytes, at) }
}

/// policy-server sends no whitespace, so this stays off the hot path.
#[cold]
fn past_whitespace_and(expected: u8, bytes: &[u8], at: usize) -> Option<usize> {
    let at = skip_whitespace(bytes, at);
    (*bytes.get(at)? == expected).then_some(at + 1)
}

fn literal_end(bytes: &[u8], at: usize) -> Option<usize> {
    match bytes.get(at..)? {
        [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => Some(at + 4),
        [b'f', b'a', b'l', b's', b'e', ..] => Some(at + 5),
        _ => number_end(bytes, at),
    }
}

pub(super) fn number_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    if bytes.get(at) == Some(&b'-') {
        at += 1;
    }
    at = if bytes.get(at) == Some(&b'0') { at + 1 } else { digits_end(bytes, at)? };
    if bytes.get(at) == Some(&b'.') {
        at = digits_end(bytes, at + 1)?;
    }
    if matches!(bytes.get(at), Some(b'e' | b'E')) {
        let sign = usize::from(matches!(bytes.get(at + 1), Some(b'+' | b'-')));
        at = digits_end(bytes, at + 1 + sign)?;
    }
    Some(at)
}

#[inline(always)]
fn digits_end(bytes: &[u8], start: usize) -> Option<usize> {
    let mut at = start + bytes.get(start..)?.first_chunk().map_or(0, strings::leading_digits);
    while let Some(b'0'..=b'9') = bytes.get(at) {
        at += 1;
    }
    (at > start).then_some(at)
}

impl std::fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "is not valid JSON near byte {}", self.offset)
    }
}

impl std::error::Error for SyntaxError {}
