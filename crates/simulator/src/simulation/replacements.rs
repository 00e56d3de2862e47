//! How each kind of controller replaces a Pod that it loses.

use policy_cluster::Object;

use super::daemon_sets::runs_on;
use super::order::SECOND;
use super::rollouts::Rollout;
use super::run::{Event, Run};
use super::{ControllerId, ControllerKind, Fate, Loss, Stall, Trigger};
use crate::{NodeId, Pod, PodId, Refusal, Stage};

/// The Job controller's first back-off after a failed Pod.
const JOB_BACK_OFF: i64 = 10 * SECOND;

/// A controller, during one run.
pub struct Replicator<'s> {
    /// With the new Pods, and with those that are gone.
    pub pods: Vec<PodId>,
    /// The Pods that are still to be replaced, each with whether that is a part of a restart.
    pub vacancies: Vec<(PodId, bool)>,
    /// The workload whose template the new revision has, if the change gives one.
    pub template: Option<&'s Object>,
    pub rollout: Option<Rollout<'s>>,
    /// For a Job.
    pub failed_pods: u32,
    pub failure: Option<Loss>,
}

impl<'s> Run<'_, 's> {
    pub fn replicator(&mut self, id: ControllerId) -> &mut Replicator<'s> {
        let pods = &self.simulator.controllers.all[id].pods;
        let new = || Replicator {
            pods: pods.clone(),
            vacancies: Vec::new(),
            template: None,
            rollout: None,
            failed_pods: 0,
            failure: None,
        };
        self.replicators.entry(id).or_insert_with(new)
    }

    pub fn active_pods(&mut self, id: ControllerId) -> Vec<PodId> {
        let pods = self.replicator(id).pods.clone();
        pods.into_iter().filter(|pod| self.pod(*pod).is_active()).collect()
    }

    /// Only the last Pod of each departure counts.
    pub fn is_current(&self, pod: PodId) -> bool {
        self.last_of(pod) == pod
    }

    pub fn set_fate(&mut self, pod: PodId, fate: Fate) {
        self.departures.entry(self.first_of(pod)).and_modify(|departure| departure.fate = fate);
    }

    pub fn is_wanted_by_stateful_set(&self, pod: PodId) -> bool {
        let controller = self.controller(self.controller_of(pod));
        controller.kind == ControllerKind::StatefulSet && self.pod(pod).ordinal() < controller.wanted
    }

    /// Tells the controller that the Pod has been deleted.
    pub fn vacate(&mut self, pod: PodId, trigger: Trigger) {
        let id = self.controller_of(pod);
        let (kind, object, mut delay) = (self.controller(id).kind, self.controller(id).object, 0);
        match kind {
            _ if object.is_some_and(|it| it.object.is_being_deleted()) => return,
            ControllerKind::Kubelet => return,
            // The rollout was going to delete this Pod anyway.
            ControllerKind::Deployment
                if let Some(rollout) = &mut self.replicator(id).rollout
                    && let Some(at) = rollout.old.iter().position(|old| *old == pod) =>
            {
                rollout.old.swap_remove(at);
                return self.soon(0, Event::Sync(id));
            }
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

    pub fn is_wanted_by_daemon_set(&self, id: ControllerId, pod: PodId) -> bool {
        let template = self.plan.daemon_templates.get(&id).copied().unwrap_or(self.pod(pod).spec.placement);
        let stays = |node| self.plan.evicting(template).all(|(_, nodes)| !nodes.contains(node));
        let nodes = self.simulator.state.nodes();
        self.node_of_daemon(pod)
            .is_some_and(|node| nodes.all.contains(node) && runs_on(&template, &nodes[node]) && stays(node))
    }

    /// The node that a DaemonSet's Pod is on, or is waiting for.
    pub fn node_of_daemon(&self, pod: PodId) -> Option<NodeId> {
        self.pod(pod).node.or_else(|| self.simulator.state.nodes().id_of(self.pod(pod).target?))
    }

    pub fn wake_controller_of(&mut self, pod: PodId) {
        let id = self.controller_of(pod);
        if self.replicators.get(&id).is_some_and(|it| !it.vacancies.is_empty() || it.rollout.is_some()) {
            self.soon(0, Event::Sync(id));
        }
    }

    pub fn sync(&mut self, id: ControllerId) {
        self.fill_vacancies(id);
        if let Some(rollout) = self.replicator(id).rollout.take() {
            self.replicator(id).rollout = self.carry_on(rollout);
        }
    }

    pub fn fill_vacancies(&mut self, id: ControllerId) {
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
        let pods = self.replicators[&id]
            .pods
            .iter()
            .filter(|it| self.pod(**it).stage != Stage::Ready && self.is_current(**it));
        let earlier = pods.map(|it| self.pod(*it)).filter(|it| it.ordinal() < old.ordinal());
        earlier.min_by_key(Pod::ordinal).map(|it| Some(Stall::WaitsFor(it.identity())))
    }
}
