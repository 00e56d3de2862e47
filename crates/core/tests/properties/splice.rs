use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::generate::{kind, object, one_of, spec_of, template, world};
use crate::harness::{Answer, config, request};

/// Unknown fields that use the names of fields that the policy reads or writes.
fn junk() -> impl Strategy<Value = Value> {
    let leaf = one_of(json!([null, true, u64::MAX, i64::MIN, 1.5e300, "", "\"}],\\", "é\n😀", {}, []]));
    leaf.prop_recursive(3, 12, 3, |inner| {
        let key = prop::sample::select(
            &["spec", "tolerations", "metadata", "\"", "é", "a key that is longer than a chunk"][..],
        );
        prop_oneof![vec(inner.clone(), 0..3).prop_map(Value::from), vec((key, inner), 0..3).prop_map(Value::from_iter)]
    })
}

/// The same JSON, with its key order, whitespace and escapes chosen by `dice`.
fn respelled(value: &Value, dice: &mut impl Iterator<Item = usize>) -> String {
    let mut roll = |sides: usize| dice.next().unwrap() % sides;
    let [before, after] = [(); 2].map(|()| ["", "", " ", "\r\n\t"][roll(4)]);
    let text = match value {
        Value::String(text) if roll(4) == 0 => {
            format!("\"{}\"", text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect::<String>())
        }
        Value::Array(items) => {
            format!("[{before}{}]", items.iter().map(|item| respelled(item, dice)).collect::<Vec<_>>().join(","))
        }
        Value::Object(members) => {
            let mut members: Vec<_> = members.iter().collect();
            members.sort_by_cached_key(|_| roll(16));
            let members = members
                .iter()
                .map(|(key, member)| format!("{}:{}", respelled(&json!(key), dice), respelled(member, dice)));
            format!("{{{before}{}}}", members.collect::<Vec<_>>().join(","))
        }
        _ => value.to_string(),
    };
    format!("{before}{text}{after}")
}

proptest! {
    #![proptest_config(config(1000))]

    #[test]
    fn the_splice_equals_a_plain_edit_however_the_object_is_spelled(
        world in world(), kind in kind(), template in template(), junk in junk(), dice in vec(0..64usize, 61),
    ) {
        let plain = object(kind, &template);
        let pointer = spec_of(&plain);
        let mut cluttered = plain.clone();
        for place in ["", "/metadata", "/spec", pointer] {
            cluttered.pointer_mut(place).unwrap()["unknown"] = junk.clone();
        }
        let expected = match world.answer(&request(&plain, None)) {
            Answer::Changed(result) => {
                let mut edited = cluttered.clone();
                let spec = edited.pointer_mut(pointer).unwrap().as_object_mut().unwrap();
                for field in ["tolerations", "nodeSelector", "affinity"] {
                    spec.remove(field);
                    spec.extend(result.pointer(pointer).unwrap().get(field).map(|value| (field.to_owned(), value.clone())));
                }
                Answer::Changed(edited)
            }
            other => other,
        };
        let text = respelled(&request(&cluttered, None), &mut dice.into_iter().cycle());
        prop_assert_eq!(world.answer_text(&text), expected);
    }
}
