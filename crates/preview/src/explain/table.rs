//! The report, for people.

use std::sync::Arc;

use super::nodes::NodeReport;
use super::workloads::WorkloadReport;
use super::{LockOut, Report};
use crate::terminal::{self, BOLD, PLAIN, Page, RED, YELLOW};

const MOST_NAMES: usize = 3;

pub(super) fn page(report: &Report<'_>) -> Page {
    let mut page = Page::default();
    let workloads = report.workloads.iter().flat_map(|workload| workload_rows(workload, report.nodes.len()));
    add_table(
        &mut page,
        ["NAMESPACE", "WORKLOAD", "BEFORE", "AFTER", "RULES", "STILL BLOCKED BY"],
        workloads.collect(),
    );
    add_table(&mut page, ["NODE", "HELD BY", "WAITING FOR"], report.nodes.iter().flat_map(node_rows).collect());

    let locked_out = report
        .locked_out
        .iter()
        .map(|LockOut { gate, daemon_set, taint }| format!("{daemon_set} does not tolerate {taint} of gate {gate}"));
    add_list(&mut page, "Rules and gates that match nothing:", report.unmatched.clone());
    add_list(
        &mut page,
        "DaemonSets that a gate would lock out (list those that must run in toleratedBy):",
        locked_out.collect(),
    );
    add_list(&mut page, "To bring existing workloads in line:", report.restart_commands.clone());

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
        _ if workload.placement.is_none() => "unknown".to_owned(),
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
    if nodes.len() > MOST_NAMES { format!("{} nodes", nodes.len()) } else { nodes.join(",") }
}

fn node_rows(node: &NodeReport) -> Vec<[String; 3]> {
    let held = node.held_by.iter().map(|wait| (wait.gate.clone(), wait));
    let if_new = node.would_hold_if_new.iter().map(|wait| (format!("- ({} would hold a new one)", wait.gate), wait));
    let rows: Vec<_> =
        held.chain(if_new).map(|(gate, wait)| [node.name.clone(), gate, wait.waits_for.clone()]).collect();
    if rows.is_empty() { vec![[&node.name, "-", "-"].map(str::to_owned)] } else { rows }
}

fn add_table<const N: usize>(page: &mut Page, header: [&str; N], rows: Vec<[String; N]>) {
    if rows.is_empty() {
        return;
    }
    let rows: Vec<_> = std::iter::once(header.map(str::to_owned))
        .chain(rows)
        .map(|row| row.map(|cell| terminal::harmless(&cell)))
        .collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default());
    page.gap();
    for (index, row) in rows.iter().enumerate() {
        // `format!` refuses a width that does not fit 16 bits.
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:0$}  ", width.min(256))).collect();
        page.line(if index == 0 { BOLD } else { PLAIN }, line.trim_end());
    }
}

fn add_list(page: &mut Page, title: &str, items: Vec<String>) {
    if !items.is_empty() {
        page.gap();
        page.line(BOLD, title);
        items.iter().for_each(|item| page.line(PLAIN, format_args!("  {item}")));
    }
}
