//! Signs that a gate is misspelt, and the harm that it would do.

use policy_analysis::{NodeVocabulary, Object, Snapshot, with_gate_states};
use policy_core::Settings;
use policy_core::model::{Effect, Taint};
use policy_core::nodes::GateState;
use policy_core::settings::{Gate, Mode, NodeMatch};
use serde_json::Value;

use crate::cluster::items;

/// Returns a warning for each label and condition that a gate names, but that no node has.
pub fn unknown_names(settings: &Settings<'_>, snapshot: &Snapshot) -> Vec<String> {
    let gates = || settings.nodes.gates.iter().filter(|gate| !gate.retired);
    let nodes: Vec<_> =
        snapshot.of_core_kind("Node").take_while(|_| gates().next().is_some()).map(Object::value).collect();
    if nodes.is_empty() {
        return Vec::new();
    }
    let known = NodeVocabulary::of(&nodes);
    let unknown_in = |part: &NodeMatch<'_>| {
        let labels = part.labels.0.iter().filter_map(|wanted| known.unknown_label(wanted));
        labels
            .chain(part.conditions.0.iter().filter_map(|wanted| known.unknown_condition(wanted.key)))
            .collect::<Vec<_>>()
    };
    let mut warnings = Vec::new();
    for gate in gates() {
        let parts = gate.ready_when.parts().map(|part| ("readyWhen", &part.node));
        for (key, part) in [("match", &gate.matcher)].into_iter().chain(parts) {
            warnings
                .extend(unknown_in(part).iter().map(|cause| format!("Check the {key} of gate {}. {cause}", gate.name)));
        }
    }
    warnings
}

/// Returns a warning for each gate that would leave a NoExecute taint on every node that it matches.
pub fn evictions_everywhere(settings: &Settings<'_>, snapshot: &Snapshot) -> Vec<String> {
    let gates = settings.nodes.gates.iter().filter(|gate| !gate.retired);
    gates.filter_map(|gate| eviction_warning(gate, settings, snapshot)).collect()
}

fn eviction_warning(gate: &Gate<'_>, settings: &Settings<'_>, snapshot: &Snapshot) -> Option<String> {
    let taint = gate.taints.iter().find(|taint| taint.effect == Some(Effect::NoExecute))?;
    if let Some(permission) = snapshot.missing_rights.get("Node") {
        return (gate.mode == Mode::Continuous).then(|| {
            format!(
                "Gate {} evicts Pods with the taint {taint}, possibly from every node. This could not be checked, \
                 because you do not have permission to {permission}.",
                gate.name
            )
        });
    }
    let (mut matching, mut unmet, mut gains_taint) = (0, String::new(), false);
    for node in snapshot.of_core_kind("Node") {
        let if_matching = with_gate_states(snapshot, &[settings], node, |gates| {
            gates.iter().find(|state| state.gate.name == gate.name && state.matches).map(reason_for_hold)
        });
        let Some(reason) = if_matching else { continue };
        // One matching node that the gate would not hold is enough to rule out the warning.
        unmet = reason?;
        matching += 1;
        gains_taint |= !has_taint(&node.value(), taint);
    }
    gains_taint.then(|| {
        format!(
            "Gate {} would put {taint} on every node that it matches, {matching} in all, and so evict their \
             Pods. The nodes do not have {unmet}. `apply` refuses this unless you pass --force.",
            gate.name
        )
    })
}

/// Returns what a matching node lacks, if the gate would hold it. A startup gate holds only nodes that it already
/// holds.
fn reason_for_hold(state: &GateState<'_>) -> Option<String> {
    let can_hold = state.gate.mode == Mode::Continuous || (state.is_marked && !state.has_timed_out);
    state.unmet.as_ref().filter(|_| can_hold).map(ToString::to_string)
}

fn has_taint(node: &Value, taint: &Taint<'_>) -> bool {
    items(&node["spec"]["taints"]).iter().any(|it| it["key"] == taint.key && it["effect"] == Effect::NoExecute.as_str())
}
