//! Decides whether a Pod fits in every scheduling order, whichever nodes the scheduler gives the other Pods.
//!
//! A Pod stays Pending only if the competing Pods fill every node on which it fits now. Filling a node takes some of
//! those Pods. If they are too few or too small to fill all such nodes, the Pod always fits. The estimate can be wrong
//! only by saying "it depends" for a Pod that always fits.

use std::collections::{BTreeSet, HashMap};

use rayon::prelude::*;

use super::change::Cluster;
use super::departures::{QueuedPod, map_equivalent_once};
use super::packing::can_be_preempted;
use crate::Object;
use crate::scheduler::{PODS, Pod};

const HOST_NAME: &str = "kubernetes.io/hostname";

#[derive(Clone, Copy)]
pub(super) struct Certainty {
    pub always_fits: bool,
    /// For a Pod that ends Pending: whether its workload might do better in another order.
    pub may_fit_in_another_order: bool,
}

/// Call this after the evicted Pods are removed, and before any new Pod is scheduled.
pub(super) fn of_each(cluster: &Cluster<'_>, queued_pods: &[QueuedPod<'_>]) -> Vec<Certainty> {
    let contest = Contest::new(cluster, queued_pods);
    map_equivalent_once(&Vec::from_iter(queued_pods), |queued| contest.certainty(queued))
}

/// A number of Pods, and their size. A Pod's size is its largest share of an average node's resource.
#[derive(Clone, Copy, Default)]
struct Load {
    pods: f64,
    size: f64,
}

impl Load {
    fn plus(self, other: Self) -> Self {
        Self { pods: self.pods + other.pods, size: self.size + other.size }
    }

    fn exceeds(self, other: Self) -> bool {
        self.pods > other.pods || self.size > other.size
    }
}

/// The queued Pods that have one selector and one set of tolerations, and so may use the same nodes.
struct Group<'c> {
    members: Vec<&'c QueuedPod<'c>>,
    /// For each host, whether the group can use it.
    is_open: Vec<bool>,
}

/// The queued Pods that compete with a group for at least one node. They include the group's own Pods.
struct Rivals {
    groups: Vec<bool>,
    load: Load,
    /// By resource.
    largest: Vec<f64>,
    are_of_several_workloads: bool,
}

struct Contest<'c> {
    cluster: &'c Cluster<'c>,
    /// Each resource that a queued Pod requests, with what an average node has of it.
    resources: Vec<(&'c str, f64)>,
    groups: Vec<Group<'c>>,
    group_by_key: HashMap<String, usize>,
    /// The rivals of each group.
    rivals: Vec<Rivals>,
    /// By host and resource, what all the queued Pods that may use the host request together.
    demand: Vec<Vec<f64>>,
    /// The queued Pods with anti-affinity, each with its group.
    repelling: Vec<(usize, &'c QueuedPod<'c>)>,
}

fn group_key(queued: &QueuedPod<'_>) -> String {
    serde_json::json!([queued.pod.placement, queued.only_host()]).to_string()
}

