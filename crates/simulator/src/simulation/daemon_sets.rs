//! The nodes that each DaemonSet loses or gains. A DaemonSet chooses its nodes by its template.

use foldhash::{HashMap, HashSet};
use policy_cluster::{Node, NodeTaint, Placement};

use super::{Change, ControllerId, ControllerKind, Plan, Simulator, Trigger, When};
use crate::{NodeId, PodId};

/// A node on which a DaemonSet can no longer run.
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
    pub(super) fn follow_daemon_sets(&self, plan: &mut Plan<'_>) {
        let restarts = matches!(plan.change, Change::Update { restarts_daemon_sets: true, .. });
        let evictions: HashMap<_, _> = plan.evictions.iter().map(|(pod, seconds, _)| (*pod, *seconds)).collect();
        let mut renewed = HashSet::default();
        for (id, controller) in
            self.controllers().iter().enumerate().filter(|(_, it)| it.kind == ControllerKind::DaemonSet)
        {
            // Where the snapshot has only the Pods, a Pod stands for the template.
            let of_object = controller.object.and_then(|it| Some((it.object, it.template()?.1.placement)));
            let of_pod = controller.pods.first().map(|pod| self.state[*pod].spec.placement);
            let Some(stored) = of_object.map(|(_, it)| it).or(of_pod) else { continue };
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
