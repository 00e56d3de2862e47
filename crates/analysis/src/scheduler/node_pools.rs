//! A Karpenter NodePool, judged like the nodes that it could add.

use anyhow::Result;
use k8s_openapi::api::core::v1::NodeSelectorRequirement;
use policy_core::model::marks;
use serde::Deserialize;

use super::placement::unmet;
use super::resources::Amounts;
use super::{Cause, Node, Pod};
use crate::Object;
use crate::values::{condition, text};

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

pub struct NodePool {
    /// The NodePool's node template. Startup taints are left out, because Karpenter ignores them when it schedules.
    pub node: std::sync::Arc<Node>,
    requirements: Vec<NodeSelectorRequirement>,
    limits: Amounts,
    used: Amounts,
    not_ready: Option<String>,
}

impl NodePool {
    pub fn read(object: &Object) -> Result<Self> {
        let (value, name) = (object.value(), &object.identity.name);
        let template = &value["spec"]["template"];
        let mut node = Node::read(&format!("NodePool/{name}"), template)?;
        node.labels.insert(marks::KARPENTER_POOL.to_owned(), name.clone());
        let amounts = |it: &serde_json::Value| it.as_object().map(Amounts::read).unwrap_or_default();
        Ok(Self {
            node: node.into(),
            requirements: Option::deserialize(&template["spec"]["requirements"])?.unwrap_or_default(),
            limits: amounts(&value["spec"]["limits"]),
            used: amounts(&value["status"]["resources"]),
            not_ready: condition(&value, "Ready", "False").map(|it| text(&it["message"]).to_owned()),
        })
    }

    pub fn causes(&self, pod: &Pod) -> Vec<Cause> {
        let placement = &pod.placement;
        let may_have = |key: &str, value: &str| {
            self.can_meet(&NodeSelectorRequirement {
                key: key.into(),
                operator: "In".into(),
                values: Some(vec![value.into()]),
            })
        };
        let unmet_in_each = placement.required_terms().into_iter().flatten().map(|term| {
            let unmet = term.match_expressions.iter().flatten().filter(|it| !self.can_meet(it));
            let words = |it: &NodeSelectorRequirement| {
                format!("{} {} {}", it.key, it.operator, it.values.as_deref().unwrap_or_default().join(","))
            };
            unmet.map(|it| Cause::NodeAffinity(words(it).trim_end().to_owned())).collect::<Vec<_>>()
        });
        let is_reached = |(name, limit): &(&str, i128)| self.used.get(name) + pod.requests.get(name).max(1) > *limit;
        let reached = self.limits.iter().filter(is_reached);
        (placement.unmet_selectors(may_have).chain(unmet_in_each.min_by_key(Vec::len).unwrap_or_default()))
            .chain(placement.untolerated(&self.node))
            .chain(
                reached.map(|(name, _)| {
                    Cause::NodePool(format!("a new node would exceed the NodePool's limit on {name}"))
                }),
            )
            .chain(self.not_ready.iter().map(|cause| Cause::NodePool(format!("the NodePool is not Ready: {cause}"))))
            .collect()
    }

    /// Whether some node of this pool could meet the requirement.
    fn can_meet(&self, wanted: &NodeSelectorRequirement) -> bool {
        let holds = |it: &NodeSelectorRequirement, value: Option<&String>| {
            unmet(&it.key, &it.operator, it.values.as_deref(), value).is_none()
        };
        if let Some(value) = self.node.labels.get(&wanted.key) {
            return holds(wanted, Some(value));
        }
        let mut all: Vec<_> = self.requirements.iter().filter(|it| it.key == wanted.key).collect();
        let domain = wanted.key.split_once('/').map_or("", |(domain, _)| domain);
        let is_known = KNOWN_DOMAINS.iter().any(|known| domain == *known || domain.ends_with(&format!(".{known}")));
        if all.is_empty() {
            let is_for_a_known_node = domain == "node-role.kubernetes.io" || wanted.key == "kubernetes.io/hostname";
            return (is_known && !is_for_a_known_node) || holds(wanted, None);
        }
        all.push(wanted);
        // It is enough to try each listed value, each listed number plus and minus one, one unlisted value, and no
        // value.
        let named = all.iter().flat_map(|it| it.values.iter().flatten());
        let neighbours = named.clone().filter_map(|it| it.parse::<i64>().ok());
        let neighbours = neighbours.flat_map(|it| [it.saturating_sub(1), it.saturating_add(1)]);
        let values = named.cloned().chain(neighbours.map(|it| it.to_string())).chain(["any other".to_owned()]);
        values.map(Some).chain([None]).any(|value| all.iter().all(|it| holds(it, value.as_ref())))
    }
}
