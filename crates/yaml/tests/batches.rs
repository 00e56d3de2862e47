//! A stream is cut into pieces, which quick readers of their own read. They must never differ from the full parser.

use std::io::{self, Read};

use kube_yaml::{Batches, MAX_PIECE_BYTES, Problem, documents, to_yaml};
use proptest::prelude::*;
use serde_json::{Value, json};

/// Enough items for several batches.
const MANY: usize = 12_000;

#[derive(Debug, Default)]
struct Found {
    /// Each document or item, with its line.
    values: Vec<(usize, Value)>,
    surprises: usize,
    read_slowly: usize,
    /// The kind of each List that was cut.
    lists: Vec<Value>,
    text: String,
}

fn stream(source: impl Read) -> Result<Found, Problem> {
    let mut found = Found::default();
    for batch in Batches::new(source) {
        let batch = batch?;
        batch.for_each(|piece, compact| {
            if let Some(compact) = compact {
                let value: Value = serde_json::from_str(compact.json).unwrap();
                assert_eq!((compact.api_version, compact.kind), (value["apiVersion"].as_str(), value["kind"].as_str()));
                found.values.push((piece.line, value));
                return Ok(());
            }
            found.read_slowly += 1;
            for document in batch.documents(piece)? {
                found.surprises += document.surprises.len();
                match document.value.as_array().filter(|_| batch.list.is_some() && !piece.is_json) {
                    Some(items) => found.values.extend(items.iter().map(|item| (piece.line, item.clone()))),
                    None => found.values.push((document.line, document.value)),
                }
            }
            Ok(())
        })?;
        found.lists.extend(batch.list.iter().filter(|it| it.whole.is_some()).map(|it| it.head["kind"].clone()));
        found.text += &batch.text;
    }
    Ok(found)
}

fn values(found: Found) -> Vec<Value> {
    found.values.into_iter().map(|(_, value)| value).collect()
}

fn pods(count: usize) -> Vec<Value> {
    let pod = |number| json!({"kind": "Pod", "metadata": {"name": format!("pod-{number}")}, "note": "x\n- y\n", "é": "é", "n": -1.5});
    (0..count).map(pod).collect()
}

fn list(count: usize) -> Value {
    json!({"apiVersion": "v1", "items": pods(count), "kind": "List", "metadata": {"resourceVersion": ""}})
}

#[test]
fn a_large_list_is_cut_into_its_items_however_it_is_written() {
    let (list, yaml) = (list(MANY), to_yaml(&list(MANY)));
    let indented = yaml.replace("\n  ", "\n    ").replace("\n- ", "\n# between\n\n  - ");
    let typed = json!({"kind": "List", "apiVersion": "v1", "metadata": {}, "items": pods(MANY)});
    let forms = [format!("{list:#}"), list.to_string(), typed.to_string(), to_yaml(&typed), indented, yaml];
    for text in forms.into_iter().flat_map(|text| [text.replace('\n', "\r\n"), text]) {
        let found = stream(text.as_bytes()).unwrap();
        assert_eq!((found.lists.as_slice(), found.read_slowly), ([json!("List")].as_slice(), 0), "{}", &text[..200]);
        let last_start = text.rfind(if text.starts_with('{') { "{" } else { "- kind" }).unwrap();
        assert!(text.starts_with('{') || found.values[MANY - 1].0 == 1 + text[..last_start].matches('\n').count());
        assert!(found.text == text && values(found) == pods(MANY), "{}", &text[..200]);
    }
}

#[test]
fn lists_and_documents_may_follow_each_other_in_any_encoding() {
    let (list, pod) = (list(2000), &pods(1)[0]);
    let text =
        format!("{pod}{list}\n{list:#} # note\n---\n{}...\n{}--- {}", to_yaml(&list), to_yaml(pod), list["items"]);
    let utf_16: Vec<_> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [text.as_bytes(), &utf_16] {
        let found = stream(bytes).unwrap();
        assert_eq!(found.lists, [json!("List"), json!("List"), json!("List"), Value::Null]);
        assert!(found.text == text && values(found) == [1, 2000, 2000, 2000, 1, 2000].map(pods).concat());
    }
}

