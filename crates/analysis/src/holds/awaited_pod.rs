//! Why the Pod that a gate waits for is not Ready, or is not there.

use std::collections::HashMap;

use policy_core::nodes::PREDECESSOR_PERIOD;
use policy_core::settings::{Gate, PodQuery};
use serde_json::Value;

use super::times::time_in;
use super::{Awaited, NodeDiagnoser, name_of};
use crate::events::Events;
use crate::messages::{some_of, with_message};
use crate::pod_status::stuck_container;
use crate::scheduler::{Node, Placement};
use crate::values::{condition, text};
use crate::{Cause, Object, Snapshot, Step};

/// The DaemonSets, Pods and Events that every held node needs. They are read only once.
pub struct Agents<'s> {
    /// Each DaemonSet, with its Pod template.
    daemon_sets: Vec<(&'s Object, Value)>,
    /// DaemonSets' Pods that are not yet scheduled, by the node that each was made for.
    unscheduled: HashMap<String, Vec<&'s Object>>,
    events: Events,
}

impl<'s> Agents<'s> {
    fn of(snapshot: &'s Snapshot) -> Self {
        let mut unscheduled = HashMap::<_, Vec<_>>::new();
        for pod in snapshot.objects.iter().filter(|it| it.is_unscheduled_pod() && it.is_daemon_pod()) {
            if let Some(node) = Placement::read(&pod.value()["spec"], true).ok().as_ref().and_then(Placement::target) {
                unscheduled.entry(node.to_owned()).or_default().push(pod);
            }
        }
        let daemon_sets = snapshot.of_kind("apps", "DaemonSet").map(|it| (it, it.value()["spec"]["template"].take()));
        Self { daemon_sets: daemon_sets.collect(), unscheduled, events: Events::of(snapshot) }
    }
}

fn selects(query: &PodQuery<'_>, owner: &Object, pod_or_template: &Value) -> bool {
    owner.identity.namespace == query.namespace
        && query.labels.first_unmet(|key| pod_or_template["metadata"]["labels"][key].as_str()).is_none()
}

