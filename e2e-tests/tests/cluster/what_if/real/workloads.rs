//! Applies manifests, or scales or restarts a workload, and sees whether the rollouts end.

use e2e_tests::cluster::eventually;
use e2e_tests::cluster::kubelets::NEVER_READY;
use e2e_tests::items;
use serde_json::Value;

use super::rollouts::has_rolled_out;
use crate::what_if::generate::{Verb, Workload};
use crate::what_if::harm::{Harm, Harms};
use crate::what_if::stage::{Stage, count};

const WORKLOAD_KINDS: [&str; 5] = ["Deployment", "StatefulSet", "DaemonSet", "Job", "Pod"];

/// The workloads that exist and will be changed, as they are now.
pub fn originals(stage: &Stage) -> Vec<(Workload, Value)> {
    let changed = stage.blueprint.change.workloads.iter();
    let existing = changed.filter(|new| stage.blueprint.workloads.iter().any(|it| it.name == new.name));
    existing.map(|it| (it.clone(), stage.get(it))).collect()
}

pub fn change(stage: &Stage) {
    let change = &stage.blueprint.change;
    if change.verb == Verb::Apply {
        apply(stage, &change.manifests);
    } else {
        stage.kubectl(&change.command());
    }
    stage.expect_workloads(&change.workloads);
}

/// The workloads come last, as with Helm, and only when the objects before them are in force.
fn apply(stage: &Stage, manifests: &[Value]) {
    let run = |manifests: &[&Value]| {
        let command = format!("apply -f - -n {} --validate=false --openapi-patch=false", stage.namespace);
        let text: Vec<_> = manifests.iter().map(|it| kube_yaml::to_yaml(it)).collect();
        let result = stage.shared.plane.try_kubectl(&command, &text.join("---\n"));
        stage.watch.note(&format!("kubectl {command}: {result:?}"));
        // A quota or a LimitRange refuses a bare Pod at once.
        let is_refusal = |line: &str| ["(Forbidden)", "The Pod ", "Warning"].iter().any(|it| line.contains(it));
        assert!(result.as_ref().err().is_none_or(|error| error.lines().all(is_refusal)), "{result:?}");
    };
    let (workloads, others): (Vec<_>, Vec<_>) =
        manifests.iter().partition(|it| WORKLOAD_KINDS.iter().any(|kind| it["kind"] == *kind));
    if !others.is_empty() {
        run(&others);
        eventually("the quotas are in force", || {
            stage.api.list("ResourceQuota", stage.namespace, "").iter().all(|it| it["status"]["used"].is_object())
        });
        stage.shared.catch_up();
    }
    run(&workloads);
}

/// Adds the rollouts that do not end, and takes out the outages that were asked for or that any rollout would have.
pub fn judge(stage: &Stage, originals: &[(Workload, Value)], harms: &mut Harms) {
    for (workload, original) in originals {
        let object = stage.get(workload);
        if object["spec"]["template"] == original["spec"]["template"] {
            continue;
        }
        let is_alone = count(&original["spec"]["replicas"]) < 2;
        if object["spec"]["strategy"]["type"] == "Recreate" || is_alone || !has_rolled_out(original) {
            harms.remove(&(workload.name.clone(), Harm::Down));
        }
        if is_unfinished(stage, workload, &object) && !waits_only_for_readiness(stage, workload, &object) {
            harms.insert((workload.name.clone(), Harm::RolloutDoesNotEnd));
        }
    }
}

fn is_unfinished(stage: &Stage, workload: &Workload, object: &Value) -> bool {
    let status = |key: &str| count(&object["status"][key]);
    match workload.kind {
        "Deployment" => status("updatedReplicas") < status("replicas"),
        "DaemonSet" => status("updatedNumberScheduled") < status("currentNumberScheduled"),
        _ => {
            let ordinals = count(&object["spec"]["updateStrategy"]["rollingUpdate"]["partition"])..workload.replicas;
            let pods = stage.watch.pods();
            let is_ordered = object["spec"]["podManagementPolicy"] == "OrderedReady";
            let cannot_begin = is_ordered && status("readyReplicas") < status("replicas");
            ordinals.map(|ordinal| format!("{}-{ordinal}", workload.name)).any(|name| {
                pods.iter().find(|pod| pod.name == name).map_or(cannot_begin, |pod| {
                    pod.object["metadata"]["labels"]["controller-revision-hash"] != object["status"]["updateRevision"]
                })
            })
        }
    }
}

/// An ordered StatefulSet with an unready Pod does not even begin its rollout.
fn waits_only_for_readiness(stage: &Stage, workload: &Workload, object: &Value) -> bool {
    let spec = &object["spec"];
    let is_refused = items(&object["status"]["conditions"]).iter().any(|it| it["type"] == "ReplicaFailure");
    let waits_for_terminating = workload.kind != "Deployment" || spec["strategy"]["type"] == "Recreate";
    let is_held_up = stage
        .watch
        .pods()
        .iter()
        .filter(|pod| pod.app == workload.name)
        .any(|pod| if pod.state.is_terminating { waits_for_terminating } else { pod.node().is_none() });
    spec["template"]["metadata"]["labels"][NEVER_READY].is_string()
        && spec["podManagementPolicy"] != "OrderedReady"
        && !is_refused
        && !is_held_up
}
