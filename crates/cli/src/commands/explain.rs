//! `explain`: shows which workloads could run on which nodes.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use policy_analysis::{
    Difference, Explainer, Explanation, Layer, LockOut, NodeGroup, NodeReport, Report, UnmatchedToleration, Wait,
    WorkloadReport, compare, namesakes, some_of,
};
use policy_cluster::Identity;
use policy_core::{Arena, Settings};
use policy_engines::Engine;
use policy_install::Connection;
use serde::Serialize;

use crate::flags::Format;
use crate::input::Module;
use crate::output::{self, BOLD, GREEN, PLAIN, Page, RED, Status, YELLOW, counted};
use crate::settings::{self, Loaded, Sources};
use crate::simulation::{LiveInputs, Run, Scenario};

const MAX_NAMES: usize = 3;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    inputs: LiveInputs,
    /// Show only the differences from the old settings in this file. Repeat to join several files
    #[arg(long, value_name = "FILE")]
    against: Vec<PathBuf>,
    /// Exit with 1 if the settings harm a workload in this way. Separate several values with commas
    #[arg(long, value_name = "HARM", value_delimiter = ',')]
    fail_on: Vec<Harm>,
    /// The output format
    #[arg(short, long, default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Harm {
    LostNodes,
    NoNodes,
    Eviction,
    Rejection,
}

impl Harm {
    fn is_in(self, difference: &Difference) -> bool {
        match self {
            Self::LostNodes => !difference.loses.is_empty(),
            Self::NoNodes => difference.has_no_nodes || difference.no_room.is_some(),
            Self::Eviction => !difference.evicted.is_empty(),
            Self::Rejection => difference.rejected.is_some(),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Output<'o> {
    #[serde(flatten)]
    report: &'o Report<'o>,
    unmatched_tolerations: &'o [UnmatchedToleration],
    /// The differences from the settings of `--against`, or else from no settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    differences: Option<Vec<Difference>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    differences_from_installed: Option<Vec<Difference>>,
}

pub fn run(arguments: &Arguments, connection: &Connection, module: Option<&Module>) -> Result<Status> {
    let Arguments { inputs, against, fail_on, output: format } = arguments;
    let against =
        (!against.is_empty()).then(|| settings::load_installed(&Sources::of_files(against), module)).transpose()?;
    let mut scenario = inputs.gather(connection, module, against.as_ref(), true)?;
    // Otherwise a check in CI would pass because its input is missing.
    ensure!(
        fail_on.is_empty() || !scenario.snapshot.objects.is_empty(),
        "--fail-on has nothing to check, because the input is empty. Add --live, or name a dump of the cluster"
    );
    scenario.installations.engine.get_or_insert(Engine::Kubewarden);

    let (arena, none, installations) = (Arena::new(), Loaded::default(), &scenario.installations);
    // In monitor mode the old settings did nothing, so all that the new ones do is new.
    let old = against.as_ref().or(installations.replaced.as_ref()).filter(|old| !old.is_monitor());
    let old_settings = old.map(|old| old.read(&arena)).transpose()?;
    let old_layer = old.zip(old_settings.as_ref()).map(|(old, settings)| installations.layer(old, settings));
    scenario.simulate(module, |run| {
        run.warn_of_ignored_input();
        let change = Change { scenario: &scenario, module, old: old_layer.as_ref(), new: run.readable_settings()? };
        let Explanation { report, unmatched_tolerations, .. } = &change.explain(run)?;
        let (differences, differences_from_installed) = match old {
            _ if against.is_some() => (Some(change.since(old.unwrap_or(&none), report)?), None),
            _ if fail_on.is_empty() => (None, None),
            None => (Some(change.since(&none, report)?), None),
            Some(installed) => {
                let from_none = Change { old: None, ..change };
                (Some(from_none.since(&none, &from_none.explain(run)?.report)?), Some(change.since(installed, report)?))
            }
        };
        let output = Output { report, unmatched_tolerations, differences, differences_from_installed };
        match format {
            Format::Json => output::print_json(&output)?,
            Format::Table => output.page(against.is_some()).print()?,
        }
        let mut all = output.differences.iter().chain(&output.differences_from_installed).flatten();
        let is_harmful = all.any(|difference| fail_on.iter().any(|harm| harm.is_in(difference)));
        Ok(if is_harmful { Status::Found } else { Status::Success })
    })
}

/// A change of one installation from its old settings, if it has any, to new settings.
#[derive(Clone, Copy)]
struct Change<'c> {
    scenario: &'c Scenario,
    module: Option<&'c Module>,
    old: Option<&'c Layer<'c>>,
    new: &'c Settings<'c>,
}

impl Change<'_> {
    fn explain<'r>(&self, run: &Run<'r>) -> Result<Explanation<'r>> {
        Explainer::new(run.readable_settings()?)
            .beside(run.others)
            .warning_of_others(self.scenario.installations.is_about_whole_cluster)
            .in_change(self.old, self.new)
            .explain(&run.simulation)
    }

    /// How `report` differs from the report for the `earlier` settings.
    fn since(&self, earlier: &Loaded, report: &Report<'_>) -> Result<Vec<Difference>> {
        let installations = &self.scenario.installations;
        // A question about the whole cluster compares it with a cluster that has no installation.
        let others = if installations.is_about_whole_cluster { &[] } else { installations.others.as_slice() };
        self.scenario.simulate_with(earlier, others, self.module, |run| Ok(compare(&self.explain(run)?.report, report)))
    }
}

impl Output<'_> {
    fn page(&self, shows_only_differences: bool) -> Page {
        let mut page = Page::default();
        if !shows_only_differences {
            add_report(&mut page, self.report, self.unmatched_tolerations);
        }
        let comparisons =
            [("no settings", &self.differences), ("the installed settings", &self.differences_from_installed)];
        for (earlier, differences) in comparisons {
            if self.differences_from_installed.is_some() {
                page.gap();
                page.line(BOLD, format_args!("Compared with {earlier}:"));
            }
            differences.iter().for_each(|differences| add_differences(&mut page, differences));
        }
        page
    }
}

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
            say(GREEN, format!("gains {}: {}", counted(gains.len(), "node"), gains));
        }
        if !loses.is_empty() && rejected.is_none() {
            let left = if *has_no_nodes { ". It has no other node" } else { "" };
            say(RED, format!("loses {}: {}{left}", counted(loses.len(), "node"), loses));
        }
        if !evicted.is_empty() {
            say(RED, format!("has {} evicted: {}", counted(evicted.len(), "Pod"), some_of(evicted)));
        }
        no_room.iter().for_each(|sentence| say(RED, format!("has no room left. {sentence}")));
        rejected.iter().for_each(|reason| say(RED, format!("would be refused: {reason}")));
    }
}

fn add_report(page: &mut Page, report: &Report<'_>, unmatched_tolerations: &[UnmatchedToleration]) {
    let namesakes = namesakes(&report.workloads);
    let workloads = report
        .workloads
        .iter()
        .flat_map(|workload| workload_rows(workload, shown_as(workload, &namesakes), report.nodes.len()));
    page.table(["NAMESPACE", "WORKLOAD", "BEFORE", "AFTER", "RULES", "STILL BLOCKED BY"], workloads.collect());
    page.table(["NODE", "HELD BY", "WAITING FOR"], report.nodes.iter().flat_map(node_rows).collect());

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
