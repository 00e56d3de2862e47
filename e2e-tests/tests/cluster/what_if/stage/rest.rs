//! Decides when nothing more will happen in a cluster.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use e2e_tests::cluster::kubelets::path_of;
use e2e_tests::cluster::pod_watch::{Placement, WatchedPod};
use e2e_tests::items;
use serde_json::{Value, json};

use super::{Stage, count};
use crate::what_if::generate::{FINALIZER, NEW_TAINT, Workload};

/// The Job controller collects changes for a second before it acts.
const QUIET: Duration = Duration::from_millis(1500);
/// A Pod that may fit now is back in the scheduler's queue within this time.
const REQUEUEING: Duration = Duration::from_secs(2);
const FIRST_JOB_BACKOFF: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(400);

/// What makes the control plane remove Pods by itself.
#[derive(Default)]
pub(super) struct Departures {
    /// Each node with a NoExecute taint, and the taint's key.
    taints: Vec<(String, &'static str)>,
    deleted_nodes: Vec<String>,
    /// The UIDs of the Pods that had a node when the last taint was added.
    older_pods: BTreeSet<String>,
    has_ended_loops: bool,
    stuck_workloads: BTreeSet<String>,
}

impl Stage<'_> {
    pub fn expect_evictions(&self, nodes: &[String], taint: &'static str) {
        let mut departures = self.departures.lock().unwrap();
        departures.taints.extend(nodes.iter().map(|node| (node.clone(), taint)));
        departures.older_pods =
            self.watch.pods().iter().filter(|pod| pod.node().is_some()).map(|pod| pod.uid.clone()).collect();
    }

    pub fn expect_garbage_collection(&self, nodes: &[String]) {
        self.departures.lock().unwrap().deleted_nodes.extend_from_slice(nodes);
        self.kubelets.script().dead_nodes.extend_from_slice(nodes);
    }

    /// From now on, nothing removes the finalizer from this workload's Pods.
    pub fn break_finalizer(&self, workload: &str) {
        self.departures.lock().unwrap().stuck_workloads.insert(workload.to_owned());
    }

    pub fn wait_for_rest(&self) {
        self.wait_unless_at_rest(Duration::ZERO, || false);
    }

    /// Waits for the condition. Returns false if instead the cluster has been at rest for `extra` time.
    pub fn wait_unless_at_rest(&self, extra: Duration, mut condition: impl FnMut() -> bool) -> bool {
        let start = Instant::now();
        let (mut since, mut prompted) = (start, None);
        while !condition() {
            assert!(start.elapsed() < PATIENCE, "{} does not come to rest:\n{}", self.namespace, self.watch.history());
            sleep(Duration::from_millis(100));
            self.end_eviction_loops();
            self.remove_finalizers();
            let last_change = self.watch.last_change();
            if !self.is_still_since(since.max(last_change), Duration::ZERO) {
                continue;
            }
            if self.is_binding_volumes() {
                since = Instant::now();
            } else if prompted != Some(last_change) {
                prompted = Some(last_change);
                since = self.prompt_controllers(&self.workloads()).unwrap_or(since);
            } else if self.is_still_since(since.max(last_change), extra) {
                return false;
            }
        }
        true
    }

    fn is_still_since(&self, moment: Instant, extra: Duration) -> bool {
        let pods = self.watch.pods();
        let queued = if pods.iter().all(|pod| pod.node().is_some()) { moment } else { moment + REQUEUEING };
        Instant::now() > moment + QUIET.max(extra)
            && self.shared.has_caught_up_with(queued)
            && !pods.iter().any(|pod| self.is_on_its_way(pod))
    }

    fn is_on_its_way(&self, pod: &WatchedPod) -> bool {
        let departures = self.departures.lock().unwrap();
        let evicts = |(node, key): &(String, &str)| {
            let stays = pod.toleration(key, "NoExecute").is_some_and(|it| it["tolerationSeconds"].is_null());
            pod.node() == Some(node) && !stays
        };
        let is_collected = pod.has_ended() && pod.object["metadata"]["deletionGracePeriodSeconds"] == 0;
        self.kubelets.script().work_on(pod).is_some()
            || (pod.is_active() && pod.state.placement == Placement::Untried)
            || (!pod.state.is_terminating && departures.taints.iter().any(evicts))
            || (!is_collected && pod.is_on_any(&departures.deleted_nodes))
    }

