//! Like kubectl, we cut a text at its `---` lines first, and read each part alone.

use serde_json::{Deserializer, Value};

use crate::document::{DEFAULT_OUTLINE_DEPTH, Document, Problem};
use crate::outline::Outline;

/// One document's text, from its first line of content to its last.
pub(crate) struct Part<'a> {
    pub text: &'a str,
    pub offset: usize,
    pub line: usize,
}

pub(crate) fn parts(text: &str) -> impl Iterator<Item = Part<'_>> {
    let (mut lines, mut start, mut offset) = (lines(text).enumerate(), None, 0);
    std::iter::from_fn(move || {
        for (index, line) in lines.by_ref() {
            let ended = start.take_if(|_| after_marker(line).is_some());
            let ended = ended.map(|(from, line)| Part { text: &text[from..offset], offset: from, line });
            start = start.or_else(|| Some((offset + content_start(line)?, index + 1)));
            offset += line.len();
            if ended.is_some() {
                return ended;
            }
        }
        start.take().map(|(from, line)| Part { text: &text[from..], offset: from, line })
    })
}

/// What follows the `---` or `...` that a line starts with.
pub(crate) fn after_marker(line: &str) -> Option<&str> {
    let rest = ["---", "..."].iter().find_map(|marker| unmarked(line).strip_prefix(marker));
    rest.filter(|rest| rest.is_empty() || rest.starts_with(|c: char| c.is_ascii_whitespace()))
}

/// Where a document starts in a line. `None` if the line has only a marker, a directive or a comment.
pub(crate) fn content_start(line: &str) -> Option<usize> {
    let content = after_marker(line).map_or(unmarked(line), str::trim_ascii_start);
    let has_content = !content.starts_with("%YAML") && content.trim_ascii_start().starts_with(|c| c != '#');
    has_content.then(|| line.len() - content.len())
}

/// Concatenated files keep their byte-order marks.
fn unmarked(line: &str) -> &str {
    line.trim_start_matches('\u{feff}')
}

/// The problem of a JSON text that starts on `first_line`.
pub(crate) fn broken_json(error: &serde_json::Error, first_line: usize) -> Problem {
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or_default();
    Problem { line: first_line + error.line() - 1, message: format!("broken JSON: {cause}") }
}

/// The lines of a text, with their line endings. In YAML a carriage return alone also ends a line.
pub(crate) fn lines(text: &str) -> impl Iterator<Item = &str> {
    let ends = memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()).filter(|&at| !text[at..].starts_with("\r\n"));
    let mut start = 0;
    let cut = move |end| &text[std::mem::replace(&mut start, end)..end];
    ends.map(|at| at + 1).chain([text.len()]).map(cut).filter(|line| !line.is_empty())
}

impl Part<'_> {
    pub fn may_be_json(&self) -> bool {
        self.text.trim_ascii_start().starts_with(['{', '['])
    }

    /// `None` unless this is JSON: one value, or several in a row as `jq` prints them.
    pub fn json_documents(&self, whole_text: &str) -> Option<Result<Vec<Document>, Problem>> {
        if !self.may_be_json() {
            return None;
        }
        let mut stream = Deserializer::from_str(self.text).into_iter::<Value>();
        let mut documents = Vec::new();
        let (mut line, mut counted) = (self.line, 0);
        loop {
            let start = self.text.len() - self.text[stream.byte_offset()..].trim_ascii_start().len();
            line += self.text[counted..start].matches('\n').count();
            counted = start;
            match stream.next() {
                None => return Some(Ok(documents)),
                Some(Ok(value)) => {
                    let span = self.offset + start..self.offset + stream.byte_offset();
                    let outline = Outline::of_json(whole_text, span.clone(), line, DEFAULT_OUTLINE_DEPTH);
                    documents.push(Document { value, span, line, is_json: true, surprises: Vec::new(), outline });
                }
                // YAML's flow style, or JSON with a comment after it.
                Some(Err(_)) if documents.is_empty() || self.text[start..].starts_with('#') => return None,
                Some(Err(error)) => return Some(Err(broken_json(&error, self.line))),
            }
        }
    }
}
