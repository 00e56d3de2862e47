//! Tries a remedy: something that a person does to get one controller's Pods placed, or to let a drain end.

use std::rc::Rc;
use std::sync::Arc;

use policy_cluster::{Spec, Workload};

use super::order::Order;
use super::run::Run;
use super::{Block, Change, ControllerId, ControllerKind, Fate, Outcome, Plan, Simulator, Target, Trigger, When};
use crate::{Cause, NodeSet, Nodes, Pod, PodId, RelaxedBudget, Stage};

/// A remedy must work in this many orders, unless they add up to this many events sooner.
const ORDERS: usize = 12;
const ENOUGH_EVENTS: usize = 600;
/// Of the other workloads' Pods that are on their way somewhere, only this many take part. Otherwise a cluster with
/// many Pending Pods would cost each of them a run of all the others.
const MOST_BYSTANDERS: usize = 64;

#[derive(Clone, Default)]
pub struct Repair<'c> {
    pub controller: ControllerId,
    /// The nodes afterwards, if the remedy changes or adds some.
    pub nodes: Option<Arc<Nodes>>,
    /// The nodes that it changes or adds. Other Pending Pods compete for them.
    pub opened: NodeSet,
    /// The controller's workload afterwards.
    pub target: Option<Target<'c>>,
    /// What becomes of the spec of the controller's unscheduled Pods, and of its new ones.
    pub adjust: Option<Rc<dyn Fn(Spec) -> Spec + 'c>>,
    /// These Pods go at once, whatever keeps them.
    pub deleted: Vec<PodId>,
    /// A Pod that somebody starts by hand. It has its node.
    pub started: Option<Pod<'c>>,
    /// These Pods turn Ready.
    pub healed: Vec<PodId>,
    /// Whether the API server is taken to accept every new Pod.
    pub lifts_refusals: bool,
    pub budget: Option<RelaxedBudget>,
    /// What is done once the remedy has taken effect, such as a drain.
    pub then: Change<'c>,
}

/// How a remedy ends in its worst order.
#[derive(Default)]
pub struct Trial {
    /// The controller's Pods that are on a live node and can start there, and those that are not.
    pub placed: usize,
    pub missing: usize,
    /// The other Pending Pods that got a node, and the running Pods that are left without one.
    pub helped: usize,
    pub harmed: usize,
    pub blocks: Vec<Block>,
    /// What keeps one of the missing Pods off each node, among which are the remedy's own.
    pub obstacles: Vec<(Cause, NodeSet)>,
    pub opened: NodeSet,
}

impl<'s> Simulator<'s> {
    pub fn try_repair(&mut self, repair: &Repair<'s>) -> Trial {
        let (today, checkpoint) = (self.state.nodes().clone(), self.state.checkpoint());
        let nodes = repair.nodes.clone().unwrap_or(today.clone());
        let mut plan = Plan { change: repair.then.clone(), before: nodes.clone(), after: nodes, ..Plan::default() };
        if let Change::Drain { nodes, .. } = &repair.then {
            plan.cordon(nodes);
        }
        plan.new_nodes = repair.opened.without(&today.all);
        self.plan_workloads(&mut plan, repair.target.as_slice());
        // The controller goes by the template alone, so it still creates the Pods that a RuntimeClass leaves Pending.
        if let Some((template, workload)) = plan.daemon_templates.get_mut(&repair.controller).zip(repair.target)
            && let Some((_, own)) = workload.object.get::<Workload>().and_then(|it| it.template())
        {
            *template = self.maker.policy.restart(workload.object, own.placement);
        }
        self.budgets.relaxed = repair.budget;
        let (unsettled, mut trial, mut events) = (self.taking_part(repair, &plan), Trial::default(), 0);
        for number in 0..ORDERS {
            let mut run = Run::new(self, &plan, Order::new(number as u64));
            run.repair = Some(repair);
            let (latest, effort) = run.play_repair(repair, &unsettled);
            (trial, events) = (Trial { harmed: latest.harmed.max(trial.harmed), ..latest }, events + effort);
            self.state.roll_back(checkpoint);
            // A Pod costs more where it has more nodes to choose from, and its order then matters less.
            if trial.missing > 0 || !trial.blocks.is_empty() || events * (1 + today.all.len() / 16) >= ENOUGH_EVENTS {
                break;
            }
        }
        self.budgets.relaxed = None;
        trial
    }

