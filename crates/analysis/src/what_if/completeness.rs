//! Refuses input that plainly lacks a part. A forecast from it would be a false all-clear.
//!
//! kubectl lists one kind after another, so a busy cluster's dump has small skews. Those are not refused.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use foldhash::HashSet;
use policy_cluster::storage::{Claim, Volume};
use policy_cluster::{Node, Pod, Snapshot, Typed, Workload};

use super::Change;
use crate::{counted, some_of};

pub const WHOLE_DUMP: &str = "kubectl placement dump > cluster.yaml";

/// A node that is younger than this many seconds may have got its Pods after they were listed.
const SETTLED: i64 = 600;

pub fn ensure_readable(snapshot: &Snapshot) -> Result<()> {
    match snapshot.objects.iter().find_map(|it| Some((it, it.why_unreadable()?))) {
        Some((object, cause)) if snapshot.is_live() => bail!("cannot read {object}: {cause}"),
        Some((object, cause)) => {
            bail!("cannot read {object}: {cause}. Correct the file, or dump the cluster again: {WHOLE_DUMP}")
        }
        None => Ok(()),
    }
}

/// Returns what may be missing, where the forecast is still worth making.
pub(super) fn check(snapshot: &Snapshot, change: &Change<'_>) -> Result<Vec<String>> {
    ensure_readable(snapshot)?;
    if let Some(gap) = missing_part(snapshot) {
        bail!(
            "the input is only a part of a cluster, so the load on the nodes is not known: {gap}. To dump all \
             of it: {WHOLE_DUMP}"
        );
    }
    let asks_budgets = matches!(change, Change::Drain { ignores_budgets: false, .. });
    let needed = ["Pod", "DaemonSet"].into_iter().chain(asks_budgets.then_some("PodDisruptionBudget"));
    let kinds: BTreeSet<_> = needed.chain(snapshot.unlisted_for_forecasts().map(|(kind, _)| kind.as_str())).collect();
    let gaps = kinds.into_iter().filter_map(|kind| snapshot.why_incomplete(kind));
    let without_status = Vec::from_iter(snapshot.all::<Node>().filter(|it| it.allocatable.is_none()).map(|it| it.name));
    let uncounted = (!without_status.is_empty()).then(|| {
        format!(
            "capacity is not counted on these nodes, because the inputs lack their status: {}",
            some_of(&without_status)
        )
    });
    let gaps = gaps.chain((!snapshot.is_live()).then(|| uncounted_pods(snapshot)).flatten());
    Ok(gaps.map(|gap| format!("effects may be missed, because {gap}")).chain(uncounted).collect())
}

/// Says what shows that a dump is only a part of a cluster.
pub fn missing_part(snapshot: &Snapshot) -> Option<String> {
    let checks = [absent_pods, absent_namespaces, absent_node];
    checks.iter().filter(|_| !snapshot.is_live()).find_map(|check| check(snapshot))
}

/// Each workload that counts more Ready Pods than the dump has of it, with the difference.
fn shortfalls(snapshot: &Snapshot) -> impl Iterator<Item = (Typed<'_, Workload>, usize)> {
    let top = snapshot.all::<Workload>().filter(|it| it.object.controller.is_none() && it.object.group == "apps");
    top.filter_map(|workload| {
        let present = snapshot.pods_of(&workload.object.qualified_identity()).count();
        (workload.status?.ready_replicas as usize).checked_sub(present).filter(|it| *it > 0).map(|it| (workload, it))
    })
}

/// This may be only a skew, so it is no reason to refuse the dump.
fn uncounted_pods(snapshot: &Snapshot) -> Option<String> {
    let (workloads, counts): (Vec<_>, Vec<_>) =
        shortfalls(snapshot).map(|(it, count)| (it.object.identity.to_string(), count)).unzip();
    let missing = counted(counts.iter().sum(), "Ready Pod");
    (!workloads.is_empty()).then(|| format!("the input lacks {missing} of {}", some_of(&workloads)))
}

/// As in a dump that selects Pods by their node.
fn absent_node(snapshot: &Snapshot) -> Option<String> {
    let is_settled = |node: &Typed<'_, Node>| node.object.created.is_none_or(|it| snapshot.now.0 - it.0 > SETTLED);
    let empty = snapshot.all::<Node>().filter(is_settled).filter(|node| snapshot.pods_on(node.name).next().is_none());
    let empty = Vec::from_iter(empty);
    shortfalls(snapshot).filter(|(it, _)| it.object.identity.kind == "DaemonSet").find_map(|(daemon_set, _)| {
        let placement = daemon_set.template()?.1.placement;
        let node = empty.iter().find(|node| placement.can_use(node))?.name;
        Some(format!(
            "{} counts more Ready Pods than the input has, and the input has no Pod on {node}",
            daemon_set.object.identity
        ))
    })
}

fn absent_pods(snapshot: &Snapshot) -> Option<String> {
    let pods = snapshot.all::<Pod>();
    let with_pods = HashSet::from_iter(pods.clone().map(|pod| pod.object.identity.namespace));
    let pods_listed = pods.map(|pod| pod.object.created.max(pod.changed)).max().flatten();
    snapshot.all::<Workload>().filter(|it| it.object.qualified_identity().is_built_in()).find_map(|workload| {
        let (identity, status) = (workload.object.identity, workload.status?);
        let count = status.replicas.unwrap_or(0).max(status.ready_replicas) as usize;
        // A workload that has changed since the Pods were listed may have got its first Pod in between.
        let changed =
            status.conditions.iter().map(|it| it.last_transition_time).fold(workload.object.created, Option::max);
        let is_absent =
            count > 0 && !with_pods.contains(&identity.namespace) && pods_listed.is_none_or(|it| changed <= Some(it));
        is_absent
            .then(|| format!("{identity} counts {}, but the input has no Pod in that namespace", counted(count, "Pod")))
    })
}

fn absent_namespaces(snapshot: &Snapshot) -> Option<String> {
    let present =
        HashSet::from_iter(snapshot.objects.iter().map(|it| it.identity.namespace).filter(|it| !it.is_empty()));
    let bound = snapshot.all::<Volume>().filter(|it| it.status.phase.is_some_and(|phase| phase == "Bound"));
    let absent = BTreeSet::from_iter(
        bound.filter_map(|it| it.spec.claim_ref).map(|it| it.namespace).filter(|it| !present.contains(it)),
    );
    // Without claims in the dump, a namespace that has only claims looks absent. One among many may just have been
    // deleted.
    let is_plain =
        present.len() == 1 || (snapshot.all::<Claim>().next().is_some() && absent.len() * 4 >= present.len());
    (is_plain && !absent.is_empty()).then(|| {
        format!(
            "volumes are bound to claims in {}, but the input has no object from there",
            some_of(&Vec::from_iter(absent))
        )
    })
}
