//! Decides when nothing more will happen in a cluster.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use e2e_tests::cluster::kubelets::path_of;
use e2e_tests::cluster::pod_watch::{Placement, WatchedPod};
use e2e_tests::items;
use serde_json::json;

use super::{Stage, count};
use crate::what_if::generate::{NEW_TAINT, Workload};

/// The Job controller collects changes for a second before it acts.
const QUIET: Duration = Duration::from_millis(1500);
/// The scheduler checks once a second whether a Pod's volumes are bound, and shows nothing meanwhile.
const QUIET_WITH_PENDING_PODS: Duration = Duration::from_secs(3);
const FIRST_JOB_BACKOFF: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(400);

/// What makes the control plane remove Pods by itself.
#[derive(Default)]
pub(super) struct Departures {
    /// Each node with a NoExecute taint, and the taint's key.
    taints: Vec<(String, &'static str)>,
    deleted_nodes: Vec<String>,
    /// The UIDs of the Pods that existed when the last taint was added.
    older_pods: BTreeSet<String>,
    looping: BTreeSet<String>,
}

impl Stage<'_> {
    pub fn expect_evictions(&self, nodes: &[String], taint: &'static str) {
        let mut departures = self.departures.lock().unwrap();
        departures.taints.extend(nodes.iter().map(|node| (node.clone(), taint)));
        departures.older_pods = self.watch.pods().iter().map(|pod| pod.uid.clone()).collect();
    }

    pub fn expect_garbage_collection(&self, nodes: &[String]) {
        self.departures.lock().unwrap().deleted_nodes.extend_from_slice(nodes);
        self.kubelets.script().dead_nodes.extend_from_slice(nodes);
    }

    /// The workloads with a replacement that went to a node from which the new taint would evict it again.
    pub fn looping_workloads(&self) -> BTreeSet<String> {
        self.departures.lock().unwrap().looping.clone()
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
            let last_change = self.watch.last_change();
            if !self.is_still_since(since.max(last_change), Duration::ZERO) {
                continue;
            }
            if prompted != Some(last_change) {
                prompted = Some(last_change);
                since = self.prompt_controllers().unwrap_or(since);
            } else if self.is_still_since(since.max(last_change), extra) {
                return false;
            }
        }
        true
    }

    fn is_still_since(&self, moment: Instant, extra: Duration) -> bool {
        let pods = self.watch.pods();
        let quiet = if pods.iter().all(|pod| pod.node().is_some()) { QUIET } else { QUIET_WITH_PENDING_PODS };
        Instant::now() > moment + quiet.max(extra)
            && self.shared.has_caught_up_with(moment)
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

    /// A replacement that tolerates the new taint for some seconds can return to its node for ever. This records the
    /// loop, and lets the Pod stay.
    fn end_eviction_loops(&self) {
        let mut departures = self.departures.lock().unwrap();
        for pod in self.watch.pods().iter().filter(|pod| pod.is_active()) {
            let is_tainted = departures.taints.iter().any(|(node, key)| *key == NEW_TAINT && pod.node() == Some(node));
            let is_brief = pod.toleration(NEW_TAINT, "NoExecute").is_some_and(|it| it["tolerationSeconds"].is_number());
            if is_tainted && is_brief && !departures.older_pods.contains(&pod.uid) {
                departures.looping.insert(pod.app.clone());
                // The generator puts a workload's own toleration first.
                let patch = json!([{"op": "remove", "path": "/spec/tolerations/0/tolerationSeconds"}]).to_string();
                let _ = self.api.send_as("application/json-patch+json", "PATCH", &path_of(pod), &patch);
            }
        }
    }

    /// A controller whose Pod was refused waits ever longer before it tries again, and a write to its object ends that
    /// wait. If a workload lacks Pods, this returns the time by which its controller will have tried.
    fn prompt_controllers(&self) -> Option<Instant> {
        let prompt = |kind: &str, name: &str| {
            let patch = json!({"metadata": {"annotations": {"example.com/prompt": fastrand::u32(..).to_string()}}});
            self.api.patch(kind, self.namespace, name, &patch);
            Instant::now()
        };
        let mut tries = Vec::new();
        for set in self.api.list("ReplicaSet", self.namespace, "") {
            if count(&set["status"]["replicas"]) < count(&set["spec"]["replicas"]) {
                tries.push(prompt("ReplicaSet", set["metadata"]["name"].as_str().unwrap()));
            }
        }
        for workload in self.blueprint.workloads.iter().filter(|it| !["Deployment", "Pod"].contains(&it.kind)) {
            if self.lacks_pods(workload) {
                tries.push(prompt(workload.kind, &workload.name));
                tries.extend(self.end_of_job_backoff(workload));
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
