//! Refuses input that plainly lacks a part. A forecast from it would be a false all-clear.
//!
//! kubectl lists one kind after another, so a busy cluster's dump has small skews. Those are not refused.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use foldhash::HashSet;
use policy_cluster::storage::{Claim, Volume};
use policy_cluster::{Node, Pod, Snapshot, Workload};

use super::Change;
use crate::{counted, some_of};

pub const WHOLE_DUMP: &str = "kubectl get nodes,namespaces,all,pdb,quota,limits,pv,pvc,storageclasses,csinodes,\
    priorityclasses,runtimeclasses,validatingwebhookconfigurations,mutatingwebhookconfigurations -A -o yaml";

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
    if let Some(gap) =
        (!snapshot.is_live()).then(|| absent_pods(snapshot).or_else(|| absent_namespaces(snapshot))).flatten()
    {
        bail!(
            "the input is only a part of a cluster, so the load on the nodes is not known: {gap}. To dump all of it: {WHOLE_DUMP}"
        );
    }
    let asks_budgets = matches!(change, Change::Drain { ignores_budgets: false, .. });
    let needed = ["Pod", "DaemonSet"].into_iter().chain(asks_budgets.then_some("PodDisruptionBudget"));
    let kinds: BTreeSet<_> = needed.chain(snapshot.unlisted().keys().map(String::as_str)).collect();
    let gaps = kinds.into_iter().filter_map(|kind| snapshot.why_incomplete(kind));
    let without_status = Vec::from_iter(snapshot.all::<Node>().filter(|it| it.allocatable.is_none()).map(|it| it.name));
    let uncounted = (!without_status.is_empty()).then(|| {
        format!(
            "capacity is not counted on these nodes, because the inputs lack their status: {}",
            some_of(&without_status)
        )
    });
    Ok(gaps.map(|gap| format!("effects may be missed, because {gap}")).chain(uncounted).collect())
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
    // Without claims in the dump, a namespace that has only claims looks absent. One among many may just have been deleted.
    let is_plain =
        present.len() == 1 || (snapshot.all::<Claim>().next().is_some() && absent.len() * 4 >= present.len());
    (is_plain && !absent.is_empty()).then(|| {
        format!(
            "volumes are bound to claims in {}, but the input has no object from there",
            some_of(&Vec::from_iter(absent))
        )
    })
}
