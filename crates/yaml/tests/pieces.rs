//! Pieces are read by a quick reader of their own, which must never differ from the full parser.

use kube_yaml::{Pieces, documents, to_yaml};
use proptest::prelude::*;
use serde_json::{Value, json};

fn read_in_pieces(text: &str) -> Option<Vec<(Value, usize)>> {
    let pieces = Pieces::new(text.to_owned()).ok()?;
    let read: Vec<_> = pieces.documents().ok()?.iter().map(|piece| pieces.read(piece).ok()).collect::<Option<_>>()?;
    Some(read.into_iter().flatten().map(|document| (document.value, document.surprises.len())).collect())
}

fn read_whole(text: &str) -> Option<Vec<(Value, usize)>> {
    Some(documents(text).ok()?.into_iter().map(|document| (document.value, document.surprises.len())).collect())
}

/// Each item's line and value, if the first document can be cut and each of its items read.
fn items(text: &str) -> Option<Vec<(usize, Value)>> {
    let pieces = Pieces::new(text.to_owned()).ok()?;
    let (_, items) = pieces.items(pieces.documents().ok()?.first()?)?;
    let read = |item: &kube_yaml::Piece| {
        let mut value = pieces.read(item).ok()?.pop()?.value;
        Some((item.line, if item.is_json { value } else { value[0].take() }))
    };
    items.iter().map(read).collect()
}

#[test]
fn a_list_is_cut_into_its_items() {
    let expected = Some(vec![(3, json!({"a": {"b": "x\n- y\n"}})), (8, json!({"c": 1}))]);
    let body = "- a:\n    b: |\n      x\n      - y\n# between\n- c: 1\n";
    let indented: String = body.lines().map(|line| format!("  {line}\n")).collect();
    for body in [body, &indented, &body.replace('\n', "\r\n")] {
        assert_eq!(items(&format!("apiVersion: v1\nitems:\n{body}kind: List\n")), expected);
    }
    let json = "{\"apiVersion\": \"v1\", \"kind\": \"List\",\n\"items\": [\n{\"a\": 1},\n{\"b\": 2}]}";
    assert_eq!(items(json), Some(vec![(3, json!({"a": 1})), (4, json!({"b": 2}))]));
}

#[test]
fn what_only_looks_like_a_list_is_not_cut() {
    for text in [
        "a: \"x\nitems:\n- y\n\"\n",
        "items:\n- &a {b: 1}\n- *a\n",
        "items:\n- a\nitems:\n- b\n",
        "items:\n- [a,\n- b]\n",
    ] {
        assert_eq!(items(text), None, "{text}");
    }
}

#[test]
fn a_document_too_large_for_memory_is_refused() {
    let pieces = Pieces::new(format!("a: {}\n", "b".repeat(kube_yaml::MAX_PIECE_BYTES))).unwrap();
    assert!(pieces.read(&pieces.documents().unwrap()[0]).unwrap_err().message.contains("over 32 MiB"));
}

fn any_lines() -> impl Strategy<Value = String> {
    let key = r#"(|a: |b: |c:|items:|f:x: |\.: |no: |<<: |"q": |a b: )"#;
    let value = r#"(|||x|x y|1|010|yes|\{\}|\[\]|\||\|-|>|"s"|'s'|"s|s"|x #c|#c|&n x|\*n|--f|x:|x: y|é|\tx| x|!!str 1|\[a\]|\? x)"#;
    prop::collection::vec(("( {0,2}| {4})", "(|||- |- |-|- - )", key, value), 1..6).prop_map(|lines| {
        lines.into_iter().map(|(indent, dash, key, value)| format!("{indent}{dash}{key}{value}\n")).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn pieces_read_as_the_whole_does(lines in any_lines(), word in "[ -~\n]{0,5}") {
        let list = format!("items:\n- a:\n{lines}- b: 1\n");
        for text in [&lines, &format!("top:\n{lines}"), &list, &to_yaml(&json!({word.clone(): [word]}))] {
            prop_assert_eq!(read_in_pieces(text), read_whole(text), "{}", text);
        }
        if let Some(items) = items(&list) {
            let items: Value = items.into_iter().map(|(_, value)| value).collect();
            prop_assert_eq!(Some(items), read_whole(&list).map(|mut read| read[0].0["items"].take()), "{}", list);
        }
    }
}
