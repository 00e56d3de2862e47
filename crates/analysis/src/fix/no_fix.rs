//! Why no rule is written.

use std::fmt;

use super::some_of;
use crate::NodeTaint;

/// Nodes that the user can choose with `--to`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Alternative {
    pub selector: String,
    pub nodes: Vec<String>,
    pub taints: Vec<NodeTaint>,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum NoFix {
    /// The finding's own advice says what would help.
    NotByToleration,
    NodesUnknown {
        gap: String,
    },
    UnknownGate {
        gate: String,
        node: String,
    },
    /// `--to` selects none of the nodes in question.
    NothingSelected,
    AlreadyFits {
        node: String,
    },
    DifferentTaints(Vec<Alternative>),
    ProtectedNodes(Vec<Alternative>),
    /// Only some nodes of their pool have the taint, so those may be on their way out.
    PartOfPool(Vec<Alternative>),
    /// The autoscaler names several taints, and not the pool of each.
    UnknownPools(Vec<NodeTaint>),
    Reserved(NodeTaint),
    /// Such a taint marks a node that is leaving, or that is not ready.
    PassingTaint(NodeTaint),
    /// A rule changes only the Pods that are made after it.
    NoNextPod,
    EarlierRule {
        node: String,
    },
    Guard(String),
    /// A name that a rule would read as a pattern or a list.
    OddName(String),
    Unreadable(String),
}

impl NoFix {
    pub(super) fn unreadable(cause: impl fmt::Display) -> Self {
        Self::Unreadable(cause.to_string())
    }

    pub fn alternatives(&self) -> &[Alternative] {
        match self {
            Self::DifferentTaints(all) | Self::ProtectedNodes(all) | Self::PartOfPool(all) => all,
            _ => &[],
        }
    }
}

fn listed(taints: &[NodeTaint]) -> String {
    taints.iter().map(NodeTaint::to_string).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Alternative {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, with {}", some_of(&self.nodes), listed(&self.taints))
    }
}

impl fmt::Display for NoFix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotByToleration => f.write_str("no toleration would help"),
            Self::NodesUnknown { gap } => write!(f, "no fix can be worked out, since {gap}"),
            Self::UnknownGate { gate, node } => {
                write!(f, "gate {gate} holds {node}, and any of its taints may be that gate's: name its settings with -s")
            }
            Self::NothingSelected => f.write_str("--to selects none of the nodes that the workload is kept off: see kubectl get nodes --show-labels"),
            Self::AlreadyFits { node } => write!(f, "no obstacle was found on {node}, so no toleration would help"),
            Self::DifferentTaints(_) => f.write_str("it could go to differently tainted nodes: choose some with --to"),
            Self::ProtectedNodes(_) => f.write_str(
                "only nodes with a control-plane, cloud-provider or virtual-node taint could take it: name them with --to, if you mean it",
            ),
            Self::PartOfPool(_) => f.write_str(
                "only some nodes of the pool have that taint, so they may be leaving or under repair: name them with --to, if you mean it",
            ),
            Self::UnknownPools(taints) => {
                write!(f, "the autoscaler does not say which of {} is on the pool that it needs: write the rule by hand", listed(taints))
            }
            Self::Reserved(taint) => write!(
                f,
                "no toleration would help, since {taint} is reserved: allow the workload in pods.reservedTaints, and write its rule by hand"
            ),
            Self::PassingTaint(taint) => write!(
                f,
                "{taint} marks a node that is leaving or not ready, so a lasting toleration would do harm: write the rule by hand, if you mean it"
            ),
            Self::NoNextPod => f.write_str(
                "a rule changes only new Pods, and this one is never made again: add the toleration with kubectl edit, or create it again",
            ),
            Self::EarlierRule { node } => {
                write!(f, "a new rule would not act on {node}, since an earlier one owns that taint's key: see its onConflict")
            }
            Self::Guard(reason) => write!(f, "these settings refuse it: {reason}"),
            Self::OddName(name) => write!(f, "a rule would read the name {name:?} as a pattern, and match other workloads too: change its own manifest"),
            Self::Unreadable(cause) => f.write_str(cause),
        }
    }
}
