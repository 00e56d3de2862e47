//! The inventory of a cluster's node pools.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use policy_core::model::Operator;
use rayon::prelude::*;
use serde::Serialize;

use crate::scheduler::{Amounts, Host, Node, PODS, Placement, Scheduler, show};
use crate::successor::{Successor, placement_of};
use crate::workload_pods::WorkloadPods;
use crate::{Admission, NodeTaint, Object, QualifiedIdentity, Snapshot};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Pool {
    /// The label's value. `None` for the nodes that lack the label.
    pub name: Option<String>,
    pub label: Option<String>,
    pub nodes: Vec<String>,
    pub cordoned_nodes: Vec<String>,
    /// The taints that more than half of the pool's nodes have.
    pub taints: Vec<String>,
    pub resources: Vec<Usage>,
    /// Sorted by the number of Pods in the pool, the largest first.
    pub workloads: Vec<Tenant>,
    /// Every workload whose next Pod can use a node of the pool, if there is room. [`Inventory::add_who_may_run`] sets
    /// this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub may_run: Option<Vec<QualifiedIdentity>>,
    /// The Pods on the pool's GPU nodes that request no GPU. DaemonSet Pods and static Pods are left out.
    pub without_gpu: Vec<Tenant>,
    pub missing_daemon_sets: Vec<MissingDaemonSet>,
    pub odd_nodes: Vec<OddNode>,
}

#[derive(Serialize)]
#[non_exhaustive]
pub struct Usage {
    pub resource: String,
    pub requested: String,
    pub allocatable: String,
    pub percent: i128,
}

#[derive(Serialize)]
#[non_exhaustive]
pub struct Tenant {
    #[serde(flatten)]
    pub workload: QualifiedIdentity,
    pub pods: usize,
}

/// A DaemonSet that selects nodes of the pool, but does not tolerate their permanent taints.
#[derive(Serialize)]
#[non_exhaustive]
pub struct MissingDaemonSet {
    #[serde(flatten)]
    pub workload: QualifiedIdentity,
    pub taints: BTreeSet<String>,
    pub nodes: usize,
}

/// A node whose taints differ from those of its pool.
#[derive(Serialize)]
#[non_exhaustive]
pub struct OddNode {
    pub node: String,
    pub extra: Vec<String>,
    pub missing: Vec<String>,
}

pub struct Inventory<'s> {
    snapshot: &'s Snapshot,
    scheduler: Scheduler<'s>,
    workloads: WorkloadPods<'s>,
    daemon_sets: Vec<(QualifiedIdentity, Placement)>,
}

impl<'s> Inventory<'s> {
    pub fn of(snapshot: &'s Snapshot) -> Result<Self> {
        let template = |it: &Object| {
            Ok((it.qualified_identity(), Successor::without_admission(it, &it.value(), snapshot)?.pod.placement))
        };
        let daemon_sets = snapshot.of_kind("apps", "DaemonSet").map(template).collect::<Result<_>>()?;
        let (scheduler, workloads) = rayon::join(|| Scheduler::new(snapshot), || WorkloadPods::of(snapshot));
        Ok(Self { snapshot, scheduler: scheduler?, workloads, daemon_sets })
    }

    /// Groups the nodes by the label `by`, or else by each node's pool label. Nodes without the label come last.
    pub fn pools(&self, by: Option<&str>) -> Vec<Pool> {
        let mut pools = BTreeMap::<_, Vec<_>>::new();
        for host in &self.scheduler.hosts {
            let label = match by {
                Some(key) => host.node.label(key).map(|value| (key, value)),
                None => host.node.pool_label(),
            };
            pools.entry((label.is_none(), label.map(|(key, value)| (value, key)))).or_default().push(host);
        }
        pools.into_par_iter().map(|((_, label), hosts)| self.pool(label, &hosts)).collect()
    }

