//! What Kubernetes' scheduler and controllers do with a cluster. Nothing here knows the settings, reads a file or words
//! a sentence.
//!
//! A [`State`] has the Pods on their nodes, and says what keeps a Pod off each node. A [`PodMaker`] gives the Pod that
//! a controller creates next. A [`Simulator`] makes a [`Change`], runs the cluster until nothing moves, and does so
//! again in other orders.

mod budgets;
mod cause;
mod crowd;
mod filters;
mod injected;
mod label_index;
mod limits;
mod next_pod;
mod node_set;
mod nodes;
mod pod;
mod pod_index;
mod policy;
mod preemption;
mod quotas;
mod room;
mod scores;
mod simulation;
mod state;

pub use budgets::{BudgetBlock, RelaxedBudget};
pub use cause::{Cause, DeviceFault, Doubt, Misfit, VolumeFault};
pub use filters::{Obstacles, node_pool_causes};
pub use limits::Refusal;
pub use next_pod::{NODE_CRITICAL, NextPod, PodMaker};
pub use node_set::{NodeId, NodeSet};
pub use nodes::Nodes;
pub use pod::{Pod, PodId, Stage};
pub use policy::{Likeness, NoPolicy, Policy};
pub use simulation::{
    Action, Block, Change, Controller, ControllerId, ControllerKind, Count, Departure, Fate, Loss, MOST_NODES,
    MOST_PODS, Miss, NodeSearch, NodesNeeded, Outcome, Plan, PoolUpgrade, Repair, Replicas, Simulator, Stall, Step,
    Target, Trial, Trigger, When, numbered,
};
pub use state::{Checkpoint, LONGEST_START, State};
