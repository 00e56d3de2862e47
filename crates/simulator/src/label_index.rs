//! The nodes that have one label, by its value.

use std::sync::OnceLock;

use foldhash::HashMap;
use policy_cluster::Name;

use crate::{NodeId, NodeSet};

/// Up to this many domains, comparing whole sets is faster than going node by node.
const FEW_DOMAINS: usize = 8;

/// The nodes that have one value. A label such as the hostname has a domain for each node, and those need no set.
#[derive(Clone)]
enum Domain {
    One(NodeId),
    Several(NodeSet),
}

#[derive(Clone, Default)]
pub(crate) struct LabelIndex {
    pub nodes: NodeSet,
    domains: HashMap<Name, Domain>,
    /// By node. Built only for a label that is used as a topology.
    values: OnceLock<Vec<Option<Name>>>,
}

impl LabelIndex {
    pub fn insert(&mut self, node: NodeId, value: Name) {
        self.nodes.insert(node);
        let grow = |domain: &mut Domain| match domain {
            Domain::One(first) => *domain = Domain::Several([*first, node].into_iter().collect()),
            Domain::Several(nodes) => nodes.insert(node),
        };
        self.domains.entry(value).and_modify(grow).or_insert(Domain::One(node));
        if let Some(values) = self.values.get_mut() {
            set_value(values, node, Some(value));
        }
    }

    pub fn remove(&mut self, node: NodeId, value: Name) {
        self.nodes.remove(node);
        match self.domains.get_mut(&value) {
            Some(Domain::Several(nodes)) if nodes.len() > 1 => nodes.remove(node),
            _ => drop(self.domains.remove(&value)),
        }
        if let Some(values) = self.values.get_mut() {
            set_value(values, node, None);
        }
    }

    /// Whether no two nodes have the same value.
    pub fn is_unique(&self) -> bool {
        self.domains.len() == self.nodes.len()
    }

    pub fn values(&self) -> impl Iterator<Item = Name> {
        self.domains.keys().copied()
    }

    pub fn with_values(&self, values: impl IntoIterator<Item = Name>) -> NodeSet {
        let mut nodes = NodeSet::default();
        for domain in values.into_iter().filter_map(|value| self.domains.get(&value)) {
            match domain {
                Domain::One(only) => nodes.insert(*only),
                Domain::Several(members) => nodes.add(members),
            }
        }
        nodes
    }

    /// How many of `nodes` have each value. A value may come several times, and none comes with 0.
    pub fn count_by_domain(&self, nodes: &NodeSet) -> Vec<(Name, usize)> {
        if self.domains.len() > FEW_DOMAINS {
            let by_node = self.by_node();
            return nodes.iter().filter_map(|node| Some(((*by_node.get(node)?)?, 1))).collect();
        }
        let count = |domain: &Domain| match domain {
            Domain::One(only) => usize::from(nodes.contains(*only)),
            Domain::Several(members) => members.count_in(nodes),
        };
        self.domains.iter().map(|(value, domain)| (*value, count(domain))).filter(|(_, count)| *count > 0).collect()
    }

    /// Each node's value. The list may end before the last node.
    pub fn by_node(&self) -> &[Option<Name>] {
        self.values.get_or_init(|| {
            let mut values = Vec::new();
            for (&value, domain) in &self.domains {
                match domain {
                    Domain::One(only) => set_value(&mut values, *only, Some(value)),
                    Domain::Several(members) => members.iter().for_each(|it| set_value(&mut values, it, Some(value))),
                }
            }
            values
        })
    }
}

fn set_value(values: &mut Vec<Option<Name>>, node: NodeId, value: Option<Name>) {
    values.resize(values.len().max(node + 1), None);
    values[node] = value;
}
