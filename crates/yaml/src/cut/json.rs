//! Cuts JSON into its values, and a large List or array into its items.

use std::io::Read;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Deserializer, Value};

use super::window::line_feeds;
use super::{Batches, MIN_BYTES_TO_CUT, State, check_kind, may_be_list};
use crate::batch::{MAX_PIECE_BYTES, Piece};
use crate::document::Problem;
use crate::list_end::DUMP_AGAIN;
use crate::split::broken_json;

pub(super) struct OpenList {
    start: Piece,
    /// The document up to and including the bracket that opens the items.
    before: String,
    pub head: Value,
    count: usize,
    line_of_last_item: usize,
}

impl<R: Read> Batches<R> {
    /// A document that starts here. Without `may_be_yaml`, anything but JSON is an error.
    pub(super) fn json_document(&mut self, may_be_yaml: bool) -> Result<State, Problem> {
        self.window.fill(MIN_BYTES_TO_CUT)?;
        let rest = self.window.rest();
        let start = without_last_number(&rest[..rest.floor_char_boundary(MIN_BYTES_TO_CUT)]);
        if start.starts_with('{')
            && let Some((written, length)) = self.compacted.json_object(start)
        {
            self.pieces.push((self.piece(length, true), Some(written)));
            self.pass_json(length);
            return Ok(State::AfterJson);
        }
        let error = first_value::<IgnoredAny>(start).err();
        if may_be_yaml && error.as_ref().is_some_and(|error| !error.is_eof()) {
            return self.yaml_document();
        }
        let head = (error.is_some() && rest.len() >= MIN_BYTES_TO_CUT).then(|| head_of_list(start)).flatten();
        let head = head.map(|(before, head)| (before.trim_ascii_start().to_owned(), head));
        self.pass_whitespace()?;
        let Some((before, head)) = head else { return self.push_json().map(|()| State::AfterJson) };
        let list = OpenList { start: self.piece(0, true), before, head, count: 0, line_of_last_item: 0 };
        self.pass_json(list.before.len());
        Ok(State::InJsonList(list))
    }

    pub(super) fn after_json(&mut self) -> Result<State, Problem> {
        self.pass_whitespace()?;
        self.window.fill(MIN_BYTES_TO_CUT)?;
        let rest = self.window.rest();
        if rest.is_empty() || ["---", "...", "#", "\u{feff}"].iter().any(|start| rest.starts_with(start)) {
            return Ok(State::BetweenDocuments);
        }
        self.json_document(false)
    }

    pub(super) fn json_item(&mut self, mut list: OpenList) -> Result<State, Problem> {
        if self.pass_whitespace()? == Some(b']') && list.count == 0 {
            return self.close_json_list(&list);
        }
        let line = self.window.line;
        self.push_json()?;
        let has_more = match self.pass_whitespace()? {
            Some(b',') => true,
            Some(b']') => false,
            Some(_) => {
                return Err(Problem { line: self.window.line, message: "broken JSON: expected `,` or `]`".into() });
            }
            None => return Err(self.json_breaks_off()),
        };
        if has_more {
            self.pass_json(1);
            self.pass_whitespace()?;
        }
        let shares_line = line == list.line_of_last_item || (has_more && line == self.window.line);
        if let Some((piece, _)) = self.pieces.last_mut().filter(|_| shares_line) {
            piece.index = Some(list.count);
        }
        (list.count, list.line_of_last_item) = (list.count + 1, line);
        if has_more { Ok(State::InJsonList(list)) } else { self.close_json_list(&list) }
    }

    /// The rest starts with the bracket that closes the items.
    fn close_json_list(&mut self, list: &OpenList) -> Result<State, Problem> {
        // With its line breaks, the head would shift the lines of problems.
        let (head, length) = self.measure::<Value>(&list.before.replace('\n', " "))?;
        self.pass_json(length);
        if head["items"].as_array().is_some_and(|items| !items.is_empty()) {
            let message = "the key \"items\" is given twice, and kubectl reads only the last: remove one of the two";
            return Err(Problem { line: self.window.line, message: message.into() });
        }
        if head.is_object() {
            check_kind(&head, self.window.line)?;
        }
        self.close_list(&list.start, head);
        Ok(State::AfterJson)
    }

