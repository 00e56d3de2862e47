//! The effects that no order changes: the nodes that DaemonSets miss, and the nodes that a next Pod gains or loses.

use foldhash::HashSet;
use policy_cluster::{Object, Pod, QualifiedIdentity, Snapshot, Workload};
use policy_simulator::{Cause, NodeSet, Plan, Simulator, When};

use super::impacts::Impacts;
use super::{Effect, pending};
use crate::{NodeGroup, Step};

/// For each workload other than a DaemonSet, what its next Pod is made from: one of its Pods, or else itself.
pub(crate) fn models_of_workloads(snapshot: &Snapshot) -> Vec<(QualifiedIdentity, &Object)> {
    let (mut owners, mut workloads) = (HashSet::default(), HashSet::default());
    let pods = snapshot.all::<Pod>().filter(|it| !it.has_ended()).map(|it| it.object);
    let pods = pods.filter(|it| !it.is_being_deleted() && !it.is_daemon_pod() && !it.is_mirror_pod());
    let of_pods = pods
        .filter(|it| it.controller.is_some_and(|owner| owners.insert(owner)))
        .map(|it| (snapshot.workload_of(it), it));
    // A CronJob's next Job comes from its own template.
    let mut models =
        Vec::from_iter(of_pods.filter(|(workload, _)| !workload.is("batch", "CronJob") && workloads.insert(*workload)));
    let idle = snapshot.all::<Workload>().filter(|it| {
        let identity = it.object.qualified_identity();
        let is_idle = || snapshot.lineage(it.object).last().is_none_or(|top| !workloads.contains(top));
        match (identity.group.as_str(), identity.identity.kind.as_str()) {
            ("apps", "Deployment" | "StatefulSet") => is_idle(),
            ("batch", "CronJob") => !it.is_suspended(),
            _ => false,
        }
    });
    models.extend(idle.map(|it| (it.object.qualified_identity(), it.object)));
    models
}

pub(super) fn follow<'s>(
    simulator: &Simulator<'s>,
    plan: &Plan<'_>,
    models: &[(QualifiedIdentity, &'s Object)],
    impacts: &mut Impacts,
) {
    let loses_a_taint = plan.before.tainted.iter().any(|(taint, nodes)| {
        plan.after.tainted.get(taint).map_or(nodes.clone(), |left| nodes.without(left)).overlaps(&plan.after.all)
    });
    for &(workload, model) in models {
        let is_idle = model.pod().is_none();
        let Some(next) = (is_idle || loses_a_taint).then(|| simulator.maker.before_quotas(model, false)).flatten()
        else {
            continue;
        };
        let (before, after) = (plan.before.usable(next.pod.spec.placement), plan.usable(next.pod.spec.placement));
        if !after.without(&before).is_empty() {
            impacts.add(simulator, Effect::GainsNodes, workload, When::NOW).nodes.set.add(&after.without(&before));
        }
        if !is_idle || before.without(&after).is_empty() {
            continue;
        }
        // Free room is ignored, because it may differ by the time that the workload creates a Pod.
        let mut unsuitable = NodeSet::default();
        for (cause, nodes) in simulator.state.obstacles(&next.pod).causes {
            if cause.is_lasting() && !matches!(cause, Cause::Taint { .. } | Cause::Cordon) {
                unsuitable.add(&nodes);
            }
        }
        let lost = before.without(&unsuitable);
        if let Some(node) = lost.first().filter(|_| after.without(&unsuitable).is_empty()) {
            let impact = impacts.add(simulator, Effect::Pending, workload, When::NextPod);
            let causes = plan.after.obstacles(next.pod.spec.placement);
            pending::add_obstacles(impact, causes.iter().map(|(cause, nodes)| (cause, nodes.and(&lost))));
            let (nodes, closure) =
                (NodeGroup::new(&plan.before, lost), pending::what_closes(plan, plan.added_on(node).next()));
            impact.cause = Some(format!(
                "The Pod can use only {nodes}, {closure}. No other node that it may use is large enough and \
                 reaches its volumes."
            ));
        }
    }
}

pub(super) fn follow_daemon_sets(
    simulator: &Simulator<'_>,
    plan: &Plan<'_>,
    restarts: bool,
    impacts: &mut Impacts,
    notes: &mut Vec<String>,
) {
    let workload = |controller: usize| simulator.controllers()[controller].workload;
    for &(controller, node) in &plan.gains {
        impacts.add(simulator, Effect::GainsNodes, workload(controller), When::NOW).nodes.set.insert(node);
    }
    for misses in plan.misses.chunk_by(|a, b| a.controller == b.controller) {
        let when = misses.iter().map(|miss| miss.when).min().unwrap_or(When::NextRollout);
        let impact = impacts.add(simulator, Effect::MissesNodes, workload(misses[0].controller), when);
        misses.iter().for_each(|miss| impact.nodes.set.insert(miss.node));
        impact.pods.extend(misses.iter().filter_map(|miss| miss.pod).map(|pod| simulator.state[pod].name));
        let evicted = misses.iter().filter(|miss| miss.pod.is_some() && miss.when != When::NextRollout).count();
        impact.replicas.after = impact.replicas.before.saturating_sub(evicted);
        let taints = misses
            .iter()
            .flat_map(|miss| miss.taints.iter().map(|&taint| (Cause::Taint { taint, tolerated_by: None }, miss.node)));
        let taints = Vec::from_iter(taints);
        pending::add_obstacles(impact, taints.iter().map(|(cause, node)| (cause, [*node].into_iter().collect())));
        impact.cause = Some(match (misses[0].taints.first(), misses[0].loops_after) {
            (Some(taint), _) => format!("The DaemonSet does not tolerate {taint}."),
            (_, Some(seconds)) => format!(
                "The DaemonSet tolerates the taint for only {seconds}s, so its Pods are evicted again and again."
            ),
            _ if !plan.targets.is_empty() => "The new template does not select these nodes.".to_owned(),
            _ => "The DaemonSet does not select the nodes with their new labels.".to_owned(),
        });
    }
    for workload in plan.saved_by_restart.iter().copied().map(workload) {
        if restarts {
            notes.push(format!(
                "{workload} keeps its nodes only if it is restarted first. `kubectl placement \
                apply --restart` restarts it."
            ));
        } else {
            impacts.add(simulator, Effect::MissesNodes, workload, When::NextRollout).note(format_args!(
                "The installed settings add the toleration when the DaemonSet is restarted. Restart the \
                 DaemonSet first: {}",
                Step::new("").on("rollout restart", &workload.identity, &[]).command.unwrap_or_default()
            ));
        }
    }
}
