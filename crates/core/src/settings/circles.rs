//! Finds gates that wait for each other: each gate's taints keep the other gate's agent off the node.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{Gate, PodMatch, PodQuery, Rule, WorkloadPattern};
use crate::model::{Glob, Relation, Requirement, Selector};

/// The Pods that must run on a node before a gate releases the node.
#[derive(Clone, Copy)]
pub enum Agent<'g, 'a> {
    Awaited(&'g PodQuery<'a>),
    /// The gate waits for no Pod, so its agent is one of the Pods of its `toleratedBy`.
    Tolerated(&'g Gate<'a>),
}

impl<'a> Agent<'_, 'a> {
    /// Whether `holder` has a taint that none of `rules` could let the agent tolerate. The agent's own manifest may
    /// still tolerate the taint.
    pub fn gets_no_toleration(self, holder: &Gate<'_>, rules: &[Rule<'_>]) -> bool {
        let is_kept_off = |pods: &PodMatch<'_>| {
            let giving = rules.iter().filter(|rule| rule.matches().iter().any(|it| may_include(it, pods)));
            holder.first_untolerated(&giving.flat_map(|rule| rule.tolerations.clone()).collect::<Vec<_>>()).is_some()
        };
        match self {
            Self::Awaited(query) => is_kept_off(&PodMatch {
                namespaces: vec![Glob::new(query.namespace)],
                labels: query.labels.clone(),
                ..PodMatch::default()
            }),
            Self::Tolerated(gate) => gate.tolerated_by.iter().flatten().all(is_kept_off),
        }
    }
}

impl<'a> Gate<'a> {
    /// False only if no node can match both gates.
    pub fn may_share_a_node_with(&self, other: &Gate<'_>) -> bool {
        let (own, theirs) = (&self.matcher, &other.matcher);
        let excludes = |a: &Selector<'_>, b: &Selector<'_>| {
            a.0.iter().any(|one| b.0.iter().any(|another| one.key == another.key && rules_out(one, another)))
        };
        may_overlap(&own.names, &theirs.names)
            && [(&own.labels, &theirs.labels), (&own.annotations, &theirs.annotations)]
                .iter()
                .all(|(a, b)| !excludes(a, b) && !excludes(b, a))
    }

    /// Whether no node can become ready, given which agents cannot run.
    fn is_stuck<'g>(&'g self, is_kept_off: impl Fn(Agent<'g, 'a>) -> bool) -> bool {
        let ready = &self.ready_when;
        if !ready.has_pods() {
            return self.tolerated_by.as_ref().is_some_and(|it| !it.is_empty()) && is_kept_off(Agent::Tolerated(self));
        }
        let lacks_a_pod = |pods: &'g [PodQuery<'a>]| pods.iter().any(|query| is_kept_off(Agent::Awaited(query)));
        lacks_a_pod(&ready.all.pods)
            || (!ready.any_of.is_empty() && ready.any_of.iter().all(|it| lacks_a_pod(&it.pods)))
    }
}

/// In each circle, a gate's agent is kept off by the next gate, and the last gate's agent by the first gate.
///
/// `is_kept_off` gets a gate, an agent of that gate, and another gate that may hold the same node.
pub fn circles_of_gates<'g, 'a>(
    gates: &[&'g Gate<'a>],
    is_kept_off: impl Fn(&Gate<'a>, Agent<'g, 'a>, &Gate<'a>) -> bool,
) -> Vec<Vec<&'g Gate<'a>>> {
    let active = || gates.iter().copied().enumerate().filter(|(_, gate)| !gate.retired);
    let holders_of = |(own, gate): (usize, &'g Gate<'a>)| {
        let others = active().filter(|(at, other)| *at != own && gate.may_share_a_node_with(other));
        let holders = others.filter(|(_, other)| gate.is_stuck(|agent| is_kept_off(gate, agent, other)));
        (own, holders.map(|(at, _)| at).collect())
    };
    let waits_for: BTreeMap<usize, Vec<usize>> = active().map(holders_of).collect();
    let (mut circles, mut reported) = (Vec::new(), BTreeSet::new());
    for start in waits_for.keys() {
        if !reported.contains(start)
            && let Some(circle) = shortest_circle(*start, &waits_for)
        {
            circles.push(circle.iter().filter_map(|at| gates.get(*at).copied()).collect());
            reported.extend(circle);
        }
    }
    circles
}

fn shortest_circle(start: usize, waits_for: &BTreeMap<usize, Vec<usize>>) -> Option<Vec<usize>> {
    let (mut paths, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(path) = paths.pop_front() {
        for &next in waits_for.get(path.last()?)? {
            if next == start {
                return Some(path);
            }
            if seen.insert(next) {
                paths.push_back([path.as_slice(), &[next]].concat());
            }
        }
    }
    None
}

/// Whether a rule with the match `rule` may be meant for the Pods of `agent`. What either match leaves open counts as
/// a yes. Where both name labels, the agent's labels must meet the rule's.
fn may_include(rule: &PodMatch<'_>, agent: &PodMatch<'_>) -> bool {
    let follows = |wanted: &Requirement<'_>| {
        let known = agent.labels.0.iter().find(|it| it.key == wanted.key);
        known.map_or(wanted.holds(None), |known| !rules_out(known, wanted))
    };
    let is_same_workload = |a: &WorkloadPattern<'_>, b: &WorkloadPattern<'_>| {
        let is_same_kind = a.kind.literal().is_none() || b.kind.matches_in_any_case(a.kind.as_str());
        is_same_kind && may_overlap(&[a.name], &[b.name])
    };
    may_overlap(&rule.namespaces, &agent.namespaces)
        && (agent.labels.is_empty() || rule.labels.0.iter().all(follows))
        && (rule.workloads.is_empty()
            || agent.workloads.is_empty()
            || rule.workloads.iter().any(|a| agent.workloads.iter().any(|b| is_same_workload(a, b))))
}

/// An empty list matches every name.
fn may_overlap(a: &[Glob<'_>], b: &[Glob<'_>]) -> bool {
    let may_meet = |a: Glob<'_>, b: Glob<'_>| match (a.literal(), b.literal()) {
        (Some(name), _) => b.matches(name),
        (_, Some(name)) => a.matches(name),
        _ => true,
    };
    a.is_empty() || b.is_empty() || a.iter().any(|a| b.iter().any(|b| may_meet(*a, *b)))
}

/// Whether nothing that meets `known` can meet `other`, which has the same key.
fn rules_out(known: &Requirement<'_>, other: &Requirement<'_>) -> bool {
    match known.relation {
        Relation::In => !known.values.iter().any(|value| other.holds(Some(value))),
        Relation::DoesNotExist => !other.holds(None),
        _ => false,
    }
}
