use std::collections::{BTreeMap, HashMap, HashSet};

use policy_core::{Cluster, Metadata, Pod};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Identity, Object};

const NAME_LABEL: &str = "kubernetes.io/metadata.name";
/// Owners form a circle only in a broken dump.
const MAX_OWNERS: usize = 10;

/// Some of a cluster's objects, in the order in which they were given.
pub struct Snapshot {
    pub objects: Vec<Object>,
    /// The kinds of which nothing is missing. In a dump, those that it has any object of.
    pub whole_kinds: HashSet<String>,
    /// For a kind that could not be listed: the right that it takes.
    pub missing_rights: BTreeMap<String, String>,
    /// Places in `objects`, as are those of `pods_by_node`.
    by_identity: HashMap<Identity, usize>,
    pods_by_node: HashMap<String, Vec<usize>>,
}

impl Snapshot {
    pub fn new(objects: Vec<Object>) -> Self {
        let (mut by_identity, mut pods_by_node) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (index, object) in objects.iter().enumerate() {
            by_identity.insert(object.identity.clone(), index);
            if let Some(node) = &object.node_name {
                pods_by_node.entry(node.clone()).or_default().push(index);
            }
        }
        let whole_kinds = objects.iter().map(|object| object.identity.kind.clone()).collect();
        Self { objects, whole_kinds, missing_rights: BTreeMap::new(), by_identity, pods_by_node }
    }

    pub fn get(&self, identity: &Identity) -> Option<&Object> {
        self.by_identity.get(identity).map(|&index| &self.objects[index])
    }

    pub fn find(&self, kind: &str, namespace: &str, name: &str) -> Option<&Object> {
        self.get(&Identity { namespace: namespace.into(), kind: kind.into(), name: name.into() })
    }

    pub fn of_core_kind<'s>(&'s self, kind: &'s str) -> impl Iterator<Item = &'s Object> {
        self.objects.iter().filter(move |object| object.is_core(kind))
    }

    pub(crate) fn pods_on(&self, node: &str) -> impl Iterator<Item = &Object> {
        self.pods_by_node.get(node).into_iter().flatten().map(|&index| &self.objects[index])
    }

    /// Why a kind is not all here; `None` if it is.
    pub fn gap_in(&self, kind: &str) -> Option<String> {
        match self.missing_rights.get(kind) {
            Some(right) => Some(format!("you lack the right to {right}")),
            None => (!self.whole_kinds.contains(kind)).then(|| format!("the inputs have no {kind}")),
        }
    }

    /// The object, its controller, and so on. The last is its workload.
    pub fn lineage(&self, object: &Object) -> Vec<Identity> {
        let (mut lineage, mut known) = (vec![object.identity.clone()], Some(object));
        while let Some((owner, _)) = known.and_then(|it| it.controller.as_ref()).filter(|_| lineage.len() < MAX_OWNERS)
        {
            lineage.push(owner.clone());
            known = self.get(owner);
        }
        // Most dumps have no ReplicaSets, but a Deployment names its own after its Pods' label.
        if let (None, [_, owner]) = (known, lineage.as_slice())
            && owner.kind == "ReplicaSet"
            && let Some((name, hash)) = owner.name.rsplit_once('-')
            && object.value()["metadata"]["labels"]["pod-template-hash"] == hash
        {
            lineage.push(Identity { kind: "Deployment".into(), name: name.into(), namespace: owner.namespace.clone() });
        }
        lineage
    }

    /// What a request for `object` could look up: a Node's Pods, or anything else's Namespace.
    pub fn surroundings(&self, object: &Object) -> Surroundings<'_> {
        Surroundings(match object.is_core("Node") {
            true => self.pods_on(&object.identity.name).collect(),
            false => self.find("Namespace", "", &object.identity.namespace).into_iter().collect(),
        })
    }

    pub(crate) fn namespace_labels(&self, name: &str) -> BTreeMap<String, String> {
        let found = self.find("Namespace", "", name).and_then(|it| metadata_of(it).ok());
        found.and_then(|it| it.labels).unwrap_or_else(|| [(NAME_LABEL.into(), name.into())].into())
    }
}

fn metadata_of(namespace: &Object) -> Result<Metadata, String> {
    let mut metadata = Metadata::deserialize(&namespace.value()["metadata"]).map_err(|error| error.to_string())?;
    metadata.labels.get_or_insert_default().insert(NAME_LABEL.into(), namespace.identity.name.clone());
    Ok(metadata)
}

/// The part of a snapshot that one request can see, so that its cost does not grow with the snapshot.
pub struct Surroundings<'s>(Vec<&'s Object>);

impl Surroundings<'_> {
    /// The objects, with what the API server would have filled in.
    pub fn as_stored(&self) -> Vec<Value> {
        let stored = |object: &&Object| {
            let Identity { namespace, kind, name } = &object.identity;
            let metadata = match namespace.as_str() {
                "" => json!({"labels": {NAME_LABEL: name}}),
                namespace => json!({"namespace": namespace}),
            };
            let mut value = object.value();
            json_patch::merge(&mut value, &json!({"apiVersion": "v1", "kind": kind, "metadata": metadata}));
            value
        };
        self.0.iter().map(stored).collect()
    }
}

impl Cluster for Surroundings<'_> {
    fn namespace(&self, name: &str) -> Result<Metadata, String> {
        metadata_of(self.0.first().ok_or_else(|| format!("the inputs must include Namespace {name}"))?)
    }

    fn pods(&self, namespace: &str, _: &str, _: &str) -> Result<Vec<Pod>, String> {
        let pods = self.0.iter().filter(|pod| pod.identity.namespace == namespace);
        pods.map(|pod| serde_json::from_str(&pod.json).map_err(|error| error.to_string())).collect()
    }
}