    fn pool(&self, label: Option<(&str, &str)>, hosts: &[&Host<'s>]) -> Pool {
        let nodes = || hosts.iter().map(|host| &*host.node);
        let taints = common_taints(hosts);
        let bound_pods = hosts.iter().flat_map(|host| &host.bound_pods);
        let on_gpu_nodes = hosts
            .iter()
            .filter(|host| host.allocatable.as_ref().is_some_and(has_gpu))
            .flat_map(|host| &host.bound_pods);
        let without_gpu = on_gpu_nodes.filter(|it| {
            !has_gpu(&it.requests) && !is_an_agent(it.object) && !it.object.json.contains("\"resourceClaims\":")
        });
        // Nodes without a pool have nothing in common, so their taints are not compared.
        let odd_nodes = nodes().filter(|_| label.is_some()).filter_map(|node| odd_node(node, &taints));
        Pool {
            name: label.map(|(value, _)| value.to_owned()),
            label: label.map(|(_, key)| key.to_owned()),
            nodes: nodes().map(|node| node.name.clone()).collect(),
            cordoned_nodes: nodes().filter(|node| node.is_cordoned).map(|node| node.name.clone()).collect(),
            taints: taints.iter().map(ToString::to_string).collect(),
            resources: usage(hosts),
            workloads: self.tenants(bound_pods.map(|it| it.object)),
            may_run: None,
            without_gpu: self.tenants(without_gpu.map(|it| it.object)),
            missing_daemon_sets: self
                .daemon_sets
                .iter()
                .filter_map(|(name, template)| missing(name, template, hosts))
                .collect(),
            odd_nodes: odd_nodes.collect(),
        }
    }

    fn tenants(&self, pods: impl Iterator<Item = &'s Object>) -> Vec<Tenant> {
        let mut counts = BTreeMap::<_, usize>::new();
        pods.filter(|pod| !pod.is_being_deleted)
            .for_each(|pod| *counts.entry(self.workloads.workload_of(pod)).or_default() += 1);
        let mut tenants: Vec<_> = counts.into_iter().map(|(workload, pods)| Tenant { workload, pods }).collect();
        tenants.sort_by_key(|tenant| std::cmp::Reverse(tenant.pods));
        tenants
    }

    /// Lists the workloads, other than DaemonSets, that have a toleration without a key. Such a toleration also
    /// tolerates a cordon and a dead node.
    pub fn tolerating_everything(&self) -> Result<Vec<QualifiedIdentity>> {
        let check = |(workload, pods): (&QualifiedIdentity, &Vec<&Object>)| {
            let pod = pods.first().filter(|pod| !is_an_agent(pod))?;
            let has_wildcard = |placement: Placement| {
                placement.tolerations().any(|it| it.key.is_empty() && it.operator == Operator::Exists)
            };
            placement_of(pod).map(|it| has_wildcard(it).then(|| workload.clone())).transpose()
        };
        self.workloads.by_workload.par_iter().filter_map(check).collect()
    }

    /// Sets `pool.may_run`. Each workload's next Pod is judged as admission would leave it.
    pub fn add_who_may_run(&self, pool: &mut Pool, admission: &dyn Admission) -> Result<()> {
        let names: BTreeSet<_> = pool.nodes.iter().collect();
        let nodes: Vec<_> =
            self.scheduler.hosts.iter().map(|host| &*host.node).filter(|node| names.contains(&node.name)).collect();
        let pods =
            [self.workloads.next_pods(self.snapshot, admission)?, self.workloads.first_pods(self.snapshot, admission)?];
        let placements = pods.into_iter().flatten().map(|(workload, pod)| (workload, pod.placement));
        let all: Vec<_> = placements.chain(self.daemon_sets.iter().cloned()).collect();
        let allowed = all.into_par_iter().filter(|(_, placement)| nodes.iter().any(|node| placement.can_use(node)));
        pool.may_run = Some(allowed.map(|(workload, _)| workload).collect::<BTreeSet<_>>().into_iter().collect());
        Ok(())
    }
}

/// A DaemonSet's Pod and a static Pod belong on their node, whatever the node is reserved for.
fn is_an_agent(pod: &Object) -> bool {
    pod.is_daemon_pod() || pod.is_mirror_pod()
}

fn has_gpu(amounts: &Amounts) -> bool {
    amounts.iter().any(|(name, amount)| amount > 0 && (name.contains("gpu") || name.starts_with("nvidia.com/mig-")))
}

fn common_taints<'h>(hosts: &[&'h Host<'_>]) -> BTreeSet<&'h NodeTaint> {
    let mut counts = HashMap::<_, usize>::new();
    hosts.iter().flat_map(|host| &host.node.taints).for_each(|taint| *counts.entry(taint).or_default() += 1);
    counts.into_iter().filter(|(_, nodes)| nodes * 2 > hosts.len()).map(|(taint, _)| taint).collect()
}

fn odd_node(node: &Node, of_pool: &BTreeSet<&NodeTaint>) -> Option<OddNode> {
    let own: BTreeSet<_> = node.taints.iter().collect();
    let [extra, missing] =
        [own.difference(of_pool), of_pool.difference(&own)].map(|it| it.map(ToString::to_string).collect());
    (own != *of_pool).then(|| OddNode { node: node.name.clone(), extra, missing })
}

fn missing(workload: &QualifiedIdentity, template: &Placement, hosts: &[&Host<'_>]) -> Option<MissingDaemonSet> {
    let (mut taints, mut nodes) = (BTreeSet::new(), 0);
    let real = hosts.iter().map(|host| &host.node).filter(|node| node.virtual_kind().is_none());
    for node in real.filter(|node| template.selects(node)) {
        let lasting: Vec<_> =
            node.taints.iter().filter(|it| template.is_stopped_by(&it.as_taint()) && !node.is_temporary(it)).collect();
        nodes += usize::from(!lasting.is_empty());
        taints.extend(lasting.into_iter().map(ToString::to_string));
    }
    (nodes > 0).then(|| MissingDaemonSet { workload: workload.clone(), taints, nodes })
}

/// CPU, memory and Pods, and then each extended resource that the pool has.
fn usage(hosts: &[&Host<'_>]) -> Vec<Usage> {
    let (mut allocatable, mut requested, mut pods) = (Amounts::default(), Amounts::default(), 0);
    for (host, own) in hosts.iter().filter_map(|host| Some((host, host.allocatable.as_ref()?))) {
        allocatable.add(own);
        requested.add(&host.used);
        pods += host.bound_pods.len() as i128;
    }
    let extended = allocatable.iter().map(|(name, _)| name).filter(|name| name.contains('/'));
    let usage = |name: &str| {
        let (used, all) = (if name == PODS { pods } else { requested.get(name) }, allocatable.get(name));
        let percent = used.saturating_mul(100).checked_div(all)?;
        Some(Usage { resource: name.to_owned(), requested: show(name, used), allocatable: show(name, all), percent })
    };
    ["cpu", "memory", PODS].into_iter().chain(extended).filter_map(usage).collect()
}
