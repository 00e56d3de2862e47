//! The nodes that a Pod can use, whatever runs there.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use policy_cluster::{Intern, Node, Placement};
use policy_simulator::{NodeSet, Nodes};
use serde::Serialize;

use crate::{NodeGroup, Obstacle};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reach {
    pub nodes: NodeGroup,
    /// The other nodes, by the first thing that blocks each.
    pub blocked_by: BTreeMap<String, NodeGroup>,
}

impl Reach {
    /// Both must be for the same list of nodes.
    pub(crate) fn without(&self, other: &Self) -> NodeGroup {
        NodeGroup::new(&self.nodes.index, self.nodes.set.without(&other.nodes.set))
    }

    pub(crate) fn has_same_nodes(&self, other: &Self) -> bool {
        self.without(other).is_empty() && other.without(self).is_empty()
    }
}

/// Most workloads of a cluster have the same placement, so each result is computed once and stored once.
pub(crate) struct ReachCache {
    nodes: Arc<Nodes>,
    by_placement: Mutex<HashMap<Intern<Placement>, Arc<Reach>>>,
}

impl ReachCache {
    pub fn new<'n>(nodes: impl Iterator<Item = &'n Node>) -> Self {
        Self { nodes: Nodes::new(nodes.cloned()).into(), by_placement: Mutex::default() }
    }

    pub fn reach(&self, placement: Intern<Placement>) -> Arc<Reach> {
        let work_out = || {
            let (mut left, mut blocked_by) = (self.nodes.all.clone(), BTreeMap::new());
            for (cause, closed) in self.nodes.obstacles(placement) {
                if closed.overlaps(&left) {
                    let none = NodeGroup::new(&self.nodes, NodeSet::default());
                    blocked_by.entry(Obstacle::of(&cause).to_string()).or_insert(none).set.add(&closed.and(&left));
                    left = left.without(&closed);
                }
            }
            Arc::new(Reach { nodes: NodeGroup::new(&self.nodes, left), blocked_by })
        };
        self.by_placement.lock().expect("no holder panics").entry(placement).or_insert_with(work_out).clone()
    }
}
