//! Compares a cluster before and after a change, and says what harm was done.

use std::collections::BTreeSet;

use super::generate::{Verb, Workload};
use super::stage::{Stage, count};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    FewerPods,
    NewPendingPod,
    MissesNodes,
    StaysTerminating,
    Down,
    BlocksDrain,
    RolloutDoesNotEnd,
}

/// Each harm, with the name of its workload.
pub type Harms = BTreeSet<(String, Harm)>;

/// The Pods of one workload, in a cluster at rest.
#[derive(Default)]
pub struct Census {
    /// The node of each scheduled Pod. In an outage, only the live nodes count.
    pub nodes: Vec<String>,
    pub pending: usize,
    wanted: usize,
    /// The Pods that its controller wants, and has not created.
    missing: usize,
    /// The UIDs of its Pods that are Terminating.
    pub terminating: BTreeSet<String>,
    pub has_ready_pod: bool,
}

impl Census {
    /// One for each workload of the stage.
    pub fn take(stage: &Stage) -> Vec<Self> {
        let is_outage = stage.blueprint.change.verb == Verb::Lose;
        let dead_nodes = if is_outage { stage.kubelets.script().dead_nodes.clone() } else { Vec::new() };
        let of = |workload: &Workload| {
            let pods = stage.active_pods(&workload.name);
            let mut nodes: Vec<_> = pods.iter().filter_map(|pod| pod.node().map(str::to_owned)).collect();
            let pending = pods.len() - nodes.len();
            nodes.retain(|node| !dead_nodes.contains(node));
            nodes.sort();
            let daemon_set = (workload.kind == "DaemonSet").then(|| stage.get(workload));
            let wanted = daemon_set.map_or(workload.replicas, |it| count(&it["status"]["desiredNumberScheduled"]));
            let all = stage.watch.pods().into_iter();
            let terminating = all.filter(|pod| pod.app == workload.name && pod.state.is_terminating);
            let terminating = terminating.filter(|pod| !pod.is_on_any(&dead_nodes));
            Self {
                pending,
                wanted,
                missing: wanted.saturating_sub(pods.len()),
                terminating: terminating.map(|pod| pod.uid.clone()).collect(),
                nodes,
                has_ready_pod: pods.iter().any(|pod| pod.state.is_ready),
            }
        };
        stage.workloads().iter().map(of).collect()
    }

    fn lacking(&self) -> usize {
        self.wanted.saturating_sub(self.nodes.len())
    }
}

/// The harm that the Pods show. `before` is what the cluster would be without the change.
pub fn harm_since(stage: &Stage, before: &[Census]) -> Harms {
    let (change, outages) = (&stage.blueprint.change, stage.watch.take_outages());
    let is_deleted = |node: &String| [Verb::Delete, Verb::Lose].contains(&change.verb) && change.nodes.contains(node);
    let mut harms = Harms::new();
    let of_new_workload = Census::default();
    let before = before.iter().chain(std::iter::repeat(&of_new_workload));
    for ((workload, before), after) in stage.workloads().iter().zip(before).zip(Census::take(stage)) {
        let Workload { kind, name, replicas, .. } = workload;
        let (is_daemon, serves) = (*kind == "DaemonSet", ["Deployment", "StatefulSet"].contains(kind));
        let has_left_a_node = before.nodes.iter().any(|node| !is_deleted(node) && !after.nodes.contains(node));
        let is_changed = change.workloads.iter().any(|it| it.name == *name);
        let found = [
            (Harm::FewerPods, !is_daemon && after.nodes.len() < before.nodes.len().min(after.wanted)),
            (Harm::FewerPods, is_changed && after.lacking() > before.lacking()),
            // A Pod that was missing and is now Pending is no worse off.
            (Harm::NewPendingPod, after.pending > before.pending + before.missing),
            (Harm::MissesNodes, is_daemon && has_left_a_node),
            // If a changed workload waits for such a Pod, it lacks Pods or its rollout does not end.
            (Harm::StaysTerminating, !is_changed && !after.terminating.is_subset(&before.terminating)),
            (Harm::Down, serves && *replicas > 1 && before.has_ready_pod && outages.contains(name)),
        ];
        harms.extend(found.into_iter().filter(|(_, is_found)| *is_found).map(|(harm, _)| (name.clone(), harm)));
    }
    harms
}
