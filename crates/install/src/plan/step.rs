use std::fmt;

use policy_client::describe;
use policy_cluster::Identity;
use serde_json::Value;

use crate::resource::Resource;
use crate::{Loaded, Target};

/// The section of the settings that a step is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Section {
    Pods,
    Nodes,
}

/// What depends on the controller that a step waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ControllerRole {
    /// The policies work without the controller.
    Optional,
    /// A gate could hold a node that only the controller would release.
    OpensGates,
    /// The plan deletes something that works, and the controller takes over its job.
    Successor,
}

/// One step of a plan. Every change to the cluster is a step.
pub enum Step {
    Create(Resource),
    Replace(Resource),
    /// Holds the stored object, so that its UID can be a precondition.
    Delete(Resource),
    /// Records the UID of the controller's Namespace on the controller's ClusterRole.
    ClaimNamespace {
        role: Resource,
        namespace: Box<Resource>,
    },
    /// Moves the lock to this object, because the object that has the lock will be deleted.
    MoveLock(Resource),
    /// Waits until the guards of these earlier revisions allow the tolerations that the target adds.
    AwaitGuards(Vec<Target>),
    /// Waits until the guards again refuse the tolerations that only these earlier revisions added.
    AwaitNarrowGuards(Vec<Target>),
    /// Waits until the API server has loaded the changed policies.
    AwaitPolicyReload,
    /// Waits until the deleted policies of these revisions have stopped acting.
    AwaitDeletedPolicies(Vec<Target>),
    /// Waits until the gates of this interim revision act.
    AwaitInterimGates(Box<Target>),
    /// Waits until the controller has rolled out this Deployment, and has an available replica.
    AwaitController {
        deployment: Resource,
        role: ControllerRole,
    },
    /// Probes the target. While the guards are widened for the change, `bridged` has the settings that they follow.
    Prove {
        section: Section,
        bridged: Option<Loaded>,
    },
    /// Fails unless the probes have shown that the target does what these revisions do on other engines.
    ProveSuccessor {
        section: Section,
        of: Vec<Target>,
    },
    /// Records on each node what these former gates have put there, where its marks do not say so.
    RecordHolds(Vec<Value>),
    /// Gives each held node the update that ends or passes on the holds of these former gates, and of the target's.
    SettleNodes(Vec<Value>),
    /// Sends an empty update to a Pending Pod, so that admission adds the new tolerations.
    UpdatePendingPod(Value),
    /// Restarts each of these workloads that still needs a restart.
    Restart(Vec<Identity>),
}

impl Step {
    pub fn writes(&self) -> bool {
        !matches!(
            self,
            Self::AwaitGuards(_)
                | Self::AwaitNarrowGuards(_)
                | Self::AwaitPolicyReload
                | Self::AwaitDeletedPolicies(_)
                | Self::AwaitInterimGates(_)
                | Self::AwaitController { .. }
                | Self::Prove { .. }
                | Self::ProveSuccessor { .. }
        )
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create(object) => write!(f, "create {object}"),
            Self::Replace(object) => write!(f, "replace {object}"),
            Self::Delete(object) => write!(f, "delete {object}"),
            Self::ClaimNamespace { namespace, .. } => write!(f, "record the ownership of {namespace}"),
            Self::MoveLock(object) => write!(f, "move the lock to {object}"),
            Self::AwaitGuards(_) => f.write_str("wait until the guards allow the new tolerations"),
            Self::AwaitNarrowGuards(_) => f.write_str("wait until the guards refuse the old tolerations"),
            Self::AwaitPolicyReload => f.write_str("wait for the API server"),
            Self::AwaitDeletedPolicies(_) => f.write_str("wait until the deleted policies stop acting"),
            Self::AwaitInterimGates(_) => f.write_str("wait for the retired gates"),
            Self::AwaitController { .. } => f.write_str("wait for the controller"),
            Self::Prove { section, .. } => write!(f, "probe the settings for {section:?}"),
            Self::ProveSuccessor { section, .. } => write!(f, "compare the engines on {section:?}"),
            Self::RecordHolds(_) => f.write_str("record on nodes what retired and changed gates added"),
            Self::SettleNodes(_) => f.write_str("update the held nodes"),
            Self::UpdatePendingPod(pod) => write!(f, "update {}", describe(pod)),
            Self::Restart(workloads) => {
                write!(f, "restart {}", workloads.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
            }
        }
    }
}
