//! The filters that need only the Pod and the node: taints, the cordon, selectors and node affinity.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use policy_core::model::{Effect, Relation, Requirement, Taint, Toleration};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::node::CORDON;
use super::{Cause, Node, NodeTaint};
use crate::Snapshot;

/// The parts of a pod spec that decide which nodes the Pod can use.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    node_name: Option<String>,
    node_selector: Option<BTreeMap<String, String>>,
    affinity: Option<Affinity>,
    tolerations: Option<Vec<api::Toleration>>,
    host_network: Option<bool>,
    pub runtime_class_name: Option<String>,
    #[serde(skip_deserializing)]
    is_daemon: bool,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Affinity {
    node_affinity: Option<api::NodeAffinity>,
}

impl Placement {
    pub fn read(spec: &Value, is_daemon: bool) -> Result<Self> {
        Ok(Self { is_daemon, ..Self::deserialize(spec)? })
    }

    /// What the RuntimeClass of this template adds to its Pods, if the snapshot has it.
    pub fn of_runtime_class(&self, snapshot: &Snapshot) -> Option<Self> {
        let class = snapshot.built_in("RuntimeClass", "", self.runtime_class_name.as_deref()?)?.value();
        Self::read(&class["scheduling"], false).ok()
    }

    /// Adds the selector and tolerations of `other`. A DaemonSet gets no tolerations, because its controller reads only
    /// those in the template.
    pub fn extend(&mut self, other: &Self) {
        self.node_selector.get_or_insert_default().extend(other.node_selector.clone().unwrap_or_default());
        if !self.is_daemon {
            self.tolerations.get_or_insert_default().extend(other.tolerations.iter().flatten().cloned());
        }
    }

