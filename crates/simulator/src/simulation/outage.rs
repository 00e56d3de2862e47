//! Nodes whose kubelets stop reporting. The Nodes stay, and no disruption budget is asked.

use foldhash::HashSet;

use super::run::Run;
use super::{Trigger, When};
use crate::Stage;

impl Run<'_, '_> {
    pub fn lose_nodes(&mut self) {
        let (plan, state) = (self.plan, &self.simulator.state);
        let mut pods = Vec::from_iter(plan.lost.iter().flat_map(|node| state.host(node).pods.iter().copied()));
        pods.retain(|pod| state[*pod].is_active());
        let evicted = HashSet::from_iter(plan.evictions.iter().map(|(pod, ..)| *pod));
        let mut checked = HashSet::default();
        for id in pods {
            let pod = self.pod(id);
            self.simulator.state.set_stage(id, Stage::Unready);
            if pod.spec.placement.is_daemon || pod.object.is_mirror_pod() {
                continue;
            }
            if !evicted.contains(&id) {
                self.departure(id, Trigger::Outage, When::NOW);
            }
            if pod.stage == Stage::Ready && checked.insert(self.controller_of(id)) {
                self.note_if_down(id, When::NOW);
            }
        }
    }
}
