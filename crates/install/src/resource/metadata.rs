//! What objects of every kind have in common.

use std::collections::BTreeMap;

use jiff::Timestamp;
use policy_engines::record::MANAGER;
use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Metadata {
    pub name: String,
    /// Empty for a cluster-wide object.
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: Option<i64>,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub owner_references: Vec<Value>,
    pub managed_fields: Vec<FieldManager>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FieldManager {
    pub manager: String,
    pub time: Option<Timestamp>,
    pub fields_v1: Value,
}

impl Metadata {
    /// Empty if the object has no such label.
    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }

    /// Empty if the object has no such annotation.
    pub fn annotation(&self, key: &str) -> &str {
        self.annotations.get(key).map_or("", String::as_str)
    }

    pub fn is_being_deleted(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// When `apply` last changed the object.
    pub fn last_applied(&self) -> Option<Timestamp> {
        self.managed_fields.iter().filter(|it| it.manager == MANAGER).filter_map(|it| it.time).max()
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Conditions(Vec<Condition>);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    message: String,
}

impl Conditions {
    /// The condition's message, if the condition has this status.
    pub fn message(&self, name: &str, status: &str) -> Option<&str> {
        self.0.iter().find(|it| it.r#type == name && it.status == status).map(|it| it.message.as_str())
    }

    pub fn has(&self, name: &str, status: &str) -> bool {
        self.message(name, status).is_some()
    }
}
