//! Required Pod affinity and anti-affinity. A terminating Pod still counts.

use foldhash::HashSet;
use policy_cluster::Name;
use policy_cluster::spec::{PodTerm, Relation};

use super::Obstacles;
use crate::crowd::{Counted, Crowd};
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

/// The crowds that a term of this Pod selects.
fn found_by<'a>(state: &'a State<'_>, term: &'a PodTerm, pod: &'a Pod<'_>) -> impl Iterator<Item = &'a Crowd> {
    let home = term.is_for_own_namespace().then(|| pod.namespace());
    let candidates = term.label_selector.into_iter().flat_map(move |it| state.index.candidates(home, it.as_ref()));
    candidates.filter(move |crowd| finds(state, term, pod, state.model_of(crowd)))
}

fn hosts_of(state: &State<'_>, crowd: &Crowd) -> NodeSet {
    crowd
        .layers(state.pods(), Counted::WithTerminating)
        .0
        .first()
        .map(|it| it.and(&state.nodes().all))
        .unwrap_or_default()
}

/// A term that ties the Pod that is to be placed to other Pods.
pub(crate) struct Tie<'a> {
    pub others: &'a Crowd,
    pub relation: Relation,
    /// Whether the term is the other Pods'.
    pub is_theirs: bool,
    pub key: Name,
}

/// The ties by this Pod's terms and by those of other Pods, of the relations that are wanted.
pub(crate) fn terms_between<'a>(
    state: &'a State<'_>,
    pod: &'a Pod<'_>,
    is_wanted: impl Fn(Relation) -> bool,
) -> Vec<Tie<'a>> {
    let mut ties = Vec::new();
    let mut tie = |others, (relation, term): &(Relation, PodTerm), is_theirs| {
        ties.push(Tie { others, relation: *relation, is_theirs, key: term.topology_key });
    };
    for own in pod.spec.neighbours.as_ref().terms.iter().filter(|(relation, _)| is_wanted(*relation)) {
        found_by(state, &own.1, pod).for_each(|others| tie(others, own, false));
    }
    for (others, model) in state.index.with_terms_for(pod).map(|crowd| (crowd, state.model_of(crowd))) {
        let theirs =
            model.spec.neighbours.terms.iter().filter(|(it, term)| is_wanted(*it) && finds(state, term, model, pod));
        theirs.for_each(|term| tie(others, term, true));
    }
    ties
}

pub fn filter(state: &State<'_>, pod: &Pod<'_>, found: &mut Obstacles) {
    attraction(state, pod, found);
    let (nodes, mut named) = (state.nodes(), HashSet::default());
    for Tie { others, key, is_theirs, .. } in terms_between(state, pod, |it| it == Relation::AntiAffinity) {
        let (hosts, model) = (hosts_of(state, others), state.model_of(others));
        let around = nodes.around(key, &hosts);
        found.taken.add(&around);
        if model.priority() < pod.priority() {
            found.freeable.add(&hosts);
        } else if model.namespace() == pod.namespace() {
            found.repelled.add(&around);
        }
        // A domain is named once for each controller that closes it.
        let explains = found.explains;
        for other in others.members.iter().take_while(|_| explains).map(|id| &state[*id]) {
            let domain = other.occupied().filter(|node| hosts.contains(*node)).and_then(nodes.topology(key));
            if domain.is_some() && named.insert((key, domain, other.object.controller)) {
                found.name(&nodes.with_label(key, domain), || Cause::PodAntiAffinity {
                    key,
                    other: other.object.identity,
                    is_theirs,
                });
            }
        }
    }
}

/// Only a Pod that matches all the terms counts.
fn attraction(state: &State<'_>, pod: &Pod<'_>, found: &mut Obstacles) {
    let (nodes, terms) = (state.nodes(), Vec::from_iter(pod.spec.neighbours.terms_of(Relation::Affinity)));
    let Some(first) = terms.first() else { return };
    let matches_all = |other: &Pod<'_>| terms.iter().all(|term| finds(state, term, pod, other));
    let mut hosts = NodeSet::default();
    found_by(state, first, pod)
        .filter(|it| matches_all(state.model_of(it)))
        .for_each(|it| hosts.add(&hosts_of(state, it)));
    let near: Vec<_> = terms.iter().map(|term| (term.topology_key, nodes.around(term.topology_key, &hosts))).collect();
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
