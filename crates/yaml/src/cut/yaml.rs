//! Cuts YAML by its lines: documents at `---`, and the items of a List at their dashes.

use std::io::Read;

use serde_json::{Value, json};

use super::window::line_feeds;
use super::{Batches, MIN_BYTES_TO_CUT, State, check_kind, may_be_list};
use crate::batch::{MAX_PIECE_BYTES, Piece};
use crate::build;
use crate::compact::{self, leading_spaces};
use crate::document::{Document, Problem};
use crate::list_end::breaks_off;
use crate::split::{self, Part};

pub(super) struct OpenList {
    start: Piece,
    /// The document up to its items, with one line in place of them.
    before: String,
    pub head: Value,
    /// The column of the items' dashes.
    column: usize,
    /// Whether an anchor may still join the remaining items into one piece.
    may_join: bool,
}

/// Whole lines from the start of the rest.
#[derive(Clone, Copy, Default)]
struct Extent {
    bytes: usize,
    lines: usize,
}

impl<R: Read> Batches<R> {
    /// Passes one line that has no content, or starts a document.
    pub(super) fn find_document(&mut self) -> Result<State, Problem> {
        let rest = self.window.rest();
        let Some(line) = split::lines(rest).next() else { return Ok(State::Ended) };
        // A line of JSON may have gigabytes, so it is judged by its start.
        if let Some(start) = split::content_start(line) {
            let is_json = line[start..].trim_ascii_start().starts_with(['{', '[']);
            self.window.pass(start, 0);
            return if is_json { self.json_document(true) } else { self.yaml_document() };
        }
        if line.len() < rest.len() || self.window.has_all {
            self.window.pass(line.len(), 1);
        } else if rest.len() > MAX_PIECE_BYTES {
            return Err(self.too_large());
        } else {
            self.window.grow()?;
        }
        Ok(State::BetweenDocuments)
    }

    pub(super) fn yaml_document(&mut self) -> Result<State, Problem> {
        let is_end = |line: &str, before: Extent| before.lines > 0 && split::after_marker(line).is_some();
        let start =
            self.extend(Extent::default(), |line, before| is_end(line, before) || before.bytes >= MIN_BYTES_TO_CUT)?;
        if start.bytes >= MIN_BYTES_TO_CUT
            && let Some((list, head)) = self.open_yaml_list(start)
        {
            self.window.pass(head.bytes, head.lines);
            return Ok(State::InYamlList(list));
        }
        let whole = self.extend(start, is_end)?;
        self.push_yaml(whole)?;
        Ok(State::BetweenDocuments)
    }

    /// The List whose first item is within `start`, and the lines before that item.
    fn open_yaml_list(&self, start: Extent) -> Option<(OpenList, Extent)> {
        let text = &self.window.rest()[..start.bytes];
        let mut lines = split::lines(text).enumerate();
        lines.find(|(_, line)| line.trim_ascii_end() == "items:")?;
        let (count, first) = lines.find(|(_, line)| !is_blank(line))?;
        let head = Extent { bytes: first.as_ptr().addr() - text.as_ptr().addr(), lines: count };
        let column = leading_spaces(first.as_bytes());
        let before = format!("{}{}- []\n", &text[..head.bytes], " ".repeat(column));
        // The line that looks like the key must really be the key, and the items must not need an anchor from above.
        let read = without_anchors(&before, 1).ok()??;
        let is_list = read.value["items"] == json!([[]]) && read.surprises.is_empty() && may_be_list(&read.value);
        let list = OpenList { start: self.piece(0, false), before, head: read.value, column, may_join: true };
        (is_list && is_dash(first, column)).then_some((list, head))
    }

    pub(super) fn yaml_item(&mut self, mut list: OpenList) -> Result<State, Problem> {
        let column = list.column;
        let known = if column == 0 { first_and_indented_lines(self.window.rest()) } else { Extent::default() };
        let mut item = self.extend(known, |line, before| before.lines > 0 && is_outside_item(line, column))?;
        if list.may_join && has_anchor(&self.window.rest()[..item.bytes]) {
            let all = self.extend(item, |line, _| is_outside_item(line, column) && !is_dash(line, column))?;
            list.may_join = false;
            if all.bytes <= MAX_PIECE_BYTES {
                item = all;
            }
        }
        if item.bytes > MAX_PIECE_BYTES || is_dash(&self.window.rest()[item.bytes..], column) {
            return self.push_yaml(item).map(|()| State::InYamlList(list));
        }
        // The end is checked first, because the last item of a List that breaks off has misleading problems.
        let end =
            self.extend(item, |line, _| split::after_marker(line).is_some() || line.trim_ascii_end() == "items:")?;
        let head = self.read_list_end(&list, item, end)?;
        self.push_yaml(item)?;
        self.window.pass(end.bytes - item.bytes, end.lines - item.lines);
        self.close_list(&list.start, head);
        Ok(State::BetweenDocuments)
    }

