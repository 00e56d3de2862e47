//! What `what-if` reports.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::{QualifiedIdentity, Reason};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Prediction {
    /// The worst first. A workload has one entry for each effect.
    pub workloads: Vec<Impact>,
    /// The nodes that change.
    pub nodes: Vec<String>,
    /// The workloads that could lose a Pod to preemption, in some scheduling order.
    pub may_be_preempted: Vec<QualifiedIdentity>,
    /// For a drain: the Pods whose `emptyDir` volumes would be deleted.
    pub empty_dirs: Vec<PodOnNode>,
    /// For a drain: the Pods whose replacements tolerate the cordon.
    pub come_back: Vec<PodOnNode>,
    pub notes: Vec<String>,
    pub not_checked: Vec<String>,
}

impl Prediction {
    pub fn breaks_something(&self) -> bool {
        self.workloads.iter().any(|impact| impact.effect.is_harm())
    }
}

#[derive(Serialize)]
#[non_exhaustive]
pub struct PodOnNode {
    pub namespace: String,
    pub pod: String,
    pub node: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<String>,
}

/// The worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Effect {
    Pending,
    /// Nothing would create the Pod again.
    Lost,
    MissesNodes,
    BlocksDrain,
    Moves,
    GainsNodes,
}

impl Effect {
    pub fn is_harm(self) -> bool {
        self < Self::Moves
    }
}

/// The soonest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum When {
    AfterSeconds(i64),
    NextRollout,
    /// For a workload that has no Pod now, such as a CronJob.
    NextPod,
}

impl When {
    pub const NOW: Self = Self::AfterSeconds(0);
}

impl Serialize for When {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (when, seconds) = match *self {
            Self::NOW => ("now", Some(0)),
            Self::AfterSeconds(seconds) => ("later", Some(seconds)),
            Self::NextRollout => ("nextRollout", None),
            Self::NextPod => ("nextPod", None),
        };
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("when", when)?;
        map.serialize_entry("afterSeconds", &seconds)?;
        map.end()
    }
}

/// One effect on one workload.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Impact {
    #[serde(flatten)]
    pub workload: QualifiedIdentity,
    pub effect: Effect,
    /// The names of the affected Pods that exist now.
    pub pods: BTreeSet<String>,
    /// The nodes that the workload loses or gains. For `Moves`, the nodes of one possible scheduling result.
    pub nodes: BTreeSet<String>,
    /// When the first Pod is affected.
    #[serde(flatten)]
    pub when: When,
    /// Whether another scheduling order, or another choice of nodes, may give another result.
    pub depends_on_order: bool,
    pub obstacles: Vec<Blockage>,
    pub disruption_budgets: BTreeSet<String>,
    pub autoscaler_may_help: bool,
    pub notes: Vec<String>,
}

impl Impact {
    pub(super) fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

/// An obstacle, and the nodes that have it.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Blockage {
    pub reason: Reason,
    pub detail: String,
    pub message: String,
    /// The names of the first few nodes.
    pub nodes: Vec<String>,
    pub node_count: usize,
}

#[derive(Default)]
pub(super) struct Impacts(BTreeMap<(Effect, QualifiedIdentity), Impact>);

impl Impacts {
    pub fn add(&mut self, effect: Effect, workload: &QualifiedIdentity, when: When) -> &mut Impact {
        let impact = self.0.entry((effect, workload.clone())).or_insert_with(|| Impact {
            workload: workload.clone(),
            effect,
            pods: BTreeSet::new(),
            nodes: BTreeSet::new(),
            when,
            depends_on_order: false,
            obstacles: Vec::new(),
            disruption_budgets: BTreeSet::new(),
            autoscaler_may_help: false,
            notes: Vec::new(),
        });
        impact.when = impact.when.min(when);
        impact
    }

    /// Whether the workload gets no running Pod in the place of this one.
    pub fn never_replaces(&self, workload: &QualifiedIdentity, pod: &str) -> bool {
        let has_pod = |effect| self.0.get(&(effect, workload.clone())).is_some_and(|it| it.pods.contains(pod));
        has_pod(Effect::Pending) || has_pod(Effect::Lost)
    }

    pub fn worst_first(self) -> Vec<Impact> {
        let mut all: Vec<_> = self.0.into_values().collect();
        all.sort_by_key(|it| {
            (it.effect, it.when, Reverse(it.depends_on_order && !it.effect.is_harm()), Reverse(it.pods.len()))
        });
        all
    }
}
