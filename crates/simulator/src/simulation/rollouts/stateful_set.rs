//! The StatefulSet controller. It adds Pods from the first up, and replaces them one by one from the last down.

use foldhash::HashSet;

use super::Rollout;
use crate::simulation::ControllerKind;
use crate::simulation::run::Run;
use crate::{PodId, Stage};

impl<'s> Run<'_, 's> {
    pub(super) fn begin_stateful_set(&mut self, rollout: &mut Rollout<'s>) {
        let vacancies = self.replicators[&rollout.controller].vacancies.iter().map(|(pod, _)| *pod);
        let pods = Vec::from_iter(self.numbered_pods(rollout).into_iter().chain(vacancies));
        let taken = HashSet::from_iter(pods.iter().map(|pod| self.pod(*pod).ordinal()));
        rollout.missing = (0..rollout.wanted).rev().filter(|ordinal| !taken.contains(ordinal)).collect();
        if rollout.rolls {
            rollout.old = self.rolled_by_stateful_set(rollout);
            rollout.old.retain(|pod| !rollout.up_to_date.contains(pod));
        }
        let (kept, surplus): (Vec<_>, Vec<_>) =
            pods.into_iter().partition(|it| self.pod(*it).ordinal() < rollout.wanted);
        if !self.is_ordered(rollout) || kept.iter().all(|pod| self.pod(*pod).stage == Stage::Ready) {
            surplus.into_iter().for_each(|pod| self.give_up_pod(pod));
        }
    }

    /// The Pods that hold an ordinal, in its order.
    fn numbered_pods(&self, rollout: &Rollout<'s>) -> Vec<PodId> {
        let exists = |pod: &PodId| self.pod(*pod).stage != Stage::Gone || self.stalls.contains_key(pod);
        let pods = self.replicators[&rollout.controller].pods.iter().copied();
        let mut pods = Vec::from_iter(pods.filter(|pod| self.is_current(*pod)).filter(exists));
        pods.sort_by_cached_key(|pod| self.pod(*pod).ordinal());
        pods
    }

    pub(super) fn rolled_by_stateful_set(&mut self, rollout: &Rollout<'s>) -> Vec<PodId> {
        let rolled = rollout.strategy.rolling_update.partition as usize..rollout.wanted;
        self.replicator(rollout.controller);
        self.numbered_pods(rollout).into_iter().filter(|pod| rolled.contains(&self.pod(*pod).ordinal())).collect()
    }

    fn is_ordered(&self, rollout: &Rollout<'s>) -> bool {
        let controller = self.controller(rollout.controller);
        controller.kind == ControllerKind::StatefulSet && controller.object.is_some_and(|it| it.is_ordered())
    }

    /// This also stands for a person who deletes the Pods of a controller that has no rollout.
    pub(super) fn roll_one_by_one(&mut self, rollout: &mut Rollout<'s>) {
        let (id, is_ordered) = (rollout.controller, self.is_ordered(rollout));
        while rollout.starting.is_empty() || (!is_ordered && !rollout.missing.is_empty()) {
            let next = rollout.missing.last().copied();
            rollout.blocker = None;
            if is_ordered && (next.is_some() || !rollout.old.is_empty()) {
                let is_earlier = |pod: &PodId| self.pod(*pod).ordinal() < next.unwrap_or(rollout.wanted);
                let refused = self.replicators[&id].vacancies.iter().map(|(pod, _)| *pod);
                let mut earlier = self.numbered_pods(rollout).into_iter().chain(refused).filter(is_earlier);
                rollout.blocker = earlier.find(|pod| self.pod(*pod).stage != Stage::Ready);
            }
            if rollout.blocker.is_some() {
                break;
            } else if let Some(ordinal) = rollout.missing.pop() {
                let pod = self.stand_in(rollout, ordinal);
                self.replicator(id).vacancies.push((pod, false));
                rollout.starting.push(pod);
            } else if let Some(pod) = rollout.old.pop() {
                // A Pod that has gone meanwhile has come back with the new revision.
                self.evict(pod, rollout.trigger(pod), rollout.when);
                rollout.starting.extend((!self.is_renewed(pod)).then_some(pod));
            } else {
                break;
            }
        }
        self.fill_vacancies(id);
    }
}
