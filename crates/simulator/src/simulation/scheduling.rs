//! The scheduler's queue: it places a Pod, preempts for it, or parks it until something changes.

use policy_cluster::Name;

use super::order::SECOND;
use super::parked::Moment;
use super::run::{Event, Run};
use super::{Action, Trigger, When};
use crate::{NodeId, NodeSet, Obstacles, PodId, Stage};

/// The scheduler stops looking once it has found this many nodes.
const ENOUGH_NODES: usize = 100;

impl Run<'_, '_> {
    pub fn enqueue(&mut self, pod: PodId) {
        let delay = self.order.queueing(&self.pod(pod));
        self.later(delay, Event::Schedule(pod));
    }

    /// Call this when a Pod comes to a node, starts to terminate or is gone. Each can open a node to another Pod.
    pub fn note_change(&mut self) {
        if self.parked.note_change() {
            self.later(SECOND, Event::Retry);
        }
    }

    pub fn retry(&mut self, namespace: Option<Name>) {
        let state = &self.simulator.state;
        let due =
            self.parked.take_due(namespace.map(|namespace| move |pod: PodId| state[pod].namespace() == namespace));
        due.into_iter().for_each(|pod| self.enqueue(pod));
    }

    /// Call this when a node joins or returns. That one event wakes the parked Pods, so they come by priority. The Pods
    /// that fell asleep before `since` are known to have no use for the node.
    pub fn note_new_room(&mut self, since: Moment) {
        let mut pods = self.parked.take_since(since);
        self.order.shuffle(&mut pods);
        pods.into_iter().for_each(|pod| self.later(0, Event::Schedule(pod)));
    }

    /// Returns whether the Pod has got a node. If not, it is never tried again, so it preempts nothing.
    pub fn schedule_in_free_room(&mut self, id: PodId) -> bool {
        let is_placed = self.bind_if_open(id, &self.simulator.state.filter(&self.pod(id), false));
        self.abandoned = (!is_placed).then_some(id);
        is_placed
    }

    fn bind_if_open(&mut self, id: PodId, obstacles: &Obstacles) -> bool {
        let open = self.sample(&obstacles.open());
        let fits = !open.is_empty();
        if fits {
            self.bind(id, self.simulator.state.best_nodes(&self.pod(id), open));
            self.arrive(id);
        }
        fits
    }

    fn sample(&mut self, nodes: &NodeSet) -> Vec<NodeId> {
        let start = if nodes.len() > ENOUGH_NODES { self.order.random.usize(..self.plan.after.places()) } else { 0 };
        nodes.sample(start, ENOUGH_NODES)
    }

    pub fn schedule(&mut self, id: PodId) {
        let pod = self.pod(id);
        if pod.stage != Stage::Unscheduled || self.abandoned == Some(id) {
            return;
        }
        let mut obstacles = self.simulator.state.filter(&pod, false);
        // A Pod that tolerates a new taint for a while can come back to it for ever. One round shows what that costs.
        if self.returned.contains(&self.first_of(id)) {
            self.plan.evicting(pod.spec.placement).for_each(|(_, nodes)| obstacles.closed.add(nodes));
        }
        if self.bind_if_open(id, &obstacles) {
            return;
        }
        let may_preempt = !self.awaits_victims(id);
        let candidates = may_preempt.then(|| self.simulator.state.preemption_candidates(&pod, &obstacles));
        let candidates = self.sample(&candidates.unwrap_or_default());
        let simulator = &mut *self.simulator;
        let mut best = simulator.state.best_preemptions(
            (&pod, &obstacles),
            &candidates,
            &simulator.budgets,
            &mut self.order.random,
        );
        if best.is_empty() {
            if self.unschedulable.insert(id) {
                self.record(Action::Schedule, id);
            }
            let large_enough = self.simulator.state.with_room_above(i32::MAX, &pod);
            let possible = obstacles.nodes.without(&obstacles.closed).and(&large_enough);
            return match possible.without(&obstacles.repelled).is_empty() {
                true => self.parked.sleep(id, (!possible.is_empty()).then(|| pod.namespace())),
                false => self.parked.wait(id),
            };
        }
        // The scheduler keeps the node for the Pod while the victims terminate, which is as good as binding it now.
        let chosen = best.swap_remove(self.order.pick(best.len()));
        self.bind(id, vec![chosen.node]);
        self.outcome.steps.last_mut().into_iter().for_each(|step| step.tied = best.iter().map(|it| it.node).collect());
        let when = self.departures.get(&self.first_of(id)).map_or(When::NOW, |it| it.when);
        for &victim in &chosen.victims {
            self.evict(victim, Trigger::PreemptedBy(self.controller_of(id)), when);
        }
        self.victims.insert(id, chosen.victims);
        self.arrive(id);
    }

    /// A Pod that had preempted others before the change preempts no more until those are gone.
    fn awaits_victims(&self, id: PodId) -> bool {
        let state = &self.simulator.state;
        let nodes =
            state.nominated.iter().filter(|(pod, _)| *pod == id).filter_map(|(_, node)| state.nodes().id_of(*node));
        let mut others = nodes.flat_map(|node| state.pods_on(node));
        others.any(|it| it.stage == Stage::Terminating && it.priority() < state[id].priority())
    }

    /// The Pod starts once its victims have stopped.
    pub fn arrive(&mut self, id: PodId) {
        let mut victims = self.victims.get(&id).into_iter().flatten().map(|victim| self.pod(*victim));
        if let Some(victim) = victims.find(|it| it.stage != Stage::Gone) {
            return self.after_termination.entry(victim.namespace()).or_default().push(Event::Arrive(id));
        }
        self.await_start(id);
        let pod = self.pod(id);
        if let Some((seconds, _)) = pod.node.and_then(|node| pod.spec.placement.eviction(self.plan.added_on(node))) {
            self.returned.insert(self.first_of(id));
            self.later(seconds.saturating_mul(SECOND), Event::Expire(id));
        }
    }

    /// Binds the Pod to one of `best`.
    fn bind(&mut self, pod: PodId, mut best: Vec<NodeId>) {
        let node = best.remove(self.order.pick(best.len()));
        self.simulator.state.bind(pod, node);
        self.record(Action::Schedule, pod);
        self.outcome.steps.last_mut().into_iter().for_each(|step| step.tied = best.as_slice().into());
        self.note_change();
    }
}
