//! A controller on its way to another number of Pods, or to Pods of a new revision. It takes a step whenever one of its
//! Pods turns Ready or is gone, so several rollouts can compete for room.

mod daemon_set;
mod deployment;
mod stateful_set;

use foldhash::HashSet;
use policy_cluster::workload::{Strategy, StrategyKind};
use policy_cluster::{Intern, Object};

use super::run::Run;
use super::{Action, ControllerId, ControllerKind, Fate, Stall, Target, Trigger, When};
use crate::{PodId, Stage};

pub struct Rollout<'s> {
    controller: ControllerId,
    /// The workload whose template the new Pods get. Without one, each is modelled on the Pod that it replaces.
    model: Option<&'s Object>,
    strategy: Intern<Strategy>,
    when: When,
    displaced: HashSet<PodId>,
    wanted: usize,
    /// Whether the Pods that exist are replaced.
    rolls: bool,
    /// The Pods that are still to be deleted, the next one last.
    pub old: Vec<PodId>,
    up_to_date: Vec<PodId>,
    /// The Pods whose replacements have been asked for, and are not Ready yet.
    starting: Vec<PodId>,
    /// For a Deployment: the old Pods that no new Pod stands for yet, and those that one does.
    unreplaced: Vec<PodId>,
    replaced: Vec<PodId>,
    /// For a StatefulSet: the ordinals without a Pod, the lowest last.
    missing: Vec<usize>,
    /// A Pod that the controller waits for, although the rollout has not touched it.
    blocker: Option<PodId>,
}

impl Rollout<'_> {
    fn trigger(&self, pod: PodId) -> Trigger {
        Trigger::Rollout { is_displaced: self.displaced.contains(&pod) }
    }

    fn is_over(&self) -> bool {
        self.old.is_empty()
            && self.missing.is_empty()
            && self.blocker.is_none()
            && (self.starting.is_empty() || !self.rolls)
    }
}

