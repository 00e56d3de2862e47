use fixedbitset::FixedBitSet;

/// A node's place in [`Nodes`](crate::Nodes).
pub type NodeId = usize;

/// Filters work on whole sets, so that judging a Pod takes nearly as long on ten nodes as on thousands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeSet(FixedBitSet);

impl NodeSet {
    pub fn contains(&self, node: NodeId) -> bool {
        self.0.contains(node)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_clear()
    }

    pub fn len(&self) -> usize {
        self.0.count_ones(..)
    }

    pub(crate) fn count_in(&self, other: &Self) -> usize {
        self.0.intersection_count(&other.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = NodeId> {
        self.0.ones()
    }

    pub fn first(&self) -> Option<NodeId> {
        self.0.minimum()
    }

    /// At most `count` nodes, from the first at or after `start`, and then from the beginning.
    pub(crate) fn sample(&self, start: NodeId, count: usize) -> Vec<NodeId> {
        let mut later = self.0.clone();
        later.remove_range(..start.min(later.len()));
        later.ones().chain(self.iter().take_while(|node| *node < start)).take(count).collect()
    }

    pub fn insert(&mut self, node: NodeId) {
        self.0.grow_and_insert(node);
    }

    pub fn remove(&mut self, node: NodeId) {
        if self.contains(node) {
            self.0.remove(node);
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.0.union_with(&other.0);
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        !self.0.is_disjoint(&other.0)
    }

    #[must_use]
    pub fn and(&self, other: &Self) -> Self {
        let mut both = self.clone();
        both.0.intersect_with(&other.0);
        both
    }

    #[must_use]
    pub fn without(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        rest.0.difference_with(&other.0);
        rest
    }
}

impl FromIterator<NodeId> for NodeSet {
    fn from_iter<I: IntoIterator<Item = NodeId>>(nodes: I) -> Self {
        Self(nodes.into_iter().collect())
    }
}
