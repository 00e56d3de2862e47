//! Where each value of a document lies in the text.

use std::ops::Range;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// A value's place, and the places of what it holds.
#[derive(Debug)]
pub struct Outline {
    pub line: usize,
    pub(crate) span: Range<usize>,
    pub(crate) content: Content,
}

#[derive(Debug)]
pub(crate) enum Content {
    /// A scalar, an alias, or a value below the requested depth.
    Opaque,
    List {
        is_flow: bool,
        items: Vec<Outline>,
    },
    Map {
        is_flow: bool,
        entries: Vec<Entry>,
    },
}

#[derive(Debug)]
pub(crate) struct Entry {
    /// `None` is the merge key, `<<`.
    pub key: Option<String>,
    /// Where the key is.
    pub start: usize,
    pub line: usize,
    pub value: Outline,
}

impl Outline {
    /// The value under a key, with the line of that key.
    pub fn member(&self, key: &str) -> Option<(usize, &Self)> {
        let Content::Map { entries, .. } = &self.content else { return None };
        entries.iter().rfind(|entry| entry.key.as_deref() == Some(key)).map(|entry| (entry.line, &entry.value))
    }

    pub fn item(&self, index: usize) -> Option<&Self> {
        let Content::List { items, .. } = &self.content else { return None };
        items.get(index)
    }

    pub fn is_list(&self) -> bool {
        matches!(self.content, Content::List { .. })
    }

    /// Outlines the JSON value at `span`, which starts on `line`, down to `depth` levels.
    pub(crate) fn of_json(text: &str, span: Range<usize>, line: usize, depth: usize) -> Self {
        let own = &text[span.clone()];
        let (mut counted, mut line_there) = (span.start, line);
        let mut locate = |raw: &RawValue| {
            let start = raw.get().as_ptr().addr() - text.as_ptr().addr();
            line_there += text[counted..start].matches('\n').count();
            counted = start;
            (start..start + raw.get().len(), line_there)
        };
        let content = match own.as_bytes().first().filter(|_| depth > 0) {
            Some(b'[') => serde_json::from_str::<Vec<&RawValue>>(own).map_or(Content::Opaque, |items| {
                let items =
                    items.into_iter().map(locate).map(|(span, line)| Self::of_json(text, span, line, depth - 1));
                Content::List { is_flow: true, items: items.collect() }
            }),
            Some(b'{') => serde_json::from_str(own).map_or(Content::Opaque, |RawMembers(members)| {
                let entries = members.into_iter().map(|(key, value)| {
                    let ((key_span, line), (span, value_line)) = (locate(key), locate(value));
                    let value = Self::of_json(text, span, value_line, depth - 1);
                    Entry { key: serde_json::from_str(key.get()).ok(), start: key_span.start, line, value }
                });
                Content::Map { is_flow: true, entries: entries.collect() }
            }),
            _ => Content::Opaque,
        };
        Self { line, span, content }
    }
}

/// The members of a JSON object as they are written, repeated keys included.
struct RawMembers<'a>(Vec<(&'a RawValue, &'a RawValue)>);

impl<'de> Deserialize<'de> for RawMembers<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(RawMembers(Vec::new()))
    }
}

impl<'de> Visitor<'de> for RawMembers<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
