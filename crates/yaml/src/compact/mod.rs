//! Quick readers that turn text into compact JSON text. They build no tree, which would take ten times as long.
//!
//! On anything unusual they give up, and the full parser reads the text. So they never need to report a problem.

mod block;
mod json;

use std::ops::Range;

use serde_json::Value;

use crate::document::MAX_DEPTH;

/// Deeper values are left to the full parser, which knows the exact limit.
const MAX_QUICK_DEPTH: usize = MAX_DEPTH / 2;
/// Up to this many keys, comparing each pair is quicker than sorting.
const FEW_KEYS: usize = 16;

/// An object that has no `items`, as valid JSON with no whitespace and no repeated key.
#[derive(Clone, Copy, Debug)]
pub struct Compact<'t> {
    pub json: &'t str,
    pub api_version: Option<&'t str>,
    pub kind: Option<&'t str>,
}

/// Where the parts of a [`Compact`] lie in a [`Writer`].
#[derive(Clone)]
pub(crate) struct Written {
    json: Range<usize>,
    api_version: Option<Range<usize>>,
    kind: Option<Range<usize>>,
}

/// Collects the JSON of one object after another.
#[derive(Default)]
pub(crate) struct Writer {
    out: String,
    /// The keys of the open maps, with their quotes. The keys of the outermost map stay after it closes.
    keys: Vec<Range<usize>>,
}

impl Writer {
    /// Writes the JSON object that `text` starts with. Also returns the object's length in `text`.
    pub fn json_object(&mut self, text: &str) -> Option<(Written, usize)> {
        self.object(|writer| json::write(text, writer))
    }

    /// Writes a map in block style. With `has_dash`, the text is a list whose only item is that map.
    pub fn block_object(&mut self, text: &str, has_dash: bool) -> Option<Written> {
        self.object(|writer| block::write(text, has_dash, writer)).map(|(written, ())| written)
    }

    pub fn get(&self, written: &Written) -> Compact<'_> {
        let text = |range: &Range<usize>| &self.out[range.clone()];
        let Written { json, api_version, kind } = written;
        Compact { json: text(json), api_version: api_version.as_ref().map(text), kind: kind.as_ref().map(text) }
    }

    pub fn clear(&mut self) {
        self.out.clear();
    }

    fn object<T>(&mut self, write: impl FnOnce(&mut Self) -> Option<T>) -> Option<(Written, T)> {
        let start = self.out.len();
        self.keys.clear();
        let written = write(self).and_then(|result| Some((self.describe(start)?, result)));
        if written.is_none() {
            self.out.truncate(start);
        }
        written
    }

    fn describe(&self, start: usize) -> Option<Written> {
        let mut written = Written { json: start..self.out.len(), api_version: None, kind: None };
        for key in &self.keys {
            match &self.out[key.clone()] {
                "\"apiVersion\"" => written.api_version = Some(self.text_after(key)?),
                "\"kind\"" => written.kind = Some(self.text_after(key)?),
                "\"items\"" => return None,
                name if name.contains('\\') => return None,
                _ => {}
            }
        }
        self.out[start..].starts_with('{').then_some(written)
    }

    /// The value of a key, if it is a string with no escape.
    fn text_after(&self, key: &Range<usize>) -> Option<Range<usize>> {
        let rest = self.out[key.end..].strip_prefix(":\"")?;
        let (start, length) = (key.end + 2, ordinary_length(rest.as_bytes()));
        rest[length..].starts_with('"').then_some(start..start + length)
    }

    /// Ends the map whose keys start at the index `first`. Gives up if a key is repeated.
    fn close_map(&mut self, first: usize, depth: usize) -> Option<()> {
        let (keys, out) = (&mut self.keys[first..], self.out.as_bytes());
        let is_same = |a: &Range<usize>, b: &Range<usize>| a.len() == b.len() && out[a.clone()] == out[b.clone()];
        let has_repeat = if keys.len() <= FEW_KEYS {
            (1..keys.len()).any(|index| keys[..index].iter().any(|earlier| is_same(earlier, &keys[index])))
        } else {
            keys.sort_unstable_by_key(|key| &out[key.clone()]);
            keys.windows(2).any(|pair| is_same(&pair[0], &pair[1]))
        };
        if depth > 0 {
            self.keys.truncate(first);
        }
        (!has_repeat).then_some(())
    }

    /// Writes the content of a string, without its quotes.
    fn escape(&mut self, mut text: &str) {
        loop {
            let (ordinary, rest) = text.split_at(ordinary_length(text.as_bytes()));
            self.out.push_str(ordinary);
            match rest.as_bytes().first() {
                None => return,
                Some(b'"') => self.out.push_str("\\\""),
                Some(b'\\') => self.out.push_str("\\\\"),
                Some(control) => self.out.push_str(&format!("\\u{control:04x}")),
            }
            text = &rest[1..];
        }
    }
}

/// The value of a text in block style.
pub(crate) fn block_value(text: &str) -> Option<Value> {
    let mut writer = Writer::default();
    block::write(text, false, &mut writer)?;
    serde_json::from_str(&writer.out).ok()
}

/// Whether the quick reader can read this item of a list, which then has no anchor.
pub(crate) fn is_block_item(text: &str) -> bool {
    block::write(text, true, &mut Writer::default()).is_some()
}

/// Eight copies of a byte, to test eight bytes of text in one step.
const fn eight(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// Sets the top bit of the first byte that is below `limit`, and of no byte before it.
fn below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(eight(limit)) & !word & eight(0x80)
}

fn equal(word: u64, byte: u8) -> u64 {
    below(word ^ eight(byte), 1)
}

/// The index of the first byte in which `mark` sets a bit, or else the length. `mark` must mark a zero byte.
#[inline]
fn find(bytes: &[u8], mark: impl Fn(u64) -> u64) -> usize {
    let mut at = 0;
    loop {
        let word = bytes[at..].first_chunk().copied().unwrap_or_else(|| padded(&bytes[at..]));
        match mark(u64::from_le_bytes(word)) {
            0 => at += 8,
            marks => return at + marks.trailing_zeros() as usize / 8,
        }
    }
}

#[cold]
fn padded(bytes: &[u8]) -> [u8; 8] {
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}

#[inline]
pub(crate) fn leading_spaces(bytes: &[u8]) -> usize {
    find(bytes, |word| word ^ eight(b' '))
}

/// How many leading bytes need no escape in a JSON string.
#[inline]
fn ordinary_length(bytes: &[u8]) -> usize {
    find(bytes, |word| below(word, b' ') | equal(word, b'"') | equal(word, b'\\'))
}

/// Whether JSON and YAML both read this text as the same whole number.
fn is_simple_number(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0'] | [b'1'..=b'9', ..])
        && text.len() < 16
        && text.bytes().all(|it| it.is_ascii_digit())
}
