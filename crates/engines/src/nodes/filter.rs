//! Selects the Node requests that the settings could change. If that is unknown, the request is selected.
//!
//! The filter reads the node's state, and not what a status update changes. So if admission misses one update, the next
//! heartbeat is selected too.

use policy_core::Settings;
use policy_core::model::marks;
use policy_core::needs::Needs;
use policy_core::settings::{Gate, Mode, NodeSettings};
use serde_json::{Value, json};

use super::marks::has_record;
use super::matching::{NodeFacts, is_restricted};
use crate::cel::{Expr, all, any};
use crate::matching::{IfUnknown, is_create};

pub fn resource_rules(settings: &Settings<'_>) -> Vec<Value> {
    let rule = |resource, operations: &[&str]| json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": [resource], "operations": operations});
    let has_updates = Needs::of(settings).follows_nodes;
    let operations = [("CREATE", !settings.nodes.is_idle()), ("UPDATE", has_updates)];
    let main =
        rule("nodes", &Vec::from_iter(operations.into_iter().filter_map(|(name, is_sent)| is_sent.then_some(name))));
    // A status update can also change labels, and a gate can time out between two status updates.
    [main].into_iter().chain((has_updates && settings.nodes.wake).then(|| rule("nodes/status", &["UPDATE"]))).collect()
}

/// Settings that only clean up are called for no node but those that they have marked.
pub fn object_selector(settings: &NodeSettings<'_>) -> Option<Value> {
    let key = settings.label_of_concerned_nodes();
    key.map(|key| json!({"matchExpressions": [{"key": key, "operator": "Exists"}]}))
}

pub fn is_concerned(settings: &NodeSettings<'_>) -> Expr {
    let node = NodeFacts::requested(settings);
    let removals = settings.remove_taints.iter();
    let removals =
        removals.map(|it| all([is_create(), node.has_one_of(&it.taints), node.matches(&it.matcher, IfUnknown::True)]));
    let additions = settings.add_taints.iter().map(|entry| {
        let lacks_one = any(entry.taints.iter().map(|taint| node.has_one_of(&[*taint]).not()));
        node.matches(&entry.matcher, IfUnknown::True).and(lacks_one)
    });
    let annotations = [marks::WAITING_FOR, marks::CORDONED_BY].map(|mark| Expr::from(mark).is_in(node.annotations()));
    let is_marked =
        Expr::from(marks::WAITING).is_in(node.labels()).or(any(annotations)).and(!settings.gates.is_empty());
    let has_record = settings.held_by_key().map(|key| has_record(&node, key));
    let gates = settings.gates.iter().map(|gate| may_act_unmarked(gate, &node, &NodeFacts::stored(settings)));
    let can_wake = Expr::from(marks::TTL).is_in(node.annotations()).and(settings.wake);
    any(removals.chain(additions).chain([is_marked]).chain(has_record).chain(gates))
        .and(can_wake.or(is_restricted().not()))
}

fn may_act_unmarked(gate: &Gate<'_>, node: &NodeFacts<'_>, old: &NodeFacts<'_>) -> Expr {
    let starts_matching = old.matches(&gate.matcher, IfUnknown::False).not();
    let lacks_labels = {
        let ready = gate.labels.ready.iter().map(|&(key, value)| node.labels().at_or(key, "?").is_not(value));
        let is_only_waiting = |key: &&str| gate.labels.ready.iter().all(|(other, _)| other != key);
        any(ready.chain(gate.labels.keys().filter(is_only_waiting).map(|key| Expr::from(key).is_in(node.labels()))))
    };
    let on_update = match gate.mode {
        Mode::Startup => starts_matching.or(old.has_one_of(&gate.taints)),
        Mode::Continuous => any([
            node.is_ready(gate, &true.into(), &false.into(), IfUnknown::False).not(),
            lacks_labels,
            node.annotations().at_or(marks::RELEASED_BY, "").method("contains", [gate.name.into()]),
            starts_matching.and(gate.ready_when.has_pods()),
        ]),
    };
    let acts = all([(!gate.retired).into(), node.is_skipped().not(), is_create().or(on_update)]);
    node.meets(&gate.matcher, IfUnknown::True).and(node.has_one_of(&gate.taints).or(acts))
}
