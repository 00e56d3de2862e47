//! What a change does whatever the order: which Pods it evicts, and which workloads it forces off their nodes.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use policy_cluster::{Intern, Labels, Node, NodeTaint, Placement};

use super::{ControllerId, ControllerKind, Miss, Simulator, Trigger};
use crate::{NodeId, NodeSet, Nodes, PodId, PodMaker, Policy, Stage};

/// An eviction that is due later than this many seconds is not waited for.
const HORIZON: i64 = 900;

#[derive(Default)]
pub enum Change<'c> {
    #[default]
    Nothing,
    /// New taints or labels.
    Update {
        nodes: Vec<(NodeId, Node)>,
        /// If the simulator's policy is a part of the change, the policy that it replaces.
        earlier_policy: Option<&'c dyn Policy>,
        /// Whether the DaemonSets are restarted first, so that their templates have what the policy adds.
        restarts_daemon_sets: bool,
    },
    /// The nodes are cordoned together, and then drained in this order.
    Drain {
        nodes: Vec<NodeId>,
        selects: &'c dyn Fn(&Labels) -> bool,
        ignores_budgets: bool,
    },
    Delete(NodeSet),
}

#[derive(Default)]
pub struct Plan<'c> {
    pub change: Change<'c>,
    pub before: Arc<Nodes>,
    pub after: Arc<Nodes>,
    pub changed: NodeSet,
    pub(super) added: BTreeMap<NodeTaint, NodeSet>,
    /// Each with its delay in seconds.
    pub evictions: Vec<(PodId, i64, Trigger)>,
    /// The Pods that are on their way somewhere already, each with the seconds until a taint evicts it, if one does.
    pub(super) unsettled: Vec<(PodId, Option<i64>)>,
    /// The controllers that a quota keeps short of Pods, each with how many it lacks.
    pub(super) shortfalls: Vec<(ControllerId, usize)>,
    /// The running Pods whose replacements cannot use the same node.
    pub(super) displaced: BTreeMap<ControllerId, Vec<PodId>>,
    /// The other Deployments that cannot roll out without room for one more Pod. They have it now, but may lose it to
    /// the change or to the Pods that move.
    pub(super) squeezed: Vec<ControllerId>,
    pub misses: Vec<Miss>,
    /// The nodes that DaemonSets can use after the change, and could not before.
    pub gains: Vec<(ControllerId, NodeId)>,
    /// The DaemonSets that keep nodes only if they are restarted.
    pub saved_by_restart: Vec<ControllerId>,
    /// The placement in each DaemonSet's template.
    pub(super) daemon_templates: BTreeMap<ControllerId, Intern<Placement>>,
}

impl Plan<'_> {
    pub(super) fn without_change(&self) -> Plan<'static> {
        let (before, after) = (self.before.clone(), self.before.clone());
        Plan {
            before,
            after,
            unsettled: self.unsettled.clone(),
            shortfalls: self.shortfalls.clone(),
            ..Plan::default()
        }
    }

    pub fn added_on(&self, node: NodeId) -> impl Iterator<Item = NodeTaint> {
        self.added.iter().filter(move |(_, nodes)| nodes.contains(node)).map(|(taint, _)| *taint)
    }

    /// Each new taint that would evict the Pod, with its nodes. If the Pod tolerates the taint for a while, the scheduler
    /// may still put it there, but the Pod is then replaced until it lands elsewhere.
    pub fn evicting(&self, placement: Intern<Placement>) -> impl Iterator<Item = (&NodeTaint, &NodeSet)> {
        self.added.iter().filter(move |(taint, _)| placement.is_evicted_by(&taint.as_taint()))
    }

    /// The nodes that the Pod can use after the change, and stay on.
    pub fn usable(&self, placement: Intern<Placement>) -> NodeSet {
        self.evicting(placement).fold(self.after.usable(placement), |left, (_, nodes)| left.without(nodes))
    }
}

