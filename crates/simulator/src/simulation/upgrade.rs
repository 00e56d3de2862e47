//! An upgrade of node pools, as AKS does it. Surge nodes join, the old nodes are drained and reimaged in batches, and
//! the surge nodes are drained and deleted.

use policy_cluster::Node;

use super::run::Run;
use super::{Action, Trigger, When};
use crate::{NodeId, NodeSet};

#[derive(Clone)]
pub struct PoolUpgrade {
    pub nodes: Vec<NodeId>,
    /// How many nodes are drained at a time. At least 1.
    pub batch: usize,
    /// The surge nodes, once for each way in which they may fall into zones. The orders take turns among these.
    pub surges: Vec<Vec<Node>>,
}

impl Run<'_, '_> {
    /// Returns the node whose drain does not end. The upgrade stops there.
    pub fn upgrade(&mut self, pools: &[PoolUpgrade]) -> Result<(), NodeId> {
        for (pool, surges) in pools.iter().zip(&self.plan.surges) {
            let surge = &surges[self.outcome.surge % surges.len()];
            self.join(surge);
            self.settle();
            for batch in pool.nodes.chunks(pool.batch) {
                self.empty(batch)?;
                self.set_nodes(Action::Reimage, batch, |id, run| run.plan.before[id].clone());
                self.note_new_room();
                self.settle();
            }
            if !surge.is_empty() {
                self.empty(&Vec::from_iter(surge.iter()))?;
                self.delete_nodes(surge);
            }
        }
        Ok(())
    }

    fn set_nodes(&mut self, action: Action, nodes: &[NodeId], new: impl Fn(NodeId, &Self) -> Node) {
        nodes.iter().for_each(|node| self.record_step(action, None, Some(*node)));
        let changed = self.simulator.state.nodes().changed(nodes.iter().map(|id| (*id, new(*id, self))));
        self.simulator.state.set_nodes(changed.into());
    }

    /// A reimage takes minutes, so the cluster comes to rest before the nodes return.
    fn empty(&mut self, nodes: &[NodeId]) -> Result<(), NodeId> {
        self.set_nodes(Action::Cordon, nodes, |id, run| Node { is_cordoned: true, ..run.plan.before[id].clone() });
        self.drain(nodes, &|_| true)?;
        self.settle();
        let waiting = Vec::from_iter(self.parked_pods().map(|pod| self.first_of(pod)));
        self.outcome.waited.extend(waiting);
        // These Pods have come back since the drain, because they tolerate the cordon.
        let returned = Vec::from_iter(nodes.iter().flat_map(|node| self.simulator.drained_from(*node, &|_| true)));
        returned.into_iter().for_each(|pod| self.evict(pod, Trigger::Drain, When::NOW));
        Ok(())
    }

    fn delete_nodes(&mut self, nodes: &NodeSet) {
        self.simulator.state.set_nodes(self.simulator.state.nodes().without(nodes).into());
        for node in nodes.iter() {
            self.record_step(Action::Remove, None, Some(node));
            for pod in self.simulator.state.host(node).pods.clone() {
                self.evict(pod, Trigger::NodeDeleted, When::NOW);
            }
        }
    }
}
