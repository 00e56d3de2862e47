//! What changes between two sets of settings.

use std::collections::HashMap;

use policy_cluster::Identity;
use serde::Serialize;

use super::{Report, WorkloadReport, namesakes};
use crate::NodeGroup;

/// What the new settings change for one Pod template of a workload.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    /// If two API groups have a workload of this kind and name, the custom resource's kind includes its group.
    #[serde(flatten)]
    pub identity: Identity,
    pub template: Option<String>,
    pub gains: NodeGroup,
    pub loses: NodeGroup,
    /// Whether the workload loses the last node that it could use.
    pub has_no_nodes: bool,
    /// A sentence, if a Pod that the change moves would get no running replacement.
    pub no_room: Option<String>,
    pub evicted: Vec<String>,
    #[serde(skip)]
    pub eviction_causes: Vec<String>,
    pub rejected: Option<String>,
}

/// Lists the workloads that the two reports disagree on. Both reports must be of the same snapshot.
///
/// If the snapshot has live Pods, make both reports with [`Explainer::in_change`](crate::Explainer::in_change).
pub fn compare(old: &Report<'_>, new: &Report<'_>) -> Vec<Difference> {
    let first: HashMap<_, _> = old.workloads.iter().rev().map(|it| ((&it.identity, &it.group), it)).collect();
    let by_source: HashMap<_, _> = old.workloads.iter().map(|it| ((&it.identity, &it.group, &it.source), it)).collect();
    let namesakes = namesakes(&new.workloads);
    let difference = |new: &WorkloadReport| {
        // A report shows a custom resource's templates if its settings name the kind, and otherwise only the Pods.
        let first = first.get(&(&new.identity, &new.group)).copied();
        let only = first.filter(|old| old.template.is_none() && new.template.is_none());
        let old = by_source.get(&(&new.identity, &new.group, &new.source)).copied().or(only);
        let (had, has) = (old.map_or(&new.before, |old| &old.after), &new.after);
        let old = old.or(first);
        let found = Difference {
            identity: new.identity_among(&namesakes),
            template: new.template.clone(),
            gains: has.without(had),
            loses: had.without(has),
            has_no_nodes: has.nodes.is_empty() && !had.nodes.is_empty(),
            no_room: new.no_room.clone().filter(|_| old.is_none_or(|old| old.no_room.is_none())),
            evicted: new
                .evicted
                .iter()
                .filter(|pod| old.is_none_or(|old| !old.evicted.contains(pod)))
                .cloned()
                .collect(),
            eviction_causes: new.evicted_by.keys().cloned().collect(),
            rejected: new.rejected.clone().filter(|_| old.is_none_or(|old| old.rejected.is_none())),
        };
        let is_alike = found.gains.is_empty()
            && found.loses.is_empty()
            && found.evicted.is_empty()
            && found.rejected.is_none()
            && found.no_room.is_none();
        (!is_alike).then_some(found)
    };
    new.workloads.iter().filter_map(difference).collect()
}
