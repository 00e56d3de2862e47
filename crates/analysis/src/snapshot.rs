use std::collections::HashMap;
use std::fmt;

use policy_core::{Cluster, Metadata, Pod};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Identity {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}

/// A Kubernetes object from a manifest, a dump or a cluster.
pub struct Object<'v> {
    pub identity: Identity,
    pub api_version: &'v str,
    pub value: &'v Value,
    /// The admission request that it was captured in, if any.
    pub request: Option<&'v Value>,
    /// Where it comes from, for messages.
    pub origin: String,
}

impl<'v> Object<'v> {
    /// The API version and kind are given, since the items of a typed list leave them out.
    pub fn new(value: &'v Value, api_version: &'v str, kind: &str, default_namespace: &str, origin: String) -> Self {
        let text = |key| value["metadata"][key].as_str().filter(|text| !text.is_empty());
        let namespace = match (api_version, kind) {
            ("v1", "Node" | "Namespace") => "",
            _ => text("namespace").unwrap_or(default_namespace),
        };
        let name = text("name").or(text("generateName")).unwrap_or_default();
        let identity = Identity { namespace: namespace.into(), kind: kind.into(), name: name.into() };
        Self { identity, api_version, value, request: None, origin }
    }

    pub fn is_core(&self, kind: &str) -> bool {
        self.identity.kind == kind && self.api_version == "v1"
    }

    pub fn group_and_version(&self) -> (&'v str, &'v str) {
        self.api_version.split_once('/').unwrap_or(("", self.api_version))
    }

    /// Whether it comes from a cluster.
    pub fn is_stored(&self) -> bool {
        ["uid", "resourceVersion", "creationTimestamp"].iter().any(|key| !self.value["metadata"][key].is_null())
    }
}

impl fmt::Display for Object<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.identity, self.origin)
    }
}

/// Some of a cluster's objects, in the order in which they were given.
pub struct Snapshot<'v> {
    pub objects: Vec<Object<'v>>,
    /// Places in `objects`, as are those of `pods_by_node`.
    namespaces: HashMap<String, usize>,
    pods_by_node: HashMap<&'v str, Vec<usize>>,
}

impl<'v> Snapshot<'v> {
    pub fn new(objects: Vec<Object<'v>>) -> Self {
        let (mut namespaces, mut pods_by_node) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (index, object) in objects.iter().enumerate() {
            if object.is_core("Namespace") {
                namespaces.insert(object.identity.name.clone(), index);
            } else if let Some(node) = object.value["spec"]["nodeName"].as_str().filter(|_| object.is_core("Pod")) {
                pods_by_node.entry(node).or_default().push(index);
            }
        }
        Self { objects, namespaces, pods_by_node }
    }

    /// What a request for `object` could look up: a Node's Pods, or anything else's Namespace.
    pub fn surroundings(&self, object: &Object<'_>) -> Surroundings<'_> {
        let places = if object.is_core("Node") {
            self.pods_by_node.get(object.identity.name.as_str()).map(Vec::as_slice)
        } else {
            self.namespaces.get(&object.identity.namespace).map(std::slice::from_ref)
        };
        Surroundings(places.unwrap_or_default().iter().map(|&index| &self.objects[index]).collect())
    }
}

/// The part of a snapshot that one request can see, so that its cost does not grow with the snapshot.
pub struct Surroundings<'s>(Vec<&'s Object<'s>>);

impl Surroundings<'_> {
    /// The objects, with what the API server would have filled in.
    pub fn as_stored(&self) -> Vec<Value> {
        let stored = |object: &&Object<'_>| {
            let Identity { namespace, kind, name } = &object.identity;
            let metadata = match namespace.as_str() {
                "" => json!({"labels": {NAME_LABEL: name}}),
                namespace => json!({"namespace": namespace}),
            };
            let mut value = object.value.clone();
            json_patch::merge(&mut value, &json!({"apiVersion": "v1", "kind": kind, "metadata": metadata}));
            value
        };
        self.0.iter().map(stored).collect()
    }
}

const NAME_LABEL: &str = "kubernetes.io/metadata.name";

impl Cluster for Surroundings<'_> {
    fn namespace(&self, name: &str) -> Result<Metadata, String> {
        let namespace = self.0.first().ok_or_else(|| format!("the inputs must include Namespace {name}"))?;
        let mut metadata = Metadata::deserialize(&namespace.value["metadata"]).map_err(|error| error.to_string())?;
        metadata.labels.get_or_insert_default().insert(NAME_LABEL.into(), name.into());
        Ok(metadata)
    }

    fn pods(&self, namespace: &str, _: &str) -> Result<Vec<Pod>, String> {
        let pods = self.0.iter().filter(|pod| pod.identity.namespace == namespace);
        pods.map(|pod| Pod::deserialize(pod.value).map_err(|error| error.to_string())).collect()
    }
}
