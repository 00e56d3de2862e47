//! Which Pods each workload has, and where its next Pod may go.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::scheduler::Pod;
use crate::successor::Successor;
use crate::templates::next_pod;
use crate::values::{items, text};
use crate::{Admission, Identity, Object, QualifiedIdentity, Snapshot};

pub struct WorkloadPods<'s> {
    /// The Pods that have not ended and are not being deleted.
    pub by_workload: BTreeMap<QualifiedIdentity, Vec<&'s Object>>,
    by_controller: HashMap<&'s (Identity, String), QualifiedIdentity>,
}

impl<'s> WorkloadPods<'s> {
    pub fn of(snapshot: &'s Snapshot) -> Self {
        let mut all = Self { by_workload: BTreeMap::new(), by_controller: HashMap::new() };
        for pod in snapshot.of_core_kind("Pod").filter(|pod| !pod.has_ended && !pod.is_being_deleted) {
            if let Some(controller) = pod.controller.as_ref().filter(|_| !pod.is_mirror_pod()) {
                // An operator may own several DaemonSets, and each has nodes of its own.
                let last = if pod.is_daemon_pod() { 2 } else { usize::MAX };
                let workload = || snapshot.qualified_lineage(pod).into_iter().take(last).next_back();
                all.by_controller
                    .entry(controller)
                    .or_insert_with(|| workload().unwrap_or_else(|| pod.qualified_identity()));
            }
            let workload = all.workload_of(pod);
            all.by_workload.entry(workload).or_default().push(pod);
        }
        all
    }

    /// A Pod without a controller is its own workload.
    pub fn workload_of(&self, pod: &Object) -> QualifiedIdentity {
        let known = pod.controller.as_ref().and_then(|controller| self.by_controller.get(controller));
        known.cloned().unwrap_or_else(|| pod.qualified_identity())
    }

    /// The next Pod of each workload that has Pods. A DaemonSet is left out, and so is a Pod without a controller.
    pub fn next_pods(&self, snapshot: &Snapshot, admission: &dyn Admission) -> Result<Vec<(QualifiedIdentity, Pod)>> {
        let next = |(workload, pods): (&QualifiedIdentity, &Vec<&Object>)| {
            let pod =
                pods.first().filter(|pod| pod.controller.is_some() && !pod.is_daemon_pod() && !pod.is_mirror_pod())?;
            Some(Successor::of(pod, snapshot, admission).map(|next| (workload.clone(), next.pod)))
        };
        self.by_workload.par_iter().filter_map(next).collect()
    }

    /// Like `next_pods`, for Deployments and StatefulSets that have no Pod now, and for every CronJob that is not
    /// suspended.
    pub fn first_pods(&self, snapshot: &Snapshot, admission: &dyn Admission) -> Result<Vec<(QualifiedIdentity, Pod)>> {
        let of_apps = ["Deployment", "StatefulSet"].into_iter().flat_map(|kind| snapshot.of_kind("apps", kind));
        let has_pods =
            |it: &Object| snapshot.qualified_lineage(it).last().is_some_and(|top| self.by_workload.contains_key(top));
        let idle: Vec<_> = of_apps.filter(|it| !has_pods(it)).chain(snapshot.of_kind("batch", "CronJob")).collect();
        let next = |workload: &&Object| {
            let mut value = workload.value();
            add_claims_of_first_replica(workload, &mut value, snapshot);
            let pod = next_pod(workload, &value).filter(|_| value["spec"]["suspend"] != true)?;
            Some(Successor::admit(&pod, snapshot, admission).map(|next| (workload.qualified_identity(), next.pod)))
        };
        idle.par_iter().filter_map(next).collect()
    }
}

/// A StatefulSet keeps its claims while it has no Pod.
fn add_claims_of_first_replica(workload: &Object, value: &mut Value, snapshot: &Snapshot) {
    let Identity { namespace, name, .. } = &workload.identity;
    let names = items(&value["spec"]["volumeClaimTemplates"])
        .iter()
        .map(|it| format!("{}-{name}-0", text(&it["metadata"]["name"])));
    let claims = names.filter(|claim| snapshot.built_in("PersistentVolumeClaim", namespace, claim).is_some());
    let volumes: Vec<_> =
        claims.map(|claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}})).collect();
    if let Some(spec) = value.pointer_mut("/spec/template/spec").filter(|spec| spec.is_object() && !volumes.is_empty())
    {
        spec["volumes"] = [items(&spec["volumes"]), &volumes].concat().into();
    }
}
