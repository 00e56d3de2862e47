//! Workloads that lose no Pod, but whose next Pod has other nodes to choose from.

use anyhow::Result;

use super::change::ChangedNode;
use super::obstacles::is_solved_by_new_node;
use super::{Effect, Predictor, When};
use crate::scheduler::{Placement, Pod};
use crate::{Cause, QualifiedIdentity};

impl Predictor<'_> {
    pub(super) fn follow_reach(&mut self) -> Result<()> {
        let (snapshot, admission) = (self.what_if.snapshot, self.what_if.admission);
        for (workload, pod) in self.workloads.first_pods(snapshot, admission)? {
            self.note_last_node(&workload, &pod);
            self.note_gains(&workload, &pod.placement);
        }
        let loses_a_taint = |(&host, changed): (&usize, &ChangedNode)| {
            changed.before.taints.iter().any(|taint| !self.cluster.node(host).taints.contains(taint))
        };
        if self.cluster.changed.iter().any(loses_a_taint) {
            for (workload, pod) in self.workloads.next_pods(snapshot, admission)? {
                self.note_gains(&workload, &pod.placement);
            }
        }
        Ok(())
    }

    fn note_gains(&mut self, workload: &QualifiedIdentity, placement: &Placement) {
        for (&host, changed) in &self.cluster.changed {
            let node = self.cluster.node(host);
            if !placement.can_use(&changed.before) && placement.can_use(node) {
                self.impacts.add(Effect::GainsNodes, workload, When::NOW).nodes.insert(node.name.clone());
            }
        }
    }

    /// Reports a workload that loses the last node that it can use. Free capacity is ignored, because it may differ by
    /// the time the workload creates a Pod.
    fn note_last_node(&mut self, workload: &QualifiedIdentity, pod: &Pod) {
        let (cluster, placement) = (&self.cluster, &pod.placement);
        let filters = cluster.scheduler.filters(pod, &mut Vec::new());
        // Whether the host is large enough, and can reach the Pod's volumes.
        let suits = |host: usize| {
            let can_change =
                |cause: Cause| is_solved_by_new_node(&cause) || matches!(cause, Cause::Taint { .. } | Cause::Cordon);
            filters.causes(&cluster.scheduler.hosts[host]).all(can_change)
        };
        let lost = cluster.changed.iter().filter(|(host, it)| placement.can_use(&it.before) && suits(**host));
        let lost: Vec<_> = lost.map(|(host, _)| *host).collect();
        let is_left = |host| {
            placement.can_use(cluster.node(host))
                && cluster.reason_not_to_stay(placement, host).is_none()
                && suits(host)
        };
        if lost.is_empty() || (0..cluster.scheduler.hosts.len()).any(is_left) {
            return;
        }
        let impact = self.impacts.add(Effect::Pending, workload, When::NextPod);
        impact.note(
            "No other node is left that the workload can use, that is large enough, and that can reach the \
             workload's volumes."
                .to_owned(),
        );
        for host in lost {
            let cause =
                placement.obstacles(cluster.node(host)).next().or_else(|| cluster.reason_not_to_stay(placement, host));
            cause.iter().for_each(|cause| impact.add_obstacle(cause, cluster.name_of(host)));
        }
    }
}
