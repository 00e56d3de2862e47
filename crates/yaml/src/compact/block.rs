//! Turns the block style that kubectl, PyYAML and Helm print into JSON.
//!
//! It follows only the indentation, and passes each value that is not simple to the full parser.

use serde_json::Value;

use super::json::string_length;
use super::{MAX_QUICK_DEPTH, Writer, below, equal, find, is_simple_number, leading_spaces};
use crate::split::Part;
use crate::{build, scalar};

/// YAML does not allow a longer key on the same line as its value.
const MAX_KEY_BYTES: usize = 1000;

/// With `has_dash`, the text is a list of one map, and only the map is written.
pub(super) fn write(text: &str, has_dash: bool, writer: &mut Writer) -> Option<()> {
    if !has_only_usual_characters(text) {
        return None;
    }
    let mut reader = Reader { text, line_start: 0, at: 0, writer };
    reader.go_to_content(0);
    if has_dash {
        reader.is_at_dash().then(|| reader.pass_dash())?;
    }
    reader.block(0)?;
    reader.column().is_none().then_some(())
}

/// A carriage return alone ends a line, and some characters beyond ASCII have a meaning in YAML or are forbidden.
fn has_only_usual_characters(text: &str) -> bool {
    let is_special =
        |c: char| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let bytes = text.as_bytes();
    memchr::memchr2_iter(b'\r', 0x7f, bytes).all(|at| bytes[at..].starts_with(b"\r\n"))
        && (text.is_ascii() || !text.contains(is_special))
}

struct Reader<'r> {
    text: &'r str,
    line_start: usize,
    /// The first character of the line that is not yet read.
    at: usize,
    writer: &'r mut Writer,
}

