//! A text that is read in pieces, or item by item, gives what it gives when it is read whole.

#![no_main]

use kube_yaml::{Piece, Pieces};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|text: &str| {
    // Each seed is one line, so its line breaks are escaped.
    let text = text.replace("\\n", "\n");
    let whole = kube_yaml::documents(&text).ok().map(|all| all.into_iter().map(|it| it.value).collect::<Vec<_>>());
    let Ok(pieces) = Pieces::new(text) else { return };
    let read = |parts: &[Piece]| {
        let read: Option<Vec<_>> = parts.iter().map(|piece| pieces.read(piece).ok()).collect();
        read.map(|all| all.into_iter().flatten().map(|it| it.value).collect::<Vec<_>>())
    };
    let documents = pieces.documents().unwrap();
    // A JSON value that is too deep, or has too large a number, is refused by one reader and read as YAML by the other.
    if documents.iter().all(|it| !it.is_json) {
        assert_eq!(read(&documents), whole);
    }
    if let [document] = documents.as_slice()
        && let Some(items) = pieces.items(document).filter(|_| !document.is_json).and_then(|(_, items)| read(&items))
    {
        let items: Value = items.iter().flat_map(|item| item.as_array().unwrap()).cloned().collect();
        assert_eq!(Some(items), whole.map(|whole| whole[0]["items"].clone()));
    }
});
