//! Runs `kubectl drain`, and sees whether it ends.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use e2e_tests::cluster::pod_watch::WatchedPod;
use e2e_tests::cluster::{Process, eventually};

use crate::what_if::stage::Stage;

/// kubectl repeats a refused eviction every five seconds. A drain that moves no Pod for this long will never end.
const TWO_RETRIES: Duration = Duration::from_secs(12);

pub fn pods_to_drain(stage: &Stage, nodes: &[String]) -> Vec<Arc<WatchedPod>> {
    let is_daemon = |pod: &WatchedPod| pod.object["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet";
    let mut pods = stage.watch.pods();
    // kubectl deletes a DaemonSet's Pod only if the Pod has ended.
    pods.retain(|pod| pod.is_on_any(nodes) && (!is_daemon(pod) || pod.has_ended()));
    pods
}

/// Returns the Pods that block the drain. If it has begun step by step, kubectl only takes over what is left of `pods`.
pub fn run(stage: &Stage, pods: &[Arc<WatchedPod>], has_begun: bool) -> Vec<Arc<WatchedPod>> {
    let (change, left) = (&stage.blueprint.change, || pods.iter().filter(|pod| stage.watch.get(&pod.uid).is_some()));
    if has_begun && stage.wait_unless_at_rest(Duration::ZERO, || left().next().is_none()) {
        return Vec::new();
    }
    stage.watch.note(&format!("kubectl {}", change.command()));
    let mut command = stage.shared.plane.command("kubectl");
    command.args(change.command().split(' ')).stdout(Stdio::null()).stderr(Stdio::null());
    let mut kubectl = Process(command.spawn().unwrap());
    eventually("kubectl has cordoned the nodes", || {
        change.nodes.iter().all(|node| stage.api.node(node)["spec"]["unschedulable"] == true)
    });
    stage.kubelets.script().lingering.clear();
    stage.wait_unless_at_rest(TWO_RETRIES, || kubectl.0.try_wait().unwrap().is_some());
    let status = kubectl.0.try_wait().unwrap();
    stage.watch.note(&format!("the drain's exit status is {:?}", status.and_then(|it| it.code())));
    if status.is_some_and(|it| it.success()) {
        return Vec::new();
    }
    // kubectl drains one node after the other, so the first node with a Pod left is where it stopped.
    let blocked = left().filter_map(|pod| pod.node()).min();
    let culprits = if blocked.is_some() {
        left().filter(|pod| pod.node() == blocked).cloned().collect()
    } else {
        pods_to_drain(stage, &change.nodes)
    };
    assert!(!culprits.is_empty(), "the drain of {} failed with no Pod left", stage.namespace);
    culprits
}
