//! The text output of `explain`.

use std::cmp::Reverse;
use std::collections::HashSet;

use policy_analysis::{
    Difference, LockOut, NodeGroup, NodeReport, Report, UnmatchedToleration, Wait, WorkloadReport, namesakes, some_of,
};
use policy_cluster::Identity;

use crate::output::{BOLD, GREEN, PLAIN, Page, RED, YELLOW, counted};

const MAX_NAMES: usize = 3;
const MAX_ROWS: usize = 20;

pub fn add_differences(page: &mut Page, differences: &[Difference]) {
    page.gap();
    if differences.is_empty() {
        return page.line(PLAIN, "No workload gains or loses a node, and none is evicted or refused.");
    }
    page.line(BOLD, "Workloads:");
    for Difference { identity, template, gains, loses, has_no_nodes, no_room, evicted, rejected, .. } in differences {
        let template = template.as_ref().map(|path| format!(" {path}")).unwrap_or_default();
        let mut say = |style, what: String| page.paragraph(style, 2, format_args!("{identity}{template} {what}"));
        if !gains.is_empty() {
            say(GREEN, format!("gains {}", counted_nodes(gains)));
        }
        if !loses.is_empty() && rejected.is_none() {
            let left = if *has_no_nodes { ". It has no other node" } else { "" };
            say(RED, format!("loses {}{left}", counted_nodes(loses)));
        }
        if !evicted.is_empty() {
            say(RED, format!("has {} evicted: {}", counted(evicted.len(), "Pod"), some_of(evicted)));
        }
        no_room.iter().for_each(|sentence| say(RED, format!("has no room left. {sentence}")));
        rejected.iter().for_each(|reason| say(RED, format!("would be refused: {reason}")));
    }
}

/// A few nodes are named, and more are described by their pools.
fn counted_nodes(nodes: &NodeGroup) -> String {
    match nodes.len() {
        count @ ..=MAX_NAMES => format!("{}: {}", counted(count, "node"), some_of(&nodes.names())),
        _ => nodes.to_string(),
    }
}

pub fn add_report(page: &mut Page, report: &Report<'_>, unmatched_tolerations: &[UnmatchedToleration]) {
    let namesakes = namesakes(&report.workloads);
    page.paragraph(BOLD, 0, verdict(&report.workloads));
    let concern = |it: &WorkloadReport| {
        let is_harmed = it.rejected.is_some() || it.no_room.is_some() || !it.evicted.is_empty();
        let is_affected = it.before.nodes.set != it.after.nodes.set || !it.applied.is_empty();
        usize::from(is_harmed) * 4 + usize::from(it.after.nodes.is_empty()) * 2 + usize::from(is_affected)
    };
    let workloads = shortened(&report.workloads, concern);
    let rows = workloads.iter().flat_map(|it| workload_rows(it, shown_as(it, &namesakes), report.nodes.len()));
    page.table(["NAMESPACE", "WORKLOAD", "BEFORE", "AFTER", "RULES", "STILL BLOCKED BY"], rows.collect());
    add_rest(page, report.workloads.len() - workloads.len(), "workload");
    let nodes = shortened(&report.nodes, |node| node.held_by.len());
    page.table(["NODE", "HELD BY", "WAITING FOR"], nodes.iter().copied().flat_map(node_rows).collect());
    add_rest(page, report.nodes.len() - nodes.len(), "node");

    let without_room = workloads.iter().filter_map(|it| Some(format!("{}: {}", it.identity, it.no_room.as_ref()?)));
    page.list("Workloads that would have no room:", &without_room.collect::<Vec<_>>());
    let locked_out = report
        .locked_out
        .iter()
        .map(|LockOut { gate, daemon_set, taint }| format!("{daemon_set} does not tolerate {taint} of gate {gate}"));
    page.list("Rules and gates that match nothing:", &report.unmatched);
    let tolerations = unmatched_tolerations.iter().map(|it| format!("{} in rule {}", it.toleration, it.rule));
    page.list("Tolerations for a taint that no node has:", &tolerations.collect::<Vec<_>>());
    let title = "DaemonSets that a gate would lock out (if a DaemonSet must run on held nodes, add it to the gate's \
         toleratedBy):";
    page.list(title, &locked_out.collect::<Vec<_>>());
    page.list("To apply the settings to existing workloads, run:", &report.restart_commands);

    page.gap();
    for node in &report.nodes {
        node.warnings
            .iter()
            .for_each(|warning| page.line(YELLOW, format_args!("warning: Node {}: {warning}", node.name)));
    }
    for workload @ WorkloadReport { warnings, rejected, .. } in &report.workloads {
        let identity = shown_as(workload, &namesakes);
        warnings.iter().for_each(|warning| page.line(YELLOW, format_args!("warning: {identity}: {warning}")));
        rejected.iter().for_each(|reason| page.line(RED, format_args!("rejected: {identity}: {reason}")));
    }
    if report.nodes.is_empty() {
        page.line(
            YELLOW,
            "warning: there are no Nodes in the input. Use --live, or add the output of `kubectl get nodes -o yaml`",
        );
    }
    page.line(PLAIN, report.note);
}

