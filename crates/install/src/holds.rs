//! What a node should look like once a gate has been dropped or changed. `core` works out each change.

use std::collections::BTreeSet;

use policy_core::model::{Taint, marks};
use policy_core::settings::{Gate, Mode, NodeSettings};
use policy_core::{Arena, Json, NoCluster, Request, Settings, nodes};
use serde_json::{Value, json};

use crate::cluster::{annotation, items, text};

/// Whether `new` would remove every taint, cordon and label that `old` has put on a node.
pub fn supersedes(new: &Gate<'_>, old: &Gate<'_>) -> bool {
    new.name == old.name
        && old.taints.iter().all(|taint| new.taints.iter().any(|own| own.names(taint)))
        && (new.cordon || !old.cordon)
        && old.labels.waiting.iter().all(|(key, _)| new.labels.keys().any(|own| own == *key))
}

/// Returns the gate of that name in `next`, unless the gate is retired.
pub fn successor<'n, 'a>(next: &'n NodeSettings<'a>, name: &str) -> Option<&'n Gate<'a>> {
    next.gates.iter().find(|gate| gate.name == name && !gate.retired)
}

pub fn to_value(gate: &Gate<'_>) -> Value {
    Settings { nodes: settings_with_only(gate.clone()), ..Settings::default() }.to_value()["nodes"]["gates"][0].take()
}

fn read<'a>(gate: &Value, arena: &'a Arena) -> Option<Gate<'a>> {
    Settings::read(Json::from_value(&json!({"nodes": {"gates": [gate]}}), arena).ok()?).ok()?.nodes.gates.pop()
}

fn settings_with_only(gate: Gate<'_>) -> NodeSettings<'_> {
    NodeSettings { gates: vec![gate], ..NodeSettings::default() }
}

/// Returns the names of the gates in the node's marks.
pub fn gates_in_marks(node: &Value) -> impl Iterator<Item = &str> {
    let annotations = &node["metadata"]["annotations"];
    [marks::WAITING_FOR, marks::CORDONED_BY].into_iter().flat_map(|mark| marks::names_in(annotations[mark].as_str()))
}

/// Adds the gate's name to the node's `RELEASED_BY` annotation, or removes the name.
pub fn set_released(node: &mut Value, gate: &str, is_released: bool) {
    let stored = annotation(node, marks::RELEASED_BY).to_owned();
    let others = marks::names_in(Some(&stored)).filter(|name| *name != gate);
    let names = Vec::from_iter(BTreeSet::from_iter(others.chain(is_released.then_some(gate)))).join(",");
    if names != stored {
        let mark = Some(names).filter(|names| !names.is_empty());
        json_patch::merge(node, &json!({"metadata": {"annotations": {marks::RELEASED_BY: mark}}}));
    }
}

/// Removes from the node's `RELEASED_BY` annotation each `former` gate that `next` lacks. Returns `None` if that
/// changes nothing.
pub fn without_released_marks(node: &Value, former: &[Value], next: &NodeSettings<'_>) -> Option<Value> {
    let mut result = node.clone();
    let names = former.iter().map(|gate| text(&gate["name"]));
    names.filter(|name| successor(next, name).is_none()).for_each(|name| set_released(&mut result, name, false));
    (result != *node).then_some(result)
}

/// Returns the node's taints as `key:Effect`, except the taints that Kubernetes manages.
pub fn taints_on(node: &Value) -> impl Iterator<Item = String> {
    let own = items(&node["spec"]["taints"]).iter().filter(|it| !text(&it["key"]).starts_with("node.kubernetes.io/"));
    own.map(|taint| format!("{}:{}", text(&taint["key"]), text(&taint["effect"])))
}

fn is_marked(node: &Value, gate: &Gate<'_>) -> bool {
    gates_in_marks(node).any(|name| name == gate.name)
}

/// Returns the node as this gate alone would leave it after an empty update, or `None` if the gate changes nothing.
pub fn after_empty_update(node: &Value, gate: Gate<'_>) -> Option<Value> {
    let (arena, settings) = (Arena::new(), settings_with_only(gate));
    let request = Request::empty_update("", "Node", "", Json::from_value(node, &arena).ok()?);
    let decision = nodes::plan(&request, &settings, &NoCluster, &arena).decision;
    decision.changes.iter().find(|change| change.source.name.is_some())?;
    serde_json::from_str(&decision.changed_object()?).ok()
}

/// Whether the node has one of the gate's taints, but the gate assumes that somebody else added the taint.
pub fn has_foreign_taint(node: &Value, gate: &Gate<'_>) -> bool {
    state_satisfies(node, gate, |state| state.matches && state.taint.is_some() && !state.is_marked && !state.adopts)
}

pub fn state_satisfies(node: &Value, gate: &Gate<'_>, test: impl Fn(&nodes::GateState<'_>) -> bool) -> bool {
    let (arena, settings) = (Arena::new(), settings_with_only(gate.clone()));
    let Ok(json) = Json::from_value(node, &arena) else { return false };
    let inspection = nodes::inspect(&Request::empty_update("", "Node", "", json), &settings, &NoCluster);
    inspection.is_ok_and(|found| found.gates.iter().any(test))
}

