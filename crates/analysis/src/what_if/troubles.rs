//! The cause and the remedy of each harm other than a Pending Pod.

use std::collections::BTreeSet;

use policy_cluster::{Identity, Node, show};
use policy_simulator::{
    Block, BudgetBlock, Change, Controller, ControllerKind, Departure, Fate, Loss, Plan, Pod, PodId,
};
use policy_simulator::{Refusal, Simulator, Stall, State, Trigger};

use super::Impact;
use crate::messages::rounded;
use crate::{Step, counted, some_of, with_message};

impl Impact {
    /// The first Pod's cause stands for the workload.
    pub(super) fn blame(&mut self, (cause, remedy): (String, Option<Step>)) {
        if self.cause.is_none() {
            (self.cause, self.remedy) = (Some(cause), remedy);
        }
    }
}

const PREEMPTS: &str = "has a higher priority, and would preempt this workload's Pod.";

pub(super) fn explain_departure(impact: &mut Impact, simulator: &Simulator<'_>, departure: &Departure) {
    let (state, controller) = (&simulator.state, &simulator.controllers()[departure.controller]);
    let (pod, is_scheduled) = (&state[departure.pod], matches!(departure.fate, Fate::Scheduled(_)));
    match &departure.fate {
        Fate::Lost(loss) => impact.blame((of_loss(*loss, controller), None)),
        Fate::Refused(refusal) => impact.blame(of_refusal(refusal, &pod.namespace())),
        Fate::Stuck(stall) => impact.blame(of_stall(*stall, state, pod)),
        Fate::DiskHeld { claim, holder } => impact.blame((
            format!(
                "The claim {claim} is ReadWriteOnce, and {holder} keeps the volume attached to its node. \
                The new Pod cannot start on another node."
            ),
            None,
        )),
        Fate::Stays | Fate::Scheduled(_) | Fate::Pending => {}
    }
    match departure.trigger {
        // One example is enough where many workloads preempt this one.
        Trigger::PreemptedBy(_) if impact.notes.iter().any(|note| note.ends_with(PREEMPTS)) => {}
        Trigger::PreemptedBy(other) => {
            let other = simulator.controllers()[other].workload;
            impact.note(format_args!("{other} {PREEMPTS}"));
        }
        Trigger::Unscheduled if is_scheduled => impact.note("The workload's Pending Pod would be scheduled."),
        Trigger::GainedNode => {
            impact.note("The DaemonSet would create this Pod for a node that it could not use before.")
        }
        Trigger::Taint(_) if is_scheduled && controller.kind == ControllerKind::DaemonSet => {
            impact.note(
                "The Pod is older than the DaemonSet's template. The Pod is evicted once, and created \
                again on the same node.",
            );
        }
        _ => {}
    }
    let has_surge =
        controller.kind == ControllerKind::Deployment && matches!(departure.trigger, Trigger::Rollout { .. });
    let serves = !matches!(controller.kind, ControllerKind::DaemonSet | ControllerKind::Job);
    if is_scheduled && serves && controller.wanted == 1 && !has_surge && departure.last != departure.pod && !pod.is_new
    {
        impact.note("With only one replica, the workload is down until its new Pod is Ready.");
    }
}

fn of_loss(loss: Loss, controller: &Controller<'_>) -> String {
    let owner = controller.identity;
    match loss {
        Loss::NoController => "The Pod has no controller, so nothing creates it again.".to_owned(),
        Loss::UnknownJob => format!("{owner} is not in the input, so nothing shows that it replaces the Pod."),
        Loss::JobFails(field) => {
            format!("The Pod counts as failed, and {owner} stops retrying because of its {field}.")
        }
        Loss::JobIsEnding => {
            format!("{owner} has no completions, and one of its Pods has succeeded. So it replaces no Pod.")
        }
    }
}

