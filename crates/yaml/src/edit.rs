//! Changes a document's value, and keeps the rest of its text: comments, quoting, tags and layout.

use std::ops::Range;

use serde_json::{Map, Value};

use crate::compact::block_value;
use crate::document::Document;
use crate::outline::{Content, Entry, Outline};
use crate::read::documents;
use crate::write::{to_flow, to_yaml};

/// A change under an anchor also changes its aliases. Another round then fixes the aliases that must not change.
const MAX_ROUNDS: usize = 4;

/// Returns the text that replaces `document` within `text`, so that the document reads as `wanted`.
///
/// Only what differs is rewritten. If that is impossible, for example because an anchor that is in use must be removed,
/// the whole document is rewritten.
pub fn edit(text: &str, document: &Document, wanted: &Value) -> String {
    let newline = if text[document.span.clone()].contains("\r\n") { "\r\n" } else { "\n" };
    // Block style cannot start on the line of its `---`.
    let is_mid_line = document.span.start > 0 && !text[..document.span.start].ends_with(['\n', '\r']);
    let mut edited = edit_once(text, document, wanted, newline);
    if block_value(&edited).as_ref() == Some(wanted) {
        return edited;
    }
    for _ in 0..MAX_ROUNDS {
        match documents(&edited).as_deref() {
            Ok([read]) if read.value == *wanted => return edited,
            Ok([read]) if read.span == (0..edited.len()) => edited = edit_once(&edited, read, wanted, newline),
            _ => break,
        }
    }
    let rewritten = if document.is_json { format!("{wanted:#}") } else { to_yaml(wanted) };
    let line_break = if is_mid_line && !document.is_json { "\n" } else { "" };
    format!("{line_break}{rewritten}").replace('\n', newline)
}

fn edit_once(text: &str, document: &Document, wanted: &Value, newline: &str) -> String {
    let mut editor = Editor { text: &text[..document.span.end], is_json: document.is_json, splices: Vec::new() };
    editor.change_within(&document.full_outline(text), &document.value, wanted);
    editor.splices.sort_by_key(|(range, _)| (range.end, range.start));
    let (mut out, mut copied) = (String::new(), document.span.start);
    for (range, new) in editor.splices {
        out.push_str(&text[copied..range.start.max(copied)]);
        out.push_str(&new.replace('\n', newline));
        copied = range.end.max(copied);
    }
    out + &text[copied..document.span.end]
}

struct Editor<'t> {
    text: &'t str,
    is_json: bool,
    splices: Vec<(Range<usize>, String)>,
}

/// The entries of a map or the items of a list, with the ones to keep and the ones to add.
struct Rearrangement {
    is_flow: bool,
    /// The text range of each entry or item, from its key or dash, and whether it is kept.
    present: Vec<(Range<usize>, bool)>,
    /// Each new entry or item: the index in `present` before which it is inserted, and a map or list that holds only
    /// it.
    added: Vec<(usize, Value)>,
}