#[test]
fn items_of_json_have_their_line_or_else_their_index() {
    let places = |text: String| {
        let mut places = Vec::new();
        for batch in Batches::new(text.as_bytes()) {
            let note = |piece: &kube_yaml::Piece, _: Option<kube_yaml::Compact<'_>>| {
                places.push((piece.line, piece.index));
                Ok::<_, ()>(())
            };
            batch.unwrap().for_each(note).unwrap();
        }
        [places[0], places[MANY - 1]]
    };
    assert_eq!(places(format!("{:#}", list(MANY))), [(4, None), (4 + 9 * (MANY - 1), None)]);
    assert_eq!(places(list(MANY).to_string()), [(1, Some(0)), (1, Some(MANY - 1))]);
}

#[test]
fn a_list_that_breaks_off_is_an_error_wherever_it_ends() {
    for list in [list(2), list(1200)] {
        let (yaml, json) = (to_yaml(&list), format!("{list:#}"));
        let kind_end = yaml.rfind("List").unwrap() + 4;
        let cuts = (kind_end - 120..kind_end)
            .map(|end| (&yaml, end))
            .chain((json.len() - 200..json.len()).map(|end| (&json, end)));
        for (text, end) in cuts.filter(|(text, end)| text.is_char_boundary(*end)) {
            let problem = stream(&text.as_bytes()[..end]).map(drop).expect_err(&text[end..]);
            assert!(problem.message.contains("breaks off"), "{problem} before {:?}", &text[end..]);
            assert!(problem.line.abs_diff(text[..end].lines().count()) <= 1, "{problem} before {:?}", &text[end..]);
        }
    }
}

#[test]
fn a_problem_deep_in_a_list_has_its_line() {
    let (yaml, json) = (to_yaml(&list(MANY)), format!("{:#}", list(MANY)));
    for (text, old, new, message) in [
        (&yaml, "pod-9000", "a: b", "broken YAML"),
        (&yaml, "pod-9000", "\u{7}", "control character"),
        (&yaml, "resourceVersion: ", "a: b: ", "broken YAML"),
        (&yaml, "metadata:\n  resourceVersion", "items:\n- a", "put --- between two Lists"),
        (&json, "\"pod-9000\"", "1 2", "broken JSON"),
        (&json, "\"pod-9000\"", "\"\\ud800\"", "broken"),
        (&json, "\"resourceVersion\"", "?", "broken JSON"),
    ] {
        let line = 1 + text[..text.find(old).unwrap()].matches('\n').count();
        let problem = stream(text.replace(old, new).as_bytes()).map(drop).unwrap_err();
        assert!(problem.line == line && problem.message.contains(message), "{problem}, not line {line}");
    }
    let problem = stream([&yaml.as_bytes()[..yaml.find("pod-9000").unwrap()], b"\xff"].concat().as_slice()).map(drop);
    assert!(problem.unwrap_err().message.contains("not UTF-8"));
}

#[test]
fn items_of_a_large_list_may_share_anchors() {
    let yaml = to_yaml(&list(2000));
    let between = yaml.replace("pod-1500", "&name pod-1500").replace("pod-1900", "*name");
    assert_eq!(values(stream(between.as_bytes()).unwrap())[1900], pods(2000)[1500]);
    let from_above = format!("name: &name pod-0\n{}", yaml.replace("pod-1900", "*name"));
    assert_eq!(values(stream(from_above.as_bytes()).unwrap())[0]["items"][1900], pods(1)[0]);
}

#[test]
fn what_only_looks_like_a_list_is_not_cut() {
    let (items, object) = ("- a: b\n".repeat(MANY), json!({"kind": "Menu", "items": pods(2000)}));
    let flow = list(2000).to_string().replace("\"kind\"", "kind ").replace("\":", "\": ").replace(" :", ": ");
    for text in [format!("a: |\n  items:\n{}", items.replace('-', "  -")), to_yaml(&object), object.to_string(), flow] {
        let found = stream(text.as_bytes()).unwrap();
        assert!(found.lists.is_empty() && values(found) == [kube_yaml::from_str(&text).unwrap()], "{}", &text[..40]);
    }
}