    /// Reads the List without its items. The last item ends at `item`, and the document at `end`.
    fn read_list_end(&self, list: &OpenList, item: Extent, end: Extent) -> Result<Value, Problem> {
        let (rest, last_line) = (self.window.rest(), self.window.line + end.lines - 1);
        if end.bytes > MAX_PIECE_BYTES {
            return Err(self.too_large());
        }
        if rest[end.bytes..].starts_with("items:") {
            let message =
                "the key \"items\" is given twice, and kubectl reads only the last: put --- between two Lists";
            return Err(Problem { line: last_line + 1, message: message.into() });
        }
        let (after, line_after) = (&rest[item.bytes..end.bytes], self.window.line + item.lines);
        let first_line = line_after - split::lines(&list.before).count();
        let document = match without_anchors(&format!("{}{after}", list.before), first_line) {
            Ok(Some(document)) => document,
            Err(problem) if after.ends_with(['\n', '\r']) => return Err(problem),
            // The last line is incomplete.
            _ => return Err(breaks_off(last_line)),
        };
        if let Some(repeated_key) = document.surprises.into_iter().find(|surprise| surprise.keys.is_none()) {
            return Err(repeated_key.problem);
        }
        check_kind(&document.value, last_line).map(|()| document.value)
    }

    fn push_yaml(&mut self, extent: Extent) -> Result<(), Problem> {
        if extent.bytes > MAX_PIECE_BYTES {
            return Err(self.too_large());
        }
        self.pieces.push((self.piece(extent.bytes, false), None));
        self.window.pass(extent.bytes, extent.lines);
        Ok(())
    }

    /// Adds lines until `is_end` is true of a line and the extent before it, or the extent is too large for a piece.
    fn extend(&mut self, mut extent: Extent, is_end: impl Fn(&str, Extent) -> bool) -> Result<Extent, Problem> {
        loop {
            let rest = self.window.rest();
            for line in split::lines(&rest[extent.bytes..]) {
                let may_go_on = extent.bytes + line.len() == rest.len() && !self.window.has_all;
                if may_go_on && line.len() <= MAX_PIECE_BYTES {
                    break;
                }
                if extent.bytes > MAX_PIECE_BYTES || is_end(line, extent) {
                    return Ok(extent);
                }
                extent = Extent { bytes: extent.bytes + line.len(), lines: extent.lines + 1 };
            }
            if self.window.has_all || extent.bytes > MAX_PIECE_BYTES {
                return Ok(extent);
            }
            self.window.grow()?;
        }
    }
}

/// A shortcut over most of an item: its first line, and some of the lines after it that start with a space.
fn first_and_indented_lines(text: &str) -> Extent {
    const STEP: usize = 32;
    // A test that cannot stop early runs on many bytes at once.
    let is_inside = |(own, next): &(&[u8; STEP], &[u8; STEP])| {
        !own.iter()
            .zip(*next)
            .fold(false, |ends, (byte, next)| ends | (*byte == b'\r') | ((*byte == b'\n') & (*next != b' ')))
    };
    let bytes = text.as_bytes();
    let steps = bytes.as_chunks().0.iter().zip(bytes[1..].as_chunks().0).take_while(is_inside).count();
    let length = memchr::memrchr(b'\n', &bytes[..steps * STEP]).map_or(0, |last| last + 1);
    Extent { bytes: length, lines: line_feeds(&text[..length]) }
}

fn without_anchors(text: &str, line: usize) -> Result<Option<Document>, Problem> {
    build::document(&Part { text, offset: 0, line }, &mut 0, 0)
}

/// Also true of some items that are broken.
fn has_anchor(item: &str) -> bool {
    memchr::memchr(b'&', item.as_bytes()).is_some()
        && !compact::is_block_item(item)
        && without_anchors(item, 1).is_err()
}

fn is_blank(line: &str) -> bool {
    line.trim_ascii_start().bytes().next().is_none_or(|first| first == b'#')
}

fn is_dash(line: &str, column: usize) -> bool {
    leading_spaces(line.as_bytes()) == column
        && matches!(line.as_bytes()[column..], [b'-'] | [b'-', b' ' | b'\t' | b'\r' | b'\n', ..])
}

/// The closing bracket of an item in flow style need not be indented.
fn is_outside_item(line: &str, column: usize) -> bool {
    let is_indented = line.as_bytes().get(..=column).is_some_and(|start| start.iter().all(|byte| *byte == b' '));
    !is_indented && !is_blank(line) && !line.trim_ascii_start().starts_with(['}', ']'])
}
