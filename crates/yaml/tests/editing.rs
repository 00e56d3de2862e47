use kube_yaml::{documents, edit, from_str, to_yaml};
use proptest::prelude::*;
use serde_json::{Value, json};

fn edited(text: &str, change: impl FnOnce(&mut Value)) -> String {
    let document = documents(text).unwrap().remove(0);
    let mut wanted = document.value.clone();
    change(&mut wanted);
    let result = format!("{}{}", &text[..document.span.start], edit(text, &document, &wanted));
    assert_eq!(from_str(&result), Ok(wanted), "{result}");
    result
}

fn push(list: &mut Value, item: Value) {
    list.as_array_mut().unwrap().push(item);
}

#[test]
fn all_other_text_stays() {
    let head =
        "# top\nreplicas: ${COUNT}  # how many\ndata: !!binary aGk=\nmode: 0400\nargs: [apply, -f, -]#x\nspec:\n";
    let text = format!("{head}    # who\n    name: \"web\"# é\n    run: |\n      ls\n\n# end\n");
    let expected =
        format!("{head}    # who\n    name: \"web\"# é\n    run: |\n      ls\n    added:\n    - key: a\n\n# end\n");
    let add = |value: &mut Value| value["spec"]["added"] = json!([{"key": "a"}]);
    assert_eq!(edited(&text, add), expected);
    assert_eq!(edited(&text.replace('\n', "\r\n"), add), expected.replace('\n', "\r\n"));
}

#[test]
fn a_list_keeps_its_style_and_its_items_comments() {
    let change = |value: &mut Value| value["list"] = json!([{"k": "first"}, {"k": "b"}, {"k": "last"}]);
    assert_eq!(
        edited("list:\n  - k: a # gone\n  # about b\n  - {k: b} # stays\nnext: 1\n", change),
        "list:\n  - k: first\n  # about b\n  - {k: b} # stays\n  - k: last\nnext: 1\n"
    );
    assert_eq!(edited("list: [{k: a}, { k: 'b' }] # c\n", change), "list: [{k: first}, { k: 'b' }, {k: last}] # c\n");
    for nothing in ["list: []", "list:", "list: ~"] {
        let expected = "list:\n- k: first\n- k: b\n- k: last\nnext: 1 # c\n";
        assert_eq!(edited(&format!("{nothing}\nnext: 1 # c\n"), change), expected);
    }
}

#[test]
fn a_key_goes_with_its_lines() {
    let remove = |key: &'static str| move |value: &mut Value| drop(value[0].as_object_mut().unwrap().shift_remove(key));
    let text = "- a: 1 # a\n  # before b\n  b:\n    c: 2\n  d: 3 # d\n";
    assert_eq!(edited(text, remove("a")), "- # before b\n  b:\n    c: 2\n  d: 3 # d\n");
    assert_eq!(edited(text, remove("b")), "- a: 1 # a\n  # before b\n  d: 3 # d\n");
    assert_eq!(edited(text, remove("d")), "- a: 1 # a\n  # before b\n  b:\n    c: 2\n");
}

#[test]
fn json_keeps_its_layout() {
    let add = |value: &mut Value| value["spec"]["b"] = json!([1]);
    assert_eq!(edited(r#"{"n":1.50,"spec":{"a":"\u00e9"}}"#, add), r#"{"n":1.50,"spec":{"a":"\u00e9","b":[1]}}"#);
    assert_eq!(
        edited("{\n    \"spec\": {\n        \"a\": 1\n    }\n}", add),
        "{\n    \"spec\": {\n        \"a\": 1,\n        \"b\": [\n          1\n        ]\n    }\n}"
    );
}

#[test]
fn an_alias_follows_its_anchor_only_where_it_should() {
    let text = "a: &t\n  list: [1] # c\nb: *t\nc:\n  <<: *t\n";
    let all = |value: &mut Value| ["a", "b", "c"].into_iter().for_each(|key| push(&mut value[key]["list"], json!(2)));
    assert!(edited(text, all).starts_with("a: &t\n  list: [1, 2] # c\n"));
    assert_eq!(
        edited(text, |value| push(&mut value["a"]["list"], json!(2))),
        "a: &t\n  list: [1, 2] # c\nb:\n  list:\n  - 1\nc:\n  <<: *t\n  list:\n  - 1\n"
    );
    assert_eq!(
        edited(text, |value| drop(value.as_object_mut().unwrap().shift_remove("a"))),
        "b:\n  list:\n  - 1\nc:\n  list:\n  - 1\n"
    );
}

fn small_value() -> impl Strategy<Value = Value> {
    let leaf =
        prop::sample::select(vec![json!(null), json!(1), json!("a"), json!("a: b"), json!("x\ny\n"), json!("-")]);
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec(("[a-c]", inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// The marker shows that the document was not written anew.
    #[test]
    fn any_change_is_made_in_place(old in small_value(), new in small_value()) {
        let document = json!({"value": old, "z": "marker"});
        let layouts = [to_yaml(&document), to_yaml(&document).replace(" null", ""), format!("value: {old}\nz: marker"), document.to_string(), format!("{document:#}")];
        for text in layouts {
            let marker = if text.starts_with('{') { r"\u006darker" } else { "'marker'" };
            let result = edited(&text.replace("marker", marker), |value| value["value"] = new.clone());
            prop_assert!(result.contains(marker), "{}\n{}", text, result);
        }
    }
}
