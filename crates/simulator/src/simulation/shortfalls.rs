//! The Pods that a quota has refused so far. Their controllers keep trying, so such a Pod can take the quota that an
//! evicted Pod frees, and that its replacement needs.

use super::run::{Event, Run};
use super::{Controller, ControllerId, ControllerKind, Departure, Fate, Simulator, Trigger, When};
use crate::{Pod, Stage};

impl Simulator<'_> {
    /// Each controller under a quota that lacks Pods, with how many.
    pub(super) fn shortfalls(&self) -> Vec<(ControllerId, usize)> {
        let limited = self.controllers().iter().enumerate();
        let limited = limited.filter(|(_, it)| self.maker.has_quota(it.identity.identity.namespace));
        limited.filter_map(|(id, it)| Some((id, self.shortfall(it).filter(|count| *count > 0)?))).collect()
    }

    fn shortfall(&self, controller: &Controller<'_>) -> Option<usize> {
        let object = controller.object.filter(|it| !it.object.is_being_deleted())?;
        let stages = || controller.pods.iter().map(|pod| self.state[*pod].stage);
        let active = controller.pods.iter().filter(|pod| self.state[**pod].is_active()).count();
        match controller.kind {
            ControllerKind::Deployment | ControllerKind::ReplicaSet => controller.wanted.checked_sub(active),
            ControllerKind::StatefulSet if object.is_ordered() && stages().any(|it| it != Stage::Ready) => None,
            ControllerKind::StatefulSet => controller.wanted.checked_sub(controller.pods.len()),
            ControllerKind::Job if object.has_finished() || object.is_suspended() => None,
            ControllerKind::Job if object.waits_for_termination() => {
                object.wanted_by_job().checked_sub(stages().filter(|it| *it != Stage::Gone).count())
            }
            ControllerKind::Job => object.wanted_by_job().checked_sub(active),
            _ => None,
        }
    }
}

impl Run<'_, '_> {
    /// A Pod that is gone stands in for each missing Pod, so that its controller replaces it like any other.
    pub fn resume_creations(&mut self, id: ControllerId, count: usize) {
        let controller = self.controller(id);
        let (name, template) = (controller.identity.identity.name, controller.object.map(|it| it.object));
        let model = controller.pods.first().map(|pod| self.pod(*pod).object).or(template);
        let Some(next) = model.and_then(|it| self.simulator.maker.before_quotas(it, false)) else { return };
        for number in 1..=count {
            let name = format!("{name}#{number}").into();
            let pod = self.simulator.state.add_pod(Pod { name, stage: Stage::Gone, ..next.pod });
            let (trigger, when, fate) = (Trigger::Leaving, When::NOW, Fate::Stays);
            self.departures.insert(pod, Departure { pod, last: pod, controller: id, trigger, when, fate, block: None });
            self.replicator(id).vacancies.push((pod, false));
        }
        let delay = self.order.back_off();
        self.later(delay, Event::Sync(id));
    }
}
