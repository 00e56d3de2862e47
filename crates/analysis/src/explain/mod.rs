//! Reports on what settings would do to a cluster, and on what a change of settings would do.

mod agents;
mod closures;
mod comparison;
mod forecast;
mod harms;
mod ignored;
mod installer;
mod leftovers;
mod nodes;
mod reach;
mod remedies;
mod report;
mod restarts;
mod tolerations;
mod typos;
mod workloads;

use std::collections::BTreeSet;

use anyhow::Result;
pub use closures::ClosedNode;
pub use comparison::{Difference, compare};
pub use forecast::{Forecast, forecast};
pub use harms::{Harm, HarmKind};
pub use ignored::ignored_objects;
pub use installer::Installer;
pub use leftovers::Leftover;
pub use nodes::NodeReport;
use policy_core::settings::Rule;
use policy_core::{Settings, Source};
pub use reach::Reach;
pub use remedies::{Remedy, pods_fixed_by_update};
use report::CAVEAT;
pub use report::{LockOut, Report};
pub use restarts::harms_of_restarts;
use tolerations::KnownTaints;
pub use tolerations::UnmatchedToleration;
use workloads::rule_path;
pub use workloads::{WorkloadReport, namesakes};

use crate::gates::without_taints_of;
use crate::what_if::{Prediction, WhatIf};
use crate::{CombinedAdmission, Layer, Simulation};

/// Identifies an entry of the settings: an index into [`Explainer::acting`], and the entry's path.
pub(crate) type Entry = (usize, String);

pub struct Explanation<'a> {
    pub report: Report<'a>,
    /// Empty where there are no Nodes.
    pub unmatched_tolerations: Vec<UnmatchedToleration>,
}

/// Reports on settings that act alone. Use an [`Explainer`] to include other installations.
pub fn explain<'a>(simulation: &Simulation<'_>, settings: &Settings<'a>) -> Result<Report<'a>> {
    Ok(Explainer::new(settings).explain(simulation)?.report)
}

/// Builds a report from a simulation. It must be given the settings that the simulation's admission uses.
#[derive(Clone, Copy)]
pub struct Explainer<'e, 'a> {
    own: &'e Settings<'a>,
    others: &'e [Layer<'a>],
    warns_of_others: bool,
    pub(crate) old: Option<&'e Layer<'e>>,
    new: Option<&'e Settings<'e>>,
}

impl<'e, 'a> Explainer<'e, 'a> {
    pub fn new(settings: &'e Settings<'a>) -> Self {
        Self { own: settings, others: &[], warns_of_others: false, old: None, new: None }
    }

