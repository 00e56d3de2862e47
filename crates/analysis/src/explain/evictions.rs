//! The running Pods that a change to their node would evict.

use std::collections::HashMap;

use anyhow::{Context, Result};
use policy_core::model::{Effect, Taint};

use super::NodeReport;
use crate::Object;
use crate::scheduler::Placement;

/// The nodes that gain a NoExecute taint, or whose labels change.
pub(crate) struct Evictions<'n>(HashMap<&'n str, &'n NodeReport>);

impl<'n> Evictions<'n> {
    pub fn on(nodes: &'n [NodeReport]) -> Self {
        let may_evict =
            |node: &&NodeReport| new_taints(node).next().is_some() || node.before.labels != node.after.labels;
        Self(nodes.iter().filter(may_evict).map(|node| (node.name.as_str(), node)).collect())
    }

    /// Names what evicts the Pod, if anything does. `workload` is the Pod's workload.
    ///
    /// A DaemonSet deletes its Pod at once from a node that its template no longer selects. A kubelet stops any other
    /// such Pod when the kubelet next restarts.
    pub fn cause_for(&self, pod: &Object, workload: Option<&Object>) -> Result<Option<String>> {
        let Some(node) = pod.node_name.as_deref().and_then(|name| self.0.get(name)) else { return Ok(None) };
        let own = Placement::read(&pod.value()["spec"], false).with_context(|| pod.to_string())?;
        if let Some(taint) = new_taints(node).find(|taint| own.is_evicted_by(taint)) {
            return Ok(Some(format!("the taint {taint}")));
        }
        let daemon_set = workload.filter(|_| pod.is_daemon_pod());
        let template = daemon_set.and_then(|it| Placement::read(&it.value()["spec"]["template"]["spec"], true).ok());
        if !template.iter().chain([&own]).any(|it| it.selects(&node.before) && !it.selects(&node.after)) {
            return Ok(None);
        }
        let (before, after) = (&node.before.labels, &node.after.labels);
        let lost = before.iter().filter(|(key, value)| after.get(*key) != Some(value) && !is_mark(key));
        let lost: Vec<_> = lost.map(|(key, value)| format!("{key}={value}")).collect();
        Ok(Some(match lost.is_empty() {
            true => "a change to the node's labels".to_owned(),
            false => format!("the loss of the node's label {}", lost.join(", ")),
        }))
    }
}

fn new_taints(node: &NodeReport) -> impl Iterator<Item = Taint<'_>> {
    let is_new = |taint: &Taint<'_>| node.before.taints().all(|old| old != *taint);
    node.after.taints().filter(move |taint| taint.effect == Some(Effect::NoExecute) && is_new(taint))
}

/// Naming the policy's own marks would only hide the gate's label.
fn is_mark(key: &str) -> bool {
    key.contains("taints-and-tolerations/")
}
