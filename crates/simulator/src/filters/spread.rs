//! Topology spread. A terminating Pod does not count.

use std::borrow::Cow;

use foldhash::HashMap;
use policy_cluster::spec::{NodePolicy, Spread, WhenUnsatisfiable};
use policy_cluster::{Name, Operator};

use super::Obstacles;
use crate::crowd::Counted;
use crate::{Cause, NodeSet, Pod, State};

/// The Pods that one constraint counts.
pub struct Tally {
    /// The nodes whose domains and Pods count.
    pub eligible: NodeSet,
    /// A domain without a Pod is left out.
    pub by_domain: HashMap<Name, i32>,
    /// The nodes on which such a Pod has a lower priority.
    with_lower: NodeSet,
    counts_itself: bool,
}

impl Tally {
    /// `labelled` are the nodes that have the keys which the scheduler asks for.
    pub fn new(state: &State<'_>, pod: &Pod<'_>, spread: &Spread, labelled: &NodeSet) -> Self {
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
        let (mut by_domain, mut with_lower) = (HashMap::default(), NodeSet::default());
        // The scheduler counts no Pod for an empty selector.
        let selecting = selector.iter().filter(|it| !it.0.is_empty());
        for crowd in selecting.flat_map(|selector| state.crowds_selected(pod.namespace(), selector)) {
            for layer in crowd.layers(state.pods(), Counted::WithoutTerminating).0.iter().map(|it| it.and(&eligible)) {
                for (domain, count) in state.nodes().count_by_domain(spread.topology_key, &layer) {
                    *by_domain.entry(domain).or_default() += count as i32;
                }
                if state.model_of(crowd).priority() < pod.priority() {
                    with_lower.add(&layer);
                }
            }
        }
        Self { eligible, by_domain, with_lower, counts_itself: selector.is_some_and(|it| it.selects(&pod.labels)) }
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
        found.freeable.add(&tally.with_lower);
    }
}
