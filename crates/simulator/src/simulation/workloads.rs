//! A change to workloads: new ones, new templates and new counts.

use policy_cluster::{Name, Object, Workload};

use super::daemon_sets::runs_on;
use super::run::Run;
use super::{ControllerId, ControllerKind, Fate, Miss, Plan, Simulator, Trigger, When};

/// Kubernetes supports no more Pods in one cluster.
pub const MOST_PODS: usize = 150_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Count {
    /// As today or, for a new workload, Kubernetes' default.
    Unchanged,
    Exactly(usize),
    /// As many as fit without preemption.
    Most,
}

/// A workload as it is to be.
#[derive(Clone, Copy)]
pub struct Target<'s> {
    /// A stored workload, or the manifest of a workload or a Pod. It must have a Pod spec.
    pub object: &'s Object,
    pub count: Count,
    /// Whether its Pods are of a new revision.
    pub rolls: bool,
    /// The label of the Pods that are of that revision already, as when a rollout is resumed or rolled back.
    pub revision: Option<(Name, Name)>,
}

impl<'s> Simulator<'s> {
    pub(super) fn plan_workloads(&mut self, plan: &mut Plan<'s>, targets: &[Target<'s>]) {
        for &target in targets {
            let id = self.controllers.of_workload(self.state.snapshot, target.object);
            plan.targets.push((id, target));
            let template = target.object.get::<Workload>().and_then(|it| it.template());
            if let Some((_, spec)) = template.filter(|_| self.controllers()[id].kind == ControllerKind::DaemonSet) {
                let admitted = self.maker.policy.restart(target.object, spec.placement);
                plan.daemon_templates.insert(id, self.state.snapshot.with_runtime_class(admitted));
                self.find_misses(plan, id);
            }
        }
    }

    /// The rollout deletes each old Pod, even on a node that gets no new one.
    fn find_misses(&self, plan: &mut Plan<'s>, controller: ControllerId) {
        let template = plan.daemon_templates[&controller];
        for &pod in self.controllers()[controller].pods.iter().filter(|pod| self.state[**pod].is_active()) {
            let Some(node) = self.state[pod].node.filter(|it| !runs_on(&template, &plan.before[*it])) else { continue };
            let own = &plan.before[node];
            let stopping =
                own.taints.iter().filter(|it| template.is_stopped_by(&it.as_taint()) && !own.is_temporary(it));
            let taints = Vec::from_iter(stopping.copied());
            if !taints.is_empty() || !template.selects(own) {
                plan.misses.push(Miss { controller, node, pod: Some(pod), when: When::NOW, taints, loops_after: None });
            }
        }
    }
}

impl<'s> Run<'_, 's> {
    /// kubectl sends the objects one after another, but their controllers work side by side.
    pub fn change_workloads(&mut self) {
        let mut targets = self.plan.targets.clone();
        self.order.shuffle(&mut targets);
        for (id, target @ Target { object, count, .. }) in targets {
            let (controller, workload) = (self.controller(id), object.get::<Workload>());
            let wanted = match (count, controller.kind) {
                (Count::Most, _) => return self.fill_up(id, object),
                (Count::Exactly(count), _) => count,
                (_, ControllerKind::Job) => workload.map_or(0, |it| it.wanted_by_job()),
                _ if controller.wanted > 0 || controller.object.is_some_and(|it| !it.object.is_applied) => {
                    controller.wanted
                }
                _ => 1,
            };
            self.begin_rollout(id, target, wanted);
        }
    }

    /// Adds Pods until one finds no place.
    fn fill_up(&mut self, id: ControllerId, model: &'s Object) {
        self.settle();
        self.replicator(id);
        let first = self.controller(id).wanted + usize::from(self.controller(id).kind != ControllerKind::StatefulSet);
        for number in first..=MOST_PODS + 1 {
            let stand_in = self.add_stand_in(id, (model, false), number, Trigger::Created);
            let is_placed = match self.replace(stand_in, false) {
                Ok(pod) => self.schedule_in_free_room(pod),
                Err(refusal) => {
                    self.set_fate(stand_in, Fate::Refused(refusal));
                    false
                }
            };
            if !is_placed {
                self.departure(stand_in, Trigger::Created, When::NOW).trigger = Trigger::OneTooMany;
                break;
            }
        }
        let scheduled = self.replicators[&id].pods.iter().filter(|pod| self.pod(**pod).is_scheduled());
        self.outcome.wanted.insert(id, scheduled.count());
    }
}
