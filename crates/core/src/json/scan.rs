//! The single pass over a document. It checks the whole grammar, because unread bytes are copied into the response.

use bumpalo::Bump;
use bumpalo::collections::Vec;

use super::rest::{Rest, is_whitespace};

#[derive(Debug, PartialEq)]
pub struct SyntaxError {
    pub offset: usize,
}

/// An object or a list. Containers are numbered in the order in which they open.
/// `{}` has no entry, since `managedFields` is full of them.
#[derive(Clone, Copy)]
pub(super) struct Container {
    /// The offset just past the closing bracket.
    pub end: usize,
    /// The first container that opens after this one has closed.
    pub next: usize,
}

/// A placeholder for the closing bracket of the top level, which has no brackets. No byte equals this value.
const TOP_LEVEL: usize = 256;
const END_OF_OBJECT: usize = b'}' as usize;
const END_OF_LIST: usize = b']' as usize;
const USUAL_BYTES_PER_CONTAINER: usize = 24;

pub(super) fn index<'a>(bytes: &[u8], arena: &'a Bump) -> Result<&'a [Container], SyntaxError> {
    let mut containers = Vec::with_capacity_in(bytes.len() / USUAL_BYTES_PER_CONTAINER, arena);
    let mut rest = Rest::new(bytes);
    match pass_document(&mut rest, &mut containers) {
        Some(()) => Ok(containers.into_bump_slice()),
        None => Err(SyntaxError { offset: bytes.len() - rest.len() }),
    }
}

#[inline(always)]
fn pass_document(rest: &mut Rest<'_>, containers: &mut Vec<'_, Container>) -> Option<()> {
    let length = rest.len();
    // While a container is open, its entry holds its parent's `closer` and `open`, so no separate stack is needed.
    let (mut closer, mut open) = (TOP_LEVEL, 0);
    // Each iteration starts where a value must follow.
    loop {
        let first = rest.next_byte()?;
        if first == b'"' {
            rest.pass_string()?;
        } else if first == b'[' {
            containers.push(Container { end: closer, next: open });
            (closer, open) = (END_OF_LIST, containers.len() - 1);
            if rest.pass_whitespace()? != b']' {
                continue;
            }
        } else if first == b'{' {
            if !rest.pass_if(b'}') {
                containers.push(Container { end: closer, next: open });
                (closer, open) = (END_OF_OBJECT, containers.len() - 1);
                if rest.pass_short_key().is_some() {
                    continue;
                }
                if rest.pass_whitespace()? != b'}' {
                    rest.pass_key()?;
                    continue;
                }
            }
        } else if is_whitespace(first) {
            continue;
        } else {
            rest.pass_literal(first)?;
        }

        // Most values are followed by a comma, so this check avoids the loop.
        if !rest.pass_if(b',') {
            loop {
                let Some(byte) = rest.next_byte() else { return (closer == TOP_LEVEL).then_some(()) };
                if usize::from(byte) == closer {
                    let closed = Container { end: length - rest.len(), next: containers.len() };
                    let parent = std::mem::replace(containers.get_mut(open)?, closed);
                    (closer, open) = (parent.end, parent.next);
                } else if byte == b',' {
                    break;
                } else if !is_whitespace(byte) {
                    return None;
                }
            }
        }
        if closer == END_OF_OBJECT && rest.pass_short_key().is_none() {
            rest.pass_key()?;
        } else if closer == TOP_LEVEL {
            return None;
        }
    }
}

impl std::fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "is not valid JSON near byte {}", self.offset)
    }
}

impl std::error::Error for SyntaxError {}
