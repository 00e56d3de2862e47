//! The nodes that each DaemonSet loses or gains. A DaemonSet chooses its nodes by its template.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use policy_cluster::{Intern, Node, NodeTaint, Placement};

use super::parked::Moment;
use super::run::Run;
use super::{Action, Change, ControllerId, ControllerKind, Plan, Simulator, Trigger, When};
use crate::{NodeId, NodeSet, PodId};

/// A node on which a DaemonSet can no longer run.
#[derive(Clone)]
pub struct Miss {
    pub controller: ControllerId,
    pub node: NodeId,
    pub pod: Option<PodId>,
    pub when: When,
    /// The new taints that keep it off.
    pub taints: Vec<NodeTaint>,
    /// For how many seconds it tolerates a new taint, if it is evicted again and again.
    pub loops_after: Option<i64>,
}

/// The controller does not know that a virtual node cannot run its Pod, but such a node is no gain and no loss.
pub(super) fn runs_on(template: &Placement, node: &Node) -> bool {
    template.can_use(node) && node.virtual_kind().is_none()
}

impl Simulator<'_> {
    /// Where the snapshot has only a DaemonSet's Pods, a Pod stands for the template.
    fn stored_template(&self, id: ControllerId) -> Option<Intern<Placement>> {
        let controller = &self.controllers()[id];
        let of_object = controller.object.and_then(|it| it.template()).map(|(_, spec)| spec.placement);
        of_object.or(controller.pods.first().map(|pod| self.state[*pod].spec.placement))
    }

    pub(super) fn follow_daemon_sets(&self, plan: &mut Plan<'_>) {
        let restarts = matches!(plan.change, Change::Update { restarts_daemon_sets: true, .. });
        let evictions: HashMap<_, _> = plan.evictions.iter().map(|(pod, seconds, _)| (*pod, *seconds)).collect();
        let mut renewed = HashSet::default();
        for (id, controller) in
            self.controllers().iter().enumerate().filter(|(_, it)| it.kind == ControllerKind::DaemonSet)
        {
            let of_object = controller.object.and_then(|it| Some((it.object, it.template()?.1.placement)));
            let Some(stored) = self.stored_template(id) else { continue };
            let restarted = of_object.map_or(stored, |(object, _)| self.maker.policy.restart(object, stored));
            let [stored, restarted] = [stored, restarted].map(|it| self.state.snapshot.with_runtime_class(it));
            let template = if restarts { restarted } else { stored };
            plan.daemon_templates.insert(id, template);
            let pods = controller.pods.iter().filter(|pod| self.state[**pod].is_active());
            let pods: HashMap<_, _> = pods.filter_map(|pod| Some((self.state[*pod].node?, *pod))).collect();

            for node in plan.changed.clone().iter() {
                let (before, after, pod) = (&plan.before[node], &plan.after[node], pods.get(&node).copied());
                let is_saved_by_restart =
                    runs_on(&stored, before) && !runs_on(&stored, after) && runs_on(&restarted, after);
                plan.saved_by_restart.extend(is_saved_by_restart.then_some(id));
                renewed.extend(pod.filter(|_| restarts && is_saved_by_restart));
                if of_object.is_some() && !runs_on(&template, before) && runs_on(&template, after) {
                    plan.gains.push((id, node));
                }
                if pod.is_none() && !(of_object.is_some() && runs_on(&template, before)) {
                    continue;
                }
                let taints: Vec<_> = plan.added_on(node).filter(|it| template.is_stopped_by(&it.as_taint())).collect();
                let is_unselected = template.selects(before) && !template.selects(after);
                let of_template =
                    template.eviction(plan.added_on(node)).map(|(seconds, _)| seconds).or(is_unselected.then_some(0));
                let of_pod = pod.and_then(|pod| evictions.get(&pod).copied());
                if of_template.is_some() || !taints.is_empty() {
                    let when =
                        of_template.into_iter().chain(of_pod).min().map_or(When::NextRollout, When::AfterSeconds);
                    let loops_after = of_template.filter(|_| taints.is_empty() && !is_unselected);
                    plan.misses.push(Miss { controller: id, node, pod, when, taints, loops_after });
                }
                // The controller deletes such a Pod even if the Pod itself could stay.
                if let Some((pod, 0)) = pod.filter(|_| of_pod.is_none()).zip(of_template) {
                    let taint = template.eviction(plan.added_on(node)).map(|(_, taint)| taint);
                    plan.evictions.push((pod, 0, taint.map_or(Trigger::Labels, Trigger::Taint)));
                }
            }
        }
        plan.saved_by_restart.dedup();
        plan.evictions.retain(|(pod, ..)| !renewed.contains(pod));
    }
}

impl Run<'_, '_> {
    /// Adds nodes that have places. The DaemonSets' Pods are the first to get there.
    pub fn join(&mut self, nodes: &NodeSet) {
        if nodes.is_empty() {
            return;
        }
        let known = self.simulator.state.nodes();
        let all = if nodes.overlaps(&known.all) { known.clone() } else { Arc::new(known.with(nodes)) };
        self.simulator.state.set_nodes(all.clone());
        nodes.iter().for_each(|node| self.record_step(Action::Join, None, Some(node)));
        for id in self.simulator.controllers.daemon_sets.clone() {
            let (simulator, object) = (&*self.simulator, self.controller(id).object.map(|it| it.object));
            // A DaemonSet that the change creates comes later.
            let is_running = object.is_none_or(|it| !it.is_being_deleted() && !it.is_applied);
            let Some(stored) = simulator.stored_template(id).filter(|_| is_running) else { continue };
            let of_update = self.plan.daemon_templates.get(&id).filter(|_| self.plan.targets.is_empty());
            let template = of_update.copied().unwrap_or(simulator.state.snapshot.with_runtime_class(stored));
            let wanted = nodes.iter().filter(|node| runs_on(&template, &all[*node]));
            let stand_ins =
                Vec::from_iter(wanted.filter_map(|node| self.create_daemon_pod(id, node, Trigger::GainedNode)));
            self.fill_vacancies(id);
            stand_ins.iter().for_each(|pod| self.schedule(self.departures[pod].last));
        }
        self.note_new_room(Moment::default());
    }
}
