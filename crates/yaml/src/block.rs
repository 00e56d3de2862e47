//! A quick reader for the block style that kubectl prints. It is several times as fast as the full parser.
//!
//! It follows only the indentation, and passes each value that is not simple to the full parser. On any other syntax it
//! gives up, and the full parser reads the whole text. So this reader never needs to report a problem.

use serde_json::{Map, Value};

use crate::document::MAX_DEPTH;
use crate::split::Part;
use crate::{build, scalar};

/// YAML does not allow a longer key on the same line as its value.
const MAX_KEY_BYTES: usize = 1000;

pub(crate) fn read(text: &str) -> Option<Value> {
    let mut reader = Reader { text, line_start: 0, at: 0, line_end: 0 };
    reader.go_to_line(0);
    let value = reader.block(0)?;
    (reader.line_start == text.len()).then_some(value)
}

struct Reader<'t> {
    text: &'t str,
    line_start: usize,
    /// The first character of the line that is not yet read.
    at: usize,
    /// Just after the line feed.
    line_end: usize,
}

impl<'t> Reader<'t> {
    fn go_to_line(&mut self, start: usize) {
        let rest = &self.text[start..];
        self.line_start = start;
        self.at = start + rest.bytes().take_while(|byte| *byte == b' ').count();
        self.line_end = memchr::memchr(b'\n', rest.as_bytes()).map_or(self.text.len(), |length| start + length + 1);
    }

    /// `None` at the end of the text.
    fn column(&self) -> Option<usize> {
        (self.line_start < self.text.len()).then(|| self.at - self.line_start)
    }

    fn rest_of_line(&self) -> &'t str {
        let rest = &self.text[self.at..self.line_end];
        rest.strip_suffix("\r\n").or_else(|| rest.strip_suffix('\n')).unwrap_or(rest)
    }

    fn is_at_dash(&self) -> bool {
        self.rest_of_line().starts_with("- ")
    }

    fn block(&mut self, depth: usize) -> Option<Value> {
        let column = self.column().filter(|_| depth < MAX_DEPTH / 2)?;
        if self.is_at_dash() { self.list(column, depth) } else { self.map(column, depth) }
    }

    fn list(&mut self, column: usize, depth: usize) -> Option<Value> {
        let mut items = Vec::new();
        while self.column() == Some(column) && self.is_at_dash() {
            self.at += 2;
            let is_map = split_entry(self.rest_of_line()).is_some();
            items.push(if is_map { self.block(depth + 1) } else { self.leaf("- ", column) }?);
        }
        Some(items.into())
    }

    fn map(&mut self, column: usize, depth: usize) -> Option<Value> {
        let mut members = Map::new();
        while self.column() == Some(column) {
            let (key, rest) = split_entry(self.rest_of_line())?;
            let value = if rest.is_empty() {
                self.go_to_line(self.line_end);
                let is_below = self.column() > Some(column) || (self.column() == Some(column) && self.is_at_dash());
                if is_below { self.block(depth + 1)? } else { Value::Null }
            } else {
                self.at += key.len() + 2;
                self.leaf("k: ", column)?
            };
            if members.insert(key.to_owned(), value).is_some() {
                return None;
            }
        }
        Some(members.into())
    }

    /// The value that starts here, after a key or dash at `column`. `lead` stands for that key or dash.
    fn leaf(&mut self, lead: &str, column: usize) -> Option<Value> {
        let (start, first_line, first_end) = (self.at, self.rest_of_line(), self.line_end);
        self.go_to_line(first_end);
        while self.column().is_some_and(|own| own > column || self.rest_of_line().is_empty()) {
            self.go_to_line(self.line_end);
        }
        if let Some(value) = simple_value(first_line).filter(|_| self.line_start == first_end) {
            return Some(value);
        }
        let alone = format!("{}{lead}{}", " ".repeat(column), &self.text[start..self.line_start]);
        // With an alias budget of zero, an anchor is refused too.
        let document = build::document(&Part { text: &alone, offset: 0, line: 1 }, &mut 0, 0).ok()??;
        let value = match document.value {
            Value::Array(mut items) if items.len() == 1 => items.pop(),
            Value::Object(mut members) if members.len() == 1 => members.remove("k"),
            _ => None,
        };
        value.filter(|value| document.surprises.is_empty() && !value.is_array() && !value.is_object())
    }
}

/// A key that is plain text, and what follows it on its line.
fn split_entry(line: &str) -> Option<(&str, &str)> {
    let is_colon = |at: &usize| matches!(line.as_bytes().get(at + 1), None | Some(b' '));
    let colon = memchr::memchr_iter(b':', line.as_bytes()).find(is_colon)?;
    let (key, rest) = (&line[..colon], &line[colon + 1..]);
    let is_text = is_plain(key) && key.len() <= MAX_KEY_BYTES && scalar::resolve_unless_text(key) == Ok(None);
    is_text.then_some((key, rest))
}

/// Reads a value of one line, unless it needs the full parser or a warning.
fn simple_value(text: &str) -> Option<Value> {
    let unquoted = ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    match (text, unquoted) {
        ("{}", _) => Some(Map::new().into()),
        ("[]", _) => Some(Value::Array(Vec::new())),
        (_, Some(inner)) => {
            inner.bytes().all(|byte| is_printable(byte) && !b"\"'\\".contains(&byte)).then(|| inner.into())
        }
        _ if is_plain(text) => scalar::resolve(text).ok().filter(|value| scalar::surprise(text, value).is_none()),
        _ => None,
    }
}

fn is_plain(text: &str) -> bool {
    let bytes = text.as_bytes();
    let starts_well = match bytes {
        [b'.'] | [b'-', b'-', b'a'..=b'z', ..] => true,
        [first, ..] => first.is_ascii_alphanumeric() || *first == b'/',
        [] => false,
    };
    starts_well
        && !text.ends_with([' ', ':'])
        && bytes.iter().all(|byte| is_printable(*byte))
        && bytes.windows(2).all(|pair| pair != b": " && pair != b" #")
}

fn is_printable(byte: u8) -> bool {
    (b' '..=b'~').contains(&byte)
}
