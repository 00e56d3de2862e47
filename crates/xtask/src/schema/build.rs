//! Small parts of a JSON Schema.
//!
//! For a failed check, Helm prints only the pattern, or "not failed". So a refusal is written as a `const` that no real
//! value equals. Helm then prints "value must be", followed by the text of the `const`.

use serde_json::{Value, json};

pub fn refuse(when: Value, must_be: &str) -> Value {
    json!({"if": when, "then": {"const": must_be}})
}

pub fn require(what: Value, must_be: &str) -> Value {
    json!({"if": what, "else": {"const": must_be}})
}

/// Like `schema`, but refuses a key or an item that was left empty.
pub fn filled_in(schema: Value) -> Value {
    json!({"if": typed("null"), "then": {"const": "filled in, or removed"}, "else": schema})
}

pub fn typed(name: &str) -> Value {
    json!({"type": name})
}

pub fn all(parts: impl IntoIterator<Item = Value>) -> Value {
    json!({"allOf": Value::from_iter(parts)})
}

pub fn any(parts: impl IntoIterator<Item = Value>) -> Value {
    json!({"anyOf": Value::from_iter(parts)})
}

pub fn not(schema: Value) -> Value {
    json!({"not": schema})
}

/// A string in which the pattern is found.
pub fn text_with(pattern: &str) -> Value {
    json!({"type": "string", "pattern": pattern})
}

pub fn each_item(schema: Value) -> Value {
    json!({"items": schema})
}

/// A list that has such an item, or such an item alone.
pub fn some_item(schema: Value) -> Value {
    json!({"if": typed("array"), "then": {"contains": schema}, "else": schema})
}

/// A map that has this key, with such a value.
pub fn has(key: &str, schema: Value) -> Value {
    json!({"type": "object", "required": [key], "properties": {key: schema}})
}

/// As `has`, for any key that matches the pattern.
pub fn has_key_matching(pattern: &str, schema: Value) -> Value {
    json!({"type": "object", "not": {"patternProperties": {pattern: not(schema)}}})
}

pub fn present() -> Value {
    not(typed("null"))
}
