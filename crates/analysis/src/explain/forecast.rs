//! What changing one installation would do, while the others stay as they are.

use anyhow::Result;
use policy_cluster::Snapshot;
use policy_core::Settings;
use serde::Serialize;

use super::agents::Agents;
use super::installer::{AfterInstall, Installer};
use super::leftovers::find_leftovers;
use super::{
    ClosedNode, Difference, Explainer, Explanation, Harm, Leftover, LockOut, Remedy, closures, compare, harms,
};
use crate::{CombinedAdmission, Layer, Progress, Simulation};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    pub harms: Vec<Harm>,
    pub closed_nodes: Vec<ClosedNode>,
    pub differences: Vec<Difference>,
    /// Whole sentences about the new settings.
    pub warnings: Vec<String>,
    #[serde(rename = "keepers")]
    pub leftovers: Vec<Leftover>,
    /// The commands that apply the change to existing workloads.
    #[serde(skip)]
    pub remedies: Vec<Remedy>,
}

/// `None` is "not installed", so `new: None` forecasts an uninstall.
///
/// The snapshot needs the custom resources that any of the settings name, and the detail that any of them reads.
pub fn forecast(
    snapshot: &Snapshot,
    others: &[Layer<'_>],
    old: Option<&Layer<'_>>,
    new: Option<&Layer<'_>>,
    installer: &Installer<'_>,
    progress: &dyn Progress,
) -> Result<Forecast> {
    let none = Settings::default();
    let (old_settings, new_settings) = (old.map_or(&none, |it| it.settings), new.map_or(&none, |it| it.settings));
    let before = CombinedAdmission::by_name(others.iter().cloned().chain(old.cloned()));
    let after = CombinedAdmission::by_name(others.iter().cloned().chain(new.cloned()));

    let admission = &AfterInstall { installer, admission: &after, settings: &new_settings.nodes };
    let simulation = Simulation { snapshot, admission, excluded_namespaces: &[], new_nodes: false, progress };
    let explainer = |settings| Explainer::new(settings).beside(others).in_change(old, new_settings);
    let was = explainer(old_settings).explain(&Simulation { admission: &before, ..simulation })?;
    let will_be = explainer(new_settings).explain(&simulation)?;
    let differences = compare(&was.report, &will_be.report);
    let remedies: Vec<_> = will_be.report.workloads.iter().flat_map(|workload| workload.remedies.clone()).collect();

    let (nodes, acting) = (&will_be.report.nodes, explainer(new_settings).acting());
    let (closed_nodes, mut harms) = closures::find(&new_settings.nodes.gates, nodes, snapshot);
    harms.extend(Agents::new(&simulation, &acting, nodes).harms(installer.restarts)?);
    let done = if installer.restarts { &remedies[..] } else { &[] };
    harms.extend(harms::to_workloads(&differences, done, new.is_none(), snapshot));
    Ok(Forecast {
        harms,
        closed_nodes,
        differences,
        warnings: warnings(&will_be, snapshot),
        leftovers: old.map(|old| find_leftovers(&simulation, old, &after.0)).transpose()?.unwrap_or_default(),
        remedies,
    })
}

fn warnings(Explanation { report, unmatched_tolerations, .. }: &Explanation<'_>, snapshot: &Snapshot) -> Vec<String> {
    let seen = if snapshot.unlisted().is_empty() { "in the cluster" } else { "that you may list" };
    let unmatched = report.unmatched.iter().map(|entry| format!("The entry {entry} matches nothing {seen}."));
    let tolerations = unmatched_tolerations
        .iter()
        .map(|it| format!("The rule {} tolerates {}, but no node has such a taint.", it.rule, it.toleration));
    let locked_out = report.locked_out.iter().map(|LockOut { gate, daemon_set, taint }| {
        format!(
            "The gate {gate} locks out {daemon_set}, which does not tolerate {taint}. If the DaemonSet must run \
             while the gate holds a node, add the DaemonSet to the gate's toleratedBy."
        )
    });
    unmatched.chain(tolerations).chain(locked_out).collect()
}
