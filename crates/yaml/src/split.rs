//! Like kubectl, we cut a text at its `---` lines first, and read each part alone.

use serde_json::{Deserializer, Value};

use crate::{Document, Outline, Problem, SHALLOW};

/// One document's text, from its first line of content to its last.
pub(crate) struct Part<'a> {
    pub text: &'a str,
    pub offset: usize,
    pub line: usize,
}

pub(crate) fn parts(text: &str) -> Vec<Part<'_>> {
    let mut parts = Vec::new();
    let mut start = None;
    let mut offset = 0;
    for (index, line) in lines(text).enumerate() {
        // Files that were joined keep their byte-order marks.
        let unmarked = line.trim_start_matches('\u{feff}');
        let after_marker = ["---", "..."].iter().find_map(|marker| unmarked.strip_prefix(marker));
        let after_marker =
            after_marker.filter(|rest| rest.is_empty() || rest.starts_with(|c: char| c.is_ascii_whitespace()));
        if let Some((from, line)) = start.take_if(|_| after_marker.is_some()) {
            parts.push(Part { text: &text[from..offset], offset: from, line });
        }
        let content = after_marker.map_or(unmarked, str::trim_ascii_start);
        let is_directive = content.starts_with("%YAML");
        if start.is_none() && !is_directive && content.trim_ascii_start().starts_with(|c| c != '#') {
            start = Some((offset + line.len() - content.len(), index + 1));
        }
        offset += line.len();
    }
    parts.extend(start.map(|(from, line)| Part { text: &text[from..], offset: from, line }));
    parts
}

/// With their ends. To YAML a carriage return alone ends a line too.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive('\n').flat_map(|line| {
        let mut rest = line;
        std::iter::from_fn(move || {
            let end = rest.find('\r').filter(|&at| &rest[at..] != "\r\n").map_or(rest.len(), |at| at + 1);
            let (line, later) = rest.split_at(end);
            rest = later;
            (!line.is_empty()).then_some(line)
        })
    })
}

impl Part<'_> {
    /// `None` unless this is JSON: one value, or several in a row as `jq` prints them.
    pub fn json_documents(&self, whole_text: &str) -> Option<Result<Vec<Document>, Problem>> {
        if !self.text.trim_ascii_start().starts_with(['{', '[']) {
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
                    let outline = Outline::of_json(whole_text, span.clone(), line, SHALLOW);
                    documents.push(Document { value, span, line, is_json: true, surprises: Vec::new(), outline });
                }
                // YAML's flow style, or JSON with a comment after it.
                Some(Err(_)) if documents.is_empty() || self.text[start..].starts_with('#') => return None,
                Some(Err(error)) => {
                    let message = error.to_string();
                    let cause = message.split(" at line ").next().unwrap_or_default();
                    return Some(Err(Problem {
                        line: self.line + error.line() - 1,
                        message: format!("broken JSON: {cause}"),
                    }));
                }
            }
        }
    }
}
