//! The DaemonSet controller's rolling update.

use super::Rollout;
use crate::simulation::daemon_sets::runs_on;
use crate::simulation::run::Run;
use crate::simulation::{Fate, Trigger};
use crate::{NodeSet, PodId, Stage};

impl<'s> Run<'_, 's> {
    pub(super) fn begin_daemon_set(&mut self, rollout: &mut Rollout<'s>) {
        let (id, nodes) = (rollout.controller, self.simulator.state.nodes().clone());
        let (template, pods) = (self.plan.daemon_templates[&id], self.replicators[&id].pods.clone());
        let wanted = nodes.filter(&nodes.all, |node| runs_on(&template, node));
        let mut served = NodeSet::default();
        for pod in pods.into_iter().filter(|pod| self.pod(*pod).stage != Stage::Gone).collect::<Vec<_>>() {
            let Some(node) = self.node_of_daemon(pod) else { continue };
            served.insert(node);
            if !template.selects(&nodes[node]) || template.eviction(nodes[node].taints.iter().copied()).is_some() {
                self.give_up_pod(pod);
            } else if rollout.rolls {
                if self.pod(pod).is_active() { &mut rollout.old } else { &mut rollout.starting }.push(pod);
            }
        }
        // A node that lacks its Pod already is no doing of this change.
        let stored = self.controller(id).object.filter(|it| !it.object.is_applied).and_then(|it| it.template());
        let is_gained = |node| stored.is_none_or(|(_, spec)| !runs_on(&spec.placement, &nodes[node]));
        for node in wanted.without(&served).iter().filter(|node| is_gained(*node)) {
            rollout.starting.extend(self.create_daemon_pod(id, node, Trigger::Created));
        }
        self.order.shuffle(&mut rollout.old);
        rollout.old.sort_by_key(|pod| self.pod(*pod).stage != Stage::Ready);
        rollout.wanted = wanted.len();
    }

    /// `renewed` are the old Pods whose replacements have just turned Ready.
    pub(super) fn roll_daemon_set(&mut self, rollout: &mut Rollout<'s>, renewed: &[PodId]) {
        let (surge, unavailable) = rollout.strategy.surge_and_unavailable_nodes(rollout.wanted);
        for &pod in renewed.iter().filter(|_| surge > 0) {
            self.give_up_pod(pod);
        }
        let most = if surge > 0 { surge } else { unavailable };
        // A Pod that is not Ready is replaced at once, since that costs no availability.
        while let Some(pod) =
            rollout.old.pop_if(|it| self.pod(*it).stage != Stage::Ready || rollout.starting.len() < most)
        {
            if surge > 0 && self.pod(pod).is_active() && self.is_wanted_by_daemon_set(rollout.controller, pod) {
                self.departure(pod, rollout.trigger(pod), rollout.when);
                self.replace(pod, true)
                    .err()
                    .into_iter()
                    .for_each(|refusal| self.set_fate(pod, Fate::Refused(refusal)));
            } else {
                self.evict(pod, rollout.trigger(pod), rollout.when);
            }
            rollout.starting.extend((!self.is_renewed(pod)).then_some(pod));
        }
    }
}
