//! A DaemonSet's rollout takes its nodes in a random order. To replay one order, the test deletes the Pods itself.

use e2e_tests::cluster::pod_watch::WatchedPod;
use serde_json::json;

use crate::what_if::generate::Workload;
use crate::what_if::stage::Stage;

pub fn hold_rollouts(stage: &Stage, is_held: bool) {
    let strategy = if is_held { "OnDelete" } else { "RollingUpdate" };
    for workload in changed(stage) {
        let patch = json!({"spec": {"updateStrategy": {"type": strategy}}});
        stage.api.patch("DaemonSet", stage.namespace, &workload.name, &patch);
    }
}

/// Deletes the Pod if its rollout is held, and the controller could choose it now. At most one Pod may be unavailable.
pub fn roll(stage: &Stage, pod: &WatchedPod) {
    let Some(workload) = changed(stage).find(|it| it.name == pod.app) else { return };
    stage.shared.catch_up();
    let is_available = stage.watch.get(&pod.uid).is_some_and(|it| it.state.is_ready);
    if !is_available || stage.get(workload)["status"]["numberUnavailable"].is_null() {
        stage.api.delete_pod(pod, 30);
    }
}

fn changed<'a>(stage: &Stage<'a>) -> impl Iterator<Item = &'a Workload> {
    let blueprint = stage.blueprint;
    let is_changed = |old: &&Workload| blueprint.change.workloads.iter().any(|it| it.name == old.name);
    blueprint.workloads.iter().filter(|it| it.kind == "DaemonSet").filter(is_changed)
}
