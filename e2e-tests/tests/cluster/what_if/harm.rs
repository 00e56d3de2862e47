//! Compares a cluster before and after a change, and says what harm was done.

use std::collections::BTreeSet;

use super::generate::{Verb, Workload};
use super::stage::{Stage, count};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    FewerPods,
    NewPendingPod,
    MissesNodes,
    EvictedAgainAndAgain,
    Down,
    BlocksDrain,
    RolloutDoesNotEnd,
    NoRoomToSurge,
}

/// Each harm, with the name of its workload.
pub type Harms = BTreeSet<(String, Harm)>;

/// The Pods of one workload, in a cluster at rest.
pub struct Census {
    /// The node of each scheduled Pod.
    pub nodes: Vec<String>,
    pub pending: usize,
    pub has_ready_pod: bool,
    /// How many Pods of a DaemonSet run on a node that would not get one now.
    misscheduled: usize,
}

impl Census {
    /// One for each workload of the blueprint.
    pub fn take(stage: &Stage) -> Vec<Self> {
        let of = |workload: &Workload| {
            let pods = stage.active_pods(&workload.name);
            let mut nodes: Vec<_> = pods.iter().filter_map(|pod| pod.node().map(str::to_owned)).collect();
            nodes.sort();
            let daemon_set = (workload.kind == "DaemonSet").then(|| stage.get(workload));
            Self {
                pending: pods.len() - nodes.len(),
                nodes,
                has_ready_pod: pods.iter().any(|pod| pod.state.is_ready),
                misscheduled: daemon_set.map_or(0, |it| count(&it["status"]["numberMisscheduled"])),
            }
        };
        stage.blueprint.workloads.iter().map(of).collect()
    }
}

/// The harm that the Pods show. `before` is what the cluster would be without the change.
pub fn harm_since(stage: &Stage, before: &[Census]) -> Harms {
    let (change, outages, looping) = (&stage.blueprint.change, stage.watch.take_outages(), stage.looping_workloads());
    let is_deleted = |node: &String| change.verb == Verb::Delete && change.nodes.contains(node);
    let mut harms = Harms::new();
    for ((workload, before), after) in stage.blueprint.workloads.iter().zip(before).zip(Census::take(stage)) {
        let Workload { kind, name, replicas, .. } = workload;
        let (is_daemon, serves) = (*kind == "DaemonSet", ["Deployment", "StatefulSet"].contains(kind));
        let has_left_a_node = before.nodes.iter().any(|node| !is_deleted(node) && !after.nodes.contains(node));
        let found = [
            (Harm::FewerPods, !is_daemon && after.nodes.len() < before.nodes.len()),
            (Harm::NewPendingPod, after.pending > before.pending),
            (Harm::MissesNodes, is_daemon && (has_left_a_node || after.misscheduled > before.misscheduled)),
            (Harm::EvictedAgainAndAgain, is_daemon && looping.contains(name)),
            (Harm::Down, serves && *replicas > 1 && before.has_ready_pod && outages.contains(name)),
        ];
        harms.extend(found.into_iter().filter(|(_, is_found)| *is_found).map(|(harm, _)| (name.clone(), harm)));
    }
    harms
}