impl<'s> Run<'_, 's> {
    /// The next rollout of each workload that a change leaves on nodes which its new Pods cannot use, one at a time.
    pub fn roll_out_displaced(&mut self) {
        let plan = self.plan;
        let mut displaced = Vec::from_iter(&plan.displaced);
        self.order.shuffle(&mut displaced);
        displaced.into_iter().for_each(|(id, pods)| self.restart(*id, pods));
        for &id in &plan.squeezed {
            let pods = &self.controller(id).pods;
            let model = pods.iter().find(|pod| self.pod(**pod).is_active()).unwrap_or(&pods[0]);
            let next = self.next_pod(self.pod(*model).object, true);
            if next.is_ok_and(|next| {
                !self.simulator.state.filter(&next, false).open().overlaps(&plan.usable(next.spec.placement))
            }) {
                self.restart(id, &[]);
            }
        }
    }

    fn restart(&mut self, id: ControllerId, displaced: &[PodId]) {
        self.record_step(Action::Restart, Some(id), None);
        let mut rollout = self.new_rollout(id, None, When::NextRollout);
        rollout.displaced = displaced.iter().copied().collect();
        let has_strategy = self.controller(id).object.is_some() && rollout.strategy.kind != StrategyKind::OnDelete;
        match self.controller(id).kind {
            ControllerKind::Deployment => {
                let pods = self.active_pods(id);
                rollout.wanted = pods.len();
                self.begin_deployment(&mut rollout, pods);
            }
            ControllerKind::StatefulSet if has_strategy => rollout.old = self.rolled_by_stateful_set(&rollout),
            _ => rollout.old = displaced.iter().rev().copied().collect(),
        }
        self.replicator(id).rollout = Some(rollout);
        self.sync(id);
        let namespace = self.controller(id).identity.identity.namespace;
        while self.replicators[&id].rollout.is_some() && self.advance(Some(namespace)) {}
    }

    /// Makes the controller follow its workload as it will be.
    pub fn begin_rollout(&mut self, id: ControllerId, target: Target<'s>, wanted: usize) {
        let Target { object: model, rolls, revision, .. } = target;
        let mut rollout = self.new_rollout(id, Some(model), When::NOW);
        rollout.up_to_date = self.active_pods(id);
        rollout
            .up_to_date
            .retain(|pod| revision.is_some_and(|(key, value)| self.pod(*pod).labels.get(key) == Some(value)));
        self.replicator(id).template = rolls.then_some(model);
        (rollout.wanted, rollout.rolls) = (wanted, rolls && rollout.strategy.kind != StrategyKind::OnDelete);
        match self.controller(id).kind {
            ControllerKind::StatefulSet => self.begin_stateful_set(&mut rollout),
            ControllerKind::DaemonSet => self.begin_daemon_set(&mut rollout),
            _ => self.scale_then_roll(&mut rollout),
        }
        self.outcome.wanted.insert(id, rollout.wanted);
        self.replicator(id).rollout = Some(rollout);
        self.sync(id);
    }

    fn new_rollout(&self, controller: ControllerId, model: Option<&'s Object>, when: When) -> Rollout<'s> {
        let workload = model.and_then(Object::get).or(self.controller(controller).object);
        let (displaced, old, up_to_date, starting, unreplaced, replaced, missing, blocker) = Default::default();
        let (strategy, wanted) =
            (workload.map(|it| it.spec.strategy).unwrap_or_default(), self.controller(controller).wanted);
        Rollout {
            controller,
            model,
            strategy,
            when,
            displaced,
            wanted,
            rolls: true,
            old,
            up_to_date,
            starting,
            unreplaced,
            replaced,
            missing,
            blocker,
        }
    }

    /// Returns the rollout, unless it is over.
    pub fn carry_on(&mut self, mut rollout: Rollout<'s>) -> Option<Rollout<'s>> {
        let renewed = Vec::from_iter(rollout.starting.extract_if(.., |pod| self.is_renewed(*pod)));
        match self.controller(rollout.controller).kind {
            ControllerKind::Deployment => self.roll_deployment(&mut rollout),
            ControllerKind::DaemonSet => self.roll_daemon_set(&mut rollout, &renewed),
            _ => self.roll_one_by_one(&mut rollout),
        }
        (!rollout.is_over()).then_some(rollout)
    }

    /// Whether the Pod's replacement is Ready, or the Pod is gone and needs none.
    fn is_renewed(&self, pod: PodId) -> bool {
        let departure = self.departures.get(&self.first_of(pod));
        match departure.map(|it| it.last).filter(|last| *last != pod) {
            Some(last) => self.pod(last).stage == Stage::Ready,
            None => {
                let waits = departure.is_some_and(|it| it.fate.is_harm()) || self.stalls.contains_key(&pod);
                self.pod(pod).stage == Stage::Gone && !waits
            }
        }
    }

    /// Notes a rollout that has not ended although nothing moves any more.
    pub fn give_up(&mut self, rollout: &Rollout<'s>) {
        let is_stuck = |pod: &PodId| self.is_current(*pod) && self.stalls.contains_key(pod);
        let blocker = rollout.blocker.or(rollout.starting.iter().copied().find(is_stuck));
        let is_asked_for = rollout.model.is_some();
        if is_asked_for && (blocker.is_some() || !rollout.old.is_empty()) {
            self.outcome.stalled.insert(rollout.controller);
        }
        // A StatefulSet that waits for a Pod would not have begun any rollout.
        let is_deployment = self.controller(rollout.controller).kind == ControllerKind::Deployment;
        let Some(blocker) = blocker.filter(|_| is_asked_for || is_deployment) else { return };
        let (pod, stall) = match (self.stalls.get(&blocker).copied(), rollout.missing.last()) {
            (Some(stall), _) => (blocker, stall),
            (None, missing) => {
                let waiting = missing.map(|ordinal| self.stand_in(rollout, *ordinal)).or(rollout.old.last().copied());
                (waiting.unwrap_or(blocker), Stall::WaitsFor(self.pod(blocker).identity()))
            }
        };
        self.departure(pod, rollout.trigger(pod), rollout.when).fate = Fate::Stuck(stall);
    }

    fn stand_in(&mut self, rollout: &Rollout<'s>, number: usize) -> PodId {
        let model = rollout.model.expect("only a rollout that was asked for adds Pods");
        let is_new_revision = self.replicators[&rollout.controller].template.is_some();
        self.add_stand_in(rollout.controller, (model, is_new_revision), number, Trigger::Created)
    }
}
