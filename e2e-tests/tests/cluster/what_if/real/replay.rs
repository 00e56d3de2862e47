//! Makes a change in the order that `what-if` has named. The test only decides when each thing may happen: the real
//! scheduler, controllers and eviction API decide what happens.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use e2e_tests::cluster::kubelets::path_of;
use e2e_tests::cluster::pod_watch::{Placement, WatchedPod};
use e2e_tests::items;
use serde_json::{Value, json};

use super::{RealChange, Upgrade, daemon_sets, ties};
use crate::what_if::generate::Verb;
use crate::what_if::stage::{GATE, GATED_NAMESPACE, Stage, TURN_TO_CREATE};

const NOBODY: &str = "nobody";

pub fn in_order(change: &mut RealChange, steps: &[Value], asked: &[Arc<WatchedPod>]) {
    let (stage, steps) = (change.stage, with_real_surge_nodes(change.stage, steps));
    let mut replay = Replay { stage, pods: asked.iter().map(|pod| (pod.name.clone(), pod.clone())).collect() };
    replay.hold_everything(true);
    stage.blueprint.change.workloads.iter().for_each(|it| replay.settle_ties_in_rollout(&it.name, &steps));
    change.begin();
    stage.shared.catch_up();
    for (index, step) in steps.iter().enumerate() {
        let text = |key: &str| step[key].as_str().unwrap_or_default();
        stage.watch.note(&format!("step: {} {} {} {}", text("step"), text("pod"), text("node"), step["tiedNodes"]));
        match text("step") {
            "restart" => {
                if let Some(rollouts) = &mut change.rollouts {
                    replay.settle_ties_in_rollout(text("name"), &steps[index..]);
                    rollouts.restart(text("kind"), text("name"));
                }
            }
            "join" => change.upgrade.join(text("zone")),
            "cordon" => change.upgrade.cordon(text("node")),
            "reimage" => change.upgrade.reimage(text("node")),
            "remove" => change.upgrade.remove(text("node")),
            "schedule" if replay.is_better_left_gated(step) => {}
            _ if replay.take(step, steps.get(index + 1)) => {}
            _ => stage.watch.note("THE STEP DID NOT HAPPEN"),
        }
        if step["namespace"].is_null() {
            stage.shared.catch_up();
        }
    }
    replay.hold_everything(false);
}

/// The clusters share a control plane, so their surge nodes cannot have the names that `what-if` makes up.
fn with_real_surge_nodes(stage: &Stage, steps: &[Value]) -> Vec<Value> {
    let mut text = json!(steps).to_string();
    for (index, step) in steps.iter().filter(|it| it["step"] == "join").enumerate() {
        text = text.replace(step["node"].as_str().unwrap(), &Upgrade::surge_node(stage, index));
    }
    serde_json::from_str(&text).unwrap()
}

struct Replay<'a> {
    stage: &'a Stage<'a>,
    /// The Pod behind each name in the steps so far.
    pods: BTreeMap<String, Arc<WatchedPod>>,
}

