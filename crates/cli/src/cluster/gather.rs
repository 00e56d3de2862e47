//! Lists the objects that each kind of question needs from the live cluster.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use policy_cluster::{Event, Name, Object, Snapshot};
use policy_core::Settings;
use policy_install::cluster::Api;
use policy_install::cluster::snapshot::{
    DAEMON_SETS, Kind, NAMESPACES, NODES, OTHER_WORKLOADS, PODS, RUNTIME_CLASSES, SnapshotBuilder, WORKLOADS,
};

const EVENTS: Kind<'_> = ("v1", "Event");
const ASK_FOR_THE_ROLE: &str = "ask your cluster administrator for the ClusterRole placement-diagnoser";

/// Lists what `why` needs for the workloads of one namespace, or of all namespaces. With `forecasts`, also what
/// a forecast of new settings needs.
pub fn for_workloads(
    mut builder: SnapshotBuilder<'_>,
    api: &Api,
    namespace: Option<&str>,
    has_target: bool,
    forecasts: bool,
) -> Result<Snapshot> {
    ensure!(
        builder.add_everywhere(PODS)?,
        "you do not have permission to list pods in namespace {}: {ASK_FOR_THE_ROLE}",
        api.namespace()
    );
    for kind in WORKLOADS.into_iter().chain(OTHER_WORKLOADS).chain([EVENTS]) {
        builder.add_in(kind, namespace)?;
    }
    // Only FailedCreate Events and Kueue's Workloads show which kinds of custom workload exist.
    for (api_version, kind) in kinds_that_failed_to_create_pods(&builder.objects) {
        builder.add_in((&api_version, &kind), namespace)?;
    }
    if let Some(version) = api.versions_of("kueue.x-k8s.io")?.first() {
        builder.add_in((version, "Workload"), namespace)?;
    }
    let is_in_scope = |object: &Object| namespace.is_none_or(|namespace| namespace == object.identity.namespace);
    builder.add_owners(|it| is_in_scope(it) && (has_target || it.node_name().is_none()))?;
    // A running Pod's claims matter only where some other Pod or template has claims too.
    builder.add_for_scheduler(namespace, |it| is_in_scope(it) && it.node_name().is_none())?;
    if forecasts {
        for kind in WORKLOADS {
            builder.add(kind, "")?;
        }
        builder.add_for_forecast()?;
    }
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

pub fn for_a_prediction(mut builder: SnapshotBuilder<'_>) -> Result<Snapshot> {
    add_nodes_and_workloads(&mut builder)?;
    builder.add_for_forecast()?;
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

fn kinds_that_failed_to_create_pods(objects: &[Object]) -> BTreeSet<(Name, Name)> {
    let refusals = objects.iter().filter_map(Object::get::<Event>).filter(|it| it.reason.starts_with("FailedCreat"));
    refusals
        .map(|it| (it.about.api_version, it.about.kind))
        .filter(|(api_version, _)| api_version.contains('.'))
        .collect()
}
