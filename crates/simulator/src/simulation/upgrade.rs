//! An upgrade of node pools, as AKS does it. Surge nodes join, the old nodes are drained and reimaged in batches, and
//! the surge nodes are drained and deleted.

use policy_cluster::Node;

use super::parked::Moment;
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
            self.note_waiting(Moment::default());
            pool.nodes.chunks(pool.batch).try_for_each(|batch| self.reimage(batch))?;
            if !surge.is_empty() {
                self.empty(&Vec::from_iter(surge.iter()))?;
                self.delete_nodes(surge);
            }
        }
        Ok(())
    }

    /// The nodes return as they were, so they cannot help a Pod that was asleep before.
    fn reimage(&mut self, nodes: &[NodeId]) -> Result<(), NodeId> {
        let (before, start) = (self.simulator.state.nodes().clone(), self.parked.now());
        self.empty(nodes)?;
        nodes.iter().for_each(|node| self.record_step(Action::Reimage, None, Some(*node)));
        self.simulator.state.set_nodes(before);
        self.note_new_room(start);
        self.settle();
        Ok(())
    }

    fn note_waiting(&mut self, since: Moment) {
        let waiting = Vec::from_iter(self.parked.since(since).map(|pod| self.first_of(pod)));
        self.outcome.waited.extend(waiting);
    }

    /// A reimage takes minutes, so the cluster comes to rest before the nodes return.
    fn empty(&mut self, nodes: &[NodeId]) -> Result<(), NodeId> {
        nodes.iter().for_each(|node| self.record_step(Action::Cordon, None, Some(*node)));
        let cordon = |id: &NodeId| (*id, Node { is_cordoned: true, ..self.plan.before[*id].clone() });
        let (cordoned, start) = (self.simulator.state.nodes().changed(nodes.iter().map(cordon)), self.parked.now());
        self.simulator.state.set_nodes(cordoned.into());
        self.drain(nodes, &|_| true)?;
        self.settle();
        self.note_waiting(start);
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
