//! The filters that depend on other Pods: required Pod affinity, required anti-affinity and topology spread.

use std::collections::{BTreeMap, HashMap, HashSet};

use k8s_openapi::api::core::v1 as api;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use policy_core::model::{Relation, Requirement};

use super::pod::BoundPod;
use super::{Cause, Host, Node, Pod, Scheduler};
use crate::Object;

/// A topology key, and a node's value for it.
type Domain<'n> = (&'n str, &'n str);

pub struct Neighbours<'n> {
    /// The topology keys of the Pod's affinity.
    wanted_keys: Vec<&'n str>,
    /// The domains that have a Pod that matches all the affinity terms.
    wanted: HashSet<Domain<'n>>,
    /// Whether the Pod is the first of a group whose affinity selects the group itself. Such a Pod can go anywhere.
    is_first: bool,
    /// The domains that anti-affinity blocks, with one blocking Pod for each controller.
    repelling: BTreeMap<Domain<'n>, Vec<&'n Object>>,
    spreads: Vec<Spread<'n>>,
}

struct Spread<'n> {
    key: &'n str,
    counts: HashMap<&'n str, i32>,
    /// The most Pods that a domain may have before this one comes.
    most: i32,
}

fn domain<'n>(node: &'n Node, key: &'n str) -> Option<Domain<'n>> {
    Some((key, node.labels.get(key)?))
}

/// A missing selector selects nothing.
pub fn selects<'l>(selector: Option<&LabelSelector>, label: impl Fn(&str) -> Option<&'l str>) -> bool {
    selector.is_some_and(|selector| {
        selector.match_labels.iter().flatten().all(|(key, value)| label(key) == Some(value))
            && selector.match_expressions.iter().flatten().all(|it| {
                let values = it.values.iter().flatten().map(String::as_str).collect();
                Relation::from_wire(&it.operator)
                    .is_some_and(|relation| Requirement { key: &it.key, relation, values }.holds(label(&it.key)))
            })
    })
}

impl<'n> Neighbours<'n> {
    pub fn of(pod: &'n Pod, scheduler: &'n Scheduler<'n>) -> Self {
        let own_label = |key: &str| pod.labels.get(key).map(String::as_str);
        // Whether a term of a Pod in the namespace `home` applies to Pods in `namespace`.
        let reaches = |term: &api::PodAffinityTerm, home: &str, namespace: &str| {
            let named = term.namespaces.as_deref().unwrap_or_default();
            let by_labels = || {
                let labels = scheduler.snapshot.namespace_labels(namespace);
                selects(term.namespace_selector.as_ref(), |key| labels.get(key).map(String::as_str))
            };
            match term.namespace_selector {
                None if named.is_empty() => home == namespace,
                _ => named.iter().any(|name| name == namespace) || by_labels(),
            }
        };
        let finds = |term: &api::PodAffinityTerm, other: &BoundPod<'_>| {
            selects(term.label_selector.as_ref(), |key| other.label(key))
                && reaches(term, &pod.namespace, &other.object.identity.namespace)
        };
        let finds_pod = |term: &api::PodAffinityTerm, home: &str| {
            selects(term.label_selector.as_ref(), own_label) && reaches(term, home, &pod.namespace)
        };

        let (attracted, mut wanted, mut repelling) = (pod.spec.affinity_terms(), HashSet::new(), BTreeMap::new());
        let has_terms = !attracted.is_empty() || pod.has_anti_affinity();
        for Host { node, bound_pods, .. } in scheduler.hosts.iter().filter(|host| has_terms || host.has_anti_affinity) {
            for other in bound_pods {
                if attracted.iter().all(|term| finds(term, other)) {
                    wanted.extend(attracted.iter().filter_map(|term| domain(node, &term.topology_key)));
                }
                let ours = pod.spec.anti_affinity_terms().iter().filter(|term| finds(term, other));
                let theirs =
                    other.anti_affinity.iter().filter(|term| finds_pod(term, &other.object.identity.namespace));
                for domain in ours.chain(theirs).filter_map(|term| domain(node, &term.topology_key)) {
                    let known: &mut Vec<&Object> = repelling.entry(domain).or_default();
                    if known.iter().all(|it| it.controller != other.object.controller) {
                        known.push(other.object);
                    }
                }
            }
        }
        Self {
            wanted_keys: attracted.iter().map(|term| term.topology_key.as_str()).collect(),
            is_first: wanted.is_empty() && attracted.iter().all(|term| finds_pod(term, &pod.namespace)),
            wanted,
            repelling,
            spreads: spreads(pod, scheduler),
        }
    }

    pub fn causes<'s>(&'s self, node: &'s Node) -> impl Iterator<Item = Cause> + 's {
        let unmet_affinity = self.wanted_keys.iter().filter_map(move |&key| match domain(node, key) {
            None => Some(Cause::NoTopologyLabel { key: key.into(), is_for_spread: false }),
            Some(here) => {
                (!self.is_first && !self.wanted.contains(&here)).then(|| Cause::PodAffinity { key: key.into() })
            }
        });
        let repelled = node.labels.iter().take_while(|_| !self.repelling.is_empty()).flat_map(|(key, value)| {
            let others = self.repelling.get(&(key.as_str(), value.as_str())).into_iter().flatten();
            others.map(|other| Cause::PodAntiAffinity { key: key.clone(), other: other.identity.clone() })
        });
        let skewed = self.spreads.iter().filter_map(move |&Spread { key, ref counts, most }| match domain(node, key) {
            None => Some(Cause::NoTopologyLabel { key: key.into(), is_for_spread: true }),
            Some((_, value)) => (*counts.get(value).unwrap_or(&0) > most).then(|| Cause::MaxSkew { key: key.into() }),
        });
        unmet_affinity.chain(repelled).chain(skewed)
    }
}

