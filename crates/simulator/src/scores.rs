//! Which of the nodes that a Pod fits on the scheduler likes best. The plugins and weights are the defaults of 1.34.

use foldhash::{HashMap, HashSet};
use policy_cluster::spec::{Relation, Spread, WhenUnsatisfiable};
use policy_cluster::{HOST_LABEL, Labels, Name, Selector, ZONE_LABEL};

use crate::crowd::Counted;
use crate::filters::{Tally, terms_between};
use crate::{NodeId, NodeSet, Pod, State};

const BEST: i64 = 100;
/// The spread that the scheduler wishes for a replicated Pod which has no constraints of its own.
const DEFAULT_SPREADS: [(&str, i32); 2] = [(HOST_LABEL, 3), (ZONE_LABEL, 5)];
/// The labels in which a StatefulSet's Pods differ from each other.
const PER_POD_LABELS: [&str; 3] =
    ["statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index", "controller-revision-hash"];
/// Images of less than this many bytes do not count, and those of one container count at most this much.
const IMAGE_BYTES: [i64; 2] = [23 << 20, 1000 << 20];

/// Returns one score for each node, or nothing if it has no preference.
type Plugin = fn(&State<'_>, &Pod<'_>, &[NodeId]) -> Vec<i64>;

const PLUGINS: [(i64, Plugin); 6] =
    [(3, taints), (2, node_affinity), (2, pod_affinity), (2, spread), (1, resources), (1, images)];

impl State<'_> {
    /// The nodes with the highest score. The scheduler picks one of them at random.
    pub(crate) fn best_nodes(&self, pod: &Pod<'_>, nodes: Vec<NodeId>) -> Vec<NodeId> {
        let mut totals = vec![0; nodes.len()];
        for (weight, plugin) in PLUGINS.iter().filter(|_| nodes.len() > 1) {
            totals.iter_mut().zip(plugin(self, pod, &nodes)).for_each(|(total, score)| *total += weight * score);
        }
        let best = totals.iter().copied().max();
        nodes.into_iter().zip(totals).filter(|(_, total)| Some(*total) == best).map(|(node, _)| node).collect()
    }
}

/// Scales the highest to `BEST`.
fn scaled(scores: Vec<i64>) -> Vec<i64> {
    let most = scores.iter().copied().max().unwrap_or_default().max(1);
    scores.into_iter().map(|score| BEST * score / most).collect()
}

fn taints(state: &State<'_>, pod: &Pod<'_>, nodes: &[NodeId]) -> Vec<i64> {
    let soft = state.nodes().tainted.iter().filter(|(taint, _)| taint.effect == "PreferNoSchedule");
    let untolerated: Vec<_> = soft.filter(|(taint, _)| !pod.spec.placement.tolerates(&taint.as_taint())).collect();
    let count = |node: &NodeId| untolerated.iter().filter(|(_, tainted)| tainted.contains(*node)).count() as i64;
    scaled(nodes.iter().take_while(|_| !untolerated.is_empty()).map(count).collect())
        .iter()
        .map(|it| BEST - it)
        .collect()
}

fn node_affinity(state: &State<'_>, pod: &Pod<'_>, nodes: &[NodeId]) -> Vec<i64> {
    let wishes = Vec::from_iter(
        pod.spec.placement.preferred.iter().map(|it| (it.weight, state.nodes().in_term(&it.preference))),
    );
    let sum = |node: &NodeId| {
        wishes.iter().filter(|(_, met)| met.contains(*node)).map(|(weight, _)| i64::from(*weight)).sum()
    };
    scaled(nodes.iter().take_while(|_| !wishes.is_empty()).map(sum).collect())
}

fn pod_affinity(state: &State<'_>, pod: &Pod<'_>, nodes: &[NodeId]) -> Vec<i64> {
    let sample: NodeSet = nodes.iter().copied().collect();
    let mut weights = HashMap::<Name, HashMap<Name, i64>>::default();
    for tie in terms_between(state, pod, |relation| relation != Relation::AntiAffinity) {
        let weight =
            if let Relation::Preferred(weight) = tie.relation { weight.into() } else { i64::from(tie.is_theirs) };
        let near = state.nodes().around(tie.key, &sample);
        for layer in &tie.others.layers(state.pods(), Counted::WithTerminating).0 {
            for (domain, count) in state.nodes().count_by_domain(tie.key, &layer.and(&near)) {
                *weights.entry(tie.key).or_default().entry(domain).or_default() += weight * count as i64;
            }
        }
    }
    let sum =
        |node: &NodeId| weights.iter().filter_map(|(key, it)| it.get(&state.nodes().topology(*key)(*node)?)).sum();
    let sums: Vec<i64> = nodes.iter().take_while(|_| !weights.is_empty()).map(sum).collect();
    let least = sums.iter().copied().min().unwrap_or_default();
    scaled(sums.into_iter().map(|sum| sum - least).collect())
}

