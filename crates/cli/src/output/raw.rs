//! Escapes text, and writes it to a stream that the reader may have closed.

use std::fmt::Write as _;
use std::io::{self, Write};

use anyhow::{Context, Result};

/// Escapes control characters, and the characters that change the direction of text.
pub fn escape_controls(text: &str) -> String {
    escape(text, |_| false)
}

/// `is_layout` gets the text from a control character on, and returns true to keep that character.
pub fn escape(text: &str, is_layout: impl Fn(&str) -> bool) -> String {
    let mut out = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        let acts = character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if acts && !is_layout(&text[at..]) {
            let _ = write!(out, "\\u{:04x}", u32::from(character));
        } else {
            out.push(character);
        }
    }
    out
}

pub fn write_out(mut out: impl Write, text: &str) -> Result<()> {
    unless_closed(out.write_all(text.as_bytes()).and_then(|()| out.flush()))
}

/// A closed pipe is not an error, because a reader such as `head` may stop early.
pub fn unless_closed(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the output"),
    }
}
