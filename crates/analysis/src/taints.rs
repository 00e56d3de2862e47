//! Recognizes temporary taints by their keys.

use std::collections::BTreeMap;

use policy_core::Settings;
use policy_core::model::{Taint, Toleration, marks};
use serde::Serialize;

use crate::NodeReport;

/// The prefixes of taints that an agent removes once it has started.
const STARTUP: [&str; 8] = [
    "startup-taint.",
    "ignore-taint.",
    "karpenter.sh/unregistered",
    "readiness.k8s.io/",
    "nidhogg.uswitch.com/",
    "cni.istio.io/not-ready",
    "nvidia.com/device-plugin-not-ready",
    "node.cluster.x-k8s.io/uninitialized",
];
/// The prefixes of taints that mark a node that is leaving, rebooting or under repair.
const DYING: [&str; 14] = [
    "DeletionCandidateOfClusterAutoscaler",
    "karpenter.sh/disruption",
    "aws-node-termination-handler/",
    "cloud.google.com/impending-node-termination",
    "cloud.google.com/active-node-maintenance",
    "remediator.kubernetes.azure.com/",
    "medik8s.io/",
    "weave.works/kured",
    "kured",
    "node.cluster.x-k8s.io/",
    "node.cloudprovider.kubernetes.io/shutdown",
    "node.kubernetes.io/out-of-service",
    "node.gardener.cloud/",
    "UpdateInProgress",
];
const DYING_WORDS: [&str; 8] =
    ["disrupted", "drain", "draining", "reboot", "remediation", "shutdown", "terminating", "termination"];
/// A node has these while its cloud provider starts it or shuts it down.
pub(crate) const CLOUD_PROVIDER: &str = "node.cloudprovider.kubernetes.io/";

pub(crate) fn is_startup_taint(key: &str) -> bool {
    STARTUP.iter().any(|prefix| key.starts_with(prefix)) || key.ends_with("/agent-not-ready")
}

pub(crate) fn is_dying_taint(key: &str) -> bool {
    let is_listed = DYING.iter().chain(&marks::LEAVING_TAINTS).any(|prefix| key.starts_with(prefix));
    // No list is complete, but most such tools say in the key what they do.
    let name = key.rsplit('/').next().unwrap_or(key).to_ascii_lowercase();
    let is_named_so = name.split(['-', '.', '_']).any(|word| DYING_WORDS.contains(&word));
    (is_listed || is_named_so || key.contains(".medik8s.io/")) && !is_startup_taint(key)
}

/// Whether a taint with this key is temporary: it is removed when its node becomes ready, or is deleted with its node.
pub(crate) fn is_passing(key: &str) -> bool {
    is_startup_taint(key)
        || is_dying_taint(key)
        || ["node.kubernetes.io/", "status-taint."].iter().any(|it| key.starts_with(it))
}

/// A rule's toleration for a taint that no node has.
#[derive(Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct UnmatchedToleration {
    /// By name or path.
    pub rule: String,
    pub toleration: String,
}

/// By key, the taints that the nodes have, and those that any of the settings add.
pub(crate) struct KnownTaints<'a>(BTreeMap<&'a str, Vec<Taint<'a>>>);

impl<'a> KnownTaints<'a> {
    pub fn new(nodes: &'a [NodeReport], all_settings: &[&'a Settings<'a>]) -> Self {
        let added = all_settings.iter().flat_map(|settings| settings.nodes.added_taints()).copied();
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for taint in nodes.iter().flat_map(|node| node.before.taints()).chain(added) {
            // On a node, a missing value means the empty value.
            by_key.entry(taint.key).or_default().push(Taint { value: Some(taint.value.unwrap_or_default()), ..taint });
        }
        Self(by_key)
    }

    /// Whether the toleration matches no known taint. Two kinds are never reported: a toleration for a temporary taint,
    /// which a healthy cluster lacks, and a toleration without a key.
    pub fn lack_one_for(&self, toleration: &Toleration<'_>) -> bool {
        let key = toleration.key;
        let is_expected = !key.is_empty() && !is_passing(key) && !key.starts_with(CLOUD_PROVIDER);
        is_expected && !self.0.get(key).into_iter().flatten().any(|taint| toleration.tolerates(taint))
    }
}
