//! Pods that affinity and spread cannot tell apart, such as the replicas of a Deployment. They are judged together, so
//! that placing one Pod does not take longer the more siblings it has.

use std::borrow::Cow;
use std::cell::OnceCell;

use crate::{NodeId, NodeSet, Pod, PodId};

/// A smaller crowd is counted again each time, because its sets would take more memory than they save time.
const WORTH_KEEPING: usize = 16;

/// The first set has the nodes with at least one Pod, the second those with at least two, and so on.
#[derive(Clone, Default)]
pub(crate) struct Layers(pub Vec<NodeSet>);

impl Layers {
    fn add(&mut self, node: NodeId) {
        match self.0.iter_mut().find(|layer| !layer.contains(node)) {
            Some(layer) => layer.insert(node),
            None => self.0.push([node].into_iter().collect()),
        }
    }

    fn remove(&mut self, node: NodeId) {
        self.0.iter_mut().rfind(|layer| layer.contains(node)).into_iter().for_each(|layer| layer.remove(node));
    }
}

/// Which Pods on a node count.
#[derive(Clone, Copy)]
pub(crate) enum Counted {
    WithTerminating,
    WithoutTerminating,
}

impl Counted {
    fn node_of(self, pod: &Pod<'_>) -> Option<NodeId> {
        pod.occupied().filter(|_| matches!(self, Self::WithTerminating) || pod.is_scheduled())
    }
}

#[derive(Default)]
pub(crate) struct Crowd {
    /// Never empty. The first stands for all.
    pub members: Vec<PodId>,
    layers: [OnceCell<Layers>; 2],
}

impl Crowd {
    /// Where the members are. `pods` are all Pods, by id.
    pub fn layers(&self, pods: &[Pod<'_>], counted: Counted) -> Cow<'_, Layers> {
        let count = || {
            let mut layers = Layers::default();
            self.members.iter().filter_map(|id| counted.node_of(&pods[*id])).for_each(|node| layers.add(node));
            layers
        };
        match self.members.len() {
            ..WORTH_KEEPING => Cow::Owned(count()),
            _ => Cow::Borrowed(self.layers[counted as usize].get_or_init(count)),
        }
    }

    /// Call this whenever a member changes. `None` means that the Pod does not exist.
    pub fn update(&mut self, before: Option<&Pod<'_>>, after: Option<&Pod<'_>>) {
        for counted in [Counted::WithTerminating, Counted::WithoutTerminating] {
            if let Some(layers) = self.layers[counted as usize].get_mut() {
                before.and_then(|pod| counted.node_of(pod)).into_iter().for_each(|node| layers.remove(node));
                after.and_then(|pod| counted.node_of(pod)).into_iter().for_each(|node| layers.add(node));
            }
        }
    }
}
