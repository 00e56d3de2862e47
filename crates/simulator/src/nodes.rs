//! The nodes, indexed by what a Pod can select or tolerate. A change to nodes makes a new index, which shares with
//! the old one what the change leaves alone.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use policy_cluster::{CORDON, Intern, Name, Node, NodeSelector, NodeTaint, NodeTerm, Operator, Placement};
use policy_cluster::{Requirement, Virtual};

use crate::label_index::LabelIndex;
use crate::{NodeId, NodeSet};

/// The nodes that a placement allows.
pub(crate) struct Allowed {
    pub selected: NodeSet,
    pub untolerated: NodeSet,
    pub usable: NodeSet,
}

#[derive(Default)]
pub struct Nodes {
    /// A deleted node keeps its place, and a node that is still to join has one.
    list: Vec<Arc<Node>>,
    pub all: NodeSet,
    by_name: Arc<HashMap<Name, NodeId>>,
    labels: HashMap<Name, Arc<LabelIndex>>,
    /// By the value and the key of the pool label.
    pub pools: BTreeMap<Option<(&'static str, &'static str)>, NodeSet>,
    pub tainted: BTreeMap<NodeTaint, NodeSet>,
    pub(crate) cordoned: NodeSet,
    pub virtual_nodes: NodeSet,
    fargate: NodeSet,
    /// For each image, its size and the nodes that have it.
    pub(crate) images: Arc<HashMap<Name, (i64, NodeSet)>>,
    allowed: Mutex<HashMap<Intern<Placement>, Arc<Allowed>>>,
}

impl std::ops::Index<NodeId> for Nodes {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.list[node]
    }
}

impl Nodes {
    pub fn new(nodes: impl IntoIterator<Item = Node>) -> Self {
        let mut index = Self::default().with_places(nodes);
        (0..index.places()).for_each(|id| index.insert(id));
        index
    }

    /// The same nodes, with other labels, taints or cordons on some.
    #[must_use]
    pub fn changed(&self, replaced: impl IntoIterator<Item = (NodeId, Node)>) -> Self {
        let mut changed = self.with_places([]);
        for (id, node) in replaced {
            let has_other_labels = node.labels != changed[id].labels;
            changed.index_taints(id, false);
            has_other_labels.then(|| changed.remove_labels(id));
            changed.list[id] = node.into();
            changed.index_taints(id, true);
            has_other_labels.then(|| changed.insert_labels(id));
        }
        changed.without_empty_sets()
    }

    /// The same nodes, and places for some that may join.
    #[must_use]
    pub(crate) fn with_places(&self, nodes: impl IntoIterator<Item = Node>) -> Self {
        Self {
            list: self.list.iter().cloned().chain(nodes.into_iter().map(Arc::new)).collect(),
            all: self.all.clone(),
            by_name: self.by_name.clone(),
            labels: self.labels.clone(),
            pools: self.pools.clone(),
            tainted: self.tainted.clone(),
            cordoned: self.cordoned.clone(),
            virtual_nodes: self.virtual_nodes.clone(),
            fargate: self.fargate.clone(),
            images: self.images.clone(),
            allowed: Mutex::default(),
        }
    }

    /// The same nodes, and these. Also returns their ids.
    pub fn with_new(&self, nodes: impl Iterator<Item = Node> + Clone) -> (Self, NodeSet) {
        let new: NodeSet = (self.places()..).take(nodes.clone().count()).collect();
        let mut extended = self.with_places(nodes);
        new.iter().for_each(|id| extended.insert(id));
        (extended, new)
    }

    /// `joining` must have places.
    #[must_use]
    pub(crate) fn with(&self, joining: &NodeSet) -> Self {
        let mut extended = self.with_places([]);
        joining.without(&self.all).iter().for_each(|id| extended.insert(id));
        extended
    }

    #[must_use]
    pub(crate) fn without(&self, deleted: &NodeSet) -> Self {
        let mut rest = self.with_places([]);
        deleted.and(&self.all).iter().for_each(|id| rest.remove(id));
        rest.without_empty_sets()
    }

    fn insert(&mut self, id: NodeId) {
        self.all.insert(id);
        Arc::make_mut(&mut self.by_name).insert(self.list[id].name, id);
        for &(image, size) in &self.list[id].images {
            Arc::make_mut(&mut self.images).entry(image).or_insert((size, NodeSet::default())).1.insert(id);
        }
        self.insert_labels(id);
        self.index_taints(id, true);
    }

    fn remove(&mut self, id: NodeId) {
        self.all.remove(id);
        Arc::make_mut(&mut self.by_name).remove(&self.list[id].name);
        for (image, _) in &self.list[id].images {
            Arc::make_mut(&mut self.images).entry(*image).and_modify(|(_, nodes)| nodes.remove(id));
        }
        self.remove_labels(id);
        self.index_taints(id, false);
    }

