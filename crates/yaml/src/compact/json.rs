//! Checks JSON, and copies it without its whitespace.

use super::{MAX_QUICK_DEPTH, Writer, is_simple_number, leading_spaces, ordinary_length};

/// Writes the value that `text` starts with, and returns its length in `text`.
pub(super) fn write(text: &str, writer: &mut Writer) -> Option<usize> {
    let mut reader = Reader { text, at: 0, copied: 0, writer };
    reader.value(0)?;
    reader.copy();
    Some(reader.at)
}

struct Reader<'r> {
    text: &'r str,
    at: usize,
    /// The text from here to `at` has no whitespace between tokens, and is not yet written.
    copied: usize,
    writer: &'r mut Writer,
}

impl Reader<'_> {
    #[inline]
    fn copy(&mut self) {
        self.writer.out.push_str(&self.text[self.copied..self.at]);
        self.copied = self.at;
    }

    /// Skips whitespace, and returns the next byte.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        let bytes = self.text.as_bytes();
        let mut byte = *bytes.get(self.at)?;
        if byte <= b' ' {
            self.copy();
            while matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
                self.at += 1 + leading_spaces(&bytes[self.at + 1..]);
                byte = *bytes.get(self.at)?;
            }
            self.copied = self.at;
        }
        Some(byte)
    }

    #[inline(always)]
    fn take(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    #[inline(always)]
    fn value(&mut self, depth: usize) -> Option<()> {
        match self.peek()? {
            b'"' => self.string(),
            b'{' if depth < MAX_QUICK_DEPTH => self.map(depth),
            b'[' if depth < MAX_QUICK_DEPTH => self.list(depth),
            _ => self.word(),
        }
    }

    fn map(&mut self, depth: usize) -> Option<()> {
        self.at += 1;
        if self.take(b'}') {
            return Some(());
        }
        let first_key = self.writer.keys.len();
        loop {
            self.peek().filter(|byte| *byte == b'"')?;
            let start = self.written_length();
            self.string()?;
            self.writer.keys.push(start..self.written_length());
            self.take(b':').then_some(())?;
            self.value(depth + 1)?;
            if !self.take(b',') {
                self.take(b'}').then_some(())?;
                self.copy();
                return self.writer.close_map(first_key, depth);
            }
        }
    }

    fn written_length(&self) -> usize {
        self.writer.out.len() + self.at - self.copied
    }

    fn list(&mut self, depth: usize) -> Option<()> {
        self.at += 1;
        if self.take(b']') {
            return Some(());
        }
        loop {
            self.value(depth + 1)?;
            if !self.take(b',') {
                return self.take(b']').then_some(());
            }
        }
    }

    #[inline(always)]
    fn string(&mut self) -> Option<()> {
        self.at += string_length(&self.text[self.at..])?;
        Some(())
    }

    fn word(&mut self) -> Option<()> {
        let rest = &self.text[self.at..];
        let word = &rest[..rest.bytes().position(|byte| !byte.is_ascii_alphanumeric() && !b"+-.".contains(&byte))?];
        self.at += word.len();
        let is_valid = matches!(word, "true" | "false" | "null")
            || is_simple_number(word)
            || word.parse::<serde_json::Number>().is_ok();
        is_valid.then_some(())
    }
}

/// The length of the valid string that `text` starts with, including its quotes.
#[inline(always)]
pub(super) fn string_length(text: &str) -> Option<usize> {
    let (bytes, mut at, mut has_code) = (text.as_bytes(), 1, false);
    loop {
        at += ordinary_length(&bytes[at..]);
        match bytes[at..] {
            [b'"', ..] => break,
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => {}
            [b'\\', b'u', ..] => has_code = true,
            _ => return None,
        }
        at += 2;
    }
    (!has_code || serde_json::from_str::<String>(&text[..=at]).is_ok()).then_some(at + 1)
}
