//! Whether the rollouts that the installer starts would finish.

use std::collections::HashSet;

use anyhow::Result;
use policy_cluster::{Identity, QualifiedIdentity, Snapshot};

use super::{Harm, HarmKind};
use crate::what_if::{Change, Impact, Question, WhatIf};
use crate::{CombinedAdmission, Layer};

/// Simulates the restart of `workloads`, once `new` has taken the place of `old`.
pub fn harms_of_restarts(
    snapshot: &Snapshot,
    others: &[Layer<'_>],
    old: Option<&Layer<'_>>,
    new: Option<&Layer<'_>>,
    workloads: &[Identity],
) -> Result<Vec<Harm>> {
    if workloads.is_empty() {
        return Ok(Vec::new());
    }
    let admission = &CombinedAdmission::by_name(others.iter().cloned().chain(new.cloned()));
    let restarted = workloads.iter().map(|&identity| QualifiedIdentity { identity, group: "apps".into() });
    let question =
        Question { change: Change::Restart(restarted.collect()), nodes: Vec::new(), selector: None, new_nodes: None };
    let prediction = WhatIf { snapshot, admission, replaced: old, restarts_daemon_sets: false }.predict(&question)?;

    // A workload that lacks Pods already loses nothing, and the restart is often meant to help it.
    let mut reported: HashSet<_> = prediction.already_in_trouble.iter().map(|it| it.workload).collect();
    let stalled = prediction.workloads.iter().filter(|it| it.effect.leaves_no_room() && reported.insert(it.workload));
    let harm = |impact: &Impact| {
        let (workload, summary) = (&impact.workload.identity, impact.summary());
        let message = format!("--restart would harm {workload}: {summary} Make room first, or leave out --restart.");
        Harm::new(HarmKind::NoNodes, message).to(workload)
    };
    Ok(stalled.map(harm).collect())
}
