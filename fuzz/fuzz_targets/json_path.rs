//! What the guard lets through never makes jsonpath_lib panic. The input is a path, a tab, and a document.

#![no_main]

use bumpalo::Bump;
use policy_native::json::Json;
use policy_native::model::Effort;
use policy_native::model::json_path::{Document, JsonPath};

const USUAL: &str = r#"{"a": [{"a": 1, "b": "x"}, [[], {}], null, 1e308], "b": {"a": {"b": [true, -1]}}}"#;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (path, document) = text.split_once('\t').unwrap_or((text, USUAL));
    let arena = Bump::new();
    if let (Ok(path), Ok(object)) = (JsonPath::parse(path), Json::parse(document, &arena)) {
        path.names(&["spec", "tolerations"]);
        let _ = Document::new(object, vec![vec!["b", "b"]]).holds(&path, &Effort::default());
    }
});
