//! The unread part of the text. The `pass_` methods move past one token.
//!
//! Most of a request's instructions are spent here, so the usual forms are inlined and the rare ones are not.

use super::masks::{CHUNK, is_special, leading_digits, special_bytes};

/// This wraps an iterator, because advancing then costs one addition. A slice costs two, and an offset costs a bounds
/// check.
#[derive(Clone)]
pub(super) struct Rest<'a>(std::slice::Iter<'a, u8>);

impl<'a> Rest<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes.iter())
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    pub fn next_byte(&mut self) -> Option<u8> {
        self.0.next().copied()
    }

    #[inline(always)]
    pub fn skip(&mut self, count: usize) {
        if count > 0 {
            self.0.nth(count - 1);
        }
    }

    #[inline(always)]
    pub fn pass_if(&mut self, expected: u8) -> bool {
        self.clone().next_byte() == Some(expected) && self.next_byte().is_some()
    }

    /// Skips whitespace, and returns the next byte without consuming it.
    #[inline(always)]
    pub fn pass_whitespace(&mut self) -> Option<u8> {
        loop {
            let byte = self.clone().next_byte()?;
            if !is_whitespace(byte) {
                return Some(byte);
            }
            self.skip(1);
        }
    }

    /// Passes `"key":`, however it is written.
    #[inline(always)]
    pub fn pass_key(&mut self) -> Option<()> {
        self.pass_whitespace_and(b'"')?;
        self.pass_string()?;
        self.pass_whitespace_and(b':')
    }

    #[inline(always)]
    fn pass_whitespace_and(&mut self, expected: u8) -> Option<()> {
        (self.pass_whitespace()? == expected).then(|| self.skip(1))
    }

    /// The fast path for most keys: a short key without escapes, written exactly as `"key":`. Returns the key's length.
    #[inline(always)]
    pub fn pass_short_key(&mut self) -> Option<usize> {
        let [b'"', inside @ ..] = self.0.as_slice().first_chunk::<{ 2 * CHUNK + 2 }>()? else { return None };
        let length = first_special(inside.first_chunk()?)?;
        if u16::from_ne_bytes(*inside.get(length..)?.first_chunk()?) != u16::from_ne_bytes(*b"\":") {
            return None;
        }
        self.skip(length + r#""":"#.len());
        Some(length)
    }

    /// Moves from just after an opening quote to just after the closing quote. Returns whether the string has an
    /// escape.
    #[inline(always)]
    pub fn pass_string(&mut self) -> Option<bool> {
        let mut escaped = false;
        loop {
            match self.next_special()? {
                b'"' => return Some(escaped),
                b'\\' if self.pass_if(b'"') => {}
                b'\\' => self.skip(rare_escape_length(self.0.as_slice())?),
                _ => return None,
            }
            escaped = true;
        }
    }

    /// Passes the next quote, backslash or control character, and returns it.
    #[inline(always)]
    pub fn next_special(&mut self) -> Option<u8> {
        while let Some(window) = self.0.as_slice().first_chunk() {
            if let Some(plain) = first_special(window) {
                return self.0.nth(plain).copied();
            }
            self.skip(2 * CHUNK);
        }
        self.0.nth(plain_bytes_one_by_one(self.0.as_slice())).copied()
    }

    /// Moves past a number, `true`, `false` or `null` whose first byte has already been read.
    #[inline(always)]
    pub fn pass_literal(&mut self, first: u8) -> Option<()> {
        match short_integer_length(first, self.0.as_slice()) {
            Some(length) => self.skip(length),
            None => self.skip(literal_length(first, self.0.as_slice())?),
        }
        Some(())
    }

    /// Returns `None` if there is no digit.
    fn pass_digits(&mut self) -> Option<()> {
        let count = self.0.clone().take_while(|byte| byte.is_ascii_digit()).count();
        self.skip(count);
        (count > 0).then_some(())
    }
}

#[inline(always)]
pub(super) fn is_whitespace(byte: u8) -> bool {
    byte <= b' ' && matches!(byte, b' ' | b'\n' | b'\r' | b'\t')
}

#[inline(always)]
fn first_special(window: &[u8; 2 * CHUNK]) -> Option<usize> {
    if let specials @ 1.. = special_bytes(window.first_chunk()?) {
        return Some(specials.trailing_zeros() as usize);
    }
    let specials = special_bytes(window.last_chunk()?);
    (specials != 0).then(|| CHUNK + specials.trailing_zeros() as usize)
}

#[cold]
fn plain_bytes_one_by_one(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|&&byte| !is_special(byte)).count()
}

/// The length of any escape other than `\"`.
#[inline(never)]
fn rare_escape_length(after_backslash: &[u8]) -> Option<usize> {
    match after_backslash {
        [b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => Some(1),
        [b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(|digit| digit.is_ascii_hexdigit()) => Some(5),
        _ => None,
    }
}

/// The fast path of `literal_length` for most literals: a short positive integer that ends a member.
#[inline(always)]
fn short_integer_length(first: u8, bytes: &[u8]) -> Option<usize> {
    let (b'1'..=b'9', Some(window)) = (first, bytes.first_chunk::<{ CHUNK + 1 }>()) else { return None };
    let length = leading_digits(window.first_chunk()?);
    matches!(window.get(length)?, b',' | b'}').then_some(length)
}

/// How many of the bytes after `first` belong to its literal.
#[inline(never)]
fn literal_length(first: u8, bytes: &[u8]) -> Option<usize> {
    match (first, bytes) {
        (b't', [b'r', b'u', b'e', ..]) | (b'n', [b'u', b'l', b'l', ..]) => return Some(3),
        (b'f', [b'a', b'l', b's', b'e', ..]) => return Some(4),
        _ => {}
    }
    let mut rest = Rest::new(bytes);
    match if first == b'-' { rest.next_byte()? } else { first } {
        b'0' => {}
        b'1'..=b'9' => _ = rest.pass_digits(),
        _ => return None,
    }
    if rest.pass_if(b'.') {
        rest.pass_digits()?;
    }
    if rest.pass_if(b'e') || rest.pass_if(b'E') {
        _ = rest.pass_if(b'+') || rest.pass_if(b'-');
        rest.pass_digits()?;
    }
    Some(bytes.len() - rest.len())
}
