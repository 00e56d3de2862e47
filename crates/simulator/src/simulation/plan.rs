//! What a change does whatever the order: which Pods it evicts, and which workloads it forces off their nodes.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use policy_cluster::{Intern, Labels, Node, NodeTaint, Placement};

use super::{
    ControllerId, ControllerKind, Count, ENOUGH_EVENTS, FEWEST_ORDERS, Miss, PoolUpgrade, Simulator, Target, Trigger,
};
use crate::{NodeId, NodeSet, Nodes, PodId, PodMaker, Policy, Stage};

/// An eviction that is due later than this many seconds is not waited for.
const HORIZON: i64 = 900;

#[derive(Clone, Default)]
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
    /// The nodes turn unreachable, and stay.
    Lose(NodeSet),
    /// One pool after another.
    Upgrade(Vec<PoolUpgrade>),
    Apply(Vec<Target<'c>>),
}

/// What is under way before any change.
#[derive(Default)]
pub(super) struct Unchanged {
    /// The Pods that are on their way somewhere, each with the seconds until a taint evicts it, if one does.
    pub unsettled: Vec<(PodId, Option<i64>)>,
    /// The controllers that a quota keeps short of Pods, each with how many it lacks.
    pub shortfalls: Vec<(ControllerId, usize)>,
    /// Those of `unsettled` that are terminating, and those that wait for one, by priority.
    pub leaving: Vec<PodId>,
    pub unscheduled: Vec<PodId>,
}

#[derive(Clone, Default)]
pub struct Plan<'c> {
    pub change: Change<'c>,
    pub before: Arc<Nodes>,
    pub after: Arc<Nodes>,
    pub changed: NodeSet,
    pub(super) added: BTreeMap<NodeTaint, NodeSet>,
    /// Each with its delay in seconds.
    pub evictions: Vec<(PodId, i64, Trigger)>,
    /// The nodes that join before the change. `before` has them.
    pub new_nodes: NodeSet,
    /// The nodes that turn unreachable.
    pub(super) lost: NodeSet,
    /// For each pool of an upgrade, the places of its choices of surge nodes.
    pub(super) surges: Vec<Vec<NodeSet>>,
    pub targets: Vec<(ControllerId, Target<'c>)>,
    /// Orders are tried until they add up to this many events, and are at least this many.
    pub effort: usize,
    pub fewest_orders: usize,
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
    /// The same change, after these nodes have joined.
    #[must_use]
    pub fn with_new_nodes(&self, nodes: impl Iterator<Item = Node> + Clone) -> Self {
        let [(before, new), (after, _)] = [&self.before, &self.after].map(|it| it.with_new(nodes.clone()));
        let (before, after) = (before.into(), after.into());
        Self { before, after, new_nodes: self.new_nodes.iter().chain(new.iter()).collect(), ..self.clone() }
    }

    /// In how many ways the surge nodes of an upgrade are tried.
    pub fn surge_choices(&self) -> usize {
        self.surges.iter().map(Vec::len).max().unwrap_or(1)
    }

    pub fn surge_nodes(&self, choice: usize) -> impl Iterator<Item = &Node> {
        self.surges.iter().flat_map(move |surges| surges[choice % surges.len()].iter()).map(|node| &self.before[node])
    }

    pub fn added_on(&self, node: NodeId) -> impl Iterator<Item = NodeTaint> {
        self.added.iter().filter(move |(_, nodes)| nodes.contains(node)).map(|(taint, _)| *taint)
    }

    /// Each new taint that would evict the Pod, with its nodes. If the Pod tolerates the taint for a while, the
    /// scheduler may still put it there, but the Pod is then replaced until it lands elsewhere.
    pub fn evicting(&self, placement: Intern<Placement>) -> impl Iterator<Item = (&NodeTaint, &NodeSet)> {
        self.added.iter().filter(move |(taint, _)| placement.is_evicted_by(&taint.as_taint()))
    }

    /// The nodes that the Pod can use after the change, and stay on.
    pub fn usable(&self, placement: Intern<Placement>) -> NodeSet {
        self.evicting(placement).fold(self.after.usable(placement), |left, (_, nodes)| left.without(nodes))
    }
}

impl Plan<'_> {
    fn replace_nodes(&mut self, replaced: Vec<(NodeId, Node)>) {
        for (id, node) in &replaced {
            self.changed.insert(*id);
            let new = node.taints.iter().filter(|taint| !self.before[*id].taints.contains(taint));
            new.for_each(|taint| self.added.entry(*taint).or_default().insert(*id));
        }
        self.after = self.before.changed(replaced).into();
    }

    pub(super) fn cordon(&mut self, nodes: &[NodeId]) {
        self.replace_nodes(
            nodes.iter().map(|&id| (id, Node { is_cordoned: true, ..self.before[id].clone() })).collect(),
        );
    }

    fn give_places_to_surges(&mut self, pools: &[PoolUpgrade]) {
        let mut places = self.before.places()..;
        for pool in pools {
            pool.nodes.iter().for_each(|node| self.changed.insert(*node));
            self.surges.push(pool.surges.iter().map(|nodes| places.by_ref().take(nodes.len()).collect()).collect());
        }
        self.before = self.before.with_places(pools.iter().flat_map(|pool| pool.surges.concat())).into();
        self.after = self.before.clone();
        self.fewest_orders = self.fewest_orders.max(self.surge_choices());
    }
}

