use std::collections::BTreeMap;

use super::Json;

/// Whether two values mean the same, whatever their key order, whitespace, escapes and `null` members.
pub fn same<'a>(left: Json<'a>, right: Json<'a>) -> bool {
    if same_bytes(left.raw().as_bytes(), right.raw().as_bytes()) {
        return true;
    }
    // This uses a work list instead of recursion, because the sender chooses the depth.
    let mut pending = vec![(left, right)];
    while let Some((left, right)) = pending.pop() {
        let alike = if left.is_object() && right.is_object() {
            let (left, right) = (present_members(left), present_members(right));
            pending.extend(left.values().copied().zip(right.values().copied()));
            left.keys().eq(right.keys())
        } else if left.is_list() && right.is_list() {
            pending.extend(left.items().zip(right.items()));
            left.items().count() == right.items().count()
        } else {
            left.raw() == right.raw() || left.as_str().is_some_and(|text| Some(text) == right.as_str())
        };
        if !alike {
            return false;
        }
    }
    true
}

/// Compares eight bytes at a time. WASI's `memcmp` compares one at a time, and a pod template has thousands.
fn same_bytes(left: &[u8], right: &[u8]) -> bool {
    let ((left_words, left_tail), (right_words, right_tail)) = (left.as_chunks::<8>(), right.as_chunks::<8>());
    left.len() == right.len()
        && left_words.iter().zip(right_words).all(|(a, b)| u64::from_ne_bytes(*a) == u64::from_ne_bytes(*b))
        && left_tail == right_tail
}

fn present_members(object: Json<'_>) -> BTreeMap<&str, Json<'_>> {
    let mut members = object.member_map();
    members.retain(|_, value| !value.is_null());
    members
}

impl<'a> Json<'a> {
    /// The members by key. If a key is repeated, the last value wins.
    pub fn member_map(self) -> BTreeMap<&'a str, Json<'a>> {
        let mut members = BTreeMap::new();
        members.extend(self.members());
        members
    }
}

#[cfg(test)]
mod tests {
    use bumpalo::Bump;

    use super::*;

    #[test]
    fn spelling_does_not_count_but_meaning_does() {
        let arena = Bump::new();
        for (left, right, expected) in [
            (r#"{"a":1,"b":["x"]}"#, r#"{ "b":["\u0078"], "c":null, "a":1 }"#, true),
            (r#"{"a":1}"#, r#"{"b":1}"#, false),
            (r#"{"a":1}"#, r#"{"a":"1"}"#, false),
            (r#"{"a":1}"#, r#"{"a":1,"b":{}}"#, false),
            ("[1,2]", "[2,1]", false),
            ("[1,2]", "[1,2,3]", false),
            ("[]", "{}", false),
            (r#"["0123456789abcdef"]"#, r#"["0123456789abcdeF"]"#, false),
        ] {
            let parse = |text| Json::parse(text, &arena).unwrap();
            assert_eq!(same(parse(left), parse(right)), expected, "{left} and {right}");
        }
    }
}
