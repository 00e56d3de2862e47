//! Whether a Pod can go on a node, as the scheduler and the DaemonSet controller judge it, resources aside.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use policy_core::model::{Effect, Operator, Relation, Requirement, Taint, Toleration};
use policy_core::settings::Gate;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// How a cordon reaches the scheduler.
const CORDON: Taint<'static> =
    Taint { key: "node.kubernetes.io/unschedulable", value: Some(""), effect: Some(Effect::NoSchedule) };

#[derive(Clone)]
pub struct Node {
    pub name: String,
    labels: BTreeMap<String, String>,
    taints: Vec<api::Taint>,
    is_cordoned: bool,
}

impl Node {
    pub fn read(name: &str, object: &Value) -> Result<Self> {
        let mut taints = Option::<Vec<api::Taint>>::deserialize(&object["spec"]["taints"])?.unwrap_or_default();
        // The controller manager keeps this taint in step with the cordon, which the policy may just have lifted.
        taints.retain(|taint| !CORDON.names(&model_taint(taint)));
        let labels = Option::deserialize(&object["metadata"]["labels"])?.unwrap_or_default();
        Ok(Self { name: name.to_owned(), labels, taints, is_cordoned: object["spec"]["unschedulable"] == true })
    }

    pub fn without_taints_of(&self, gates: &[Gate<'_>]) -> Self {
        let mut node = self.clone();
        node.taints
            .retain(|taint| !gates.iter().flat_map(|gate| &gate.taints).any(|own| own.names(&model_taint(taint))));
        node
    }
}

fn model_taint(taint: &api::Taint) -> Taint<'_> {
    Taint {
        key: &taint.key,
        value: Some(taint.value.as_deref().unwrap_or_default()),
        effect: Effect::from_wire(&taint.effect),
    }
}

/// The parts of a pod spec that decide its reach.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    node_name: Option<String>,
    node_selector: Option<BTreeMap<String, String>>,
    affinity: Option<Affinity>,
    tolerations: Option<Vec<api::Toleration>>,
    host_network: Option<bool>,
    #[serde(skip_deserializing)]
    is_daemon: bool,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Affinity {
    node_affinity: Option<api::NodeAffinity>,
}

impl Placement {
    pub fn read(spec: &str, is_daemon: bool) -> Result<Self> {
        Ok(Self { is_daemon, ..serde_json::from_value(serde_json::from_str(spec)?)? })
    }

    /// The first thing that keeps the Pod off the node.
    pub fn obstacle(&self, node: &Node) -> Option<String> {
        if let Some(name) = self.pinned_to().filter(|name| *name != node.name) {
            return Some(format!("nodeName {name}"));
        }
        if let Some((key, value)) =
            self.node_selector.iter().flatten().find(|(key, value)| node.labels.get(*key) != Some(value))
        {
            return Some(format!("nodeSelector {key}={value}"));
        }
        if let Some(unmet) = self.unmet_affinity(node) {
            return Some(format!("affinity {unmet}"));
        }
        if let Some(taint) = node.taints.iter().map(model_taint).find(|taint| self.is_stopped_by(taint)) {
            return Some(format!("taint {}", Taint { value: taint.value.filter(|value| !value.is_empty()), ..taint }));
        }
        (node.is_cordoned && self.is_stopped_by(&CORDON)).then(|| "cordon".to_owned())
    }

    fn pinned_to(&self) -> Option<&str> {
        self.node_name.as_deref().filter(|name| !name.is_empty())
    }

    pub fn is_stopped_by(&self, taint: &Taint<'_>) -> bool {
        let skips_scheduler = self.pinned_to().is_some() && !self.is_daemon;
        let stops =
            taint.effect == Some(Effect::NoExecute) || (taint.effect == Some(Effect::NoSchedule) && !skips_scheduler);
        let taint = Taint { value: Some(taint.value.unwrap_or_default()), ..*taint };
        stops
            && !self.is_given_toleration_of(&taint)
            && !self.tolerations.iter().flatten().any(|own| model_toleration(own).tolerates(&taint))
    }

    /// By Kubernetes itself. Memory pressure is tolerated by all but BestEffort Pods, which is a matter of resources.
    fn is_given_toleration_of(&self, taint: &Taint<'_>) -> bool {
        Toleration::exists(taint.key, taint.effect).is_kubernetes_own(self.is_daemon)
            && (self.host_network == Some(true) || taint.key != "node.kubernetes.io/network-unavailable")
    }

    /// Terms are ORed; this names what the first one lacks.
    fn unmet_affinity(&self, node: &Node) -> Option<String> {
        let required = self
            .affinity
            .as_ref()?
            .node_affinity
            .as_ref()?
            .required_during_scheduling_ignored_during_execution
            .as_ref()?;
        let unmet: Option<Vec<_>> = required.node_selector_terms.iter().map(|term| unmet_in_term(term, node)).collect();
        Some(unmet?.into_iter().next().unwrap_or_else(|| "without terms".to_owned()))
    }
}

fn model_toleration(toleration: &api::Toleration) -> Toleration<'_> {
    let [key, operator, value, effect] = [&toleration.key, &toleration.operator, &toleration.value, &toleration.effect]
        .map(|text| text.as_deref().unwrap_or_default());
    Toleration { key, operator: Operator::from_wire(operator), value, effect: Effect::from_wire(effect), seconds: None }
}

fn unmet_in_term(term: &api::NodeSelectorTerm, node: &Node) -> Option<String> {
    let labels = term.match_expressions.iter().flatten().map(|one| (one, node.labels.get(&one.key)));
    let fields =
        term.match_fields.iter().flatten().map(|one| (one, (one.key == "metadata.name").then_some(&node.name)));
    let mut all = labels.chain(fields).peekable();
    if all.peek().is_none() {
        return Some("with an empty term".to_owned());
    }
    all.find_map(|(expression, found)| unmet(expression, found.map(String::as_str)))
}

fn unmet(expression: &api::NodeSelectorRequirement, found: Option<&str>) -> Option<String> {
    let api::NodeSelectorRequirement { key, operator, values } = expression;
    let values: Vec<_> = values.iter().flatten().map(String::as_str).collect();
    let as_written = format!("{key} {operator} {}", values.join(","));
    let Some(relation) = Relation::from_wire(operator) else { return Some(as_written) };
    let requirement = Requirement { key, relation, values };
    let is_comparison = matches!(relation, Relation::Gt | Relation::Lt);
    (!requirement.holds(found)).then(|| if is_comparison { as_written } else { requirement.to_string() })
}
