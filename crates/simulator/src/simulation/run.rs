//! One order of events, from the change until nothing moves.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use foldhash::{HashMap, HashSet};
use policy_cluster::Name;

use super::order::{Delay, Order, SECOND};
use super::parked::Parked;
use super::replacements::Replicator;
use super::{Action, Change, Controller, ControllerId, ControllerKind, Departure, Fate, Outcome, Plan, Simulator};
use super::{Repair, Stall, Step, Trigger, When};
use crate::{NodeId, Pod, PodId, Stage};

/// How long the garbage collector waits for a deleted Node to come back. The scheduler forgets the node at once.
const QUARANTINE: Delay = 40 * SECOND;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    /// An index into the plan's evictions.
    Evict(usize),
    /// By a taint that was on the node before the change, or before the Pod.
    Expire(PodId),
    /// The Pod's node has been deleted.
    Collect(PodId),
    /// The drain asks the eviction API.
    Drain(PodId),
    Gone(PodId),
    Sync(ControllerId),
    Schedule(PodId),
    /// A Pod that has preempted others gets its node, if they are gone.
    Arrive(PodId),
    Start(PodId),
    /// The scheduler tries the Pods again that did not fit.
    Retry,
}

/// Sorts by time, then by the Pod's priority, then first come first.
type Appointment = (Delay, Reverse<i32>, usize, Event);

pub struct Run<'r, 's> {
    pub simulator: &'r mut Simulator<'s>,
    pub plan: &'r Plan<'s>,
    pub order: Order,
    agenda: BinaryHeap<Reverse<Appointment>>,
    now: Delay,
    pub outcome: Outcome,
    /// By the first Pod of each.
    pub departures: BTreeMap<PodId, Departure>,
    /// For each new Pod, the first Pod of its departure.
    pub firsts: HashMap<PodId, PodId>,
    pub replicators: HashMap<ControllerId, Replicator<'s>>,
    pub parked: Parked,
    /// The Pods whose first failure to find a node is among the steps.
    pub unschedulable: HashSet<PodId>,
    /// A Pod that is never tried again.
    pub abandoned: Option<PodId>,
    /// For each Pod that has preempted others, its victims.
    pub victims: HashMap<PodId, Vec<PodId>>,
    /// The first Pod of each departure in which a Pod went to a node that evicts it.
    pub returned: HashSet<PodId>,
    pub stalls: HashMap<PodId, Stall>,
    /// The Pods whose eviction a budget has refused.
    pub refused_evictions: Vec<PodId>,
    /// What is tried again when a Pod of the namespace is gone: a creation over quota, or a start that needs a disk.
    pub after_termination: HashMap<Name, Vec<Event>>,
    pub repair: Option<&'r Repair<'s>>,
}

impl<'r, 's> Run<'r, 's> {
    pub fn new(simulator: &'r mut Simulator<'s>, plan: &'r Plan<'s>, order: Order) -> Self {
        Self {
            simulator,
            plan,
            order,
            agenda: Default::default(),
            now: Default::default(),
            outcome: Default::default(),
            departures: Default::default(),
            firsts: Default::default(),
            replicators: Default::default(),
            parked: Default::default(),
            unschedulable: Default::default(),
            abandoned: None,
            victims: Default::default(),
            returned: Default::default(),
            stalls: Default::default(),
            refused_evictions: Default::default(),
            after_termination: Default::default(),
            repair: None,
        }
    }

    pub fn play(mut self) -> Outcome {
        let (plan, unchanged) = (self.plan, self.simulator.unchanged.clone());
        self.simulator.state.set_nodes(plan.after.clone());
        unchanged.unsettled.iter().for_each(|&(pod, seconds)| self.resume(pod, seconds));
        unchanged.shortfalls.iter().for_each(|&(controller, count)| self.resume_creations(controller, count));
        if !plan.new_nodes.is_empty() {
            self.simulator.state.set_nodes(plan.before.clone());
            self.simulator.state.is_before_apply = true;
            self.join(&plan.new_nodes);
            self.simulator.state.is_before_apply = false;
            self.simulator.state.set_nodes(plan.after.clone());
        }
        for (index, (_, seconds, _)) in plan.evictions.iter().enumerate() {
            self.soon(seconds.saturating_mul(SECOND), Event::Evict(index));
        }
        match &plan.change {
            Change::Nothing => {}
            Change::Update { .. } => {
                for &(controller, node) in &plan.gains {
                    self.create_daemon_pod(controller, node, Trigger::GainedNode);
                    self.fill_vacancies(controller);
                }
                self.settle();
                self.roll_out_displaced();
            }
            // kubectl stops at a drain that does not end, but the forecast should cover the other nodes too.
            Change::Drain { nodes, selects, .. } => nodes.iter().for_each(|node| _ = self.drain(&[*node], selects)),
            Change::Delete(nodes) => nodes.iter().for_each(|node| self.collect_garbage(node)),
            Change::Lose(_) => self.lose_nodes(),
            Change::Upgrade(pools) => self.outcome.stopped_at = self.upgrade(pools).err(),
            Change::Apply(_) => self.change_workloads(),
        }
        self.settle();
        self.finish()
    }

