//! A Karpenter NodePool, judged like the nodes that it could add.

use policy_cluster::{HOST_LABEL, Name, NodePool, Requirement};

use crate::{Cause, Pod};

/// Karpenter sets the labels of these domains itself, so a NodePool need not list them.
const KNOWN_DOMAINS: [&str; 7] = [
    "kubernetes.io",
    "karpenter.sh",
    "karpenter.k8s.aws",
    "topology.k8s.aws",
    "eks.amazonaws.com",
    "karpenter.azure.com",
    "kubernetes.azure.com",
];

pub fn node_pool_causes(pool: &NodePool, pod: &Pod<'_>) -> Vec<Cause> {
    let placement = &pod.spec.placement;
    let selectors =
        placement.node_selector.iter().filter(|(key, value)| !can_meet(pool, &Requirement::equal(*key, *value)));
    let unmet_in_each = placement.required.iter().flat_map(|it| &it.terms).map(|term| {
        let unmet = term.match_expressions.iter().filter(|it| !can_meet(pool, it));
        unmet.map(|it| Cause::NodeAffinity(it.to_string())).collect::<Vec<_>>()
    });
    let taints = pool.node.taints.iter().filter(|taint| placement.is_stopped_by(&taint.as_taint()));
    let reached =
        pool.limits.iter().filter(|&(name, limit)| pool.used.get(name) + pod.requests.get(name).max(1) > limit);
    (selectors.map(|(key, value)| Cause::NodeSelector { label: format!("{key}={value}"), runtime_class: None }))
        .chain(unmet_in_each.min_by_key(Vec::len).unwrap_or_default())
        .chain(taints.map(|&taint| Cause::Taint { taint, tolerated_by: None }))
        .chain(reached.map(|(resource, _)| Cause::NodePoolLimit(resource)))
        .chain(pool.not_ready.map(Cause::NodePoolNotReady))
        .collect()
}

/// Whether some node of this pool could meet the requirement.
fn can_meet(pool: &NodePool, wanted: &Requirement) -> bool {
    if let Some(value) = pool.node.labels.get(wanted.key) {
        return wanted.holds(Some(value));
    }
    let mut all: Vec<_> = pool.requirements.iter().filter(|it| it.key == wanted.key).collect();
    let domain = wanted.key.split_once('/').map_or("", |(domain, _)| domain);
    let is_known = KNOWN_DOMAINS.iter().any(|known| domain == *known || domain.ends_with(&format!(".{known}")));
    if all.is_empty() {
        let is_for_a_known_node = domain == "node-role.kubernetes.io" || wanted.key == HOST_LABEL;
        return (is_known && !is_for_a_known_node) || wanted.holds(None);
    }
    all.push(wanted);
    // It is enough to try each listed value, each listed number plus and minus one, one unlisted value, and no value.
    let named = all.iter().flat_map(|it| it.values.iter().copied());
    let numbers = named.clone().filter_map(|it| it.parse::<i64>().ok());
    let neighbours = numbers.flat_map(|it| [it.saturating_sub(1), it.saturating_add(1)]);
    let values = named.chain(neighbours.map(|it| it.to_string().into())).chain([Name::from("any other")]);
    values.map(Some).chain([None]).any(|value| all.iter().all(|it| it.holds(value)))
}
