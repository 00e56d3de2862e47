//! The next rollout of each workload that a change leaves on nodes which its new Pods cannot use.

use foldhash::HashMap;
use policy_cluster::workload::StrategyKind;

use super::run::Run;
use super::{Action, ControllerId, ControllerKind, Fate, Stall, Step, Trigger, When};
use crate::next_pod::ordinal;
use crate::{PodId, Stage};

impl Run<'_, '_> {
    /// One workload at a time.
    pub fn roll_out_all(&mut self) {
        let plan = self.plan;
        let mut displaced = Vec::from_iter(&plan.displaced);
        self.order.shuffle(&mut displaced);
        displaced.into_iter().for_each(|(id, pods)| self.roll_out(*id, pods));
        for &id in &plan.squeezed {
            let pods = &self.controller(id).pods;
            let model = pods.iter().find(|pod| self.pod(**pod).is_active()).unwrap_or(&pods[0]);
            let next = self.next_pod(self.pod(*model).object, true);
            if next.is_ok_and(|next| {
                !self.simulator.state.filter(&next, false).open().overlaps(&plan.usable(next.spec.placement))
            }) {
                self.roll_out(id, &[]);
            }
        }
    }

    fn roll_out(&mut self, id: ControllerId, displaced: &[PodId]) {
        self.outcome.steps.push(Step {
            action: Action::Restart,
            controller: id,
            pod: None,
            node: None,
            tied: Box::default(),
        });
        let mut pods = self.replicator(id).pods.clone();
        pods.retain(|pod| self.pod(*pod).is_active());
        let (kind, strategy) = (self.controller(id).kind, self.controller(id).object.map(|it| it.spec.strategy));
        let trigger = |pod: PodId| Trigger::Rollout { is_displaced: displaced.contains(&pod) };
        match (kind, strategy) {
            (ControllerKind::Deployment, _) => {
                // A new Pod that finds no node is put down to a displaced Pod first.
                pods.sort_by_key(|pod| !displaced.contains(pod));
                let (surge, unavailable) = strategy.unwrap_or_default().surge_and_unavailable(pods.len());
                let recreates = strategy.is_some_and(|it| it.kind == StrategyKind::Recreate);
                if recreates && let Some((stuck, stall)) = self.stuck_pod_of(id) {
                    // It deletes every Pod, and creates none while an old one has not stopped.
                    pods.into_iter().for_each(|pod| self.delete(pod, Action::Delete));
                    self.departure(stuck, trigger(stuck), When::NextRollout).fate = Fate::Stuck(stall);
                    return;
                }
                return self.roll(Rolling { originals: pods, surge, unavailable, recreates }, trigger);
            }
            (ControllerKind::StatefulSet, Some(strategy)) if strategy.kind != StrategyKind::OnDelete => {
                pods = self.rolled_by_stateful_set(id, strategy.rolling_update.partition);
            }
            _ => pods.retain(|pod| displaced.contains(pod)),
        }
        for pod in pods {
            self.evict(pod, trigger(pod), When::NextRollout);
            while self.stage_of_last(pod) != Stage::Ready {
                if !self.advance(Some(self.pod(pod).namespace())) {
                    return;
                }
            }
        }
    }

    fn stuck_pod_of(&self, id: ControllerId) -> Option<(PodId, Stall)> {
        let mut terminating =
            self.replicators[&id].pods.iter().filter(|pod| self.pod(**pod).stage == Stage::Terminating);
        terminating.find_map(|pod| Some((*pod, *self.stalls.get(pod)?)))
    }

