//! What will run where.

mod native;
mod nodes;
mod reach;
mod table;
mod workloads;

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use bumpalo::Bump;
use policy_native::json::Json;
use policy_native::settings::Settings;
use serde::Serialize;

use crate::cli::Format;
use crate::manifests::Identity;
use crate::simulation::Simulation;
use crate::{Status, terminal};
use nodes::NodeReport;
use workloads::WorkloadReport;

const CAVEAT: &str = "Reach counts taints, cordons, node selectors and required node affinity. \
                      Resources are not counted, nor are pod affinity, topology spread or volumes.";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    workloads: Vec<WorkloadReport>,
    nodes: Vec<NodeReport>,
    /// Rules, gates and taint lists, by name or path.
    unmatched: Vec<String>,
    locked_out: Vec<LockOut<'a>>,
    restart_commands: Vec<String>,
    note: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct LockOut<'a> {
    gate: &'a str,
    daemon_set: Identity,
    taint: String,
}

pub fn run(simulation: &Simulation, format: Format) -> Result<Status> {
    let (text, arena) = (simulation.settings.to_string(), Bump::new());
    let json = Json::parse(&text, &arena).map_err(|error| anyhow!("the settings {error}"))?;
    let settings = Settings::read(json).map_err(|problems| {
        anyhow!(
            "this version of policy-preview cannot explain these settings; install the module's own: {}",
            problems.first()
        )
    })?;
    let mut matched = BTreeSet::new();
    let nodes = nodes::study(simulation, &settings.nodes, &mut matched)?;
    let workloads = workloads::study(simulation, &settings.pods, &nodes, &mut matched)?;
    let report = Report {
        unmatched: unmatched(&settings, &matched),
        locked_out: locked_out(&settings, &workloads, &nodes),
        restart_commands: workloads::restart_commands(&workloads),
        workloads,
        nodes,
        note: CAVEAT,
    };
    match format {
        Format::Table => table::page(&report).print(),
        Format::Json => terminal::print_data(&(serde_json::to_string_pretty(&report)? + "\n")),
    }
    .map(|()| Status::Success)
}

/// `matched` holds the paths of the entries that match something.
fn unmatched(Settings { pods, nodes }: &Settings<'_>, matched: &BTreeSet<String>) -> Vec<String> {
    let rules = pods.rules.iter().map(|rule| (rule.source, workloads::rule_path(rule.source)));
    let lists = nodes.remove_taints.iter().chain(&nodes.add_taints).map(|list| list.source);
    let gates = nodes.gates.iter().filter(|gate| !gate.retired).map(|gate| gate.source);
    let entries = rules.chain(lists.chain(gates).map(|source| (source, source.path())));
    let unmatched = entries.filter(|(_, path)| !matched.contains(path));
    unmatched.map(|(source, path)| source.name.map_or(path.clone(), |name| format!("{name} ({path})"))).collect()
}

/// The DaemonSets that belong on a gate's nodes, and would have to wait for it.
fn locked_out<'a>(settings: &Settings<'a>, workloads: &[WorkloadReport], nodes: &[NodeReport]) -> Vec<LockOut<'a>> {
    let mut found = Vec::new();
    for gate in settings.nodes.gates.iter().filter(|gate| !gate.retired) {
        let gated = nodes.iter().filter(|node| node.matching.contains(&gate.source.path()));
        let released: Vec<_> = gated.map(|node| node.after.without_taints_of(&settings.nodes.gates)).collect();
        for workload in workloads.iter().filter(|workload| workload.identity.kind == "DaemonSet") {
            let Some(pod) = &workload.placement else { continue };
            let belongs = nodes.is_empty() || released.iter().any(|node| pod.obstacle(node).is_none());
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
