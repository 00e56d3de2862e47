//! Where the node controller departs from the simulated outage.

use std::collections::BTreeSet;

use policy_cluster::{Name, ZONE_LABEL};
use policy_simulator::{Change, Plan};

/// In a zone of at most this many nodes, the node controller evicts nothing while over 55% of them are down, but not
/// all.
const SMALL_ZONE: usize = 50;

pub(super) fn held_back_evictions(plan: &Plan<'_>) -> Option<String> {
    let Change::Lose(lost) = &plan.change else { return None };
    let (nodes, key) = (&plan.after, Name::from(ZONE_LABEL));
    let zones = BTreeSet::from_iter(lost.iter().map(|node| nodes[node].labels.get(key)));
    let zone = zones.into_iter().find(|zone| {
        let all = zone.map_or(nodes.all.clone(), |zone| nodes.with_label(key, [zone]));
        let down = if all.len() <= SMALL_ZONE { nodes.filter(&all, |node| !node.is_ready()).len() } else { 0 };
        down > 2 && down < all.len() && down * 100 >= all.len() * 55
    })?;
    Some(format!(
        "Over half of the nodes of {} would be down. Kubernetes then evicts nothing there, so the Pods are \
         replaced only once those Nodes are deleted.",
        zone.map_or("the cluster".to_owned(), |zone| format!("zone {zone}"))
    ))
}
