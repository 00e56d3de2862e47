//! How each kind of controller replaces a Pod that it loses.

use policy_cluster::Object;

use super::daemon_sets::runs_on;
use super::order::SECOND;
use super::run::{Event, Run};
use super::{ControllerId, ControllerKind, Departure, Fate, Loss, Stall, Trigger, When};
use crate::next_pod::ordinal;
use crate::{NodeId, Pod, PodId, Refusal, Stage};

/// The Job controller's first back-off after a failed Pod.
const JOB_BACK_OFF: i64 = 10 * SECOND;

/// A controller, during one run.
pub struct Replicator {
    /// With the new Pods, and with those that are gone.
    pub pods: Vec<PodId>,
    /// The Pods that are still to be replaced, each with whether that is a part of a restart.
    pub vacancies: Vec<(PodId, bool)>,
    /// For a Job.
    pub failed_pods: u32,
    pub failure: Option<Loss>,
}

impl<'s> Run<'_, 's> {
    pub fn replicator(&mut self, id: ControllerId) -> &mut Replicator {
        let pods = &self.simulator.controllers.all[id].pods;
        let new = || Replicator { pods: pods.clone(), vacancies: Vec::new(), failed_pods: 0, failure: None };
        self.replicators.entry(id).or_insert_with(new)
    }

    pub fn set_fate(&mut self, pod: PodId, fate: Fate) {
        self.departures.entry(self.first_of(pod)).and_modify(|departure| departure.fate = fate);
    }

    pub fn is_wanted_by_stateful_set(&self, pod: PodId) -> bool {
        let controller = self.controller(self.controller_of(pod));
        controller.kind == ControllerKind::StatefulSet && (ordinal(self.pod(pod).object) as usize) < controller.wanted
    }

    /// Tells the controller that the Pod has been deleted.
    pub fn vacate(&mut self, pod: PodId, trigger: Trigger) {
        let id = self.controller_of(pod);
        let (kind, object, mut delay) = (self.controller(id).kind, self.controller(id).object, 0);
        match kind {
            _ if object.is_some_and(|it| it.object.is_being_deleted()) => return,
            ControllerKind::Kubelet => return,
            ControllerKind::Nobody => return self.set_fate(pod, Fate::Lost(Loss::NoController)),
            ControllerKind::DaemonSet if !self.is_wanted_by_daemon_set(id, pod) => return,
            ControllerKind::Job if let Some(loss) = self.count_failure(id, pod, trigger) => {
                return self.set_fate(pod, Fate::Lost(loss));
            }
            ControllerKind::Job => delay = JOB_BACK_OFF,
            _ => {}
        }
        self.replicator(id).vacancies.push((pod, matches!(trigger, Trigger::Rollout { .. })));
        self.soon(delay, Event::Sync(id));
    }

    fn is_wanted_by_daemon_set(&self, id: ControllerId, pod: PodId) -> bool {
        let (pod, plan) = (self.pod(pod), self.plan);
        let template = plan.daemon_templates.get(&id).copied().unwrap_or(pod.spec.placement);
        pod.node.is_some_and(|node| plan.usable(template).contains(node) && runs_on(&template, &plan.after[node]))
    }

    pub fn wake_controller_of(&mut self, pod: PodId) {
        let id = self.controller_of(pod);
        if self.replicators.get(&id).is_some_and(|it| !it.vacancies.is_empty()) {
            self.soon(0, Event::Sync(id));
        }
    }

    pub fn sync(&mut self, id: ControllerId) {
        let mut vacancies = std::mem::take(&mut self.replicator(id).vacancies);
        vacancies.retain(|&(pod, is_restart)| {
            let fate = match self.wait_before_replacing(id, pod, is_restart) {
                Some(stall) => stall.map_or(Fate::Stays, Fate::Stuck),
                None => match self.replace(pod, is_restart) {
                    Ok(_) => return false,
                    Err(refusal) => Fate::Refused(refusal),
                },
            };
            if matches!(fate, Fate::Refused(Refusal::QuotaExceeded { .. })) {
                let waiting = self.after_termination.entry(self.simulator.state[pod].namespace()).or_default();
                waiting.extend((!waiting.contains(&Event::Sync(id))).then_some(Event::Sync(id)));
            }
            self.set_fate(pod, fate);
            true
        });
        self.replicator(id).vacancies = vacancies;
    }

    /// `Some` if the controller waits, with the stall that it would be if nothing else happened.
    fn wait_before_replacing(&self, id: ControllerId, pod: PodId, is_restart: bool) -> Option<Option<Stall>> {
        let (controller, old) = (self.controller(id), self.pod(pod));
        let waits_until_gone = match controller.kind {
            ControllerKind::Deployment | ControllerKind::ReplicaSet => false,
            ControllerKind::Job => controller.object.is_some_and(|job| job.waits_for_termination()),
            _ => true,
        };
        // A Job needs the Pod only to stop, whatever finalizer keeps it afterwards.
        let is_held = controller.kind != ControllerKind::Job && self.stalls.contains_key(&pod);
        if waits_until_gone && (old.stage != Stage::Gone || is_held) {
            return Some(self.stalls.get(&pod).copied());
        }
        controller
            .object
            .filter(|it| controller.kind == ControllerKind::StatefulSet && it.is_ordered() && !is_restart)?;
        // Only the last Pod of each departure counts.
        let is_current = |pod: &&PodId| self.departures.get(&self.first_of(**pod)).is_none_or(|it| it.last == **pod);
        let unready =
            self.replicators[&id].pods.iter().filter(|it| self.pod(**it).stage != Stage::Ready).filter(is_current);
        let earlier = unready.map(|it| self.pod(*it).object).filter(|it| ordinal(it) < ordinal(old.object));
        earlier.min_by_key(|it| ordinal(it)).map(|it| Some(Stall::WaitsFor(it.identity)))
    }

    /// Creates the Pod that takes the place of `old`, whose departure has begun.
    pub fn replace(&mut self, old: PodId, is_restart: bool) -> Result<PodId, Refusal> {
        let (old_pod, first) = (self.pod(old), self.first_of(old));
        let next = self.next_pod(old_pod.object, is_restart)?;
        let name = if old_pod.is_new { format!("{}+", old_pod.name).into() } else { next.name };
        let new = self.simulator.state.add_pod(Pod { name, target: old_pod.target.or(next.target), ..next });
        self.firsts.insert(new, first);
        self.departures.entry(first).and_modify(|it| (it.last, it.fate) = (new, Fate::Stays));
        self.adopt(new);
        Ok(new)
    }

    pub fn next_pod(&self, model: &'s Object, is_restart: bool) -> Result<Pod<'s>, Refusal> {
        let next = self.simulator.maker.next_pod(&self.simulator.state, model, is_restart);
        let next = next.expect("a model is a Pod, or a DaemonSet with a template");
        next.refusal.map_or(Ok(next.pod), Err)
    }

    fn adopt(&mut self, pod: PodId) {
        self.replicator(self.controller_of(pod)).pods.push(pod);
        self.enqueue(pod);
    }

    /// A node that the DaemonSet gains may have one of its Pods already.
    pub fn create_daemon_pod(&mut self, id: ControllerId, node: NodeId) {
        let (controller, target) = (self.controller(id), self.plan.after[node].name);
        let has_one = self.simulator.state.host(node).pods.iter().any(|pod| self.controller_of(*pod) == id);
        let model = controller.pods.first().map(|pod| self.pod(*pod).object).or(controller.object.map(|it| it.object));
        let Some(next) =
            model.filter(|_| !has_one).and_then(|it| self.simulator.maker.next_pod(&self.simulator.state, it, false))
        else {
            return;
        };
        let name = format!("{}@{target}+", controller.identity.identity.name).into();
        let stage = if next.refusal.is_some() { Stage::Gone } else { Stage::Unscheduled };
        let pod = self.simulator.state.add_pod(Pod { name, target: Some(target), stage, ..next.pod });
        let (trigger, fate) = (Trigger::GainedNode, next.refusal.map_or(Fate::Stays, Fate::Refused));
        self.departures
            .insert(pod, Departure { pod, last: pod, controller: id, trigger, when: When::NOW, fate, block: None });
        self.adopt(pod);
    }
}
