//! What the controller keeps of each object.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use k8s_openapi::api::core::v1::Toleration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube::api::{DynamicObject, ObjectMeta};
use policy_core::model::marks;
use policy_core::needs::NodeField;
use policy_core::{Metadata, Pod};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::stored::{Key, Stored};

/// The labels and tolerations of a DaemonSet's Pod template.
pub struct Template {
    pub labels: BTreeMap<String, String>,
    pub tolerations: Vec<Toleration>,
}

pub fn node(object: DynamicObject, fields: &[NodeField<'_>]) -> Stored {
    let DynamicObject { mut metadata, data, .. } = object;
    let key = Key::Node(metadata.name.clone().unwrap_or_default());
    let (uid, version, writers) = take_server_fields(&mut metadata);
    metadata.managed_fields = Some(owners_of_cordon(&writers)).filter(|owners| !owners.is_empty());
    let kept = of_node(fields, metadata, &data["spec"], &data["status"]);
    Stored { key, uid, version, json: kept.to_string().into(), kubelet_hashes: kubelet_hashes(&kept, &writers) }
}

pub fn unscheduled_pod(object: DynamicObject) -> Stored {
    let DynamicObject { mut metadata, data, .. } = object;
    let [namespace, name] = [&metadata.namespace, &metadata.name].map(|it| it.clone().unwrap_or_default());
    let (uid, version, _) = take_server_fields(&mut metadata);
    let kept = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": data["spec"]});
    Stored {
        key: Key::Pod { namespace, name },
        uid,
        version,
        json: kept.to_string().into(),
        kubelet_hashes: Vec::new(),
    }
}

pub fn awaited_pod(object: DynamicObject) -> Option<Pod> {
    let DynamicObject { metadata, data, .. } = object;
    let ready = data["status"]["conditions"].as_array().into_iter().flatten().filter(|it| it["type"] == "Ready");
    let kept = json!({
        "metadata": {"labels": metadata.labels, "deletionTimestamp": metadata.deletion_timestamp},
        "spec": {"nodeName": data["spec"]["nodeName"]},
        "status": {"conditions": Vec::from_iter(ready)},
    });
    Pod::deserialize(kept).ok()
}

pub fn template(daemon_set: DynamicObject) -> Option<Template> {
    let template = &daemon_set.data["spec"]["template"];
    Some(Template {
        labels: Option::deserialize(&template["metadata"]["labels"]).ok()?.unwrap_or_default(),
        tolerations: Option::deserialize(&template["spec"]["tolerations"]).ok()?.unwrap_or_default(),
    })
}

pub fn namespace(object: DynamicObject) -> Option<Metadata> {
    Metadata::deserialize(json!(object.metadata)).ok()
}

/// Returns the UID, the `resourceVersion` and the `managedFields`. Removes the last two from `metadata`.
fn take_server_fields(metadata: &mut ObjectMeta) -> (String, String, Vec<ManagedFieldsEntry>) {
    let [uid, version] = [metadata.uid.clone(), metadata.resource_version.take()].map(Option::unwrap_or_default);
    (uid, version, metadata.managed_fields.take().unwrap_or_default())
}

/// A gate does not lift a cordon that another field manager owns.
fn owners_of_cordon(writers: &[ManagedFieldsEntry]) -> Vec<ManagedFieldsEntry> {
    let owns_cordon = |fields: &FieldsV1| fields.0["f:spec"].get("f:unschedulable").is_some();
    writers.iter().filter(|writer| writer.fields_v1.as_ref().is_some_and(owns_cordon)).cloned().collect()
}

fn of_node(fields: &[NodeField<'_>], mut metadata: ObjectMeta, spec: &Value, status: &Value) -> Value {
    let mut annotations = vec![marks::WAITING_FOR, marks::CORDONED_BY, marks::RELEASED_BY, marks::SKIP];
    let mut kept_status = json!({});
    for field in fields {
        match field {
            NodeField::Name | NodeField::Labels => {}
            NodeField::Annotation(key) => annotations.push(key),
            NodeField::Conditions | NodeField::Heartbeats => {
                kept_status["conditions"] = node_conditions(status);
            }
            NodeField::Allocatable => kept_status["allocatable"] = status["allocatable"].clone(),
            NodeField::Path(_) => {
                return json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec, "status": status});
            }
        }
    }
    metadata
        .annotations
        .iter_mut()
        .for_each(|all| all.retain(|key, _| annotations.contains(&key.as_str()) || key.starts_with(marks::HELD_BY)));
    let spec = json!({"taints": spec["taints"], "unschedulable": spec["unschedulable"]});
    json!({"metadata": metadata, "spec": spec, "status": kept_status})
}

/// One hash for the status, and one for each label and annotation that the kubelet or a status update has set.
///
/// In admission, such an update never starts a gate. So the controller must not start a gate when a hash is new.
fn kubelet_hashes(node: &Value, writers: &[ManagedFieldsEntry]) -> Vec<u64> {
    let hash = |value: Value| BuildHasherDefault::<DefaultHasher>::new().hash_one(value.to_string());
    let mut status = node["status"].clone();
    for condition in status["conditions"].as_array_mut().into_iter().flatten() {
        condition["lastHeartbeatTime"].take();
    }
    let mut hashes = vec![hash(status)];
    let is_restricted = |it: &&ManagedFieldsEntry| it.manager.as_deref() == Some("kubelet") || it.subresource.is_some();
    for fields in writers.iter().filter(is_restricted).filter_map(|it| it.fields_v1.as_ref()) {
        for map in ["labels", "annotations"] {
            let is_owned = |key: &String| fields.0["f:metadata"][format!("f:{map}")].get(format!("f:{key}")).is_some();
            let members = node["metadata"][map].as_object().into_iter().flatten().filter(|(key, _)| is_owned(key));
            hashes.extend(members.map(|(key, value)| hash(json!([map, key, value]))));
        }
    }
    hashes
}

fn node_conditions(status: &Value) -> Value {
    let keys = ["type", "status", "lastHeartbeatTime"];
    let pick = |condition: &Value| keys.iter().map(|key| (*key, condition[key].clone())).collect::<Value>();
    status["conditions"].as_array().into_iter().flatten().map(pick).collect()
}
