//! The commands that apply the settings to an existing workload.

use std::fmt;

use anyhow::Result;
use policy_cluster::workload::StrategyKind;
use policy_cluster::{Identity, Object, QualifiedIdentity, Workload};

use crate::Simulation;
use crate::step::{NO_WAIT, command_on};

/// Its `Display` is the kubectl command.
#[derive(Clone, Debug, PartialEq)]
pub enum Remedy {
    /// Only for the group `apps`: kubectl restarts nothing else.
    Restart(Identity),
    /// A Pending Pod gets new tolerations on any update.
    Write(Identity),
    /// Only a new Pod gains a selector or affinity.
    Delete(Identity),
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match self {
            Self::Restart(workload) => command_on("rollout restart", workload, &[]),
            Self::Write(pod) => command_on("annotate", pod, &["taints-and-tolerations/wake-"]),
            Self::Delete(pod) => command_on("delete", pod, &[NO_WAIT]),
        })
    }
}

/// The Pending Pods that an empty UPDATE would give tolerations.
pub fn pods_fixed_by_update<'s>(simulation: &Simulation<'s>) -> Result<Vec<&'s Object>> {
    let mut rescued = Vec::new();
    for pod in simulation.snapshot.objects.iter().filter(|it| it.is_stored && it.is_unscheduled_pod()) {
        rescued.extend(simulation.verdict(pod, &simulation.empty_update(pod))?.changed.map(|_| pod));
    }
    Ok(rescued)
}

/// The objects that stand for one workload.
#[derive(Default)]
pub(crate) struct Group<'a> {
    pub own: Option<&'a Object>,
    pub pods: Vec<&'a Object>,
    /// The Jobs of a CronJob.
    pub jobs: Vec<&'a Object>,
}

/// Lists the commands for a workload whose next Pods the settings would change. What no command can fix is added to
/// `warnings`.
pub(crate) fn remedies(
    simulation: &Simulation<'_>,
    workload: &QualifiedIdentity,
    group: &Group<'_>,
    warnings: &mut Vec<String>,
) -> Result<Vec<Remedy>> {
    let restart = Remedy::Restart(workload.identity);
    // A DaemonSet needs the change in its template; any other workload needs it only in its Pods.
    if workload.is("apps", "DaemonSet") {
        return Ok(vec![restart]);
    }
    let (mut remedies, has_pods) = (Vec::new(), simulation.snapshot.why_incomplete("Pod").is_none());
    let mut is_outdated = group.pods.is_empty() && !(has_pods && group.own.is_some_and(|own| own.is_stored));
    let spec = group.own.and_then(Object::get::<Workload>).map(|own| &own.body.spec);
    let kind_in_apps = if workload.group == "apps" { workload.identity.kind.as_str() } else { "" };
    let can_restart = match kind_in_apps {
        "Deployment" => spec.is_none_or(|it| !it.paused),
        "StatefulSet" => spec.is_none_or(|it| it.strategy.kind != StrategyKind::OnDelete),
        _ => false,
    };
    // A StatefulSet's rollout waits for its Pending Pod.
    let restart_replaces_pending = can_restart && kind_in_apps == "Deployment";
    let is_pending = |pod: &Object| pod.is_stored && pod.is_unscheduled_pod() && !restart_replaces_pending;
    for pod in
        group.pods.iter().copied().chain(group.own.filter(|own| own.is_core("Pod"))).filter(|pod| !pod.has_ended())
    {
        if is_outdated && !is_pending(pod) {
            continue;
        }
        let Some(created) = simulation.verdict(pod, &simulation.next_creation(pod))?.changed else { continue };
        if !is_pending(pod) {
            is_outdated = true;
            continue;
        }
        let updated = simulation.verdict(pod, &simulation.empty_update(pod))?.changed;
        let stored = pod.value();
        let changes_node_selection =
            ["nodeSelector", "affinity"].iter().any(|key| created["spec"][key] != stored["spec"][key]);
        if changes_node_selection && pod.controller.is_some() {
            remedies.push(Remedy::Delete(pod.identity));
            continue;
        }
        remedies.extend(updated.map(|_| Remedy::Write(pod.identity)));
        warnings.extend(changes_node_selection.then(|| {
            "the Pod gets the new nodeSelector or node affinity only if you delete it and create it again".to_owned()
        }));
    }
    if is_outdated && can_restart {
        remedies.push(restart);
    } else if is_outdated && ["Deployment", "StatefulSet"].contains(&kind_in_apps) {
        warnings.push(
            "the workload is paused or has the update strategy OnDelete, so its Pods change only when they are \
             replaced"
                .to_owned(),
        );
    }
    Ok(remedies)
}