impl<'c> Contest<'c> {
    fn new(cluster: &'c Cluster<'c>, queued_pods: &'c [QueuedPod<'c>]) -> Self {
        let hosts = &cluster.scheduler.hosts;
        let names: BTreeSet<_> =
            queued_pods.iter().flat_map(|it| it.pod.requests.iter().map(|(name, _)| name)).chain([PODS]).collect();
        let average = |name| {
            let amounts = hosts.iter().filter_map(|host| host.allocatable.as_ref()).map(|it| it.get(name) as f64);
            (amounts.sum::<f64>() / hosts.len() as f64).max(1.0)
        };
        let (mut group_by_key, mut members) = (HashMap::new(), Vec::<Vec<_>>::new());
        for queued in queued_pods {
            let group = *group_by_key.entry(group_key(queued)).or_insert(members.len());
            members.resize_with(members.len().max(group + 1), Vec::new);
            members[group].push(queued);
        }
        let group = |members: Vec<&'c QueuedPod<'c>>| Group {
            is_open: (0..hosts.len()).map(|host| cluster.is_open_to(members[0], host)).collect(),
            members,
        };
        let mut contest = Self {
            cluster,
            resources: names.into_iter().map(|name| (name, average(name))).collect(),
            groups: members.into_par_iter().map(group).collect(),
            group_by_key,
            rivals: Vec::new(),
            demand: Vec::new(),
            repelling: Vec::new(),
        };
        contest.rivals = contest.groups.par_iter().map(|group| contest.rivals_of(group)).collect();
        contest.demand = contest.demand_by_host();
        contest.repelling = contest.all_queued().filter(|(_, queued)| queued.pod.has_anti_affinity()).collect();
        contest
    }

    fn all_queued(&self) -> impl Iterator<Item = (usize, &'c QueuedPod<'c>)> {
        self.groups
            .iter()
            .enumerate()
            .flat_map(|(index, group)| group.members.iter().map(move |queued| (index, *queued)))
    }

    /// By resource.
    fn requests(&self, pod: &Pod) -> Vec<f64> {
        self.resources.iter().map(|&(name, _)| if name == PODS { 1.0 } else { pod.requests.get(name) as f64 }).collect()
    }

    fn size(&self, requests: &[f64]) -> f64 {
        requests.iter().zip(&self.resources).map(|(amount, (_, average))| amount / average).fold(0.0, f64::max)
    }

    fn rivals_of(&self, group: &Group<'c>) -> Rivals {
        let shares_a_node = |other: &Group<'_>| group.is_open.iter().zip(&other.is_open).any(|(own, its)| *own && *its);
        let groups: Vec<_> = self.groups.iter().map(shares_a_node).collect();
        let (mut load, mut largest, mut are_of_several_workloads) =
            (Load::default(), vec![0.0_f64; self.resources.len()], false);
        for (_, queued) in self.all_queued().filter(|(index, _)| groups[*index]) {
            let requests = self.requests(&queued.pod);
            load = load.plus(Load { pods: 1.0, size: self.size(&requests) });
            largest.iter_mut().zip(requests).for_each(|(largest, amount)| *largest = largest.max(amount));
            are_of_several_workloads |= queued.workload != group.members[0].workload;
        }
        Rivals { groups, load, largest, are_of_several_workloads }
    }

    fn demand_by_host(&self) -> Vec<Vec<f64>> {
        let add = |sum: &mut Vec<f64>, more: &[f64]| sum.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
        let nothing = vec![0.0; self.resources.len()];
        let mut demand = vec![nothing.clone(); self.cluster.scheduler.hosts.len()];
        for group in &self.groups {
            let mut total = nothing.clone();
            group.members.iter().for_each(|queued| add(&mut total, &self.requests(&queued.pod)));
            demand
                .iter_mut()
                .zip(&group.is_open)
                .filter(|(_, is_open)| **is_open)
                .for_each(|(sum, _)| add(sum, &total));
        }
        demand
    }

    fn certainty(&self, queued: &QueuedPod<'_>) -> Certainty {
        let (index, pod, scheduler) = (self.group_by_key[&group_key(queued)], &queued.pod, &self.cluster.scheduler);
        let (rivals, requests) = (&self.rivals[index], self.requests(pod));
        let others = Load { pods: rivals.load.pods - 1.0, size: rivals.load.size - self.size(&requests) };
        let filters = scheduler.filters(pod, &mut Vec::new());
        let fits = |host: &usize| self.groups[index].is_open[*host] && filters.allow(&scheduler.hosts[*host]);
        let mut fitting = (0..scheduler.hosts.len()).filter(fits).peekable();
        let fits_alone = fitting.peek().is_some();
        let mut loads = fitting.map(|host| (host, self.load_that_fills(host, &requests, rivals)));

        let closers = self.domain_closers(queued, rivals);
        let has_affinity = pod.depends_on_other_pods()
            && self.all_queued().any(|(_, it)| !is_same(it, queued) && pod.has_affinity_to(&it.pod));
        let needed = if closers.is_empty() {
            // On a large cluster, the first few nodes settle it.
            let mut so_far = Load::default();
            loads.any(|(_, load)| {
                so_far = so_far.plus(load);
                so_far.exceeds(others)
            });
            so_far
        } else {
            self.without_closed_domains(&loads.collect::<Vec<_>>(), &closers)
        };
        let follows_successors = has_affinity || (pod.depends_on_other_pods() && !closers.is_empty());
        Certainty {
            always_fits: fits_alone && !has_affinity && needed.exceeds(others),
            may_fit_in_another_order: (fits_alone && rivals.are_of_several_workloads) || follows_successors,
        }
    }

    /// The smallest load that rivals must put on the host so that a Pod with these requests no longer fits.
    fn load_that_fills(&self, index: usize, requests: &[f64], rivals: &Rivals) -> Load {
        // Start with more than all rivals together, which means that the host cannot be filled.
        let mut least = rivals.load.plus(Load { pods: 1.0, size: 1.0 });
        for (at, &(name, average)) in self.resources.iter().enumerate().filter(|(at, _)| requests[*at] > 0.0) {
            let Some(free) = self.cluster.scheduler.hosts[index].free(name).map(|free| free as f64) else { continue };
            if self.demand[index][at] > free {
                let spare = (free - requests[at]).max(0.0);
                least.pods = least.pods.min((spare / rivals.largest[at]).floor() + 1.0);
                least.size = least.size.min(spare / average);
            }
        }
        least
    }

    /// For each topology key, counts the other queued Pods that would block a whole domain for this Pod by being
    /// scheduled there.
    fn domain_closers<'k>(&'k self, queued: &'k QueuedPod<'_>, rivals: &Rivals) -> HashMap<&'k str, usize> {
        let (pod, mut closers) = (&queued.pod, HashMap::new());
        let has_scarce_claims = pod.has_claims() && self.cluster.scheduler.limits_claims();
        let minds_others =
            pod.has_anti_affinity() || pod.depends_on_other_pods() || pod.has_host_ports() || has_scarce_claims;
        let others = if minds_others { self.all_queued().collect() } else { self.repelling.clone() };
        for (group, other) in others.into_iter().filter(|(_, other)| !is_same(other, queued)) {
            let takes_node = pod.shares_a_port_with(&other.pod) || (has_scarce_claims && other.pod.has_claims());
            let keys: BTreeSet<_> = pod.keys_closed_by(&other.pod).chain(takes_node.then_some(HOST_NAME)).collect();
            for key in keys.into_iter().filter(|key| *key != HOST_NAME || rivals.groups[group]) {
                *closers.entry(key).or_default() += 1;
            }
        }
        closers
    }

    /// Adds up `loads`, without the largest domains that other Pods could block.
    fn without_closed_domains(&self, loads: &[(usize, Load)], closers: &HashMap<&str, usize>) -> Load {
        let left = |part: fn(&Load) -> f64| {
            let closed = closers.iter().map(|(&key, &count)| {
                let mut by_domain = HashMap::<_, f64>::new();
                for (host, load) in loads {
                    let node = self.cluster.node(*host);
                    *by_domain.entry(node.label(key).unwrap_or(&node.name)).or_default() += part(load);
                }
                let mut sums: Vec<_> = by_domain.into_values().collect();
                sums.sort_by(|a, b| b.total_cmp(a));
                sums.into_iter().take(count).sum::<f64>()
            });
            // Subtract a little, so that a rounding error cannot turn zero into a positive load.
            loads.iter().map(|(_, load)| part(load)).sum::<f64>() - closed.sum::<f64>() - 1e-6
        };
        Load { pods: left(|load| load.pods), size: left(|load| load.size) }
    }
}