    fn insert_labels(&mut self, id: NodeId) {
        let node = &self.list[id];
        self.pools.entry(node.pool_label().map(|(key, value)| (value, key))).or_default().insert(id);
        node.labels
            .iter()
            .for_each(|(key, value)| Arc::make_mut(self.labels.entry(key).or_default()).insert(id, value));
    }

    fn remove_labels(&mut self, id: NodeId) {
        self.pools.values_mut().for_each(|nodes| nodes.remove(id));
        for (key, value) in self.list[id].labels.iter() {
            self.labels.entry(key).and_modify(|label| Arc::make_mut(label).remove(id, value));
        }
    }

    fn without_empty_sets(mut self) -> Self {
        self.pools.retain(|_, nodes| !nodes.is_empty());
        self.tainted.retain(|_, nodes| !nodes.is_empty());
        self
    }

    /// Puts the node into the sets of its taints, its cordon and its kind, or takes it out of them.
    fn index_taints(&mut self, id: NodeId, is_in: bool) {
        let (node, kind) = (&self.list[id], self.list[id].virtual_kind());
        let update = |set: &mut NodeSet| if is_in { set.insert(id) } else { set.remove(id) };
        node.taints.iter().for_each(|taint| update(self.tainted.entry(*taint).or_default()));
        for (set, applies) in [
            (&mut self.cordoned, node.is_cordoned),
            (&mut self.virtual_nodes, kind.is_some()),
            (&mut self.fargate, kind == Some(Virtual::Fargate)),
        ] {
            applies.then(|| update(set));
        }
    }

    /// One more than the highest id.
    pub(crate) fn places(&self) -> usize {
        self.list.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Node> {
        self.all.iter().map(|id| &self[id])
    }

    pub fn id_of(&self, name: Name) -> Option<NodeId> {
        self.by_name.get(&name).copied()
    }

    pub fn names(&self, nodes: &NodeSet) -> Vec<Name> {
        nodes.iter().map(|id| self[id].name).collect()
    }

    pub fn filter(&self, nodes: &NodeSet, is_kept: impl Fn(&Node) -> bool) -> NodeSet {
        nodes.iter().filter(|id| is_kept(&self[*id])).collect()
    }

    pub(crate) fn with_key(&self, key: Name) -> NodeSet {
        self.labels.get(&key).map(|label| label.nodes.clone()).unwrap_or_default()
    }

    pub fn with_label(&self, key: Name, values: impl IntoIterator<Item = Name>) -> NodeSet {
        self.labels.get(&key).map(|label| label.with_values(values)).unwrap_or_default()
    }

    /// The nodes that share the label's value with one of `nodes`.
    pub(crate) fn around(&self, key: Name, nodes: &NodeSet) -> NodeSet {
        match self.labels.get(&key) {
            Some(label) if label.is_unique() => nodes.and(&label.nodes),
            _ => self.with_label(key, self.count_by_domain(key, nodes).into_iter().map(|(domain, _)| domain)),
        }
    }

    /// How many of `nodes` have each value of the label. A value may come several times, and none comes with 0.
    pub(crate) fn count_by_domain(&self, key: Name, nodes: &NodeSet) -> Vec<(Name, usize)> {
        self.labels.get(&key).map(|label| label.count_by_domain(nodes)).unwrap_or_default()
    }

    /// Looks up a label's value on a node, faster than the node's own labels can.
    pub(crate) fn topology(&self, key: Name) -> impl Fn(NodeId) -> Option<Name> + Copy {
        let values = self.labels.get(&key).map_or(&[][..], |label| label.by_node());
        move |node| *values.get(node)?
    }

    /// The values of a label on all nodes.
    pub fn values_of(&self, key: Name) -> impl Iterator<Item = Name> {
        self.labels.get(&key).into_iter().flat_map(|label| label.values())
    }

    /// How many values of the label these nodes have. All of them must have the label.
    pub(crate) fn count_domains(&self, key: Name, nodes: &NodeSet) -> usize {
        match self.labels.get(&key) {
            Some(label) if label.is_unique() => nodes.len(),
            _ => self.values_of(key).filter(|value| self.with_label(key, [*value]).overlaps(nodes)).count(),
        }
    }

    pub(crate) fn meeting(&self, wanted: &Requirement) -> NodeSet {
        let listed = || self.with_label(wanted.key, wanted.values.iter().copied());
        match wanted.operator {
            Operator::In => listed(),
            Operator::NotIn => self.all.without(&listed()),
            Operator::Exists => self.with_key(wanted.key),
            Operator::DoesNotExist => self.all.without(&self.with_key(wanted.key)),
            Operator::Gt | Operator::Lt => {
                self.with_label(wanted.key, self.values_of(wanted.key).filter(|value| wanted.holds(Some(*value))))
            }
        }
    }

    /// Each requirement of the term, with the nodes that meet it.
    pub(crate) fn requirements_of<'t>(&self, term: &'t NodeTerm) -> impl Iterator<Item = (&'t Requirement, NodeSet)> {
        let by_name = |wanted: &Requirement| {
            let named = wanted.values.iter().filter_map(|name| self.id_of(*name)).collect();
            if wanted.operator == Operator::In { named } else { self.all.without(&named) }
        };
        let of_labels = term.match_expressions.iter().map(|it| (it, self.meeting(it)));
        of_labels.chain(term.match_fields.iter().map(move |it| (it, by_name(it))))
    }

