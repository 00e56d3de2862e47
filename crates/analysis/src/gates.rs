//! Which gates hold a node, and what each gate waits for.

use std::collections::BTreeSet;

use policy_cluster::{Name, Node, Object, Snapshot};
use policy_core::model::held_by::{self, Entry, Fact};
use policy_core::model::marks;
use policy_core::nodes::{self, GateState};
use policy_core::settings::Gate;
use policy_core::{Arena, Json, Request, Settings};
use serde::Serialize;
use serde_json::Value;

use crate::Surroundings;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Wait {
    pub gate: String,
    pub waits_for: String,
}

/// Lists the gates of `settings` that hold the node now, and what each waits for.
pub fn waits_of(snapshot: &Snapshot, settings: &[&Settings<'_>], node: &Object) -> Vec<Wait> {
    with_gate_states(snapshot, settings, node, |gates| {
        holders(&node.value(), gates).into_iter().map(|name| wait(name, gates)).collect()
    })
}

/// Calls `read` with the current state of every gate of `settings` on the node.
pub fn with_gate_states<T>(
    snapshot: &Snapshot,
    settings: &[&Settings<'_>],
    node: &Object,
    read: impl FnOnce(&[GateState<'_>]) -> T,
) -> T {
    let (arena, surroundings) = (Arena::new(), Surroundings::of(snapshot, node));
    let json = node.json();
    let request = Json::parse(&json, &arena).map(|json| Request::empty_update("", "Node", "", json));
    let inspections =
        settings.iter().filter_map(|it| nodes::inspect(request.as_ref().ok()?, &it.nodes, &surroundings).ok());
    read(&inspections.flat_map(|inspection| inspection.gates).collect::<Vec<_>>())
}

/// What each installation has recorded of its holds on the node, with the installation's name.
pub fn recorded_holds(node: &Value) -> impl Iterator<Item = (&str, Entry<'_>)> {
    let annotations = node["metadata"]["annotations"].as_object().into_iter().flatten();
    let records = annotations.filter_map(|(key, mark)| Some((key.strip_prefix(marks::HELD_BY)?, mark.as_str())));
    let entries = records.flat_map(|(name, mark)| held_by::entries(mark).map(move |entry| (name, entry)));
    entries.filter(|(_, entry)| entry.fact != Fact::Open)
}

/// The gates that the node's marks name as holding it. A name can come more than once.
pub fn gates_in_marks(node: &Value) -> impl Iterator<Item = &str> {
    let names_in = |mark| marks::names_in(node["metadata"]["annotations"][mark].as_str());
    let recorded = recorded_holds(node).map(|(_, entry)| entry.gate);
    [marks::WAITING_FOR, marks::CORDONED_BY].into_iter().flat_map(names_in).chain(recorded)
}

pub(crate) fn holders<'n>(node: &'n Value, gates: &[GateState<'n>]) -> Vec<&'n str> {
    let marked = marks::names_in(node["metadata"]["annotations"][marks::WAITING_FOR].as_str());
    let adopting = gates.iter().filter(|state| state.matches && has_unmarked_taint(state)).map(|state| state.gate.name);
    let mut seen = BTreeSet::new();
    marked.chain(adopting).filter(|name| seen.insert(*name)).collect()
}

pub(crate) fn wait(name: &str, gates: &[GateState<'_>]) -> Wait {
    let waits_for = match gates.iter().find(|state| state.gate.name == name) {
        None => "a gate that is not in these settings".to_owned(),
        Some(state) if has_unmarked_taint(state) && !state.adopts => {
            "the gate to have adopt: true, because the node already had the gate's taint, which may belong to its \
             pool"
                .to_owned()
        }
        Some(GateState { unmet: Some(unmet), has_timed_out: false, matches: true, .. }) => unmet.to_string(),
        Some(_) => "the next update of the node".to_owned(),
    };
    Wait { gate: name.to_owned(), waits_for }
}

pub(crate) fn has_unmarked_taint(state: &GateState<'_>) -> bool {
    state.taint.is_some() && !state.is_marked
}

/// A gate that the node's marks name, and that none of `settings` has.
pub(crate) fn unknown_gate(node: &Node, settings: &[&Settings<'_>]) -> Option<Name> {
    let gates = || settings.iter().flat_map(|it| &it.nodes.gates);
    node.waiting_for.iter().copied().find(|name| gates().all(|gate| *name != gate.name))
}

pub(crate) fn without_taints_of(gates: &[Gate<'_>], node: &Node) -> Node {
    let mut node = node.clone();
    node.taints.retain(|taint| !gates.iter().flat_map(|gate| &gate.taints).any(|own| own.names(&taint.as_taint())));
    node
}
