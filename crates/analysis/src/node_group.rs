//! Some nodes, named for people by their pools and their zone.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use policy_cluster::{Name, Node, ZONE_LABEL};
use policy_simulator::{NodeSet, Nodes};
use serde::{Serialize, Serializer};

use crate::{counted, some_of};

#[derive(Clone, Default)]
pub struct NodeGroup {
    pub index: Arc<Nodes>,
    pub set: NodeSet,
}

impl NodeGroup {
    pub fn new(index: &Arc<Nodes>, set: NodeSet) -> Self {
        Self { index: index.clone(), set }
    }

    pub fn len(&self) -> usize {
        self.set.len()
    }

    pub fn is_empty(&self) -> bool {
        self.set.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Node> {
        self.set.iter().map(|node| &self.index[node])
    }

    pub fn names(&self) -> Vec<Name> {
        self.index.names(&self.set)
    }

    /// The value and the key of each pool label. `None` if a node has no pool.
    pub fn pools(&self) -> Option<Vec<(&'static str, &'static str)>> {
        let known = self.index.pools.iter().filter(|(_, nodes)| nodes.overlaps(&self.set)).map(|(pool, _)| *pool);
        // A surge node is not in the index.
        let others = self.set.without(&self.index.all);
        let others = others.iter().map(|node| self.index[node].pool_label().map(|(key, value)| (value, key)));
        BTreeSet::from_iter(known.chain(others)).into_iter().collect()
    }

    /// The zone that all the nodes are in, if the cluster has others.
    fn zone(&self) -> Option<Name> {
        let (key, zone) = (ZONE_LABEL.into(), self.iter().next()?.labels.get(ZONE_LABEL)?);
        let is_only = self.set.without(&self.index.with_label(key, [zone])).is_empty();
        (is_only && self.index.values_of(key).nth(1).is_some()).then_some(zone)
    }
}

/// Such as `worker-1`, `the pool gpu` or `4 nodes of the pools apps, spot in zone westeurope-2`.
impl fmt::Display for NodeGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, zone) = (self.len(), self.zone().map(|zone| format!(" in zone {zone}")).unwrap_or_default());
        let Some(pools) = self.pools().filter(|_| count > 1) else {
            return match count {
                0..=3 => f.write_str(&some_of(&self.names())),
                _ => write!(f, "{}{zone}", counted(count, "node")),
            };
        };
        let names = Vec::from_iter(pools.iter().map(|(value, _)| *value)).join(", ");
        let noun = if pools.len() == 1 { "pool" } else { "pools" };
        let is_whole =
            pools.iter().map(|pool| self.index.pools.get(&Some(*pool)).map_or(0, NodeSet::len)).sum::<usize>() == count;
        if is_whole { write!(f, "the {noun} {names}") } else { write!(f, "{count} nodes of the {noun} {names}{zone}") }
    }
}

impl Serialize for NodeGroup {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter().map(|node| node.name))
    }
}
