//! The inventory of a cluster's node pools.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use foldhash::HashMap;
use policy_cluster::{
    Amounts, CPU, Intern, MEMORY, Name, Node, NodeTaint, PODS, Placement, QualifiedIdentity, Snapshot, show,
};
use policy_core::model::Operator;
use policy_simulator::{NodeSet, Pod, PodMaker, State};
use serde::Serialize;

use crate::policy::Admitting;
use crate::what_if::models_of_workloads;
use crate::{Admission, NodeGroup};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    /// The label's value. `None` for the nodes that lack the label.
    pub name: Option<String>,
    pub label: Option<String>,
    pub nodes: NodeGroup,
    pub cordoned_nodes: Vec<Name>,
    /// The taints that more than half of the pool's nodes have.
    pub taints: Vec<String>,
    pub resources: Vec<Usage>,
    /// Sorted by the number of Pods in the pool, the largest first.
    pub workloads: Vec<Tenant>,
    /// Every workload whose next Pod can use a node of the pool, if there is room. [`Inventory::add_who_may_run`] sets
    /// this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub may_run: Option<BTreeSet<QualifiedIdentity>>,
    /// The Pods on the pool's GPU nodes that request no GPU. DaemonSet Pods and static Pods are left out.
    pub without_gpu: Vec<Tenant>,
    pub missing_daemon_sets: Vec<MissingDaemonSet>,
    pub odd_nodes: Vec<OddNode>,
}

#[derive(Serialize)]
pub struct Usage {
    pub resource: Name,
    pub requested: String,
    pub allocatable: String,
    pub percent: i64,
}

#[derive(Serialize)]
pub struct Tenant {
    #[serde(flatten)]
    pub workload: QualifiedIdentity,
    pub pods: usize,
}

/// A DaemonSet that selects nodes of the pool, but does not tolerate their permanent taints.
#[derive(Serialize)]
pub struct MissingDaemonSet {
    #[serde(flatten)]
    pub workload: QualifiedIdentity,
    pub taints: BTreeSet<String>,
    pub nodes: usize,
}

/// A node whose taints differ from those of its pool.
#[derive(Serialize)]
pub struct OddNode {
    pub node: Name,
    pub extra: Vec<String>,
    pub missing: Vec<String>,
}

pub struct Inventory<'s> {
    state: State<'s>,
    daemon_sets: Vec<(QualifiedIdentity, Intern<Placement>)>,
}

impl<'s> Inventory<'s> {
    pub fn of(snapshot: &'s Snapshot) -> Self {
        let templates =
            snapshot.daemon_sets().filter_map(|it| Some((it.object.qualified_identity(), it.template()?.1)));
        let daemon_sets = templates.map(|(name, spec)| (name, snapshot.with_runtime_class(spec.placement))).collect();
        Self { state: State::new(snapshot), daemon_sets }
    }

    /// Groups the nodes by the label `by`, or else by each node's pool label. Nodes without the label come last.
    pub fn pools(&self, by: Option<&str>) -> Vec<Pool> {
        let (nodes, mut pools) = (self.state.nodes(), BTreeMap::<_, NodeSet>::new());
        for id in nodes.all.iter() {
            let label = by.map_or_else(|| nodes[id].pool_label(), |key| nodes[id].label(key).map(|value| (key, value)));
            pools.entry((label.is_none(), label.map(|(key, value)| (value, key)))).or_default().insert(id);
        }
        pools.into_iter().map(|((_, label), set)| self.pool(label, NodeGroup::new(nodes, set))).collect()
    }

    fn pool(&self, label: Option<(&str, &str)>, nodes: NodeGroup) -> Pool {
        let is_common = |tainted: &NodeSet| tainted.and(&nodes.set).len() * 2 > nodes.len();
        let taints =
            BTreeSet::from_iter(nodes.index.tainted.iter().filter(|(_, it)| is_common(it)).map(|(taint, _)| taint));
        let pods_on = |set: &NodeSet| Vec::from_iter(set.iter().flat_map(|node| self.state.pods_on(node)));
        let mut without_gpu =
            pods_on(&nodes.index.filter(&nodes.set, |node| node.allocatable.is_some_and(|it| has_gpu(&it))));
        without_gpu.retain(|it| !has_gpu(&it.requests) && !is_an_agent(it) && it.spec.mounts.devices.is_empty());
        // Nodes without a pool have nothing in common, so their taints are not compared.
        let odd_nodes = nodes.iter().filter(|_| label.is_some()).filter_map(|node| odd_node(node, &taints));
        Pool {
            name: label.map(|(value, _)| value.to_owned()),
            label: label.map(|(_, key)| key.to_owned()),
            cordoned_nodes: nodes.iter().filter(|node| node.is_cordoned).map(|node| node.name).collect(),
            taints: taints.iter().map(ToString::to_string).collect(),
            resources: self.usage(&nodes),
            workloads: self.tenants(&pods_on(&nodes.set)),
            may_run: None,
            without_gpu: self.tenants(&without_gpu),
            missing_daemon_sets: self.daemon_sets.iter().filter_map(|&(name, it)| missing(name, it, &nodes)).collect(),
            odd_nodes: odd_nodes.collect(),
            nodes: nodes.clone(),
        }
    }

