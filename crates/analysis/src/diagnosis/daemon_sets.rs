//! A DaemonSet wants a Pod on each node that it selects, but creates none for a node whose taints it does not tolerate.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use serde_json::Value;

use super::{Finding, Situation, Study};
use crate::Object;
use crate::scheduler::{Host, Pod};
use crate::values::count;

impl<'s> Study<'_, 's> {
    fn pod_of_daemon_set(&self, object: &Object, value: &Value) -> Result<Pod> {
        let mut pod = Pod::read(object, &value["spec"]["template"], true)?;
        if let Some(class) = pod.placement.of_runtime_class(self.snapshot) {
            pod.placement.extend(&class);
        }
        Ok(pod)
    }

    pub(super) fn selects_no_node(&self, daemon_set: &Object) -> bool {
        let selects_none = |pod: Pod| self.nodes.iter().all(|node| pod.placement.unselected(node).next().is_some());
        !self.nodes.is_empty() && self.pod_of_daemon_set(daemon_set, &daemon_set.value()).is_ok_and(selects_none)
    }

    pub(super) fn of_daemon_set(&self, object: &'s Object, value: &Value) -> Result<Option<Finding<'s>>> {
        let (mut pod, mut finding) = (self.pod_of_daemon_set(object, value)?, self.finding(object));
        let pods = self.pods_of(&object.qualified_identity());
        let node_of = |it: &&Object| {
            it.node_name
                .clone()
                .or_else(|| Pod::read(it, &it.value(), true).ok()?.placement.target().map(str::to_owned))
        };
        let with_pod: HashSet<_> = pods.iter().filter_map(node_of).collect();
        let is_tolerated = |host: &Host<'_>| !host.node.taints().any(|taint| pod.placement.is_stopped_by(&taint));
        let selected = self.scheduler.hosts.iter().filter(|host| pod.placement.unselected(&host.node).next().is_none());
        let (unreal, real): (Vec<_>, Vec<_>) = selected.partition(|host| host.node.virtual_kind().is_some());
        let (reached, mut kept_off): (Vec<&Host<'_>>, Vec<_>) =
            real.iter().partition(|host| is_tolerated(host) || with_pod.contains(&host.node.name));

        kept_off.retain(|host| !host.node.is_leaving());

        let landed: Vec<_> = unreal.iter().filter(|host| is_tolerated(host)).map(|host| &host.node).collect();
        if !landed.is_empty() {
            let kinds: BTreeSet<_> = landed.iter().filter_map(|node| node.virtual_kind()).collect();
            finding.situations.push(Situation::OnVirtualNodes {
                nodes: landed.iter().map(|node| node.name.clone()).collect(),
                requirements: kinds.into_iter().map(|kind| kind.label().join("!=")).collect(),
            });
        }
        if pods.is_empty() && self.is_named(&object.identity) && self.selects_no_node(object) {
            finding.situations.push(Situation::SelectsNoNode);
            kept_off = self.scheduler.hosts.iter().collect();
        }
        finding.daemon_set = (!kept_off.is_empty() || !landed.is_empty()).then_some(object);
        if !kept_off.is_empty() {
            finding.nodes = self.judge(&mut pod, &kept_off, &mut finding.not_checked);
        }

        let reported = |key| count(&value["status"][key]);
        let on_real_node =
            |it: &&Object| node_of(it).is_none_or(|name| unreal.iter().all(|host| host.node.name != name));
        let pods: Vec<_> = pods.into_iter().filter(|it| unreal.is_empty() || on_real_node(it)).collect();
        let wanted =
            if self.nodes.is_empty() { reported("desiredNumberScheduled").unwrap_or(0) } else { reached.len() };
        let counted =
            self.count(wanted, &pods, ["currentNumberScheduled", "numberReady"].map(|key| reported(key).unwrap_or(0)));
        let has_pods = self.snapshot.gap_in_namespace("Pod", &object.identity.namespace).is_none();
        if reported("currentNumberScheduled").is_some() || (object.is_stored && has_pods) {
            finding.situations.extend(self.shortfall(object, value, &counted, &pods));
            finding.placed_and_wanted =
                Some((counted.placed, wanted + kept_off.len())).filter(|_| !real.is_empty() || self.nodes.is_empty());
        }
        let has_pending = pods.iter().any(|it| it.is_unscheduled_pod());
        Ok((has_pending || finding.daemon_set.is_some() || !finding.situations.is_empty()).then_some(finding))
    }
}