fn is_same(one: &QueuedPod<'_>, other: &QueuedPod<'_>) -> bool {
    std::ptr::addr_eq(one, other)
}

pub(super) struct Preemptable<'s> {
    pub pods: Vec<&'s Object>,
    /// The highest priority of a Pod that may preempt. A new Pod with a lower priority may also have to compete with
    /// the replacements of the victims.
    pub below: i32,
}

/// The Pods that a queued Pod could preempt, in some order in which it finds no room.
pub(super) fn preemptable<'s>(
    cluster: &Cluster<'s>,
    queued_pods: &[QueuedPod<'s>],
    certainties: &[Certainty],
) -> Preemptable<'s> {
    let hosts = &cluster.scheduler.hosts;
    let lowest = hosts.iter().flat_map(|host| &host.bound_pods).map(|it| it.priority).min().unwrap_or(i32::MAX);
    let unsure =
        queued_pods.iter().zip(certainties).filter(|(queued, it)| !it.always_fits && queued.pod.priority() > lowest);
    let mut unsure: Vec<_> = unsure.map(|(queued, _)| queued).collect();
    unsure.sort_by_key(|queued| (std::cmp::Reverse(queued.pod.priority()), &queued.equivalence_key));
    unsure.dedup_by_key(|queued| &queued.equivalence_key);

    let (mut pods, mut below, mut highest_victim) = (Vec::new(), i32::MIN, i32::MIN);
    for (index, host) in hosts.iter().enumerate() {
        let Some(preemptor) = unsure.iter().find(|queued| cluster.could_preempt_on(queued, index)) else { continue };
        below = below.max(preemptor.pod.priority());
        for victim in host.bound_pods.iter().filter(|bound| can_be_preempted(bound, &preemptor.pod)) {
            highest_victim = highest_victim.max(victim.priority);
            pods.push(victim.object);
        }
    }
    // A victim's replacement may preempt other Pods too, on any node.
    let lower = hosts
        .iter()
        .flat_map(|host| &host.bound_pods)
        .filter(|it| it.priority < highest_victim && !it.object.is_mirror_pod());
    pods.extend(lower.map(|bound| bound.object));
    Preemptable { pods, below }
}