fn default_spreads(pod: &Pod<'_>) -> Vec<Spread> {
    let kind = pod.object.controller.map_or(pod.object.identity.kind, |owner| owner.identity.kind);
    if !["Deployment", "ReplicaSet", "ReplicationController", "StatefulSet"].contains(&kind.as_str()) {
        return Vec::new();
    }
    let shared: Labels = pod.labels.iter().filter(|(key, _)| !PER_POD_LABELS.contains(&key.as_str())).collect();
    let label_selector = Some(Selector::of(&shared).into());
    let spread =
        |(key, max_skew): (&str, _)| Spread { topology_key: key.into(), max_skew, label_selector, ..Spread::default() };
    DEFAULT_SPREADS.map(spread).into()
}

fn spread(state: &State<'_>, pod: &Pod<'_>, nodes: &[NodeId]) -> Vec<i64> {
    let (own, index) = (&pod.spec.neighbours.spreads, state.nodes());
    let mut wishes = if own.is_empty() { default_spreads(pod) } else { own.clone() };
    wishes.retain(|it| it.when_unsatisfiable == WhenUnsatisfiable::ScheduleAnyway);
    // A node that lacks a key of the Pod's own constraints gets no points.
    let keys = wishes.iter().filter(|_| !own.is_empty()).map(|it| index.with_key(it.topology_key));
    let labelled = keys.fold(index.all.clone(), |all, more| all.and(&more));
    let (mut sums, sample) = (vec![0.0; nodes.len()], nodes.iter().copied().collect());
    for wish in &wishes {
        let near = index.around(wish.topology_key, &sample).and(&labelled);
        let domain_of = index.topology(wish.topology_key);
        let domain = |node: &NodeId| labelled.contains(*node).then(|| domain_of(*node));
        let (tally, domains) = (Tally::new(state, pod, wish, &near), Vec::from_iter(nodes.iter().map(domain)));
        let ranked = domains.iter().flatten();
        let size = if wish.topology_key == HOST_LABEL { ranked.count() } else { HashSet::from_iter(ranked).len() };
        let weight = ((size + 2) as f64).ln();
        for (sum, domain) in sums.iter_mut().zip(domains).filter_map(|(sum, domain)| Some((sum, domain??))) {
            *sum +=
                f64::from(tally.by_domain.get(&domain).copied().unwrap_or(0)) * weight + f64::from(wish.max_skew - 1);
        }
    }
    let sums: Vec<_> =
        nodes.iter().zip(sums).map(|(node, sum)| labelled.contains(*node).then(|| sum.round() as i64)).collect();
    let [least, most] = [sums.iter().flatten().min(), sums.iter().flatten().max()].map(|it| it.copied().unwrap_or(0));
    sums.iter()
        .map(|sum| sum.map_or(0, |sum| (BEST * (most + least - sum)).checked_div(most).unwrap_or(BEST)))
        .collect()
}

/// Two plugins of the same weight: the most room left, and an even use of CPU and memory.
fn resources(state: &State<'_>, pod: &Pod<'_>, nodes: &[NodeId]) -> Vec<i64> {
    let own = pod.load();
    let score = |node: &NodeId| {
        let host = state.host(*node);
        let load: [i64; 4] = std::array::from_fn(|at| host.load[at] + own[at]);
        let known = || (0..2).filter(|at| host.allocatable[*at] > 0);
        let left = known().map(|at| (host.allocatable[at] - load[at + 2]).max(0) * BEST / host.allocatable[at]);
        let share = |at: usize| (load[at] as f64 / host.allocatable[at] as f64).min(1.0);
        let is_balanced = known().count() < 2 || own[..2] == [0, 0];
        let skew = if is_balanced { 0.0 } else { (share(0) - share(1)).abs() / 2.0 };
        left.sum::<i64>() / known().count().max(1) as i64 + ((1.0 - skew) * BEST as f64) as i64
    };
    nodes.iter().map(score).collect()
}

/// An image counts for more the more nodes have it.
fn images(state: &State<'_>, pod: &Pod<'_>, nodes: &[NodeId]) -> Vec<i64> {
    let (index, containers) = (state.nodes(), pod.spec.containers.as_ref());
    let known: Vec<_> = containers.all().filter_map(|container| index.images.get(&container.image)).collect();
    let known: Vec<_> =
        known.iter().map(|(size, with)| (size * with.len() as i64 / index.all.len() as i64, with)).collect();
    let (least, most) = (IMAGE_BYTES[0], IMAGE_BYTES[1] * containers.all().count() as i64);
    let sum = |node: &NodeId| known.iter().filter(|(_, with)| with.contains(*node)).map(|(size, _)| size).sum::<i64>();
    nodes
        .iter()
        .take_while(|_| !known.is_empty())
        .map(|node| BEST * (sum(node).clamp(least, most) - least) / (most - least))
        .collect()
}
