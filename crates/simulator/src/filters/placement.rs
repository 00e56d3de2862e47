//! Taints, the cordon, selectors and node affinity.

use std::collections::BTreeMap;

use policy_cluster::{CORDON, Intern, NodeSelector, Placement};

use super::Obstacles;
use crate::{Cause, NodeSet, Nodes};

pub fn filter(nodes: &Nodes, placement: Intern<Placement>, found: &mut Obstacles) {
    found.closed.add(&nodes.all.without(&nodes.allowed(placement).usable));
    if !found.explains {
        return;
    }
    if let Some(name) = placement.node_name {
        found.name(&nodes.all.without(&nodes.id_of(name).into_iter().collect()), || Cause::NodeName(name));
    }
    for (key, value) in placement.node_selector.iter() {
        let others = nodes.all.without(&nodes.with_label(key, [value]));
        found.name(&others, || Cause::NodeSelector { label: format!("{key}={value}"), runtime_class: None });
    }
    placement.required.iter().for_each(|required| close_unselected(nodes, required, Cause::NodeAffinity, found));
    for (&taint, tainted) in nodes.tainted.iter().filter(|(taint, _)| placement.is_stopped_by(&taint.as_taint())) {
        found.name(tainted, || Cause::Taint { taint, tolerated_by: None });
    }
    if placement.is_stopped_by(&CORDON) {
        found.name(&nodes.cordoned, || Cause::Cordon);
    }
    found.name(nodes.unfit_for(&placement), || Cause::VirtualNode);
}

/// Terms are alternatives, so a node gets the unmet requirements of the term that it comes nearest to.
pub fn close_unselected(
    nodes: &Nodes,
    selector: &NodeSelector,
    cause: impl Fn(String) -> Cause,
    found: &mut Obstacles,
) {
    let unselected = nodes.all.without(&nodes.selected_by(selector));
    found.closed.add(&unselected);
    if !found.explains {
        return;
    }
    let terms = selector.terms.iter().filter(|term| !term.is_empty());
    let terms: Vec<Vec<_>> = terms.map(|term| nodes.requirements_of(term).collect()).collect();
    let mut by_term = BTreeMap::<_, NodeSet>::new();
    match terms.len() {
        0 => found.name(&unselected, || cause(String::new())),
        1 => drop(by_term.insert(0, unselected)),
        count => unselected.iter().for_each(|node| {
            let unmet = |term: &usize| terms[*term].iter().filter(|(_, meeting)| !meeting.contains(node)).count();
            by_term.entry((0..count).min_by_key(unmet).unwrap_or_default()).or_default().insert(node);
        }),
    }
    for (term, nearest) in by_term {
        for (requirement, meeting) in &terms[term] {
            found.name(&nearest.without(meeting), || cause(requirement.to_string()));
        }
    }
}