fn verdict(workloads: &[WorkloadReport]) -> String {
    let count = |is_so: fn(&WorkloadReport) -> bool| workloads.iter().filter(|it| is_so(it)).count();
    let outcomes = [
        (count(|it| it.rejected.is_some()), "would be refused"),
        (count(|it| it.no_room.is_some()), "would have no room"),
        (count(|it| !it.evicted.is_empty()), "would have Pods evicted"),
        (
            count(|it| it.rejected.is_none() && !it.before.nodes.set.without(&it.after.nodes.set).is_empty()),
            "would lose nodes",
        ),
        (count(|it| !it.after.nodes.set.without(&it.before.nodes.set).is_empty()), "would gain nodes"),
    ];
    let parts = Vec::from_iter(
        outcomes.iter().filter(|(count, _)| *count > 0).map(|(count, words)| format!("{count} {words}")),
    );
    let outcome = if parts.is_empty() { "none would gain or lose a node".to_owned() } else { parts.join(", ") };
    format!("Of {}, {outcome}.", counted(workloads.len(), "workload"))
}

/// A long table keeps only the rows of most concern, and none of no concern.
fn shortened<T>(all: &[T], concern: impl Fn(&T) -> usize) -> Vec<&T> {
    let mut kept = Vec::from_iter(all);
    if all.len() > MAX_ROWS {
        kept.retain(|it| concern(it) > 0);
        kept.sort_by_key(|it| Reverse(concern(it)));
        kept.truncate(MAX_ROWS);
    }
    kept
}

fn add_rest(page: &mut Page, count: usize, noun: &str) {
    if count > 0 {
        page.gap();
        page.paragraph(PLAIN, 0, format_args!("Not shown: {}. -o json lists all.", counted(count, noun)));
    }
}

/// The kind includes its API group if two workloads would otherwise look the same.
fn shown_as(workload: &WorkloadReport, namesakes: &HashSet<&Identity>) -> Identity {
    let qualified = workload.qualified_identity();
    if namesakes.contains(&workload.identity) { qualified.with_group_in_kind() } else { qualified.for_display() }
}

fn workload_rows(workload: &WorkloadReport, identity: Identity, all_nodes: usize) -> Vec<[String; 6]> {
    let template = workload.template.as_ref().map(|path| format!(" {path}")).unwrap_or_default();
    let reach = |nodes: &NodeGroup| match nodes.len() {
        _ if !workload.is_reach_known() => "unknown".to_owned(),
        0 => "none".to_owned(),
        count if count == all_nodes && count > 1 => format!("all {count}"),
        _ => names(nodes),
    };
    let mut obstacles =
        workload.after.blocked_by.iter().map(|(obstacle, nodes)| format!("{obstacle} ({})", names(nodes)));
    let first = [
        identity.namespace.to_string(),
        format!("{}/{}{template}", identity.kind, identity.name),
        reach(&workload.before.nodes),
        if workload.rejected.is_some() { "rejected".to_owned() } else { reach(&workload.after.nodes) },
        if workload.applied.is_empty() { "-".to_owned() } else { workload.applied.join(",") },
        obstacles.next().unwrap_or_else(|| "-".to_owned()),
    ];
    let further = obstacles.map(|obstacle| ["", "", "", "", "", &obstacle].map(str::to_owned));
    std::iter::once(first).chain(further).collect()
}

fn names(nodes: &NodeGroup) -> String {
    if nodes.len() > MAX_NAMES {
        nodes.to_string()
    } else {
        Vec::from_iter(nodes.iter().map(|it| it.name.as_str())).join(",")
    }
}

fn node_rows(node: &NodeReport) -> Vec<[String; 3]> {
    let held = node.held_by.iter().map(|wait| [node.name.to_string(), wait.gate.clone(), wait.waits_for.clone()]);
    let if_new = node.would_hold_if_new.iter().map(|Wait { gate, waits_for, .. }| {
        [node.name.to_string(), "-".to_owned(), format!("- (gate {gate} would make a new node wait for {waits_for})")]
    });
    let rows: Vec<_> = held.chain(if_new).collect();
    if rows.is_empty() { vec![[node.name.as_str(), "-", "-"].map(str::to_owned)] } else { rows }
}
