//! The open nodes that gates would hold, and the gates that would hold every node that they match.

use policy_cluster::{Object, Snapshot};
use policy_core::model::{Effect, Taint};
use policy_core::settings::{Gate, Mode};
use serde::Serialize;
use serde_json::Value;

use super::typos::Vocabulary;
use super::{Harm, HarmKind, NodeReport};
use crate::{gates_in_marks, some_of};

/// A node that a gate does not hold now, and would hold.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClosedNode {
    pub node: String,
    pub gate: String,
    /// How many Pods run on the node.
    pub pods: usize,
}

pub(super) fn find(gates: &[Gate<'_>], nodes: &[NodeReport], snapshot: &Snapshot) -> (Vec<ClosedNode>, Vec<Harm>) {
    let (mut all_closed, mut harms, vocabulary) = (Vec::new(), Vec::new(), Vocabulary::of(snapshot));
    let blocks = |gate: &Gate<'_>| gate.cordon || gate.first_untolerated(&[]).is_some();
    for gate in gates.iter().filter(|gate| !gate.retired && blocks(gate)) {
        let matching: Vec<_> = nodes.iter().filter(|node| node.is_matched_by(0, gate)).collect();
        let held: Vec<_> = matching.iter().filter(|node| waits_for(node, gate).is_some()).collect();
        let closed: Vec<_> = held.iter().filter(|node| !is_held_already(node, gate, snapshot)).collect();
        // To hold a new node until its agent has started is what a startup gate is for.
        let is_in_service = |node: &NodeReport| {
            let has_workload = || running_on(node, snapshot).any(|pod| !pod.is_daemon_pod() && !pod.is_mirror_pod());
            gate.mode == Mode::Continuous
                || (has_workload() && gates_in_marks(&stored(node, snapshot)).next().is_none())
        };
        let typo = vocabulary.typo_in(&gate.ready_when);
        if held.len() == matching.len()
            && let Some(node) = closed.iter().find(|node| is_in_service(node))
        {
            harms.push(closes_all(gate, matching.len(), waits_for(node, gate).unwrap_or_default(), typo));
        } else if let Some(typo) = typo {
            let message = format!("Gate {} would hold every new node that it matches. {typo}", gate.name);
            harms.push(Harm::new(HarmKind::ClosesEveryNode, message));
        }
        if matching.is_empty() {
            harms.extend(opens_by_mistake(gate, &vocabulary, snapshot));
        }
        all_closed.extend(closed.iter().map(|node| ClosedNode {
            node: node.name.into(),
            gate: gate.name.to_owned(),
            pods: running_on(node, snapshot).count(),
        }));
    }
    (all_closed, harms)
}

fn closes_all(gate: &Gate<'_>, count: usize, lack: &str, typo: Option<String>) -> Harm {
    let evicting = gate.taints.iter().find(|taint| taint.effect == Some(Effect::NoExecute));
    let outcome = match evicting {
        Some(taint) => format!("put {taint} on every node that it matches, {count} in all, and so evict their Pods"),
        None => format!("close every node that it matches, {count} in all"),
    };
    let advice = typo.unwrap_or_else(|| "Check the gate's readyWhen, or start the gate's agent first.".to_owned());
    let message = format!("Gate {} would {outcome}. The nodes do not have {lack}. {advice}", gate.name);
    Harm { evicts: evicting.is_some(), ..Harm::new(HarmKind::ClosesEveryNode, message) }
}

/// A startup gate never holds such a node again, not even after the typo is corrected.
fn opens_by_mistake(gate: &Gate<'_>, vocabulary: &Vocabulary<'_>, snapshot: &Snapshot) -> Option<Harm> {
    let typo = vocabulary.typo_in_labels(&gate.matcher.labels)?;
    let is_held = |node: &&Object| gates_in_marks(&node.value()).any(|name| name == gate.name);
    let held = Vec::from_iter(snapshot.of_core_kind("Node").filter(is_held).map(|node| &node.identity.name));
    (!held.is_empty()).then(|| {
        let message = format!("Gate {} would match no node, and so release {}. {typo}", gate.name, some_of(&held));
        Harm::new(HarmKind::OpensHeldNodes, message)
    })
}

fn waits_for<'n>(node: &'n NodeReport, gate: &Gate<'_>) -> Option<&'n str> {
    node.held_by.iter().find(|wait| wait.gate == gate.name).map(|wait| wait.waits_for.as_str())
}

/// A hold that the gate takes over from a gate that goes, as in a rename, closes nothing. A new NoExecute taint counts
/// on any node.
fn is_held_already(node: &NodeReport, gate: &Gate<'_>, snapshot: &Snapshot) -> bool {
    let has = |taint: &Taint<'_>| node.before.taints().any(|it| taint.names(&it));
    if gate.taints.iter().any(|taint| taint.effect == Some(Effect::NoExecute) && !has(taint)) {
        return false;
    }
    let stored = stored(node, snapshot);
    gate.taints.iter().any(has)
        || gates_in_marks(&stored).any(|name| name == gate.name || node.held_by.iter().all(|wait| wait.gate != name))
}

fn stored(node: &NodeReport, snapshot: &Snapshot) -> Value {
    snapshot.find("Node", "", &node.name).map(Object::value).unwrap_or_default()
}

fn running_on<'s>(node: &NodeReport, snapshot: &'s Snapshot) -> impl Iterator<Item = &'s Object> {
    Vec::from_iter(snapshot.pods_on(node.name).filter(|pod| !pod.has_ended())).into_iter()
}
