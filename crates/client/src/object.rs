//! What is asked of an object of any kind, as JSON.

use serde_json::Value;

/// Names an object for a message, such as `Deployment shop/web`.
pub fn describe(object: &Value) -> String {
    let (namespace, name) = (text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]));
    format!("{} {namespace}{}{name}", text(&object["kind"]), if namespace.is_empty() { "" } else { "/" })
}

/// Returns the annotation's value, or an empty string if the object has no such annotation.
pub fn annotation<'o>(object: &'o Value, key: &str) -> &'o str {
    text(&object["metadata"]["annotations"][key])
}

/// Returns the items of a JSON array, or no items for any other value.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a JSON string; empty for anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
