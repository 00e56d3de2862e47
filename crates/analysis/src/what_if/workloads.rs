//! Questions about workloads, and what their answers rest on.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;
use policy_cluster::workload::StrategyKind;
use policy_cluster::{Name, Node, Object, PODS, QualifiedIdentity, Snapshot, Workload};
use policy_simulator::{Controller, ControllerKind, Count, Fate, Outcome, Plan, Refusal, Simulator, Target, When};

use super::impacts::Impacts;
use super::{Effect, NewPods, Prediction, WHOLE_DUMP, pending, troubles};
use crate::{NodeGroup, counted, some_of};

const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";

pub(super) fn scaled<'s>(
    snapshot: &'s Snapshot,
    workloads: &[QualifiedIdentity],
    count: Count,
) -> Result<Vec<Target<'s>>> {
    if count == Count::Most {
        ensure!(
            workloads.len() == 1,
            "--replicas max takes one workload, because several would compete for room: name only one"
        );
        if let Some(node) =
            snapshot.all::<Node>().find(|node| node.allocatable.is_none_or(|it| it.given(PODS).is_none()))
        {
            bail!(
                "the room on {} is not known, because its status does not say how many Pods it takes. To dump \
                 the cluster: {WHOLE_DUMP}",
                node.name
            );
        }
    }
    let kinds = ["Deployment", "StatefulSet", "ReplicaSet", "ReplicationController"];
    workloads
        .iter()
        .map(|it| Ok(Target { object: stored(snapshot, it, "scale", &kinds)?, count, rolls: false, revision: None }))
        .collect()
}

pub(super) fn restarted<'s>(snapshot: &'s Snapshot, workloads: &[QualifiedIdentity]) -> Result<Vec<Target<'s>>> {
    let target = |workload| {
        let object = stored(snapshot, workload, "rollout restart", &["Deployment", "StatefulSet", "DaemonSet"])?;
        ensure!(
            object.get::<Workload>().is_none_or(|it| !it.spec.paused),
            "{workload} is paused, so kubectl cannot restart it: resume it first, with kubectl rollout resume"
        );
        Ok(Target { object, count: Count::Unchanged, rolls: true, revision: None })
    };
    workloads.iter().map(target).collect()
}

fn stored<'s>(snapshot: &'s Snapshot, workload: &QualifiedIdentity, verb: &str, kinds: &[&str]) -> Result<&'s Object> {
    ensure!(
        workload.is_built_in() && kinds.contains(&workload.identity.kind.as_str()),
        "`what-if {verb}` does not take {workload}: name one of the kinds {}",
        kinds.join(", ")
    );
    let object = snapshot.workload(workload).filter(|it| it.template().is_some()).map(|it| it.object);
    let object = object.with_context(|| {
        format!("the input has Pods of {workload}, but not its template. To dump the cluster: {WHOLE_DUMP}")
    })?;
    if let Some(owner) = object.controller.filter(|it| it.identity.kind == "Deployment") {
        bail!("{} would undo a change to {workload}: name the Deployment", owner.identity);
    }
    Ok(object)
}

/// What the user should know about each changed workload, whether it fits or not.
pub(super) fn add_notes<'s>(simulator: &Simulator<'s>, plan: &Plan<'s>, prediction: &mut Prediction) {
    let (notes, mut secured) = (&mut prediction.notes, BTreeSet::new());
    for &(id, Target { object, count, rolls, .. }) in &plan.targets {
        let (controller, workload) = (&simulator.controllers()[id], object.identity);
        let strategy =
            object.get::<Workload>().map(|it| it.spec.strategy).filter(|_| rolls && controller.scheduled > 0);
        let wanted = if let Count::Exactly(count) = count { count } else { controller.wanted };
        let stops_all = controller.kind == ControllerKind::Deployment
            && wanted > 0
            && strategy.is_some_and(|it| it.surge_and_unavailable(wanted).1 >= wanted);
        let level = simulator.state.snapshot.namespace_labels(workload.namespace).get(POD_SECURITY);
        secured.extend((object.is_applied && level.is_some_and(|it| it != "privileged")).then_some(workload.namespace));
        match (strategy.map(|it| it.kind), count) {
            (Some(StrategyKind::Recreate), _) => {
                notes.push(format!("{workload} has the strategy Recreate, so it is down during its rollout."))
            }
            (Some(StrategyKind::OnDelete), _) => {
                notes.push(format!("{workload} has the strategy OnDelete, so its Pods stay as they are."))
            }
            _ if stops_all => notes.push(format!(
                "The maxUnavailable of {workload} lets all its Pods stop at once, so it is down during its rollout."
            )),
            (_, Count::Exactly(count)) if count < controller.wanted => {
                notes.push(format!("{workload} would go from {} to {count}.", counted(controller.wanted, "replica")));
            }
            _ => {}
        }
        let Some(next) = simulator.maker.before_quotas(object, rolls).filter(|_| controller.pods.is_empty()) else {
            continue;
        };
        let (nodes, placement) = (&plan.before, next.pod.spec.placement);
        if controller.kind == ControllerKind::DaemonSet {
            let left_out = NodeGroup::new(nodes, nodes.selected(placement).and(&nodes.untolerated(placement)));
            notes.extend(nodes.selected(placement).is_empty().then(|| format!("{workload} selects no node.")));
            notes.extend(
                (!left_out.is_empty()).then(|| {
                    format!("{workload} does not tolerate the taints of {left_out}, so it would not run there.")
                }),
            );
        }
        if let Some(webhook) = next.webhook {
            let note = format!(
                "The webhook {webhook} may change the Pods of a new workload, such as by a sidecar. That is not counted."
            );
            notes.extend((!notes.contains(&note)).then_some(note));
        }
    }
    prediction.not_checked.extend((!secured.is_empty()).then(|| {
        let namespaces = some_of(&Vec::from_iter(secured));
        format!(
            "Pod Security is enforced in {namespaces}, and may refuse the new Pods. kubectl apply \
            --dry-run=server warns if so"
        )
    }));
}

