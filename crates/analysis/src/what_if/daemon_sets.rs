//! The nodes that each DaemonSet loses or gains when taints change. A DaemonSet chooses its nodes by its template.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use super::departures::{Origin, QueuedPod};
use super::{Effect, Predictor, WhatIf, When};
use crate::scheduler::Placement;
use crate::successor::{Successor, before_admission, placement_of};
use crate::{Cause, Object, QualifiedIdentity, Remedy};

struct DaemonSet<'s> {
    workload: QualifiedIdentity,
    /// `None` where the snapshot has only its Pods. Each Pod then stands for the template.
    object: Option<&'s Object>,
    /// Its Pods on the changed nodes, by host.
    pods: HashMap<usize, &'s Object>,
}

impl<'s> Predictor<'s> {
    /// Returns the Pods that the DaemonSets would create on the nodes that they gain.
    pub(super) fn follow_daemon_sets(&mut self) -> Result<Vec<QueuedPod<'s>>> {
        let mut queued_pods = Vec::new();
        for daemon_set in self.daemon_sets() {
            match daemon_set.object {
                Some(object) => queued_pods.extend(self.follow_template(&daemon_set, object)?),
                None => {
                    for (&host, &pod) in &daemon_set.pods {
                        let placement = placement_of(&before_admission(pod, self.what_if.snapshot))?;
                        self.follow_on(host, &daemon_set, &placement, false)?;
                    }
                }
            }
        }
        Ok(queued_pods)
    }

    fn daemon_sets(&self) -> Vec<DaemonSet<'s>> {
        let new = |workload: &QualifiedIdentity, object| DaemonSet {
            workload: workload.clone(),
            object,
            pods: HashMap::new(),
        };
        let stored = self.what_if.snapshot.of_kind("apps", "DaemonSet").filter(|it| !it.is_being_deleted);
        let mut all: BTreeMap<_, _> =
            stored.map(|it| (it.qualified_identity(), new(&it.qualified_identity(), Some(it)))).collect();
        for &host in self.cluster.changed.keys() {
            let bound_pods = self.cluster.scheduler.hosts[host].bound_pods.iter().map(|bound| bound.object);
            for pod in bound_pods.filter(|pod| pod.is_daemon_pod() && !pod.is_being_deleted) {
                let workload = self.workloads.workload_of(pod);
                all.entry(workload.clone()).or_insert_with(|| new(&workload, None)).pods.insert(host, pod);
            }
        }
        all.into_values().collect()
    }

    fn follow_template(&mut self, daemon_set: &DaemonSet<'s>, object: &'s Object) -> Result<Vec<QueuedPod<'s>>> {
        let WhatIf { snapshot, admission, restarts_daemon_sets } = *self.what_if;
        let stored = || Successor::without_admission(object, &object.value(), snapshot);
        let restarted = || Successor::admit(object, snapshot, admission);
        let (as_stored, as_restarted) = (stored()?.pod.placement, restarted()?.pod.placement);
        let (mut queued_pods, mut needs_restart) = (Vec::new(), false);
        for host in Vec::from_iter(self.cluster.changed.keys().copied()) {
            let (before, after) = (&self.cluster.changed[&host].before, self.cluster.node(host));
            let is_saved_by_restart =
                as_stored.can_use(before) && !as_stored.can_use(after) && as_restarted.can_use(after);
            let placement = if restarts_daemon_sets { &as_restarted } else { &as_stored };
            needs_restart |= is_saved_by_restart;
            if !placement.can_use(before) && placement.can_use(after) && after.virtual_kind().is_none() {
                self.impacts.add(Effect::GainsNodes, &daemon_set.workload, When::NOW).nodes.insert(after.name.clone());
                if !daemon_set.pods.contains_key(&host) {
                    let next = if restarts_daemon_sets { restarted()? } else { stored()? };
                    queued_pods.push(QueuedPod::new(
                        object,
                        daemon_set.workload.clone(),
                        Origin::NewNode(host),
                        When::NOW,
                        next,
                    ));
                }
            }
            self.follow_on(host, daemon_set, placement, restarts_daemon_sets && is_saved_by_restart)?;
        }
        if needs_restart && restarts_daemon_sets {
            let note = format!(
                "{} keeps its nodes only if it is restarted first. `kubectl placement apply --restart` restarts it.",
                daemon_set.workload
            );
            self.prediction.notes.push(note);
        } else if needs_restart {
            let restart = Remedy::Restart(daemon_set.workload.identity.clone());
            let note = format!(
                "The installed settings add the toleration when the DaemonSet is restarted. Restart the DaemonSet \
                 first: {restart}"
            );
            self.impacts.add(Effect::MissesNodes, &daemon_set.workload, When::NextRollout).note(note);
        }
        Ok(queued_pods)
    }

    /// `has_new_pod` says that the DaemonSet's Pod on the host is created again from `template` before the change.
    fn follow_on(
        &mut self,
        host: usize,
        daemon_set: &DaemonSet<'s>,
        template: &Placement,
        has_new_pod: bool,
    ) -> Result<()> {
        let (changed, node, pod) =
            (&self.cluster.changed[&host], self.cluster.node(host), daemon_set.pods.get(&host).copied());
        if pod.is_none() && !template.can_use(&changed.before) {
            return Ok(());
        }
        let of_template = template.evicted_after(&changed.added_taints);
        let of_pod = pod
            .filter(|_| !has_new_pod)
            .map(placement_of)
            .transpose()?
            .and_then(|it| it.evicted_after(&changed.added_taints));
        let is_new = |cause: &Cause| cause.taint().is_some_and(|taint| changed.added_taints.contains(taint));
        let obstacles: Vec<_> = template.obstacles(node).filter(is_new).collect();

        let eviction = of_template.into_iter().chain(of_pod).min();
        let is_recreated = obstacles.is_empty() && of_template.is_none() && template.can_use(node);
        let effect = match (eviction, is_recreated) {
            (None, _) if obstacles.is_empty() => return Ok(()),
            (Some(_), true) => Effect::Moves,
            _ => Effect::MissesNodes,
        };
        let impact =
            self.impacts.add(effect, &daemon_set.workload, eviction.map_or(When::NextRollout, When::AfterSeconds));
        impact.pods.extend(pod.map(|pod| pod.identity.name.clone()));
        impact.nodes.insert(node.name.clone());
        match of_template {
            _ if is_recreated => impact.note(
                "The Pod is older than the DaemonSet's template. The Pod is evicted once, and created again on \
                 the same node."
                    .to_owned(),
            ),
            Some(seconds) if obstacles.is_empty() => {
                impact.note(format!(
                    "The DaemonSet tolerates the taint for only {seconds}s, so its Pods are evicted again and again."
                ));
            }
            _ => {}
        }
        obstacles.iter().for_each(|cause| impact.add_obstacle(cause, &node.name));
        if eviction.is_some() && !is_recreated {
            self.cluster.scheduler.hosts[host]
                .remove_pods(|bound| pod.is_some_and(|pod| std::ptr::eq(pod, bound.object)));
        }
        Ok(())
    }
}