    /// A Pod that tolerates the new taint for some seconds can come back to it for ever. After one round, a NoSchedule
    /// taint with the same key ends that. No other Pod notices it.
    fn end_eviction_loops(&self) {
        let mut departures = self.departures.lock().unwrap();
        let tainted = departures.taints.iter().filter(|(_, key)| *key == NEW_TAINT).map(|(node, _)| node.clone());
        let tainted: Vec<_> = tainted.collect();
        let has_come_back = |pod: &Arc<WatchedPod>| {
            let is_brief = pod.toleration(NEW_TAINT, "NoExecute").is_some_and(|it| it["tolerationSeconds"].is_number());
            is_brief && pod.is_on_any(&tainted) && !departures.older_pods.contains(&pod.uid)
        };
        if !departures.has_ended_loops && self.watch.pods().iter().any(has_come_back) {
            departures.has_ended_loops = true;
            self.kubectl(&format!("taint nodes {} {NEW_TAINT}=gpu:NoSchedule", tainted.join(" ")));
        }
    }

    /// Plays the controller of the finalizer, for each workload where it is not broken.
    fn remove_finalizers(&self) {
        for pod in self.watch.pods().iter().filter(|pod| pod.state.is_terminating) {
            let has_stopped = pod.has_ended() || pod.node().is_none();
            let is_held = items(&pod.object["metadata"]["finalizers"]).contains(&json!(FINALIZER));
            if has_stopped && is_held && !self.departures.lock().unwrap().stuck_workloads.contains(&pod.app) {
                let patch = json!({"metadata": {"uid": pod.uid, "$deleteFromPrimitiveList/finalizers": [FINALIZER]}});
                let _ = self.api.send("PATCH", &path_of(pod), &patch.to_string());
            }
        }
    }

    /// Whether the scheduler has chosen a node for a Pod, and waits for the Pod's volume. The Pod does not show that.
    fn is_binding_volumes(&self) -> bool {
        let is_being_provisioned = |claim: &Value| {
            claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].is_string()
                && claim["status"]["phase"] == "Pending"
        };
        let is_promised =
            |volume: &Value| volume["spec"]["claimRef"].is_object() && volume["status"]["phase"] == "Available";
        let volumes = || self.api.list("PersistentVolume", "", &format!("cluster={}", self.namespace));
        self.watch.pods().iter().any(|pod| pod.node().is_none() && pod.object["spec"]["volumes"].is_array())
            && (self.api.list("PersistentVolumeClaim", self.namespace, "").iter().any(is_being_provisioned)
                || volumes().iter().any(is_promised))
    }

    fn prompt(&self, kind: &str, name: &str) -> Instant {
        let patch = json!({"metadata": {"annotations": {"example.com/prompt": fastrand::u32(..).to_string()}}});
        // The object may have been deleted since it was seen.
        let _ = self.api.try_patch(kind, self.namespace, name, &patch);
        Instant::now()
    }

    /// A controller whose Pod was refused waits ever longer before it tries again, and a write to its object ends that
    /// wait. If a workload lacks Pods, this returns the time by which its controller will have tried.
    pub fn prompt_controllers(&self, workloads: &[Workload]) -> Option<Instant> {
        let mut tries = Vec::new();
        for set in self.api.list("ReplicaSet", self.namespace, "") {
            let is_meant = workloads.iter().any(|it| set["metadata"]["labels"]["app"] == it.name);
            if is_meant && count(&set["status"]["replicas"]) < count(&set["spec"]["replicas"]) {
                tries.push(self.prompt("ReplicaSet", set["metadata"]["name"].as_str().unwrap()));
            }
        }
        for workload in workloads.iter().filter(|it| !["Deployment", "Pod"].contains(&it.kind)) {
            if self.lacks_pods(workload) {
                tries.push(self.prompt(workload.kind, &workload.name));
                tries.extend(self.end_of_job_backoff(workload));
            }
        }
        // The scheduler can miss that an ephemeral volume's claim exists, and then tries again only after five minutes.
        for pod in self.watch.pods().iter().filter(|pod| pod.state.placement == Placement::Unschedulable) {
            let claim = format!("{}-scratch", pod.name);
            if self.api.try_get("PersistentVolumeClaim", self.namespace, &claim).is_ok() {
                tries.push(self.prompt("PersistentVolumeClaim", &claim));
            }
        }
        tries.into_iter().max()
    }

    pub fn lacks_pods(&self, workload: &Workload) -> bool {
        let active = self.active_pods(&workload.name).len();
        match workload.kind {
            "Pod" => false,
            "DaemonSet" => active < count(&self.get(workload)["status"]["desiredNumberScheduled"]),
            "Job" if active < workload.replicas => {
                let status = &self.get(workload)["status"];
                items(&status["conditions"]).is_empty() && count(&status["succeeded"]) == 0
            }
            _ => active < workload.replicas,
        }
    }

    /// A Job waits twice as long after each Pod that it loses.
    fn end_of_job_backoff(&self, workload: &Workload) -> Option<Instant> {
        let losses = self.watch.losses(&workload.name).filter(|_| workload.kind == "Job")?;
        Some(losses.latest + FIRST_JOB_BACKOFF * (1 << (losses.uids.len() - 1)) + QUIET)
    }
}
