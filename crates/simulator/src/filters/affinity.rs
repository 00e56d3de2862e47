//! Required Pod affinity and anti-affinity. A terminating Pod still counts.

use foldhash::HashSet;
use policy_cluster::Name;
use policy_cluster::spec::{PodTerm, Relation};

use super::Obstacles;
use crate::{Cause, NodeSet, Pod, State};

/// Whether a term of the Pod `own` selects `other`.
fn finds(state: &State<'_>, term: &PodTerm, own: &Pod<'_>, other: &Pod<'_>) -> bool {
    let is_same = |key: &Name| own.labels.get(*key).map(|value| other.labels.get(*key) == Some(value));
    let reaches = || match term.namespace_selector {
        None if term.namespaces.is_empty() => own.namespace() == other.namespace(),
        _ if term.namespaces.contains(&other.namespace()) => true,
        selector => selector
            .is_some_and(|it| it.0.is_empty() || it.selects(&state.snapshot.namespace_labels(other.namespace()))),
    };
    term.label_selector.is_some_and(|selector| selector.selects(&other.labels))
        && term.match_label_keys.iter().filter_map(is_same).all(|is_same| is_same)
        && !term.mismatch_label_keys.iter().filter_map(is_same).any(|is_same| is_same)
        && reaches()
}

/// The Pods on nodes that a term of this Pod selects.
fn found_by<'a, 's>(state: &'a State<'s>, term: &'a PodTerm, pod: &'a Pod<'_>) -> impl Iterator<Item = &'a Pod<'s>> {
    let home = term.is_for_own_namespace().then(|| pod.namespace());
    let candidates = term.label_selector.into_iter().flat_map(move |it| state.index.candidates(home, it.as_ref()));
    candidates.map(|id| &state[id]).filter(move |other| other.occupied().is_some() && finds(state, term, pod, other))
}

/// A term that ties the Pod that is to be placed to a Pod on a node.
pub struct Tie<'a, 's> {
    pub other: &'a Pod<'s>,
    pub relation: Relation,
    /// Whether the term is the other Pod's.
    pub is_theirs: bool,
    pub key: Name,
    /// The value of `key` on the other Pod's node.
    pub domain: Name,
}

/// The ties by this Pod's terms and by those of other Pods, of the relations that are wanted.
pub fn terms_between<'a, 's>(
    state: &'a State<'s>,
    pod: &'a Pod<'_>,
    is_wanted: impl Fn(Relation) -> bool,
) -> Vec<Tie<'a, 's>> {
    let mut ties = Vec::new();
    let mut tie = |other: &'a Pod<'s>, relation, term: &PodTerm, is_theirs| {
        let (key, node) = (term.topology_key, other.occupied().filter(|node| state.nodes().all.contains(*node)));
        let domain = node.and_then(state.nodes().topology(key));
        ties.extend(domain.map(|domain| Tie { other, relation, is_theirs, key, domain }));
    };
    for (relation, term) in pod.spec.neighbours.as_ref().terms.iter().filter(|(relation, _)| is_wanted(*relation)) {
        found_by(state, term, pod).for_each(|other| tie(other, *relation, term, false));
    }
    for other in state.index.with_terms_for(pod).into_iter().map(|id| &state[id]) {
        let theirs =
            other.spec.neighbours.terms.iter().filter(|(it, term)| is_wanted(*it) && finds(state, term, other, pod));
        theirs.for_each(|(relation, term)| tie(other, *relation, term, true));
    }
    ties
}

pub fn filter(state: &State<'_>, pod: &Pod<'_>, found: &mut Obstacles) {
    attraction(state, pod, found);
    // A domain is named once for each controller that closes it.
    let mut seen = HashSet::default();
    for Tie { other, key, domain, .. } in terms_between(state, pod, |it| it == Relation::AntiAffinity) {
        found.is_in_the_way(other, pod);
        if !found.explains {
            state.nodes().add_domain((key, domain), &mut found.taken);
        } else if seen.insert((key, domain, other.object.controller)) {
            let cause = || Cause::PodAntiAffinity { key, other: other.object.identity };
            found.take(&state.nodes().with_label(key, [domain]), cause);
        }
    }
}

/// Only a Pod that matches all the terms counts.
fn attraction(state: &State<'_>, pod: &Pod<'_>, found: &mut Obstacles) {
    let (nodes, terms) = (state.nodes(), Vec::from_iter(pod.spec.neighbours.terms_of(Relation::Affinity)));
    let Some(first) = terms.first() else { return };
    let matches_all = |other: &Pod<'_>| terms.iter().all(|term| finds(state, term, pod, other));
    let hosts: NodeSet = found_by(state, first, pod).filter(|it| matches_all(it)).filter_map(|it| it.node).collect();
    let near = |key| {
        nodes.with_label(
            key,
            hosts.iter().filter_map(|host| nodes.all.contains(host).then(|| nodes[host].labels.get(key))?),
        )
    };
    let near: Vec<_> = terms.iter().map(|term| (term.topology_key, near(term.topology_key))).collect();
    // The first of a group whose affinity selects the group itself can go anywhere.
    let is_first = near.iter().all(|(_, nodes)| nodes.is_empty()) && matches_all(pod);
    for (key, near) in near {
        let labelled = nodes.with_key(key);
        found.close(&nodes.all.without(&labelled), || Cause::NoTopologyLabel { key, is_for_spread: false });
        if !is_first {
            found.take(&labelled.without(&near), || Cause::PodAffinity { key });
        }
    }
}
