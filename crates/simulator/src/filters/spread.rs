//! Topology spread. A terminating Pod does not count.

use std::borrow::Cow;

use foldhash::HashMap;
use policy_cluster::spec::{NodePolicy, Spread, WhenUnsatisfiable};
use policy_cluster::{Name, Operator};

use super::Obstacles;
use crate::{Cause, NodeSet, Pod, State};

/// The Pods that one constraint counts.
pub struct Tally<'a, 's> {
    /// The nodes whose domains and Pods count.
    pub eligible: NodeSet,
    /// A domain without a Pod is left out.
    pub by_domain: HashMap<Name, i32>,
    pods: Vec<&'a Pod<'s>>,
    counts_itself: bool,
}

impl<'a, 's> Tally<'a, 's> {
    /// `labelled` are the nodes that have the keys which the scheduler asks for.
    pub fn new(state: &'a State<'s>, pod: &Pod<'_>, spread: &Spread, labelled: &NodeSet) -> Self {
        let (allowed, mut eligible) = (state.nodes().allowed(pod.spec.placement), labelled.clone());
        if spread.node_affinity_policy != Some(NodePolicy::Ignore) {
            eligible = eligible.and(&allowed.selected);
        }
        if spread.node_taints_policy == Some(NodePolicy::Honor) {
            eligible = eligible.without(&allowed.untolerated);
        }
        let selector = spread.label_selector.map(|it| match spread.match_label_keys.as_slice() {
            [] => Cow::Borrowed(it.as_ref()),
            keys => Cow::Owned((*it).clone().with_keys(keys, Operator::In, &pod.labels)),
        });
        let (mut by_domain, mut pods, domain_of) =
            (HashMap::default(), Vec::new(), state.nodes().topology(spread.topology_key));
        // The scheduler counts no Pod for an empty selector.
        for selector in selector.iter().filter(|it| !it.0.is_empty()) {
            // Pods of one workload come in a row, and have the same labels.
            let mut last = (pod.labels, selector.selects(&pod.labels));
            for other in state.index.candidates(Some(pod.namespace()), selector).map(|id| &state[id]) {
                let node = other.node.filter(|node| other.is_scheduled() && eligible.contains(*node));
                let Some(domain) = node.and_then(domain_of) else { continue };
                if other.labels != last.0 {
                    last = (other.labels, selector.selects(&other.labels));
                }
                if last.1 && other.namespace() == pod.namespace() {
                    *by_domain.entry(domain).or_default() += 1;
                    pods.push(other);
                }
            }
        }
        Self { eligible, by_domain, pods, counts_itself: selector.is_some_and(|it| it.selects(&pod.labels)) }
    }
}

pub fn filter(state: &State<'_>, pod: &Pod<'_>, found: &mut Obstacles) {
    let (nodes, spreads) = (state.nodes(), pod.spec.neighbours.spreads.iter());
    let required = spreads.filter(|it| it.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule);
    let keys = required.clone().map(|spread| nodes.with_key(spread.topology_key));
    let Some(labelled) = keys.reduce(|all, more| all.and(&more)) else { return };
    for spread in required {
        let (key, tally) = (spread.topology_key, Tally::new(state, pod, spread, &labelled));
        found.close(&nodes.all.without(&nodes.with_key(key)), || Cause::NoTopologyLabel { key, is_for_spread: true });
        let domains = nodes.count_domains(key, &tally.eligible);
        let has_no_empty_domain = domains == tally.by_domain.len() && domains >= spread.min_domains.unwrap_or(1);
        let least = tally.by_domain.values().copied().min().filter(|_| has_no_empty_domain).unwrap_or(0);
        let most = least.saturating_add(spread.max_skew) - i32::from(tally.counts_itself);
        let crowded = tally.by_domain.iter().filter(|(_, count)| **count > most).map(|(domain, _)| *domain);
        found.take(&nodes.with_label(key, crowded), || Cause::MaxSkew { key });
        tally.pods.iter().for_each(|other| found.is_in_the_way(other, pod));
    }
}
