//! The part of a snapshot that one admission request can see, so that its cost does not grow with the snapshot.

use policy_cluster::policies::Namespace;
use policy_cluster::{Identity, Object, Snapshot, Time};
use policy_core::{Cluster, Metadata, NoCluster, Pod};
use serde::Deserialize;
use serde_json::{Value, json};

const NAME_LABEL: &str = "kubernetes.io/metadata.name";

pub struct Surroundings<'s> {
    objects: Vec<&'s Object>,
    /// When the objects were listed, if that is known.
    time: Option<Time>,
}

impl<'s> Surroundings<'s> {
    /// What a request for `object` could look up: a Node's Pods, or anything else's Namespace.
    pub fn of(snapshot: &'s Snapshot, object: &Object) -> Self {
        let Identity { namespace, name, .. } = object.identity;
        let objects = match object.is_core("Node") {
            true => snapshot.pods_on(name).collect(),
            false => snapshot.named::<Namespace>(namespace, namespace).map(|it| it.object).into_iter().collect(),
        };
        Self { objects, time: snapshot.is_live().then_some(snapshot.now) }
    }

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
        self.objects.iter().map(stored).collect()
    }
}

impl Cluster for Surroundings<'_> {
    fn namespace(&self, name: &str) -> Result<Metadata, String> {
        let namespace = self.as_stored().pop().ok_or_else(|| format!("the inputs must include Namespace {name}"))?;
        Metadata::deserialize(&namespace["metadata"]).map_err(|error| error.to_string())
    }

    fn pods(&self, namespace: &str, _: &str, _: &str) -> Result<Vec<Pod>, String> {
        let pods = self.objects.iter().filter(|pod| pod.identity.namespace == namespace);
        pods.map(|pod| serde_json::from_str(&pod.json()).map_err(|error| error.to_string())).collect()
    }

    fn now(&self) -> i64 {
        self.time.map_or_else(|| NoCluster.now(), |time| time.0)
    }
}
