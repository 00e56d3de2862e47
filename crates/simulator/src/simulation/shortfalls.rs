//! The Pods that a quota has refused so far. Their controllers keep trying, so such a Pod can take the quota that an
//! evicted Pod frees, and that its replacement needs.

use foldhash::HashSet;

use super::run::{Event, Run};
use super::{Controller, ControllerId, ControllerKind, Simulator, Trigger};
use crate::Stage;

impl Simulator<'_> {
    /// Each controller under a quota that lacks Pods, with how many.
    pub(super) fn shortfalls(&self) -> Vec<(ControllerId, usize)> {
        let limited = self.controllers().iter().enumerate();
        let limited = limited.filter(|(_, it)| self.state.quota_use.limits(it.identity.identity.namespace));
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

impl<'s> Run<'_, 's> {
    pub fn resume_creations(&mut self, id: ControllerId, count: usize) {
        let controller = self.controller(id);
        let Some(workload) = controller.object.filter(|it| it.template().is_some()) else { return };
        let taken = HashSet::from_iter(controller.pods.iter().map(|pod| self.pod(*pod).ordinal()));
        let is_stateful = controller.kind == ControllerKind::StatefulSet;
        for number in (usize::from(!is_stateful)..).filter(|it| !is_stateful || !taken.contains(it)).take(count) {
            let pod = self.add_stand_in(id, (workload.object, false), number, Trigger::Leaving);
            self.replicator(id).vacancies.push((pod, false));
        }
        let delay = self.order.back_off();
        self.later(delay, Event::Sync(id));
    }
}
