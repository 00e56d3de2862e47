//! The part of a stream that is in memory, as decoded text.

use std::io::Read;

use encoding_rs::{Decoder, DecoderResult};

use crate::document::Problem;
use crate::encoding::{NOT_TEXT, encoding_of};
use crate::read::check_characters;

const BYTES_PER_READ: usize = 64 << 10;

pub(super) struct Window<R> {
    source: R,
    /// `None` until the first bytes have shown the encoding.
    decoder: Option<Decoder>,
    bytes: Vec<u8>,
    text: String,
    /// Where `text` starts in the whole text.
    offset: usize,
    /// How much of `text` has been passed.
    passed: usize,
    /// The line at which the rest starts.
    pub line: usize,
    pub has_all: bool,
}

impl<R: Read> Window<R> {
    pub fn new(source: R) -> Self {
        let (bytes, text) = (Vec::with_capacity(BYTES_PER_READ), String::new());
        Self { source, decoder: None, bytes, text, offset: 0, passed: 0, line: 1, has_all: false }
    }

    /// The text that is in memory and not yet passed.
    pub fn rest(&self) -> &str {
        &self.text[self.passed..]
    }

    /// Where the rest starts in the whole text.
    pub fn position(&self) -> usize {
        self.offset + self.passed
    }

    pub fn passed(&self) -> usize {
        self.passed
    }

    pub fn pass(&mut self, bytes: usize, lines: usize) {
        self.passed += bytes;
        self.line += lines;
    }

    /// Gives away the text that has been passed, and its offset in the whole text.
    pub fn take_passed(&mut self) -> (String, usize) {
        let room = if self.has_all { 0 } else { self.passed + 3 * BYTES_PER_READ };
        let mut rest = String::with_capacity(room.max(self.rest().len()));
        rest.push_str(self.rest());
        let (mut passed, offset) = (std::mem::replace(&mut self.text, rest), self.offset);
        passed.truncate(self.passed);
        (self.offset, self.passed) = (self.position(), 0);
        (passed, offset)
    }

    /// Reads until the rest has at least this length, or the stream ends.
    pub fn fill(&mut self, length: usize) -> Result<(), Problem> {
        while self.rest().len() < length && !self.has_all {
            self.read()?;
        }
        Ok(())
    }

    /// Reads so much more that searching the rest again each time stays linear.
    pub fn grow(&mut self) -> Result<(), Problem> {
        self.fill(self.rest().len() * 3 / 2 + 1)
    }

    fn read(&mut self) -> Result<(), Problem> {
        self.bytes.clear();
        let read = self.source.by_ref().take(BYTES_PER_READ as u64).read_to_end(&mut self.bytes);
        let length = read.map_err(|error| self.problem_at(self.text.len(), format!("cannot read on: {error}")))?;
        self.has_all = length < BYTES_PER_READ;
        let decoder = self.decoder.get_or_insert_with(|| encoding_of(&self.bytes).0.new_decoder_with_bom_removal());
        let (start, mut bytes) = (self.text.len(), self.bytes.as_slice());
        loop {
            self.text.reserve(bytes.len() + 4);
            match decoder.decode_to_string_without_replacement(bytes, &mut self.text, self.has_all) {
                (DecoderResult::InputEmpty, _) => break,
                (DecoderResult::OutputFull, read) => bytes = &bytes[read..],
                (DecoderResult::Malformed(..), _) => return Err(self.problem_at(self.text.len(), NOT_TEXT.to_owned())),
            }
        }
        check_characters(&self.text[start..]).map_err(|Problem { line, message }| {
            let first = self.problem_at(start, message);
            Problem { line: first.line + line - 1, ..first }
        })
    }

    fn problem_at(&self, at: usize, message: String) -> Problem {
        Problem { line: self.line + line_feeds(&self.text[self.passed..at]), message }
    }
}

pub(super) fn line_feeds(text: &str) -> usize {
    memchr::memchr_iter(b'\n', text.as_bytes()).count()
}
