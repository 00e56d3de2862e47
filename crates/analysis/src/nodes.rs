//! Which gates hold each node, and what they wait for.

use anyhow::{Context, Result};
use policy_core::model::marks;
use policy_core::nodes::{self, GateState, Inspection};
use policy_core::settings::NodeSettings;
use policy_core::{Arena, Json, Request};
use serde::Serialize;
use serde_json::Value;

use crate::reach::Node;
use crate::workloads::shell_word;
use crate::{Object, Simulation};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeReport {
    pub name: String,
    pub held_by: Vec<Wait>,
    /// Startup gates that do not hold this node, but would hold a new one like it.
    pub would_hold_if_new: Vec<Wait>,
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub(crate) before: Node,
    #[serde(skip)]
    pub(crate) after: Node,
    /// The paths of the entries that match it.
    #[serde(skip)]
    pub(crate) matching: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Wait {
    pub gate: String,
    pub waits_for: String,
}

pub(crate) fn study(simulation: &Simulation<'_>, settings: &NodeSettings<'_>) -> Result<Vec<NodeReport>> {
    let nodes: Vec<_> = simulation.snapshot.objects.iter().filter(|object| object.is_core("Node")).collect();
    simulation.in_parallel("studying nodes", &nodes, |node| {
        report(simulation, settings, node).with_context(|| node.to_string())
    })
}

fn report(simulation: &Simulation<'_>, settings: &NodeSettings<'_>, node: &Object<'_>) -> Result<NodeReport> {
    let name = &node.identity.name;
    let verdict = simulation.verdict(node, &simulation.request(node))?;
    let after = verdict.changed.as_ref().unwrap_or(node.value);
    let (arena, surroundings) = (Arena::new(), simulation.snapshot.surroundings(node));
    let inspect = |value: &Value| -> Result<Inspection<'_>> {
        let request = Request::empty_update("", "Node", "", Json::from_value(value, &arena)?);
        // The verdict's warning already says why a node is unreadable.
        Ok(nodes::inspect(&request, settings, &surroundings).unwrap_or_default())
    };
    let Inspection { matching, gates } = inspect(after)?;

    let mut holders: Vec<_> = marks::names_in(after["metadata"]["annotations"][marks::WAITING_FOR].as_str()).collect();
    holders
        .extend(gates.iter().filter(|state| state.matches && has_unmarked_taint(state)).map(|state| state.gate.name));
    let wait = |name: &str| {
        let waits_for = match gates.iter().find(|state| state.gate.name == name) {
            None => "a gate that is not in these settings".to_owned(),
            Some(state) if has_unmarked_taint(state) => {
                "adopt: true, since the node came with the gate's taint, which may be its pool's".to_owned()
            }
            Some(GateState { unmet: Some(unmet), .. }) => unmet.to_string(),
            Some(_) => "the next write to the node".to_owned(),
        };
        Wait { gate: name.to_owned(), waits_for }
    };
    let would_hold =
        gates.iter().filter(|state| state.matches && state.unmet.is_some() && !holders.contains(&state.gate.name));

    let mut warnings = verdict.warnings.clone();
    if simulation.is_existing_node(node) {
        let stored = inspect(node.value)?.gates;
        let noticed = stored
            .iter()
            .zip(&gates)
            .filter(|(before, after)| has_unmarked_taint(before) && !has_unmarked_taint(after));
        warnings.extend(noticed.map(|(GateState { gate, .. }, _)| {
            format!(
                "it has the taint of gate {} and none of its marks, as after an outage, so the waker passes it over: \
                 write to it once, with kubectl annotate node {} taints-and-tolerations/wake-",
                gate.name,
                shell_word(name)
            )
        }));
    }
    Ok(NodeReport {
        name: name.clone(),
        held_by: holders.iter().map(|gate| wait(gate)).collect(),
        would_hold_if_new: would_hold.map(|state| wait(state.gate.name)).collect(),
        before: Node::read(name, node.value)?,
        after: Node::read(name, after)?,
        matching: matching.iter().map(|source| source.path().to_string()).collect(),
        warnings,
    })
}

fn has_unmarked_taint(state: &GateState<'_>) -> bool {
    state.taint.is_some() && !state.is_marked
}
