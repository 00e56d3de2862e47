//! Dumps one cluster, as if it were alone on its control plane.

use e2e_tests::cluster::collection;
use e2e_tests::{items, merged};
use serde_json::{Value, json};

use super::Stage;

const NAMESPACED_KINDS: [&str; 11] = [
    "Pod",
    "Deployment",
    "ReplicaSet",
    "StatefulSet",
    "DaemonSet",
    "ControllerRevision",
    "Job",
    "PodDisruptionBudget",
    "PersistentVolumeClaim",
    "ResourceQuota",
    "LimitRange",
];

impl Stage<'_> {
    pub fn dump(&self) -> Value {
        let own = format!("?labelSelector=cluster%3D{}", self.namespace);
        let cluster_wide = [("Node", &*own), ("PersistentVolume", &own), ("StorageClass", ""), ("PriorityClass", "")];
        let cluster_wide = cluster_wide.map(|(kind, query)| (kind, collection(kind, "") + query));
        let namespaced = NAMESPACED_KINDS.map(|kind| (kind, collection(kind, self.namespace)));
        let mut objects = vec![self.api.get("Namespace", "", self.namespace)];
        for (kind, path) in cluster_wide.into_iter().chain(namespaced) {
            let list = self.api.send_json("GET", &path, None).unwrap();
            let as_kubectl =
                json!({"apiVersion": list["apiVersion"], "kind": kind, "metadata": {"managedFields": null}});
            objects.extend(items(&list["items"]).iter().map(|item| merged(item.clone(), &as_kubectl)));
        }
        json!({"apiVersion": "v1", "kind": "List", "items": objects})
    }
}
