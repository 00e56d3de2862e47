//! JSON that is read in place and never rebuilt.
//!
//! One pass validates the text and records where each object and list ends. After that, reading a field scans only the
//! other members of its object. Text that is never read is copied to the output byte for byte.

mod compare;
mod cursor;
mod masks;
mod rest;
mod scan;
mod skim;
mod splice;

use bumpalo::Bump;

pub(crate) use compare::same;
pub use scan::SyntaxError;
pub(crate) use skim::inner_objects;
pub use splice::{Edit, Replacement, splice, write_string};

use cursor::{Cursor, Items, Members};
use rest::Rest;
use scan::Container;

struct Document<'a> {
    text: &'a str,
    containers: &'a [Container],
    /// Holds unescaped strings, so that every string can be borrowed.
    arena: &'a Bump,
}

/// One value in a document that is known to be well formed.
#[derive(Clone, Copy)]
pub struct Json<'a> {
    document: &'a Document<'a>,
    start: usize,
    end: usize,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    Null,
    Bool,
    Number,
    Text { escaped: bool },
    List { container: usize },
    Object { container: usize },
}

impl<'a> Json<'a> {
    pub fn parse(text: &'a str, arena: &'a Bump) -> Result<Self, SyntaxError> {
        let containers = scan::index(text.as_bytes(), arena)?;
        let document = arena.alloc(Document { text, containers, arena });
        Items(Cursor::new(document, 0, 0)).next().ok_or(SyntaxError { offset: 0 })
    }

    pub fn parse_bytes(bytes: &'a [u8], arena: &'a Bump) -> Result<Self, SyntaxError> {
        let text = simdutf8::compat::from_utf8(bytes).map_err(|error| SyntaxError { offset: error.valid_up_to() })?;
        Self::parse(text, arena)
    }

    /// Copies a value's text into the arena, and reads it there.
    pub fn from_value(value: &serde_json::Value, arena: &'a Bump) -> Result<Self, SyntaxError> {
        Self::parse(arena.alloc_str(&value.to_string()), arena)
    }

    /// The value as it was written.
    pub fn raw(self) -> &'a str {
        self.document.text.get(self.start..self.end).unwrap_or_default()
    }

    pub fn is_null(self) -> bool {
        matches!(self.kind, Kind::Null)
    }

    pub fn is_number(self) -> bool {
        matches!(self.kind, Kind::Number)
    }

    pub fn is_string(self) -> bool {
        matches!(self.kind, Kind::Text { .. })
    }

    pub fn is_list(self) -> bool {
        matches!(self.kind, Kind::List { .. })
    }

    pub fn is_object(self) -> bool {
        matches!(self.kind, Kind::Object { .. })
    }

    /// Whether this is `{}` or `[]`.
    pub fn is_empty(self) -> bool {
        (self.is_object() || self.is_list()) && Items(self.inside()).next().is_none()
    }

    pub fn as_bool(self) -> Option<bool> {
        matches!(self.kind, Kind::Bool).then(|| self.raw() == "true")
    }

    pub fn as_i64(self) -> Option<i64> {
        self.is_number().then(|| self.raw().parse().ok()).flatten()
    }

    #[inline]
    pub fn as_str(self) -> Option<&'a str> {
        match self.kind {
            Kind::Text { escaped: false } => self.document.text.get(self.start + 1..self.end - 1),
            Kind::Text { escaped: true } => Some(self.unescaped()),
            _ => None,
        }
    }

    /// A lone surrogate cannot be decoded. Such a string is left as written, so it equals no valid name.
    #[cold]
    fn unescaped(self) -> &'a str {
        serde_json::from_str::<String>(self.raw()).map_or(self.raw(), |text| self.document.arena.alloc_str(&text))
    }

    /// The members of an object, in order. Any other value has no members.
    pub fn members(self) -> Members<'a> {
        Members(if self.is_object() { self.inside() } else { self.exhausted() })
    }

    /// The items of a list. Any other value has no items.
    pub fn items(self) -> Items<'a> {
        Items(if self.is_list() { self.inside() } else { self.exhausted() })
    }

    /// Finds several members in one pass. `null` counts as absent. If a key is repeated, the last value wins.
    pub fn pick<const N: usize>(self, keys: [&str; N]) -> [Option<Self>; N] {
        let mut found = [None; N];
        self.pick_into(&keys, &mut found);
        found
    }

    fn pick_into(self, keys: &[&str], found: &mut [Option<Self>]) {
        // Using the cursor directly inlines its step. `Members` would return each member through memory.
        let Members(mut cursor) = self.members();
        while let Some((key, value)) = cursor.member() {
            for (wanted, slot) in keys.iter().zip(&mut *found) {
                if same_key(wanted, key) {
                    *slot = (!value.is_null()).then_some(value);
                    break;
                }
            }
        }
    }

    pub fn get(self, key: &str) -> Option<Self> {
        let [value] = self.pick([key]);
        value
    }

    /// Where the value lies in its document's text.
    pub fn span(self) -> std::ops::Range<usize> {
        self.start..self.end
    }

    fn inside(self) -> Cursor<'a> {
        let (Kind::List { container } | Kind::Object { container }) = self.kind else { return self.exhausted() };
        Cursor::new(self.document, self.start + 1, container + 1)
    }

    fn exhausted(self) -> Cursor<'a> {
        Cursor::new(self.document, self.document.text.len(), 0)
    }
}

