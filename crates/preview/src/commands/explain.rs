//! Printing what would run where.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use policy_analysis::{LockOut, NodeReport, Report, WorkloadReport};

use crate::Status;
use crate::cli::Format;
use crate::inputs::Run;
use crate::terminal::{self, PLAIN, Page, RED, YELLOW};

const MAX_NAMES: usize = 3;

pub fn run(run: &Run<'_>, format: Format) -> Result<Status> {
    let settings = run.settings.as_ref().map_err(|error| anyhow!("{error:#}"))?;
    let report = policy_analysis::explain(&run.simulation, settings)?;
    match format {
        Format::Table => page(&report).print(),
        Format::Json => terminal::print_data(&(serde_json::to_string_pretty(&report)? + "\n")),
    }
    .map(|()| Status::Success)
}

fn page(report: &Report<'_>) -> Page {
    let mut page = Page::default();
    let workloads = report.workloads.iter().flat_map(|workload| workload_rows(workload, report.nodes.len()));
    page.table(["NAMESPACE", "WORKLOAD", "BEFORE", "AFTER", "RULES", "STILL BLOCKED BY"], workloads.collect());
    page.table(["NODE", "HELD BY", "WAITING FOR"], report.nodes.iter().flat_map(node_rows).collect());

    let locked_out = report
        .locked_out
        .iter()
        .map(|LockOut { gate, daemon_set, taint }| format!("{daemon_set} does not tolerate {taint} of gate {gate}"));
    page.list("Rules and gates that match nothing:", &report.unmatched);
    let title = "DaemonSets that a gate would lock out (list those that must run in toleratedBy):";
    page.list(title, &locked_out.collect::<Vec<_>>());
    page.list("To bring existing workloads in line:", &report.restart_commands);

    page.gap();
    for node in &report.nodes {
        node.warnings
            .iter()
            .for_each(|warning| page.line(YELLOW, format_args!("warning: Node {}: {warning}", node.name)));
    }
    for WorkloadReport { identity, warnings, rejected, .. } in &report.workloads {
        warnings.iter().for_each(|warning| page.line(YELLOW, format_args!("warning: {identity}: {warning}")));
        rejected.iter().for_each(|reason| page.line(RED, format_args!("rejected: {identity}: {reason}")));
    }
    if report.nodes.is_empty() {
        page.line(YELLOW, "warning: there are no Nodes among the inputs; add what kubectl get nodes -o yaml prints");
    }
    page.line(PLAIN, report.note);
    page
}

fn workload_rows(workload: &WorkloadReport, all_nodes: usize) -> Vec<[String; 6]> {
    let identity = &workload.identity;
    let template = workload.template.as_ref().map(|path| format!(" {path}")).unwrap_or_default();
    let reach = |nodes: &[Arc<str>]| match nodes.len() {
        _ if !workload.is_reach_known() => "unknown".to_owned(),
        0 => "none".to_owned(),
        count if count == all_nodes && count > 1 => format!("all {count}"),
        _ => names(nodes),
    };
    let mut obstacles =
        workload.after.blocked_by.iter().map(|(obstacle, nodes)| format!("{obstacle} ({})", names(nodes)));
    let first = [
        identity.namespace.clone(),
        format!("{}/{}{template}", identity.kind, identity.name),
        reach(&workload.before.nodes),
        if workload.rejected.is_some() { "rejected".to_owned() } else { reach(&workload.after.nodes) },
        if workload.applied.is_empty() { "-".to_owned() } else { workload.applied.join(",") },
        obstacles.next().unwrap_or_else(|| "-".to_owned()),
    ];
    let further = obstacles.map(|obstacle| ["", "", "", "", "", &obstacle].map(str::to_owned));
    std::iter::once(first).chain(further).collect()
}

fn names(nodes: &[Arc<str>]) -> String {
    if nodes.len() > MAX_NAMES { format!("{} nodes", nodes.len()) } else { nodes.join(",") }
}

fn node_rows(node: &NodeReport) -> Vec<[String; 3]> {
    let held = node.held_by.iter().map(|wait| (wait.gate.clone(), wait));
    let if_new = node.would_hold_if_new.iter().map(|wait| (format!("- ({} would hold a new one)", wait.gate), wait));
    let rows: Vec<_> =
        held.chain(if_new).map(|(gate, wait)| [node.name.clone(), gate, wait.waits_for.clone()]).collect();
    if rows.is_empty() { vec![[&node.name, "-", "-"].map(str::to_owned)] } else { rows }
}
