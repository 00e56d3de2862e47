//! Stepping through the members of an object, or the items of a list.

use super::scan::Container;
use super::{Document, Json, Kind, Rest};

/// A position in a document. The text is already validated, so the cursor skips separators without checking them.
#[derive(Clone)]
pub(super) struct Cursor<'a> {
    document: &'a Document<'a>,
    rest: Rest<'a>,
    /// The next container that the cursor will meet.
    container: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(document: &'a Document<'a>, offset: usize, container: usize) -> Self {
        Self { document, rest: Rest::new(document.text.as_bytes().get(offset..).unwrap_or_default()), container }
    }

    #[inline(always)]
    fn offset(&self) -> usize {
        self.document.text.len() - self.rest.len()
    }

    #[inline(always)]
    pub fn member(&mut self) -> Option<(&'a str, Json<'a>)> {
        self.rest.pass_if(b',');
        let start = self.offset();
        let key = match self.rest.pass_short_key() {
            Some(length) => self.document.text.get(start + 1..start + 1 + length)?,
            None if self.rest.pass_if(b'}') => return None,
            None => {
                let key = Items(self.clone()).next()?;
                self.rest.skip(key.end - start);
                key.as_str()?
            }
        };
        Some((key, self.value()?))
    }

    #[inline(always)]
    fn value(&mut self) -> Option<Json<'a>> {
        let first = loop {
            // Any other byte is a comma, a colon or whitespace.
            if let byte @ (b'"' | b'-'..=b'9' | b'['..) = self.rest.next_byte()? {
                break byte;
            }
        };
        let start = self.offset() - 1;
        let kind = match first {
            b'"' => Kind::Text { escaped: self.rest.pass_string()? },
            b'{' if self.rest.pass_if(b'}') => Kind::Object { container: 0 },
            b'{' | b'[' => {
                let container = self.container;
                let &Container { end, next } = self.document.containers.get(container)?;
                self.container = next;
                self.rest.skip(end - start - 1);
                if first == b'{' { Kind::Object { container } } else { Kind::List { container } }
            }
            b'}' | b']' => return None,
            _ => {
                self.rest.pass_literal(first)?;
                match first {
                    b'n' => Kind::Null,
                    b't' | b'f' => Kind::Bool,
                    _ => Kind::Number,
                }
            }
        };
        Some(Json { document: self.document, start, end: self.offset(), kind })
    }

    /// Runs `step` on a copy of the cursor, which can stay in registers. The copy is kept only if the step succeeds, so
    /// the cursor never moves past the end of its container.
    #[inline(always)]
    fn step<T>(&mut self, step: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut copy = self.clone();
        let found = step(&mut copy)?;
        *self = copy;
        Some(found)
    }
}

pub struct Members<'a>(pub(super) Cursor<'a>);

impl<'a> Iterator for Members<'a> {
    type Item = (&'a str, Json<'a>);

    #[inline(never)]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.step(Cursor::member)
    }
}

pub struct Items<'a>(pub(super) Cursor<'a>);

impl<'a> Iterator for Items<'a> {
    type Item = Json<'a>;

    #[inline(never)]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.step(Cursor::value)
    }
}
