//! A Node as the scheduler reads it.

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use policy_core::Settings;
use policy_core::model::{Effect, Taint, marks};
use policy_core::settings::Gate;
use serde::Deserialize;
use serde_json::Value;

use super::{Labels, NodeTaint};
use crate::taints::{is_leaving_taint, is_startup_taint, is_temporary_taint};
use crate::values::{items, text};

/// How a cordon reaches the scheduler.
pub(super) const CORDON: Taint<'static> =
    Taint { key: "node.kubernetes.io/unschedulable", value: Some(""), effect: Some(Effect::NoSchedule) };

/// The labels that name a node's pool, on the clouds and with Karpenter.
pub const POOL_LABELS: [&str; 7] = [
    marks::KARPENTER_POOL,
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "pool",
];

/// A node that is not a real machine, and so cannot run a DaemonSet's Pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Virtual {
    Fargate,
    Kubelet,
}

impl Virtual {
    /// The label that such a node has.
    pub fn label(self) -> [&'static str; 2] {
        match self {
            Self::Fargate => ["eks.amazonaws.com/compute-type", "fargate"],
            Self::Kubelet => ["type", "virtual-kubelet"],
        }
    }
}

#[derive(Clone)]
pub struct Node {
    pub name: String,
    pub labels: Labels,
    pub taints: Vec<NodeTaint>,
    pub is_cordoned: bool,
    /// The gates that the node's marks name.
    waiting_for: Vec<String>,
    is_being_deleted: bool,
    virtual_kind: Option<Virtual>,
    /// The keys of the startup taints of its NodePool.
    pub(super) startup_keys: Vec<String>,
}

impl Node {
    pub fn read(name: &str, object: &Value) -> Result<Self> {
        let taints = Option::<Vec<api::Taint>>::deserialize(&object["spec"]["taints"])?.into_iter().flatten();
        let taints = taints.map(|it| NodeTaint { key: it.key, value: it.value.unwrap_or_default(), effect: it.effect });
        let mark = object["metadata"]["annotations"][marks::WAITING_FOR].as_str();
        let node = Self {
            name: name.to_owned(),
            labels: Option::deserialize(&object["metadata"]["labels"])?.unwrap_or_default(),
            // The controller manager keeps this taint in step with the cordon, which the policy may just have lifted.
            taints: taints.filter(|taint| !CORDON.names(&taint.as_taint())).collect(),
            is_being_deleted: !object["metadata"]["deletionTimestamp"].is_null(),
            startup_keys: items(&object["spec"]["startupTaints"])
                .iter()
                .map(|it| text(&it["key"]).to_owned())
                .collect(),
            is_cordoned: object["spec"]["unschedulable"] == true,
            waiting_for: marks::names_in(mark).map(str::to_owned).collect(),
            virtual_kind: None,
        };
        Ok(Self { virtual_kind: node.find_virtual_kind(), ..node })
    }

    pub fn taints(&self) -> impl Iterator<Item = Taint<'_>> {
        self.taints.iter().map(NodeTaint::as_taint)
    }

    pub fn without_taints_of(&self, gates: &[Gate<'_>]) -> Self {
        let mut node = self.clone();
        node.taints.retain(|taint| !gates.iter().flat_map(|gate| &gate.taints).any(|own| own.names(&taint.as_taint())));
        node
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    /// As a selector, such as `agentpool=gpu`.
    pub fn pool(&self) -> Option<String> {
        self.pool_label().map(|(key, value)| format!("{key}={value}"))
    }

    pub fn pool_label(&self) -> Option<(&str, &str)> {
        POOL_LABELS.iter().find_map(|key| Some((*key, self.label(key)?)))
    }

    /// A gate that its marks name, and that none of `settings` has.
    pub fn unknown_gate(&self, settings: &[&Settings<'_>]) -> Option<&String> {
        self.waiting_for
            .iter()
            .find(|name| settings.iter().flat_map(|it| &it.nodes.gates).all(|gate| gate.name != *name))
    }

    pub fn is_leaving(&self) -> bool {
        self.is_being_deleted || self.taints.iter().any(|taint| is_leaving_taint(&taint.key))
    }

    /// Whether the taint is a startup taint, which an agent should remove from this node.
    pub fn is_startup_taint(&self, taint: &NodeTaint) -> bool {
        is_startup_taint(&taint.key) || self.startup_keys.contains(&taint.key)
    }

    /// Whether the taint is removed when this node becomes ready, or is deleted with this node.
    pub fn is_temporary(&self, taint: &NodeTaint) -> bool {
        self.is_being_deleted || self.is_startup_taint(taint) || is_temporary_taint(&taint.key)
    }

    pub fn virtual_kind(&self) -> Option<Virtual> {
        self.virtual_kind
    }

    fn find_virtual_kind(&self) -> Option<Virtual> {
        let has_taint = self.taints.iter().any(|taint| taint.key == "virtual-kubelet.io/provider");
        let has_label = |kind: &Virtual| self.label(kind.label()[0]) == Some(kind.label()[1]);
        [Virtual::Fargate, Virtual::Kubelet].into_iter().find(has_label).or(has_taint.then_some(Virtual::Kubelet))
    }
}
