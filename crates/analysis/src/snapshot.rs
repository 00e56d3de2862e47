use std::collections::{BTreeMap, HashMap, HashSet};

use policy_core::{Cluster, Metadata, Pod};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::identity::built_in_group;
use crate::values::text;
use crate::{Identity, Object, QualifiedIdentity, group_of, kind_name};

const NAME_LABEL: &str = "kubernetes.io/metadata.name";
/// Owners form a circle only in a broken dump.
const MAX_OWNERS: usize = 10;

/// Some of a cluster's objects, in the order in which they were given.
pub struct Snapshot {
    pub objects: Vec<Object>,
    /// The kinds whose objects are all here. For a dump, these are the kinds that have at least one object. Kinds are
    /// written as [`kind_name`] writes them, here and in `missing_rights`.
    pub whole_kinds: HashSet<String>,
    /// For each kind that could not be listed, the missing permission.
    pub missing_rights: BTreeMap<String, String>,
    /// The pairs of kind and namespace that were listed in full. The empty namespace means all namespaces.
    listed: HashSet<(String, String)>,
    /// The values are indexes into `objects`, here and in `namesakes` and `pods_by_node`.
    by_identity: HashMap<Identity, usize>,
    /// The objects that are not in `by_identity`, because an object of another API group has the same identity.
    namesakes: HashMap<QualifiedIdentity, usize>,
    pods_by_node: HashMap<String, Vec<usize>>,
    namespace: Option<String>,
    /// The Pods outside `namespace`, by node. They are only looked up, never reported on.
    pods_elsewhere: HashMap<String, Vec<Object>>,
}

impl Snapshot {
    pub fn new(objects: Vec<Object>) -> Self {
        let (mut by_identity, mut namesakes) = (HashMap::new(), HashMap::new());
        let mut pods_by_node = HashMap::<_, Vec<_>>::new();
        for (index, object) in objects.iter().enumerate() {
            let place = by_identity.entry(object.identity.clone()).or_insert(index);
            let earlier = &objects[*place];
            if object.shadows_built_in() && !earlier.shadows_built_in() {
                namesakes.insert(object.qualified_identity(), index);
            } else {
                if group_of(&earlier.api_version) != group_of(&object.api_version) {
                    namesakes.insert(earlier.qualified_identity(), *place);
                }
                *place = index;
            }
            if let Some(node) = &object.node_name {
                pods_by_node.entry(node.clone()).or_default().push(index);
            }
        }
        let kind_of = |it: &Object| kind_name(group_of(&it.api_version), &it.identity.kind);
        Self {
            whole_kinds: objects.iter().map(kind_of).collect(),
            listed: objects.iter().map(|it| (kind_of(it), it.identity.namespace.clone())).collect(),
            objects,
            missing_rights: BTreeMap::new(),
            by_identity,
            namesakes,
            pods_by_node,
            namespace: None,
            pods_elsewhere: HashMap::new(),
        }
    }

    /// Like `new`, but keeps only the newest copy of an object that is given twice.
    pub fn of_newest(objects: Vec<Object>) -> Self {
        let age = |it: &Object| {
            let metadata = it.value()["metadata"].take();
            let version = text(&metadata["resourceVersion"]).parse::<u128>().ok();
            metadata["name"].is_string().then(|| (text(&metadata["creationTimestamp"]).to_owned(), version))
        };
        let (mut places, mut kept) = (HashMap::new(), Vec::<Object>::with_capacity(objects.len()));
        for object in objects {
            let place = *places.entry(object.qualified_identity()).or_insert(kept.len());
            match kept.get(place).and_then(age).and_then(|earlier| Some(age(&object)? >= earlier)) {
                Some(true) => kept[place] = object,
                Some(false) => {}
                None => kept.push(object),
            }
        }
        Self::new(kept)
    }

    /// Says which kinds were listed in which namespaces. The empty namespace stands for all.
    pub fn set_listed(&mut self, listed: HashSet<(String, String)>) {
        self.whole_kinds = listed.iter().map(|(kind, _)| kind.clone()).collect();
        self.listed = listed;
    }

    /// Leaves out the objects of other namespaces. Their Pods still count for a gate that waits for them.
    pub fn of_namespace(objects: Vec<Object>, namespace: &str) -> Self {
        let is_within = |it: &Object| it.identity.namespace.is_empty() || it.identity.namespace == namespace;
        let (within, elsewhere): (Vec<_>, Vec<_>) = objects.into_iter().partition(is_within);
        let mut snapshot = Self { namespace: Some(namespace.to_owned()), ..Self::new(within) };
        for pod in elsewhere {
            if let Some(node) = pod.node_name.clone() {
                snapshot.pods_elsewhere.entry(node).or_default().push(pod);
            }
        }
        snapshot
    }

    /// The namespace that the snapshot is limited to, if any.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// If several API groups have such an object, this returns the built-in one.
    pub fn get(&self, identity: &Identity) -> Option<&Object> {
        self.by_identity.get(identity).map(|&index| &self.objects[index])
    }

