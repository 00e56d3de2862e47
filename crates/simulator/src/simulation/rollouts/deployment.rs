//! The Deployment controller, and the scaling that it shares with ReplicaSets and Jobs.

use foldhash::HashMap;
use policy_cluster::workload::StrategyKind;

use super::Rollout;
use crate::simulation::run::Run;
use crate::simulation::{Action, Fate, Trigger};
use crate::{NodeId, PodId, Stage};

impl<'s> Run<'_, 's> {
    /// A Deployment that gets a new count together with a new template first scales its old ReplicaSet.
    pub(super) fn scale_then_roll(&mut self, rollout: &mut Rollout<'s>) {
        let (id, wanted) = (rollout.controller, rollout.wanted);
        let (stored, earlier) = (self.controller(id).object.map(|it| it.object), self.controller(id).wanted);
        let mut pods = self.active_pods(id);
        pods.extend(self.replicators[&id].vacancies.iter().map(|(pod, _)| *pod));
        rollout.rolls &= !pods.is_empty();
        // In the middle of an earlier rollout there are more Pods than wanted, and they stay more.
        let count = if rollout.rolls && rollout.strategy.kind == StrategyKind::Recreate {
            pods.len()
        } else {
            wanted + pods.len().saturating_sub(earlier) * usize::from(wanted > 0)
        };
        let mut crowding = self.crowding(&pods);
        while pods.len() > count {
            let pod = pods.swap_remove(self.next_to_go(&pods, &crowding));
            crowding.entry(self.pod(pod).node).and_modify(|count| *count -= 1);
            self.give_up_pod(pod);
        }
        for number in pods.len()..count {
            let pod = match stored.filter(|_| rollout.rolls) {
                Some(stored) => self.add_stand_in(id, (stored, false), number + 1, Trigger::Created),
                None => self.stand_in(rollout, number + 1),
            };
            self.replicator(id).vacancies.push((pod, false));
            pods.push(pod);
        }
        self.fill_vacancies(id);
        if rollout.rolls {
            let current = pods.iter().map(|pod| self.last_of(*pod)).collect();
            // The old ReplicaSet still counts the Pods that were refused, until the rollout takes them away.
            self.replicator(id).vacancies.clear();
            self.begin_deployment(rollout, current);
        }
    }

    /// The controller does not want the Pod any more, or the Pod that it stands for.
    pub(super) fn give_up_pod(&mut self, pod: PodId) {
        self.replicator(self.controller_of(pod)).vacancies.retain(|(vacant, _)| *vacant != pod);
        if self.is_current(pod) {
            self.set_fate(pod, Fate::Stays);
        }
        if self.pod(pod).is_active() {
            self.delete(pod, Action::Delete);
        }
    }

    pub(super) fn begin_deployment(&mut self, rollout: &mut Rollout<'s>, mut pods: Vec<PodId>) {
        rollout.up_to_date.retain(|pod| self.pod(*pod).is_active());
        pods.retain(|pod| !rollout.up_to_date.contains(pod));
        // A new Pod that finds no node is put down to a displaced Pod first.
        pods.sort_by_key(|pod| !rollout.displaced.contains(pod));
        rollout.unreplaced = pods.iter().rev().copied().collect();
        rollout.old = pods;
    }

    /// It adds new Pods up to the surge, and deletes old Pods while enough are Ready.
    pub(super) fn roll_deployment(&mut self, rollout: &mut Rollout<'s>) {
        let (id, (surge, unavailable)) = (rollout.controller, rollout.strategy.surge_and_unavailable(rollout.wanted));
        let (kept, kept_ready) = (
            rollout.up_to_date.len(),
            rollout.up_to_date.iter().filter(|it| self.pod(**it).stage == Stage::Ready).count(),
        );
        let wanted = rollout.wanted;
        if rollout.rolls && rollout.strategy.kind == StrategyKind::Recreate && rollout.replaced.is_empty() {
            // It creates no Pod while an old one has not stopped.
            std::mem::take(&mut rollout.old).into_iter().for_each(|pod| self.give_up_pod(pod));
            let pods = self.replicators[&id].pods.iter().copied();
            let terminating = pods.filter(|pod| self.pod(*pod).stage == Stage::Terminating);
            rollout.blocker = terminating.max_by_key(|pod| self.stalls.contains_key(pod));
        }
        let mut crowding = None;
        while rollout.rolls && rollout.blocker.is_none() {
            while kept + rollout.replaced.len() < wanted
                && kept + rollout.old.len() + rollout.replaced.len() < wanted + surge
            {
                let pod =
                    rollout.unreplaced.pop().unwrap_or_else(|| self.stand_in(rollout, rollout.replaced.len() + 1));
                self.departure(pod, rollout.trigger(pod), rollout.when).when = rollout.when;
                self.replicator(id).vacancies.push((pod, true));
                [&mut rollout.replaced, &mut rollout.starting].into_iter().for_each(|pods| pods.push(pod));
            }
            let (old, new_ready) = (&mut rollout.old, kept_ready + rollout.replaced.len() - rollout.starting.len());
            // An old Pod that is not Ready counts too, because it goes first and costs no availability.
            if old.is_empty() || old.len() + new_ready + unavailable <= wanted {
                break;
            }
            let new = rollout.replaced.iter().map(|pod| self.last_of(*pod));
            let crowding =
                crowding.get_or_insert_with(|| self.crowding(&Vec::from_iter(new.chain(old.iter().copied()))));
            let pod = old.swap_remove(self.next_to_go(old, crowding));
            crowding.entry(self.pod(pod).node).and_modify(|count| *count -= 1);
            if self.pod(pod).is_active() {
                self.delete(pod, Action::Delete);
            }
        }
        self.fill_vacancies(id);
    }

    fn crowding(&self, pods: &[PodId]) -> HashMap<Option<NodeId>, usize> {
        let mut by_node = HashMap::default();
        pods.iter().for_each(|pod| *by_node.entry(self.pod(*pod).node).or_default() += 1);
        by_node
    }

    /// A ReplicaSet first deletes the Pods that have come least far, and then those on the node that has the most Pods
    /// of its Deployment. Returns an index into `pods`.
    fn next_to_go(&mut self, pods: &[PodId], crowding: &HashMap<Option<NodeId>, usize>) -> usize {
        let rank = |pod: &PodId| {
            let pod = &self.simulator.state[*pod];
            (!pod.is_active(), pod.stage == Stage::Unscheduled, pod.stage != Stage::Ready, crowding.get(&pod.node))
        };
        let first = pods.iter().map(rank).max();
        let equal: Vec<_> = (0..pods.len()).filter(|at| Some(rank(&pods[*at])) == first).collect();
        equal[self.order.pick(equal.len())]
    }
}
