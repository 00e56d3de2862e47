//! One Kubernetes object, kept as compact JSON: a tree takes ten times the memory.

use std::fmt;

use anyhow::{Context, Result};
use policy_core::Settings;
use policy_core::model::JsonPath;
use policy_core::needs::{Needs, NodeField, PodField};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::identity::{built_in_group, shadows_built_in};
use crate::{Identity, QualifiedIdentity, group_of};

/// How much of each object to keep.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Detail {
    /// What the scheduler and ordinary settings read.
    Placement,
    Everything,
}

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const CLUSTER_WIDE: [&str; 5] = ["Node", "Namespace", "PersistentVolume", "RuntimeClass", "StorageClass"];
/// Further kinds without a namespace, each with its group.
const OTHER_CLUSTER_WIDE: [(&str, &str); 6] = [
    ("karpenter.sh", "NodePool"),
    ("resource.k8s.io", "DeviceClass"),
    ("resource.k8s.io", "ResourceSlice"),
    ("storage.k8s.io", "CSIDriver"),
    ("storage.k8s.io", "CSINode"),
    ("storage.k8s.io", "VolumeAttachment"),
];
/// The status fields that this crate reads, of Pods, Nodes, workloads, PodDisruptionBudgets, ResourceClaims and
/// NodePools.
const STATUS_KEYS: [&str; 25] = [
    "active",
    "allocatable",
    "allocation",
    "conditions",
    "containerStatuses",
    "currentHealthy",
    "currentNumberScheduled",
    "desiredHealthy",
    "desiredNumberScheduled",
    "disruptionsAllowed",
    "failed",
    "initContainerStatuses",
    "lastScheduleTime",
    "message",
    "nominatedNodeName",
    "numberReady",
    "phase",
    "ready",
    "readyReplicas",
    "reason",
    "replicas",
    "resourceClaimStatuses",
    "resources",
    "succeeded",
    "updateRevision",
];

impl Detail {
    /// How much detail the settings need. A JSONPath can read any field, so most paths need everything.
    pub fn needed_by(settings: &Settings<'_>) -> Self {
        let is_path_kept = |path: &JsonPath<'_>| {
            let keys = path.as_keys().unwrap_or_default();
            matches!(keys.as_slice(), [Some("spec"), Some("volumes"), None, Some("persistentVolumeClaim"), ..])
        };
        let of_pod = |field: &PodField<'_>| match field {
            PodField::NamespaceName
            | PodField::NamespaceLabels
            | PodField::NamespaceAnnotations
            | PodField::Owner
            | PodField::Labels
            | PodField::NodeSelector
            | PodField::Resources => true,
            PodField::Annotation(key) => *key != LAST_APPLIED,
            PodField::Path(path) => is_path_kept(path),
        };
        let of_node = |field: &NodeField<'_>| match field {
            NodeField::Name
            | NodeField::Labels
            | NodeField::Conditions
            | NodeField::Heartbeats
            | NodeField::Allocatable => true,
            NodeField::Annotation(key) => *key != LAST_APPLIED,
            NodeField::Path(path) => is_path_kept(path),
        };
        let needs = Needs::of(settings);
        let is_all_kept = needs.pod_fields.iter().all(of_pod) && needs.node_fields.iter().all(of_node);
        if is_all_kept { Self::Placement } else { Self::Everything }
    }

    /// Whether to keep a field. `keys` is the path to the field, without list indexes.
    pub fn keeps(self, keys: &[&str]) -> bool {
        match keys {
            _ if self == Self::Everything => true,
            ["data" | "binaryData"] | ["metadata", "managedFields"] | ["metadata", "annotations", LAST_APPLIED] => {
                false
            }
            ["status", key] => STATUS_KEYS.contains(key),
            ["status", "containerStatuses" | "initContainerStatuses", key] => {
                ["name", "allocatedResources", "ready", "resources", "state"].contains(key)
            }
            ["status", "containerStatuses" | "initContainerStatuses", "state", key] => *key == "waiting",
            ["status", "conditions", key] => *key != "lastProbeTime",
            [.., "spec", "containers" | "initContainers", key] => {
                ["name", "image", "resources", "ports", "restartPolicy"].contains(key)
            }
            [.., "spec", "volumes", key] => ["name", "persistentVolumeClaim", "ephemeral", "emptyDir"].contains(key),
            _ => true,
        }
    }
}

/// Serializes as its value, without what its `Detail` leaves out.
struct Pruned<'v> {
    value: &'v Value,
    keys: &'v [&'v str],
    detail: Detail,
}