impl Replay<'_> {
    fn hold_everything(&self, is_held: bool) {
        let stage = self.stage;
        stage.kubelets.script().is_paused = is_held;
        stage.kubelets.script().lingering.clear();
        daemon_sets::hold_rollouts(stage, is_held);
        self.let_create(is_held.then_some(NOBODY));
        let labels = json!({GATED_NAMESPACE: is_held.then_some("true")});
        stage.api.patch("Namespace", "", stage.namespace, &json!({"metadata": {"labels": labels}}));
        stage.shared.catch_up();
        if !is_held {
            stage.watch.note("the steps are over");
            stage.watch.pods().iter().for_each(|pod| self.open_gate(pod));
        }
    }

    /// Controllers race for what a quota has left, so they take turns where there is one. `None` lets all create Pods.
    fn let_create(&self, workload: Option<&str>) {
        let stage = self.stage;
        let gets_quota = stage.blueprint.change.manifests.iter().any(|it| it["kind"] == "ResourceQuota");
        if gets_quota || !stage.api.list("ResourceQuota", stage.namespace, "").is_empty() {
            let patch = json!({"metadata": {"labels": {TURN_TO_CREATE: workload}}});
            stage.api.patch("Namespace", "", stage.namespace, &patch);
        }
    }

    /// Among Pods that it ranks alike, a ReplicaSet deletes by their age as a power of two, and then by their UID. That
    /// is as good as chance, and a deletion cost takes its place.
    fn settle_ties_in_rollout(&self, workload: &str, steps: &[Value]) {
        let deletions = steps.iter().filter(|it| it["step"] == "delete" && it["name"] == workload);
        for (cost, pod) in (-100..).zip(deletions.filter_map(|it| self.pods.get(it["pod"].as_str()?))) {
            let annotations = json!({"controller.kubernetes.io/pod-deletion-cost": i32::to_string(&cost)});
            let _ = self.stage.api.send(
                "PATCH",
                &path_of(pod),
                &json!({"metadata": {"annotations": annotations}}).to_string(),
            );
        }
    }

    /// A Pod that finds no node cannot be gated again, and would not wait for its next turn. But a gate must not let a Pod
    /// of lower priority go first, which the scheduler never does.
    fn is_better_left_gated(&mut self, step: &Value) -> bool {
        let priority = |pod: &WatchedPod| pod.object["spec"]["priority"].as_i64();
        step["node"].is_null()
            && self.find(step).is_some_and(|pod| {
                self.stage.watch.pods().iter().all(|it| it.node().is_some() || priority(it) >= priority(&pod))
            })
    }

    /// Returns whether the step happened as the order says.
    fn take(&mut self, step: &Value, next: Option<&Value>) -> bool {
        let Some(pod) = self.find(step) else { return false };
        let (api, is_terminating) = (self.stage.api, |pod: &WatchedPod| pod.state.is_terminating);
        match step["step"].as_str().unwrap() {
            "evict" => self.evict(&pod) && self.wait_for(&pod, is_terminating),
            "delete" => {
                daemon_sets::roll(self.stage, &pod);
                self.wait_for(&pod, is_terminating)
            }
            "gone" => {
                let is_deleted = self.wait_for(&pod, is_terminating);
                self.as_kubelet(&pod, is_deleted, |pod| api.stop_pod(pod)) && self.wait_for(&pod, WatchedPod::has_ended)
            }
            "ready" => {
                let is_scheduled = self.wait_for(&pod, |pod| pod.node().is_some());
                self.as_kubelet(&pod, is_scheduled, |pod| api.start_pod(pod))
                    && self.wait_for(&pod, |pod| pod.state.phase == "Running")
            }
            "schedule" => self.schedule(&pod, step, next.is_some_and(|it| it["step"] == "delete")),
            other => panic!("unknown step {other}"),
        }
    }

    /// A name that is not known yet means a new Pod of the workload, which its controller may still have to create.
    fn find(&mut self, step: &Value) -> Option<Arc<WatchedPod>> {
        let name = step["pod"].as_str().unwrap();
        if !self.pods.contains_key(name) {
            let original = name.trim_end_matches('+');
            let is_meant = |pod: &WatchedPod| match step["kind"].as_str().unwrap() {
                "StatefulSet" => pod.name == original || original.contains('#'),
                "DaemonSet" => {
                    let gained = original.split_once('@').map(|(_, node)| node);
                    daemons_node(pod) == gained.or_else(|| daemons_node(self.pods.get(original)?))
                }
                _ => true,
            };
            let is_new = |pod: &WatchedPod| self.pods.values().all(|known| known.uid != pod.uid);
            let workloads = self.stage.workloads();
            let workload = workloads.iter().find(|it| step["name"] == it.name)?;
            let (mut found, mut polls) = (None, 0..);
            self.let_create(Some(&workload.name));
            self.stage.wait_unless_at_rest(Duration::ZERO, || {
                let candidates = self.stage.active_pods(&workload.name).into_iter();
                found = candidates.filter(|pod| is_new(pod) && is_meant(pod)).min_by_key(|pod| pod.since);
                // It is this workload's turn to take what a quota has left.
                if found.is_none() && polls.next().is_some_and(|it| it < 30 && it % 3 == 0) {
                    self.stage.prompt_controllers(std::slice::from_ref(workload));
                }
                found.is_some()
            });
            self.let_create(Some(NOBODY));
            self.pods.insert(name.to_owned(), found?);
        }
        self.pods.get(name).cloned()
    }

    /// Waits until the Pod meets the condition or is gone.
    fn wait_for(&self, pod: &WatchedPod, condition: impl Fn(&WatchedPod) -> bool) -> bool {
        self.stage
            .wait_unless_at_rest(Duration::ZERO, || self.stage.watch.get(&pod.uid).is_none_or(|it| condition(&it)))
    }

    /// A kubelet acts only if it has a reason to, and its node is alive.
    fn as_kubelet(&self, pod: &WatchedPod, has_reason: bool, act: impl FnOnce(&WatchedPod)) -> bool {
        let dead_nodes = self.stage.kubelets.script().dead_nodes.clone();
        if let Some(pod) = self.stage.watch.get(&pod.uid).filter(|it| has_reason && !it.is_on_any(&dead_nodes)) {
            act(&pod);
        }
        has_reason
    }

    /// After a taint or a node's deletion, Kubernetes removes the Pod by itself.
    fn evict(&self, pod: &WatchedPod) -> bool {
        let stage = self.stage;
        match stage.blueprint.change.verb {
            Verb::Drain | Verb::DrainToNewNodes | Verb::Upgrade => {
                // A budget learns of a Ready Pod a moment later.
                let is_granted = || stage.watch.get(&pod.uid).is_none() || stage.evict(pod);
                return stage.wait_unless_at_rest(Duration::ZERO, is_granted);
            }
            Verb::DrainWithoutEviction => stage.api.delete_pod(pod, 30),
            _ => {}
        }
        true
    }

    fn schedule(&self, pod: &WatchedPod, step: &Value, preempts: bool) -> bool {
        let (stage, wanted) = (self.stage, step["node"].as_str());
        let node = || match &stage.watch.get(&pod.uid)?.state.placement {
            Placement::On(node) | Placement::Nominated(node) => Some(node.clone()),
            _ => None,
        };
        ties::without(stage, items(&step["tiedNodes"]), pod, preempts, || {
            self.open_gate(pod);
            self.wait_for(pod, |pod| match &pod.state.placement {
                Placement::On(_) => true,
                Placement::Nominated(_) => preempts || wanted.is_none(),
                Placement::Unschedulable => wanted.is_none(),
                Placement::Gated | Placement::Untried => false,
            })
        });
        node().as_deref() == wanted
    }

    fn open_gate(&self, pod: &WatchedPod) {
        if pod.state.placement == Placement::Gated {
            let patch = json!({"spec": {"schedulingGates": [{"$patch": "delete", "name": GATE}]}});
            let _ = self.stage.api.send("PATCH", &path_of(pod), &patch.to_string());
        }
    }
}

/// The node that a DaemonSet's Pod is made for.
fn daemons_node(pod: &WatchedPod) -> Option<&str> {
    let required = &pod.object["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0].as_str()
}
