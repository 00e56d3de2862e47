//! Predicts what a taint or a drain would do.
//!
//! `change` changes the nodes, and `departures` says which Pods leave them. `packing` schedules the new Pods with the
//! scheduler's own filters, and `certainty` says which of those results hold in every scheduling order.

mod budgets;
mod certainty;
mod change;
mod daemon_sets;
mod departures;
mod obstacles;
mod packing;
mod prediction;
mod reach;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use certainty::Certainty;
use change::Cluster;
pub use change::{Change, TaintEdit};
use departures::{Origin, QueuedPod};
use prediction::Impacts;
pub use prediction::{Blockage, Effect, Impact, PodOnNode, Prediction, When};
use rayon::prelude::*;

use crate::messages::some_of;
use crate::workload_pods::WorkloadPods;
use crate::{Admission, Object, Snapshot};

pub struct WhatIf<'s> {
    pub snapshot: &'s Snapshot,
    /// Every installation that acts.
    pub admission: &'s dyn Admission,
    /// Whether to assume that the DaemonSets are restarted first, so that their templates have what admission adds.
    pub restarts_daemon_sets: bool,
}

/// One prediction, while it is being worked out.
struct Predictor<'s> {
    what_if: &'s WhatIf<'s>,
    workloads: WorkloadPods<'s>,
    cluster: Cluster<'s>,
    impacts: Impacts,
    prediction: Prediction,
}

impl<'s> WhatIf<'s> {
    /// `nodes` has the names of the nodes that change.
    pub fn predict(&'s self, change: &Change<'_>, nodes: &[&str]) -> Result<Prediction> {
        let (workloads, cluster) = (WorkloadPods::of(self.snapshot), Cluster::read(self.snapshot)?);
        let mut predictor = Predictor {
            what_if: self,
            workloads,
            cluster,
            impacts: Impacts::default(),
            prediction: Prediction::default(),
        };
        let waiting = predictor.unscheduled_pods()?;
        predictor.change_nodes(change, nodes)?;
        let evictable = predictor.evictable_pods(change);
        if let Change::Drain { pods: Some(selector), .. } = change {
            ensure!(
                !evictable.is_empty(),
                "--pod-selector {selector} selects no Pod that a drain would evict from these nodes"
            );
        }
        let mut queued_pods = predictor.evict(change, &evictable)?;
        if let Change::Taint(_) = change {
            queued_pods.extend(predictor.follow_daemon_sets()?);
        }
        predictor.follow_reach()?;
        queued_pods.extend(predictor.competing_pods(waiting));

        departures::merge_equivalence_keys(&predictor.cluster, &mut queued_pods);
        predictor.note_returning_pods(&queued_pods);
        let certainties = certainty::of_each(&predictor.cluster, &queued_pods);
        let preemptable = certainty::preemptable(&predictor.cluster, &queued_pods, &certainties);
        let assigned_hosts = predictor.place_all(&mut queued_pods)?;
        predictor.record(&queued_pods, &assigned_hosts, &certainties, preemptable.below);
        if let Change::Drain { ignores_budgets: false, .. } = change {
            predictor.check_budgets(&evictable)?;
        }
        Ok(predictor.finish(change, &preemptable.pods))
    }
}

impl<'s> Predictor<'s> {
    /// `assigned_hosts` has each queued Pod's host. Victims of preemption come last in `queued_pods`, and have no entry
    /// in `certainties`.
    fn record(
        &mut self,
        queued_pods: &[QueuedPod<'s>],
        assigned_hosts: &[Option<usize>],
        certainties: &[Certainty],
        preempted_below: i32,
    ) {
        let stuck = queued_pods.iter().zip(assigned_hosts).filter(|(_, host)| host.is_none()).map(|(queued, _)| queued);
        let explanations = departures::map_equivalent_once(&stuck.collect::<Vec<_>>(), |queued| {
            obstacles::explain(&self.cluster, queued)
        });
        let mut explanations = explanations.into_iter();
        let notes: Vec<_> = queued_pods
            .par_iter()
            .map(|it| (self.cluster.not_checked_for(it), self.cluster.note_on_return(it)))
            .collect();
        let doubted = queued_pods.iter().zip(&notes).filter(|(_, (doubts, _))| !doubts.is_empty());
        let doubted = Vec::from_iter(doubted.map(|(queued, _)| queued.workload.to_string()).collect::<BTreeSet<_>>());
        self.prediction.not_checked.extend((!doubted.is_empty()).then(|| {
            format!("some checks were not possible for {}: see the notes on each workload", some_of(&doubted))
        }));
        for (index, ((queued, host), (doubts, on_return))) in
            queued_pods.iter().zip(assigned_hosts).zip(notes).enumerate()
        {
            let explanation = host.is_none().then(|| explanations.next()).flatten();
            let effect = match (&queued.origin, host) {
                (Origin::Unscheduled { fitted: false }, None)
                | (Origin::Unscheduled { fitted: true } | Origin::NewNode(_), Some(_)) => continue,
                (Origin::Unscheduled { .. }, Some(_)) => Effect::GainsNodes,
                (_, Some(_)) => Effect::Moves,
                (_, None) => Effect::Pending,
            };
            let impact = self.impacts.add(effect, &queued.workload, queued.when);
            impact.pods.extend(queued.object.is_core("Pod").then(|| queued.object.identity.name.clone()));
            impact.nodes.extend(host.map(|host| self.cluster.name_of(host).to_owned()));
            impact.depends_on_order |= certainties.get(index).is_none_or(|certainty| match host {
                Some(_) => !certainty.always_fits || queued.pod.priority() < preempted_below,
                None => certainty.may_fit_in_another_order,
            });
            doubts.into_iter().chain(on_return).chain(queued.origin.note()).for_each(|note| impact.note(note));
            if let Some(explanation) = explanation {
                impact.add_explanation(&explanation, queued);
            }
        }
    }

    fn finish(mut self, change: &Change<'_>, preemptable: &[&Object]) -> Prediction {
        let snapshot = self.what_if.snapshot;
        let mut victims: Vec<_> = preemptable.iter().map(|pod| self.workloads.workload_of(pod)).collect();
        victims.sort();
        victims.dedup();
        let is_drain = matches!(change, Change::Drain { .. });
        let needed = ["Pod", "DaemonSet"].into_iter().chain(is_drain.then_some("PodDisruptionBudget"));
        let forbidden = snapshot.missing_rights.keys().map(String::as_str);
        let kinds: BTreeSet<_> = needed.chain(forbidden).collect();
        let gaps: Vec<_> = kinds.into_iter().filter_map(|kind| snapshot.why_incomplete(kind)).collect();
        self.prediction.not_checked.extend(gaps.into_iter().map(|gap| format!("effects may be missed, because {gap}")));
        let without_status = self.cluster.scheduler.hosts.iter().filter(|host| host.allocatable.is_none());
        let without_status: Vec<_> = without_status.map(|host| &host.node.name).collect();
        self.prediction.not_checked.extend((!without_status.is_empty()).then(|| {
            format!(
                "capacity is not counted on these nodes, because the inputs lack their status: {}",
                some_of(&without_status)
            )
        }));
        Prediction { workloads: self.impacts.worst_first(), may_be_preempted: victims, ..self.prediction }
    }
}
