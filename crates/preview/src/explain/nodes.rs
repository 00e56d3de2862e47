use std::collections::BTreeSet;

use anyhow::{Context, Result};
use bumpalo::Bump;
use policy_native::model::marks;
use policy_native::nodes;
use policy_native::settings::NodeSettings;
use serde::Serialize;

use super::native::{self, Visible};
use super::reach::Node;
use crate::manifests::Manifest;
use crate::simulation::{Simulation, in_parallel};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeReport {
    pub name: String,
    pub held_by: Vec<Wait>,
    /// Startup gates that do not hold this node, but would hold a new one like it.
    pub would_hold_if_new: Vec<Wait>,
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub before: Node,
    #[serde(skip)]
    pub after: Node,
    /// The paths of the entries that match it.
    #[serde(skip)]
    pub matching: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Wait {
    pub gate: String,
    pub waits_for: String,
}

pub fn study(
    simulation: &Simulation,
    settings: &NodeSettings<'_>,
    matched: &mut BTreeSet<String>,
) -> Result<Vec<NodeReport>> {
    let manifests: Vec<_> = simulation.manifests.iter().filter(|manifest| manifest.is_core("Node")).collect();
    let reports = in_parallel("studying nodes", &manifests, |manifest| {
        report(simulation, settings, manifest)
            .with_context(|| format!("{}: {}", simulation.location(manifest), manifest.identity))
    })?;
    matched.extend(reports.iter().flat_map(|report| report.matching.iter().cloned()));
    Ok(reports)
}

fn report(simulation: &Simulation, settings: &NodeSettings<'_>, manifest: &Manifest) -> Result<NodeReport> {
    let (name, before) = (&manifest.identity.name, simulation.object(manifest));
    let review = simulation.review(manifest, &simulation.request(manifest))?;
    let after = review.mutated_object.as_ref().unwrap_or(before);
    let (arena, cluster) = (Bump::new(), Visible(simulation.visible_to(manifest)));
    // The module's warning already says why a node is unreadable.
    let survey = nodes::survey(&native::request(manifest, after, &arena), settings, &cluster).unwrap_or_default();

    let holders: Vec<_> = marks::names_in(after["metadata"]["annotations"][marks::WAITING_FOR].as_str()).collect();
    let wait = |gate: &str| {
        let unmet = survey.unmet.iter().find(|(unready, _)| unready.name == gate).map(|(_, unmet)| unmet.to_string());
        let otherwise = match settings.gates.iter().any(|known| known.name == gate) {
            true => "the next write to the node",
            false => "a gate that is not in these settings",
        };
        Wait { gate: gate.to_owned(), waits_for: unmet.unwrap_or_else(|| otherwise.to_owned()) }
    };
    let unready = survey.unmet.iter().map(|(gate, _)| gate).filter(|gate| survey.matching.contains(&gate.source));
    Ok(NodeReport {
        name: name.clone(),
        held_by: holders.iter().map(|gate| wait(gate)).collect(),
        would_hold_if_new: unready.filter(|gate| !holders.contains(&gate.name)).map(|gate| wait(gate.name)).collect(),
        before: Node::read(name, before)?,
        after: Node::read(name, after)?,
        matching: survey.matching.iter().map(|source| source.path()).collect(),
        warnings: review.warnings,
    })
}
