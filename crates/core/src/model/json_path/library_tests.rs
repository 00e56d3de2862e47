//! Compares our evaluation with jsonpath_lib's, on the paths that the library gets right.

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use super::{JsonPath, evaluate};
use crate::model::Budget;

/// Generates maps where the paths use keys, and lists where they use indexes, because the library confuses the two.
fn pod() -> impl Strategy<Value = Value> {
    let container = (select(&["a", "b"][..]), 0..4, prop::option::of(any::<bool>()), prop::collection::vec(0..3, 0..4))
        .prop_map(|(name, port, tty, args)| match tty {
            Some(tty) => json!({"name": name, "port": port, "args": args, "tty": tty}),
            None => json!({"name": name, "port": port, "args": args}),
        });
    prop::collection::vec(container, 2..5).prop_map(|list| json!({"spec": {"containers": list, "name": "a"}}))
}

#[rustfmt::skip]
const ITEMS: [&str; 16] = [
    "[*]", "[0]", "[-1]", "[0,1]", "[1:]", "[:1]", "[::2]", "[?(@.tty)]", "[?(@.name == 'a')]", "[?(@.name != 'a')]",
    "[?(@.port > 1)]", "[?(@.port >= 1)]", "[?(@.port < 2)]", "[?(@.port <= 2)]", "[?(@.port == 2)]",
    "[?(@.tty == true)]",
];
const BELOW: [&str; 7] = ["", ".name", ".*", "['name','port']", ".args[*]", ".missing", "..port"];

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn both_select_the_same_values(pod in pod(), items in select(&ITEMS[..]), below in select(&BELOW[..])) {
        for text in [format!("$.spec.containers{items}{below}"), format!("$.spec{below}"), "$..name".to_owned()] {
            let ours = evaluate::select(&JsonPath::parse(&text).unwrap().steps, &pod, &Budget::default()).unwrap();
            prop_assert_eq!(ours, jsonpath_lib::select(&pod, &text).unwrap(), "{}", text);
        }
    }
}

/// If this test fails because the library was fixed, the library's filters and indexes can replace ours.
#[test]
fn the_library_is_wrong_where_we_say_so() {
    let document =
        json!({"map": {"a": [1]}, "list": [{"a": {"b": 1}}, {"a": {"b": 2}, "c": 1}], "twins": [{"a": 1}, {"a": 1}]});
    for text in ["$.list[-3]", "$.map[0]", "$.list[?(@.a.b == 1 || @.c)].a.b", "$.twins[?(@.a > 0 && @.a < 2)]"] {
        let ours = evaluate::select(&JsonPath::parse(text).unwrap().steps, &document, &Budget::default()).unwrap();
        assert_ne!(ours, jsonpath_lib::select(&document, text).unwrap(), "{text}");
    }
}
