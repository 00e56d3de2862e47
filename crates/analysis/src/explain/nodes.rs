//! The report on each node: which gates hold it, and what they wait for.

use anyhow::{Context, Result};
use policy_cluster::{Node, Object};
use policy_core::nodes::{self, GateState, Inspection};
use policy_core::settings::Gate;
use policy_core::{Arena, Json, Request, Settings};
use serde::Serialize;
use serde_json::Value;

use super::Entry;
use crate::gates::{Wait, has_unmarked_taint, holders, wait};
use crate::what_if::node_in;
use crate::{Simulation, Surroundings, shell_word};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeReport {
    pub name: policy_cluster::Name,
    pub held_by: Vec<Wait>,
    /// Startup gates that do not hold this node, but would hold a new one like it.
    pub would_hold_if_new: Vec<Wait>,
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub(crate) before: Node,
    #[serde(skip)]
    pub(crate) after: Node,
    /// The entries of the settings that match the node.
    #[serde(skip)]
    pub(crate) matching: Vec<Entry>,
}

impl NodeReport {
    /// `place` is the index of the gate's settings among those that act.
    pub(crate) fn is_matched_by(&self, place: usize, gate: &Gate<'_>) -> bool {
        self.matching.contains(&(place, gate.source.path().to_string()))
    }
}

pub(crate) fn report_all(simulation: &Simulation<'_>, all_settings: &[&Settings<'_>]) -> Result<Vec<NodeReport>> {
    let nodes: Vec<_> = simulation.snapshot.objects.iter().filter(|object| object.is_core("Node")).collect();
    simulation.in_parallel("studying nodes", &nodes, |node| {
        report(simulation, all_settings, node).with_context(|| node.to_string())
    })
}

fn report(simulation: &Simulation<'_>, all_settings: &[&Settings<'_>], node: &Object) -> Result<NodeReport> {
    let name = &node.identity.name;
    let verdict = simulation.verdict(node, &simulation.request(node))?;
    let before = node.value();
    let after = verdict.changed.as_ref().unwrap_or(&before);
    let (arena, surroundings) = (Arena::new(), Surroundings::of(simulation.snapshot, node));
    let inspect = |value: &Value| -> Result<(Vec<Entry>, Vec<GateState<'_>>)> {
        let request = Request::empty_update("", "Node", "", Json::from_value(value, &arena)?);
        let (mut all_matching, mut all_gates) = (Vec::new(), Vec::new());
        for (place, settings) in all_settings.iter().enumerate() {
            // The verdict's warning already says why a node is unreadable.
            let Inspection { matching, gates } =
                nodes::inspect(&request, &settings.nodes, &surroundings).unwrap_or_default();
            all_matching.extend(matching.iter().map(|source| (place, source.path().to_string())));
            all_gates.extend(gates);
        }
        Ok((all_matching, all_gates))
    };
    let (matching, gates) = inspect(after)?;

    let holders = holders(after, &gates);
    let wait = |name: &str| wait(name, &gates);
    let would_hold =
        gates.iter().filter(|state| state.matches && state.unmet.is_some() && !holders.contains(&state.gate.name));

    let mut warnings = verdict.warnings.clone();
    if simulation.is_existing_node(node) {
        let (_, stored) = inspect(&before)?;
        let noticed = stored
            .iter()
            .zip(&gates)
            .filter(|(before, after)| has_unmarked_taint(before) && !has_unmarked_taint(after));
        warnings.extend(noticed.map(|(GateState { gate, .. }, _)| {
            format!(
                "the node has the taint of gate {} but none of the gate's marks, which can happen after an \
                 outage, so the waker ignores the node. To fix this, update the node once: kubectl annotate node \
                 {} taints-and-tolerations/wake-",
                gate.name,
                shell_word(name)
            )
        }));
    }
    Ok(NodeReport {
        name: *name,
        held_by: holders.iter().map(|gate| wait(gate)).collect(),
        would_hold_if_new: would_hold.map(|state| wait(state.gate.name)).collect(),
        before: node_in(&before)?,
        after: node_in(after)?,
        matching,
        warnings,
    })
}
