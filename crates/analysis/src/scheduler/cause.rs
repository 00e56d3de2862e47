//! What keeps a Pod off a node.

use std::fmt;

use policy_core::model::{Effect, Taint};

use super::{DeviceFault, Obstacle, Reason, VolumeFault};
use crate::Identity;

/// A taint that owns its text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeTaint {
    pub key: String,
    pub value: String,
    /// Empty where it is not known.
    pub effect: String,
}

impl NodeTaint {
    pub fn as_taint(&self) -> Taint<'_> {
        let value = Some(self.value.as_str()).filter(|value| !value.is_empty());
        Taint { key: &self.key, value, effect: Effect::from_wire(&self.effect) }
    }
}

impl fmt::Display for NodeTaint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_taint().fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// `tolerated_by` names a RuntimeClass that tolerates the taint. The DaemonSet controller does not read
    /// RuntimeClasses.
    Taint {
        taint: NodeTaint,
        tolerated_by: Option<String>,
    },
    Cordon,
    /// A gate holds the node with `taint`, or with a cordon if `taint` is `None`.
    Gate {
        names: String,
        taint: Option<NodeTaint>,
        waits_for: String,
    },
    NodeName(String),
    NodeSelector {
        label: String,
        runtime_class: Option<String>,
    },
    NodeAffinity(String),
    NoPodSlot {
        slots: i128,
    },
    /// `allocatable` is given where even an empty node has too little.
    TooLittle {
        resource: String,
        requested: String,
        is_limit: bool,
        allocatable: Option<String>,
    },
    /// `claim` is a ResourceClaim, or a resource that a DeviceClass provides.
    Device {
        claim: String,
        fault: DeviceFault,
    },
    HostPort {
        port: String,
        user: Identity,
    },
    Volume {
        claim: String,
        fault: VolumeFault,
    },
    NoTopologyLabel {
        key: String,
        is_for_spread: bool,
    },
    PodAffinity {
        key: String,
    },
    PodAntiAffinity {
        key: String,
        other: Identity,
    },
    MaxSkew {
        key: String,
    },
    SchedulingGate(String),
    /// A virtual or Fargate node, which cannot run this Pod.
    VirtualNode,
    /// Why a Karpenter NodePool can add no node at all.
    NodePool(String),
    NoNode,
}

impl Cause {
    pub fn taint(&self) -> Option<&NodeTaint> {
        if let Self::Taint { taint, .. } = self { Some(taint) } else { None }
    }

    /// Whether the cause is that the Pod does not select the node.
    pub fn is_selection(&self) -> bool {
        matches!(self, Self::NodeName(_) | Self::NodeSelector { .. } | Self::NodeAffinity(_))
    }

    /// The Pod that is in the way, if one is.
    pub fn other_pod(&self) -> Option<&Identity> {
        match self {
            Self::HostPort { user: other, .. }
            | Self::PodAntiAffinity { other, .. }
            | Self::Volume { fault: VolumeFault::InUse(other), .. } => Some(other),
            _ => None,
        }
    }

    pub fn obstacle(&self) -> Obstacle {
        let new = |reason, detail: &dyn fmt::Display| Obstacle::new(reason, detail);
        match self {
            Self::Taint { taint, tolerated_by: None } => new(Reason::Taint, taint),
            Self::Taint { taint, tolerated_by: Some(class) } => new(Reason::Taint, taint).with(format_args!(
                "RuntimeClass {class} tolerates this taint, but the DaemonSet controller reads only the \
                 tolerations in the Pod template"
            )),
            Self::Cordon => new(Reason::Cordon, &"node.kubernetes.io/unschedulable"),
            Self::Gate { names, taint, waits_for } => {
                let means = taint.as_ref().map_or("cordon".to_owned(), NodeTaint::to_string);
                new(Reason::Gate, &format_args!("{names} ({means}) waits for {waits_for}"))
            }
            Self::NodeName(name) => new(Reason::Other, &format_args!("nodeName {name}")),
            Self::NodeSelector { label, runtime_class: None } => new(Reason::NodeSelector, label),
            Self::NodeSelector { label, runtime_class: Some(class) } => {
                new(Reason::NodeSelector, label).with(format_args!("from RuntimeClass {class}"))
            }
            Self::NodeAffinity(unmet) => new(Reason::NodeAffinity, unmet),
            Self::NoPodSlot { slots } => {
                new(Reason::Resources, &"pods").with(format_args!("the node is at its limit of {slots}"))
            }
            Self::TooLittle { resource, requested, is_limit, allocatable } => {
                let origin = if *is_limit { ", the same as its limit," } else { "" };
                let room = allocatable
                    .as_ref()
                    .map_or("other Pods take the rest".to_owned(), |it| format!("the node has {it}"));
                new(Reason::Resources, resource).with(format_args!("the Pod requests {requested}{origin} and {room}"))
            }
            Self::Device { claim, fault } => new(Reason::Resources, claim).with(fault),
            Self::HostPort { port, user } => new(Reason::HostPort, port).with(format_args!("taken by {user}")),
            Self::Volume { claim, fault: VolumeFault::Elsewhere(unmet) } => {
                new(Reason::Volume, &format_args!("{claim} needs {unmet}"))
            }
            Self::Volume { claim, fault } => new(Reason::Volume, claim).with(fault),
            Self::NoTopologyLabel { key, is_for_spread } => {
                let reason = if *is_for_spread { Reason::TopologySpread } else { Reason::PodAffinity };
                new(reason, key).with("the node lacks this label")
            }
            Self::PodAffinity { key } => {
                new(Reason::PodAffinity, key).with("no Pod that matches the affinity runs there")
            }
            Self::PodAntiAffinity { key, other } => {
                new(Reason::PodAffinity, key).with(format_args!("anti-affinity keeps the Pod away from {other}"))
            }
            Self::MaxSkew { key } => new(Reason::TopologySpread, key).with("one more Pod there would exceed maxSkew"),
            Self::SchedulingGate(name) => new(Reason::SchedulingGate, name),
            Self::VirtualNode => new(Reason::Other, &"a virtual or Fargate node cannot run this Pod"),
            Self::NodePool(cause) => new(Reason::Other, cause),
            Self::NoNode => new(Reason::Other, &"there is no node for the Pod"),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device { claim, fault } => write!(f, "device for {claim} ({fault})"),
            _ => {
                let obstacle = self.obstacle();
                let is_unmatched = matches!(obstacle.reason, Reason::NodeSelector | Reason::NodeAffinity);
                write!(f, "{obstacle}{}", if is_unmatched { " (not matched)" } else { "" })
            }
        }
    }
}
