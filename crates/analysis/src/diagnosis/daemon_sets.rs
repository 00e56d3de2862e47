//! A DaemonSet wants a Pod on each node that it selects, but creates none for a node whose taints it does not tolerate.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use serde_json::Value;

use super::{Diagnoser, Finding, Situation};
use crate::Object;
use crate::scheduler::{Host, Node, Pod};
use crate::values::count;

/// The nodes that a DaemonSet selects.
#[derive(Default)]
struct SelectedHosts<'h, 's> {
    /// Real nodes that have the DaemonSet's Pod, or whose taints the DaemonSet tolerates.
    reached: Vec<&'h Host<'s>>,
    /// Real nodes that a taint keeps the DaemonSet off. Nodes that are being removed are left out.
    kept_off: Vec<&'h Host<'s>>,
    has_real_node: bool,
    virtual_nodes: Vec<&'h Node>,
}

/// The node that a DaemonSet's Pod is on, or was created for.
fn node_of(pod: &Object) -> Option<String> {
    let target = || Pod::read(pod, &pod.value(), true).ok()?.placement.target().map(str::to_owned);
    pod.node_name.clone().or_else(target)
}

fn tolerates(template: &Pod, node: &Node) -> bool {
    !node.taints().any(|taint| template.placement.is_stopped_by(&taint))
}

/// Returns a situation if the DaemonSet creates Pods for any of these virtual nodes.
fn on_virtual_nodes(template: &Pod, virtual_nodes: &[&Node]) -> Option<Situation> {
    let tolerated: Vec<_> = virtual_nodes.iter().filter(|node| tolerates(template, node)).collect();
    let kinds: BTreeSet<_> = tolerated.iter().filter_map(|node| node.virtual_kind()).collect();
    (!tolerated.is_empty()).then(|| Situation::OnVirtualNodes {
        nodes: tolerated.iter().map(|node| node.name.clone()).collect(),
        requirements: kinds.into_iter().map(|kind| kind.label().join("!=")).collect(),
    })
}

impl<'s> Diagnoser<'_, 's> {
    fn pod_of_daemon_set(&self, object: &Object, value: &Value) -> Result<Pod> {
        let mut pod = Pod::read(object, &value["spec"]["template"], true)?;
        if let Some(class) = pod.placement.of_runtime_class(self.snapshot) {
            pod.placement.extend(&class);
        }
        Ok(pod)
    }

    pub(super) fn selects_no_node(&self, daemon_set: &Object) -> bool {
        let selects_none = |pod: Pod| self.nodes.iter().all(|node| !pod.placement.selects(node));
        !self.nodes.is_empty() && self.pod_of_daemon_set(daemon_set, &daemon_set.value()).is_ok_and(selects_none)
    }

    fn selected_hosts(&self, template: &Pod, pods: &[&Object]) -> SelectedHosts<'_, 's> {
        let with_pod: HashSet<_> = pods.iter().filter_map(|pod| node_of(pod)).collect();
        let mut selected = SelectedHosts::default();
        for host in self.scheduler.hosts.iter().filter(|host| template.placement.selects(&host.node)) {
            if host.node.virtual_kind().is_some() {
                selected.virtual_nodes.push(&host.node);
                continue;
            }
            selected.has_real_node = true;
            if tolerates(template, &host.node) || with_pod.contains(&host.node.name) {
                selected.reached.push(host);
            } else if !host.node.is_leaving() {
                selected.kept_off.push(host);
            }
        }
        selected
    }

    pub(super) fn of_daemon_set(&self, object: &'s Object, value: &Value) -> Result<Option<Finding<'s>>> {
        let (mut template, mut finding) = (self.pod_of_daemon_set(object, value)?, self.finding(object));
        let mut pods = self.pods_of(&object.qualified_identity());
        let mut hosts = self.selected_hosts(&template, &pods);

        finding.situations.extend(on_virtual_nodes(&template, &hosts.virtual_nodes));
        if pods.is_empty() && self.is_named(&object.identity) && self.selects_no_node(object) {
            finding.situations.push(Situation::SelectsNoNode);
            hosts.kept_off = self.scheduler.hosts.iter().collect();
        }
        if !hosts.kept_off.is_empty() {
            finding.nodes = self.judge(&mut template, &hosts.kept_off, &mut finding.not_checked);
        }
        finding.daemon_set = (!hosts.kept_off.is_empty() || !finding.situations.is_empty()).then_some(object);

        if !hosts.virtual_nodes.is_empty() {
            pods.retain(|pod| node_of(pod).is_none_or(|name| hosts.virtual_nodes.iter().all(|it| it.name != name)));
        }
        self.count_daemon_pods(object, value, &pods, &hosts, &mut finding);
        let has_pending = pods.iter().any(|it| it.is_unscheduled_pod());
        Ok((has_pending || finding.daemon_set.is_some() || !finding.situations.is_empty()).then_some(finding))
    }

    /// Adds to `finding` how many Pods the DaemonSet has and wants, and why Pods are missing, if the snapshot tells.
    fn count_daemon_pods(
        &self,
        object: &Object,
        value: &Value,
        pods: &[&Object],
        hosts: &SelectedHosts<'_, '_>,
        finding: &mut Finding<'s>,
    ) {
        let reported = |key| count(&value["status"][key]);
        let has_pods = self.snapshot.gap_in_namespace("Pod", &object.identity.namespace).is_none();
        let can_count = reported("currentNumberScheduled").is_some() || (object.is_stored && has_pods);
        if !can_count {
            return;
        }
        let wanted =
            if self.nodes.is_empty() { reported("desiredNumberScheduled").unwrap_or(0) } else { hosts.reached.len() };
        let counted =
            self.count(wanted, pods, ["currentNumberScheduled", "numberReady"].map(|key| reported(key).unwrap_or(0)));
        finding.situations.extend(self.shortfall(object, value, &counted, pods));
        if hosts.has_real_node || self.nodes.is_empty() {
            finding.placed_and_wanted = Some((counted.placed, wanted + hosts.kept_off.len()));
        }
    }
}