/// Removes from the node what the `former` gates added and `next` does not own. Returns `None` if that changes nothing.
pub fn without_former_holds(node: &Value, former: &[Value], next: &NodeSettings<'_>) -> Option<Value> {
    let arena = Arena::new();
    let lift = |node: Value, gate| without_hold_of(&node, gate, next).unwrap_or(node);
    let result = former.iter().filter_map(|gate| read(gate, &arena)).fold(node.clone(), lift);
    (result != *node).then_some(result)
}

fn without_hold_of(node: &Value, mut former: Gate<'_>, next: &NodeSettings<'_>) -> Option<Value> {
    let (name, was_holding) = (former.name, is_marked(node, &former));
    let is_owned_now = |taint: &Taint<'_>| {
        let owns = |gate: &Gate<'_>| {
            !gate.retired
                && gate.taints.iter().any(|own| own.names(taint))
                && (gate.name == name || is_marked(node, gate) || !was_holding)
        };
        next.gates.iter().any(owns) || next.add_taints.iter().flat_map(|it| &it.taints).any(|own| own.names(taint))
    };
    former.taints.retain(|taint| !is_owned_now(taint));
    former.retired = true;
    let Some(successor) = successor(next, name) else { return after_empty_update(node, former) };

    // The gate still holds the node, so the marks stay. The cordon stays too, if the gate still asks for a cordon.
    former.labels.waiting.retain(|(key, _)| successor.labels.keys().all(|own| own != *key));
    let (keeps_cordon, metadata) = (successor.cordon || !former.cordon, &node["metadata"]);
    let mut result = after_empty_update(node, former)?;
    let mut restore = |map: &str, key: &str| {
        if let Some(value) = metadata[map].get(key) {
            result["metadata"][map][key] = value.clone();
        }
    };
    restore("labels", marks::WAITING);
    restore("annotations", marks::WAITING_FOR);
    if keeps_cordon && node["spec"]["unschedulable"] == true {
        restore("annotations", marks::CORDONED_BY);
        result["spec"]["unschedulable"] = true.into();
    }
    Some(result)
}

/// Removes the holds that the node's next update would end. Returns `None` if there are no such holds.
pub fn without_ended_holds(node: &Value, next: &NodeSettings<'_>) -> Option<Value> {
    let release = |node: Value, gate: &Gate<'_>| {
        let written = is_marked(&node, gate).then(|| after_empty_update(&node, gate.clone())).flatten();
        written.filter(|it| !is_marked(it, gate)).unwrap_or(node)
    };
    Some(next.gates.iter().fold(node.clone(), release)).filter(|result| result != node)
}

/// Whether the node has the gate's marks, but neither a cordon nor any of the gate's taints.
pub fn has_only_marks(node: &Value, gate: &Gate<'_>) -> bool {
    node["spec"]["unschedulable"] != true
        && state_satisfies(node, gate, |state| state.is_marked && state.taint.is_none())
}

