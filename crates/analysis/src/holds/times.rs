//! When things happened to a Node, from its `managedFields` and its other times.

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use crate::values::{items, text};

pub fn time_in(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

/// The field manager that owns the field at these keys, and the time of its last change to any of its fields.
pub fn written_at<'n>(node: &'n Value, keys: &[&str]) -> Option<(&'n str, Timestamp)> {
    let owns = |entry: &&Value| {
        keys.iter().try_fold(&entry["fieldsV1"], |fields, key| fields.get(format!("f:{key}"))).is_some()
    };
    let owners = items(&node["metadata"]["managedFields"]).iter().filter(owns);
    owners.filter_map(|entry| Some((text(&entry["manager"]), time_in(&entry["time"])?))).max_by_key(|(_, time)| *time)
}

/// The last change to anything but the status.
pub fn last_update(node: &Value) -> Option<Timestamp> {
    let writers = items(&node["metadata"]["managedFields"]).iter().filter(|entry| entry["subresource"].is_null());
    writers.filter_map(|entry| time_in(&entry["time"])).max()
}