pub(super) fn of_refusal(refusal: &Refusal, namespace: &str) -> (String, Option<Step>) {
    let look = |text: &str, kind, name: &str| Some(Step::new(text).kubectl(&["describe", kind, name, "-n", namespace]));
    match refusal {
        Refusal::Guard(reason) => (format!("A guard would refuse the new Pod: {reason}"), None),
        Refusal::Recorded(message) => (
            format!("The API server already refuses the workload's new Pods: {message}"),
            Some(Step::new("Fix that first.").kubectl(&["placement", "why", "-n", namespace])),
        ),
        Refusal::Missing { kind, name } => (
            format!("The {kind} {name} does not exist."),
            Some(Step::new(format_args!("Create the {kind}, or change the workload."))),
        ),
        Refusal::LimitRange { name, resource } => (
            format!("The LimitRange {name} does not allow the new Pod's {resource}."),
            look("Make the Pod's requests and limits fit the LimitRange.", "limitrange", name),
        ),
        Refusal::QuotaUnspecified { quota, resource } => (
            format!("The ResourceQuota {quota} needs {resource} for every container, and the template lacks it."),
            look("Add it to the template.", "resourcequota", quota),
        ),
        Refusal::QuotaExceeded { quota, resource, requested, used, hard } => {
            let [requested, used, hard] = [requested, used, hard].map(|amount| show(resource, *amount));
            let cause = format!(
                "The ResourceQuota {quota} allows {hard} of {resource}. Other Pods use {used}, and the new Pod \
                 needs {requested}."
            );
            (cause, look("Raise the quota first.", "resourcequota", quota))
        }
    }
}

fn of_stall(stall: Stall, state: &State<'_>, pod: &Pod<'_>) -> (String, Option<Step>) {
    let (name, identity) = (pod.identity().name, &pod.identity());
    let (cause, step) = match stall {
        Stall::Unreachable { node, since } => {
            let node = state.nodes()[node].name;
            let time = since.map_or("is unreachable".to_owned(), |it| format!("has been unreachable for {}", rounded(state.snapshot.now.0 - it.0)));
            let step = Step::new("Bring the node back. Or, only if you are sure that the machine is off, \
                declare it out of service:");
            (
                format!("{name} cannot finish terminating, because its node {node} {time}."),
                step.kubectl(&["taint", "node", &node, "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"]),
            )
        }
        Stall::StaysOn(node) => (
            format!("The Pod tolerates an unreachable node for ever, so it stays on {} and is not replaced.", state.nodes()[node].name),
            Step::new("Give its toleration for node.kubernetes.io/unreachable a tolerationSeconds, or drop the \
                toleration without a key."),
        ),
        Stall::WaitsFor(earlier) if pod.is_active() || pod.is_new => (
            format!("The StatefulSet is OrderedReady, so it goes on only once {} is Ready.", earlier.name),
            Step::new(format_args!("First get {} Ready.", earlier.name)).on("describe", &earlier, &[]),
        ),
        Stall::Finalizer(finalizer) => (
            format!("{name} cannot finish terminating, because nothing removes its finalizer {finalizer}."),
            Step::new("Repair the controller of that finalizer. If it is gone for good, remove the finalizer, which skips its clean-up:").on("edit", identity, &[]),
        ),
        Stall::Overdue => (
            format!("{name} is still terminating, long after its grace period."),
            Step::new("See why the kubelet cannot stop the Pod.").on("describe", identity, &[]),
        ),
        Stall::WaitsFor(earlier) => (
            format!("The StatefulSet is OrderedReady, so it creates {name} again only once {} is Ready.", earlier.name),
            Step::new(format_args!("First get {} Ready.", earlier.name)).on("describe", &earlier, &[]),
        ),
    };
    (cause, Some(step))
}