impl<'s> Simulator<'s> {
    pub fn plan(&mut self, change: Change<'s>) -> Plan<'s> {
        let before = self.state.nodes().clone();
        let (effort, fewest_orders) = (ENOUGH_EVENTS, FEWEST_ORDERS);
        let mut plan = Plan {
            change: change.clone(),
            before: before.clone(),
            after: before.clone(),
            effort,
            fewest_orders,
            ..Plan::default()
        };
        match change {
            Change::Nothing => {}
            Change::Update { nodes, earlier_policy, .. } => {
                plan.replace_nodes(nodes);
                plan.evictions = self.evictions(&plan);
                self.follow_daemon_sets(&mut plan);
                let earlier = earlier_policy.map(|policy| PodMaker::new(self.state.snapshot, policy));
                let surging = self.find_rollouts(&mut plan, earlier.as_ref());
                plan.squeezed = self.with_room_to_surge(surging);
            }
            Change::Drain { nodes, .. } => plan.cordon(&nodes),
            Change::Delete(nodes) => (plan.after, plan.changed) = (before.without(&nodes).into(), nodes),
            Change::Lose(nodes) => {
                plan.lost = before.filter(&nodes, |node| !node.is_unreachable());
                plan.replace_nodes(plan.lost.iter().map(|id| (id, before[id].unreachable())).collect());
                (plan.evictions, plan.changed) = (self.evictions(&plan), nodes);
            }
            Change::Upgrade(pools) => plan.give_places_to_surges(&pools),
            Change::Apply(targets) => {
                self.plan_workloads(&mut plan, &targets);
                // A Pod costs more where it has more nodes to choose from, and its order then matters less.
                plan.effort /= 1 + before.all.len() / 16;
                if targets.iter().any(|it| it.count == Count::Most) {
                    (plan.effort, plan.fewest_orders) = (0, 1);
                }
            }
        }
        plan
    }

    pub(super) fn find_unchanged(&self) -> Unchanged {
        let unsettled = self.unsettled();
        let in_stage =
            |stage| Vec::from_iter(unsettled.iter().map(|(pod, _)| *pod).filter(|it| self.state[*it].stage == stage));
        let (leaving, mut unscheduled) = (in_stage(Stage::Terminating), in_stage(Stage::Unscheduled));
        unscheduled.sort_by_key(|pod| std::cmp::Reverse(self.state[*pod].priority()));
        Unchanged { shortfalls: self.shortfalls(), leaving, unscheduled, unsettled }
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

    /// Notes the displaced Pods. Returns the other Deployments that need room to surge, each with its extra Pod.
    fn find_rollouts(
        &self,
        plan: &mut Plan<'_>,
        earlier: Option<&PodMaker<'s>>,
    ) -> Vec<(ControllerId, crate::Pod<'s>)> {
        use ControllerKind::{Custom, Deployment, ReplicaSet, StatefulSet};
        let evicted: HashSet<_> = plan.evictions.iter().map(|(pod, ..)| *pod).collect();
        // A NoExecute taint does its harm by evicting. What it leaves may be too full for a rollout, as after a drain.
        let has_lasting_loss = earlier.is_some() || plan.added.keys().any(|taint| taint.effect == "NoSchedule");
        let rolling = self
            .controllers()
            .iter()
            .enumerate()
            .filter(|(_, it)| matches!(it.kind, Deployment | ReplicaSet | StatefulSet | Custom));
        let mut surging = Vec::new();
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
            {
                surging.push((id, was.pod));
            }
        }
        surging
    }

    /// The Deployments whose extra Pod would fit without the change, once the Terminating Pods have gone.
    fn with_room_to_surge(&mut self, surging: Vec<(ControllerId, crate::Pod<'s>)>) -> Vec<ControllerId> {
        let (checkpoint, state) = (self.state.checkpoint(), &mut self.state);
        for &pod in &self.unchanged.leaving {
            if state.stall_of(&state[pod], [&state[pod]].into_iter()).is_none() {
                state.set_stage(pod, Stage::Gone);
            }
        }
        let with_room = surging.into_iter().filter(|(_, pod)| !state.filter(pod, false).open().is_empty());
        let squeezed = with_room.map(|(id, _)| id).collect();
        state.roll_back(checkpoint);
        squeezed
    }
}
