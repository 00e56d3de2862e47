//! Makes a NoSchedule taint take effect, with the next rollout of each workload.

use std::time::Duration;

use e2e_tests::cluster::eventually;
use e2e_tests::cluster::kubelets::NEVER_READY;
use e2e_tests::cluster::pod_watch::Placement;
use e2e_tests::merged;
use serde_json::{Value, json};

use crate::what_if::generate::{NEW_TAINT, Workload};
use crate::what_if::harm::{Harm, Harms};
use crate::what_if::stage::{Stage, count};

pub struct Rollouts<'a> {
    stage: &'a Stage<'a>,
    /// The healthy Deployments that need a surge Pod to roll, and had room for one before the taint.
    could_surge: Vec<&'a Workload>,
    /// The workloads with a Pod on a tainted node that does not tolerate the taint.
    chosen: Vec<&'a Workload>,
    /// The workloads to restart that had all their Pods, up to date and Ready. The others could not finish a rollout anyway.
    healthy: Vec<&'a Workload>,
    restarted: Vec<String>,
}

impl<'a> Rollouts<'a> {
    pub fn prepare(stage: &'a Stage) -> Self {
        let deployments =
            stage.blueprint.workloads.iter().filter(|it| needs_surge(it) && has_rolled_out(&stage.get(it)));
        let could_surge = deployments.filter(|it| has_room_to_surge(stage, it)).collect();
        stage.wait_for_rest();
        Self { stage, could_surge, chosen: Vec::new(), healthy: Vec::new(), restarted: Vec::new() }
    }

    /// Decides which workloads to restart. This comes just before the taint.
    pub fn choose(&mut self) {
        let stage = self.stage;
        let has_to_move = |workload: &&Workload| {
            let mut pods = stage.active_pods(&workload.name).into_iter();
            pods.any(|pod| {
                pod.is_on_any(&stage.blueprint.change.nodes) && pod.toleration(NEW_TAINT, "NoSchedule").is_none()
            })
        };
        let with_rollouts = stage.blueprint.workloads.iter().filter(|it| !["Job", "Pod"].contains(&it.kind));
        self.chosen = with_rollouts.filter(has_to_move).collect();
        self.healthy = self.chosen.iter().copied().filter(|it| has_rolled_out(&stage.get(it))).collect();
    }

    pub fn restart(&mut self, kind: &str, name: &str) {
        self.stage.kubectl(&format!("rollout restart {kind}/{name} -n {}", self.stage.namespace));
        self.restarted.push(name.to_owned());
    }

    fn restart_once(&mut self, workload: &Workload) {
        if !self.restarted.contains(&workload.name) {
            self.restart(workload.kind, &workload.name);
            self.stage.wait_for_rest();
        }
    }

    /// Restarts the chosen workloads that are left, and then each Deployment that has lost the room to surge.
    pub fn restart_the_rest(&mut self) {
        let stage = self.stage;
        for workload in self.chosen.clone() {
            self.restart_once(workload);
        }
        for workload in self.could_surge.clone() {
            let has_rolled = self.chosen.iter().any(|it| it.name == workload.name);
            if !has_rolled && (self.restarted.contains(&workload.name) || !has_room_to_surge(stage, workload)) {
                // Only the rollout shows whether preemption makes room.
                self.healthy.push(workload);
                self.restart_once(workload);
            }
        }
        stage.wait_for_rest();
    }

    /// Adds the harm that only a rollout shows, and takes out what any rollout would do.
    pub fn judge(&self, harms: &mut Harms) {
        let stage = self.stage;
        for workload in &self.chosen {
            let is_healthy = self.healthy.iter().any(|it| it.name == workload.name);
            if workload.object["spec"]["strategy"]["type"] == "Recreate" || !is_healthy {
                harms.remove(&(workload.name.clone(), Harm::Down));
            }
        }
        // A DaemonSet whose rollout has stalled keeps its Pod on a node that would not get one again.
        let stranded = self.chosen.iter().filter(|it| count(&stage.get(it)["status"]["numberMisscheduled"]) > 0);
        harms.extend(stranded.map(|it| (it.name.clone(), Harm::MissesNodes)));
        let stalled = self.healthy.iter().filter(|it| !has_rolled_out(&stage.get(it)));
        harms.extend(stalled.map(|it| (it.name.clone(), Harm::RolloutDoesNotEnd)));
    }
}

/// Whether this is a Deployment whose `maxUnavailable` comes to 0. The default is a quarter, rounded down.
fn needs_surge(workload: &Workload) -> bool {
    let strategy = &workload.object["spec"]["strategy"];
    let max_unavailable = strategy["rollingUpdate"]["maxUnavailable"].as_u64();
    workload.kind == "Deployment"
        && strategy["type"] != "Recreate"
        && max_unavailable.map_or(workload.replicas < 4, |number| number == 0)
}

pub fn has_rolled_out(object: &Value) -> bool {
    let (spec, status) = (&object["spec"], |key: &str| count(&object["status"][key]));
    let wanted = count(&spec["replicas"]);
    match object["kind"].as_str().unwrap() {
        "Deployment" => ["replicas", "updatedReplicas", "readyReplicas"].map(status) == [wanted; 3],
        "StatefulSet" => {
            let partition = count(&spec["updateStrategy"]["rollingUpdate"]["partition"]);
            status("readyReplicas") == wanted && status("updatedReplicas") + partition >= wanted
        }
        _ => ["updatedNumberScheduled", "numberReady"].map(status) == [status("desiredNumberScheduled"); 2],
    }
}

/// Tries one extra Pod from the template. It has the lowest priority, so that it preempts nothing, and is never Ready.
fn has_room_to_surge(stage: &Stage, workload: &Workload) -> bool {
    let metadata = json!({"generateName": format!("{}-extra-", workload.name), "namespace": stage.namespace, "finalizers": null, "labels": {NEVER_READY: "true"}});
    let own = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"priorityClassName": "lowest"}});
    let Ok(created) = stage.api.try_create(&merged(workload.object["spec"]["template"].clone(), &own), "") else {
        return false;
    };
    let find = || stage.watch.get(created["metadata"]["uid"].as_str().unwrap());
    eventually("the extra Pod is seen", || find().is_some());
    let is_scheduled = || find().is_some_and(|pod| matches!(pod.state.placement, Placement::On(_)));
    let has_room = stage.wait_unless_at_rest(Duration::ZERO, is_scheduled);
    find().iter().for_each(|pod| stage.api.delete_pod(pod, 0));
    stage.shared.catch_up();
    has_room
}