/// A new quota or LimitRange harms no running Pod, but may refuse its replacement.
pub(super) fn newly_refused<'s>(
    simulator: &Simulator<'s>,
    plan: &Plan<'s>,
    namespaces: &BTreeSet<Name>,
) -> Vec<String> {
    let untouched = (simulator.controllers().iter().enumerate()).filter(|(id, it)| {
        namespaces.contains(&it.identity.identity.namespace) && plan.targets.iter().all(|(own, _)| own != id)
    });
    let note = |controller: &Controller<'s>| {
        let pod = controller
            .pods
            .iter()
            .map(|pod| &simulator.state[*pod])
            .find(|pod| pod.is_active() && pod.object.controller.is_some())?;
        // The Pod frees its share of a quota before it is replaced.
        let refusal = simulator.maker.next_pod(&simulator.state, pod.object, false)?.refusal;
        let refusal = refusal.filter(|it| !matches!(it, Refusal::QuotaExceeded { used, hard, .. } if used <= hard))?;
        Some(format!(
            "{} keeps running, but could not replace a Pod. {}",
            controller.workload,
            troubles::of_refusal(&refusal, &pod.namespace()).0
        ))
    };
    untouched.filter_map(|(_, controller)| note(controller)).collect()
}

/// Tries a Pod that is created only later, on the cluster as the rest of the change leaves it.
pub(super) fn try_next_pod<'s>(
    simulator: &Simulator<'s>,
    plan: &Plan<'_>,
    workload: &'s Object,
    impacts: &mut Impacts,
) {
    let (maker, state) = (&simulator.maker, &simulator.state);
    let next = if workload.group == "apps" {
        maker.before_quotas(workload, false)
    } else {
        maker.next_pod(state, workload, false)
    };
    let Some(next) = next else { return };
    let obstacles = simulator.state.obstacles(&next.pod);
    let mut possible = obstacles.nodes.clone();
    // An old Pod makes room for its replacement, and a lower Pod for a higher.
    let may_get_room =
        workload.group == "apps" || (next.pod.priority() > 0 && !next.pod.spec.scheduling.never_preempts);
    for (_, nodes) in obstacles.causes.iter().filter(|(cause, _)| cause.is_lasting() || !may_get_room) {
        possible = possible.without(nodes);
    }
    let effect = match next.refusal {
        Some(Refusal::Guard(_)) => Effect::Lost,
        Some(_) => Effect::Refused,
        None if possible.is_empty() => Effect::Pending,
        None => Effect::Fits,
    };
    let Some(impact) = impacts.see(effect, workload.qualified_identity(), When::NextPod, next.pod.name) else { return };
    match &next.refusal {
        Some(refusal) => impact.blame(troubles::of_refusal(refusal, &next.pod.namespace())),
        None if possible.is_empty() => drop(pending::explain(impact, simulator, plan, &next.pod)),
        None => impact.nodes.set = possible,
    }
}

pub(super) fn new_pods_in(
    simulator: &Simulator<'_>,
    plan: &Plan<'_>,
    outcome: &Outcome,
) -> HashMap<QualifiedIdentity, NewPods> {
    let mut all = HashMap::default();
    for (id, target) in &plan.targets {
        let (controller, nodes) = (&simulator.controllers()[*id], NodeGroup::new(&plan.before, Default::default()));
        let (is_rollout, stalls) = (target.rolls && controller.scheduled > 0, outcome.stalled.contains(id));
        all.insert(controller.workload, NewPods { scheduled: 0, nodes, is_rollout, stalls });
    }
    for departure in outcome.departures.iter().filter(|it| simulator.state[it.last].is_new) {
        let (own, last) =
            (all.get_mut(&simulator.controllers()[departure.controller].workload), &simulator.state[departure.last]);
        // A Deployment that grows while it rolls adds Pods of its old template first.
        let is_new_revision = |it: &&mut NewPods| {
            !it.is_rollout || plan.targets.iter().any(|(_, it)| std::ptr::eq(it.object, last.object))
        };
        if let (Some(own), Fate::Scheduled(node)) = (own.filter(is_new_revision), &departure.fate) {
            own.scheduled += 1;
            own.nodes.set.insert(*node);
        }
    }
    all
}