    pub(crate) fn in_term(&self, term: &NodeTerm) -> NodeSet {
        self.requirements_of(term).map(|(_, nodes)| nodes).reduce(|all, more| all.and(&more)).unwrap_or_default()
    }

    pub(crate) fn selected_by(&self, selector: &NodeSelector) -> NodeSet {
        let mut nodes = NodeSet::default();
        selector.terms.iter().for_each(|term| nodes.add(&self.in_term(term)));
        nodes
    }

    /// A Fargate node is made for one Pod, and no virtual node runs a DaemonSet's Pod.
    pub(crate) fn unfit_for(&self, placement: &Placement) -> &NodeSet {
        if placement.is_daemon { &self.virtual_nodes } else { &self.fargate }
    }

    /// The nodes that the Pod's selectors allow.
    pub fn selected(&self, placement: Intern<Placement>) -> NodeSet {
        self.allowed(placement).selected.clone()
    }

    /// The nodes that the Pod selects and tolerates, and that can run it if they have room.
    pub fn usable(&self, placement: Intern<Placement>) -> NodeSet {
        self.allowed(placement).usable.clone()
    }

    /// The nodes with a taint that keeps the Pod off.
    pub fn untolerated(&self, placement: Intern<Placement>) -> NodeSet {
        self.allowed(placement).untolerated.clone()
    }

    pub(crate) fn allowed(&self, placement: Intern<Placement>) -> Arc<Allowed> {
        let work_out = || {
            let mut selected = placement.node_name.map_or(self.all.clone(), |it| self.id_of(it).into_iter().collect());
            for (key, value) in placement.node_selector.iter() {
                selected = selected.and(&self.with_label(key, [value]));
            }
            placement.required.iter().for_each(|required| selected = selected.and(&self.selected_by(required)));
            let mut untolerated = NodeSet::default();
            let stopping = self.tainted.iter().filter(|(taint, _)| placement.is_stopped_by(&taint.as_taint()));
            stopping.for_each(|(_, nodes)| untolerated.add(nodes));
            if placement.is_stopped_by(&CORDON) {
                untolerated.add(&self.cordoned);
            }
            let usable = selected.without(&untolerated).without(self.unfit_for(&placement));
            Arc::new(Allowed { selected, untolerated, usable })
        };
        self.allowed.lock().expect("no holder panics").entry(placement).or_insert_with(work_out).clone()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(name: &str, pool: &str, taint: &str) -> Node {
        let metadata = json!({"name": name, "labels": {"pool": pool, "host": name}});
        let node = json!({"metadata": metadata, "spec": {"taints": [{"key": taint, "effect": "NoSchedule"}]}});
        policy_cluster::parse(&node.to_string()).unwrap()
    }

    /// What the index says of each node, by name.
    fn answers(nodes: &Nodes) -> Vec<String> {
        let sets = nodes.pools.iter().map(|(pool, set)| format!("{pool:?} {:?}", nodes.names(set)));
        let mut lines = Vec::from_iter(sets.chain(nodes.tainted.values().map(|set| format!("{:?}", nodes.names(set)))));
        for key in ["pool", "host"].map(Name::from) {
            lines.push(format!("{} {}", nodes.values_of(key).count(), nodes.count_domains(key, &nodes.all)));
            lines.extend(nodes.all.iter().map(|id| {
                let around = nodes.around(key, &[id].into_iter().collect());
                format!(
                    "{:?} {:?} {:?}",
                    nodes.topology(key)(id),
                    nodes.names(&around),
                    nodes.id_of(nodes[id].name) == Some(id)
                )
            }));
        }
        lines
    }

    #[test]
    fn an_index_that_was_changed_answers_like_a_new_one_and_leaves_the_old_one_alone() {
        let first = Nodes::new([node("a", "x", "t"), node("b", "x", "u"), node("c", "y", "v")]);
        let before = answers(&first);
        let (more, _) = first.with_new([node("d", "y", "t"), node("e", "z", "t")].into_iter());
        let last = more.changed([(0, node("a", "z", "w"))]).without(&[1, 2].into_iter().collect());
        assert_eq!(
            answers(&last),
            answers(&Nodes::new([node("a", "z", "w"), node("d", "y", "t"), node("e", "z", "t")]))
        );
        assert_eq!(answers(&first), before);
    }
}