    /// Sets the other installations that take part in admission.
    #[must_use]
    pub fn beside(self, others: &'e [Layer<'a>]) -> Self {
        Self { others, ..self }
    }

    /// Sets whether to report unmatched entries and locked-out DaemonSets for the other installations too.
    #[must_use]
    pub fn warning_of_others(self, warns_of_others: bool) -> Self {
        Self { warns_of_others, ..self }
    }

    /// Call this for both reports of a comparison. A live Pod is then judged as its replacement would be, without what
    /// `old` added to it.
    #[must_use]
    pub fn in_change(self, old: Option<&'e Layer<'e>>, new: &'e Settings<'e>) -> Self {
        Self { old, new: Some(new), ..self }
    }

    /// The settings that the report is about, then those of the other installations.
    pub(crate) fn acting(&self) -> Vec<&'e Settings<'a>> {
        std::iter::once(self.own).chain(self.others.iter().map(|layer| layer.settings)).collect()
    }

    /// The settings whose entries are reported on. They are a prefix of `acting`.
    pub(crate) fn reported(&self) -> Vec<&'e Settings<'a>> {
        if self.warns_of_others { self.acting() } else { vec![self.own] }
    }

    /// The settings of `acting`, plus the old and the new settings of the change.
    pub(crate) fn involved(&self) -> Vec<&'e Settings<'e>> {
        let mut all: Vec<&Settings<'_>> = self.acting();
        all.extend(self.old.map(|old| old.settings).into_iter().chain(self.new));
        all
    }

    pub fn explain(&self, simulation: &Simulation<'_>) -> Result<Explanation<'a>> {
        let nodes = nodes::report_all(simulation, &self.acting())?;
        let mut matched: BTreeSet<_> = nodes.iter().flat_map(|node| node.matching.iter().cloned()).collect();
        let workloads = workloads::report_all(simulation, self, &nodes, &mut matched)?;
        let unmatched_tolerations = self.unmatched_tolerations(&nodes);
        let remedies = workloads.iter().flat_map(|workload| &workload.remedies);
        let report = Report {
            unmatched: self.unmatched(&matched, simulation.snapshot.namespace()),
            locked_out: self.locked_out(&workloads, &nodes),
            restart_commands: remedies.map(ToString::to_string).collect(),
            workloads,
            nodes,
            note: CAVEAT,
        };
        Ok(Explanation { report, unmatched_tolerations })
    }

    /// What the simulator says of the change: the Nodes as `nodes` has them, and then a rollout where one is needed.
    pub(crate) fn predict(&self, simulation: &Simulation<'_>, nodes: &[NodeReport]) -> Result<Prediction> {
        let changed = nodes.iter().filter(|it| {
            (&it.before.taints, &it.before.labels, it.before.is_cordoned)
                != (&it.after.taints, &it.after.labels, it.after.is_cordoned)
        });
        let earlier = CombinedAdmission::by_name(self.others.iter().cloned().chain(self.old.cloned()));
        let what_if = WhatIf {
            snapshot: simulation.snapshot,
            admission: simulation,
            replaced: self.old,
            restarts_daemon_sets: false,
        };
        what_if.predict_settings_with(changed.map(|it| it.after.clone()).collect(), &earlier)
    }

    /// Names an entry, such as `spot (pods.rules[0])`. An entry of another installation also gets that installation's
    /// name.
    fn describe(&self, source: Source<'_>, (place, path): &Entry) -> String {
        let entry = source.name.map_or(path.clone(), |name| format!("{name} ({path})"));
        match place.checked_sub(1) {
            Some(other) => format!("{entry} of installation {}", self.others[other].installation),
            None => entry,
        }
    }

    /// Lists the entries that match nothing. If the snapshot is limited to one `namespace`, a rule that could match in
    /// another namespace is skipped.
    fn unmatched(&self, matched: &BTreeSet<Entry>, namespace: Option<&str>) -> Vec<String> {
        let mut found = Vec::new();
        for (place, settings) in self.reported().into_iter().enumerate() {
            let gate_rules = settings.gate_rules();
            let rules = settings.pods.rules.iter().chain(&gate_rules);
            let rules = rules.filter(|rule| namespace.is_none_or(|namespace| is_only_for(rule, namespace)));
            let is_retired = |source| settings.nodes.gates.iter().any(|gate| gate.retired && gate.source == source);
            let for_nodes = settings.nodes.entries().map(|(source, ..)| source).filter(|source| !is_retired(*source));
            let entries = (rules.map(|rule| (rule.source, (place, rule_path(rule.source)))))
                .chain(for_nodes.map(|source| (source, (place, source.path().to_string()))));
            let unmatched = entries.filter(|(_, entry)| !matched.contains(entry));
            found.extend(unmatched.map(|(source, entry)| self.describe(source, &entry)));
        }
        found
    }

    fn unmatched_tolerations(&self, nodes: &[NodeReport]) -> Vec<UnmatchedToleration> {
        if nodes.is_empty() {
            return Vec::new();
        }
        let (taints, mut found) = (KnownTaints::new(nodes, &self.acting()), Vec::new());
        for (place, settings) in self.reported().into_iter().enumerate() {
            for rule in &settings.pods.rules {
                found.extend(rule.tolerations.iter().filter(|it| taints.has_none_for(it)).map(|toleration| {
                    let rule = self.describe(rule.source, &(place, rule_path(rule.source)));
                    UnmatchedToleration { rule, toleration: toleration.to_string() }
                }));
            }
        }
        found
    }

    /// Lists the DaemonSets that select a gate's nodes, but do not tolerate the gate's taints.
    fn locked_out(&self, workloads: &[WorkloadReport], nodes: &[NodeReport]) -> Vec<LockOut<'a>> {
        let all_gates: Vec<_> = self.acting().into_iter().flat_map(|it| it.nodes.gates.iter().cloned()).collect();
        let daemon_sets: Vec<_> = workloads.iter().filter(|workload| workload.identity.kind == "DaemonSet").collect();
        let (namesakes, mut found) = (namesakes(daemon_sets.iter().copied()), Vec::new());
        for (place, settings) in self.reported().into_iter().enumerate() {
            for gate in settings.nodes.gates.iter().filter(|gate| !gate.retired) {
                let gated = nodes.iter().filter(|node| node.is_matched_by(place, gate));
                let released: Vec<_> = gated.map(|node| without_taints_of(&all_gates, &node.after)).collect();
                for workload in &daemon_sets {
                    let Some(pod) = &workload.placement else { continue };
                    let belongs = nodes.is_empty() || released.iter().any(|node| pod.can_use(node));
                    let taint = gate.taints.iter().find(|taint| belongs && pod.is_stopped_by(taint));
                    found.extend(taint.map(|taint| LockOut {
                        gate: gate.name,
                        daemon_set: workload.identity_among(&namesakes),
                        taint: taint.to_string(),
                    }));
                }
            }
        }
        found
    }
}

fn is_only_for(rule: &Rule<'_>, namespace: &str) -> bool {
    rule.matches().iter().all(|it| !it.namespaces.is_empty() && it.namespaces.iter().all(|it| it.as_str() == namespace))
}