impl<'i> NodeDiagnoser<'i> {
    fn agents(&self) -> &Agents<'i> {
        self.agents.get_or_init(|| Agents::of(self.snapshot))
    }

    pub(super) fn awaited_pod(&self, query: &PodQuery<'_>, gate: &Gate<'_>, node: &Value) -> Awaited {
        if let Some(gap) = self.snapshot.gap_in_namespace("Pod", query.namespace) {
            return Awaited {
                state: format!("The Pod that the gate waits for was not checked, because {gap}."),
                ..Awaited::default()
            };
        }
        let name = name_of(node);
        let unscheduled = self.agents().unscheduled.get(name).into_iter().flatten().copied();
        let pods = self.snapshot.pods_on(name).chain(unscheduled).filter(|pod| selects(query, pod, &pod.value()));
        match pods.min_by_key(|pod| (pod.has_ended, pod.is_being_deleted, pod.node_name.is_none())) {
            Some(pod) => self.unready_pod(pod, node),
            None => self.absent_pod(query, gate, node),
        }
    }

    fn unready_pod(&self, object: &Object, node: &Value) -> Awaited {
        let (pod, name) = (object.value(), &object.identity);
        let describe = Step::new("See the Pod's Events.").on("describe", name, &[]);
        let not_ready = condition(&pod, "Ready", "False");
        let since = not_ready
            .and_then(|it| time_in(&it["lastTransitionTime"]))
            .or(time_in(&pod["metadata"]["creationTimestamp"]));
        let awaited = |state: String, step: Step| Awaited { state, since, step: Some(step) };

        if object.is_being_deleted {
            return Awaited { state: format!("{name} is being deleted."), since: None, step: Some(describe) };
        }
        if object.node_name.is_none() {
            let refusal = condition(&pod, "PodScheduled", "False").map_or("", |it| text(&it["message"]));
            let step = Step::new("See what keeps the Pod off the node.").on("placement why", name, &[]);
            return awaited(with_message(&format!("{name} is not scheduled"), refusal), step);
        }
        if condition(&pod, "Ready", "True").is_some() {
            let state = format!(
                "{name} was Ready before this Node was created, so the Pod may be left from an earlier node with \
                 the same name. The gate accepts the Pod once the Node is {PREDECESSOR_PERIOD} old."
            );
            return Awaited { state, since: time_in(&node["metadata"]["creationTimestamp"]), step: None };
        }
        if let Some(stuck) = stuck_container(&pod) {
            let cause = with_message(stuck.reason, stuck.message);
            let logs = Step::new("See why the container exits.").on("logs", name, &["-c", stuck.name, "--previous"]);
            let step = if stuck.reason == "CrashLoopBackOff" { logs } else { describe };
            return awaited(format!("{name} is not Ready. Its container {} is in {cause}", stuck.name), step);
        }
        let status = &pod["status"];
        let event = self.agents().events.latest(object, |it| it.is_warning && it.reason != "FailedScheduling");
        let causes = [
            with_message(text(&status["reason"]), text(&status["message"])),
            event.map(|it| with_message(&it.reason, &it.message)).unwrap_or_default(),
            not_ready.map(|it| text(&it["message"]).to_owned()).unwrap_or_default(),
        ];
        let cause = causes
            .into_iter()
            .find(|it| !it.is_empty())
            .unwrap_or_else(|| "The kubelet has not reported a reason.".to_owned());
        awaited(
            format!("{name} is {}, and not Ready. {cause}", status["phase"].as_str().unwrap_or("Pending")),
            describe,
        )
    }

    fn absent_pod(&self, query: &PodQuery<'_>, gate: &Gate<'_>, node: &Value) -> Awaited {
        let (PodQuery { namespace, labels }, daemon_sets) = (query, &self.agents().daemon_sets);
        let own = daemon_sets.iter().filter(|(daemon_set, template)| selects(query, daemon_set, template));
        let nearest =
            own.map(|(daemon_set, template)| (*daemon_set, obstacles(template, node))).min_by_key(|(_, it)| it.len());
        let (cause, step) = match nearest {
            Some((daemon_set, obstacles)) => self.idle_daemon_set(daemon_set, &obstacles, gate),
            None => {
                let others = daemon_sets.iter().map(|(it, _)| &it.identity).filter(|it| it.namespace == *namespace);
                let others: Vec<_> = others.map(|it| &it.name).collect();
                let cause = match self.snapshot.missing_rights.get("DaemonSet") {
                    _ if !others.is_empty() => {
                        format!(
                            "No DaemonSet in {namespace} creates Pods with {labels}. DaemonSets in this \
                             namespace: {}.",
                            some_of(&others)
                        )
                    }
                    Some(right) => {
                        format!("The Pod's DaemonSet was not checked, because you do not have permission to {right}.")
                    }
                    None => format!("No DaemonSet was found in namespace {namespace}."),
                };
                let step = Step::new("Install the agent, or correct the gate's readyWhen.pods.");
                (cause, step.kubectl(&["get", "daemonsets,pods", "-n", namespace, "--show-labels"]))
            }
        };
        Awaited { state: format!("There is no such Pod on the node. {cause}"), since: None, step: Some(step) }
    }

    /// Why a DaemonSet has no Pod on the node, and what to do.
    fn idle_daemon_set(&self, daemon_set: &Object, obstacles: &[Cause], gate: &Gate<'_>) -> (String, Step) {
        let name = &daemon_set.identity;
        let why = Step::new("See what the DaemonSet needs.").on("placement why", name, &[]);
        if obstacles.is_empty() {
            let refusal =
                self.agents().events.latest(daemon_set, |it| it.is_warning && it.reason.starts_with("FailedCreat"));
            let cause = refusal.map_or_else(
                || format!("{name} selects the node, but has not created a Pod for the node."),
                |event| format!("{name} cannot create the Pod: {}", event.message),
            );
            return (cause, why);
        }
        let is_the_gates =
            |cause: &Cause| cause.taint().is_some_and(|it| gate.taints.iter().any(|own| own.names(&it.as_taint())));
        // By default, a gate adds its toleration to the DaemonSet that it waits for, when the DaemonSet is next
        // updated.
        let needs_only_a_restart = gate.tolerated_by.is_none() && obstacles.iter().all(is_the_gates);
        let restart =
            Step::new("Restart the DaemonSet, so that it gets the gate's toleration.").on("rollout restart", name, &[]);
        let obstacles: Vec<_> = obstacles.iter().map(Cause::to_string).collect();
        (
            format!("{name} is kept off the node by {}.", obstacles.join(", ")),
            if needs_only_a_restart { restart } else { why },
        )
    }
}

fn obstacles(template: &Value, node: &Value) -> Vec<Cause> {
    let read = Placement::read(&template["spec"], true).ok().zip(Node::read(name_of(node), node).ok());
    read.map(|(placement, node)| placement.obstacles(&node).collect()).unwrap_or_default()
}
