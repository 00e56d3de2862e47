//! Where the fields are that settings read, so that a dump can keep them or say that it lacks them.

use policy_core::Settings;
use policy_core::model::JsonPath;
use policy_core::needs::{Needs, NodeField, PodField};

use super::fields::{NODE, POD, Rule};

pub(super) struct Field<'s> {
    /// What a dump keeps of the field's object.
    pub object: &'static Rule,
    /// `None` stands for each item of a list. Empty for a path with a filter or an index, which counts as not kept.
    pub keys: Vec<Option<&'s str>>,
    pub annotation: Option<&'s str>,
    /// For a message.
    pub name: String,
}

impl<'s> Field<'s> {
    fn at(object: &'static Rule, path: &'static str) -> Self {
        let keys = path.split('.').map(|key| (key != "*").then_some(key)).collect();
        Self { object, keys, annotation: None, name: format!("the field {path}") }
    }

    fn annotation(object: &'static Rule, key: &'s str) -> Self {
        let keys = ["metadata", "annotations", key].map(Some).into();
        Self { object, keys, annotation: Some(key), name: format!("the annotation {key}") }
    }

    fn path(object: &'static Rule, path: &JsonPath<'s>) -> Self {
        Self {
            object,
            keys: path.as_keys().unwrap_or_default(),
            annotation: None,
            name: format!("the JSONPath {path}"),
        }
    }
}

pub(super) fn read_by<'s>(settings: &'s Settings<'s>) -> Vec<Field<'s>> {
    let Needs { pod_fields, node_fields, .. } = Needs::of(settings);
    let of_pods = pod_fields.into_iter().filter_map(|field| {
        Some(match field {
            // A dump has these parts of every Namespace.
            PodField::NamespaceName | PodField::NamespaceLabels | PodField::NamespaceAnnotations => return None,
            PodField::Owner => Field::at(&POD, "metadata.ownerReferences.*.name"),
            PodField::Labels => Field::at(&POD, "metadata.labels"),
            PodField::Annotation(key) => Field::annotation(&POD, key),
            PodField::NodeSelector => Field::at(&POD, "spec.nodeSelector"),
            PodField::Resources => Field::at(&POD, "spec.containers.*.resources"),
            PodField::Path(path) => Field::path(&POD, path),
        })
    });
    let of_nodes = node_fields.into_iter().map(|field| match field {
        NodeField::Name => Field::at(&NODE, "metadata.name"),
        NodeField::Labels => Field::at(&NODE, "metadata.labels"),
        NodeField::Annotation(key) => Field::annotation(&NODE, key),
        NodeField::Conditions => Field::at(&NODE, "status.conditions.*.status"),
        NodeField::Heartbeats => Field::at(&NODE, "status.conditions.*.lastHeartbeatTime"),
        NodeField::Allocatable => Field::at(&NODE, "status.allocatable"),
        NodeField::Path(path) => Field::path(&NODE, path),
    });
    of_pods.chain(of_nodes).collect()
}

#[cfg(test)]
mod tests {
    use policy_core::{Arena, Json};
    use serde_json::json;

    use super::super::Trimmer;
    use super::*;

    #[test]
    fn a_dump_keeps_what_every_matcher_reads_except_a_free_path() {
        let of_pods = json!({
            "namespaces": "a", "namespaceLabels": "a", "workloads": "Job", "labels": "a", "annotations": "a",
            "nodeSelector": "a", "requests": "cpu", "jsonPath": ["$.spec.hostNetwork", "$.spec.hostPID"],
        });
        let ready = json!({"names": "a", "labels": "a", "annotations": "b", "conditions": "A", "maxAge": "1h", "allocatable": "cpu"});
        let settings = json!({
            "pods": {"rules": {"match": of_pods, "tolerations": "a"}},
            "nodes": {"gates": {"name": "a", "readyWhen": ready, "cordon": true}},
        });
        let arena = Arena::new();
        let all = [Settings::read(Json::from_value(&settings, &arena).unwrap()).unwrap()];
        assert_eq!(Vec::from_iter(Trimmer::for_settings(&all).left_out(&all[0])), ["the JSONPath $.spec.hostPID"]);
    }
}
