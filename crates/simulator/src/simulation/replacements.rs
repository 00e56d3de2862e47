//! How each kind of controller replaces a Pod that it loses.

use policy_cluster::{Name, Object, Typed, Workload};

use super::daemon_sets::runs_on;
use super::order::SECOND;
use super::rollouts::Rollout;
use super::run::{Event, Run};
use super::{ControllerId, ControllerKind, Departure, Fate, Loss, Stall, Trigger, When};
use crate::{NextPod, NodeId, Pod, PodId, Refusal, Stage};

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
        self.departures.get(&self.first_of(pod)).is_none_or(|it| it.last == pod)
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

    /// Creates the Pod that takes the place of `old`, whose departure has begun.
    pub fn replace(&mut self, old: PodId, is_restart: bool) -> Result<PodId, Refusal> {
        let (old_pod, first, id) = (self.pod(old), self.first_of(old), self.controller_of(old));
        let takes_template = |workload: &Typed<'_, Workload>| match self.controller(id).kind {
            ControllerKind::DaemonSet => true,
            ControllerKind::StatefulSet => {
                old_pod.ordinal() >= workload.spec.strategy.rolling_update.partition as usize
            }
            _ => is_restart,
        };
        let template = self.replicators.get(&id).and_then(|it| it.template?.get()).filter(takes_template);
        let next = match template {
            Some(workload) => self.named_pod(workload.object, true, old_pod.identity().name),
            None if old_pod.is_new && !is_restart => {
                let next = self.next_before_quotas(old_pod.object, false);
                NextPod { pod: Pod { node: None, stage: Stage::Unscheduled, ..old_pod }, ..next }
            }
            None if old_pod.object.pod().is_none() => self.named_pod(old_pod.object, true, old_pod.identity().name),
            None => self.next_before_quotas(old_pod.object, is_restart),
        };
        let pod =
            Pod { name: format!("{}+", old_pod.name).into(), target: old_pod.target.or(next.pod.target), ..next.pod };
        let pod = Pod { target: pod.target.or(self.daemon_target(&old_pod)), ..pod };
        next.refusal.or_else(|| self.simulator.state.refusal_by_quota(&pod)).map_or(Ok(()), Err)?;
        let new = self.simulator.state.add_pod(pod);
        self.firsts.insert(new, first);
        self.departures.entry(first).and_modify(|it| (it.last, it.fate) = (new, Fate::Stays));
        self.adopt(new);
        Ok(new)
    }

    fn daemon_target(&self, pod: &Pod<'_>) -> Option<Name> {
        pod.node.filter(|_| pod.spec.placement.is_daemon).map(|node| self.simulator.state.nodes()[node].name)
    }

    fn next_before_quotas(&self, model: &'s Object, is_restart: bool) -> NextPod<'s> {
        self.simulator.maker.before_quotas(model, is_restart).expect("a model is a Pod, or a workload with a template")
    }

    /// A StatefulSet's Pod gets the claims that go with its name.
    fn named_pod(&self, model: &'s Object, is_restart: bool, name: Name) -> NextPod<'s> {
        let mut next = self.next_before_quotas(model, is_restart);
        if model.identity.kind == "StatefulSet" {
            next.pod.spec.mounts = self.simulator.maker.mounts(model, name, model.get(), false);
        }
        next.pod.name = name;
        next
    }

    /// A Pod that is gone stands in for a Pod that is missing, so that its controller replaces it like any other.
    pub fn add_stand_in(
        &mut self,
        id: ControllerId,
        (model, is_restart): (&'s Object, bool),
        number: usize,
        trigger: Trigger,
    ) -> PodId {
        let name = match (self.controller(id).kind, model.identity.name) {
            (ControllerKind::Nobody, name) => name,
            (ControllerKind::StatefulSet, name) => format!("{name}-{number}").into(),
            (_, name) => format!("{name}#{number}").into(),
        };
        let pod = Pod { stage: Stage::Gone, ..self.named_pod(model, is_restart, name).pod };
        self.add_first_pod(id, pod, trigger)
    }

    fn add_first_pod(&mut self, controller: ControllerId, pod: Pod<'s>, trigger: Trigger) -> PodId {
        let (pod, when, fate) = (self.simulator.state.add_pod(pod), When::NOW, Fate::Stays);
        self.departures.insert(pod, Departure { pod, last: pod, controller, trigger, when, fate, block: None });
        self.replicator(controller);
        pod
    }

    pub fn next_pod(&self, model: &'s Object, is_restart: bool) -> Result<Pod<'s>, Refusal> {
        let next = self.simulator.maker.next_pod(&self.simulator.state, model, is_restart);
        let next = next.expect("a model is a Pod, or a workload with a template");
        next.refusal.map_or(Ok(next.pod), Err)
    }

    fn adopt(&mut self, pod: PodId) {
        self.replicator(self.controller_of(pod)).pods.push(pod);
        self.enqueue(pod);
    }

    /// Returns the Pod's stand-in, unless the node has one of the DaemonSet's Pods already.
    pub fn create_daemon_pod(&mut self, id: ControllerId, node: NodeId, trigger: Trigger) -> Option<PodId> {
        let (controller, state) = (self.controller(id), &self.simulator.state);
        let has_one = state.host(node).pods.iter().any(|pod| self.controller_of(*pod) == id);
        let model = controller.pods.first().map(|pod| self.pod(*pod).object).or(controller.object.map(|it| it.object));
        let next = self.simulator.maker.before_quotas(model.filter(|_| !has_one)?, false)?;
        let target = state.nodes()[node].name;
        let name = format!("{}@{target}", controller.identity.identity.name).into();
        let pod = self.add_first_pod(id, Pod { name, target: Some(target), stage: Stage::Gone, ..next.pod }, trigger);
        self.replicator(id).vacancies.push((pod, false));
        Some(pod)
    }
}