impl Editor<'_> {
    /// Changes what a map or list holds. Returns false, having done nothing, if it must be replaced whole.
    fn change_within(&mut self, outline: &Outline, old: &Value, new: &Value) -> bool {
        match (&outline.content, old, new) {
            _ if old == new => true,
            (Content::Map { is_flow, entries }, Value::Object(old), Value::Object(new)) => {
                self.change_map(*is_flow, entries, old, new)
            }
            (Content::List { is_flow, items }, Value::Array(old), Value::Array(new)) => {
                self.change_list(outline, *is_flow, items, old, new)
            }
            _ => false,
        }
    }

    fn change_map(
        &mut self,
        is_flow: bool,
        entries: &[Entry],
        old: &Map<String, Value>,
        new: &Map<String, Value>,
    ) -> bool {
        let written = |key: &str| entries.iter().rfind(|entry| entry.key.as_deref() == Some(key));
        let is_kept = |entry: &Entry| entry.key.as_ref().is_none_or(|key| new.contains_key(key));
        let loses_a_merged_key = old.keys().any(|key| !new.contains_key(key) && written(key).is_none());
        if entries.is_empty() || new.is_empty() || loses_a_merged_key {
            return false;
        }
        let mut added = Vec::new();
        for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
            let wrapped = || Value::from_iter([(key.clone(), value.clone())]);
            match written(key) {
                Some(entry) if self.change_within(&entry.value, &old[key], value) => {}
                Some(entry) => self.replace(is_flow, entry.start, &entry.value, value, &wrapped()),
                None => added.push((entries.len(), wrapped())),
            }
        }
        let present = entries.iter().map(|entry| (entry.start..entry.value.span.end, is_kept(entry))).collect();
        self.rearrange(Rearrangement { is_flow, present, added });
        true
    }

    fn change_list(&mut self, list: &Outline, is_flow: bool, items: &[Outline], old: &[Value], new: &[Value]) -> bool {
        let starts: Option<Vec<_>> = match is_flow {
            true => Some(items.iter().map(|item| item.span.start).collect()),
            false => items.iter().map(|item| self.dash_of(list, item)).collect(),
        };
        let Some(starts) = starts.filter(|_| !old.is_empty() && !new.is_empty()) else { return false };
        if old.len() == new.len() {
            for (((item, start), old), new) in items.iter().zip(starts).zip(old).zip(new) {
                if !self.change_within(item, old, new) {
                    self.replace(is_flow, start, item, new, &Value::from_iter([new.clone()]));
                }
            }
            return true;
        }
        let mut present: Vec<_> =
            starts.iter().zip(items).map(|(&start, item)| (start..item.span.end, false)).collect();
        let (mut next, mut added) = (0, Vec::new());
        for value in new {
            match old[next..].iter().position(|item| item == value) {
                Some(skipped) => {
                    present[next + skipped].1 = true;
                    next += skipped + 1;
                }
                None => added.push((next, Value::from_iter([value.clone()]))),
            }
        }
        self.rearrange(Rearrangement { is_flow, present, added });
        true
    }

    /// Replaces a value whose key or dash is at `start`. `wrapped` is a map or list that holds only the new value.
    fn replace(&mut self, is_flow: bool, start: usize, old: &Outline, new: &Value, wrapped: &Value) {
        let was_flow = matches!(&old.content, Content::List { is_flow: true, items } if !items.is_empty());
        if (is_flow || was_flow) && !old.span.is_empty() {
            self.splices.push((old.span.clone(), self.flow_text(new, start)));
        } else {
            self.splices.push((start..old.span.end, self.entry_text(wrapped, is_flow, start)));
        }
    }

    fn rearrange(&mut self, Rearrangement { is_flow, present, added }: Rearrangement) {
        let (Some((first, _)), Some((last, _))) = (present.first(), present.last()) else { return };
        let separator = self.separator(is_flow, first.start);
        let text_of = |editor: &Self, wrapped| editor.entry_text(wrapped, is_flow, first.start);
        let Some(last_kept) = present.iter().rposition(|(_, is_kept)| *is_kept) else {
            let texts: Vec<_> = added.iter().map(|(_, wrapped)| text_of(self, wrapped)).collect();
            return self.splices.push((first.start..last.end, texts.join(&separator)));
        };
        // In block style, a comment at the end of the line belongs to what is on that line.
        let end = |editor: &Self, range: &Range<usize>| if is_flow { range.end } else { editor.line_end(range.end) };
        for (place, wrapped) in &added {
            let text = text_of(self, wrapped);
            self.splices.push(match present[..*place].iter().rfind(|(_, is_kept)| *is_kept) {
                Some((before, _)) => (end(self, before)..end(self, before), format!("{separator}{text}")),
                None => (first.start..first.start, format!("{text}{separator}")),
            });
        }
        for (place, (range, _)) in present.iter().enumerate().filter(|(_, (_, is_kept))| !is_kept) {
            let is_after_a_kept_one = present[..place].iter().any(|(_, is_kept)| *is_kept);
            let removed = match is_flow {
                false if is_after_a_kept_one => self.previous_line_end(range.start)..end(self, range),
                true if place > last_kept => present[place - 1].0.end..range.end,
                false => range.start..self.next_text(end(self, range)),
                true => range.start..present[place + 1].0.start,
            };
            self.splices.push((removed, String::new()));
        }
    }

    /// The separator between entries or items. `start` is the offset of the first entry or item.
    fn separator(&self, is_flow: bool, start: usize) -> String {
        match self.indentation(start) {
            _ if !is_flow => format!("\n{}", " ".repeat(self.line_before(start).chars().count())),
            Some(indentation) => format!(",\n{indentation}"),
            None if self.is_json => ",".to_owned(),
            None => ", ".to_owned(),
        }
    }

    /// The text of the only entry or item of `wrapped`, formatted for the offset `start`.
    fn entry_text(&self, wrapped: &Value, is_flow: bool, start: usize) -> String {
        let member = wrapped.as_object().and_then(|map| map.iter().next());
        match member {
            _ if !is_flow => to_yaml(wrapped).trim_end().replace('\n', &self.separator(false, start)),
            Some((key, value)) => {
                let space = if self.is_json && self.indentation(start).is_none() { "" } else { " " };
                format!("{}:{space}{}", self.flow_text(&key.as_str().into(), start), self.flow_text(value, start))
            }
            None => self.flow_text(&wrapped[0], start),
        }
    }

    fn flow_text(&self, value: &Value, start: usize) -> String {
        match self.indentation(start) {
            _ if !self.is_json => to_flow(value),
            Some(indentation) => format!("{value:#}").replace('\n', &format!("\n{indentation}")),
            None => value.to_string(),
        }
    }

    /// Finds the dash of an item in a block list. It is the last dash before the item that has only dashes and spaces
    /// before it on its line.
    fn dash_of(&self, list: &Outline, item: &Outline) -> Option<usize> {
        let from = list.span.start - self.line_before(list.span.start).len();
        let mut dashes = self.text[from..item.span.start].rmatch_indices('-').map(|(at, _)| from + at);
        dashes.find(|&at| self.line_before(at).trim_start_matches([' ', '-']).is_empty())
    }

    fn line_before(&self, at: usize) -> &str {
        let before = &self.text[..at];
        &before[before.rfind(['\n', '\r']).map_or(0, |end| end + 1)..]
    }

    /// What is before `at` on its line, if that is only white space.
    fn indentation(&self, at: usize) -> Option<&str> {
        let before = &self.text[..at];
        let rest = before.trim_end_matches([' ', '\t']);
        rest.ends_with(['\n', '\r']).then(|| &before[rest.len()..])
    }

    fn line_end(&self, at: usize) -> usize {
        self.text[at..].find(['\n', '\r']).map_or(self.text.len(), |length| at + length)
    }

    fn previous_line_end(&self, at: usize) -> usize {
        let before = &self.text[..at - self.line_before(at).len()];
        before.strip_suffix("\r\n").map_or(before.len().saturating_sub(1), str::len)
    }

    fn next_text(&self, at: usize) -> usize {
        self.text.len() - self.text[at..].trim_ascii_start().len()
    }
}