#[test]
fn an_endless_object_is_refused() {
    let items = "- a: b\n".repeat(MANY);
    for start in ["a: ", "{\"a\": \"", "# ", &format!("items:\n{items}- a: ")] {
        let endless = start.as_bytes().chain(io::repeat(b'b').take(3 * MAX_PIECE_BYTES as u64));
        assert!(stream(endless).map(drop).unwrap_err().message.contains("over 32 MiB"), "{}", &start[..2]);
    }
}

#[test]
fn what_kubectl_pyyaml_and_helm_print_is_read_quickly() {
    let text = r#"# Source: chart/templates/pod.yaml
metadata:
  annotations:
    applied: |
      {"kind":"Pod"}

      # not a comment
    "8080": 'it''s'
    message: 0/3 nodes are available, because "a" is
      - still - tainted
  # A comment.
  managedFields:
  - fieldsV1:
      k:{"uid":"1"}:
        .: {}

spec:   # Another.
  args: ["a", b]
  matrix:
    - - -1
      - --flag=$(A)
    -   time: "2026-01-01T00:00:00Z"
        none: null
"#;
    let found = stream(text.as_bytes()).unwrap();
    assert_eq!((found.read_slowly, values(found)), (0, vec![kube_yaml::from_str(text).unwrap()]));
}

fn any_lines() -> impl Strategy<Value = String> {
    let key = r#"(|||a: |b: |c:|a:|kind: |f:x: |\.: |no: |<<: |"q": |'a': |a b: |k\{"u"\}: |1: )"#;
    let value = r#"(|||x|x y|1|010|1m|-1|1\.0|yes|null|\{\}|\[\]|\||\||\|-|\|\+|>|"s"|'s'|'s''t'|"\\n\\/"|"s|s"|x #c|#c|x#c|&n x|\*n|--f|x:|x: y|é|\tx|x\t| x|x |!!str 1|\[a\]|\? x|\\|: x|%x)"#;
    let line = ("( {0,2}| {2}| {4})", "(|||||- |- |-|- - |-  )", key, value, "(\n|\n|\n|\n|\r\n|\n\n|\r)");
    prop::collection::vec(line, 1..6).prop_map(|lines| {
        lines.into_iter().map(|(indent, dash, key, value, end)| format!("{indent}{dash}{key}{value}{end}")).collect()
    })
}

fn any_json() -> impl Strategy<Value = String> {
    let value = r#"(1|-0|01|1\.5|1e999|1 2|tru|true|null|"a b"|"\\u00e9"|"\\ud800"|"\\q"|"\t"|\[\]|\[ 1 , \{ \} \]|\[1,\]|\{"a":1,"a":2\})"#;
    prop::collection::vec((r#"("a"|"b"|"kind"|"\\u006bind"|c)"#, "(:| : |:\r\n\t)", value), 0..4).prop_map(|members| {
        format!(
            "{{ {}}}",
            Vec::from_iter(members.into_iter().map(|(key, colon, value)| key + &colon + &value)).join(",\n")
        )
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("PROPTEST_CASES").map_or(3000, |cases| cases.parse().unwrap()),
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_stream_reads_as_the_whole_text_does(lines in any_lines(), json in any_json(), word in "[ -~\n]{0,5}") {
        let below = ["top:\n", "top: |\n", "top: text\n", "top:\n- a:\n"].map(|start| format!("{start}{lines}"));
        let others = [lines.trim_end().to_owned(), lines, json, to_yaml(&json!({word.clone(): [word]}))];
        for text in below.iter().chain(&others) {
            let streamed = stream(text.as_bytes()).ok().map(|found| (found.surprises, values(found)));
            let whole = documents(text).ok().map(|all| {
                (all.iter().map(|it| it.surprises.len()).sum(), all.into_iter().map(|it| it.value).collect())
            });
            prop_assert_eq!(streamed, whole, "{:?}", text);
        }
    }
}