/// Compares four bytes at a time, because the Wasm module's `memcmp` compares only one.
#[inline(always)]
pub(crate) fn same_key(a: &str, b: &str) -> bool {
    a.len() == b.len() && same_bytes(a.as_bytes(), b.as_bytes())
}

/// Both slices must have the same length.
fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    let word = |chunk: &[u8; 4]| u32::from_ne_bytes(*chunk);
    let (Some(end_of_a), Some(end_of_b)) = (a.last_chunk(), b.last_chunk()) else { return a == b };
    word(end_of_a) == word(end_of_b) && a.as_chunks().0.iter().zip(b.as_chunks().0).all(|(a, b)| word(a) == word(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_found_past_nested_values_and_whitespace() {
        let arena = Bump::new();
        let text = r#" { "a" : [ {"x":"]}"}, [] ] , "b\u0062" : { "c" : -1.5e3, "d": "\"\n" }, "e" : true } "#;
        let [a, bb, e, missing] = Json::parse(text, &arena).unwrap().pick(["a", "bb", "e", "x"]);
        assert_eq!(a.unwrap().items().map(Json::raw).collect::<Vec<_>>(), [r#"{"x":"]}"}"#, "[]"]);
        assert_eq!(bb.unwrap().get("c").unwrap().raw(), "-1.5e3");
        assert_eq!(bb.unwrap().get("d").unwrap().as_str(), Some("\"\n"));
        assert_eq!(e.unwrap().as_bool(), Some(true));
        assert!(missing.is_none());
    }

    #[test]
    fn the_last_of_a_repeated_key_counts_and_null_is_absent() {
        let arena = Bump::new();
        let json = Json::parse(r#"{"a":1,"a":2,"b":1,"b":null}"#, &arena).unwrap();
        assert_eq!(json.get("a").and_then(Json::as_i64), Some(2));
        assert!(json.get("b").is_none());
    }

    #[test]
    fn malformed_text_is_refused() {
        let arena = Bump::new();
        #[rustfmt::skip]
        let malformed = [
            "", " ", "{", "[1,]", "[,1]", "[1 2]", "{\"a\"}", "{\"a\":}", "{\"a\":1,}", "{1:2}", "[}", "{]", "1,2", "[]]",
            "01", "1.", "-", "1e", "+1", "tru", "nul", "\"a", "\"\\x\"", "\"\\u12g4\"", "\"\n\"", "1\0", "[1\0",
        ];
        for text in malformed {
            assert!(Json::parse(text, &arena).is_err(), "{text:?}");
        }
        assert_eq!(Json::parse_bytes(b"\"a\xff\"", &arena).err().map(|error| error.offset), Some(2));
    }

    /// The fast paths need enough bytes ahead of them, and depend on where a chunk ends.
    #[test]
    fn a_token_is_judged_as_serde_json_does_whatever_its_length_and_place() {
        #[rustfmt::skip]
        let templates = [
            r#"{"@":1}"#, r#"{"a":1,"@":2}"#, r#"{"@" :1}"#, r#"{"@\"":{}}"#, r#"{"@"1}"#, r#"{"@\":1}"#, "{\"@\t\":1}",
            r#"["@"]"#, r#"["@\\"]"#, r#"["@\u00e9"]"#, r#"["@\u00g9"]"#, r#"["@\x"]"#, "[\"@\n\"]", "[@]", "[0@,1]", "[-@,1]",
            r#"{"a":@}"#, "[@,1]", "[@.5,1]", "[@.,1]", "[@e-1,1]", "[@e,1]", "[@}", "[1.@,true]", "[@,nul]", "[@,{ },[ ]]",
        ];
        for template in templates {
            for (length, room) in (0..40).flat_map(|length| [0, 20, 40].map(|room| (length, room))) {
                let (text, arena) = (template.replace('@', &"7".repeat(length)) + &" ".repeat(room), Bump::new());
                let ours = Json::parse(&text, &arena).ok().map(rebuilt);
                assert_eq!(ours, serde_json::from_str(&text).ok(), "{text}");
            }
        }
    }

    fn rebuilt(json: Json<'_>) -> serde_json::Value {
        match json.as_str() {
            Some(text) => text.into(),
            None if json.is_object() => json.members().map(|(key, member)| (key, rebuilt(member))).collect(),
            None if json.is_list() => json.items().map(rebuilt).collect(),
            None => serde_json::from_str(json.raw()).unwrap(),
        }
    }

    #[test]
    fn depth_costs_no_stack() {
        let text = format!("{}{}", "[".repeat(1_000_000), "]".repeat(1_000_000));
        assert_eq!(Json::parse(&text, &Bump::new()).unwrap().items().count(), 1);
    }
}