    pub fn pod(&self, pod: PodId) -> Pod<'s> {
        self.simulator.state[pod]
    }

    pub fn first_of(&self, pod: PodId) -> PodId {
        self.firsts.get(&pod).copied().unwrap_or(pod)
    }

    /// The newest Pod that stands in for this one, or the Pod itself.
    pub fn last_of(&self, pod: PodId) -> PodId {
        self.departures.get(&self.first_of(pod)).map_or(pod, |it| it.last)
    }

    pub fn controller_of(&self, pod: PodId) -> ControllerId {
        let of_snapshot = self.simulator.controllers.of_pod.get(pod).copied();
        of_snapshot.unwrap_or_else(|| self.departures[&self.first_of(pod)].controller)
    }

    pub fn controller(&self, id: ControllerId) -> &Controller<'s> {
        &self.simulator.controllers()[id]
    }

    /// The departure that the Pod is a part of. It begins now, unless the change has set it off already.
    pub fn departure(&mut self, pod: PodId, trigger: Trigger, when: When) -> &mut Departure {
        let (first, controller) = (self.first_of(pod), self.controller_of(pod));
        self.replicator(controller);
        let begun = Departure { pod: first, last: pod, controller, trigger, when, fate: Fate::Stays, block: None };
        let departure = self.departures.entry(first).or_insert(begun);
        if matches!(departure.trigger, Trigger::Unscheduled | Trigger::Leaving) {
            (departure.trigger, departure.when) = (trigger, when);
        }
        departure
    }

    pub fn record(&mut self, action: Action, pod: PodId) {
        let Pod { name, node, .. } = self.pod(pod);
        let controller = Some(self.controller_of(pod));
        self.outcome.steps.push(Step { action, controller, pod: Some(name), node, tied: Box::default() });
    }

    /// For a step that is not a Pod's.
    pub fn record_step(&mut self, action: Action, controller: Option<ControllerId>, node: Option<NodeId>) {
        self.outcome.steps.push(Step { action, controller, pod: None, node, tied: Box::default() });
    }

    pub fn later(&mut self, delay: Delay, event: Event) {
        let priority = if let Event::Schedule(pod) = event { self.pod(pod).priority() } else { i32::MAX };
        self.outcome.events += 1;
        self.agenda.push(Reverse((self.now.saturating_add(delay), Reverse(priority), self.outcome.events, event)));
    }

    /// Like `later`, with the jitter of things that start together.
    pub fn soon(&mut self, delay: Delay, event: Event) {
        let jitter = self.order.jitter();
        self.later(delay.saturating_add(jitter), event);
    }

    /// Plays the next event. If none is left, the unscheduled Pods of `namespace`, or else of all, get one more try.
    /// Returns false once nothing moves.
    pub fn advance(&mut self, namespace: Option<Name>) -> bool {
        if self.agenda.is_empty() {
            self.retry(namespace);
        }
        let Some(Reverse((time, .., event))) = self.agenda.pop() else { return false };
        self.now = time;
        match event {
            Event::Evict(index) => {
                let (pod, seconds, trigger) = self.plan.evictions[index];
                self.evict(pod, trigger, When::AfterSeconds(seconds));
            }
            Event::Expire(pod) => self.evict(pod, Trigger::Leaving, When::NOW),
            Event::Collect(pod) => self.evict(pod, Trigger::NodeDeleted, When::NOW),
            Event::Drain(pod) => self.ask_to_evict(pod),
            Event::Gone(pod) => self.remove(pod),
            Event::Sync(controller) => self.sync(controller),
            Event::Schedule(pod) => self.schedule(pod),
            Event::Arrive(pod) => self.arrive(pod),
            Event::Start(pod) => self.start(pod),
            Event::Retry => self.retry(None),
        }
        true
    }

    pub fn settle(&mut self) {
        while self.advance(None) {}
    }

    /// Carries on with what a Pod was doing before the change.
    pub fn resume(&mut self, pod: PodId, evicted_after: Option<i64>) {
        evicted_after.into_iter().for_each(|seconds| self.soon(seconds * SECOND, Event::Expire(pod)));
        match self.pod(pod).stage {
            Stage::Unscheduled => {
                self.departure(pod, Trigger::Unscheduled, When::NOW);
                self.enqueue(pod);
            }
            Stage::Terminating | Stage::Gone => {
                self.terminate(pod);
                // Any other controller has replaced the Pod already, or does not want it any more.
                if self.is_wanted_by_stateful_set(pod) {
                    self.departure(pod, Trigger::Leaving, When::NOW);
                    self.vacate(pod, Trigger::Leaving);
                }
            }
            Stage::Starting => self.await_start(pod),
            _ => {}
        }
    }

    /// Deletes a Pod that its controller still wants.
    pub fn evict(&mut self, pod: PodId, trigger: Trigger, when: When) {
        if !self.pod(pod).is_active() {
            return;
        }
        let was_serving = self.is_serving(pod);
        let is_rollout = matches!(trigger, Trigger::Rollout { .. });
        self.departure(pod, trigger, when);
        self.delete(
            pod,
            if is_rollout || matches!(trigger, Trigger::PreemptedBy(_)) { Action::Delete } else { Action::Evict },
        );
        if was_serving && !is_rollout {
            self.note_if_down(pod, when);
        }
        self.vacate(pod, trigger);
    }

    /// Call this when the Pod has stopped serving.
    pub fn note_if_down(&mut self, pod: PodId, when: When) {
        let id = self.controller_of(pod);
        let Controller { kind, wanted, scheduled, .. } = *self.controller(id);
        let serves = *self.outcome.wanted.get(&id).unwrap_or(&wanted) > 1
            && !matches!(kind, ControllerKind::DaemonSet | ControllerKind::Job);
        self.replicator(id);
        if serves && scheduled > 0 && !self.replicators[&id].pods.iter().any(|pod| self.is_serving(*pod)) {
            self.outcome.down.push((id, self.first_of(pod), when));
        }
    }

    pub fn is_on_dead_node(&self, pod: PodId) -> bool {
        self.pod(pod).node.is_some_and(|node| self.simulator.state.nodes()[node].is_unreachable())
    }

    fn is_serving(&self, pod: PodId) -> bool {
        self.pod(pod).stage == Stage::Ready && !self.is_on_dead_node(pod)
    }

    pub fn delete(&mut self, pod: PodId, action: Action) {
        self.record(action, pod);
        self.simulator.state.set_stage(pod, Stage::Terminating);
        self.note_change();
        self.terminate(pod);
    }

    fn terminate(&mut self, pod: PodId) {
        let has_kubelet = self.pod(pod).node.is_some_and(|node| self.simulator.state.nodes().all.contains(node));
        let delay = if has_kubelet { self.order.termination() } else { 0 };
        let stall = self.simulator.stall_of(pod, self.controller_of(pod));
        self.stalls.extend(stall.map(|stall| (pod, stall)));
        // A finalizer keeps the object, but the kubelet still stops the Pod, which frees its room and its quota.
        let is_stopped = matches!(stall, Some(Stall::Finalizer(_))) && !self.pod(pod).object.is_being_deleted();
        if stall.is_none() || is_stopped {
            self.later(delay, Event::Gone(pod));
        }
    }

    fn remove(&mut self, pod: PodId) {
        if self.pod(pod).stage != Stage::Gone {
            self.record(Action::Gone, pod);
            self.simulator.state.set_stage(pod, Stage::Gone);
            self.parked.note_gone(self.pod(pod).namespace());
            self.note_change();
            self.wake_controller_of(pod);
            let waiting = self.after_termination.remove(&self.pod(pod).namespace()).unwrap_or_default();
            waiting.into_iter().for_each(|event| self.soon(0, event));
        }
    }

    /// The Pods of a deleted Node are deleted by force, without asking any budget.
    fn collect_garbage(&mut self, node: NodeId) {
        for pod in self.simulator.state.host(node).pods.clone() {
            self.soon(QUARANTINE, Event::Collect(pod));
        }
    }

    pub fn await_start(&mut self, pod: PodId) {
        let start = self.order.start();
        self.later(start, Event::Start(pod));
    }

    /// A replacement does no better than the Pod that it replaces, unless that Pod's node was at fault.
    fn start(&mut self, id: PodId) {
        let (pod, first) = (self.pod(id), self.first_of(id));
        if pod.stage != Stage::Starting {
            return;
        }
        if self.simulator.state.disk_holder(&pod).is_some() {
            return self.after_termination.entry(pod.namespace()).or_default().push(Event::Start(id));
        }
        let (crashing, siblings) =
            (&self.simulator.controllers.crashing, &self.controller(self.controller_of(id)).pods);
        let joins_crashing =
            self.pod(first).is_new && !siblings.is_empty() && siblings.iter().all(|it| crashing.contains(it));
        // A new template may be the repair.
        let is_repaired = pod.object.is_applied || self.repair.is_some_and(|it| !it.healed.is_empty());
        let crashes = (crashing.contains(&first) || joins_crashing) && !is_repaired;
        if self.is_on_dead_node(id) || crashes {
            return self.simulator.state.set_stage(id, Stage::Unready);
        }
        self.record(Action::Ready, id);
        self.simulator.state.set_stage(id, Stage::Ready);
        self.wake_controller_of(id);
        self.ask_again_in(pod.namespace());
    }

    /// Gives each departure its fate.
    pub fn conclude(&mut self) {
        let mut unfinished =
            Vec::from_iter(self.replicators.iter_mut().filter_map(|(id, it)| Some((*id, it.rollout.take()?))));
        unfinished.sort_by_key(|(id, _)| *id);
        unfinished.iter().for_each(|(_, rollout)| self.give_up(rollout));
        for mut departure in std::mem::take(&mut self.departures).into_values() {
            departure.fate = self.fate_of(&departure);
            self.outcome.departures.push(departure);
        }
    }

    fn finish(mut self) -> Outcome {
        self.conclude();
        for (id, replicator) in &self.replicators {
            let scheduled = replicator.pods.iter().filter(|pod| {
                self.pod(**pod).is_scheduled() && self.lost_node_of(**pod).is_none() && replicator.failure.is_none()
            });
            self.outcome.scheduled.insert(*id, scheduled.count());
        }
        self.outcome
    }

    fn lost_node_of(&self, pod: PodId) -> Option<NodeId> {
        self.pod(pod).node.filter(|node| self.plan.lost.contains(*node))
    }

    fn fate_of(&self, departure: &Departure) -> Fate {
        let (last, state) = (self.pod(departure.last), &self.simulator.state);
        // In an outage every Pod stays Terminating, which does no harm once it is replaced.
        let of_first = self.stalls.get(&departure.pod).filter(|_| self.lost_node_of(departure.pod).is_none());
        let stall = self.stalls.get(&departure.last).or(of_first).copied();
        let failure = self.replicators[&departure.controller]
            .failure
            .filter(|_| departure.last != departure.pod || !last.is_active());
        match (last.stage, last.node) {
            _ if let Some(loss) = failure => Fate::Lost(loss),
            _ if departure.fate.is_harm() => departure.fate.clone(),
            (Stage::Unscheduled, _) => Fate::Pending,
            _ if let Some(node) = self.lost_node_of(departure.last).filter(|_| last.is_active()) => {
                Fate::Stuck(Stall::StaysOn(node))
            }
            (Stage::Starting, _) if let Some((claim, holder)) = state.disk_holder(&last) => {
                Fate::DiskHeld { claim, holder: holder.object.identity }
            }
            // A drain that waits for the Pod says so itself.
            _ if let Some(stall) =
                stall.filter(|_| departure.block.is_none() && departure.trigger != Trigger::Drain) =>
            {
                Fate::Stuck(stall)
            }
            (_, Some(node)) if last.is_active() && (last.is_new || departure.trigger == Trigger::Unscheduled) => {
                Fate::Scheduled(node)
            }
            _ => Fate::Stays,
        }
    }
}
