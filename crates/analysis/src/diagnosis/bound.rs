//! Pods that have a node, and still do not run there.

use std::collections::HashSet;

use anyhow::Result;

use super::{Diagnoser, Finding, Situation};
use crate::messages::with_message;
use crate::pod_status::stuck_container;
use crate::scheduler::{Host, Placement, Pod};
use crate::values::text;
use crate::{Cause, Object, QualifiedIdentity};

/// The reasons that a kubelet gives for refusing a Pod, other than those that start with `OutOf`.
const REFUSALS: [&str; 11] = [
    "AppArmor",
    "NodeAffinity",
    "NodePorts",
    "PodOSNotSupported",
    "ProviderFailed",
    "SMTAlignmentError",
    "SysctlForbidden",
    "TaintToleration",
    "TopologyAffinityError",
    "UnexpectedAdmissionError",
    "VolumeAttachmentLimitExceeded",
];

/// Searches the JSON text, because most Pods are running and need not be parsed.
fn is_in_phase(pod: &Object, phase: &str) -> bool {
    pod.json.contains(&format!("\"phase\":\"{phase}\""))
}

fn refusal_by_node(pod: &Object) -> Option<String> {
    let status = (is_in_phase(pod, "Failed") || is_in_phase(pod, "Pending")).then(|| pod.value()["status"].take())?;
    let (reason, message) = (text(&status["reason"]), text(&status["message"]));
    let is_refused =
        reason.starts_with("OutOf") || REFUSALS.contains(&reason) || message.starts_with("Pod was rejected");
    is_refused.then(|| with_message(reason, message))
}

pub fn is_refused_by_node(pod: &Object) -> bool {
    refusal_by_node(pod).is_some()
}

impl<'s> Diagnoser<'_, 's> {
    /// `healthy` has the workloads whose Pods are all scheduled.
    pub(super) fn of_bound_pods(&self, healthy: &HashSet<QualifiedIdentity>) -> Result<Vec<Finding<'s>>> {
        let mut found = Vec::new();
        for pod in self.snapshot.of_core_kind("Pod").filter(|pod| !pod.is_being_deleted) {
            found.extend(self.why_not_running(pod, healthy).map(|situation| (pod, situation)));
        }
        for host in
            self.scheduler.hosts.iter().filter(|host| host.node.taints.iter().any(|it| it.effect == "NoExecute"))
        {
            for pod in self.snapshot.pods_on(&host.node.name).filter(|pod| !pod.has_ended && pod.controller.is_some()) {
                found.extend(self.eviction_loop(pod, host)?.map(|situation| (pod, situation)));
            }
        }
        // Report only one Pod for each workload and situation.
        let mut seen = HashSet::new();
        found
            .retain(|(pod, situation)| self.is_in_scope(pod) && seen.insert((self.workload_of(pod), situation.name())));
        let finding = |(pod, situation)| {
            let is_waiting = matches!(situation, Situation::NotStarted { .. });
            let without_nodes = if is_waiting { self.claims_without_volume(pod)? } else { Vec::new() };
            Ok(Finding { situations: vec![situation], without_nodes, ..self.finding(pod) })
        };
        found.into_iter().map(finding).collect()
    }

    fn claims_without_volume(&self, pod: &Object) -> Result<Vec<Cause>> {
        Ok(self.scheduler.faulty_claims(&Pod::read(pod, &pod.value(), false)?))
    }

    fn why_not_running(&self, object: &Object, healthy: &HashSet<QualifiedIdentity>) -> Option<Situation> {
        let place = || Some((object.identity.clone(), object.node_name.clone()?));
        if let Some(reason) = refusal_by_node(object) {
            let (pod, node) = place()?;
            let is_left_over = object.has_ended && !self.is_named(&pod) && self.has_successor(object, healthy);
            return (!is_left_over).then_some(Situation::RefusedByNode { pod, node, reason });
        }
        let (pod, node) = is_in_phase(object, "Pending").then(place)??;
        if !self.nodes.is_empty() && self.snapshot.built_in("Node", "", &node).is_none() {
            return Some(Situation::NotStarted { pod, node, reason: "no node of that name was found".to_owned() });
        }
        let value = object.value();
        let stuck = stuck_container(&value).map(|it| with_message(it.reason, it.message));
        let event = || self.scheduler.events.latest(object, |it| it.is_warning && it.reason != "FailedScheduling");
        let reason = stuck.or_else(|| event().map(|it| with_message(&it.reason, &it.message)))?;
        Some(Situation::NotStarted { pod, node, reason })
    }

    fn has_successor(&self, pod: &Object, healthy: &HashSet<QualifiedIdentity>) -> bool {
        let Some(owner) = self.snapshot.controller_of(pod) else { return false };
        let replicates = |it: &QualifiedIdentity| it.group == "apps" && healthy.contains(it);
        let runs = |it: &&Object| it.node_name.is_some() && !is_in_phase(it, "Failed");
        self.snapshot.qualified_lineage(pod).iter().any(replicates) || self.owned_by(&owner).iter().any(runs)
    }

    fn eviction_loop(&self, pod: &Object, host: &Host<'_>) -> Result<Option<Situation>> {
        // Kubernetes adds a NoSchedule taint beside each of its own NoExecute taints, so these cause no loop.
        let mut taints = host.node.taints.iter().filter(|it| !it.key.starts_with("node.kubernetes.io/")).peekable();
        let Some(mut spec) = taints.peek().map(|_| pod.value()["spec"].take()) else { return Ok(None) };
        spec["nodeName"].take();
        let placement = Placement::read(&spec, pod.is_daemon_pod())?;
        let Some((taint, seconds)) = taints.find_map(|it| Some((it, placement.seconds_under(&it.as_taint())?))) else {
            return Ok(None);
        };
        let is_open = |node| placement.can_use(node);
        let can_stay =
            || self.nodes.iter().any(|it| is_open(it) && !it.taints().any(|taint| placement.is_evicted_by(&taint)));
        let was_evicted = || {
            let owner = pod.controller.as_ref().map_or("", |(owner, _)| &owner.name);
            self.scheduler.events.has_taint_eviction(&pod.identity.namespace, &format!("{owner}-"))
        };
        let loops = is_open(&host.node) && (!can_stay() || was_evicted());
        Ok(loops.then(|| Situation::EvictionLoop { node: host.node.name.clone(), taint: taint.clone(), seconds }))
    }
}
