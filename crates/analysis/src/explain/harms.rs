//! The harm that a change of settings would do.

use std::collections::HashSet;

use policy_cluster::{Identity, Snapshot, Workload};
use serde::Serialize;

use super::{Difference, Remedy};
use crate::some_of;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum HarmKind {
    /// A workload loses the last node that it could use or that has room for it, or a guard refuses its Pods.
    NoNodes,
    Eviction,
    /// A gate holds every node that it matches, now or when they are replaced.
    ClosesEveryNode,
    /// A gate lets go of the nodes that it holds, because its `match` is misspelt.
    OpensHeldNodes,
    /// A gate keeps off the agent that it needs.
    AgentLockedOut,
    GatesWaitForEachOther,
}

#[derive(Debug, Serialize)]
pub struct Harm {
    pub kind: HarmKind,
    /// Whole sentences: the outcome, the cause, and what to do.
    pub message: String,
    /// The workload that is harmed, or that is kept off.
    pub workload: Option<Identity>,
    /// Whether Pods may be evicted.
    #[serde(skip)]
    pub evicts: bool,
}

impl Harm {
    pub fn new(kind: HarmKind, message: String) -> Self {
        Self { kind, message, workload: None, evicts: kind == HarmKind::Eviction }
    }

    pub(super) fn to(self, workload: &Identity) -> Self {
        Self { workload: Some(*workload), ..self }
    }
}

/// `done` are the remedies that the change itself carries out.
pub(super) fn to_workloads(
    differences: &[Difference],
    done: &[Remedy],
    is_uninstall: bool,
    snapshot: &Snapshot,
) -> Vec<Harm> {
    let way_out = if is_uninstall {
        "First give the workload's own manifest what the rules add to it."
    } else {
        "Exclude the workload from the change, or add a rule that lets the workload use a node."
    };
    let mut harms = Vec::new();
    for difference in differences {
        let Difference { identity, loses, evicted, eviction_causes, .. } = difference;
        let mut add = |kind, message| harms.push(Harm::new(kind, message).to(identity));
        let name = difference.template.as_ref().map_or(identity.to_string(), |path| format!("{identity} {path}"));
        match &difference.rejected {
            _ if !needs_another_node(identity, snapshot) => {}
            Some(reason) => add(HarmKind::NoNodes, format!("The next Pod of {name} would be refused: {reason}")),
            None if difference.has_no_nodes => add(
                HarmKind::NoNodes,
                format!(
                    "{name} would have no node left for its next Pod. It can use only {} now. {way_out}",
                    some_of(&loses.names())
                ),
            ),
            None => {
                difference.no_room.iter().for_each(|sentence| add(HarmKind::NoNodes, format!("{name}: {sentence}")))
            }
        }
        if !evicted.is_empty() {
            let causes = eviction_causes.join(", and ");
            add(HarmKind::Eviction, format!("{identity} would have {} evicted, by {causes}.", some_of(evicted)));
        }
        if identity.kind == "DaemonSet" && done.contains(&Remedy::Restart(*identity)) {
            let lost = pods_on_lost_nodes(difference, snapshot);
            if !lost.is_empty() {
                let message = format!(
                    "The restart of {identity} would delete {}, and the DaemonSet could no longer run on the same nodes.",
                    some_of(&lost)
                );
                add(HarmKind::Eviction, message);
            }
        }
    }
    harms
}

/// False for a Pod without a controller that has a node, and for a Job that has finished.
fn needs_another_node(workload: &Identity, snapshot: &Snapshot) -> bool {
    snapshot.get(workload).is_none_or(|object| {
        let has_finished = || object.get::<Workload>().is_some_and(|it| it.has_finished());
        object.node_name().is_none() && !object.has_ended() && !(workload.kind == "Job" && has_finished())
    })
}

fn pods_on_lost_nodes<'s>(difference: &Difference, snapshot: &'s Snapshot) -> Vec<&'s str> {
    let evicted: HashSet<_> = difference.evicted.iter().map(String::as_str).collect();
    let pods = difference.loses.iter().flat_map(|node| snapshot.pods_on(node.name));
    let own = pods.filter(|pod| pod.controller.is_some_and(|owner| owner.identity == difference.identity));
    own.filter(|pod| !pod.has_ended() && !evicted.contains(&*pod.identity.name))
        .map(|pod| &*pod.identity.name)
        .collect()
}