    /// Adds the value that starts here as a piece.
    fn push_json(&mut self) -> Result<(), Problem> {
        let (written, length) = match self.compacted.json_object(self.window.rest()) {
            Some((written, length)) => (Some(written), length),
            None => {
                let (IgnoredAny, length) = self.measure("")?;
                (self.compacted.json_object(&self.window.rest()[..length]).map(|(written, _)| written), length)
            }
        };
        if length > MAX_PIECE_BYTES {
            return Err(self.too_large());
        }
        self.pieces.push((self.piece(length, true), written));
        self.pass_json(length);
        Ok(())
    }

    /// Reads until `before` and the rest start with a whole value. Returns the value, and its length in the rest.
    fn measure<T: DeserializeOwned>(&mut self, before: &str) -> Result<(T, usize), Problem> {
        loop {
            let (rest, has_all) = (self.window.rest(), self.window.has_all);
            let is_last_value = has_all && before.is_empty() && first_value::<IgnoredAny>(rest).is_ok();
            let text = if is_last_value { rest } else { without_last_number(rest) };
            match if before.is_empty() { first_value(text) } else { first_value(&format!("{before}{text}")) } {
                Ok((value, length)) => return Ok((value, length - before.len())),
                Err(error) if !error.is_eof() => return Err(broken_json(&error, self.window.line)),
                Err(_) if has_all => return Err(self.json_breaks_off()),
                Err(_) if rest.len() > MAX_PIECE_BYTES => return Err(self.too_large()),
                Err(_) => self.window.grow()?,
            }
        }
    }

    fn json_breaks_off(&self) -> Problem {
        let line = self.window.line + line_feeds(self.window.rest().trim_ascii_end());
        Problem { line, message: format!("the JSON breaks off here. {DUMP_AGAIN}") }
    }

    fn pass_json(&mut self, length: usize) {
        self.window.pass(length, line_feeds(&self.window.rest()[..length]));
    }

    /// Returns the next byte.
    fn pass_whitespace(&mut self) -> Result<Option<u8>, Problem> {
        let mut passed = 0;
        loop {
            let rest = self.window.rest();
            let length = rest.len() - rest.trim_ascii_start().len();
            let next = rest.as_bytes().get(length).copied();
            self.pass_json(length);
            passed += length;
            if next.is_some() || self.window.has_all {
                return Ok(next);
            }
            if passed > MAX_PIECE_BYTES {
                return Err(self.too_large());
            }
            self.window.grow()?;
        }
    }
}

/// The text may end inside a number, and serde_json would call a part of a number invalid, not incomplete.
fn without_last_number(text: &str) -> &str {
    text.trim_end_matches(|c: char| c.is_ascii_digit() || "+-.eE".contains(c))
}

/// The value that `text` starts with, and its length.
fn first_value<T: DeserializeOwned>(text: &str) -> serde_json::Result<(T, usize)> {
    let mut values = Deserializer::from_str(text).into_iter();
    let value = values.next().unwrap_or_else(|| serde_json::from_str(""))?;
    Ok((value, values.byte_offset()))
}

/// The text up to the first item of a List or array, and the value that it would have without items.
fn head_of_list(text: &str) -> Option<(&str, Value)> {
    let up_to = |rest: &str| &text[..text.len() - rest.len()];
    if let Some(rest) = after(text, '[') {
        return Some((up_to(rest), Value::Null));
    }
    let mut rest = after(text, '{')?;
    loop {
        let (key, length) = first_value::<String>(rest).ok()?;
        rest = after(&rest[length..], ':')?;
        if key == "items" {
            let before = up_to(after(rest, '[')?);
            let head = serde_json::from_str(&format!("{before}]}}")).ok()?;
            return may_be_list(&head).then_some((before, head));
        }
        rest = after(&rest[first_value::<IgnoredAny>(rest).ok()?.1..], ',')?;
    }
}

fn after(text: &str, token: char) -> Option<&str> {
    text.trim_ascii_start().strip_prefix(token)
}
