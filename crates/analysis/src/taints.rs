//! Recognizes temporary taints by their keys.

use policy_core::model::marks;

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
const LEAVING: [&str; 14] = [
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
const LEAVING_WORDS: [&str; 8] =
    ["disrupted", "drain", "draining", "reboot", "remediation", "shutdown", "terminating", "termination"];
/// A node has these while its cloud provider starts it or shuts it down.
pub(crate) const CLOUD_PROVIDER: &str = "node.cloudprovider.kubernetes.io/";

/// The `tolerationSeconds` that Kubernetes gives a Pod for a node that is not ready or unreachable.
pub(crate) const DEFAULT_TOLERATION_SECONDS: i64 = 300;

pub(crate) fn is_startup_taint(key: &str) -> bool {
    STARTUP.iter().any(|prefix| key.starts_with(prefix)) || key.ends_with("/agent-not-ready")
}

pub(crate) fn is_leaving_taint(key: &str) -> bool {
    let is_listed = LEAVING.iter().chain(&marks::LEAVING_TAINTS).any(|prefix| key.starts_with(prefix));
    // No list is complete, but most such tools say in the key what they do.
    let name = key.rsplit('/').next().unwrap_or(key).to_ascii_lowercase();
    let is_named_so = name.split(['-', '.', '_']).any(|word| LEAVING_WORDS.contains(&word));
    (is_listed || is_named_so || key.contains(".medik8s.io/")) && !is_startup_taint(key)
}

/// Whether a taint with this key is temporary: it is removed when its node becomes ready, or is deleted with its node.
pub(crate) fn is_temporary_taint(key: &str) -> bool {
    is_startup_taint(key)
        || is_leaving_taint(key)
        || ["node.kubernetes.io/", "status-taint."].iter().any(|it| key.starts_with(it))
}
