//! Compares our JSON reader and writer with serde_json's.

#![no_main]

use policy_core::fuzzing::{self, Edit, Replacement};
use policy_core::{Arena, Json};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let arena = Arena::new();
    let ours = Json::parse(text, &arena);
    assert_eq!(ours.is_ok(), serde_json::from_str::<IgnoredAny>(text).is_ok());
    let (Ok(root), Ok(mut expected)) = (ours, serde_json::from_str::<Value>(text)) else { return };
    assert_eq!(rebuilt(root), expected);

    let Some(target) = root.get("spec").filter(|spec| spec.is_object()) else { return };
    let edit = Edit::object(Some(target), [("a", None), ("b", Some(Edit::List(vec![Edit::String(text)])))]);
    let mut out = String::new();
    fuzzing::splice(&mut out, root, &[Replacement { target, edit }]);
    expected["spec"].as_object_mut().unwrap().remove("a");
    expected["spec"]["b"] = json!([text]);
    assert_eq!(serde_json::from_str::<Value>(&out).unwrap(), expected);
});

fn rebuilt(json: Json<'_>) -> Value {
    match json.as_str() {
        Some(text) => text.into(),
        None if json.is_object() => json.members().map(|(key, member)| (key, rebuilt(member))).collect(),
        None if json.is_list() => json.items().map(rebuilt).collect(),
        None => serde_json::from_str(json.raw()).unwrap(),
    }
}