/// Whether the gate's marks are on the node, and the gate still matches it.
pub fn is_still_held(node: &Value, gate: &Gate<'_>) -> bool {
    state_satisfies(node, gate, |state| state.matches && state.is_marked)
}

/// A gate that matches every node, holds by a cordon alone, and finds no node ready.
pub fn never_ready(arena: &Arena) -> Gate<'_> {
    let gate = json!({"name": "never", "readyWhen": {"labels": "placement.invalid/never"}, "cordon": true});
    read(&gate, arena).expect("this gate is valid")
}

/// Adds any missing taint, cordon or label of each gate that holds the node. Returns `None` if nothing is missing.
pub fn with_complete_holds(node: &Value, gates: &[&Gate<'_>]) -> Option<Value> {
    // On any update, a continuous gate that finds the node not ready adds its whole hold.
    let arena = Arena::new();
    let never = never_ready(&arena).ready_when;
    let mut result = node.clone();
    for gate in gates.iter().filter(|gate| is_still_held(node, gate)) {
        let holding = Gate { mode: Mode::Continuous, timeout: None, ready_when: never.clone(), ..(*gate).clone() };
        result = after_empty_update(&result, holding).unwrap_or(result);
    }
    (result != *node).then_some(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The gate `warm`. Each word of `holds` is a taint key, except that `cordon` turns the cordon on.
    fn gate(holds: &str) -> Value {
        let taints: Vec<_> =
            holds.split(' ').filter(|it| *it != "cordon").map(|it| format!("{it}:NoSchedule")).collect();
        json!({"name": "warm", "readyWhen": {"labels": "warm"}, "taints": taints, "cordon": holds.contains("cordon")})
    }

    /// A node that the gate `warm` holds. The node also has a taint from its pool.
    fn held(holds: &str) -> Value {
        let arena = Arena::new();
        let metadata = json!({"name": "a", "annotations": {marks::WAITING_FOR: "warm"}});
        let node = json!({"metadata": metadata, "spec": {"taints": [{"key": "pool", "effect": "NoSchedule"}]}});
        with_complete_holds(&node, &[&read(&gate(holds), &arena).unwrap()]).unwrap()
    }

    fn what_holds(node: &Value) -> String {
        let taints = crate::cluster::items(&node["spec"]["taints"]).iter().filter_map(|it| it["key"].as_str());
        let cordon = (node["spec"]["unschedulable"] == true).then_some("cordon");
        taints.chain(cordon).chain(gates_in_marks(node).take(1).map(|_| "marks")).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn lifting_takes_only_what_no_gate_owns_any_more() {
        for (on_node, successor, left) in [
            ("a cordon", None, "pool"),
            ("a b", Some("b"), "pool b marks"),
            ("a b cordon", Some("b"), "pool b marks"),
            ("a b cordon", Some("b cordon"), "pool b cordon marks"),
            ("a cordon", Some("cordon"), "pool cordon marks"),
        ] {
            let arena = Arena::new();
            let next = successor.map(|it| settings_with_only(read(&gate(it), &arena).unwrap())).unwrap_or_default();
            let result = without_former_holds(&held(on_node), &[gate(on_node)], &next).unwrap();
            assert_eq!(what_holds(&result), left, "{on_node} to {successor:?}");
            assert_eq!(without_former_holds(&result, &[gate(on_node)], &next), None, "{on_node} to {successor:?}");
        }
    }

    #[test]
    fn a_new_taint_goes_only_to_the_nodes_that_the_gate_holds() {
        let arena = Arena::new();
        let new = read(&gate("b"), &arena).unwrap();
        assert_eq!(what_holds(&with_complete_holds(&held("a"), &[&new]).unwrap()), "pool a b marks");
        assert_eq!(with_complete_holds(&json!({"metadata": {"name": "released"}}), &[&new]), None);
    }
}
