//! Workloads that lose no Pod, but whose next Pod has other nodes to choose from.

use anyhow::Result;

use super::change::ChangedNode;
use super::{Effect, Study, When};
use crate::QualifiedIdentity;
use crate::scheduler::Placement;

impl Study<'_> {
    pub(super) fn follow_reach(&mut self) -> Result<()> {
        let (snapshot, admission) = (self.what_if.snapshot, self.what_if.admission);
        for (workload, placement) in self.workloads.idle_placements(snapshot, admission)? {
            self.note_last_node(&workload, &placement);
            self.note_gains(&workload, &placement);
        }
        let loses_a_taint = |(&host, changed): (&usize, &ChangedNode)| {
            changed.before.taints.iter().any(|taint| !self.cluster.node(host).taints.contains(taint))
        };
        if self.cluster.changed.iter().any(loses_a_taint) {
            for (workload, placement) in self.workloads.next_placements(snapshot, admission)? {
                self.note_gains(&workload, &placement);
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

    /// Free room is not counted: there is no telling how much there will be by the workload's next Pod.
    fn note_last_node(&mut self, workload: &QualifiedIdentity, placement: &Placement) {
        let cluster = &self.cluster;
        let lost: Vec<_> =
            cluster.changed.iter().filter(|(_, it)| placement.can_use(&it.before)).map(|(host, _)| *host).collect();
        let is_left = |host| placement.can_use(cluster.node(host)) && cluster.short_stay(placement, host).is_none();
        if lost.is_empty() || (0..cluster.scheduler.hosts.len()).any(is_left) {
            return;
        }
        let impact = self.impacts.add(Effect::Pending, workload, When::NextPod);
        impact.note("No node would be left that its template may use.".to_owned());
        for host in lost {
            let cause = placement.obstacles(cluster.node(host)).next().or_else(|| cluster.short_stay(placement, host));
            cause.iter().for_each(|cause| impact.add_obstacle(cause, cluster.name_of(host)));
        }
    }
}
