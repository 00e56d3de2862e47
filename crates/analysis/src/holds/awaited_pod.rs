//! Why the Pod that a gate waits for is not Ready, or is not there.

use std::collections::HashMap;

use k8s_openapi::jiff::Timestamp;
use policy_cluster::{Labels, Name, Object, Phase, Pod, Snapshot, Typed};
use policy_core::nodes::PREDECESSOR_PERIOD;
use policy_core::settings::{Gate, PodQuery};
use policy_simulator::{Cause, Nodes};
use serde_json::Value;

use super::times::time_in;
use super::{Awaited, NodeDiagnoser, name_of};
use crate::what_if::node_in;
use crate::{Obstacle, Step, some_of, with_message};

/// DaemonSets' Pods that are not yet scheduled, by the node that each was made for.
pub struct Agents<'s>(HashMap<Name, Vec<Typed<'s, Pod>>>);

impl<'s> Agents<'s> {
    fn of(snapshot: &'s Snapshot) -> Self {
        let mut unscheduled = HashMap::<_, Vec<_>>::new();
        for pod in snapshot.all::<Pod>().filter(|it| it.object.is_unscheduled_pod()) {
            pod.target.into_iter().for_each(|node| unscheduled.entry(node).or_default().push(pod));
        }
        Self(unscheduled)
    }
}

fn selects(query: &PodQuery<'_>, owner: &Object, labels: &Labels) -> bool {
    owner.identity.namespace == query.namespace && labels.meet(&query.labels)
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
        let name = name_of(node).into();
        let unscheduled = self.agents().0.get(&name).into_iter().flatten().copied();
        let pods = self.snapshot.pods_on(name).filter_map(Object::get).chain(unscheduled);
        let pods = pods.filter(|pod| selects(query, pod.object, &pod.object.labels));
        match pods.min_by_key(|pod| (pod.has_ended(), pod.object.is_being_deleted(), pod.node.is_none())) {
            Some(pod) => self.unready_pod(pod, node),
            None => self.absent_pod(query, gate, node),
        }
    }

    fn unready_pod(&self, pod: Typed<'_, Pod>, node: &Value) -> Awaited {
        let (object, name, trouble) = (pod.object, &pod.object.identity, &pod.trouble);
        let describe = Step::new("See the Pod's Events.").on("describe", name, &[]);
        let since = trouble.unready.and_then(|it| it.last_transition_time).or(object.created);
        let since = since.and_then(|time| Timestamp::from_second(time.0).ok());
        let awaited = |state: String, step: Step| Awaited { state, since, step: Some(step) };

        if object.is_being_deleted() {
            return Awaited { state: format!("{name} is being deleted."), since: None, step: Some(describe) };
        }
        if pod.node.is_none() {
            let refusal = &trouble.refusal.unwrap_or_default();
            let step = Step::new("See what keeps the Pod off the node.").on("placement why", name, &[]);
            return awaited(with_message(&format!("{name} is not scheduled"), refusal), step);
        }
        if pod.is_ready == Some(true) {
            let state = format!(
                "{name} was Ready before this Node was created, so the Pod may be left from an earlier node with \
                 the same name. The gate accepts the Pod once the Node is {PREDECESSOR_PERIOD} old."
            );
            return Awaited { state, since: time_in(&node["metadata"]["creationTimestamp"]), step: None };
        }
        if let Some(stuck) = trouble.stuck_container {
            let cause = with_message(&stuck.reason, &stuck.message);
            let logs = Step::new("See why the container exits.").on("logs", name, &["-c", &stuck.name, "--previous"]);
            let step = if stuck.reason == "CrashLoopBackOff" { logs } else { describe };
            return awaited(format!("{name} is not Ready. Its container {} is in {cause}", stuck.name), step);
        }
        let phase = if pod.phase == Phase::Unknown { Phase::Pending } else { pod.phase };
        let event = self.snapshot.latest_event(object, |it| it.is_warning && it.reason != "FailedScheduling");
        let causes = [
            with_message(&trouble.reason, &trouble.message),
            event.map(|it| with_message(&it.reason, &it.message)).unwrap_or_default(),
            trouble.unready.map(|it| it.message.to_owned()).unwrap_or_default(),
        ];
        let cause = causes
            .into_iter()
            .find(|it| !it.is_empty())
            .unwrap_or_else(|| "The kubelet has not reported a reason.".to_owned());
        awaited(format!("{name} is {phase:?}, and not Ready. {cause}"), describe)
    }

    fn absent_pod(&self, query: &PodQuery<'_>, gate: &Gate<'_>, node: &Value) -> Awaited {
        let (PodQuery { namespace, labels }, nodes) = (query, Nodes::new(node_in(node).ok()));
        let templates = self.snapshot.daemon_sets().filter_map(|it| Some((it.object, it.template()?)));
        let own = templates.filter(|(daemon_set, (labels, _))| selects(query, daemon_set, labels));
        let obstacles = |placement| Vec::from_iter(nodes.obstacles(placement).into_iter().map(|(cause, _)| cause));
        let nearest =
            own.map(|(daemon_set, (_, spec))| (daemon_set, obstacles(spec.placement))).min_by_key(|(_, it)| it.len());
        let (cause, step) = match nearest {
            Some((daemon_set, obstacles)) => self.idle_daemon_set(daemon_set, &obstacles, gate),
            None => {
                let others =
                    self.snapshot.daemon_sets().map(|it| &it.object.identity).filter(|it| it.namespace == *namespace);
                let others: Vec<_> = others.map(|it| &it.name).collect();
                let cause = match self.snapshot.unlisted().get("DaemonSet") {
                    _ if !others.is_empty() => {
                        format!(
                            "No DaemonSet in {namespace} creates Pods with {labels}. DaemonSets in this \
                             namespace: {}.",
                            some_of(&others)
                        )
                    }
                    Some(gap) => format!("The Pod's DaemonSet was not checked, because {gap}."),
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
                self.snapshot.latest_event(daemon_set, |it| it.is_warning && it.reason.starts_with("FailedCreat"));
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
        let obstacles: Vec<_> = obstacles.iter().map(|it| Obstacle::of(it).message()).collect();
        (
            format!("{name} is kept off the node by {}.", obstacles.join(", ")),
            if needs_only_a_restart { restart } else { why },
        )
    }
}
