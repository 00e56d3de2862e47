//! The labels and annotations on a Node that the policy reads and writes. Users' Nodes store these: never rename one.

/// The gates that hold the node, sorted and comma-separated.
pub const WAITING_FOR: &str = "taints-and-tolerations/waiting-for";
/// The gates that claim the cordon, likewise.
pub const CORDONED_BY: &str = "taints-and-tolerations/cordoned-by";
/// The startup gates that the controller or `release` has let a young node go from, likewise. The controller does not
/// take such a node for one that registered unseen. Admission neither reads nor writes this mark.
pub const RELEASED_BY: &str = "taints-and-tolerations/released-by";
/// A label, so that waiting nodes can be listed.
pub const WAITING: &str = "taints-and-tolerations/waiting";
/// Set to "true" by a person: the node then matches nothing.
pub const SKIP: &str = "taints-and-tolerations/skip";
/// The controller manager restores this annotation at once, with a write that may change taints.
pub const TTL: &str = "node.alpha.kubernetes.io/ttl";
/// AKS keeps its labels and taints under this prefix.
pub const AKS_PREFIX: &str = "kubernetes.azure.com/";
/// Karpenter labels its nodes with this, on AKS too.
pub const KARPENTER_POOL: &str = "karpenter.sh/nodepool";
/// An autoscaler is draining a node that has one of these taints, and counts on its cordon.
pub const LEAVING_TAINTS: [&str; 2] = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];

/// The gates that `WAITING_FOR`, `CORDONED_BY` or `RELEASED_BY` names.
pub fn names_in(mark: Option<&str>) -> impl Iterator<Item = &str> {
    mark.unwrap_or_default().split(',').map(str::trim_ascii).filter(|name| !name.is_empty())
}