    fn tenants(&self, pods: &[&Pod<'s>]) -> Vec<Tenant> {
        let mut counts = HashMap::<_, usize>::default();
        pods.iter()
            .filter(|pod| pod.is_active())
            .for_each(|pod| *counts.entry(self.state.snapshot.workload_of(pod.object)).or_default() += 1);
        let mut tenants: Vec<_> = counts.into_iter().map(|(workload, pods)| Tenant { workload, pods }).collect();
        tenants.sort_unstable_by_key(|tenant| (std::cmp::Reverse(tenant.pods), tenant.workload));
        tenants
    }

    /// CPU, memory and Pods, and then each extended resource that the pool has.
    fn usage(&self, nodes: &NodeGroup) -> Vec<Usage> {
        let (mut allocatable, mut requested, mut pods) = (Amounts::default(), Amounts::default(), 0);
        for (node, own) in nodes.set.iter().filter_map(|node| Some((node, nodes.index[node].allocatable?))) {
            allocatable.add(&own);
            for pod in self.state.pods_on(node) {
                requested.add(&pod.requests);
                pods += 1;
            }
        }
        let extended = allocatable.iter().map(|(name, _)| name).filter(|name| name.contains('/'));
        let usage = |resource: Name| {
            let (used, all) =
                (if resource == PODS { pods } else { requested.get(resource) }, allocatable.get(resource));
            let percent = used.saturating_mul(100).checked_div(all)?;
            Some(Usage { resource, requested: show(&resource, used), allocatable: show(&resource, all), percent })
        };
        [CPU, MEMORY, PODS].map(Name::from).into_iter().chain(extended).filter_map(usage).collect()
    }

    /// Lists the workloads, other than DaemonSets, that have a toleration without a key. Such a toleration also
    /// tolerates a cordon and a dead node.
    pub fn tolerating_everything(&self) -> BTreeSet<QualifiedIdentity> {
        let has_wildcard = |pod: &Pod<'_>| {
            pod.spec.placement.tolerations().any(|it| it.key.is_empty() && it.operator == Operator::Exists)
        };
        let pods = self.state.pods().iter().filter(|pod| pod.is_active() && has_wildcard(pod) && !is_an_agent(pod));
        pods.map(|pod| self.state.snapshot.workload_of(pod.object)).collect()
    }

    /// Sets `pool.may_run`. Each workload's next Pod is judged as admission would leave it.
    pub fn add_who_may_run(&self, pool: &mut Pool, admission: &dyn Admission) -> Result<()> {
        let snapshot = self.state.snapshot;
        let policy = Admitting::new(snapshot, admission, None);
        let maker = PodMaker::new(snapshot, &policy);
        let next = |(workload, model)| Some((workload, maker.before_quotas(model, false)?.pod.spec.placement));
        let all = models_of_workloads(snapshot).into_iter().filter_map(next).chain(self.daemon_sets.iter().copied());
        let allowed = all.filter(|(_, placement)| self.state.nodes().usable(*placement).overlaps(&pool.nodes.set));
        pool.may_run = Some(allowed.map(|(workload, _)| workload).collect());
        policy.finish()
    }
}

/// A DaemonSet's Pod and a static Pod belong on their node, whatever the node is reserved for.
fn is_an_agent(pod: &Pod<'_>) -> bool {
    pod.object.is_daemon_pod() || pod.object.is_mirror_pod()
}

fn has_gpu(amounts: &Amounts) -> bool {
    amounts.iter().any(|(name, amount)| amount > 0 && (name.contains("gpu") || name.starts_with("nvidia.com/mig-")))
}

fn odd_node(node: &Node, of_pool: &BTreeSet<&NodeTaint>) -> Option<OddNode> {
    let own: BTreeSet<_> = node.taints.iter().collect();
    let [extra, missing] =
        [own.difference(of_pool), of_pool.difference(&own)].map(|it| it.map(ToString::to_string).collect());
    (own != *of_pool).then_some(OddNode { node: node.name, extra, missing })
}

fn missing(workload: QualifiedIdentity, template: Intern<Placement>, pool: &NodeGroup) -> Option<MissingDaemonSet> {
    let (index, mut taints, mut nodes) = (&pool.index, BTreeSet::new(), NodeSet::default());
    let selected = index.selected(template).and(&pool.set).without(&index.virtual_nodes);
    for (taint, tainted) in index.tainted.iter().filter(|(taint, _)| template.is_stopped_by(&taint.as_taint())) {
        let lasting = index.filter(&selected.and(tainted), |node| !node.is_temporary(taint));
        taints.extend((!lasting.is_empty()).then(|| taint.to_string()));
        nodes.add(&lasting);
    }
    (!nodes.is_empty()).then(|| MissingDaemonSet { workload, taints, nodes: nodes.len() })
}