/// A scalar on one line.
#[derive(Clone, Copy)]
enum Scalar<'t> {
    /// The flag says whether JSON needs an escape for it.
    Plain(&'t str, bool),
    /// Without its quotes.
    SingleQuoted(&'t str),
    /// With its quotes. It is a valid JSON string too.
    DoubleQuoted(&'t str),
}

impl<'r> Reader<'r> {
    /// The end of the text reads as the end of a line.
    fn byte(&self, at: usize) -> u8 {
        self.text.as_bytes().get(at).copied().unwrap_or(b'\n')
    }

    fn is_line_end(&self, at: usize) -> bool {
        matches!(self.byte(at), b'\n' | b'\r')
    }

    fn after_spaces(&self, at: usize) -> usize {
        at + leading_spaces(&self.text.as_bytes()[at..])
    }

    /// The start of the line after the one that holds `at`.
    #[inline]
    fn next_line(&self, at: usize) -> usize {
        match &self.text.as_bytes()[at..] {
            [b'\n', ..] => at + 1,
            rest => memchr::memchr(b'\n', rest).map_or(self.text.len(), |length| at + length + 1),
        }
    }

    /// Goes to the first line from `start` that is neither blank nor a comment.
    #[inline]
    fn go_to_content(&mut self, start: usize) {
        (self.line_start, self.at) = (start, self.after_spaces(start));
        while matches!(self.byte(self.at), b'\n' | b'\r' | b'#') && self.line_start < self.text.len() {
            self.line_start = self.next_line(self.at);
            self.at = self.after_spaces(self.line_start);
        }
    }

    /// `None` at the end of the text.
    fn column(&self) -> Option<usize> {
        (self.line_start < self.text.len()).then(|| self.at - self.line_start)
    }

    fn is_at_dash(&self) -> bool {
        self.text.as_bytes()[self.at..].starts_with(b"- ")
    }

    fn pass_dash(&mut self) {
        self.at = self.after_spaces(self.at + 1);
    }

    fn block(&mut self, depth: usize) -> Option<()> {
        let column = self.column().filter(|_| depth < MAX_QUICK_DEPTH)?;
        if self.is_at_dash() { self.list(column, depth) } else { self.map(column, depth) }
    }

    fn list(&mut self, column: usize, depth: usize) -> Option<()> {
        let mut separator = '[';
        while self.column() == Some(column) && self.is_at_dash() {
            self.writer.out.push(std::mem::replace(&mut separator, ','));
            self.pass_dash();
            if self.is_at_dash() || self.key().is_some() { self.block(depth + 1) } else { self.leaf("- ", column) }?;
        }
        self.writer.out.push(']');
        Some(())
    }

    fn map(&mut self, column: usize, depth: usize) -> Option<()> {
        let (first_key, mut separator) = (self.writer.keys.len(), '{');
        while self.column() == Some(column) {
            self.writer.out.push(std::mem::replace(&mut separator, ','));
            let ((key, colon), start) = (self.key()?, self.writer.out.len());
            self.write_string(key);
            self.writer.keys.push(start..self.writer.out.len());
            self.writer.out.push(':');
            self.at = self.after_spaces(colon + 1);
            if !matches!(self.byte(self.at), b'\n' | b'\r' | b'#') {
                self.leaf("k: ", column)?;
                continue;
            }
            self.go_to_content(self.next_line(self.at));
            if self.column() > Some(column) || (self.column() == Some(column) && self.is_at_dash()) {
                self.block(depth + 1)?;
            } else {
                self.writer.out.push_str("null");
            }
        }
        self.writer.out.push('}');
        self.writer.close_map(first_key, depth)
    }

    /// The key that starts here, if it is text, and the place of its colon.
    #[inline(always)]
    fn key(&self) -> Option<(Scalar<'r>, usize)> {
        let (key, end) = self.scalar()?;
        let is_text = match key {
            Scalar::Plain(text, _) => scalar::is_text(text),
            Scalar::SingleQuoted(_) => true,
            // With escapes, a repeated key could be written in two ways.
            Scalar::DoubleQuoted(text) => !text.contains('\\'),
        };
        (is_text && self.is_colon(end) && end - self.at <= MAX_KEY_BYTES).then_some((key, end))
    }

    fn is_colon(&self, at: usize) -> bool {
        self.byte(at) == b':' && matches!(self.byte(at + 1), b' ' | b'\n' | b'\r')
    }

    /// The scalar that starts here, and its end.
    #[inline(always)]
    fn scalar(&self) -> Option<(Scalar<'r>, usize)> {
        let rest = &self.text[self.at..];
        match rest.as_bytes() {
            [b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'/' | b'_' | b'$' | b'(' | 0x80.., ..]
            | [b'-', b'a'..=b'z' | b'0'..=b'9', ..]
            | [b'-', b'-', b'a'..=b'z', ..]
            | [b'.', b':' | b'a'..=b'z', ..] => self.plain(self.at),
            [b'"', ..] => {
                let quoted = &rest[..string_length(rest)?];
                // YAML has no pairs of surrogates.
                let is_same_in_yaml = !quoted.contains('\\') || !quoted.contains("\\u");
                is_same_in_yaml.then_some((Scalar::DoubleQuoted(quoted), self.at + quoted.len()))
            }
            [b'\'', inner @ ..] => {
                let length = find(inner, |word| below(word, b' ') | equal(word, b'\''));
                (inner.get(length) == Some(&b'\''))
                    .then(|| (Scalar::SingleQuoted(&rest[1..=length]), self.at + length + 2))
            }
            _ => None,
        }
    }

    /// Plain text, up to a key's colon or the end of the line. Gives up at a comment, a tab or a trailing space.
    #[inline(always)]
    fn plain(&self, start: usize) -> Option<(Scalar<'r>, usize)> {
        let mark =
            |word| below(word, b' ') | equal(word, b':') | equal(word, b'#') | equal(word, b'"') | equal(word, b'\\');
        let (mut end, mut needs_escape) = (start, false);
        loop {
            end += find(&self.text.as_bytes()[end..], mark);
            match self.byte(end) {
                b':' if self.is_colon(end) => break,
                b'\n' | b'\r' => break,
                b':' => {}
                b'#' if self.byte(end - 1) != b' ' => {}
                b'"' | b'\\' => needs_escape = true,
                _ => return None,
            }
            end += 1;
        }
        (self.byte(end - 1) != b' ').then(|| (Scalar::Plain(&self.text[start..end], needs_escape), end))
    }

    #[inline(always)]
    fn write_string(&mut self, scalar: Scalar<'_>) {
        if let Scalar::DoubleQuoted(json) = scalar {
            return self.writer.out.push_str(json);
        }
        self.writer.out.push('"');
        self.write_unquoted(scalar);
        self.writer.out.push('"');
    }

    #[inline(always)]
    fn write_unquoted(&mut self, scalar: Scalar<'_>) {
        match scalar {
            Scalar::Plain(text, false) => self.writer.out.push_str(text),
            Scalar::Plain(text, true) | Scalar::SingleQuoted(text) => self.writer.escape(text),
            Scalar::DoubleQuoted(json) => self.writer.out.push_str(&json[1..json.len() - 1]),
        }
    }

    /// The value that starts here, after a key or dash at `column`. `lead` stands for that key or dash.
    fn leaf(&mut self, lead: &str, column: usize) -> Option<()> {
        let (start, written) = (self.at, self.writer.out.len());
        if self.usual_leaf(column).is_some() && self.column() <= Some(column) {
            return Some(());
        }
        self.writer.out.truncate(written);
        self.go_to_content(self.next_line(start));
        while self.column() > Some(column) {
            self.go_to_content(self.next_line(self.at));
        }
        let alone = format!("{}{lead}{}", " ".repeat(column), &self.text[start..self.line_start]);
        // With an alias budget of zero, an anchor is refused too.
        let document = build::document(&Part { text: &alone, offset: 0, line: 1 }, &mut 0, 0).ok()??;
        let value = match document.value {
            Value::Array(mut items) if items.len() == 1 => items.pop(),
            Value::Object(mut members) if members.len() == 1 => members.remove("k"),
            _ => None,
        };
        // A map or list in block style would not have its true column here.
        let max_depth = if matches!(self.byte(start), b'[' | b'{') { MAX_QUICK_DEPTH } else { 0 };
        let value = value.filter(|value| document.surprises.is_empty() && depth_of(value) <= max_depth)?;
        self.writer.out.push_str(&value.to_string());
        Some(())
    }

    fn usual_leaf(&mut self, column: usize) -> Option<()> {
        let Some((scalar, end)) = self.scalar() else {
            return match self.text.get(self.at..self.at + 2)? {
                empty @ ("{}" | "[]") => self.end_line(self.at + 2).map(|()| self.writer.out.push_str(empty)),
                "|-" => self.literal(self.at + 2, column, ""),
                start if start.starts_with('|') => self.literal(self.at + 1, column, "\\n"),
                _ => None,
            };
        };
        self.end_line(end)?;
        match scalar {
            Scalar::Plain(..) if self.column() > Some(column) => self.folded(scalar, end, column)?,
            Scalar::Plain(text, _) if is_simple_number(text) || text == "true" || text == "false" => {
                self.writer.out.push_str(text);
            }
            Scalar::Plain(text, _) if !scalar::is_text(text) => {
                let value = scalar::resolve(text).ok().filter(|value| scalar::surprise(text, value).is_none())?;
                self.writer.out.push_str(&value.to_string());
            }
            _ => self.write_string(scalar),
        }
        Some(())
    }

    /// Goes to the next content, if the line ends at `end`.
    #[inline(always)]
    fn end_line(&mut self, end: usize) -> Option<()> {
        self.is_line_end(end).then(|| self.go_to_content(self.next_line(end)))
    }

    /// Plain text that goes on in the current line. Its first line ends at `end`.
    fn folded(&mut self, first_line: Scalar<'_>, mut end: usize, column: usize) -> Option<()> {
        self.writer.out.push('"');
        self.write_unquoted(first_line);
        while self.column() > Some(column) {
            let is_adjacent = self.line_start == self.next_line(end);
            let (line, line_end) = self.plain(self.at).filter(|_| is_adjacent)?;
            end = line_end;
            self.writer.out.push(' ');
            self.write_unquoted(line);
            self.end_line(end)?;
        }
        self.writer.out.push('"');
        Some(())
    }

    /// The lines below `|` or `|-`, which ends at `header_end`. `ending` is the JSON for the last line break.
    fn literal(&mut self, header_end: usize, column: usize, ending: &str) -> Option<()> {
        let mut start = self.next_line(header_end);
        let indentation = self.after_spaces(start) - start;
        if !self.is_line_end(header_end) || indentation <= column || self.is_line_end(start + indentation) {
            return None;
        }
        self.writer.out.push('"');
        let mut line_breaks = 0;
        while start < self.text.len() {
            let (content, next) = (self.after_spaces(start), self.next_line(start));
            let line = self.text[start..next].strip_suffix('\n')?.trim_end_matches('\r');
            if content - start < indentation && !self.is_line_end(content) {
                break;
            }
            if line.len() > indentation {
                (0..std::mem::take(&mut line_breaks)).for_each(|_| self.writer.out.push_str("\\n"));
                self.writer.escape(&line[indentation..]);
            }
            (start, line_breaks) = (next, line_breaks + 1);
        }
        self.writer.out.extend([ending, "\""]);
        self.go_to_content(start);
        Some(())
    }
}

fn depth_of(value: &Value) -> usize {
    let children =
        value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|it| it.values()));
    children.map(|child| 1 + depth_of(child)).max().unwrap_or(0)
}
