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
const LEAVING: &[&str] = &[
    "DeletionCandidateOfClusterAutoscaler",
    "karpenter.sh/disruption",
    "aws-node-termination-handler/",
    "cloud.google.com/impending-node-termination",
    "cloud.google.com/active-node-maintenance",
    "cloud.google.com/maintenance-window-started",
    "remediator.",
    "medik8s.io/",
    "weave.works/kured",
    "kured",
    "node.cluster.x-k8s.io/",
    "node.cloudprovider.kubernetes.io/shutdown",
    "node.kubernetes.io/out-of-service",
    "node.gardener.cloud/",
    "UpdateInProgress",
];
/// No list of keys is complete, but most such tools say in the taint what they do, or what is wrong with the node.
const LEAVING_WORDS: &[&str] = &[
    "cordoned",
    "decommissioned",
    "decommissioning",
    "degraded",
    "deleting",
    "deletion",
    "disrupted",
    "drain",
    "drained",
    "draining",
    "evicting",
    "faulty",
    "impaired",
    "interruption",
    "preempted",
    "quarantine",
    "quarantined",
    "reboot",
    "rebooting",
    "remediation",
    "retiring",
    "shutdown",
    "terminated",
    "terminating",
    "termination",
    "unhealthy",
    "unreachable",
    "unschedulable",
];
/// Kubernetes adds and removes these as a node's conditions change.
const KUBERNETES: &str = "node.kubernetes.io/";
/// A node has these while its cloud provider starts it or shuts it down.
pub const CLOUD_PROVIDER: &str = "node.cloudprovider.kubernetes.io/";

pub fn is_startup_taint(key: &str) -> bool {
    STARTUP.iter().any(|prefix| key.starts_with(prefix)) || key.ends_with("/agent-not-ready")
}

pub fn is_leaving_taint(key: &str) -> bool {
    let is_listed = LEAVING.iter().chain(&marks::LEAVING_TAINTS).any(|prefix| key.starts_with(prefix));
    let is_named_so = !key.starts_with(KUBERNETES) && says_leaving(name_in(key));
    (is_listed || is_named_so || key.contains(".medik8s.io/")) && !is_startup_taint(key)
}

/// Whether a taint with this key is temporary: it is removed when its node becomes ready, or is deleted with its node.
pub fn is_temporary_taint(key: &str) -> bool {
    is_startup_taint(key)
        || is_leaving_taint(key)
        || [KUBERNETES, "status-taint."].iter().any(|it| key.starts_with(it))
        || words_in(name_in(key)).concat().ends_with("notready")
}

/// Some tools say it in the value, as EKS does with `eks.amazonaws.com/nodegroup=unschedulable`.
pub fn is_temporary_by_key_or_value(key: &str, value: &str) -> bool {
    is_temporary_taint(key) || says_leaving(value)
}

fn name_in(key: &str) -> &str {
    key.rsplit('/').next().unwrap_or(key)
}

fn says_leaving(text: &str) -> bool {
    words_in(text).iter().any(|word| LEAVING_WORDS.contains(&word.as_str()))
}

/// Splits `node-draining` and `NodeWithImpairedVolumes` alike, into words in lower case.
fn words_in(text: &str) -> Vec<String> {
    let is_one_word = |a: &u8, b: &u8| {
        (a.is_ascii_alphabetic() && b.is_ascii_lowercase()) || (a.is_ascii_uppercase() && b.is_ascii_uppercase())
    };
    let words = text.as_bytes().chunk_by(is_one_word).filter(|word| word[0].is_ascii_alphabetic());
    words.map(|word| String::from_utf8_lossy(word).to_ascii_lowercase()).collect()
}