/// The selectors of all the anti-affinity in a cluster, each once.
pub struct AntiAffinitySelectors<'r>(Vec<&'r LabelSelector>);

impl<'r> AntiAffinitySelectors<'r> {
    /// `unplaced` are the Pods that are still to be placed.
    pub fn of(scheduler: &'r Scheduler<'_>, unplaced: impl Iterator<Item = &'r Pod>) -> Self {
        let of_bound_pods = scheduler.hosts.iter().flat_map(|host| &host.bound_pods).flat_map(|it| &it.anti_affinity);
        let terms = of_bound_pods.chain(unplaced.flat_map(|pod| pod.spec.anti_affinity_terms()));
        let by_text: HashMap<_, _> =
            terms.flat_map(|term| &term.label_selector).map(|it| (format!("{it:?}"), it)).collect();
        Self(by_text.into_values().collect())
    }

    pub fn select(&self, pod: &Pod) -> bool {
        self.0.iter().any(|selector| pod.is_selected_by(Some(selector)))
    }
}

/// How two unscheduled Pods can affect each other. When unsure, these methods assume that they do.
impl Pod {
    pub fn has_anti_affinity(&self) -> bool {
        !self.spec.anti_affinity_terms().is_empty()
    }

    fn required_spreads(&self) -> impl Iterator<Item = &api::TopologySpreadConstraint> {
        self.spec.topology_spread_constraints.iter().flatten().filter(|it| it.when_unsatisfiable == "DoNotSchedule")
    }

    /// Whether a Pod that is placed later can open a node to this one.
    pub fn depends_on_other_pods(&self) -> bool {
        !self.spec.affinity_terms().is_empty() || self.required_spreads().next().is_some()
    }

    pub fn has_affinity_to(&self, other: &Self) -> bool {
        self.spec.affinity_terms().iter().any(|term| self.may_find(term, other))
    }

    /// The topology keys of the domains that `other` closes to this Pod, or may close, by landing in them.
    pub fn keys_closed_by<'k>(&'k self, other: &'k Self) -> impl Iterator<Item = &'k str> {
        let ours = self.spec.anti_affinity_terms().iter().filter(|term| self.may_find(term, other));
        let theirs = other.spec.anti_affinity_terms().iter().filter(|term| other.may_find(term, self));
        let spreads = self
            .required_spreads()
            .filter(|it| self.namespace == other.namespace && other.is_selected_by(it.label_selector.as_ref()));
        ours.chain(theirs).map(|term| term.topology_key.as_str()).chain(spreads.map(|it| it.topology_key.as_str()))
    }

    fn may_find(&self, term: &api::PodAffinityTerm, other: &Self) -> bool {
        let looks_elsewhere = term.namespace_selector.is_some() || term.namespaces.is_some();
        (looks_elsewhere || self.namespace == other.namespace) && other.is_selected_by(term.label_selector.as_ref())
    }

    fn is_selected_by(&self, selector: Option<&LabelSelector>) -> bool {
        selects(selector, |key| self.labels.get(key).map(String::as_str))
    }
}

fn spreads<'n>(pod: &'n Pod, scheduler: &'n Scheduler<'n>) -> Vec<Spread<'n>> {
    let constraints: Vec<_> = pod.required_spreads().collect();
    let spread = |constraint: &&'n api::TopologySpreadConstraint| {
        let mut selector = constraint.label_selector.clone();
        let own = constraint
            .match_label_keys
            .iter()
            .flatten()
            .filter_map(|key| Some((key.clone(), pod.labels.get(key)?.clone())));
        if let Some(selector) = &mut selector {
            selector.match_labels.get_or_insert_default().extend(own);
        }
        // The scheduler counts no Pod for an empty selector.
        let is_empty = selector
            .iter()
            .all(|it| it.match_labels.iter().flatten().count() + it.match_expressions.iter().flatten().count() == 0);
        let is_counted = |other: &&BoundPod<'_>| {
            let BoundPod { object, .. } = other;
            !is_empty
                && object.identity.namespace == pod.namespace
                && !object.is_being_deleted
                && selects(selector.as_ref(), |key| other.label(key))
        };
        let is_eligible = |Host { node, .. }: &&Host<'_>| {
            constraints.iter().all(|it| node.labels.contains_key(&it.topology_key))
                && (constraint.node_affinity_policy.as_deref() == Some("Ignore") || pod.placement.selects(node))
                && (constraint.node_taints_policy.as_deref() != Some("Honor")
                    || pod.placement.obstacles(node).all(|it| it.is_selection()))
        };
        let mut counts = HashMap::new();
        for host in scheduler.hosts.iter().filter(is_eligible) {
            let count = i32::try_from(host.bound_pods.iter().filter(is_counted).count()).unwrap_or(i32::MAX);
            *counts.entry(host.node.labels[&constraint.topology_key].as_str()).or_default() += count;
        }
        let has_enough =
            usize::try_from(constraint.min_domains.unwrap_or(1)).is_ok_and(|wanted| counts.len() >= wanted);
        let least = counts.values().copied().min().filter(|_| has_enough).unwrap_or(0);
        let itself = i32::from(selects(selector.as_ref(), |key| pod.labels.get(key).map(String::as_str)));
        Spread { key: &constraint.topology_key, counts, most: least.saturating_add(constraint.max_skew) - itself }
    };
    constraints.iter().map(spread).collect()
}
