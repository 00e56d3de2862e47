//! The settings' JSON Schema, made from their declaration in `policy_core` and their description in the manual.
//!
//! Helm checks values against the schema. So the schema refuses every mistake that it can detect, and never refuses
//! valid settings. The patterns must work in Go and in JavaScript, so they have no look-ahead.

mod build;
mod cross_checks;
mod grammar;
mod json_path;
mod manual;
mod values;

use anyhow::Result;
use policy_core::Settings;
use policy_core::settings::{Key, Shape};
use serde_json::{Map, Value, json};

use build::{all, each_item, filled_in, refuse, typed};

pub const SETTINGS_SCHEMA: &str = "settings.schema.json";
pub const VALUES_SCHEMA: &str = "deploy/chart/values.schema.json";
pub const MANUAL: &str = "docs/settings.md";

const GENERATED: &str = "The definitions are written by make generate, from crates/core and docs/settings.md.";

/// Returns the settings' schema and the chart's schema. The part of `values_schema` for the chart's own values is kept.
pub fn generate(manual: &str, mut values_schema: Value) -> Result<[Value; 2]> {
    let mut generator = Generator { manual, definitions: Map::new() };
    generator.schema(&Settings::shape())?;
    let root = generator.definitions.shift_remove("Settings").unwrap_or_default();
    let mut schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$comment": GENERATED,
        "title": "Settings of taints-and-tolerations-policy",
    });
    for (key, value) in root.as_object().into_iter().flatten() {
        schema[key] = value.clone();
    }
    for (half, value) in root["properties"].as_object().into_iter().flatten() {
        values_schema["properties"][half] = value.clone();
    }
    values_schema["$comment"] = GENERATED.into();
    Ok([schema, values_schema].map(|mut schema| {
        schema["definitions"] = generator.definitions.clone().into();
        schema
    }))
}

/// Prints a short value on one line, so that the file is readable and its changes are easy to review.
pub fn to_text(schema: &Value) -> String {
    fn write(value: &Value, depth: usize) -> String {
        const MAX_LINE: usize = 160;
        let (compact, pad) = (value.to_string(), "  ".repeat(depth));
        let (brackets, lines): (_, Vec<_>) = match value {
            _ if compact.len() <= MAX_LINE => return compact,
            Value::Array(items) => (['[', ']'], items.iter().map(|item| write(item, depth + 1)).collect()),
            Value::Object(map) => {
                (['{', '}'], map.iter().map(|(key, it)| format!("{}: {}", json!(key), write(it, depth + 1))).collect())
            }
            _ => return compact,
        };
        format!("{}\n{pad}  {}\n{pad}{}", brackets[0], lines.join(&format!(",\n{pad}  ")), brackets[1])
    }
    write(schema, 0) + "\n"
}

struct Generator<'m> {
    manual: &'m str,
    definitions: Map<String, Value>,
}

impl Generator<'_> {
    /// Every schema also accepts `null`, which means absent. A list or a map refuses it where the commands do.
    fn schema(&mut self, shape: &Shape) -> Result<Value> {
        Ok(match shape {
            Shape::Value(syntax) => self.define(&values::name(*syntax), values::schema(*syntax)),
            Shape::Choice(words) => values::choice(words),
            Shape::List { item, commas } => {
                let one = self.schema(item)?;
                let alone = match **item {
                    Shape::Value(syntax) if *commas => {
                        let several =
                            self.define(&format!("{}s", values::name(syntax)), values::comma_separated(syntax));
                        json!({"if": typed("string"), "then": several, "else": one})
                    }
                    _ => one.clone(),
                };
                json!({"if": typed("array"), "then": each_item(filled_in(one)), "else": alone})
            }
            Shape::Map { name, keys } => {
                let schema = self.map(name, keys)?;
                self.define(name, schema)
            }
            Shape::NotEmpty(inner) => all([
                self.schema(inner)?,
                refuse(all([json!({"not": typed("null")}), empty(inner)]), "left out, or not empty"),
            ]),
            Shape::Required(inner) => all([self.schema(inner)?, refuse(typed("null"), "given")]),
        })
    }

    fn map(&mut self, name: &str, keys: &[Key]) -> Result<Value> {
        let mut schema = json!({"type": ["object", "null"], "additionalProperties": false, "properties": {}});
        for key in keys {
            let description = manual::description(self.manual, key.declared_by, key.name)?;
            let value = self.schema(&key.shape)?;
            let value = if key.needs_value() { filled_in(value) } else { value };
            // Draft 7 ignores every keyword next to a `$ref`.
            let mut property = json!({"description": description, "allOf": [value]});
            if matches!(key.shape, Shape::Choice(_)) || key.default.is_boolean() || key.default.is_number() {
                property["default"] = key.default.clone();
            }
            schema["properties"][key.name] = property;
        }
        let required: Vec<_> =
            keys.iter().filter(|key| matches!(key.shape, Shape::Required(_))).map(|key| key.name).collect();
        if !required.is_empty() {
            schema["required"] = required.into();
        }
        let checks = cross_checks::for_map(name, keys);
        if !checks.is_empty() {
            schema["allOf"] = checks.into();
        }
        Ok(schema)
    }

    fn define(&mut self, name: &str, schema: Value) -> Value {
        self.definitions.insert(name.to_owned(), schema);
        json!({"$ref": format!("#/definitions/{name}")})
    }
}

/// A schema that accepts `null` and every empty form of this shape.
fn empty(shape: &Shape) -> Value {
    match shape {
        Shape::List { commas, .. } => {
            let alone =
                if *commas { json!({"type": ["null", "string"], "pattern": r"^[\s,]*$"}) } else { typed("null") };
            json!({"if": typed("array"), "then": each_item(typed("null")), "else": alone})
        }
        Shape::Map { .. } => values::empty_map(),
        Shape::Value(syntax) => values::empty(*syntax),
        Shape::NotEmpty(inner) | Shape::Required(inner) => empty(inner),
        Shape::Choice(_) => typed("null"),
    }
}