pub(super) fn explain_block(impact: &mut Impact, state: &State<'_>, pod: &Pod<'_>, block: &Block) {
    let budget_named = |name| Identity { namespace: pod.namespace(), kind: "pdb".into(), name };
    let (cause, step) = match block {
        Block::Terminating(stall) => return impact.blame(of_stall(*stall, state, pod)),
        Block::Webhook(name) => (
            format!("The webhook {name} decides whether {} may be evicted, and may refuse.", pod.name),
            Step::new(
                "Ask the webhook's operator to move the Pod. To see the webhook's answer, add --dry-run=server \
                 to the real drain.",
            ),
        ),
        Block::Budget(BudgetBlock::Several(names)) => {
            impact.disruption_budgets.extend(names);
            let step = Step::new("Change the selectors, so that only one budget selects each Pod.");
            (
                format!(
                    "The API server evicts no Pod that has more than one PodDisruptionBudget, and {} has {}.",
                    pod.name,
                    some_of(names)
                ),
                step.kubectl(&["get", "pdb", "-n", &pod.namespace(), "-o", "wide"]),
            )
        }
        &Block::Budget(BudgetBlock::Uncounted { budget, message }) => {
            impact.disruption_budgets.insert(budget);
            let step = Step::new("Give the budget a minAvailable that is a whole number.").on(
                "edit",
                &budget_named(budget),
                &[],
            );
            (
                with_message(
                    &format!("The budget {budget} allows no eviction, because Kubernetes cannot count its Pods"),
                    &message,
                ) + ".",
                step,
            )
        }
        &Block::Budget(BudgetBlock::UsedUp { budget, healthy, required, unready, unscheduled }) => {
            impact.disruption_budgets.insert(budget);
            let (reason, step) = match (healthy, unready, unscheduled) {
                (_, _, 1..) => (
                    format!(
                        "it needs {} Ready, and a Pod that would make up for this one finds no node",
                        counted(required, "Pod")
                    ),
                    Step::new("Make room for the new Pod first, or let the budget allow more."),
                ),
                (0, _, _) => (
                    format!("none of its {} is Ready", counted(unready, "Pod")),
                    Step::new("Repair the Pods, or let the budget give up Pods that are not Ready:").on(
                        "patch",
                        &budget_named(budget),
                        &["--type=merge", "-p", r#"{"spec":{"unhealthyPodEvictionPolicy":"AlwaysAllow"}}"#],
                    ),
                ),
                (_, 1.., _) => (
                    format!(
                        "it needs {} Ready, and only {healthy} of {} are",
                        counted(required, "Pod"),
                        healthy + unready
                    ),
                    Step::new("Repair the Pods that are not Ready, or let the budget allow more.").on(
                        "describe",
                        &budget_named(budget),
                        &[],
                    ),
                ),
                _ => (
                    format!("it needs {} Ready, and has only {healthy}", counted(required, "Pod")),
                    Step::new(
                        "Let the budget allow a disruption. If its minAvailable is a number, one more \
                        replica does that too.",
                    )
                    .on("edit", &budget_named(budget), &[]),
                ),
            };
            (format!("The budget {budget} blocks the eviction of {}, because {reason}.", pod.name), step)
        }
    };
    impact.blame((cause, Some(step)));
}

pub(super) fn explain_down(impact: &mut Impact, plan: &Plan<'_>, controller: &Controller<'_>) {
    let remedy = match plan.change {
        Change::Lose(_) => {
            "Spread the replicas with topologySpreadConstraints, so that one outage cannot take them all."
        }
        Change::Apply(_) => "Make room first, or raise this workload's priority, so that its Pods are not preempted.",
        Change::Drain { ignores_budgets: false, .. } | Change::Upgrade(_) => {
            "Give the workload a PodDisruptionBudget that keeps one Pod, so that the drain waits for each new Pod."
        }
        _ => "Cordon the nodes and restart the workload first, so that its Pods move one at a time.",
    };
    let cause = format!("At some moment, none of its {} replicas is Ready.", controller.wanted);
    impact.blame((cause, Some(Step::new(remedy))));
}

/// What may keep a drain from ending, but usually does not.
pub(super) fn doubts_about_drain(simulator: &Simulator<'_>, pods: &[PodId], ignores_budgets: bool) -> Vec<String> {
    let pods = || pods.iter().map(|pod| &simulator.state[*pod]).filter(|pod| pod.is_active());
    let webhooks = pods().filter(|_| !ignores_budgets).flat_map(|pod| simulator.eviction_webhooks(pod));
    let webhooks = BTreeSet::from_iter(webhooks.filter(|it| it.is_for_every_kind()).map(|it| it.name));
    let finalizers = BTreeSet::from_iter(pods().flat_map(Pod::doubtful_finalizers));
    (webhooks.iter().map(|name| format!("the webhook {name} is asked about each eviction, and is assumed to allow it")))
        .chain(finalizers.iter().map(|name| {
            format!("a drain waits until the finalizer {name} is removed from its Pods, which is assumed to happen")
        }))
        .collect()
}

/// Naming the policy's own marks would only hide the gate's label.
pub(super) fn change_of_labels(before: &Node, after: &Node) -> String {
    let lost = before
        .labels
        .iter()
        .filter(|&(key, value)| after.labels.get(key) != Some(value) && !key.contains("taints-and-tolerations/"));
    match Vec::from_iter(lost.map(|(key, value)| format!("{key}={value}"))).join(", ") {
        lost if lost.is_empty() => "a change to the node's labels".to_owned(),
        lost => format!("the loss of the node's label {lost}"),
    }
}