    pub fn get_qualified(&self, wanted: &QualifiedIdentity) -> Option<&Object> {
        let first = self.get(&wanted.identity).filter(|it| group_of(&it.api_version) == wanted.group);
        first.or_else(|| self.namesakes.get(wanted).map(|&index| &self.objects[index]))
    }

    /// Like `find`, but never returns a custom resource whose kind has the same name.
    pub(crate) fn built_in(&self, kind: &str, namespace: &str, name: &str) -> Option<&Object> {
        self.find(kind, namespace, name).filter(|object| !object.shadows_built_in())
    }

    pub fn find(&self, kind: &str, namespace: &str, name: &str) -> Option<&Object> {
        self.get(&Identity { namespace: namespace.into(), kind: kind.into(), name: name.into() })
    }

    pub fn of_core_kind<'s>(&'s self, kind: &'s str) -> impl Iterator<Item = &'s Object> {
        self.objects.iter().filter(move |object| object.is_core(kind))
    }

    pub(crate) fn of_kind<'s>(&'s self, group: &'s str, kind: &'s str) -> impl Iterator<Item = &'s Object> {
        self.objects.iter().filter(move |it| it.identity.kind == kind && group_of(&it.api_version) == group)
    }

    pub(crate) fn pods_on(&self, node: &str) -> impl Iterator<Item = &Object> {
        let within = self.pods_by_node.get(node).into_iter().flatten().map(|&index| &self.objects[index]);
        within.chain(self.pods_elsewhere.get(node).into_iter().flatten())
    }

    /// Says why objects of this kind may be missing. Returns `None` if they are all here.
    pub fn why_incomplete(&self, kind: &str) -> Option<String> {
        match self.missing_rights.get(kind) {
            Some(right) => Some(format!("you do not have permission to {right}")),
            None => (!self.whole_kinds.contains(kind)).then(|| format!("the inputs have no {kind}")),
        }
    }

    #[deprecated = "renamed to `why_incomplete`"]
    pub fn gap_in(&self, kind: &str) -> Option<String> {
        self.why_incomplete(kind)
    }

    /// Like `why_incomplete`, for one namespace.
    pub fn gap_in_namespace(&self, kind: &str, namespace: &str) -> Option<String> {
        let is_listed = ["", namespace].iter().any(|it| self.listed.contains(&(kind.to_owned(), (*it).to_owned())));
        (!is_listed).then(|| {
            self.why_incomplete(kind).unwrap_or_else(|| format!("the inputs have no {kind} in namespace {namespace}"))
        })
    }

    /// The object's controller, which need not be in the snapshot.
    pub fn controller_of(&self, object: &Object) -> Option<QualifiedIdentity> {
        let (owner, api_version) = object.controller.as_ref()?;
        // A reference that was written by hand may lack its apiVersion, and a very old one names the group extensions.
        let group = match api_version.as_str() {
            "" | "extensions/v1beta1" => built_in_group(&owner.kind)
                .or_else(|| self.get(owner).map(|owner| group_of(&owner.api_version)))
                .unwrap_or_default(),
            api_version => group_of(api_version),
        };
        Some(QualifiedIdentity { identity: owner.clone(), group: group.to_owned() })
    }

    /// Like `qualified_lineage`, without the API groups.
    pub fn lineage(&self, object: &Object) -> Vec<Identity> {
        self.qualified_lineage(object).into_iter().map(|member| member.identity).collect()
    }

    /// The object, its controller, and so on. The last is its workload.
    pub fn qualified_lineage(&self, object: &Object) -> Vec<QualifiedIdentity> {
        let (mut lineage, mut known) = (vec![object.qualified_identity()], Some(object));
        while let Some(owner) = known.and_then(|it| self.controller_of(it)).filter(|_| lineage.len() < MAX_OWNERS) {
            known = self.get_qualified(&owner);
            lineage.push(owner);
        }
        // Most dumps have no ReplicaSets. A ReplicaSet's name is its Deployment's name plus the Pod's
        // `pod-template-hash`.
        if let (None, [_, owner]) = (known, lineage.as_slice())
            && owner.is("apps", "ReplicaSet")
            && let Some((name, hash)) = owner.identity.name.rsplit_once('-')
            && object.value()["metadata"]["labels"]["pod-template-hash"] == hash
        {
            lineage.push(owner.sibling("apps", "Deployment", name));
        }
        lineage
    }

    /// What a request for `object` could look up: a Node's Pods, or anything else's Namespace.
    pub fn surroundings(&self, object: &Object) -> Surroundings<'_> {
        Surroundings(match object.is_core("Node") {
            true => self.pods_on(&object.identity.name).collect(),
            false => self.built_in("Namespace", "", &object.identity.namespace).into_iter().collect(),
        })
    }

    pub(crate) fn namespace_labels(&self, name: &str) -> BTreeMap<String, String> {
        let found = self.built_in("Namespace", "", name).and_then(|it| metadata_of(it).ok());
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
