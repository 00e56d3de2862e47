//! The labels and annotations on a Node that the policy reads and writes. Never rename them, because existing Nodes
//! store them.

/// The gates that hold the node, sorted and comma-separated.
pub const WAITING_FOR: &str = "taints-and-tolerations/waiting-for";
/// The gates that claim the cordon, sorted and comma-separated.
pub const CORDONED_BY: &str = "taints-and-tolerations/cordoned-by";
/// The startup gates from which the controller or the `release` command has released a new node, sorted and
/// comma-separated. This stops the controller from mistaking the node for one that admission missed. Admission neither
/// reads nor writes this mark.
pub const RELEASED_BY: &str = "taints-and-tolerations/released-by";
/// Set on a held node. This mark is a label, so that a selector can list the waiting nodes.
pub const WAITING: &str = "taints-and-tolerations/waiting";
/// An operator sets this annotation to "true" to make the node match nothing.
pub const SKIP: &str = "taints-and-tolerations/skip";
/// The controller manager restores this annotation at once, with an update in which the policy may change taints.
pub const TTL: &str = "node.alpha.kubernetes.io/ttl";
/// AKS keeps its labels and taints under this prefix.
pub const AKS_PREFIX: &str = "kubernetes.azure.com/";
/// Karpenter labels its nodes with this, on AKS too.
pub const KARPENTER_POOL: &str = "karpenter.sh/nodepool";
/// An autoscaler is draining a node that has one of these taints, and needs the node to stay cordoned.
pub const LEAVING_TAINTS: [&str; 2] = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];

/// The gates that `WAITING_FOR`, `CORDONED_BY` or `RELEASED_BY` names.
pub fn names_in(mark: Option<&str>) -> impl Iterator<Item = &str> {
    mark.unwrap_or_default().split(',').map(str::trim_ascii).filter(|name| !name.is_empty())
}
