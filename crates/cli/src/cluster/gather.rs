//! Lists the objects that each kind of question needs from the live cluster.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use policy_analysis::{Object, Snapshot};
use policy_core::Settings;
use policy_install::cluster::Api;
use policy_install::cluster::snapshot::{
    DAEMON_SETS, DISRUPTION_BUDGETS, Kind, NAMESPACES, NODES, PODS, RUNTIME_CLASSES, SnapshotBuilder, WORKLOADS,
};

const OTHER_WORKLOADS: [Kind<'_>; 2] = [("apps/v1", "ReplicaSet"), ("v1", "ReplicationController")];
const EVENTS: Kind<'_> = ("v1", "Event");
const STORAGE: &str = "storage.k8s.io/v1";
const ASK_FOR_THE_ROLE: &str = "ask your cluster administrator for the ClusterRole placement-diagnoser";

/// Lists what `why` needs for the workloads of one namespace, or of all namespaces.
pub fn for_workloads(
    mut builder: SnapshotBuilder<'_>,
    api: &Api,
    namespace: Option<&str>,
    has_target: bool,
) -> Result<Snapshot> {
    ensure!(
        builder.add_everywhere(PODS)?,
        "you do not have permission to list pods in namespace {}: {ASK_FOR_THE_ROLE}",
        api.namespace()
    );
    for kind in WORKLOADS.into_iter().chain(OTHER_WORKLOADS).chain([EVENTS]) {
        add_in(&mut builder, kind, namespace)?;
    }
    // Only FailedCreate Events and Kueue's Workloads show which kinds of custom workload exist.
    for (api_version, kind) in kinds_that_failed_to_create_pods(&builder.objects) {
        add_in(&mut builder, (&api_version, &kind), namespace)?;
    }
    if let Some(version) = api.versions_of("kueue.x-k8s.io")?.first() {
        add_in(&mut builder, (version, "Workload"), namespace)?;
    }
    let is_in_scope = |object: &Object| namespace.is_none_or(|namespace| namespace == object.identity.namespace);
    builder.add_owners(|it| is_in_scope(it) && (has_target || it.node_name.is_none()))?;
    // A running Pod's claims matter only where some other Pod or template has claims too.
    add_what_the_scheduler_reads(&mut builder, api, namespace, |it| is_in_scope(it) && it.node_name.is_none())?;
    let snapshot = builder.finish();
    if let Some(name) = namespace.filter(|_| snapshot.why_incomplete("Namespace").is_none()) {
        ensure!(
            snapshot.find("Namespace", "", name).is_some(),
            "there is no namespace {name}: check -n, or look in all namespaces with -A"
        );
    }
    Ok(snapshot)
}

/// Lists the Nodes. Also lists the Pods, DaemonSets and Events of each namespace in which a gate waits for a Pod.
pub fn for_a_node(mut builder: SnapshotBuilder<'_>, settings: &[Settings<'_>]) -> Result<Snapshot> {
    ensure!(builder.add(NODES, "")?, "you do not have permission to list nodes: {ASK_FOR_THE_ROLE}");
    let queries = settings.iter().flat_map(|it| &it.nodes.gates).flat_map(|gate| gate.ready_when.pod_queries());
    for namespace in queries.map(|query| query.namespace).collect::<BTreeSet<_>>() {
        for kind in [PODS, DAEMON_SETS, EVENTS] {
            builder.add(kind, namespace)?;
        }
    }
    Ok(builder.finish())
}

/// Lists what `pools` needs. Its totals are correct only with every Node and every Pod.
pub fn for_pools(mut builder: SnapshotBuilder<'_>) -> Result<Snapshot> {
    add_nodes_and_workloads(&mut builder)?;
    Ok(builder.finish())
}

pub fn for_a_prediction(mut builder: SnapshotBuilder<'_>, api: &Api) -> Result<Snapshot> {
    add_nodes_and_workloads(&mut builder)?;
    builder.add(DISRUPTION_BUDGETS, "")?;
    add_what_the_scheduler_reads(&mut builder, api, None, |_| true)?;
    Ok(builder.finish())
}

fn add_nodes_and_workloads(builder: &mut SnapshotBuilder<'_>) -> Result<()> {
    for (kind, plural) in [(NODES, "nodes"), (PODS, "pods in all namespaces")] {
        ensure!(builder.add(kind, "")?, "you do not have permission to list {plural}: {ASK_FOR_THE_ROLE}");
    }
    for kind in WORKLOADS.into_iter().chain(OTHER_WORKLOADS).chain([NAMESPACES, RUNTIME_CLASSES]) {
        builder.add(kind, "")?;
    }
    Ok(())
}

/// `None` means all namespaces. If the user may not list in all namespaces, it means the user's own namespace.
fn add_in(builder: &mut SnapshotBuilder<'_>, kind: Kind<'_>, namespace: Option<&str>) -> Result<bool> {
    match namespace {
        Some(namespace) => builder.add(kind, namespace),
        None => builder.add_everywhere(kind),
    }
}

/// Volumes and devices are listed only if an object that `may_be_placed` has a claim.
fn add_what_the_scheduler_reads(
    builder: &mut SnapshotBuilder<'_>,
    api: &Api,
    namespace: Option<&str>,
    may_be_placed: impl Fn(&Object) -> bool,
) -> Result<()> {
    let any_has = |builder: &SnapshotBuilder<'_>, words: &[&str]| {
        builder.objects.iter().filter(|it| may_be_placed(it)).any(|it| words.iter().any(|word| it.json.contains(word)))
    };
    for kind in [NODES, NAMESPACES, RUNTIME_CLASSES] {
        builder.add(kind, "")?;
    }
    if let Some(version) = api.versions_of("karpenter.sh")?.first() {
        builder.add((version, "NodePool"), "")?;
    }
    if any_has(builder, &["\"persistentVolumeClaim\":", "\"ephemeral\":"]) {
        builder.add_everywhere(("v1", "PersistentVolumeClaim"))?;
        builder.add(("v1", "PersistentVolume"), "")?;
        for kind in ["StorageClass", "CSINode", "CSIDriver", "CSIStorageCapacity", "VolumeAttachment"] {
            builder.add((STORAGE, kind), "")?;
        }
    }
    if let Some(version) = api.versions_of("resource.k8s.io")?.first() {
        builder.add((version, "DeviceClass"), "")?;
        if any_has(builder, &["\"resourceClaims\":"])
            || builder.objects.iter().any(|it| it.identity.kind == "DeviceClass")
        {
            builder.add((version, "ResourceSlice"), "")?;
            builder.add_everywhere((version, "ResourceClaim"))?;
            add_in(builder, (version, "ResourceClaimTemplate"), namespace)?;
        }
    }
    Ok(())
}

fn kinds_that_failed_to_create_pods(objects: &[Object]) -> BTreeSet<(String, String)> {
    let refusals = objects.iter().filter(|it| it.is_core("Event") && it.json.contains("\"reason\":\"FailedCreat"));
    let kind_of = |event: &Object| {
        let about = event.value()["involvedObject"].take();
        Some((about["apiVersion"].as_str()?.to_owned(), about["kind"].as_str()?.to_owned()))
    };
    refusals.filter_map(kind_of).filter(|(api_version, _)| api_version.contains('.')).collect()
}
