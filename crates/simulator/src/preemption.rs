//! Which Pods the scheduler deletes to make room for a Pod with a higher priority.

use std::cmp::Reverse;

use fastrand::Rng;
use foldhash::HashMap;
use policy_cluster::{Name, Time};

use crate::budgets::Budgets;
use crate::state::demand;
use crate::{NodeId, NodeSet, Obstacles, Pod, PodId, Stage, State};

/// The scheduler's order of nodes, the best first: the victims against a budget, the highest priority of a victim, the
/// sum of the priorities, the number of victims, and the earliest start of a victim with the highest priority.
type Cost = (usize, i32, i64, usize, Reverse<Time>);

pub(crate) struct Preemption {
    pub node: NodeId,
    pub victims: Vec<PodId>,
    cost: Cost,
}

/// A Pod that has not started counts as the newest.
fn start_of(pod: &Pod<'_>) -> Time {
    pod.object.pod().filter(|_| !pod.is_new).and_then(|it| it.started).unwrap_or(Time(i64::MAX))
}

impl State<'_> {
    /// The nodes on which preemption may help. `obstacles` are the Pod's own.
    pub(crate) fn preemption_candidates(&self, pod: &Pod<'_>, obstacles: &Obstacles) -> NodeSet {
        if pod.spec.scheduling.never_preempts {
            return NodeSet::default();
        }
        let hopeless = obstacles.taken.without(&obstacles.freeable);
        obstacles.nodes.without(&obstacles.closed).without(&hopeless).and(&self.with_room_above(pod.priority(), pod))
    }

    /// The preemptions that the scheduler likes best. `random` orders the victims that it cannot tell apart.
    pub(crate) fn best_preemptions(
        &mut self,
        (pod, obstacles): (&Pod<'_>, &Obstacles),
        nodes: &[NodeId],
        budgets: &Budgets<'_>,
        random: &mut Rng,
    ) -> Vec<Preemption> {
        let (mut allowed, mut found) = (HashMap::default(), Vec::new());
        for &node in nodes {
            let is_lower = |id: &PodId| self[*id].priority() < pod.priority() && !self[*id].object.is_mirror_pod();
            let mut lower: Vec<_> = self.host(node).pods.iter().copied().filter(is_lower).collect();
            random.shuffle(&mut lower);
            lower.sort_by_key(|id| (Reverse(self[*id].priority()), start_of(&self[*id])));
            let protected = self.protected(&lower, budgets, &mut allowed);
            // The Pods whose budgets would break get the first chance to stay.
            lower.sort_by_key(|id| !protected.contains(id));
            let victims = match obstacles.taken.contains(node) {
                true => self.victims_by_filters(pod, node, &lower),
                false => self.victims_by_room(pod, node, &lower),
            };
            let Some(first) = victims.iter().map(|id| (self[*id].priority(), Reverse(start_of(&self[*id])))).max()
            else {
                continue;
            };
            let sum = victims.iter().map(|id| i64::from(self[*id].priority()) - i64::from(i32::MIN)).sum();
            let cost =
                (victims.iter().filter(|id| protected.contains(id)).count(), first.0, sum, victims.len(), first.1);
            found.push(Preemption { node, victims, cost });
        }
        let least = found.iter().map(|it| it.cost).min();
        found.retain(|it| Some(it.cost) == least);
        found
    }

    /// Which of these Pods, deleted in turn, would exceed a budget. `known` caches what each budget allows.
    fn protected(&self, pods: &[PodId], budgets: &Budgets<'_>, known: &mut HashMap<(Name, Name), usize>) -> Vec<PodId> {
        let (mut used, mut protected) = (Vec::new(), Vec::new());
        for &id in pods {
            for budget in budgets.of(&self[id]).iter() {
                let key = (self[id].namespace(), budget.name());
                used.push(key);
                let allowed = *known.entry(key).or_insert_with(|| budget.allowed(self));
                protected.extend((used.iter().filter(|it| **it == key).count() > allowed).then_some(id));
            }
        }
        protected
    }

    /// Takes all of `lower` off the node, and lets each in turn stay if the Pod still fits. Empty if it never fits.
    fn victims_by_room(&self, pod: &Pod<'_>, node: NodeId, lower: &[PodId]) -> Vec<PodId> {
        let spare = |(resource, amount)| {
            let freed: i64 = lower.iter().map(|id| demand(&self[*id], resource)).sum();
            (resource, self.room(resource, i32::MIN, |room| room.free[node]) + freed - amount)
        };
        let mut spare: Vec<_> = pod.demands().map(spare).collect();
        if spare.iter().any(|(_, left)| *left < 0) {
            return Vec::new();
        }
        let is_victim = |id: &PodId| {
            let can_stay = spare.iter().all(|(resource, left)| demand(&self[*id], *resource) <= *left);
            spare.iter_mut().filter(|_| can_stay).for_each(|(resource, left)| *left -= demand(&self[*id], *resource));
            !can_stay
        };
        lower.iter().copied().filter(is_victim).collect()
    }

    /// Like `victims_by_room`, where more than room is in the way.
    fn victims_by_filters(&mut self, pod: &Pod<'_>, node: NodeId, lower: &[PodId]) -> Vec<PodId> {
        let mut fits_without = |gone: &[PodId]| {
            let checkpoint = self.checkpoint();
            gone.iter().for_each(|id| self.set_stage(*id, Stage::Gone));
            let fits = self.filter(pod, false).open().contains(node);
            self.roll_back(checkpoint);
            fits
        };
        let mut victims = if fits_without(lower) { lower.to_vec() } else { Vec::new() };
        for id in victims.clone() {
            let others: Vec<_> = victims.iter().copied().filter(|other| *other != id).collect();
            if fits_without(&others) {
                victims = others;
            }
        }
        victims
    }
}
