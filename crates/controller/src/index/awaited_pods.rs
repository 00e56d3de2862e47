//! The Pods that one of a gate's queries selects, by node.

use std::collections::{BTreeSet, HashMap};

use policy_core::Pod;

use super::store::{Change, ObjectName, Store};
use crate::pruning;
use crate::watches::Update;

#[derive(Default)]
pub struct AwaitedPods {
    store: Store<Pod>,
    by_node: HashMap<String, BTreeSet<ObjectName>>,
}

impl AwaitedPods {
    pub fn is_complete(&self) -> bool {
        self.store.is_complete
    }

    pub fn on(&self, node: &str) -> impl Iterator<Item = &Pod> {
        self.by_node.get(node).into_iter().flatten().filter_map(|name| self.store.objects.get(name))
    }

    /// Returns the nodes whose Pods have changed. A Pod can be created again with the same name on another node.
    pub fn apply(&mut self, update: Update) -> BTreeSet<String> {
        let mut nodes = BTreeSet::new();
        for Change { name, before } in self.store.apply(update, pruning::awaited_pod) {
            if let Some(node) = before.as_ref().and_then(Pod::node_name) {
                self.remove(node, &name);
                nodes.insert(node.to_owned());
            }
            if let Some(node) = self.store.objects.get(&name).and_then(Pod::node_name) {
                self.by_node.entry(node.to_owned()).or_default().insert(name);
                nodes.insert(node.to_owned());
            }
        }
        nodes
    }

    fn remove(&mut self, node: &str, pod: &ObjectName) {
        let Some(pods) = self.by_node.get_mut(node) else { return };
        pods.remove(pod);
        if pods.is_empty() {
            self.by_node.remove(node);
        }
    }
}
