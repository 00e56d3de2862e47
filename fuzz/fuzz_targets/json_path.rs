//! What our grammar lets through never makes jsonpath_lib panic. The input is a path, a tab, and a document.

#![no_main]

use policy_core::fuzzing::{Budget, Document};
use policy_core::model::JsonPath;
use policy_core::{Arena, Json};

const USUAL: &str = r#"{"a": [{"a": 1, "b": "x"}, [[], {}], null, 1e308], "b": {"a": {"b": [true, -1]}}}"#;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (path, document) = text.split_once('\t').unwrap_or((text, USUAL));
    let arena = Arena::new();
    if let (Ok(path), Ok(object)) = (JsonPath::parse(path), Json::parse(document, &arena)) {
        path.names(&["spec", "tolerations"]);
        let _ = Document::new(object, vec![vec!["b", "b"]]).holds(&path, &Budget::default());
    }
});
