//! Writing a changed document: the changes are written out, and everything else is copied.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Json, Rest};

/// A value that is made of new parts and of parts of the original text.
pub enum Edit<'a> {
    /// Text that is JSON already.
    Raw(&'a str),
    Serialized(String),
    String(&'a str),
    List(Vec<Edit<'a>>),
    /// The members of `base`, with each of `changes` set or, for `None`, removed.
    Object {
        base: Option<Json<'a>>,
        changes: BTreeMap<&'a str, Option<Edit<'a>>>,
    },
}

/// An edit that replaces one value.
pub struct Replacement<'a> {
    pub target: Json<'a>,
    pub edit: Edit<'a>,
}

impl<'a> Edit<'a> {
    pub fn object(base: Option<Json<'a>>, changes: impl IntoIterator<Item = (&'a str, Option<Self>)>) -> Self {
        let mut by_key = BTreeMap::new();
        by_key.extend(changes);
        Self::Object { base, changes: by_key }
    }

    /// Only for the API types that the policy adds, whose serializers cannot fail.
    pub fn serialized(value: &impl Serialize) -> Self {
        serde_json::to_string(value).map_or(Self::Raw("null"), Self::Serialized)
    }

    pub fn kept(value: Json<'a>) -> Self {
        Self::Raw(value.raw())
    }

    /// Returns `None` for an empty list, because Kubernetes omits empty lists.
    pub fn list_unless_empty(items: Vec<Self>) -> Option<Self> {
        (!items.is_empty()).then_some(Self::List(items))
    }

    pub fn write(&self, out: &mut String) {
        match self {
            Self::Raw(text) => out.push_str(text),
            Self::Serialized(text) => out.push_str(text),
            Self::String(text) => write_string(out, text),
            Self::List(items) => {
                out.push('[');
                for item in items {
                    item.write(out);
                    out.push(',');
                }
                close(out, ']');
            }
            Self::Object { base, changes } => {
                out.push('{');
                if let Some(base) = base {
                    copy_members(out, *base, |key| !changes.contains_key(key));
                }
                for (key, edit) in changes {
                    let Some(edit) = edit else { continue };
                    write_string(out, key);
                    out.push(':');
                    edit.write(out);
                    out.push(',');
                }
                close(out, '}');
            }
        }
    }
}

/// Copies the wanted members as they were written, each followed by a comma.
fn copy_members(out: &mut String, object: Json<'_>, wanted: impl Fn(&str) -> bool) {
    let mut from = object.start + 1;
    for (key, value) in object.members() {
        if wanted(key) {
            let member = object.document.text.get(from..value.end).unwrap_or_default().trim_ascii_start();
            out.push_str(member.strip_prefix(',').unwrap_or(member));
            out.push(',');
        }
        from = value.end;
    }
}

fn close(out: &mut String, bracket: char) {
    if out.ends_with(',') {
        out.pop();
    }
    out.push(bracket);
}

/// Writes `root` with the replacements made. The replacements must be inside `root`, in order, and must not overlap.
pub fn splice(out: &mut String, root: Json<'_>, replacements: &[Replacement<'_>]) {
    let text = root.document.text;
    let mut from = root.start;
    for Replacement { target, edit } in replacements {
        let Some(untouched) = text.get(from..target.start) else { continue };
        out.push_str(untouched);
        edit.write(out);
        from = target.end;
    }
    out.push_str(text.get(from..root.end).unwrap_or_default());
}

pub fn write_string(out: &mut String, text: &str) {
    if Rest::new(text.as_bytes()).next_special().is_none() {
        out.push('"');
        out.push_str(text);
        out.push('"');
    } else {
        Edit::serialized(&text).write(out);
    }
}

#[cfg(test)]
mod tests {
    use bumpalo::Bump;

    use super::*;

    #[test]
    fn only_the_named_members_change() {
        let arena = Bump::new();
        let text =
            r#"{"big": 1e999, "spec": { "\u0061": 1 , "k\u0065pt": 9007199254740993, "a": 2, "b": 3 }, "z": [ ]}"#;
        let root = Json::parse(text, &arena).unwrap();
        let spec = root.get("spec").unwrap();
        let edit = Edit::object(Some(spec), [("a", None), ("b", Some(Edit::List(vec![Edit::String("\",")])))]);
        let mut out = String::new();
        splice(&mut out, root, &[Replacement { target: spec, edit }]);
        assert_eq!(out, r#"{"big": 1e999, "spec": { "k\u0065pt": 9007199254740993,"b":["\","]}, "z": [ ]}"#);
    }
}
