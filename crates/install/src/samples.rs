//! Chooses real objects to make probes from. A cluster's own policies admit these, but may refuse a made-up object.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashSet};

use policy_client::snapshot::WORKLOADS;
use policy_client::{items, text};
use policy_cluster::{Object, Snapshot};
use policy_engines::probes::Namespaces;
use serde::Deserialize;
use serde_json::{Value, json};

/// The scheduler or admission sets these fields, and a new Pod must not have them.
const SERVER_SET_FIELDS: [&str; 5] = ["nodeName", "priority", "preemptionPolicy", "overhead", "ephemeralContainers"];

pub struct Sample<'s> {
    pub source: &'s Object,
    /// Made on first use, because a large cluster has far more samples than are ever looked at.
    object: OnceCell<Value>,
}

impl Sample<'_> {
    /// A new Pod, a DaemonSet or a Node, with as much detail as the snapshot has.
    pub fn object(&self) -> &Value {
        self.object.get_or_init(|| as_new_object(&self.source.value()))
    }
}

pub fn namespaces_of(snapshot: &Snapshot) -> Namespaces {
    let read = |namespace: &Object| {
        Some((namespace.identity.name.to_string(), Deserialize::deserialize(&namespace.value()["metadata"]).ok()?))
    };
    Namespaces(snapshot.of_core_kind("Namespace").filter(|it| !it.is_being_deleted()).filter_map(read).collect())
}

/// Each DaemonSet, one Pod of each controller, and the template of each workload that has no Pod.
///
/// The result alternates between namespaces, because a cluster's own policies often differ by namespace.
pub fn of_workloads(snapshot: &Snapshot) -> Vec<Sample<'_>> {
    let mut pods: Vec<_> = snapshot.of_core_kind("Pod").filter(|it| !it.has_ended() && !it.is_mirror_pod()).collect();
    pods.sort_by_key(|pod| !pod.is_unscheduled_pod());
    let mut controllers = HashSet::new();
    pods.retain(|pod| !pod.is_being_deleted() && pod.controller.as_ref().is_none_or(|it| controllers.insert(it)));
    let with_pods: HashSet<_> = pods.iter().flat_map(|pod| snapshot.lineage(pod)).collect();
    let workloads = snapshot.objects.iter().filter(|it| {
        let is_needed = it.identity.kind == "DaemonSet" || !with_pods.contains(&it.qualified_identity());
        WORKLOADS.contains(&(&it.api_version, &it.identity.kind)) && is_needed && !it.is_being_deleted()
    });
    let mut sources: Vec<_> = workloads.chain(pods).collect();
    let mut turns = BTreeMap::<_, usize>::new();
    sources.sort_by_cached_key(|it| {
        let next_turn = turns.entry((&it.identity.namespace, it.identity.kind == "DaemonSet")).or_default();
        *next_turn += 1;
        *next_turn
    });
    sources.into_iter().map(sample).collect()
}

pub fn of_nodes(snapshot: &Snapshot) -> Vec<Sample<'_>> {
    snapshot.of_core_kind("Node").map(sample).collect()
}

fn sample(source: &Object) -> Sample<'_> {
    Sample { source, object: OnceCell::new() }
}

/// Returns a new Pod like the given Pod, or the next Pod of the given workload. Returns a DaemonSet or a Node
/// unchanged.
pub fn as_new_object(stored: &Value) -> Value {
    let (metadata, kind) = (&stored["metadata"], text(&stored["kind"]));
    let template = match kind {
        "DaemonSet" | "Node" => return stored.clone(),
        "Pod" => stored,
        "CronJob" => &stored["spec"]["jobTemplate"]["spec"]["template"],
        _ => &stored["spec"]["template"],
    };
    let as_owner = json!({
        "apiVersion": stored["apiVersion"], "kind": kind, "name": metadata["name"], "uid": metadata["uid"], "controller": true,
    });
    let mut owners = if kind == "Pod" { items(&metadata["ownerReferences"]).to_vec() } else { vec![as_owner] };
    // Setting `blockOwnerDeletion` needs the permission to update the owner's finalizers.
    owners.iter_mut().for_each(|owner| json_patch::merge(owner, &json!({"blockOwnerDeletion": null})));
    let prefix =
        metadata["generateName"].as_str().map_or_else(|| format!("{}-", text(&metadata["name"])), str::to_owned);
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": template["spec"]});
    let own = json!({
        "generateName": prefix,
        "namespace": metadata["namespace"],
        "labels": template["metadata"]["labels"],
        "annotations": template["metadata"]["annotations"],
        "ownerReferences": owners,
    });
    json_patch::merge(&mut pod, &json!({"metadata": own}));
    SERVER_SET_FIELDS.iter().for_each(|key| json_patch::merge(&mut pod, &json!({"spec": {*key: null}})));
    // A StatefulSet's template mounts these, and its controller adds them to each Pod.
    for claim in items(&stored["spec"]["volumeClaimTemplates"]).iter().map(|it| &it["metadata"]["name"]) {
        let others = items(&pod["spec"]["volumes"]).iter().filter(|volume| volume["name"] != *claim).cloned();
        let volume = json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}});
        pod["spec"]["volumes"] = others.chain([volume]).collect();
    }
    pod
}

/// The admission request that creates the object.
pub fn creation_of(object: &Value) -> Value {
    let (group, version) = text(&object["apiVersion"]).split_once('/').unwrap_or(("", "v1"));
    json!({
        "operation": "CREATE",
        "kind": {"group": group, "version": version, "kind": object["kind"]},
        "namespace": text(&object["metadata"]["namespace"]),
        "object": object,
    })
}
