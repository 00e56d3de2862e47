//! How the settings may be written, for tools that describe them.

use serde_json::Value;

use crate::model::Subject;

#[derive(Clone, Debug)]
pub enum Shape {
    Value(Syntax),
    /// One of these words.
    Choice(Vec<&'static str>),
    /// A list, or one item alone. With `commas`, also one string of items.
    List {
        item: Box<Shape>,
        commas: bool,
    },
    /// A map with fixed keys. `name` is the Rust type's.
    Map {
        name: &'static str,
        keys: Vec<Key>,
    },
    NotEmpty(Box<Shape>),
    Required(Box<Shape>),
}

#[derive(Clone, Debug)]
pub struct Key {
    pub name: &'static str,
    pub shape: Shape,
    /// The type that declares this key. It differs from the map's type when one type includes the keys of another.
    pub declared_by: &'static str,
    pub default: Value,
}

/// A value that has a grammar of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Syntax {
    Flag,
    Weight,
    DnsLabel,
    Name,
    Resource,
    Workload,
    Duration,
    JsonPath,
    TemplatePath,
    ApiGroup,
    Kind,
    Toleration,
    ReservedTaint,
    AddedTaint,
    RemovedTaint,
    Selector(Subject),
    /// A selector, or `anyOf` several.
    Alternatives,
    LabelMap,
    GateLabels,
}
