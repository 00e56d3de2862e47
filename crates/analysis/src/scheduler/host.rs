//! A node, with the Pods that take up room on it.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;

use super::pod::BoundPod;
use super::resources::{self, Amounts};
use super::{Node, NodeTaint, Pod};
use crate::Object;
use crate::values::condition;

const NOT_READY: &str = "node.kubernetes.io/not-ready";
/// The priority of the PriorityClass system-node-critical.
const HIGHEST_PRIORITY: i32 = 2_000_001_000;

pub struct Host<'s> {
    pub object: &'s Object,
    pub node: Arc<Node>,
    /// `None` where the snapshot lacks the node's status.
    pub allocatable: Option<Amounts>,
    pub used: Amounts,
    pub bound_pods: Vec<BoundPod<'s>>,
    /// Whether a Pod on the node has anti-affinity. Most nodes have no such Pod, so their Pods can be skipped.
    pub(super) has_anti_affinity: bool,
}

impl<'s> Host<'s> {
    pub(super) fn read(object: &'s Object, pods: impl Iterator<Item = &'s Object>) -> Result<Self> {
        let value = object.value();
        let allocatable = value["status"]["allocatable"].as_object().map(Amounts::read);
        let node = read_node(object, &value)?.into();
        let mut host = Self {
            object,
            node,
            allocatable,
            used: Amounts::default(),
            bound_pods: Vec::new(),
            has_anti_affinity: false,
        };
        for pod in pods.filter(|pod| !pod.has_ended) {
            host.add_pod(BoundPod::read(pod)?);
        }
        Ok(host)
    }

    /// Replaces the node with `changed`, and returns the old node.
    pub fn change_node(&mut self, changed: &Value) -> Result<Arc<Node>> {
        Ok(std::mem::replace(&mut self.node, read_node(self.object, changed)?.into()))
    }

    pub fn add_pod(&mut self, bound: BoundPod<'s>) {
        self.used.add(&bound.requests);
        self.has_anti_affinity |= !bound.anti_affinity.is_empty();
        self.bound_pods.push(bound);
    }

    pub fn remove_pods(&mut self, is_removed: impl Fn(&BoundPod<'s>) -> bool) -> Vec<BoundPod<'s>> {
        let gone: Vec<_> = self.bound_pods.extract_if(.., |bound| is_removed(bound)).collect();
        gone.iter().for_each(|bound| self.used.subtract(&bound.requests));
        gone
    }

    /// Whether the node is known to have none of the resource.
    pub fn lacks(&self, resource: &str) -> bool {
        self.allocatable.as_ref().is_some_and(|allocatable| allocatable.get(resource) == 0)
    }

    /// How much of the resource is left; `None` if the node sets no limit to it.
    pub fn free(&self, resource: &str) -> Option<i128> {
        let allocatable = self.allocatable.as_ref()?;
        match resource {
            resources::PODS => Some(allocatable.given(resource)? - i128::try_from(self.bound_pods.len()).ok()?),
            _ => Some(allocatable.get(resource) - self.used.get(resource)),
        }
    }

    /// Whether the Pod's requests would fit once every Pod below this priority had left.
    pub fn has_room_above(&self, priority: i32, pod: &Pod) -> bool {
        let lower = || self.bound_pods.iter().filter(|bound| bound.priority < priority);
        let has_enough = |(resource, wanted): (&str, i128)| {
            let freed = || {
                lower().map(|it| if resource == resources::PODS { 1 } else { it.requests.get(resource) }).sum::<i128>()
            };
            wanted == 0 || self.free(resource).is_none_or(|free| free + freed() >= wanted)
        };
        pod.requests.iter().chain([(resources::PODS, 1)]).all(has_enough)
    }

    /// Whether the Pod would get room by preemption if it had the highest priority, and gets none with its own.
    pub fn would_make_room_for(&self, pod: &Pod) -> bool {
        self.has_room_above(HIGHEST_PRIORITY, pod) && !self.has_room_above(pod.priority(), pod)
    }
}

fn read_node(object: &Object, value: &Value) -> Result<Node> {
    let mut node = Node::read(&object.identity.name, value).with_context(|| object.to_string())?;
    // The controller manager adds this taint within moments.
    if condition(value, "Ready", "False").is_some() && node.taints.iter().all(|it| it.key != NOT_READY) {
        node.taints.push(NodeTaint { key: NOT_READY.into(), value: String::new(), effect: "NoSchedule".into() });
    }
    Ok(node)
}
