//! What `what-if` reports.

use std::collections::BTreeSet;
use std::rc::Rc;

use foldhash::HashMap;
use policy_cluster::{Identity, Name, QualifiedIdentity};
use policy_simulator::{Replicas, When};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::orders::Order;
use super::{Needed, Upgrade};
use crate::{NodeGroup, Reason, Step};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Prediction {
    /// The worst first. A workload has one entry for each effect.
    pub workloads: Vec<Impact>,
    /// The nodes that change.
    pub nodes: NodeGroup,
    /// The workloads that lose a Pod to preemption, in some order.
    pub may_be_preempted: BTreeSet<QualifiedIdentity>,
    /// The Pods whose `emptyDir` volumes a drain or a deletion would delete.
    pub empty_dirs: Vec<PodOnNode>,
    /// For a drain: the Pods whose replacements tolerate the cordon.
    pub come_back: Vec<PodOnNode>,
    /// The new nodes that would place the Pending Pods. With `--add-nodes auto`, these have been added.
    pub nodes_needed: Vec<Needed>,
    #[serde(skip)]
    pub are_nodes_needed_least: bool,
    /// What to say of a Pod that none of the nodes which were tried would take.
    #[serde(skip)]
    pub(super) no_node_helps: &'static str,
    /// The workloads that the change leaves with all their Pods, and no others.
    #[serde(skip)]
    pub(super) rolled_out: BTreeSet<QualifiedIdentity>,
    pub nodes_added: Vec<Needed>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_replicas: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<Upgrade>,
    /// The harm that the cluster has without the change.
    #[serde(serialize_with = "write_all")]
    pub already_in_trouble: Rc<[Impact]>,
    pub notes: Vec<String>,
    pub not_checked: Vec<String>,
    pub orders_tried: usize,
    pub(super) orders: Vec<Order>,
    /// For a change of settings: what evicts each Pod.
    #[serde(skip)]
    pub(crate) evictions: HashMap<Identity, String>,
}

impl Prediction {
    pub fn breaks_something(&self) -> bool {
        self.workloads.iter().any(|impact| impact.effect.is_harm())
    }
}

#[derive(Serialize)]
pub struct PodOnNode {
    pub namespace: Name,
    pub pod: Name,
    pub node: Name,
    #[serde(skip_serializing_if = "<[Name]>::is_empty")]
    pub volumes: &'static [Name],
}

/// The worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Effect {
    Pending,
    /// Nothing would create the Pod again.
    Lost,
    /// The API server would not create the replacement.
    Refused,
    /// The Pod stays Terminating, or its controller does not replace it.
    Stuck,
    /// A workload with several replicas has no Ready Pod at some moment.
    Down,
    MissesNodes,
    BlocksDrain,
    /// New Pods are scheduled.
    Fits,
    Moves,
    GainsNodes,
}

impl Effect {
    pub fn is_harm(self) -> bool {
        self < Self::Fits
    }

    /// Whether a Pod gets no running replacement, although its controller wants one.
    pub(crate) fn leaves_no_room(self) -> bool {
        matches!(self, Self::Pending | Self::Refused | Self::Stuck)
    }
}

/// How far a workload gets that the change itself creates, scales or rolls out.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NewPods {
    pub scheduled: usize,
    pub nodes: NodeGroup,
    /// Whether they replace older Pods, and whether some of those stay for ever.
    pub is_rollout: bool,
    pub stalls: bool,
}

/// One effect on one workload.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Impact {
    #[serde(flatten)]
    pub workload: QualifiedIdentity,
    pub effect: Effect,
    /// The names of the affected Pods that exist now.
    pub pods: Vec<Name>,
    /// The nodes that the workload loses or gains. For `Moves`, the nodes of one possible scheduling result.
    pub nodes: NodeGroup,
    /// When the first Pod is affected.
    #[serde(flatten, serialize_with = "write_when")]
    pub when: When,
    #[serde(serialize_with = "write_replicas")]
    pub replicas: Replicas,
    pub new_pods: Option<NewPods>,
    /// Whether a Pod was created and found no node.
    #[serde(skip)]
    pub(super) lacks_node: bool,
    /// The one cause that decides a harm, as a sentence.
    pub cause: Option<String>,
    pub remedy: Option<Step>,
    /// For a harm: whether some orders avoid it. Otherwise: whether the workload is harmed in some orders.
    pub depends_on_order: bool,
    /// For a harm that depends on the order: an index into the prediction's orders.
    pub order: Option<usize>,
    /// That order, as a sentence.
    #[serde(skip)]
    pub order_in_words: Option<String>,
    pub obstacles: Vec<Blockage>,
    pub disruption_budgets: BTreeSet<Name>,
    pub autoscaler_may_help: bool,
    pub notes: Vec<String>,
}

impl Impact {
    pub(super) fn note(&mut self, note: impl ToString) {
        let note = note.to_string();
        self.notes.extend((!self.notes.contains(&note)).then_some(note));
    }

    /// Such as `1 Pod would be Pending at its next rollout. In the pool b: too little cpu`.
    pub fn summary(&self) -> String {
        let outcome = match self.effect {
            Effect::Pending => "would be Pending",
            Effect::Refused => "would be refused",
            Effect::Stuck => "would be stuck",
            _ => "would be lost",
        };
        let (pods, when) = match self.when {
            When::NextPod => ("Its next Pod".to_owned(), ""),
            when => (
                crate::counted(self.pods.len().max(1), "Pod"),
                if when == When::NextRollout { " at the next rollout" } else { "" },
            ),
        };
        let more = self.cause.iter().chain(&self.order_in_words).map(|sentence| format!(" {sentence}"));
        format!("{pods} {outcome}{when}.{}", more.collect::<String>())
    }
}

fn write_all<S: Serializer>(impacts: &[Impact], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(impacts)
}

fn write_when<S: Serializer>(when: &When, serializer: S) -> Result<S::Ok, S::Error> {
    let (when, seconds) = match *when {
        When::NOW => ("now", Some(0)),
        When::AfterSeconds(seconds) => ("later", Some(seconds)),
        When::NextRollout => ("nextRollout", None),
        When::NextPod => ("nextPod", None),
    };
    let mut map = serializer.serialize_map(None)?;
    map.serialize_entry("when", when)?;
    map.serialize_entry("afterSeconds", &seconds)?;
    map.end()
}

fn write_replicas<S: Serializer>(
    Replicas { wanted, before, after }: &Replicas,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map([("wanted", wanted), ("before", before), ("after", after)])
}

/// An obstacle, and the nodes that have it.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Blockage {
    pub reason: Reason,
    pub detail: Name,
    pub message: Name,
    /// The names of the first few nodes.
    pub nodes: Vec<Name>,
    pub node_count: usize,
}
