//! How much of one resource each node has left.

use std::collections::BTreeMap;

use crate::{NodeId, NodeSet};

/// For a node that sets no limit. It leaves space to give back any amount.
pub(crate) const UNLIMITED: i64 = i64::MAX / 2;

pub(crate) struct Room {
    pub free: Vec<i64>,
    /// For each amount that was asked about, the nodes that have less. Pods come in few sizes, so it is cheaper to keep
    /// these sets up to date than to look at every node for every Pod.
    short: BTreeMap<i64, NodeSet>,
}

impl Room {
    pub fn new(free: Vec<i64>) -> Self {
        Self { free, short: BTreeMap::new() }
    }

    pub fn short_of(&mut self, amount: i64) -> NodeSet {
        let find = || (0..self.free.len()).filter(|node| self.free[*node] < amount).collect();
        self.short.entry(amount).or_insert_with(find).clone()
    }

    /// Drops the last nodes, or adds nodes that have this much.
    pub fn resize(&mut self, places: usize, free: impl Fn(NodeId) -> i64) {
        let known = self.free.len();
        self.free.truncate(places);
        self.free.extend((known..places).map(free));
        for (amount, nodes) in &mut self.short {
            (places..known).for_each(|node| nodes.remove(node));
            (known..places).filter(|node| self.free[*node] < *amount).for_each(|node| nodes.insert(node));
        }
    }

    /// A negative amount is given back.
    pub fn take(&mut self, node: NodeId, amount: i64) {
        let (before, after) = (self.free[node], self.free[node] - amount);
        self.free[node] = after;
        for (_, nodes) in self.short.range_mut(before.min(after) + 1..before.max(after) + 1) {
            if amount > 0 { nodes.insert(node) } else { nodes.remove(node) }
        }
    }
}
