//! Pods that have a node, and still do not run there.

use std::collections::HashSet;

use policy_cluster::{Event, Node, Object, Phase, Pod, QualifiedIdentity, Typed};

use super::{Diagnoser, Finding, Situation};
use crate::with_message;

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

pub fn refusal_by_node(pod: &Pod) -> Option<String> {
    let (reason, message) = (pod.trouble.reason.as_str(), pod.trouble.message.as_str());
    let is_refused =
        reason.starts_with("OutOf") || REFUSALS.contains(&reason) || message.starts_with("Pod was rejected");
    (is_refused && matches!(pod.phase, Phase::Failed | Phase::Pending)).then(|| with_message(reason, message))
}

impl<'s> Diagnoser<'_, 's> {
    /// `healthy` has the workloads whose Pods are all scheduled.
    pub(super) fn of_bound_pods(&self, healthy: &HashSet<QualifiedIdentity>) -> Vec<Finding<'s>> {
        let pods = self.snapshot.all::<Pod>().filter(|pod| !pod.object.is_being_deleted());
        let mut found = Vec::from_iter(pods.filter_map(|pod| Some((pod, self.why_not_running(pod, healthy)?))));
        for node in self.state.nodes().iter().filter(|node| node.taints.iter().any(|it| it.effect == "NoExecute")) {
            let pods = self.snapshot.pods_on(node.name).filter(|pod| !pod.has_ended() && pod.controller.is_some());
            found.extend(pods.filter_map(Object::get).filter_map(|pod| Some((pod, self.eviction_loop(pod, node)?))));
        }
        // Report only one Pod for each workload and situation.
        let mut seen = HashSet::new();
        found.retain(|(pod, situation)| {
            self.is_in_scope(pod.object) && seen.insert((self.top_of(pod.object), situation.name()))
        });
        let finding = |(pod, situation): (Typed<'s, Pod>, _)| {
            let is_waiting = matches!(situation, Situation::NotStarted { .. });
            let without_nodes =
                if is_waiting { self.state.faulty_claims(&policy_simulator::Pod::of(pod)) } else { Vec::new() };
            Finding { situations: vec![situation], without_nodes, ..self.finding(pod.object) }
        };
        found.into_iter().map(finding).collect()
    }

    fn why_not_running(&self, body: Typed<'_, Pod>, healthy: &HashSet<QualifiedIdentity>) -> Option<Situation> {
        let (object, pod, node) = (body.object, body.object.identity, body.node?);
        if let Some(reason) = refusal_by_node(&body) {
            let is_left_over = object.has_ended() && !self.is_named(&pod) && self.has_successor(object, healthy);
            return (!is_left_over).then_some(Situation::RefusedByNode { pod, node, reason });
        }
        let nodes = Some(self.state.nodes()).filter(|_| body.phase == Phase::Pending)?;
        if !nodes.all.is_empty() && nodes.id_of(node).is_none() {
            return Some(Situation::NotStarted { pod, node, reason: "no node of that name was found".to_owned() });
        }
        let stuck = body.trouble.stuck_container.map(|it| with_message(&it.reason, &it.message));
        let event = || self.snapshot.latest_event(object, |it| it.is_warning && it.reason != "FailedScheduling");
        let reason = stuck.or_else(|| event().map(|it| with_message(&it.reason, &it.message)))?;
        Some(Situation::NotStarted { pod, node, reason })
    }

    fn has_successor(&self, pod: &Object, healthy: &HashSet<QualifiedIdentity>) -> bool {
        let Some(owner) = self.snapshot.controller_of(pod) else { return false };
        let replicates = |it: &QualifiedIdentity| it.group == "apps" && healthy.contains(it);
        let runs = |it: &Pod| it.node.is_some() && it.phase != Phase::Failed;
        self.snapshot.lineage(pod).iter().any(replicates)
            || self.snapshot.owned_by(&owner).filter_map(Object::pod).any(runs)
    }

    fn eviction_loop(&self, pod: Typed<'_, Pod>, node: &Node) -> Option<Situation> {
        let (placement, nodes) = (pod.spec.placement, self.state.nodes());
        // Kubernetes adds a NoSchedule taint beside each of its own NoExecute taints, so these cause no loop.
        let mut taints = node.taints.iter().filter(|it| !it.key.starts_with("node.kubernetes.io/"));
        let (&taint, seconds) = taints.find_map(|it| Some((it, placement.seconds_under(&it.as_taint())?)))?;
        let evicting = nodes.tainted.iter().filter(|(taint, _)| placement.is_evicted_by(&taint.as_taint()));
        let can_stay = pod.target.is_none()
            && !evicting.fold(nodes.usable(placement), |left, (_, it)| left.without(it)).is_empty();
        let was_evicted = || {
            let prefix = format!("{}-", pod.object.controller.map_or("", |owner| owner.identity.name.as_str()));
            let mut events = self.snapshot.all::<Event>().filter(|it| it.reason == "TaintManagerEviction");
            events.any(|it| {
                it.object.identity.namespace == pod.object.identity.namespace && it.about.name.starts_with(&prefix)
            })
        };
        (placement.can_use(node) && (!can_stay || was_evicted())).then_some(Situation::EvictionLoop {
            node: node.name,
            taint,
            seconds,
        })
    }
}