    pub fn tolerations(&self) -> impl Iterator<Item = Toleration<'_>> {
        self.tolerations.iter().flatten().map(Toleration::from_api)
    }

    pub fn is_daemon(&self) -> bool {
        self.is_daemon
    }

    pub fn selects_by(&self, label: &str) -> bool {
        self.node_selector.iter().flatten().any(|(key, value)| label == format!("{key}={value}"))
    }

    /// The node that the DaemonSet controller has made this Pod for.
    pub fn target(&self) -> Option<&str> {
        let fields = self.required_terms().filter(|_| self.is_daemon)?.first()?.match_fields.as_ref()?;
        fields.iter().find(|field| field.key == "metadata.name")?.values.as_ref()?.first().map(String::as_str)
    }

    /// Lists what keeps the Pod off the node: unmet selectors and affinity first, then untolerated taints and the
    /// cordon.
    pub fn obstacles<'s>(&'s self, node: &'s Node) -> impl Iterator<Item = Cause> + 's {
        let cordon = (node.is_cordoned && self.is_stopped_by(&CORDON)).then_some(Cause::Cordon);
        self.unselected(node).chain(self.untolerated(node)).chain(cordon)
    }

    pub(super) fn untolerated<'s>(&'s self, node: &'s Node) -> impl Iterator<Item = Cause> + 's {
        let taints = node.taints.iter().filter(|taint| self.is_stopped_by(&taint.as_taint()));
        taints.map(|taint| Cause::Taint { taint: taint.clone(), tolerated_by: None })
    }

    pub fn unselected<'s>(&'s self, node: &'s Node) -> impl Iterator<Item = Cause> + 's {
        let pinned = self.pinned_to().filter(|name| *name != node.name);
        let affinity = self.required_terms().into_iter().flat_map(|terms| unmet_in_nearest(terms, node));
        (pinned.into_iter().map(|name| Cause::NodeName(name.to_owned())))
            .chain(self.unmet_selectors(|key, value| node.label(key) == Some(value)))
            .chain(affinity.map(Cause::NodeAffinity))
    }

    pub(super) fn unmet_selectors(&self, is_met: impl Fn(&str, &str) -> bool) -> impl Iterator<Item = Cause> {
        let unmet = self.node_selector.iter().flatten().filter(move |(key, value)| !is_met(key, value));
        unmet.map(|(key, value)| Cause::NodeSelector { label: format!("{key}={value}"), runtime_class: None })
    }

    /// For how many seconds the Pod may stay under this taint, if that is limited.
    pub fn seconds_under(&self, taint: &Taint<'_>) -> Option<i64> {
        self.first_to_tolerate(taint).filter(|_| taint.effect == Some(Effect::NoExecute))?.seconds
    }

    fn pinned_to(&self) -> Option<&str> {
        self.node_name.as_deref().filter(|name| !name.is_empty())
    }

    pub fn is_stopped_by(&self, taint: &Taint<'_>) -> bool {
        let skips_scheduler = self.pinned_to().is_some() && !self.is_daemon;
        let stops =
            taint.effect == Some(Effect::NoExecute) || (taint.effect == Some(Effect::NoSchedule) && !skips_scheduler);
        stops && !self.is_given_toleration_of(taint) && self.first_to_tolerate(taint).is_none()
    }

    /// After how many seconds these taints evict the Pod, if they do.
    pub fn evicted_after(&self, taints: &[NodeTaint]) -> Option<i64> {
        let evicting = taints.iter().map(NodeTaint::as_taint).filter(|taint| self.is_evicted_by(taint));
        evicting.map(|taint| self.seconds_under(&taint).unwrap_or_default().max(0)).min()
    }

    /// Whether the Pod's nodeName, nodeSelector and node affinity allow the node. Taints are ignored.
    pub fn selects(&self, node: &Node) -> bool {
        self.unselected(node).next().is_none()
    }

    pub fn can_use(&self, node: &Node) -> bool {
        self.obstacles(node).next().is_none()
    }

    /// The first matching toleration decides how long a Pod may stay.
    pub fn is_evicted_by(&self, taint: &Taint<'_>) -> bool {
        taint.effect == Some(Effect::NoExecute) && self.first_to_tolerate(taint).is_none_or(|it| it.seconds.is_some())
    }

    fn first_to_tolerate(&self, taint: &Taint<'_>) -> Option<Toleration<'_>> {
        let taint = Taint { value: Some(taint.value.unwrap_or_default()), ..*taint };
        self.tolerations().find(|own| own.tolerates(&taint))
    }

    /// Whether Kubernetes itself adds a toleration for the taint. For memory pressure, only DaemonSet Pods count,
    /// because other Pods get that toleration from an optional admission plugin.
    fn is_given_toleration_of(&self, taint: &Taint<'_>) -> bool {
        Toleration::exists(taint.key, taint.effect).is_added_by_kubernetes(self.is_daemon)
            && (self.is_daemon || taint.effect == Some(Effect::NoExecute))
            && (self.host_network == Some(true) || taint.key != "node.kubernetes.io/network-unavailable")
    }

    pub(super) fn required_terms(&self) -> Option<&[api::NodeSelectorTerm]> {
        let affinity = self.affinity.as_ref()?.node_affinity.as_ref()?;
        Some(&affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms)
    }
}

/// Terms are alternatives, so this returns the unmet requirements of the term that has the fewest.
pub fn unmet_in_nearest(terms: &[api::NodeSelectorTerm], node: &Node) -> Vec<String> {
    let unmet = terms.iter().map(|term| unmet_in_term(term, node));
    unmet.min_by_key(Vec::len).unwrap_or_else(|| vec!["without terms".to_owned()])
}

fn unmet_in_term(term: &api::NodeSelectorTerm, node: &Node) -> Vec<String> {
    let labels = term.match_expressions.iter().flatten().map(|one| (one, node.labels.get(&one.key)));
    let fields =
        term.match_fields.iter().flatten().map(|one| (one, (one.key == "metadata.name").then_some(&node.name)));
    let mut all = labels.chain(fields).peekable();
    if all.peek().is_none() {
        return vec!["with an empty term".to_owned()];
    }
    all.filter_map(|(it, found)| unmet(&it.key, &it.operator, it.values.as_deref(), found)).collect()
}

/// The requirement as text, unless `found` meets it.
pub fn unmet(key: &str, operator: &str, values: Option<&[String]>, found: Option<&String>) -> Option<String> {
    let values: Vec<_> = values.into_iter().flatten().map(String::as_str).collect();
    let requirement =
        Relation::from_wire(operator).map(|relation| Requirement { key, relation, values: values.clone() });
    match requirement {
        Some(requirement) if requirement.holds(found.map(String::as_str)) => None,
        Some(requirement) if !matches!(requirement.relation, Relation::Gt | Relation::Lt) => {
            Some(requirement.to_string())
        }
        _ => Some(format!("{key} {operator} {}", values.join(","))),
    }
}