    /// A StatefulSet rolls from its last Pod down, and stops at one that is terminating. An ordered one does not begin
    /// unless all its Pods are Ready.
    fn rolled_by_stateful_set(&self, id: ControllerId, partition: u32) -> Vec<PodId> {
        let is_current = |pod: &PodId| self.departures.get(&self.first_of(*pod)).is_none_or(|it| it.last == *pod);
        let exists = |pod: &PodId| self.pod(*pod).stage != Stage::Gone || self.stalls.contains_key(pod);
        let mut pods = Vec::from_iter(self.replicators[&id].pods.iter().copied().filter(is_current).filter(exists));
        let is_ordered = self.controller(id).object.is_some_and(|it| it.is_ordered());
        if is_ordered && pods.iter().any(|pod| self.pod(*pod).stage != Stage::Ready) {
            return Vec::new();
        }
        pods.sort_by_key(|pod| std::cmp::Reverse(ordinal(self.pod(*pod).object)));
        let rolls = |pod: &PodId| self.pod(*pod).is_active() && ordinal(self.pod(*pod).object) >= partition;
        pods.into_iter().take_while(rolls).collect()
    }

    fn stage_of_last(&self, pod: PodId) -> Stage {
        self.pod(self.departures.get(&self.first_of(pod)).map_or(pod, |it| it.last)).stage
    }

    /// The Deployment controller: it adds new Pods up to the surge, and deletes old Pods while enough are Ready.
    fn roll(
        &mut self,
        Rolling { originals, surge, unavailable, recreates }: Rolling,
        trigger: impl Fn(PodId) -> Trigger,
    ) {
        let Some(namespace) = originals.first().map(|pod| self.pod(*pod).namespace()) else { return };
        let (replicas, mut old, mut created) = (originals.len(), originals.clone(), 0);
        loop {
            let has_room = |run: &Self, old: &[PodId], created| match recreates {
                true => originals.iter().all(|pod| run.pod(*pod).stage == Stage::Gone),
                false => old.len() + created < replicas + surge,
            };
            while let Some(&pod) = originals.get(created).filter(|_| has_room(self, &old, created)) {
                self.departure(pod, trigger(pod), When::NextRollout).when = When::NextRollout;
                if let Err(refusal) = self.replace(pod, true) {
                    self.set_fate(pod, Fate::Refused(refusal));
                    break;
                }
                created += 1;
            }
            let new_ready = originals[..created].iter().filter(|pod| self.stage_of_last(**pod) == Stage::Ready).count();
            if new_ready == replicas && old.is_empty() {
                return;
            }
            old.retain(|pod| self.pod(*pod).is_active());
            let old_ready = old.iter().filter(|pod| self.pod(**pod).stage == Stage::Ready).count();
            // An old Pod that is not Ready goes first, and costs no availability.
            let counted = if old_ready < old.len() { old.len() } else { old_ready };
            if !old.is_empty() && counted + new_ready + unavailable > replicas {
                let next = self.next_to_go(&old, &originals[..created]);
                self.delete(old.swap_remove(next), Action::Delete);
            } else if !self.advance(Some(namespace)) {
                return;
            }
        }
    }

    /// A ReplicaSet first deletes the Pods that have come least far, and then those on the node that has the most Pods of
    /// its Deployment. Returns an index into `old`.
    fn next_to_go(&mut self, old: &[PodId], replaced: &[PodId]) -> usize {
        let new = replaced.iter().map(|pod| self.departures[&self.first_of(*pod)].last);
        let mut by_node = HashMap::<_, usize>::default();
        old.iter().copied().chain(new).for_each(|pod| *by_node.entry(self.pod(pod).node).or_default() += 1);
        let rank = |pod: &PodId| {
            let pod = self.pod(*pod);
            (pod.stage == Stage::Unscheduled, pod.stage != Stage::Ready, by_node[&pod.node])
        };
        let first = old.iter().map(rank).max();
        let equal: Vec<_> = (0..old.len()).filter(|at| Some(rank(&old[*at])) == first).collect();
        equal[self.order.pick(equal.len())]
    }
}

struct Rolling {
    /// The Pods before the rollout.
    originals: Vec<PodId>,
    surge: usize,
    unavailable: usize,
    recreates: bool,
}