    /// The Pods on their way somewhere that matter to the remedy, each with the seconds until a taint evicts it.
    fn taking_part(&self, repair: &Repair<'s>, plan: &Plan<'s>) -> Vec<(PodId, Option<i64>)> {
        let all = &self.unchanged.unsettled;
        if matches!(repair.then, Change::Drain { .. }) {
            return all.clone();
        }
        let entry = |pod: &PodId| all.binary_search_by_key(pod, |(pod, _)| *pod).ok().map(|at| all[at]);
        let is_other = |pod: &&PodId| self.controllers.of_pod[**pod] != repair.controller;
        let competes = |pod: &&PodId| {
            let pod = &self.state[**pod];
            let is_nominated = pod.object.pod().is_some_and(|it| it.trouble.nominated_node.is_some());
            is_nominated || repair.opened.iter().any(|node| pod.spec.placement.can_use(&plan.after[node]))
        };
        let [leaving, unscheduled] = [&self.unchanged.leaving, &self.unchanged.unscheduled]
            .map(|it| it.iter().take(MOST_BYSTANDERS).filter(is_other));
        let own = self.controllers()[repair.controller].pods.iter();
        leaving.chain(unscheduled.filter(competes)).chain(own).filter_map(entry).collect()
    }
}

impl<'s> Run<'_, 's> {
    /// Also returns how many events that took.
    fn play_repair(mut self, repair: &Repair<'s>, unsettled: &[(PodId, Option<i64>)]) -> (Trial, usize) {
        let (plan, id) = (self.plan, repair.controller);
        self.simulator.state.set_nodes(plan.after.clone());
        self.replicator(id);
        repair.started.into_iter().for_each(|pod| _ = self.add_first_pod(id, pod, Trigger::Created));
        repair.healed.iter().for_each(|pod| self.simulator.state.set_stage(*pod, Stage::Ready));
        repair.deleted.iter().for_each(|pod| self.delete_by_force(*pod));
        for &(pod, seconds) in unsettled.iter().filter(|(pod, _)| !repair.deleted.contains(pod)) {
            let own = self.pod(pod);
            if own.stage == Stage::Unscheduled && repair.adjust.is_some() && self.controller_of(pod) == id {
                self.departure(pod, Trigger::Unscheduled, When::NOW);
                self.simulator.state.set_stage(pod, Stage::Gone);
                self.put_in_place_of(pod, self.adjusted(id, own));
            } else {
                self.resume(pod, seconds);
            }
        }
        self.join(&plan.new_nodes);
        self.change_workloads();
        self.settle();
        if let Change::Drain { nodes, selects, .. } = &plan.change {
            _ = self.drain(nodes, selects);
        }
        let (placed, missing) = self.placed_and_missing(id);
        let pending =
            self.active_pods(id).into_iter().map(|pod| self.pod(pod)).find(|it| it.stage == Stage::Unscheduled);
        let obstacles = pending.map(|pod| self.simulator.state.obstacles(&pod).causes).unwrap_or_default();
        self.conclude();
        let Outcome { departures, events, .. } = self.outcome;
        let others = || departures.iter().filter(|it| it.controller != id);
        let helped = others().filter(|it| it.trigger == Trigger::Unscheduled && matches!(it.fate, Fate::Scheduled(_)));
        let harmed = others().filter(|it| matches!(it.trigger, Trigger::PreemptedBy(_)) && it.fate.is_harm());
        let blocks = departures.iter().filter_map(|it| it.block.clone()).collect();
        let (helped, harmed, opened) = (helped.count(), harmed.count(), repair.opened.clone());
        (Trial { placed, missing, helped, harmed, blocks, obstacles, opened }, events)
    }

    fn delete_by_force(&mut self, pod: PodId) {
        let kind = self.controller(self.controller_of(pod)).kind;
        // These controllers have replaced a terminating Pod already.
        let is_replaced =
            !self.pod(pod).is_active() && matches!(kind, ControllerKind::Deployment | ControllerKind::ReplicaSet);
        self.simulator.state.set_stage(pod, Stage::Gone);
        if !is_replaced {
            self.departure(pod, Trigger::Leaving, When::NOW);
            self.vacate(pod, Trigger::Leaving);
        }
    }

    /// The Pod as the remedy that is being tried leaves it.
    pub fn adjusted(&self, controller: ControllerId, pod: Pod<'s>) -> Pod<'s> {
        let adjust = self.repair.filter(|it| it.controller == controller).and_then(|it| it.adjust.as_ref());
        let Some(spec) = adjust.map(|adjust| adjust(pod.spec)) else { return pod };
        let requests =
            if spec.containers == pod.spec.containers { pod.requests } else { spec.containers.requests().into() };
        Pod { spec, requests, ..pod }
    }

    fn placed_and_missing(&mut self, id: ControllerId) -> (usize, usize) {
        let pods = self.active_pods(id);
        let is_placed = |id: &&PodId| {
            let pod = self.pod(**id);
            let lacks_disk = pod.stage != Stage::Ready && self.simulator.state.disk_holder(&pod).is_some();
            pod.node.is_some() && !self.is_on_dead_node(**id) && !lacks_disk
        };
        let (placed, controller) = (pods.iter().filter(is_placed).count(), self.controller(id));
        let wanted = match controller.kind {
            ControllerKind::DaemonSet => pods.len() + self.replicators[&id].vacancies.len(),
            _ => self.outcome.wanted.get(&id).copied().unwrap_or(controller.wanted),
        };
        (placed, wanted.max(pods.len()) - placed)
    }
}
