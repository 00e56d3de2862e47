//! What will run where.

use std::collections::BTreeSet;

use anyhow::Result;
use policy_core::Settings;
use serde::Serialize;

use crate::{Identity, NodeReport, Simulation, WorkloadReport, nodes, workloads};

const CAVEAT: &str = "Reach counts taints, cordons, node selectors and required node affinity. \
                      Resources are not counted, nor are pod affinity, topology spread or volumes: why counts those.";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report<'a> {
    pub workloads: Vec<WorkloadReport>,
    pub nodes: Vec<NodeReport>,
    /// Rules, gates and taint lists, by name or path.
    pub unmatched: Vec<String>,
    pub locked_out: Vec<LockOut<'a>>,
    pub restart_commands: Vec<String>,
    pub note: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LockOut<'a> {
    pub gate: &'a str,
    pub daemon_set: Identity,
    pub taint: String,
}

pub fn explain<'a>(simulation: &Simulation<'_>, settings: &Settings<'a>) -> Result<Report<'a>> {
    let nodes = nodes::study(simulation, &settings.nodes)?;
    let mut matched: BTreeSet<_> = nodes.iter().flat_map(|node| node.matching.iter().cloned()).collect();
    let workloads = workloads::study(simulation, settings, &nodes, &mut matched)?;
    Ok(Report {
        unmatched: unmatched(settings, &matched),
        locked_out: locked_out(settings, &workloads, &nodes),
        restart_commands: workloads.iter().flat_map(|workload| &workload.remedies).map(ToString::to_string).collect(),
        workloads,
        nodes,
        note: CAVEAT,
    })
}

/// `matched` holds the paths of the entries that match something.
fn unmatched(settings: &Settings<'_>, matched: &BTreeSet<String>) -> Vec<String> {
    let gate_rules = settings.gate_rules();
    let rules =
        settings.pods.rules.iter().chain(&gate_rules).map(|rule| (rule.source, workloads::rule_path(rule.source)));
    let is_retired = |source| settings.nodes.gates.iter().any(|gate| gate.retired && gate.source == source);
    let for_nodes = settings.nodes.entries().map(|(source, ..)| source).filter(|source| !is_retired(*source));
    let entries = rules.chain(for_nodes.map(|source| (source, source.path().to_string())));
    let unmatched = entries.filter(|(_, path)| !matched.contains(path));
    unmatched.map(|(source, path)| source.name.map_or(path.clone(), |name| format!("{name} ({path})"))).collect()
}

/// The DaemonSets that belong on a gate's nodes, and would have to wait for it.
fn locked_out<'a>(settings: &Settings<'a>, workloads: &[WorkloadReport], nodes: &[NodeReport]) -> Vec<LockOut<'a>> {
    let mut found = Vec::new();
    for gate in settings.nodes.gates.iter().filter(|gate| !gate.retired) {
        let gated = nodes.iter().filter(|node| node.matching.contains(&gate.source.path().to_string()));
        let released: Vec<_> = gated.map(|node| node.after.without_taints_of(&settings.nodes.gates)).collect();
        for workload in workloads.iter().filter(|workload| workload.identity.kind == "DaemonSet") {
            let Some(pod) = &workload.placement else { continue };
            let belongs = nodes.is_empty() || released.iter().any(|node| pod.obstacles(node).next().is_none());
            let taint = gate.taints.iter().find(|taint| belongs && pod.is_stopped_by(taint));
            found.extend(taint.map(|taint| LockOut {
                gate: gate.name,
                daemon_set: workload.identity.clone(),
                taint: taint.to_string(),
            }));
        }
    }
    found
}