impl<'s> Simulator<'s> {
    pub fn plan(&self, change: Change<'s>) -> Plan<'s> {
        let (before, none) = (self.state.nodes().clone(), NodeSet::default());
        let (replaced, deleted) = match &change {
            Change::Nothing => (Vec::new(), &none),
            Change::Update { nodes, .. } => (nodes.clone(), &none),
            Change::Drain { nodes, .. } => {
                (nodes.iter().map(|&id| (id, Node { is_cordoned: true, ..before[id].clone() })).collect(), &none)
            }
            Change::Delete(nodes) => (Vec::new(), nodes),
        };
        let (mut changed, mut added) = (deleted.clone(), BTreeMap::<_, NodeSet>::new());
        for (id, node) in &replaced {
            changed.insert(*id);
            let new = node.taints.iter().filter(|taint| !before[*id].taints.contains(taint));
            new.for_each(|taint| added.entry(*taint).or_default().insert(*id));
        }
        let after = before.changed(replaced, deleted).into();
        let mut plan = Plan {
            change,
            before,
            after,
            changed,
            added,
            unsettled: self.unsettled(),
            shortfalls: self.shortfalls(),
            ..Plan::default()
        };
        if let Change::Update { earlier_policy, .. } = plan.change {
            plan.evictions = self.evictions(&plan);
            self.follow_daemon_sets(&mut plan);
            let earlier = earlier_policy.map(|policy| PodMaker::new(self.state.snapshot, policy));
            self.find_rollouts(&mut plan, earlier.as_ref());
        }
        plan
    }

    fn unsettled(&self) -> Vec<(PodId, Option<i64>)> {
        let (nodes, now) = (self.state.nodes(), self.state.snapshot.now);
        let evicted_after = |pod: &crate::Pod<'_>| {
            let node = &nodes[pod.node.filter(|_| pod.is_active() && !pod.object.is_mirror_pod())?];
            let (seconds, _) = pod.spec.placement.eviction(node.taints.iter().copied())?;
            let left = seconds.saturating_sub(node.tainted.map_or(0, |since| now.0 - since.0));
            (left < HORIZON).then_some(left.max(0))
        };
        let all = self.state.pods().iter().map(evicted_after).enumerate();
        all.filter(|(pod, due)| due.is_some() || !matches!(self.state[*pod].stage, Stage::Ready | Stage::Unready))
            .collect()
    }

    /// A kubelet stops a Pod that no longer selects its node when the kubelet next restarts. That counts as now.
    fn evictions(&self, plan: &Plan<'_>) -> Vec<(PodId, i64, Trigger)> {
        let pods = plan.changed.iter().flat_map(|node| self.state.host(node).pods.iter().map(move |pod| (node, *pod)));
        let eviction = |(node, id): (NodeId, PodId)| {
            let placement =
                Some(&self.state[id]).filter(|it| it.is_active() && !it.object.is_mirror_pod())?.spec.placement;
            let is_unselected = placement.selects(&plan.before[node]) && !placement.selects(&plan.after[node]);
            let by_taint =
                placement.eviction(plan.added_on(node)).map(|(seconds, taint)| (id, seconds, Trigger::Taint(taint)));
            by_taint.or(is_unselected.then_some((id, 0, Trigger::Labels)))
        };
        pods.filter_map(eviction).collect()
    }

    fn find_rollouts(&self, plan: &mut Plan<'_>, earlier: Option<&PodMaker<'s>>) {
        use ControllerKind::{Custom, Deployment, ReplicaSet, StatefulSet};
        let evicted: HashSet<_> = plan.evictions.iter().map(|(pod, ..)| *pod).collect();
        // A NoExecute taint does its harm by evicting. What it leaves may be too full for a rollout, as after a drain.
        let has_lasting_loss = earlier.is_some() || plan.added.keys().any(|taint| taint.effect == "NoSchedule");
        let rolling = self
            .controllers()
            .iter()
            .enumerate()
            .filter(|(_, it)| matches!(it.kind, Deployment | ReplicaSet | StatefulSet | Custom));
        for (id, controller) in rolling {
            let pods = || {
                controller.pods.iter().copied().filter(|pod| self.state[*pod].is_scheduled() && !evicted.contains(pod))
            };
            let is_on_changed_node = |pod: PodId| self.state[pod].node.is_some_and(|node| plan.changed.contains(node));
            let Some(model) =
                pods().find(|pod| has_lasting_loss || is_on_changed_node(*pod)).map(|pod| self.state[pod].object)
            else {
                continue;
            };
            let [Some(was), Some(next)] =
                [earlier.unwrap_or(&self.maker), &self.maker].map(|it| it.next_pod(&self.state, model, true))
            else {
                continue;
            };
            let (placement, usable) = (next.pod.spec.placement, plan.usable(next.pod.spec.placement));
            let lost = plan.before.usable(was.pod.spec.placement).without(&usable);
            let is_kept_off =
                |node| lost.contains(node) || plan.added_on(node).any(|it| placement.is_stopped_by(&it.as_taint()));
            let displaced: Vec<_> = pods().filter(|pod| self.state[*pod].node.is_some_and(is_kept_off)).collect();
            let strategy = controller.object.map(|it| it.spec.strategy).unwrap_or_default();
            // A Deployment whose Pods are refused already, and that may lose no more, cannot begin a rollout.
            let (count, unavailable) = (pods().count(), strategy.surge_and_unavailable(controller.wanted).1);
            if controller.kind == Deployment && was.refusal.is_some() && count + unavailable.max(1) <= controller.wanted
            {
                continue;
            }
            if !displaced.is_empty() {
                plan.displaced.insert(id, displaced);
            } else if (has_lasting_loss && controller.kind == Deployment)
                && unavailable == 0
                && pods().filter(|pod| self.state[*pod].stage == Stage::Ready).count() >= controller.wanted
                && was.refusal.is_none()
                && !self.state.filter(&was.pod, false).open().is_empty()
            {
                plan.squeezed.push(id);
            }
        }
    }
}
