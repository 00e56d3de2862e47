//! Why a new Pod finds no node, and whether an autoscaler might add one.

use std::collections::{BTreeSet, HashMap};

use super::change::Cluster;
use super::departures::QueuedPod;
use super::{Blockage, Impact};
use crate::messages::some_of;
use crate::{Cause, Obstacle};

const NODES_NAMED: usize = 10;

#[derive(Clone)]
pub(super) struct Explanation {
    obstacles: Vec<Blockage>,
    /// The pools whose next node would take the Pod.
    pools: Vec<String>,
}

pub(super) fn explain(cluster: &Cluster<'_>, queued: &QueuedPod<'_>) -> Explanation {
    let (scheduler, pod) = (&cluster.scheduler, &queued.pod);
    let (filters, mut blocked, mut pools) =
        (scheduler.filters(pod, &mut Vec::new()), HashMap::<_, Vec<_>>::new(), BTreeSet::new());
    let hosts =
        scheduler.hosts.iter().enumerate().filter(|(index, _)| queued.only_host().is_none_or(|own| own == *index));
    for (index, host) in hosts.filter(|(_, host)| pod.placement.target().is_none_or(|name| name == host.node.name)) {
        // Report only the first group of causes. Other faults of a node that the Pod cannot use anyway would hide the
        // real cause.
        let mut causes: Vec<_> = pod.placement.unselected(&host.node).collect();
        if causes.is_empty() {
            causes.extend(pod.placement.obstacles(&host.node));
        }
        if causes.is_empty() {
            causes.extend(cluster.reason_not_to_stay(&pod.placement, index));
        }
        if causes.is_empty() {
            causes.extend(filters.causes(host));
            if !pod.placement.is_daemon() && causes.iter().all(is_solved_by_new_node) {
                pools.insert(host.node.pool());
            }
        }
        causes.dedup_by(|one, other| is_same_anti_affinity(one, other));
        causes.into_iter().for_each(|cause| blocked.entry(cause).or_default().push(host.node.name.as_str()));
    }
    let node_pools =
        scheduler.node_pools.iter().filter(|pool| !pod.placement.is_daemon() && pool.causes(pod).is_empty());
    pools.extend(node_pools.map(|pool| pool.node.pool()));
    let pools = pools.into_iter().map(|pool| pool.unwrap_or_else(|| "a pool that the workload can use".to_owned()));
    // The nodes that the Pod does not select matter least.
    let (mut blocked, mut obstacles) = (Vec::from_iter(blocked), Vec::new());
    blocked.sort_by(|(one, _), (other, _)| (one.is_selection(), one).cmp(&(other.is_selection(), other)));
    blocked.iter().for_each(|(cause, nodes)| add(&mut obstacles, cause, nodes));
    Explanation { obstacles, pools: pools.collect() }
}

fn is_same_anti_affinity(one: &Cause, other: &Cause) -> bool {
    match (one, other) {
        (Cause::PodAntiAffinity { key, .. }, Cause::PodAntiAffinity { key: other_key, .. }) => key == other_key,
        _ => false,
    }
}

/// Whether an empty node of the same kind would not have this obstacle.
pub(super) fn is_solved_by_new_node(cause: &Cause) -> bool {
    matches!(
        cause,
        Cause::TooLittle { allocatable: None, .. }
            | Cause::NoPodSlot { .. }
            | Cause::HostPort { .. }
            | Cause::PodAntiAffinity { .. }
            | Cause::MaxSkew { .. }
    )
}

/// Causes that differ only in their remark are one obstacle.
fn add(obstacles: &mut Vec<Blockage>, cause: &Cause, nodes: &[&str]) {
    let Obstacle { reason, detail, .. } = cause.obstacle();
    let at = obstacles.iter().position(|it| it.reason == reason && it.detail == detail).unwrap_or_else(|| {
        obstacles.push(Blockage { reason, detail, message: cause.to_string(), nodes: Vec::new(), node_count: 0 });
        obstacles.len() - 1
    });
    let known = &mut obstacles[at];
    known.nodes.extend(nodes.iter().take(NODES_NAMED.saturating_sub(known.node_count)).map(|node| (*node).to_owned()));
    known.node_count += nodes.len();
}

impl Impact {
    pub(super) fn add_obstacle(&mut self, cause: &Cause, node: &str) {
        add(&mut self.obstacles, cause, &[node]);
    }

    /// Only the workload's first Pending Pod is explained.
    pub(super) fn add_explanation(&mut self, explanation: &Explanation, queued: &QueuedPod<'_>) {
        if !self.obstacles.is_empty() {
            return;
        }
        self.obstacles.clone_from(&explanation.obstacles);
        let is_in_the_way =
            |key: &&String| self.obstacles.iter().any(|it| it.detail.split(['=', ':']).next() == Some(key));
        if let Some(key) = queued.lost_tolerations.iter().find(is_in_the_way) {
            self.note(format!(
                "The current Pod has a toleration for {key} that comes from neither its template nor the \
                 settings. If another webhook adds this toleration, the new Pod may fit."
            ));
        }
        if !explanation.pools.is_empty() {
            self.autoscaler_may_help = true;
            self.note(format!("The Pod would fit if an autoscaler added a node to {}.", some_of(&explanation.pools)));
        }
    }
}
