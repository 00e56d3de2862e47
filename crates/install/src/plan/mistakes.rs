//! Signs that a gate is misspelt.

use policy_analysis::NodeVocabulary;
use policy_cluster::Snapshot;
use policy_core::Settings;
use policy_core::settings::NodeMatch;

/// Returns a warning for each label and condition that a gate names, but that no node has.
pub fn unknown_names(settings: &Settings<'_>, snapshot: &Snapshot) -> Vec<String> {
    let gates = || settings.nodes.gates.iter().filter(|gate| !gate.retired);
    if gates().next().is_none() || snapshot.of_core_kind("Node").next().is_none() {
        return Vec::new();
    }
    let known = NodeVocabulary::of(snapshot);
    let unknown_in = |part: &NodeMatch<'_>| {
        let labels = part.labels.0.iter().filter_map(|wanted| known.unknown_label(wanted));
        labels
            .chain(part.conditions.0.iter().filter_map(|wanted| known.unknown_condition(wanted.key)))
            .collect::<Vec<_>>()
    };
    let mut warnings = Vec::new();
    for gate in gates() {
        let parts = gate.ready_when.parts().map(|part| ("readyWhen", &part.node));
        for (key, part) in [("match", &gate.matcher)].into_iter().chain(parts) {
            warnings
                .extend(unknown_in(part).iter().map(|cause| format!("Check the {key} of gate {}. {cause}", gate.name)));
        }
    }
    warnings
}