impl Serialize for Pruned<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeMap;
        match self.value {
            Value::Array(items) => serializer.collect_seq(items.iter().map(|value| Pruned { value, ..*self })),
            Value::Object(members) => {
                let (mut out, mut keys) = (serializer.serialize_map(None)?, self.keys.to_vec());
                for (key, value) in members {
                    keys.push(key);
                    if self.detail.keeps(&keys) {
                        out.serialize_entry(key, &Pruned { value, keys: &keys, detail: self.detail })?;
                    }
                    keys.pop();
                }
                out.end()
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

/// A Kubernetes object from a manifest, a dump or a cluster.
pub struct Object {
    pub identity: Identity,
    pub api_version: String,
    pub json: Box<str>,
    /// The admission request that the object was captured in, if any.
    pub request: Option<Box<Value>>,
    /// Where the object comes from, for messages.
    pub origin: String,
    /// Whether the object comes from a cluster, and not from a manifest.
    pub is_stored: bool,
    /// The owner that controls the object, and the owner's API version.
    pub controller: Option<(Identity, String)>,
    /// The node of a Pod that is bound.
    pub node_name: Option<String>,
    /// Whether the object is a Pod that has succeeded or failed.
    pub has_ended: bool,
    pub is_being_deleted: bool,
}

impl Object {
    /// The API version and kind are parameters, because the items of a typed list do not have them.
    pub fn new(
        value: &Value,
        (api_version, kind): (&str, &str),
        default_namespace: &str,
        origin: String,
        detail: Detail,
    ) -> Self {
        let metadata = &value["metadata"];
        let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let is_built_in = api_version == "v1" || built_in_group(kind) == Some(group_of(api_version));
        let namespace = match (CLUSTER_WIDE.contains(&kind) && is_built_in)
            || OTHER_CLUSTER_WIDE.contains(&(group_of(api_version), kind))
        {
            true => String::new(),
            false => text(&metadata["namespace"]).unwrap_or_else(|| default_namespace.to_owned()),
        };
        let name = text(&metadata["name"]).or_else(|| text(&metadata["generateName"])).unwrap_or_default();
        let owner =
            metadata["ownerReferences"].as_array().into_iter().flatten().find(|owner| owner["controller"] == true);
        let controller = owner.and_then(|owner| {
            let identity =
                Identity { namespace: namespace.clone(), kind: text(&owner["kind"])?, name: text(&owner["name"])? };
            Some((identity, text(&owner["apiVersion"]).unwrap_or_default()))
        });
        let is_pod = (api_version, kind) == ("v1", "Pod");
        Self {
            identity: Identity { namespace, kind: kind.into(), name },
            api_version: api_version.into(),
            json: serde_json::to_string(&Pruned { value, keys: &[], detail })
                .expect("a value has only text keys")
                .into(),
            request: None,
            origin,
            is_stored: ["uid", "resourceVersion", "creationTimestamp"].iter().any(|key| !metadata[key].is_null()),
            controller,
            node_name: text(&value["spec"]["nodeName"]).filter(|_| is_pod),
            has_ended: is_pod && ["Succeeded", "Failed"].iter().any(|phase| value["status"]["phase"] == *phase),
            is_being_deleted: !metadata["deletionTimestamp"].is_null(),
        }
    }

    pub fn value(&self) -> Value {
        // Parsing fails only for JSON that is nested too deeply, and every reader rejects such JSON earlier.
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    pub(crate) fn read<'s, T: Deserialize<'s>>(&'s self) -> Result<T> {
        serde_json::from_str(&self.json).with_context(|| format!("cannot read {self}"))
    }

    pub fn is_core(&self, kind: &str) -> bool {
        self.identity.kind == kind && self.api_version == "v1"
    }

    /// The owner's API group is ignored, as in the policy, because OpenKruise's DaemonSet pins its Pods to nodes in the
    /// same way.
    pub(crate) fn is_daemon_pod(&self) -> bool {
        self.controller.as_ref().is_some_and(|(owner, _)| owner.kind == "DaemonSet")
    }

    /// A kubelet runs such a Pod from a file, whatever the API server says.
    pub(crate) fn is_mirror_pod(&self) -> bool {
        self.controller.as_ref().is_some_and(|(owner, _)| owner.kind == "Node")
            || (self.controller.is_none() && self.json.contains("\"kubernetes.io/config.mirror\":"))
    }

    pub(crate) fn is_stored_pod(&self) -> bool {
        self.is_core("Pod") && self.is_stored
    }

    pub fn is_unscheduled_pod(&self) -> bool {
        self.is_core("Pod") && self.node_name.is_none() && !self.has_ended && !self.is_being_deleted
    }

    pub fn group_and_version(&self) -> (&str, &str) {
        self.api_version.split_once('/').unwrap_or(("", &self.api_version))
    }

    pub fn qualified_identity(&self) -> QualifiedIdentity {
        QualifiedIdentity { identity: self.identity.clone(), group: group_of(&self.api_version).to_owned() }
    }

    /// Whether the object is a custom resource with the name of a built-in kind.
    pub(crate) fn shadows_built_in(&self) -> bool {
        shadows_built_in(group_of(&self.api_version), &self.identity.kind)
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.qualified_identity(), self.origin)
    }
}
